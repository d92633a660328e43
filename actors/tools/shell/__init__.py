"""What a shell command line would run and touch."""

from turnlog.events.permissions import Reach


def command_reach(command: str, cwd: str, home: str) -> Reach:
    return Reach(command=command, opaque="it was not analysed")
