"""The `minutebook` command."""

import gc
import os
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
    except BrokenPipeError:
        # Or Python would complain when it flushes the rest on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = exits.Exit.ERROR
    except (Exception, KeyboardInterrupt) as error:
        code = exits.report(error)
        flags.report.settle(error)
    sys.exit(int(code))
