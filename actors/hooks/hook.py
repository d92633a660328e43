"""A hook, as the runner sees it."""

from turnlog.events.settings import HookSpec


class Hook:
    spec: HookSpec

    def describe(self) -> str:
        """For the log: its command, or its function's name."""
        raise NotImplementedError


def hooks_from(given: object) -> list[Hook]:
    """From the `hooks=` of an engine."""
    return []
