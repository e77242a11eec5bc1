"""Tools that read, change and search the files of one folder."""

from minutebook.tools.files.recorder import Recorder
from minutebook.tools.files.tools import Files
from minutebook.tools.files.tree import Tree

__all__ = ["Files", "Recorder", "Tree"]
