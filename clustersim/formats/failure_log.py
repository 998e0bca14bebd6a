"""`failures.replay` as operators keep it: a CSV or JSON log, or a list with dates.

A log has a row for each failure, or one for each start and end of a fault. Either way it becomes a list of
incidents, timed from the campaign's start.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from clustersim.formats.cells import (
    LINES_ABOVE_HEADER,
    decimal_mark,
    either,
    is_ambiguous,
    read_rows,
    readings,
    title_of,
)
from clustersim.formats.dates import is_date, is_day_first, parse_date
from clustersim.formats.documents import parse_json
from clustersim.formats.settings import Settings, keeping_warnings, value_at, with_keys, without_key
from clustersim.formats.text import note_input, read_text, user_path
from clustersim.spec.campaign import Incident
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.units import TIME

_KEY = "failures.replay"
# Each column's titles, best first, without underscores. Slurm's `sacctmgr show event` has its own among them.
_TITLES = {
    "at": "at failedat failed failuretime faultstart timestart starttime start startedat started downat down "
    "eventtime timestamp datetime time date when",
    "repaired": "repaired repairedat faultend timeend endtime end endedat ended resolved resolvedat restored "
    "restoredat recovered recoveredat returned fixed fixedat back upat up",
    "repair": "repair repairtime repairduration timetorepair downtime duration",
    "node": "node nodeid nodename host hostname hostid machine server",
    "component": "component faulttype cause class reason category fault failure error type",
    "event": "eventtype event",
    "loses_node": "losesnode",
    "takes": "takes",
}
_TIMES = ("at", "repaired", "repair")
_EVENTS = {"fault_start": True, "start": True, "down": True, "fault_end": False, "end": False, "up": False}
_BLANKS = ("", "-", "n/a", "#n/a", "na", "nan", "nat", "none", "null", "unknown")
_DELIMITERS = ",;\t|"
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?")  # Slurm's 1-04:30:00
_NUMBER_AND_UNIT = re.compile(r"([-+\d.,eE' ]*\d)\s*([^\W\d_]*)")
_UNIX_TIMES = (1e9, 4e9)  # 2001 to 2096

Moment = datetime | float  # a date, or seconds on the log's own clock


class _Row(NamedTuple):
    place: str  # for messages
    cells: dict[str, str]  # by our names for the columns, without blank ones
    units: Mapping[str, str]  # of bare numbers


class _Fault(NamedTuple):
    place: str
    at: Moment
    repair: float | None
    others: Mapping[str, Any]


def with_log_located(settings: Settings, folder: Path) -> Settings:
    """A file names its log from its own folder."""
    if not isinstance(name := value_at(settings, _KEY), str):
        return settings
    note_input(path := folder / user_path(name))  # an override may keep it from being read
    return with_keys(settings, {_KEY: path})


def with_log_read(settings: Settings) -> Settings:
    """The settings, with a log's name replaced by its incidents, and every time counted from `start`."""
    given, start, warnings = value_at(settings, _KEY), settings.get("start"), list[str]()
    if isinstance(given, str | Path):
        require(str(given), _KEY, "is empty; give a log's name, or a list such as [{at: 36 h}]")
        path = user_path(given)
        try:
            text = read_text(path)
        except InputError as error:
            raise InputError(_KEY, f"{path} {error.problem}") from None
        with blaming(str(path)):
            faults = _parse_log(text, path.suffix.lower() == ".json", warnings)
        origin = _origin(faults, start, warnings, str(path))
        with blaming(str(path)):
            incidents = _incidents(faults, origin, warnings)
        label = path.name
    elif _needs_a_start(given, start):
        faults, label = _listed(given), _KEY
        incidents = _incidents(faults, _origin(faults, start, warnings), warnings)
    else:
        return settings
    read = with_keys(without_key(settings, "start"), {_KEY: incidents})
    return keeping_warnings(read, {"warnings": [f"{label}: {warning}" for warning in warnings]})


def _needs_a_start(given: object, start: object) -> bool:
    if not (isinstance(given, list | tuple) and all(isinstance(item, Mapping) for item in given)):
        return False  # the spec says what is wrong with it
    return start is not None or any(is_date(str(item.get("at"))) or "repaired" in item for item in given)


def _listed(items: Sequence[Mapping[str, Any]]) -> list[_Fault]:
    rows = [
        _Row(f"{_KEY}.{number}", {key: str(item[key]) for key in _TIMES if item.get(key) is not None}, {})
        for number, item in enumerate(items)
    ]
    times = _Times(rows, unit="s")
    return [
        times.fault(row)._replace(others={key: value for key, value in item.items() if key not in _TIMES})
        for row, item in zip(rows, items, strict=True)
    ]


def _parse_log(text: str, is_json: bool, warnings: list[str]) -> list[_Fault]:
    is_json |= bool(re.match(r"\s*\[\s*\{", text))
    rows = _json_rows(text) if is_json else _csv_rows(text, warnings)
    require(rows, "", "has no failures; write a row for each, such as 2026-03-02 04:10,node03")
    times = _Times(rows)
    faults = list(map(times.fault, rows))
    has_events = any(title_of(row.cells.get("event", "")) in _EVENTS for row in rows)
    if has_events:
        faults = _paired(rows, faults, warnings)
    untimed = sum(each.repair is None and "loses_node" not in each.others for each in faults)
    if untimed and (has_events or any(each.repair is not None for each in faults)):
        warnings.append(f"failures with no repair time take recovery.repair: {untimed:,}")
    return faults


def _columns(titles: Sequence[str]) -> tuple[dict[str, int], dict[str, str]]:
    """Where each of our columns is, and the units that their titles give, as in "Repair (h)"."""
    bare, stated = [], []
    for title in map(title_of, titles):
        stem, _, unit = title.rpartition("_")
        has_unit = stem and unit in (*TIME.units, "utc")
        bare.append((stem.removesuffix("_in") if has_unit else title).replace("_", ""))
        stated.append(unit if has_unit else "d" if title == "event_time" else "")
    columns = {}
    for name, known in _TITLES.items():
        if title := next((title for title in known.split() if title in bare), ""):
            require(bare.count(title) == 1, "", f"has the column {title} twice; keep one")
            columns[name] = bare.index(title)
    if "at" in columns and bare[columns["at"]] == "time" and "date" in bare:
        columns["date"] = bare.index("date")
    return columns, {name: stated[column] for name, column in columns.items() if stated[column] in TIME.units}


def _row(place: str, cells: Sequence[str], columns: Mapping[str, int], units: Mapping[str, str]) -> _Row:
    named = {name: " ".join(cells[column].split()) for name, column in columns.items() if column < len(cells)}
    if (date := named.pop("date", "")) and not is_date(named.get("at", "")):
        named["at"] = f"{date} {named.get('at', '')}".strip()
    kept = {
        name: cell
        for name, cell in named.items()
        if cell and not (name in _TIMES and cell.lower() in _BLANKS)
    }
    return _Row(place, kept, units)


def _csv_rows(text: str, warnings: list[str]) -> list[_Row]:
    lines = ["\n" if line.lstrip().startswith("#") else line for line in io.StringIO(text, newline=None)]
    headers = []
    for number, line in enumerate(lines[:LINES_ABOVE_HEADER], start=1):
        delimiter = max(_DELIMITERS, key=line.count)
        if "at" in (columns := _columns(line.split(delimiter))[0]):
            headers.append((-len(columns), number, delimiter))
    require(headers, "", "is not a failure log; its header needs a column time, as in time,node,repaired")
    _, above, delimiter = min(headers)  # captions may stand above it
    (_, titles), *body = read_rows(lines, delimiter, above - 1)
    columns, units = _columns(titles)
    unread = [title for n, title in enumerate(titles) if title and n not in columns.values()]
    if unread:
        warnings.append(f"these columns were not read: {', '.join(unread)[:200]}")
    rows = []
    for line_number, cells in body:
        place = f"line {line_number}"
        problem = (
            f"has {len(cells)} cells under {len(titles)} titles; put text that has {delimiter!r} in quotes"
        )
        require(len(cells) <= len(titles), place, problem)
        if cells != titles:
            rows.append(_row(place, cells, columns, units))
    return rows


def _json_rows(text: str) -> list[_Row]:
    items = parse_json(text)
    require(
        isinstance(items, list) and all(isinstance(item, dict) for item in items),
        "",
        'is not a failure log; write a list of objects, such as [{"time": "2026-03-02 04:10", "node": "n3"}]',
    )
    keys = list(dict.fromkeys(key for item in items for key in item))
    columns, units = _columns(keys)
    rows = []
    for number, item in enumerate(items, start=1):
        values = {name: item.get(keys[column]) for name, column in columns.items()}
        if isinstance(fault := values.get("component"), dict):  # its Level, Class and Desc
            parts = {title_of(key): value for key, value in fault.items()}
            values |= {
                "component": parts.get("class") or next(iter(parts.values()), None),
                "detail": sorted(parts.items(), key=str),
            }
        cells = ["" if value is None else str(value) for value in values.values()]
        rows.append(_row(f"entry {number}", cells, {name: n for n, name in enumerate(values)}, units))
    return rows


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as failure:
        raise InputError(place, str(failure)) from None


class _Times:
    """Reads a log's times. The whole log tells whether days come before months, and which mark is decimal."""

    def __init__(self, rows: Iterable[_Row], unit: str = "") -> None:
        cells = [row.cells[name] for row in rows for name in _TIMES if name in row.cells]
        numbers = (match[1] for cell in cells if (match := _NUMBER_AND_UNIT.fullmatch(cell)))
        self._day_first, self._mark = is_day_first(cells), decimal_mark(map(readings, numbers))
        self._unit = unit

    def fault(self, row: _Row) -> _Fault:
        require("at" in row.cells, row.place, "has no time of failure; give one, such as 2026-03-02 04:10")
        with _reading(row.place):
            at, repair = self._read(row, "at"), None
            if name := next((name for name in ("repaired", "repair") if name in row.cells), None):
                time = self._read(row, name)
                repair = time if name == "repair" and isinstance(time, float) else _between(at, time)
                if repair < 0:
                    raise ValueError("is repaired before it fails; check its two times")
        others: dict[str, str] = {
            key: row.cells[key] for key in ("node", "component", "loses_node", "takes") if key in row.cells
        }
        return _Fault(row.place, at, repair, others)

    def _read(self, row: _Row, name: str) -> Moment:
        text, unit = row.cells[name], row.units.get(name, self._unit)
        if is_date(text):
            return parse_date(text, self._day_first)
        if name == "repair" and (clock := _CLOCK.fullmatch(text)):
            days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            return timedelta(days, seconds, minutes=minutes, hours=hours).total_seconds()
        if not ((match := _NUMBER_AND_UNIT.fullmatch(text)) and (found := readings(match[1]))):
            raise ValueError(f"{text[:40]!r} is no date and no time; write it like 2026-03-02 04:10 or 36 h")
        if not self._mark and is_ambiguous(found) and "," in text:
            raise ValueError(either(match[1], found))
        number = found.get(self._mark or ".", max(found.values()))
        if (
            name != "repair"
            and not match[2]
            and not self._unit
            and _UNIX_TIMES[0] <= number <= _UNIX_TIMES[1]
        ):
            return datetime.fromtimestamp(number, UTC)
        if not (unit := match[2] or unit):
            raise ValueError(f"{text} has no unit; save dates as dates, and title hours like repair_h")
        return TIME.parse(f"{number!r} {unit}")


def _between(earlier: Moment, later: Moment) -> float:
    """In seconds."""
    if isinstance(earlier, float) and isinstance(later, float):
        return later - earlier
    if not (isinstance(earlier, datetime) and isinstance(later, datetime)):
        raise ValueError("mixes dates with times since the start; use one or the other throughout")
    if (earlier.tzinfo is None) != (later.tzinfo is None):
        raise ValueError("mixes dates with and without a time zone; give all of them one, or none")
    return (later - earlier).total_seconds()


def _offsets(faults: Sequence[_Fault], origin: Moment) -> list[float]:
    offsets = []
    for each in faults:
        with _reading(each.place):
            offsets.append(_between(origin, each.at))
    return offsets


def _paired(rows: Sequence[_Row], events: Sequence[_Fault], warnings: list[str]) -> list[_Fault]:
    """An end closes its node's open fault of the same type, or else its oldest."""
    starts = []
    for row in rows:
        word = title_of(row.cells.get("event", ""))
        require(word in _EVENTS, row.place, f"has the event {word[:40]!r}; use fault_start or fault_end")
        require("node" in row.cells, row.place, "names no node, so its start and end cannot be paired")
        starts.append(_EVENTS[word])
    times = _offsets(events, events[0].at)
    types = [(row.cells.get("component"), row.cells.get("detail")) for row in rows]
    faults, unopened = dict[int, _Fault](), 0
    open_at: dict[str, list[int]] = defaultdict(list)
    # At one time, starts come first, so that a fault of no length is closed in a log of either order.
    for number in sorted(range(len(rows)), key=lambda n: (times[n], not starts[n])):
        still_open = open_at[rows[number].cells["node"]]
        if starts[number]:
            faults[number] = events[number]
            still_open.append(number)
        elif still_open:
            first = next((n for n in still_open if types[n] == types[number]), still_open[0])
            still_open.remove(first)
            faults[first] = faults[first]._replace(repair=times[number] - times[first])
        else:
            unopened += 1
    if unopened:
        warnings.append(f"ends of faults that have no start were left out: {unopened:,}")
    return list(faults.values())


def _origin(faults: Sequence[_Fault], start: object, warnings: list[str], file: str = "") -> Moment:
    """When the campaign begins, on the log's clock."""
    first = faults[0].at if faults else 0.0
    if start is not None:
        try:
            text = str(start)
            is_dated = is_date(text) or isinstance(first, datetime)
            origin = parse_date(text, is_day_first([text])) if is_dated else TIME.parse(text)
            if isinstance(origin, datetime) and isinstance(first, datetime) and not origin.tzinfo:
                origin = origin.replace(tzinfo=first.tzinfo)
            _between(origin, first)
        except ValueError as failure:
            raise InputError("start", str(failure)) from None
        return origin
    if not isinstance(first, datetime):
        return 0.0
    with blaming(file):
        earliest = first + timedelta(seconds=min(_offsets(faults, first)))
    midnight = earliest.replace(hour=0, minute=0, second=0, microsecond=0)
    warnings.append(f"the campaign begins on {midnight:%Y-%m-%d} at 00:00; set start to choose another time")
    return midnight


def _incidents(faults: Sequence[_Fault], origin: Moment, warnings: list[str]) -> list[Incident]:
    incidents, unused = [], 0
    for each, at in zip(faults, _offsets(faults, origin), strict=True):
        if at < 0:
            continue
        try:
            incident = Incident.from_dict({"at": at, **each.others})
            if each.repair is not None and incident.loses_node:
                incident = Incident.from_dict({"at": at, "repair": each.repair, **each.others})
        except InputError as error:
            joint = "." if each.place.startswith(_KEY) else ", "
            raise InputError(f"{each.place}{joint}{error.key}", error.problem) from None
        incidents.append(incident)
        unused += each.repair is not None and not incident.loses_node
    if early := len(faults) - len(incidents):
        warnings.append(f"{early:,} left out, for coming before the start")
    if unused:
        warnings.append(f"repair times of failures that lose no node were not used: {unused:,}")
    return incidents
