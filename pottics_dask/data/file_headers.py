"""What a listing needs from files' headers, cached so that an unchanged file is not opened again."""

import posixpath
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pottics_dask.images.containers.tiff_probe import is_single_page_tiff
from pottics_dask.images.opening import list_images, open_image
from pottics_dask.io.listing import statuses
from pottics_dask.io.sidecars import attach_sidecars
from pottics_dask.io.source import TIMESTAMP_RESOLUTION, Source
from pottics_dask.io.tree import basename
from pottics_dask.io.vrt import is_vrt

HeaderCache = dict[str, dict[str, Any]]
"""JSON-serialisable. By a file's location: its status tag, and the results that are valid for that tag."""


class HeaderEntry(NamedTuple):
    """One image of a file; see `ImageEntry`. `files` are locations."""

    name: str = ""
    path: str = ""
    files: Sequence[str] = ()
    series_id: str = ""


class BandGrid(NamedTuple):
    """The origin of a georeferenced raster of one band, and its data type."""

    origin: str
    dtype: str


class FileHeaders:
    """Reads headers through `previous`, an earlier listing's `cache`. `cache` has only the files seen now."""

    def __init__(self, previous: HeaderCache | None = None) -> None:
        self._previous = previous or {}
        self._rows: HeaderCache = {}

    @property
    def cache(self) -> HeaderCache:
        return {location: row for location, row in self._rows.items() if row["tag"]}

    def refresh(self, sources: Sequence[Source]) -> None:
        """Get the status of all `sources` at once, which takes one request for 1,000 objects."""
        locations = {source.location for source in sources} - self._rows.keys()
        current, now = statuses(locations), time.time()
        for location in sorted(locations):
            status, row = current.get(location), self._previous.get(location)
            tag = status.tag if status and now - status.changed > TIMESTAMP_RESOLUTION else ""
            self._rows[location] = dict(row) if tag and row and row["tag"] == tag else {"tag": tag}

    def list_entries(self, source: Source) -> list[HeaderEntry]:
        """Return the file's images. The list is empty for an ordinary file, and for an unreadable one."""
        return [HeaderEntry(*entry) for entry in self._get_or_read(source, "images", _read_entries)]

    def get_band_grid(self, source: Source) -> BandGrid | None:
        """Return None unless the file has one band and a transform."""
        grid = self._get_or_read(source, "band", _read_band)[1:]
        return BandGrid(*grid) if grid else None

    def has_one_channel(self, source: Source) -> bool:
        return self._get_or_read(source, "band", _read_band)[:1] == [True]

    def _get_or_read(self, source: Source, key: str, read: Callable[[Source], list[Any]]) -> list[Any]:
        if source.location not in self._rows:
            self.refresh([source])
        row = self._rows[source.location]
        if key not in row:
            try:
                row[key] = read(source)
            except Exception:  # the image fails alone when it is read. The cause may be transient
                row |= {"tag": "", key: []}
        return row[key]


def may_be_dicom(path: str) -> bool:
    """Return whether `path` has no suffix or a numeric one, as in IM0001 or 1.2.840.17."""
    suffix = posixpath.splitext(path)[1][1:]
    return (not suffix or suffix.isdecimal()) and any(map(str.isdecimal, posixpath.basename(path)))


def _read_entries(source: Source) -> list[Any]:
    if is_vrt(source):
        [source] = attach_sidecars([source])
        return [["", "", [file.location for file in source.files], ""]]
    if source.file_name.partition("::")[0].lower().endswith((".tif", ".tiff")) and is_single_page_tiff(
        source
    ):
        return []
    is_unmarked = may_be_dicom(basename(source.location))
    if is_unmarked and source.head(132)[128:] != b"DICM":
        return []
    entries = list_images(source)
    if len(entries) == 1 and not (entries[0].files or entries[0].series_id or is_unmarked):
        return []
    return [
        [entry.name, entry.path, [file.location for file in entry.files], entry.series_id]
        for entry in entries
    ]


def _read_band(source: Source) -> list[Any]:
    image = open_image(source, channels=1)
    if image.channels > 1 or not (image.georeference and (transform := image.georeference.transform)):
        return [image.channels == 1]
    return [True, f"{image.georeference.epsg} {transform[2]:.10g} {transform[5]:.10g}", image.dtype.name]
