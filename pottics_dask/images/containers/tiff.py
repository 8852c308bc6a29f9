"""TIFF and BigTIFF, with ImageJ's and OME's stacks and the pyramids of slides."""

import math
import re
from functools import partial
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from pottics_dask.errors import InputError
from pottics_dask.images.appearance import BILEVEL, Appearance
from pottics_dask.images.containers import tiff_metadata
from pottics_dask.images.containers.damage import damaged, decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.levels import split_image
from pottics_dask.images.containers.ome_tiff import MultiFileImage, OmeImage, read_ome_images
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.containers.tiff_pages import (
    JPEG,
    build_grid_masks,
    build_tile_masks,
    open_tiff_file,
    stored_array,
)
from pottics_dask.images.containers.tiff_vendors import Calibration, get_image_row_count, is_scn_overview
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.io.source import Source

_ORIENTATION = 274
_SLIDES = ("svs", "ndpi", "scn", "bif", "qpi", "philips")
_MULTI_POSITION_KINDS = ("mmstack", "ndtiff", "lsm")
_POSITION_AXES = "RPM"  # tifffile's letters for a region, a position and a tile of a mosaic
_ASSOCIATED_IMAGE_NAME = re.compile(r"(label|macro|thumbnail|overview|preview)([ _]?image)?", re.IGNORECASE)
_INKS = {PHOTOMETRIC.SEPARATED: ("CMYK", 4), PHOTOMETRIC.YCBCR: ("YCbCr", 3)}


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return an entry for each scene, region or stage position, but none for thumbnails and slide labels."""
    tiff = open_tiff_file(ranges)
    with decoding(ranges.source):
        ome_images = _read_ome_images(ranges, tiff)
        if ome_images:
            return [_create_ome_entry(ranges, tiff, image) for image in ome_images]
        all_series = _read_series(ranges, tiff)
        selected = _select_series(ranges.source, tiff, [s for s in all_series if not s.keyframe.is_mask])
    entries = []
    for series in selected:
        open_series = partial(_open_series, ranges, tiff, series)
        if series.kind in _MULTI_POSITION_KINDS and set(series.axes) & set(_POSITION_AXES):
            entries += split_image(open_series(), _POSITION_AXES)
        else:
            entries.append(ImageEntry(open_series, series.name))
    return entries


def _read_ome_images(ranges: ByteRanges, tiff: Any) -> list[OmeImage]:
    if not tiff.is_ome:
        return []
    try:
        images = read_ome_images(ranges, tiff)
    except InputError:
        if tiff.is_mmstack:  # Micro-Manager also stores an index of the planes in each file
            return []
        raise
    sizes = [image.pixel_count for image in images]
    max_size = max(sizes, default=0)
    return [
        image
        for image, size in zip(images, sizes, strict=True)
        if size == max_size or not _is_associated_image(image.name, image.series)
    ]


def _create_ome_entry(ranges: ByteRanges, tiff: Any, image: OmeImage) -> ImageEntry:
    def open_entry() -> LazyImage:
        if image.series is None:
            multi_file_image = MultiFileImage(ranges.source, image)
            (arrays, axes), page = multi_file_image.build_pyramid(), multi_file_image.keyframe
            masks = []
        else:
            (arrays, axes), page = _pyramid(ranges, image.series), image.series.keyframe
            masks = _build_masks(ranges, tiff, image.series, "ome-tiff")
        calibration = tiff_metadata.read_ome_calibration(image.element)
        return _build_image(ranges.source, "ome-tiff", page, arrays, axes, masks, calibration)

    return ImageEntry(open_entry, image.name, tuple(dict.fromkeys(image.tiff_data_files)))


def _read_series(ranges: ByteRanges, tiff: Any) -> list[Any]:
    all_series = tiff.series
    # tifffile only logs a chain of pages that breaks off, and gives those before the break.
    if all_series and all_series[0].kind in ("generic", "uniform") and _has_broken_chain(ranges, tiff):
        raise damaged(ranges.source, "some of its pages are missing")
    return all_series


def _open_series(ranges: ByteRanges, tiff: Any, series: Any) -> LazyImage:
    container = _container(tiff, series)
    arrays, axes = _pyramid(ranges, series)
    masks = _build_masks(ranges, tiff, series, container)
    calibration = tiff_metadata.read_calibration(tiff, series)
    return _build_image(ranges.source, container, series.keyframe, arrays, axes, masks, calibration)


def _build_image(
    source: Source,
    container: str,
    page: Any,
    arrays: list[Level],
    axes: str,
    masks: list[Level],
    calibration: Calibration,
) -> LazyImage:
    """`masks` has the masks of valid pixels of any levels, which are matched to `arrays` by shape."""
    if page.extrasamples and page.extrasamples[-1] and page.samplesperpixel in (2, 4):  # kind 0 is data
        axes = axes.replace("S", "A")
    masks_by_shape = {mask.shape: mask for mask in masks}
    shapes = ((array.shape[axes.index("Y")], array.shape[axes.index("X")]) for array in arrays)
    return LazyImage(
        source,
        container,
        arrays,
        axes,
        calibration.channel_names,
        tiff_metadata.get_valid_spacing(calibration),
        tiff_metadata.nodata(page),
        appearance=_appearance(source, page, container),
        masks=[masks_by_shape[shape] for shape in shapes] if masks else [],
    )


def _has_broken_chain(ranges: ByteRanges, tiff: Any) -> bool:
    [link] = ranges.read([(tiff.pages.next_page_offset, tiff.tiff.offsetsize)])
    return int.from_bytes(link, "little" if tiff.byteorder == "<" else "big") >= ranges.size


def _select_series(source: object, tiff: Any, all_series: list[Any]) -> list[Any]:
    """Return the series that are images of the specimen, as opposed to thumbnails and slide labels."""
    if not all_series:
        raise damaged(source, "it holds no image")
    main = max(all_series, key=lambda series: series.keyframe.size)
    if tiff.is_imagej and main.kind != "imagej" and (tiff.imagej_metadata or {}).get("images", 1) > len(main):
        raise damaged(source, "some of its planes are missing")
    if main.kind == "scn":
        return [series for series in all_series if not is_scn_overview(tiff, series)] or [main]
    if main.kind in _SLIDES:
        return [main]
    return [series for series in all_series if series is main or not _is_thumbnail(series, main)]


def _is_associated_image(name: str, series: Any) -> bool:
    is_reduced = series is not None and series.keyframe.is_reduced
    return is_reduced or bool(_ASSOCIATED_IMAGE_NAME.fullmatch(name))


def _is_thumbnail(series: Any, main: Any) -> bool:
    """An unflagged one is small, and has the aspect ratio of `main` or accompanies a pyramid."""
    page, main_page = series.keyframe, main.keyframe
    if _is_associated_image(series.name, series):
        return True
    if 4 * page.size > main_page.size or (series.name and series.kind == "shaped"):
        return False
    expected_height = page.imagewidth * main_page.imagelength / main_page.imagewidth
    return main.is_pyramidal or abs(page.imagelength - expected_height) <= 2


def _container(tiff: Any, series: Any) -> str:
    return "slide" if series.kind in _SLIDES else "imagej" if tiff.is_imagej else "tiff"


def _pyramid(ranges: ByteRanges, series: Any) -> tuple[list[Level], str]:
    levels = [stored_array(ranges, level) for level in series.levels]
    first, axes = levels[0]

    def others(array: Level) -> list[int]:
        return [length for axis, length in zip(axes, array.shape, strict=True) if axis not in "YX"]

    arrays = [array for array, own in levels if own == axes and others(array) == others(first)]
    # Given an array without names, tifffile takes its last two axes for a page, whatever they are.
    if series.kind == "shaped" and axes == "QYX":
        axes = "???"
    letters = "TZCYXS" + _POSITION_AXES * (series.kind in _MULTI_POSITION_KINDS)
    return sorted(arrays, key=lambda array: -math.prod(array.shape)), re.sub(f"[^{letters}]", "?", axes)


def _build_masks(ranges: ByteRanges, tiff: Any, series: Any, container: str) -> list[Level]:
    """Return (Y, X) masks of valid pixels for the levels of `series`. It is empty if all pixels are valid."""
    page = series.keyframe
    if (row_count := get_image_row_count(tiff, page)) < page.imagelength:
        return build_grid_masks(
            series, np.arange(page.imagelength)[:, None] < row_count, (1, page.imagewidth)
        )
    # In other TIFFs, such as sparse label images, a missing tile stands for zeros.
    is_scan = container == "slide" or (container == "ome-tiff" and series.is_pyramidal)
    if is_scan or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        with decoding(ranges.source):
            return build_tile_masks(series)
    return []


def _appearance(source: object, page: Any, container: str) -> Appearance:
    kind, jpeg, palette, inks = page.photometric, page.compression in JPEG, None, None
    inverted = kind == PHOTOMETRIC.MINISWHITE and 262 in page.tags
    is_decoded_to_rgb = jpeg or page.compression in (33003, 33005)  # Aperio's JPEG 2000
    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None and page.samplesperpixel == 1:
        if np.ndim(page.colormap) != 2 or not page.colormap.size or page.dtype.kind not in "bu":
            raise damaged(source, "its palette does not fit its pixels")
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        palette = np.zeros((max(len(colours), 256 ** min(page.dtype.itemsize, 2)), 3), np.uint8)
        palette[: len(colours)] = colours
    elif page.dtype == bool and page.samplesperpixel == 1:
        palette = BILEVEL[::-1] if inverted else BILEVEL
    elif kind > PHOTOMETRIC.MASK and not (kind == PHOTOMETRIC.YCBCR and is_decoded_to_rgb):
        inks, bands = _INKS.get(kind, (None, 0))
        if page.dtype != np.uint8 or page.samplesperpixel != bands:
            name = getattr(kind, "name", kind)
            raise InputError(f"{source}: {page.dtype} {name} colour is not supported. Save it as RGB.")
    orientation, bits = page.tags.valueof(_ORIENTATION), page.bitspersample
    return Appearance(
        orientation=int(orientation) if orientation in range(1, 9) else 1,
        palette=palette,
        inverted=inverted,
        display_table=container in ("imagej", "ome-tiff") and page.dtype != bool,
        bits=bits if page.dtype.kind == "u" and isinstance(bits, int) and bits % 8 else None,
        inks=inks,
        jpeg=jpeg,
    )
