"""Keep a directory's tables consistent with its masks.

The ledger has each mask's rows, with the stamp that the mask had when they were computed. A table consists of
the rows of all masks that still have that stamp, whichever run wrote them.
"""

import contextlib
import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pottics_dask.data.outputs import csv_lines, is_areas_csv, parse_csv_table
from pottics_dask.io import files
from pottics_dask.io.locks import lock_directory
from pottics_dask.pipeline.prediction.forms import MASK_SUFFIXES
from pottics_dask.pipeline.prediction.ledger import Ledger, MaskRow, Rows
from pottics_dask.pipeline.prediction.table_rows import (
    AREA_TABLES,
    FIXED_COLUMNS,
    PHYSICAL_AREAS,
    QUALITY,
    VERSION,
    create_quality_rows,
    get_flag_reason,
    has_physical_unit,
)
from pottics_dask.pipeline.quality import ImageQuality
from pottics_dask.store.stamps import has_sidecar, read_stamp, write_with_sidecar

_MAX_WRITE_ATTEMPTS = 3  # while concurrent runs keep changing the ledger
_UNSTAMPED = "unstamped"  # the version of a table that release 0.2 or earlier wrote
_EDITED_REASON = "not assessed: the mask was edited"
_UNKNOWN_REASON = "not assessed: run predict on this image again"


class DirectoryTables:
    """The tables of one output directory during one run.

    Parameters
    ----------
    ledger : Ledger
    requested_names : collection of str
        The tables to write in any case. Any other unedited table in the directory is also kept up to date.
    overwrite : bool
        Whether a requested table may replace a user's file.

    Attributes
    ----------
    names : list of str
        The tables for which this run's masks need rows.
    stamps : dict
        Of each table in `names`, by path, as `read_stamp` returns them.
    """

    def __init__(self, ledger: Ledger, requested_names: Collection[str], overwrite: bool) -> None:
        self._ledger, self._requested_names, self._overwrite = ledger, requested_names, overwrite
        stamps = {name: self._read_stamp(name) for name in FIXED_COLUMNS}
        active_names = {*requested_names, *filter(stamps.get, stamps)}
        if not active_names.isdisjoint(AREA_TABLES):
            active_names.update(AREA_TABLES)
        self.names = [name for name in FIXED_COLUMNS if name in active_names]
        self.stamps = {
            self._get_path(name): stamps[name]
            for name in self.names
            if name in requested_names or stamps[name]
        }
        if not ledger.masks:
            self._recover_rows({name: stamp for name, stamp in stamps.items() if stamp})

    def list_missing(self, mask_path: str, stamp: str) -> tuple[str, ...]:
        """List the tables for which a mask with `stamp` has no up-to-date rows."""
        row = self._ledger.masks.get(mask_path, MaskRow())
        is_current = (row.stamp, row.version) == (stamp, VERSION)
        return tuple(name for name in self.names if not (is_current and name in row.tables))

    def add_rows(self, mask_path: str, name: str, stamp: str, rows: Mapping[str, Rows]) -> None:
        """Record `rows`, by table, for the mask of the image `name`."""
        ledger = self._ledger
        previous = ledger.masks.get(mask_path, MaskRow())
        tables = previous.tables if (previous.stamp, previous.version) == (stamp, VERSION) else {}
        ledger.masks[mask_path] = MaskRow(name, stamp, VERSION, {**tables, **rows})
        for path in self._list_mask_paths(name):  # the rows describe the mask in the latest format
            output = ledger.outputs.get(path)
            if path != mask_path and output and output.place == ledger.images[name].place:
                ledger.masks.pop(path, None)

    def find_flag_reason(self, mask_path: str, stamp: str) -> str | None:
        """Return why the mask is flagged, or None if it is not flagged or not yet assessed."""
        if QUALITY in self.list_missing(mask_path, stamp):
            return None
        return get_flag_reason(self._ledger.masks[mask_path].tables[QUALITY])

    def write(self, *, pending_paths: Collection[str] = (), create: bool = True) -> list[str]:
        """Save the ledger, and write each table whose content has changed.

        Parameters
        ----------
        pending_paths : collection of str
            Masks that are about to be replaced. They get no rows, since the run may be killed.
        create : bool
            Whether to write a table that has no rows and does not exist yet.

        Returns
        -------
        list of str
            The paths that were not written because they are a user's files.
        """
        with lock_directory(self._ledger.out):
            return self._write_all(pending_paths, create)

    def _write_all(self, pending_paths: Collection[str], create: bool) -> list[str]:
        """A bucket cannot be locked, so the tables are written again if another run changed the ledger."""
        written_names: set[str] = set()
        for _ in range(_MAX_WRITE_ATTEMPTS):
            self._ledger.merge_saved()
            masks = self._select_masks(pending_paths)
            has_merged = self._ledger.merge_and_write()
            protected_paths = []
            for name in self.names:
                parts = sorted(self._list_parts(name, masks), key=lambda part: part[0])
                if self._write_table(name, parts, create, force=name in written_names):
                    written_names.add(name)
                else:
                    protected_paths.append(self._get_path(name))
            if not (has_merged or self._ledger.merge_saved()):
                break
        return protected_paths

    def _write_table(self, name: str, parts: Sequence[tuple[str, Rows]], create: bool, force: bool) -> bool:
        """Return False if the path is a user's file, which is then not replaced."""
        path, stamp = self._get_path(name), self._read_stamp(name)
        is_needed = create or bool(parts)
        if name == PHYSICAL_AREAS:
            is_needed = any(has_physical_unit(rows) for _, rows in parts)
        if not (stamp or is_needed):
            return True
        content = b"".join(csv_lines(_merge_parts(FIXED_COLUMNS[name], parts)))
        is_equal = stamp is not None and _read_file(path) == content
        if stamp == "" and not (is_equal or force or (self._overwrite and name in self._requested_names)):
            return False
        if not (is_equal and stamp == VERSION):
            write_with_sidecar(path, [content], VERSION)
        return True

    def _select_masks(self, pending_paths: Collection[str]) -> dict[str, MaskRow]:
        """Return the rows of the masks that exist, without the tables of masks that have changed."""
        ledger = self._ledger
        stamps = {path: ledger.outputs[path].stamp for path in ledger.masks if path in ledger.outputs}
        paths = [path for path in ledger.masks if path not in pending_paths]
        stamps |= ledger.stamps([path for path in paths if stamps.get(path) != ledger.masks[path].stamp])
        masks = {}
        for path in paths:
            row = ledger.masks[path]
            if stamps[path] is None:
                del ledger.masks[path]
            else:
                is_current = stamps[path] and stamps[path] == row.stamp
                masks[path] = MaskRow(row.name, str(stamps[path]), tables=row.tables if is_current else {})
        return masks

    def _list_parts(self, table_name: str, masks: Mapping[str, MaskRow]) -> Iterator[tuple[str, Rows]]:
        """Yield image names with their rows. quality.csv also lists failed images and unassessed masks."""
        failures = {}
        if table_name == QUALITY:
            failures = {name: row.failure for name, row in self._ledger.images.items() if row.failure}
        for name, failure in failures.items():
            yield name, create_quality_rows(ImageQuality(None, None, True, failure))
        for row in masks.values():
            if row.name in failures:
                continue
            if table_name in row.tables:
                yield row.name, row.tables[table_name]
            elif table_name == QUALITY:
                reason = _UNKNOWN_REASON if row.stamp else _EDITED_REASON
                yield row.name, create_quality_rows(ImageQuality(None, None, False, reason))

    def _recover_rows(self, table_versions: Mapping[str, str]) -> None:
        """Read the rows back from the unedited tables, if the ledger was deleted or is from release 0.2."""
        ledger = self._ledger
        rows: dict[str, MaskRow] = defaultdict(MaskRow, {name: MaskRow() for name in ledger.images})
        for table_name, version in table_versions.items():
            for name, table_rows in _split_table(_read_file(self._get_path(table_name))).items():
                rows[name].version = version
                is_assessed = table_name != QUALITY or table_rows[1][0] is not None
                if is_assessed and (version != _UNSTAMPED or name in ledger.measured_names):
                    rows[name].tables[table_name] = table_rows
        candidates = {name: self._list_mask_paths(name) for name in rows}
        stamps = ledger.stamps([path for paths in candidates.values() for path in paths])
        for name, row in rows.items():
            paths = [path for path in candidates[name] if stamps[path]]
            if paths:  # of masks in several formats, it is unknown which the rows describe
                tables = row.tables if len(paths) == 1 else {}
                ledger.masks[paths[0]] = MaskRow(name, str(stamps[paths[0]]), row.version, tables)

    def _read_stamp(self, name: str) -> str | None:
        """Return the table's version, "" for a user's file, or None if there is no file."""
        path = self._get_path(name)
        if (stamp := read_stamp(path)) != "" or name not in AREA_TABLES or has_sidecar(path):
            return stamp
        content = _read_file(path)
        if self._ledger.tables:
            return _UNSTAMPED if hashlib.sha256(content).hexdigest() in self._ledger.tables else ""
        return _UNSTAMPED if name in self._requested_names and is_areas_csv(content) else ""

    def _get_path(self, name: str) -> str:
        return f"{self._ledger.out}/{name}"

    def _list_mask_paths(self, name: str) -> list[str]:
        return [self._get_path(name + suffix) for suffix in MASK_SUFFIXES.values()]


def _read_file(path: str) -> bytes:
    with contextlib.suppress(FileNotFoundError, IsADirectoryError):
        return files.read(path)
    return b""


def _merge_parts(fixed_columns: list[str], parts: Sequence[tuple[str, Rows]]) -> Iterator[list[Any]]:
    """Yield the header and the rows. A cell is empty if the image's model does not have that class."""
    headers = dict.fromkeys([tuple(fixed_columns), *(tuple(rows[0]) for _, rows in parts)])
    keys = {header: _number_duplicates(header) for header in headers}
    columns = list(dict.fromkeys(key for header_keys in keys.values() for key in header_keys))
    yield ["image", *(column for column, _ in columns)]
    for name, (header, *rows) in parts:
        for row in rows:
            cells = dict(zip(keys[tuple(header)], row, strict=True))
            yield [name, *map(cells.get, columns)]


def _number_duplicates(header: Sequence[str]) -> list[tuple[str, int]]:
    """Pair each column name with its occurrence, since a class may be named like a fixed column."""
    counts: Counter[str] = Counter()
    keys = []
    for column in header:
        counts[column] += 1
        keys.append((column, counts[column]))
    return keys


def _split_table(content: bytes) -> dict[str, Rows]:
    """Return each image's part of a table: the inverse of `_merge_parts`."""
    (_, *header), *rows = parse_csv_table(content) or [["image"]]
    parts: dict[str, Rows] = {}
    for name, *cells in rows:
        parts.setdefault(name, [header]).append(cells)
    return parts
