"""Text files as editors and spreadsheets save them, within limits that bound time and memory."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree import ElementTree

from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.tree import fold

MB = 10**6
MAX_TEXT, MAX_DOCUMENT, MAX_YAML = 100 * MB, 1000 * MB, MB  # a document is JSON or XML
MAX_LINES = 1_000_000
MAX_PACKING = 100  # times smaller in a zip, for text of over 10 MB. Real labels pack far less.
_HEAD = 1 << 16  # bytes in which a table's header is looked for
_TITLE_ROWS = 20


def _read_bytes(source: Source, limit: int) -> bytes:
    info = source.info()
    size = info["size"] or 0  # a web server need not tell
    if size > max(10 * MB, MAX_PACKING * info.get("compress_size", size)):
        raise InputError(
            f"{source}: unpacks to {size / MB:,.0f} MB, over {MAX_PACKING} times its size in the archive. "
            "If it is what you meant, unpack the archive."
        )
    if size <= limit:
        with source.open() as file:
            if len(data := file.read()) <= limit:
                return data
    raise InputError(f"{source}: is over {limit // MB:,} MB, the limit for such a file. Split it.")


def read_text(source: Source, limit: int = MAX_TEXT) -> str:
    data = _read_bytes(source, limit)
    with expecting("text", source):
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    if "\0" in text:
        raise InputError(
            f"{source}: holds NUL bytes, so it is not UTF-8 text. Save it with the encoding UTF-8."
        )
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{source}: has over {MAX_LINES:,} lines, the limit for such a file. Split it.")
    return text


def read_lines(source: Source) -> list[str]:
    """The lines that are neither blank nor comments, stripped."""
    lines = (line.strip() for line in read_text(source).split("\n"))
    return [line for line in lines if line and not re.match(r"#(\s|$)", line)]


def peek(source: Source, count: int = 4096) -> str:
    """The ASCII among a file's first bytes: enough to tell what kind of file it is, in any encoding."""
    return source.head(count).replace(b"\0", b"").decode("ascii", "ignore")


def starts_like(source: Source, pattern: str) -> bool:
    return bool(re.search(pattern, peek(source)))


def read_json(source: Source) -> Any:
    data = _read_bytes(source, MAX_DOCUMENT)
    with expecting("JSON", source):
        return json.loads(data)


def read_xml(source: Source) -> ElementTree.Element:
    data = _read_bytes(source, MAX_DOCUMENT)
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise InputError(f"{source}: defines XML entities, which can expand without end. Export it again.")
    with expecting("XML", source):
        return ElementTree.fromstring(data.lstrip())


def read_yaml(source: Source) -> Any:
    """Every value stays the text that was typed, so a class may be called `no` or `010`."""
    import yaml

    text = read_text(source, MAX_YAML)
    with expecting("YAML", source):
        try:
            return yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from None


def _is_of_another_type(error: AttributeError) -> bool:
    """A document has, say, a list where a mapping belongs. Any other missing attribute is our own slip."""
    is_parsed = isinstance(error.obj, dict | list | str | int | float)
    return error.obj is None or (
        is_parsed and any(hasattr(kind, str(error.name)) for kind in (dict, list, str))
    )


@contextmanager
def expecting(what: str, source: object) -> Iterator[None]:
    """Turns what a malformed document makes Python raise into a message."""
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{source}: is nested too deeply to be {what}. Export it again.") from None
    except UnicodeDecodeError:
        raise InputError(f"{source}: is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, OSError, SyntaxError) as error:
        if isinstance(error, AttributeError) and not _is_of_another_type(error):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{source}: is not valid {what} ({cause}). Export it again.") from None


class _Header(NamedTuple):
    places: dict[str, int]  # of the columns that were asked for
    cells: list[str]
    delimiter: str
    row: int


def peek_columns(source: Source, columns: Mapping[str, str], needed: str) -> set[str]:
    """Which of `columns` a table has, if it has the `needed` one. Only its start is read."""
    return set(_find_header(peek(source, _HEAD), columns, needed).places)


def read_rows(
    source: Source, columns: Mapping[str, str], needed: str
) -> list[tuple[int, dict[str, str]]] | None:
    """The line numbers and filled cells of a table, or None if no row is a header with the `needed` column.

    `columns` maps each column to a pattern for its heading. Rows above the header are titles.
    """
    text = read_text(source)
    header = _find_header(text[:_HEAD], columns, needed)
    if not header.places:
        return None
    rows = []
    for number, cells in itertools.islice(_records(source, text, header.delimiter), header.row + 1, None):
        if cells != header.cells:
            _rejoin(cells, header)
            row = {key: cells[at] for key, at in header.places.items() if at < len(cells) and cells[at]}
            rows += [(number, row)] if row else []
    return rows


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def _records(source: Source, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = _reader(text + "\n\0", delimiter), 1  # an open quote swallows this last line too
    try:
        for cells in reader:
            if cells == ["\0"]:
                return
            if cells and cells[-1].endswith("\0"):
                break
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:  # the only one possible here: a cell of over 128 KB
        pass
    raise InputError(
        f"{source}, line {line}: a quotation mark is never closed, or a cell is huge. Correct it."
    )


def _find_header(start: str, columns: Mapping[str, str], needed: str) -> _Header:
    """The row and delimiter that give the most columns."""
    candidates = (
        _Header(_header(cells, columns, needed), [cell.strip() for cell in cells], delimiter, row)
        for delimiter in ",;\t|"
        for row, cells in enumerate(itertools.islice(_reader(start, delimiter), _TITLE_ROWS))
    )
    return max(candidates, key=lambda header: len(header.places), default=_Header({}, [], ",", 0))


def _rejoin(cells: list[str], header: _Header) -> None:
    """A colour typed as r,g,b without quotes spills into further cells, and so does a list of tags."""
    extra = len(cells) - len(header.cells)
    at = header.places.get("colour")
    if at is not None and extra == 2 and all(map(str.isdigit, cells[at : at + 3])):
        cells[at : at + 3] = [",".join(cells[at : at + 3])]
    at = header.places.get("tags")
    if at is not None and extra > 0:
        cells[at : at + 1 + extra] = [",".join(filter(None, cells[at : at + 1 + extra]))]


def _header(cells: list[str], columns: Mapping[str, str], needed: str) -> dict[str, int]:
    """Where each column is. Of several headings that fit, the pattern's first alternative wins."""
    headings = [re.sub(r"[\s_-]", "", fold(cell)) for cell in cells]
    header: dict[str, int] = {}
    for key, pattern in columns.items():
        fitting = (
            at for p in pattern.split() for at, heading in enumerate(headings) if re.fullmatch(p, heading)
        )
        if (at := next((at for at in fitting if at not in header.values()), None)) is not None:
            header[key] = at
    return header if needed in header else {}
