"""Parse date text to days since 1970 under both field orders, and format it back."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from math import nan

DAY_FIRST = (False, True)
SECONDS_PER_DAY = 86_400

_EPOCH = datetime(1970, 1, 1)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
# The serial number that a spreadsheet shows for a date without a date format.
_SERIAL = re.compile(r"[1-6][0-9]{4}(?:[.,][0-9]+)?")
_SERIAL_OF_1970 = 25_569
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}$")
_DATE_WITH_TIME = re.compile(
    r"(?P<date>.+?)(?P<separator>,?[ t])(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<meridiem>am|pm)?(?: ?(?:z|utc))?",
    re.IGNORECASE,
)

_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),? )?"
_ORDINAL_DAY = rf"{_DAY}(?:(?P<ordinal>st|nd|rd|th)|\.)?"
_NAMED_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_UNAMBIGUOUS_PATTERNS = [
    rf"(?P<year>\d{{4}})(?P<mark>[-/.]){_MONTH}(?P=mark){_DAY}",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    # Dots are only ever written day first; 1.2.10 is more likely a version.
    rf"(?=.*\d{{4}}$|\d\d\. ?\d\d){_DAY}(?P<mark>\. ?){_MONTH}(?P=mark){_YEAR}",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
    rf"{_WEEKDAY}{_ORDINAL_DAY}[-/ ]?{_NAMED_MONTH},?[-/ ]?{_YEAR}",
    rf"{_WEEKDAY}{_NAMED_MONTH}[-/ ]{_ORDINAL_DAY},?[-/ ]{_YEAR}",
    rf"{_NAMED_MONTH}[-/ ](?P<year>\d{{4}})",
]
_PATTERNS = {
    day_first: [
        re.compile(pattern, re.IGNORECASE)
        for pattern in (rf"{first}(?P<mark>[-/]){second}(?P=mark){_YEAR}", *_UNAMBIGUOUS_PATTERNS)
    ]
    for day_first, first, second in ((False, _MONTH, _DAY), (True, _DAY, _MONTH))
}


def parse_date(text: str) -> tuple[float, float]:
    """Return the days since 1970 under each of `DAY_FIRST`, or NaN. A zoned time becomes UTC."""
    if _SERIAL.fullmatch(text):
        days = float(text.replace(",", ".")) - _SERIAL_OF_1970
        return days, days
    if timestamp := _parse_iso(text):
        days = timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() / SECONDS_PER_DAY
        return days, days
    seconds = 0.0
    if time_match := _DATE_WITH_TIME.fullmatch(text):
        text, hours = time_match["date"], int(time_match["hour"])
        if meridiem := time_match["meridiem"]:
            hours = hours % 12 + 12 * (meridiem.lower() == "pm")
        seconds = 3600 * hours + 60 * int(time_match["minute"]) + float(time_match["second"] or 0)
    month_first, day_first = (
        (_parse_day(text, order) * SECONDS_PER_DAY + seconds) / SECONDS_PER_DAY
        for order in DAY_FIRST
    )
    return month_first, day_first


def format_date(days: float, day_first: bool | None, template: str) -> str:
    """Return `days` in the format of `template`, or in ISO 8601 if that would not round-trip."""
    timestamp = to_datetime(days)
    for text in _generate_date_texts(timestamp, bool(day_first), template):
        candidates = parse_date(text)
        results = candidates if day_first is None else [candidates[day_first]]
        if all(abs(candidate - days) * SECONDS_PER_DAY < 0.001 for candidate in results):
            return text
    return timestamp.isoformat(" ").removesuffix(" 00:00:00")


def to_datetime(days: float) -> datetime:
    return _EPOCH + timedelta(seconds=round(days * SECONDS_PER_DAY, 3))


def _parse_iso(text: str) -> datetime | None:
    if _ISO.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return None


def _match_date_pattern(text: str, day_first: bool) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS[day_first])), None)


@lru_cache(maxsize=131_072)
def _parse_day(text: str, day_first: bool) -> float:
    if not (match := _match_date_pattern(text, day_first)):
        return nan
    year, month, day = int(match["year"]), match["month"], int(match.groupdict().get("day", 1))
    if len(match["year"]) == 2:
        year += 2000 if year < 30 else 1900  # As in spreadsheets.
    try:
        parsed_date = date(year, int(_MONTHS.get(month.lower(), month)), day)
    except ValueError:
        return nan
    return float((parsed_date - _EPOCH.date()).days)


def _generate_date_texts(timestamp: datetime, day_first: bool, template: str) -> Iterator[str]:
    """Yield candidate texts for `timestamp`, those closest to the format of `template` first."""
    if _SERIAL.fullmatch(template):
        serial = (timestamp - _EPOCH) / timedelta(days=1) + _SERIAL_OF_1970
        yield f"{serial:.14g}".replace(".", "," if "," in template else ".")
    if (iso_time := _parse_iso(template)) and iso_time.tzinfo:
        text = timestamp.replace(tzinfo=UTC).astimezone(iso_time.tzinfo).isoformat(template[10])
        yield text.replace("+00:00", "Z") if template.endswith("Z") else text
    time_match = _DATE_WITH_TIME.fullmatch(template)
    if match := _match_date_pattern(time_match["date"] if time_match else template, day_first):
        day = _replace_date_fields(match, timestamp)
        yield day + template[match.end() :]
        yield f"{day}{time_match['separator'] if time_match else ' '}{timestamp.time()}"


def _replace_date_fields(match: re.Match[str], timestamp: datetime) -> str:
    """Return the text of `match` with its date fields replaced by those of `timestamp`."""
    old_fields = match.groupdict()
    is_unpadded = 1 in (len(old_fields.get("day", "")), len(old_fields["month"]))
    has_month_name = old_fields["month"].isalpha()
    is_prose = has_month_name and " " in match[0] and old_fields.get("day", "")[:1] != "0"
    width = 1 if is_unpadded or is_prose else 2
    month_name = _match_name_style(f"{timestamp:%B}", old_fields["month"])
    new_fields = {
        "year": f"{timestamp.year:04}"[-len(old_fields["year"]) :],
        "month": month_name if has_month_name else f"{timestamp.month:0{width}}",
        "day": f"{timestamp.day:0{width}}",
        "weekday": _match_name_style(f"{timestamp:%A}", old_fields.get("weekday") or ""),
        "ordinal": "",
    }
    text = match[0]
    for name in sorted(filter(old_fields.get, new_fields), key=match.start, reverse=True):
        text = text[: match.start(name)] + new_fields[name] + text[match.end(name) :]
    return text


def _match_name_style(name: str, template: str) -> str:
    """Return `name` with the abbreviation and letter case of `template`."""
    name = name[:3] if len(template) == 3 else name
    return name.upper() if template.isupper() else name
