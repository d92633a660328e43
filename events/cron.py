"""When a cron schedule is next due."""

from datetime import datetime

from turnlog.events.errors import Refused

_NICKNAMES = {
    "@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}  # fmt: skip


def five_fields(cron: str) -> str:
    """Spells out a nickname such as @daily. Raises `Refused` for any other number of fields."""
    line = _NICKNAMES.get(cron.strip().lower(), cron)
    if len(line.split()) != 5:  # cronsim reads six with the seconds first, so one star too many turns days into hours
        raise Refused(f"{cron!r:.80} is not a cron expression: give five fields (minute hour day month weekday)")
    return line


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
