"""Tools that read, change and search the files of one folder."""

from minutebook.tools.files.recorder import Recorder
from minutebook.tools.files.tools import Files

__all__ = ["Files", "Recorder"]
