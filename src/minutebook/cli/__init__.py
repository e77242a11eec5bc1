"""The `minutebook` command.

`verbs` declares the options. Each verb imports its work from the other packages when it is called,
so those import nothing by themselves. The files here are what they all share.
"""

import gc
import sys

from minutebook.cli import exits
from minutebook.cli.flags import Flags
from minutebook.cli.output import prepare_streams


def main() -> None:
    gc.set_threshold(50_000)  # importing makes many objects and next to no garbage
    prepare_streams()
    flags = Flags()
    try:
        flags.report.expect(sys.argv[1:])
        from minutebook.cli.verbs import minutebook

        with minutebook.make_context("minutebook", sys.argv[1:], obj=flags) as context:
            code = minutebook.invoke(context) or exits.Exit.SUCCESS
        sys.stdout.flush()
    except BaseException as error:
        flags.report.settle(error)  # first, as it stops listening for signals
        code = exits.report(error)
    sys.exit(int(code))
