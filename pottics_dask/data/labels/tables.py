"""Class tables: a CSV file, a list of names, or the text and JSON files that labelling tools write."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pottics_dask.data.labels.encoding import BLACK, TRANSPARENT, VOID, VOID_NAMES, Colour, Encoding, Label
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.text import expecting, read_json, read_lines, read_rows
from pottics_dask.io.tree import basename, fold

_UNLABELLED = ("unlabelled", "unlabeled")
_COLUMNS = {
    "name": "(class|label)?name class label category",
    "value": "(pixel|mask|class|label)?value (class|label)?(id|index) gr[ae]y",
    "colour": "(rgb|hex)?colou?r(rgb|hex)? rgb hex",
    "r": "r red",
    "g": "g green",
    "b": "b blue",
    "ignore": "ignored? void",
}
_NUMBERED = r"(\d+)\s*[\s:,;=]\s*([^,;]+)"
_FORM = "Give it a header row with the columns name and value, or name and colour."


def parse_colour(text: str) -> Colour | None:
    """`#80ff00`, `128,255,0`, `(128 255 0)` and the like."""
    if match := re.fullmatch(r"#?([0-9a-f]{6})", text, re.IGNORECASE):
        levels = list(bytes.fromhex(match[1]))
    elif match := re.fullmatch(r"(?:rgb)?[(\[]? *(\d+)[\s,;]+(\d+)[\s,;]+(\d+) *[)\]]?", text, re.IGNORECASE):
        levels = [int(level) for level in match.groups()]
    return (levels[0], levels[1], levels[2]) if match and max(levels) <= 255 else None


def parse_value(text: str) -> int | None:
    match = re.fullmatch(r"([-+]?\d{1,5})([.,]0{1,2})?", text)
    return max(int(match[1]), -1) if match and int(match[1]) <= 65535 else None


def with_background(table: Encoding, name: str) -> Encoding:
    """The table with a first class for what no shape covers. That is 0; the others make room."""
    if table.lookup([Label(name=name)]) != [None]:
        return table
    shift = any(label.value == 0 for label in table.classes)
    entries = [
        (label, VOID) if index == VOID else (label._replace(value=_moved(label.value, shift)), index + 1)
        for label, index in table.entries
    ]
    return Encoding(((Label(0, name=name), 0), *entries))


def _moved(value: int | None, shift: int) -> int | None:
    return None if value is None else value + shift


def read_table(*sources: Source) -> Encoding:
    """The classes of one table, or of several that agree, such as one for each split."""
    title = listed(sources)
    rows = list(dict.fromkeys(row for source in sources for row in _rows(source)))
    # Beside a single class, "unlabelled" is its background.
    void_names = VOID_NAMES + _UNLABELLED * (len({label.name for label, _ in rows}) > 2)
    rows = [(label, void or fold(label.name or "") in void_names) for label, void in rows]
    if all(void for _, void in rows):
        raise InputError(f"{title}: lists no classes. Add them, or remove the file.")
    _check_distinct(title, [label for label, void in rows if not void])
    rows.sort(key=lambda row: (row[0].value is None, row[0].value or 0))
    table = Encoding.of((label for label, void in rows if not void), (label for label, void in rows if void))
    # A row without a value or colour stands for transparent pixels.
    return Encoding(
        (*table.entries, *((TRANSPARENT, i) for label, i in table.entries if label.shade is None))
    )


def _rows(source: Source) -> Iterable[tuple[Label, bool]]:
    """Each label, and whether the table marks it as void."""
    name = fold(basename(str(source)))
    if name.endswith(".json"):
        with expecting("JSON of class names", source):
            return [(label, False) for label in _from_json(name, read_json(source))]
    if name == "label_colors.txt":
        return [(label, False) for label in _from_colour_lines(source)]
    return _from_lines(source) if name.endswith(".txt") else _from_csv(source)


def _from_json(name: str, document: Any) -> list[Label]:
    if name == "obj_class_to_machine_color.json":  # Supervisely's, which leaves out the background
        labels = [Label(int(grey[0]), name=title) for title, grey in document.items()]
        return labels + [Label(0, name="background")] * all(label.value for label in labels)
    if name == "id2label.json":
        return [Label(int(value), name=title.strip()) for value, title in document.items()]
    # Datumaro's dataset_meta.json
    names = document.get("label_map") or dict(enumerate(document["labels"]))
    levels = document.get("segmentation_colors") or ()
    colours = [parse_colour(" ".join(str(parse_value(str(level))) for level in colour)) for colour in levels]
    if None in colours or len(colours) not in (0, len(names)):
        raise ValueError("segmentation_colors needs three numbers from 0 to 255 for each class")
    pairs = zip(sorted(names, key=int), colours or [None] * len(names), strict=True)
    return [Label(int(value), colour, names[value].strip()) for value, colour in pairs]


def _from_colour_lines(source: Source) -> list[Label]:
    """Lines of `r g b name`, which count from 0. The background may be left out."""
    rows = []
    for line in read_lines(source):
        match = re.fullmatch(r"(\d+[\s,;]+\d+[\s,;]+\d+)[\s,;]+(.+)", line)
        if not match or not (colour := parse_colour(match[1])):
            raise InputError(f"{source}: cannot read the line {line!r}. Write it as r g b name.")
        rows.append((colour, match[2]))
    if rows and not any(colour == BLACK or fold(name) == "background" for colour, name in rows):
        rows.insert(0, (BLACK, "background"))
    return [Label(value, *row) for value, row in enumerate(rows)]


def _check_distinct(source: str, labels: list[Label]) -> None:
    owners: dict[Label, str | None] = {}
    for label in labels:
        for mark in {Label(label.value), Label(colour=label.colour)} - {Label()}:
            if owners.setdefault(mark, label.name) != label.name:
                raise InputError(f"{source}: {mark} is both {owners[mark]!r} and {label}. Give each its own.")


def _from_lines(source: Source) -> Iterator[tuple[Label, bool]]:
    """Lines of `name:r,g,b:parts:actions`, of `value name`, or of names alone, which count from 0."""
    lines = [line for line in read_lines(source) if not line.startswith("#")]
    numbered = [re.fullmatch(_NUMBERED, line) for line in lines]
    if any(re.search(r"::|:\s*\d+[\s,;]+\d", line) for line in lines):
        for value, line in enumerate(lines):
            match = re.fullmatch(r"(.+?)\s*:\s*(\d[\d\s,;]*?)\s*(:.*)?", line)
            if not match or not (colour := parse_colour(match[2])):
                raise InputError(f"{source}: cannot read the line {line!r}. Write it as name:r,g,b::")
            yield Label(value, colour, match[1]), False
    elif all(numbered):
        yield from ((Label(int(match[1]), name=match[2]), False) for match in numbered if match)
    else:
        first = -1 if lines[:1] == ["__ignore__"] else 0
        yield from ((Label(value, name=name), False) for value, name in enumerate(lines, first))


def _from_csv(source: Source) -> Iterator[tuple[Label, bool]]:
    rows = read_rows(source, _COLUMNS, "name")
    if rows is None and all(re.fullmatch(_NUMBERED, line) for line in read_lines(source)):
        yield from _from_lines(source)
        return
    if rows is None:
        raise InputError(f"{source}: has no column of class names. {_FORM}")
    by_order = all(row.keys() <= {"name", "ignore"} for _, row in rows)
    for position, (number, row) in enumerate(rows):
        if row.keys() & set("rgb"):
            row["colour"] = ",".join(str(parse_value(row.get(band, ""))) for band in "rgb")
        clear = [key for key in ("value", "colour") if fold(row.get(key, "")) == TRANSPARENT.name]
        value, colour = parse_value(row.get("value", "")), parse_colour(row.get("colour", ""))
        unread = (value is None and "value" in row) or (colour is None and "colour" in row)
        if "name" not in row or not (clear or by_order or (not unread and (value, colour) != (None, None))):
            raise InputError(
                f"{source}, line {number}: cannot read {', '.join(row.values())!r}. Give a name, with a "
                'value from 0 to 65535 or a colour such as #80ff00 or "128 255 0".'
            )
        void = fold(row.get("ignore", "no")) not in ("no", "n", "false", "0")
        yield Label(position if by_order else value, colour, row["name"]), void or value == -1
