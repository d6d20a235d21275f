"""CSV and other delimited text, as GPS loggers and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from dateutil import parser as date_parser

from roadscope.errors import UnreadableInputError
from roadscope.gps.track import DAY_S, Fix, Track, TrackClock, to_epoch_s, unwrap_midnight

_UNITS = {"gps", "deg", "degrees", "dd", "decimal", "wgs84", "utc", "gmt", "s", "ms", "sec", "iso"}
# The names of each column without `_UNITS`, by preference. The empty name is a bare "UTC".
_COLUMN_ALIASES = {
    "lat": ("latitude", "lat"),
    "lon": ("longitude", "lon", "lng", "long"),
    "time": (
        *("datetime", "timestamp", "time", "epoch", "unixtime", "seconds", "elapsed", "t", ""),
        *("timelocal", "localtime", "datetimelocal"),
    ),
    "date": ("date",),
    "north": ("n", "ns", "latref", "latituderef", "latdir"),
    "east": ("ew", "lonref", "longituderef", "londir"),
    "fix": ("fix", "valid", "fixtype", "fixquality"),
}
_NO_LOCK_VALUES = {"0", "v", "none", "no fix", "false"}
_HEADER_SEARCH_ROW_COUNT = 30
_MIN_EPOCH_S = 1e8  # a smaller number is video time or a spreadsheet's serial date
_SERIAL_DATE_1970 = 25_569
_SERIAL_DATE_2000 = 36_526
_SERIAL_DATE_2100 = 73_051
_NUMBER = re.compile(r"[\d.,]+(e-3)?")
_DAY_MONTH_YEAR = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2\d{2,4}\b")
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.I)
_DEGREES = re.compile(r"([NSEW]?)\s*([-+−]?[\d.,]+(?:e[-+]?\d+)?)\s*°?\s*([NSEW]?)", re.I)


def parse_delimited(text: str) -> Track:
    """Parse a table of fixes, and detect its delimiter, header row and time format."""
    rows = list(_iterate_rows(text))
    timestamps = [_join_timestamp(row.get("date", ""), row.get("time", "")) for _, row in rows]
    day_first = _is_day_first(timestamps)
    fixes = []
    for (line_number, row), timestamp in zip(rows, timestamps, strict=True):
        try:
            time_s = _parse_time_s(timestamp, day_first)
            fixes.append(Fix(time_s, _parse_degrees(row["lon"]), _parse_degrees(row["lat"])))
        except ValueError, OverflowError:
            values = ", ".join(map(repr, (timestamp, row["lat"], row["lon"])))
            raise UnreadableInputError(
                f"line {line_number} must have a time and decimal degrees, got {values}"
            ) from None
    if all(map(_TIME_OF_DAY.fullmatch, timestamps)):
        return Track.from_fixes(unwrap_midnight(fixes), TrackClock.TIME_OF_DAY)
    if all(fix.time_s < _MIN_EPOCH_S for fix in fixes):
        if not _has_serial_dates(fixes):
            return Track.from_fixes(fixes, TrackClock.VIDEO)
        fixes = [f._replace(time_s=round((f.time_s - _SERIAL_DATE_1970) * DAY_S, 2)) for f in fixes]
    return Track.from_fixes(fixes, TrackClock.UTC)


def _has_serial_dates(fixes: list[Fix]) -> bool:
    """Return whether the times of `fixes` are spreadsheet serial dates that span under a day."""
    days = [fix.time_s for fix in fixes]
    return _SERIAL_DATE_2000 < min(days) < _SERIAL_DATE_2100 and max(days) - min(days) < 1


def _iterate_rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells, by column, of each row of `text` that has a fix."""
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in islice(reader, _HEADER_SEARCH_ROW_COUNT):
                columns = _find_columns(header)
                if not {"lat", "lon"} <= columns.keys():
                    continue
                if not columns.keys() & {"time", "date"}:
                    raise UnreadableInputError("it has no time column, which geotagging needs")
                for cells in reader:
                    if any(cells[len(header) :]):
                        raise UnreadableInputError(
                            f"line {reader.line_num} has more cells than the header"
                        )
                    if row := _extract_row(cells, header, columns):
                        yield reader.line_num, row
                return
    except csv.Error as error:
        raise UnreadableInputError(f"it is not valid CSV ({error})") from None
    raise UnreadableInputError("it has no header with latitude and longitude columns in UTF-8 text")


def _extract_row(
    cells: list[str], header: list[str], columns: dict[str, int]
) -> dict[str, str] | None:
    """Return the time and position in `cells`, or None if one is missing or there is no lock."""
    row = {key: "".join(cells[index : index + 1]).strip() for key, index in columns.items()}
    has_lock = row.pop("fix", "").lower() not in _NO_LOCK_VALUES
    row["lat"] += row.pop("north", "").strip("0123456789.,-")
    row["lon"] += row.pop("east", "")
    is_milliseconds = "time" in row and "ms" in _split_words(header[columns["time"]])
    if is_milliseconds and _NUMBER.fullmatch(row["time"]):
        row["time"] += "e-3"
    return row if has_lock and all(re.search(r"\d", cell) for cell in row.values()) else None


def _join_timestamp(date: str, time: str) -> str:
    includes_date = re.match(r"\d{9}|\d{4}-", time)
    return time if includes_date else f"{date} {time}".strip()


def _split_words(cell: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", cell.lower())


def _find_columns(header: list[str]) -> dict[str, int]:
    """Return the index in `header` of each key of `_COLUMN_ALIASES` that it contains."""
    names = [_normalize_column_name(cell) for cell in header]
    return {
        key: names.index(alias)
        for key, aliases in _COLUMN_ALIASES.items()
        for alias in reversed(aliases)
        if alias in names
    }


def _normalize_column_name(cell: str) -> str | None:
    words = _split_words(cell)
    name = "".join(word for word in words if word not in _UNITS)
    return name if name or "utc" in words else None


def _parse_degrees(cell: str) -> float:
    match = _DEGREES.fullmatch(cell)
    if not match:
        raise ValueError(cell)
    value = float(match[2].replace(",", ".").replace("−", "-"))
    return -abs(value) if (match[1] + match[3]).upper() in ("S", "W") else value


def _is_day_first(timestamps: list[str]) -> bool:
    """Return whether the day precedes the month in `timestamps`, or raise if that is ambiguous."""
    matches = list(filter(None, map(_DAY_MONTH_YEAR.match, timestamps)))
    for match in matches:
        if max(int(match[1]), int(match[3])) > 12 or match[2] == ".":
            return int(match[3]) <= 12
    if ambiguous := next((match for match in matches if int(match[1]) != int(match[3])), None):
        raise UnreadableInputError(
            f"{ambiguous[0]} may be day or month first; write dates as YYYY-MM-DD"
        )
    return False


def _parse_time_s(timestamp: str, day_first: bool) -> float:
    if _NUMBER.fullmatch(timestamp):
        value = float(timestamp.replace(",", "."))
        return value / 1000 if value > 1000 * _MIN_EPOCH_S else value
    if ":" not in timestamp and "T" not in timestamp:
        raise ValueError(timestamp)
    try:
        parsed = datetime.fromisoformat(timestamp)
    except ValueError:
        parsed = date_parser.parse(timestamp, default=datetime(1970, 1, 1), dayfirst=day_first)
    return to_epoch_s(parsed)
