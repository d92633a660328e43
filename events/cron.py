"""When a cron schedule is next due."""

from datetime import datetime

from turnlog.events.errors import Refused


def next_due(cron: str, tz: str, after: float) -> float:
    """The first time after `after`; 0 if there is none.

    When daylight time changes, a time of day that is skipped comes at once, and one that is repeated comes once.
    """
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    from cronsim import CronSim, CronSimError

    try:
        zone = ZoneInfo(tz)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refused(f"{tz!r:.80} is not a time zone: give a name such as Europe/Oslo") from None
    try:
        times = CronSim(cron, datetime.fromtimestamp(after, zone))
    except CronSimError as error:
        raise Refused(f"{cron!r:.80} is not a cron expression: {error}") from None
    return next((time.timestamp() for time in times if time.timestamp() > after), 0.0)
