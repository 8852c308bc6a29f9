"""Determine which attribute columns of vector layers contain the class names and the class codes."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pottics_dask.data.labels.encoding import name_key
from pottics_dask.data.layouts.vector.features import Layer
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.io.tree import fold

# Patterns for normalised headings, in order of priority.
_CLASS_HEADINGS = (
    *("classification", "(class|label|category)name", "class", "label|category", "(land)?cover(type)?"),
    *("(class|label|category)(id|value|code)", "dn"),
)
_CODE_HEADINGS = ("(class|label|category)(id|value|code|num(ber)?|no)?", ".*code|(pixel)?value|dn")
_ROW_ID_HEADING = "(ogc)?fid|objectid|[og]id"
_REMEDY = "Select it with --class-column NAME (class_column= in Python, 'class_column' in a job file)."


class ClassColumns(NamedTuple):
    """The columns of the class names and the class codes, and the code of each name by its `name_key`."""

    name_column: str | None
    code_column: str | None
    codes: dict[str, int]


class _Table:
    """The attributes of several layers. Headings that differ only in letter case are one column."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        features = [feature for layer in layers for feature in layer.features]
        headings: dict[str, str] = {}
        self.columns: dict[str, dict[int, str]] = {}  # the non-null values by row index
        for row, feature in enumerate(features):
            for heading, value in feature.properties.items():
                self.columns.setdefault(headings.setdefault(heading.lower(), heading), {})[row] = value

    def match_headings(self, pattern: str, columns: Iterable[str]) -> list[str]:
        return [column for column in columns if re.fullmatch(pattern, re.sub(r"[\s_-]", "", fold(column)))]

    def count_values(self, column: str) -> int:
        return len(set(self.columns[column].values()))

    def has_repeats(self, column: str) -> bool:
        return self.count_values(column) < len(self.columns[column])

    def is_numeric(self, column: str) -> bool:
        return all(map(is_class_code, set(self.columns[column].values())))

    def is_row_id(self, column: str) -> bool:
        """Return whether `column` is an id that is unique in each layer. QGIS's `id` may contain classes."""
        ids = (
            [f.properties[column] for f in layer.features if column in f.properties] for layer in self.layers
        )
        return fold(column).endswith("id") and all(len(set(values)) == len(values) for values in ids)

    def map_values(self, column: str, other_column: str) -> dict[str, str] | None:
        """Return the value of `other_column` for each value of `column`, if the relation is one-to-one."""
        values, other_values = self.columns[column], self.columns[other_column]
        pairs = {(value, other_values[row]) for row, value in values.items() if row in other_values}
        pairs = {(name_key(value), name_key(other_value)) for value, other_value in pairs}
        mapping, class_count = dict(pairs), len(set(map(name_key, set(values.values()))))
        return mapping if len(pairs) == len(mapping) == len(set(mapping.values())) == class_count else None


def is_class_code(text: str) -> bool:
    """Return whether `text` is an integer that a mask can store."""
    return bool(re.fullmatch(r"0|[1-9][0-9]{0,4}", text)) and int(text) <= 65535


def get_attribute(properties: dict[str, str], column: str) -> str | None:
    """Return the value of `column`, in any letter case."""
    if column in properties:
        return properties[column]
    return next((value for heading, value in properties.items() if heading.lower() == column.lower()), None)


def find_class_columns(layers: Sequence[Layer], class_column: str | None, has_table: bool) -> ClassColumns:
    """Find the class columns of `layers`. `name_column` is None if no column distinguishes classes.

    Parameters
    ----------
    layers : sequence of Layer
    class_column : str or None
        The column that the user selected.
    has_table : bool
        Whether a class table defines the names and codes, so that no second column is needed.

    Raises
    ------
    InputError
        If `class_column` does not exist, or is None and several columns could contain the class.
    """
    table = _Table(layers)
    column = _require_column(table, class_column) if class_column else _detect_class_column(table)
    if column is None or has_table:
        return ClassColumns(column, None, {})
    if not table.is_numeric(column):
        name_column, code_column = column, _find_code_column(table, column)
    elif not class_column and (text_column := _find_name_column(table, column)):
        name_column, code_column = text_column, column
    else:
        name_column, code_column = column, None
    codes = (table.map_values(name_column, code_column) or {}) if code_column else {}
    return ClassColumns(name_column, code_column, {name: int(code) for name, code in codes.items()})


def _require_column(table: _Table, class_column: str) -> str:
    if matches := [column for column in table.columns if column.lower() == class_column.lower()]:
        return matches[0]
    raise InputError(
        f"{table.layers[0].source}: has no column {class_column!r} of text or integers. Such columns are: "
        f"{listed(list(table.columns), 30) or 'none'}. {_REMEDY}"
    )


def _detect_class_column(table: _Table) -> str | None:
    """Return the column with a conventional heading, or else the only one whose values repeat."""
    matches = (table.match_headings(pattern, table.columns) for pattern in _CLASS_HEADINGS)
    if not (candidates := next(filter(None, matches), [])):
        if not (columns := [column for column in table.columns if not table.is_row_id(column)]):
            return None
        repeating = list(filter(table.has_repeats, columns))
        candidates = [column for column in repeating if table.count_values(column) > 1] or repeating
        # A name column and its code column are one candidate.
        names = [column for column in candidates or columns if not table.is_numeric(column)]
        code_column = _find_code_column(table, names[0]) if len(names) == 1 else None
        if code_column and set(candidates or columns) <= {names[0], code_column}:
            return names[0]
        if len(candidates) != 1:
            raise _create_ambiguity_error(table, candidates or columns)
    if not all(table.map_values(candidates[0], column) for column in candidates[1:]):
        raise _create_ambiguity_error(table, candidates)
    return candidates[0]


def _create_ambiguity_error(table: _Table, candidates: list[str]) -> InputError:
    source = table.layers[0].source
    return InputError(f"{source}: cannot tell which column holds the class ({listed(candidates)}). {_REMEDY}")


def _find_code_column(table: _Table, name_column: str) -> str | None:
    """Return the integer column that is one-to-one with `name_column`, unless that may be a coincidence."""
    columns = [c for c in table.columns if table.is_numeric(c) and table.map_values(name_column, c)]
    for pattern in _CODE_HEADINGS:
        if matches := table.match_headings(pattern, columns):
            return matches[0]
    if table.count_values(name_column) == 1:  # any constant column is one-to-one with it
        return None
    if not table.has_repeats(name_column):  # any unique column is one-to-one with it
        row_ids = table.match_headings(_ROW_ID_HEADING, columns)
        columns = [c for c in table.match_headings(".*id", columns) if c not in row_ids]
        columns = [c for c in columns if not _is_row_number(list(table.columns[c].values()))]
    columns = table.match_headings(".*id", columns) or columns
    is_unambiguous = columns and all(table.columns[c] == table.columns[columns[0]] for c in columns)
    return columns[0] if is_unambiguous else None


def _is_row_number(values: list[str]) -> bool:
    return any(values == [str(first + row) for row in range(len(values))] for first in (0, 1))


def _find_name_column(table: _Table, code_column: str) -> str | None:
    """Return the only text column that is one-to-one with `code_column` and is filled in the same rows."""
    rows = table.columns[code_column].keys()
    columns = [c for c in table.columns if not table.is_numeric(c) and table.columns[c].keys() == rows]
    columns = [c for c in columns if table.map_values(code_column, c)]
    columns = table.match_headings(".*name", columns) or (columns if table.has_repeats(code_column) else [])
    return columns[0] if len(columns) == 1 and table.count_values(code_column) > 1 else None
