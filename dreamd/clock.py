"""Reads the wall clock, which tests replace here, and parses dates and cron schedules."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime

lazy from cronsim import CronSim, CronSimError
lazy from dateutil import parser, tz

from dreamd.errors import DreamdError
from dreamd.text import truncate_text

_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def get_now() -> datetime:
    return datetime.now().astimezone()


def get_today() -> str:
    return get_now().date().isoformat()


def parse_leading_date(name: str) -> str | None:
    """Return the date at the start of `name` (2026-03-02, 2026_03_02, 2026.03.02 or 20260302) in ISO form."""
    if match := re.match(r"\W{0,6}(20\d\d)([-_./]?)(\d\d)\2(\d\d)(?!\d)", name):
        with suppress(ValueError):
            return date(int(match[1]), int(match[3]), int(match[4])).isoformat()
    return None


def parse_log_date(path: str) -> str | None:
    """Return the date that starts the file name of `path`."""
    return parse_leading_date(path.rpartition("/")[2])


def parse_date(value: str) -> date:
    """Parse a date in any common format. Raise DreamdError if it is partial or ambiguous."""
    value = value.strip()
    text = re.sub("[年月]", "-", value).rstrip("日")
    # 1.2.2027 is day-first wherever it is written, and 2027/1/2 never is.
    may_be_day_first, must_be_day_first = not re.match(r"\d{4}", value), bool(re.match(r"\d\d?\.", value))
    try:
        if re.match(r"\d{4}-\d\d-\d\d(?!\d)", value):
            return date.fromisoformat(value[:10])
        # Two parses with different defaults reveal any part that the text leaves out.
        first = parser.parse(text, default=datetime(2000, 1, 1, tzinfo=UTC), dayfirst=may_be_day_first, ignoretz=True)
        second = parser.parse(text, default=datetime(2004, 3, 2, tzinfo=UTC), dayfirst=must_be_day_first, ignoretz=True)
    except ValueError, OverflowError:
        raise DreamdError(f"{truncate_text(value, 40)!r} is not a date.", "Write it as YYYY-MM-DD.") from None
    if first.date() != second.date():
        raise DreamdError(f"{value!r} could mean more than one day.", "Write it as YYYY-MM-DD.")
    return first.date()


def find_cron_error(cron: str) -> str | None:
    fields = _expand_cron_alias(cron)
    if len(fields.split()) != 5:
        return "it needs five fields"
    try:
        next(CronSim(fields, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        return str(error).lower() or "it never fires"
    return None


def get_next_cron_time(cron: str, after: datetime) -> datetime:
    """Return when `cron` next fires, in UTC, where the two 01:30s of an autumn night differ.

    It follows crontab. APScheduler's own cron trigger differs on weekdays and daylight saving time.
    """
    # The C library's zone, since TZ may be a rule such as "JST-9", which names no zone file.
    local_times = CronSim(_expand_cron_alias(cron), after.astimezone(tz.tzlocal()))
    times = (time.astimezone(UTC) for time in local_times)
    return next(time for time in times if time > after)  # in a repeated hour, the first can be that hour's earlier pass


def _expand_cron_alias(cron: str) -> str:
    return _CRON_ALIASES.get(cron.strip().lower(), cron)
