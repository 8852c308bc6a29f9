"""Which files GDAL reads. Deciding that does not import rasterio."""

import contextlib
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from pottics_dask.errors import is_ours
from pottics_dask.images.containers.entries import ImageEntry, select_entry
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.lazy import LazyImage
from pottics_dask.io.sidecars import find_sidecars
from pottics_dask.io.source import Source
from pottics_dask.io.vrt import is_vrt

GEOREFERENCE_TAGS = 33550, 33922, 34264, 34735, 34736, 34737, 50844  # GeoTIFF's, and that of RPCs
GDAL_METADATA_TAG, GDAL_NODATA_TAG = 42112, 42113

_MAX_PAGE_COUNT = 64  # of one image's overviews and masks
_DRIVERS_BY_SIGNATURE = {
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "GTiff"),
    **dict.fromkeys((b"\0\0\0\x0cjP  \r\n\x87\n", b"\xff\x4f\xff\x51"), "JP2OpenJPEG"),
    b"EHFA_HEADER_TAG": "HFA",
    b"\x89PNG": "PNG",
    b"\xff\xd8\xff": "JPEG",
    b"GIF8": "BIGGIF",
    b"BM": "BMP",
    b"RIFF": "WEBP",
}


class _TiffLayout(NamedTuple):
    has_gdal_metadata: bool
    is_single_image: bool  # as opposed to a stack or a slide, of which GDAL reads only the first page


def read_raster_entries(
    ranges: ByteRanges, read_plain_entries: Callable[[], list[ImageEntry]]
) -> list[ImageEntry]:
    """List a file's images, to be opened with GDAL if it is a GIS raster.

    GDAL reads GeoTIFF, VRT, ERDAS Imagine, ENVI, and any JPEG 2000 other than a plain 8-bit photo. A stack
    or a photo with GeoTIFF tags or sidecars is decoded by its own reader, and GDAL supplies its georeference.

    Parameters
    ----------
    ranges : ByteRanges
    read_plain_entries : callable
        Lists the same file's images without GDAL.

    Returns
    -------
    list of ImageEntry
    """
    sidecars = find_sidecars(ranges.source)
    driver = _find_driver(ranges, sidecars)
    if driver is None:
        return read_plain_entries()
    is_deep_jpeg2000 = driver == "JP2OpenJPEG" and _is_deep_jpeg2000(ranges.head)

    def open_with_gdal() -> LazyImage:
        from pottics_dask.images.containers.gdal_files import RasterFiles
        from pottics_dask.images.containers.gdal_raster import read_image_header

        return read_image_header(RasterFiles(ranges, sidecars, driver))

    def open_with_metadata(entry: ImageEntry) -> LazyImage:
        from pottics_dask.images.containers.gdal_raster import add_metadata

        return add_metadata(entry.open(), open_with_gdal())

    def open_single_image() -> LazyImage:
        image = open_with_gdal()
        if image.georeference:
            return image
        if is_deep_jpeg2000:  # its wavelet levels are not a pyramid that the user built
            return replace(image, arrays=image.arrays[:1], masks=image.masks[:1])
        return open_with_metadata(select_entry(ranges.source, read_plain_entries()))

    if driver in ("VRT", "HFA", "ENVI", "EHdr"):
        return [ImageEntry(open_with_gdal)]
    if driver == "GTiff":
        has_metadata, is_single_image = _inspect_tiff(ranges)
    else:
        has_metadata, is_single_image = _has_metadata_boxes(ranges), driver == "JP2OpenJPEG"
    if not (has_metadata or sidecars or is_deep_jpeg2000):
        return read_plain_entries()
    if is_single_image:
        return [ImageEntry(open_single_image)]
    return [replace(entry, open=partial(open_with_metadata, entry)) for entry in read_plain_entries()]


def _find_driver(ranges: ByteRanges, sidecars: dict[str, Source]) -> str | None:
    if is_vrt(ranges.source):
        return "VRT"
    drivers = (name for magic, name in _DRIVERS_BY_SIGNATURE.items() if ranges.head.startswith(magic))
    driver = next(drivers, None)
    if driver not in ("HFA", "GTiff"):  # raw pixels can begin with any short signature
        for header in (sidecar.head(4096) for key, sidecar in sidecars.items() if key.endswith(".hdr")):
            if header.startswith(b"ENVI"):
                return "ENVI"
            if b"NROWS" in header.upper():
                return "EHdr"
    return driver


def _inspect_tiff(ranges: ByteRanges) -> _TiffLayout:
    import tifffile

    try:
        with tifffile.TiffFile(ranges.file(), name="image.tif", _multifile=False) as tiff:
            first_page = tiff.pages.first
            has_tags = any(code in first_page.tags for code in (*GEOREFERENCE_TAGS, GDAL_METADATA_TAG))
            if first_page.is_ome or first_page.is_imagej or first_page.is_svs or first_page.is_reduced:
                return _TiffLayout(has_tags, False)
            for page in islice(tiff.pages, 1, _MAX_PAGE_COUNT):
                subfile_type = page.aspage().subfiletype
                if not subfile_type & (tifffile.FILETYPE.REDUCEDIMAGE | tifffile.FILETYPE.MASK):
                    return _TiffLayout(has_tags, False)
                has_tags = has_tags or bool(subfile_type & tifffile.FILETYPE.MASK)
            return _TiffLayout(has_tags, True)
    except Exception as error:  # the TIFF reader reports the damage
        if is_ours(error):
            raise
        return _TiffLayout(False, False)


def _is_deep_jpeg2000(head: bytes) -> bool:
    """Return whether Pillow would shift or truncate the stored values, or refuse the number of bands."""
    # Both JP2's image header box and the codestream's SIZ segment have the band count, then the depth.
    offset = head.find(b"ihdr") + 12 if head[4:8] == b"jP  " else 40
    band_count, depth_code = struct.unpack(">HB", head[offset : offset + 3].ljust(3, b"\0"))
    return band_count > 4 or (depth_code != 7 and (band_count, depth_code) != (1, 15))


def _has_metadata_boxes(ranges: ByteRanges) -> bool:
    """Return whether a JP2 file has a box of the types in which GeoJP2 and GMLJP2 store a georeference."""
    file, offset = ranges.file(), 0
    with contextlib.suppress(struct.error):  # the end of the file
        while ranges.head[4:8] == b"jP  ":  # a bare codestream has no boxes
            file.seek(min(offset, ranges.size))
            size, box_type, long_size = struct.unpack(">I4sQ", file.read(16))
            if box_type in (b"uuid", b"asoc"):
                return True
            if (size := long_size if size == 1 else size) < 8:  # 0 marks the last box
                break
            offset += size
    return False
