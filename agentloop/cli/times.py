"""Times and lengths of time, as a person types them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_AGE = re.compile(r"(\d{1,8})([smhd])")
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_age(text: str) -> timedelta:
    if not (match := _AGE.fullmatch(text)):
        raise click.BadParameter("Give a number and a unit (s, m, h or d), such as 30d.")
    return timedelta(**{UNITS[match[2]]: int(match[1])})


def parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("Give a date, a time and a zone, such as 2030-01-31T09:00+01:00.") from None
    if time.utcoffset() is None:
        raise click.BadParameter(f"That time has no zone. Add Z for UTC, or an offset: {time.isoformat()}+01:00.")
    return time


def parse_moment(text: str) -> datetime:
    """A time, an age, or the start of a day or a month."""
    try:
        if _AGE.fullmatch(text):
            return datetime.now(UTC) - parse_age(text)
        if span := _span(text):
            return span[0]
        datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "Give a day, a month, an age or a time, such as 2030-01-31, 2030-01, today, 7d or 2030-01-31T09:00Z."
        ) from None
    return parse_time(text)


def parse_span(text: str) -> tuple[datetime, datetime]:
    with suppress(ValueError, OverflowError):
        if span := _span(text):
            return span
    raise click.BadParameter("Give a day or a month: 2030-01-31, 2030-01, today, yesterday, this-month or last-month.")


def _span(text: str) -> tuple[datetime, datetime] | None:
    """The start of a day or a month in UTC, and the start of the next."""
    today = datetime.now(UTC).date()
    if text in _DAYS_AGO:
        text = f"{today - timedelta(days=_DAYS_AGO[text])}"
    elif text in ("this-month", "last-month"):
        text = f"{today if text == 'this-month' else today - timedelta(days=today.day):%Y-%m}"
    if not (match := re.fullmatch(r"(\d{4})-(\d\d)(?:-(\d\d))?", text)):
        return None
    start = datetime(int(match[1]), int(match[2]), int(match[3] or 1), tzinfo=UTC)
    return start, start + timedelta(days=1) if match[3] else (start + timedelta(days=31)).replace(day=1)
