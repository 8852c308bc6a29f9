"""The ledger of an output folder: which image each file was made from, and which files are stale.

It also keeps each file's size and times, so that an unchanged image or output need not be read again, and
each mask's rows of the directory's tables.
"""

import gzip
import json
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pottics_dask.data import Sample
from pottics_dask.data.inputs import place_of
from pottics_dask.io import files
from pottics_dask.io.listing import concurrently, status, statuses
from pottics_dask.io.locks import lock_directory
from pottics_dask.io.source import TIMESTAMP_RESOLUTION, is_url
from pottics_dask.pipeline.prediction.input_versions import (
    combine_tags,
    describe_selection,
    list_file_locations,
)
from pottics_dask.store import digest, runs
from pottics_dask.store.stamps import read_stamp

NAME = ".pottics-ledger"

Rows = list[list[Any]]
"""One image's part of a table, without the `image` column: the column names, and then its rows."""


@dataclass(slots=True)
class ImageRow:
    place: str = ""  # its path or URL; empty for an array
    tag: str = ""  # see `Status`; it covers all the image's files
    digest: str = ""  # of its bytes, while the file has that tag
    stamp: str = ""  # that its outputs should have
    records: list[str] | None = None  # that it needs in the store; None if the run was killed before it told
    unfinished: bool = False  # its work was begun and never ended, so it may have killed the run
    form: str = ""  # the format that suits it, while the file has that tag and is read with these axes
    axes: str | None = None
    pixels: int = 0  # as `forms.form_of` counts them
    image_name: str | None = None  # within a file of several images
    failure: str = ""  # the error of the last run, if it failed


@dataclass(slots=True)
class OutputRow:
    tag: str = ""
    stamp: str | None = None  # as `read_stamp` gives it, while the file has that tag
    place: str = ""  # of the image that it was made from
    digest: str = ""  # of that image
    stale: bool = False
    image_name: str | None = None  # of that image, within a file of several


@dataclass(slots=True)
class MaskRow:
    name: str = ""  # of the image
    stamp: str = ""  # `tables` describes the mask only while it has this stamp
    version: str = ""  # of the code that computed `tables`
    tables: dict[str, Rows] = field(default_factory=dict)  # by file name; replaced, never modified in place


_ROW_TYPES: dict[str, Any] = {"images": ImageRow, "outputs": OutputRow, "masks": MaskRow}


class Ledger:
    """`images` are by name, `outputs` and `masks` by their whole paths. Nothing is written before `save`."""

    def __init__(self, out: str) -> None:
        self.out, self._saved = out, b""
        self.images: dict[str, ImageRow] = {}
        self.outputs: dict[str, OutputRow] = {}
        self.masks: dict[str, MaskRow] = {}
        self.header_cache: dict[str, Any] = {}  # see `Listing.header_cache`
        self.tables: list[str] = []  # the digests of the area tables of release 0.2, which have no stamps
        self.measured_names: set[str] = set()  # the images whose rows in those tables are up to date
        self._loaded: dict[str, dict[str, Any]] = {section: {} for section in _ROW_TYPES}
        self.merge_saved()

    def merge_saved(self) -> bool:
        """Load the rows that concurrent runs have saved, except those that this run has changed or removed.

        Returns whether the file changed since this object last read or wrote it.
        """
        try:
            text = gzip.decompress(files.read(f"{self.out}/{NAME}"))
        except (FileNotFoundError, NotADirectoryError, gzip.BadGzipFile, EOFError, zlib.error):
            return False
        if text == self._saved:
            return False
        previous = json.loads(self._saved or b"{}")
        self._saved, document = text, json.loads(text)
        if "masks" not in document:  # release 0.2, which also chose some images' formats differently
            self.measured_names = {name for name, row in document["images"].items() if row.get("measure")}
            document["images"] = {name: row | {"form": ""} for name, row in document["images"].items()}
        for section, row_type in _ROW_TYPES.items():
            rows, loaded, prefix = getattr(self, section), self._loaded[section], self._get_prefix(section)
            for key, fields in document.get(section, {}).items():
                row = rows.get(prefix + key)
                if row is None:
                    is_unchanged = key not in loaded and key not in previous.get(section, ())
                else:
                    is_unchanged = _get_fields(row) == loaded.get(key)
                if is_unchanged:
                    rows[prefix + key] = row = _parse_row(row_type, fields)
                    loaded[key] = _get_fields(row)
        self.tables = self.tables or document.get("tables", [])
        self.header_cache = self.header_cache or document.get("header_cache", {})
        return True

    def save(self) -> None:
        with lock_directory(self.out):
            self.merge_and_write()

    def merge_and_write(self) -> bool:
        """As `save`, for a caller that has locked the directory. Returns the result of `merge_saved`."""
        has_merged = self.merge_saved()
        document: dict[str, Any] = {"tables": self.tables, "header_cache": self.header_cache}
        for section in _ROW_TYPES:
            rows, prefix = getattr(self, section), self._get_prefix(section)
            document[section] = {key.removeprefix(prefix): _get_fields(row) for key, row in rows.items()}
        text = json.dumps(document).encode()
        if text != self._saved and (self.outputs or self._saved):
            files.write(f"{self.out}/{NAME}", gzip.compress(text, 1, mtime=0))
            self._saved = text
        return has_merged

    def _get_prefix(self, section: str) -> str:
        """The file has paths relative to the output directory, so that the directory can be moved."""
        return "" if section == "images" else f"{self.out}/"

    def stamps(self, paths: Sequence[str]) -> dict[str, str | None]:
        """As `read_stamp` for each of these outputs, of which only the changed ones are read."""
        found = statuses(paths)
        for path in set(paths) - found.keys():
            self.outputs.pop(path, None)
        rows = {path: self.outputs.setdefault(path, OutputRow()) for path in found}
        changed = [path for path, now in found.items() if not now.tag or now.tag != rows[path].tag]
        read = concurrently(read_stamp, changed, remote=is_url(self.out))
        for path, stamp in zip(changed, read, strict=True):
            rows[path].tag, rows[path].stamp = found[path].tag, stamp
        return {path: rows[path].stamp if path in rows else None for path in paths}

    def look_at(self, samples: Sequence[Sample]) -> dict[str, float]:
        """When each sample's files last changed, by name. The digests of those that changed are forgotten."""
        now, change_times = time.time(), {}
        locations = {sample.name: list_file_locations(sample.image) for sample in samples}
        file_statuses = statuses(location for paths in locations.values() for location in paths)
        for sample in samples:
            row, paths, tag = self.images.setdefault(sample.name, ImageRow()), locations[sample.name], ""
            if times := [file_statuses[path].changed for path in paths if path in file_statuses]:
                change_times[sample.name] = max(times)
                tag = combine_tags(paths, file_statuses) if now - max(times) > TIMESTAMP_RESOLUTION else ""
            if tag and (selection := describe_selection(sample.image)):
                tag = digest(tag, selection)
            row.place, row.image_name = place_of(sample.image), sample.image.image_name
            if not tag or tag != row.tag:
                row.tag, row.digest, row.form = tag, "", ""
            if row.axes != sample.image.axes:
                row.axes, row.form = sample.image.axes, ""
        return change_times

    def forget(self, names: Iterable[str]) -> None:
        for name in list(names):
            del self.images[name]

    def hand_over(self, run: runs.Run) -> None:
        """Tell `gc` to keep the records of every image, also of those that this run left alone."""
        rows = self.images.values()
        run.usage.records.update(record for row in rows for record in row.records or ())
        run.manifest["images"] = {name: row.digest for name, row in self.images.items()}
        if any(row.stamp and row.records is None for row in rows):
            earlier = runs.history(run.store, run.entry.command, self.out)
            run.entry.inherited = sorted({window for entry in earlier for window in entry.windows})


def observe(path: str, image: ImageRow) -> OutputRow:
    """The row of a file just written. The tag is read first, so a file replaced meanwhile is read again."""
    tag = file_status.tag if (file_status := status(path)) else ""
    return OutputRow(tag, read_stamp(path), image.place, image.digest, image_name=image.image_name)


def _parse_row(row_type: Any, fields: dict[str, Any]) -> Any:
    return row_type(**{name: fields[name] for name in row_type.__slots__ if name in fields})


def _get_fields(row: ImageRow | OutputRow | MaskRow) -> dict[str, Any]:
    return {name: getattr(row, name) for name in row.__slots__}
