"""Opening a raster with GDAL on a virtual file system that contains only the raster's own files.

All bytes come through `ByteRanges`, so buckets use fsspec's credentials and GDAL itself needs no network.
"""

import atexit
import contextvars
import io
import os
import posixpath
import re
import threading
import warnings
from collections.abc import Callable
from typing import IO, Any, TypeVar
from xml.etree import ElementTree

import rasterio
from rasterio.abc import MultiByteRangeResourceContainer
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning
from rasterio.session import DummySession

from pottics_dask.errors import InputError, is_ours
from pottics_dask.images.containers.damage import damaged
from pottics_dask.images.containers.ranges import ByteRanges, RangeFile
from pottics_dask.io.sidecars import find_sidecars
from pottics_dask.io.source import Source
from pottics_dask.io.vrt import is_vrt, parse_gdal_xml, parse_vrt

T = TypeVar("T")

# rasterio installs and removes a GDAL file handler for each open dataset, and GDAL does not lock that table.
_LOCK = threading.Lock()
_OPENER_CONTEXT = (
    contextvars.Context()
)  # rasterio registers an opener in a context, and threads have their own
# Opening a dataset takes longer than decoding a tile. An open one holds no file descriptor.
_open_datasets: dict[tuple[Any, ...], Any] = {}  # the least recently used first
_MAX_OPEN_DATASETS = 16
_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 2**26,  # bytes, for all datasets; the default is 5% of the machine's memory
    "GDAL_MAX_RAW_BLOCK_CACHE_SIZE": 2**27,  # compressed bytes of one window that are fetched concurrently
    "GDAL_NUM_THREADS": "1",  # the opener is registered for the calling thread only
    "GDAL_PAM_ENABLED": "YES",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GTIFF_REPORT_COMPD_CS": "YES",
    "VRT_SHARED_SOURCE": "0",
    # A TIFF's own metadata can name an overview file. With these two, no such name reaches a host.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "disabled://disabled",
}
# GDAL opens overviews, masks and a VRT's sources with any driver, which it selects by such text.
_SERVICE_SIGNATURE = re.compile(
    rb"<(\?xml|VRTDataset|GDAL|WM[ST]|WCS|TileMap|Capabilities|Services|kml|MRF_META|Dimap)|stac_|DAP",
    re.IGNORECASE,
)
_OTHER_DATASET_SIGNATURES = (b"SQLite format 3", b"fgb\x03", b"%PDF")
_VIRTUAL_DIRECTORY = re.compile(r"/vsiriopener_\w+/(\d+/)?")


class RasterFiles(MultiByteRangeResourceContainer):
    """The raster is at "0/image.SUFFIX" with its sidecars, and a VRT's sources in further directories."""

    def __init__(self, ranges: ByteRanges, sidecars: dict[str, Source], driver: str) -> None:
        self.ranges, self.sidecars, self.driver = ranges, sidecars, driver
        self._rasters: list[tuple[Source, bool]] = [(ranges.source, False)]  # each with whether it is raw
        self._indices: dict[tuple[Source, bool], int] = {}
        self._directories: dict[str, dict[str, Source]] = {}
        self._contents: dict[str, ByteRanges | bytes] = {}
        self._error: BaseException | None = None

    def call_with_dataset(self, function: Callable[[Any], T], location: str = "", **options: Any) -> T:
        """Call `function` with the open rasterio dataset, and report GDAL's errors as damage at `location`.

        `options` go to `rasterio.open`, but `direct_io`, which reads uncompressed strips without the cache.
        """
        config = _GDAL_OPTIONS | {"GTIFF_DIRECT_IO": options.pop("direct_io", False)}
        with _LOCK, warnings.catch_warnings(), rasterio.Env(session=DummySession(), **config):
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            warnings.simplefilter("ignore", NodataShadowWarning)
            self._error = None
            try:
                return _OPENER_CONTEXT.run(self._call_in_context, function, options)
            except Exception as error:
                if self._error is None and is_ours(error):
                    raise
                if self._error:
                    raise self._error from None
                cause = _VIRTUAL_DIRECTORY.sub("", str(error.__cause__ or error)).rstrip(". \n")
                raise damaged(self.ranges.source, cause, location) from error

    def _call_in_context(self, function: Callable[[Any], T], options: dict[str, Any]) -> T:
        key, path = (self, *options.items()), f"0/{_get_virtual_name(self.ranges.source)}"
        dataset = _open_datasets.pop(key, None) or rasterio.open(
            path, driver=self.driver, opener=self, **options
        )
        try:
            result = function(dataset)
            if self._error:
                raise self._error
        except BaseException:
            dataset.close()  # its cache may contain blocks of a failed read
            raise
        if self.ranges.source.is_loaded:  # keeping the dataset would keep the file's bytes
            dataset.close()
        else:
            _open_datasets[key] = dataset
            _close_datasets(_MAX_OPEN_DATASETS)
        return result

    def call_deferring_errors(self, function: Callable[[], T], default: T) -> T:
        """Call `function` in a callback of GDAL, which would drop an exception or continue without a file."""
        if self._error is None:
            try:
                return function()
            except BaseException as error:  # `call_with_dataset` raises it, KeyboardInterrupt too
                self._error = error
        return default

    def open(self, path: str, mode: str = "r", **_: Any) -> IO[bytes]:
        content = self._get_content(path)
        if mode.strip("bt") != "r":
            raise PermissionError(path)
        if isinstance(content, bytes):
            return io.BytesIO(content)
        return _GdalFile(content, self)  # type: ignore[return-value]

    def size(self, path: str) -> int:
        content = self._get_content(path)
        return len(content) if isinstance(content, bytes) else content.size

    def isfile(self, path: str) -> bool:
        directory, name = posixpath.split(posixpath.normpath(path))
        return name in self.ls(directory)

    def isdir(self, path: str) -> bool:
        name = posixpath.normpath(path)
        return name.isdecimal() and int(name) < len(self._rasters)

    def ls(self, path: str) -> list[str]:
        directory = posixpath.normpath(path)
        if not self.isdir(directory):
            return []
        return self.call_deferring_errors(lambda: list(self._list_directory(directory)), [])

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)

    def _list_directory(self, directory: str) -> dict[str, Source]:
        if directory not in self._directories:
            source, is_raw = self._rasters[int(directory)]
            sidecars = self.sidecars if directory == "0" else {} if is_raw else find_sidecars(source)
            files = {f"image{ending}": sidecar for ending, sidecar in sidecars.items()}
            self._directories[directory] = files | {_get_virtual_name(source): source}
        return self._directories[directory]

    def _get_content(self, path: str) -> ByteRanges | bytes:
        path = posixpath.normpath(path)
        if path not in self._contents and self.isfile(path):
            self.call_deferring_errors(lambda: self._contents.update({path: self._load_content(path)}), None)
        if path not in self._contents:
            raise FileNotFoundError(path)
        return self._contents[path]

    def _load_content(self, path: str) -> ByteRanges | bytes:
        directory, name = posixpath.split(path)
        source = self._directories[directory][name]
        raster, is_raw = self._rasters[int(directory)]
        if name.endswith(".aux.xml"):
            return ElementTree.tostring(parse_gdal_xml(source), "unicode").encode()
        if is_vrt(source) and not is_raw:
            return self._rewrite_vrt(source)
        if source is self.ranges.source:
            return self.ranges
        ranges = ByteRanges(source)
        if (source is raster and not is_raw) or name.endswith((".ovr", ".msk", ".rrd")):
            text = ranges.head.partition(b"\0")[0]
            if _SERVICE_SIGNATURE.search(text) or text.startswith(_OTHER_DATASET_SIGNATURES):
                raise InputError(
                    f"{self.ranges.source}: refers to {source}, which describes a web service or other "
                    "files instead of containing pixels. Convert it with gdal_translate."
                )
        return ranges

    def _rewrite_vrt(self, source: Source) -> bytes:
        root, references = parse_vrt(source)
        for reference in references:
            key = reference.source, reference.is_raw
            if key not in self._indices:
                self._indices[key] = len(self._rasters)
                self._rasters.append(key)
            reference.element.clear()
            reference.element.set("relativeToVRT", "1")
            reference.element.text = f"../{self._indices[key]}/{_get_virtual_name(reference.source)}"
        return ElementTree.tostring(root, "unicode").encode()


class _GdalFile(RangeFile):
    def __init__(self, ranges: ByteRanges, files: RasterFiles) -> None:
        super().__init__(ranges)
        self._files = files

    def read(self, size: int = -1) -> bytes:
        read = super().read
        return self._files.call_deferring_errors(lambda: read(size), b"")

    def get_byte_ranges(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """Read all the tiles or rows of a window at once."""
        extents = list(zip(offsets, sizes, strict=True))

        def read_extents() -> list[bytes]:
            if any(offset + size > self.ranges.size for offset, size in extents):
                raise damaged(self.ranges.source, "the file ends before its last pixels")
            return self.ranges.read(extents)

        return self._files.call_deferring_errors(read_extents, [b""] * len(extents))


def _close_datasets(max_count: int) -> None:
    while len(_open_datasets) > max_count:
        _open_datasets.pop(next(iter(_open_datasets))).close()


@atexit.register
def _close_all_datasets() -> None:
    """Close the datasets while their opener can still be called, unless a daemon thread is reading."""
    if _LOCK.acquire(timeout=1):
        try:
            _OPENER_CONTEXT.run(_close_datasets, 0)
        finally:
            _LOCK.release()


def _get_virtual_name(source: Source) -> str:
    """Keep only the suffix, since GDAL gives some characters of a name a meaning of their own."""
    suffix = os.path.splitext(source.file_name.partition("::")[0])[1].lower()  # noqa: PTH122
    return "image" + (suffix if re.fullmatch(r"\.[a-z0-9]+", suffix) else "")
