"""A GDAL dataset as a LazyImage."""

import io
import math
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import tifffile
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Compression, Interleaving, MaskFlags
from rasterio.errors import CRSError
from rasterio.io import MemoryFile

from pottics_dask.errors import InputError
from pottics_dask.images.appearance import Appearance
from pottics_dask.images.containers.gdal_files import RasterFiles
from pottics_dask.images.containers.ranges import RawArray
from pottics_dask.images.decoding import Decoding
from pottics_dask.images.geo import Georeference
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.images.limits import require_small_chunks
from pottics_dask.io.source import Source

_CONTAINERS = {"GTiff": "tiff", "JP2OpenJPEG": "jpeg2000"}
_ENVI_AXES = {"bsq": "SYX", "bil": "YSX", "bip": "YXS"}
_MAX_TEXT_BYTES = 2**16


@dataclass(frozen=True)
class _Bands:
    """One resolution of a dataset."""

    files: RasterFiles
    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype
    options: dict[str, Any]

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        slices = {"S": slice(0, 1)} | dict(zip(self.axes, index, strict=True))
        indexes = list(range(slices["S"].start + 1, slices["S"].stop + 1))
        # GDAL interleaves a few bands more slowly than NumPy, unless it reads the file's rows directly.
        is_interleaved = self.axes == "YXS" and (len(indexes) > 4 or "direct_io" in self.options)
        height, width = (slices[axis].stop - slices[axis].start for axis in "YX")
        shape = (height, width, len(indexes)) if is_interleaved else (len(indexes), height, width)
        block = np.empty(shape, self.dtype)
        bands = np.moveaxis(block, 2, 0) if is_interleaved else block
        window, location = _to_window(slices["Y"], slices["X"])

        def read_bands(dataset: Any) -> None:
            block_shape = max(dataset.block_shapes, key=math.prod)
            require_small_chunks(self.files.ranges.source, block_shape, self.dtype.itemsize)
            if len(set(dataset.dtypes)) == 1:
                dataset.read(indexes, out=bands, window=window)
            else:
                for band_index, band in zip(indexes, bands, strict=True):
                    dataset.read(band_index, out=band, window=window)
            inexact_nodata = {nodata for nodata in set(dataset.nodatavals) if _has_near_nodata(block, nodata)}
            for band_index, band in zip(indexes, bands, strict=True):
                if (nodata := dataset.nodatavals[band_index - 1]) in inexact_nodata:
                    band[dataset.read_masks(band_index, window=window) == 0] = nodata

        self.files.call_with_dataset(read_bands, location, **self.options)
        if self.axes == "YXS" and not is_interleaved:
            return np.stack(list(bands), axis=2)
        return block[0] if self.axes == "YX" else block


@dataclass(frozen=True)
class _Mask:
    """The validity mask that all bands of one resolution share."""

    files: RasterFiles
    shape: tuple[int, ...]
    options: dict[str, Any]
    dtype: np.dtype = np.dtype(np.uint8)  # noqa: RUF009

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        window, location = _to_window(*index)
        return self.files.call_with_dataset(
            methodcaller("read_masks", 1, window=window), location, **self.options
        )


def read_image_header(files: RasterFiles) -> LazyImage:
    """Describe a raster and its overviews without reading pixels."""
    image, overview_count = files.call_with_dataset(
        lambda dataset: (_describe_dataset(files, dataset), len(dataset.overviews(1)))
    )
    arrays, masks = list(image.arrays), list(image.masks)
    for overview_level in range(overview_count):
        create_level = partial(_create_level, files, image.axes, overview_level)
        array, overview_masks = files.call_with_dataset(
            create_level, **_get_open_options(files, overview_level)
        )
        if masks and not overview_masks:
            break
        arrays.append(array)
        masks += overview_masks if masks else []
    order = sorted(range(len(arrays)), key=lambda index: -math.prod(arrays[index].shape))
    return replace(
        image, arrays=[arrays[index] for index in order], masks=[masks[index] for index in order if masks]
    )


def add_metadata(image: LazyImage, gdal_image: LazyImage) -> LazyImage:
    """Return `image`, which another reader opened, with what GDAL read from its tags and sidecars."""
    if "?" not in image.axes and sorted(image.shape) != sorted(gdal_image.shape):
        return image  # the metadata describes the file's first page, which is another image
    if georeference := gdal_image.georeference:
        spacing = {axis: step for axis, step in image.spacing.items() if axis not in "YX"}
        image = replace(
            image,
            georeference=georeference,
            spacing=spacing | dict(gdal_image.spacing),
            appearance=replace(image.appearance, orientation=1),  # GDAL ignores the orientation tag
        )
    is_same_array = math.prod(image.arrays[0].shape) == math.prod(gdal_image.arrays[0].shape)
    if not is_same_array or image.appearance.inks:
        return image
    if gdal_image.masks and not image.masks and (image.container != "photo" or georeference):
        image = replace(image, arrays=image.arrays[:1], masks=gdal_image.masks[:1])
    if image.container == "photo" and not georeference:  # GDAL reports a PNG's transparent colour as nodata
        return image
    return replace(
        image,
        channel_names=image.channel_names if any(image.channel_names) else gdal_image.channel_names,
        nodata=gdal_image.nodata,
        channel_nodata=gdal_image.channel_nodata,
        decoding=gdal_image.decoding,
    )


def _describe_dataset(files: RasterFiles, dataset: Any) -> LazyImage:
    source = files.ranges.source
    if not dataset.count or any("complex" in name for name in dataset.dtypes):
        raise InputError(
            f"{source}: has the band types {list(dataset.dtypes)}, but an image needs real numbers. "
            "Export the amplitude or another real band with gdal_translate."
        )
    axes = "YX" if dataset.count == 1 else "YXS" if dataset.interleaving == Interleaving.pixel else "SYX"
    array, masks = _create_level(files, axes, None, dataset)
    envi_tags = dataset.tags(ns="ENVI")
    if files.driver == "ENVI" and envi_tags.get("file_compression", "0") == "0":
        array, axes = _create_envi_array(files, dataset, envi_tags)
    # Unlike GDAL's own mask, an alpha band counts after any number of bands, as `gdalwarp -dstalpha` writes.
    if dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha:
        axes = axes.replace("S", "A")
    georeference, appearance = _read_georeference(files, dataset), _read_appearance(dataset)
    nodata_values = tuple(map(_get_representable_nodata, dataset.nodatavals, dataset.dtypes))
    is_uniform = len(set(map(str, nodata_values[: dataset.count - ("A" in axes)]))) == 1
    decoding = Decoding.from_coefficients(dataset.scales, dataset.offsets)
    if decoding:
        appearance = Appearance(jpeg=appearance.jpeg)
    return LazyImage(
        source,
        _CONTAINERS.get(files.driver, "gdal"),
        [array],
        axes,
        channel_names=tuple(description or "" for description in dataset.descriptions),
        spacing=dict(zip("YX", (georeference and georeference.pixel_size) or (), strict=False)),
        nodata=nodata_values[0] if is_uniform else None,
        channel_nodata=() if is_uniform else nodata_values,
        decoding=decoding,
        georeference=georeference,
        appearance=appearance,
        masks=masks,
    )


def _get_open_options(files: RasterFiles, overview_level: int | None) -> dict[str, Any]:
    options: dict[str, Any] = {} if overview_level is None else {"overview_level": overview_level}
    if files.driver in ("GTiff", "JP2OpenJPEG"):
        options["GEOREF_SOURCES"] = "PAM"  # looking the CRS up takes longer than reading a tile
    return options


def _create_level(
    files: RasterFiles, axes: str, overview_level: int | None, dataset: Any
) -> tuple[Level, list[Level]]:
    """Return the bands of one resolution, and its mask if it has one."""
    is_striped = dataset.block_shapes[0][1] == dataset.width
    direct_io = files.driver == "GTiff" and dataset.compression is None and is_striped
    options, axes = _get_open_options(files, overview_level), axes.replace("A", "S")
    options |= {"direct_io": True} if direct_io else {}
    bands = _Bands(files, axes, _get_shape(dataset, axes), np.result_type(*dataset.dtypes), options)
    return bands, [_Mask(files, dataset.shape, options)] if _has_shared_mask(dataset) else []


def _get_shape(dataset: Any, axes: str) -> tuple[int, ...]:
    return tuple({"Y": dataset.height, "X": dataset.width, "S": dataset.count}[axis] for axis in axes)


def _create_envi_array(files: RasterFiles, dataset: Any, tags: dict[str, str]) -> tuple[Level, str]:
    """GDAL would request whole rows, one at a time, and would read a truncated file as zeros."""
    axes = _ENVI_AXES.get(tags.get("interleave", "").lower(), "SYX") if dataset.count > 1 else "YX"
    dtype = np.dtype(dataset.dtypes[0]).newbyteorder(">" if tags.get("byte_order") == "1" else "<")
    return RawArray(files.ranges, int(tags.get("header_offset", 0)), _get_shape(dataset, axes), dtype), axes


def _read_georeference(files: RasterFiles, dataset: Any) -> Georeference | None:
    georeference = Georeference.from_dataset(dataset)
    if not (georeference and (georeference.transform or georeference.gcps)) and (
        sidecar := _read_text_georeference(files.sidecars)
    ):
        stored = georeference or sidecar
        georeference = replace(sidecar, crs=stored.crs or sidecar.crs, rpcs=stored.rpcs or sidecar.rpcs)
    if georeference and not georeference.crs and (projection_file := files.sidecars.get(".prj")):
        text = projection_file.head(_MAX_TEXT_BYTES).decode("utf-8-sig", errors="replace")
        try:
            return replace(georeference, crs=CRS.from_wkt(text.strip()).to_wkt())
        except CRSError:
            raise InputError(
                f"{projection_file}: contains no CRS in WKT. Write it with `gdalsrsinfo -o wkt_esri`."
            ) from None
    return georeference


def _read_text_georeference(sidecars: dict[str, Source]) -> Georeference | None:
    """Read a world file, a MapInfo table or an RPC text file, as the sidecars of a stub in GDAL's memory.

    GDAL reads no line of these through rasterio 1.4's opener, whose end-of-file callback is inverted.
    """
    text_files = {".wld" if key.endswith("w") else key: file for key, file in reversed(sidecars.items())}
    if not (endings := text_files.keys() & {".wld", ".tab", "_rpc.txt"}):
        return None
    contents = {ending: text_files[ending].head(_MAX_TEXT_BYTES) for ending in endings}
    tifffile.imwrite(stub := io.BytesIO(), np.zeros((1, 1), np.uint8))
    with ExitStack() as stack:
        directory = uuid.uuid4().hex
        for ending, data in (contents | {".tif": stub.getvalue()}).items():
            file = stack.enter_context(MemoryFile(data, dirname=directory, filename=f"image{ending}"))
        georeference = Georeference.from_dataset(stack.enter_context(file.open()))
    if ".wld" in endings and not (georeference and georeference.transform):
        raise InputError(f"{text_files['.wld']}: is not a world file: expected 6 lines of one number each.")
    return georeference


def _read_appearance(dataset: Any) -> Appearance:
    dtype, palette = np.dtype(dataset.dtypes[0]), None
    is_inverted = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
    bit_count = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 0))
    is_indexed = dataset.colorinterp == (ColorInterp.palette,) and dtype in (np.uint8, np.uint16)
    if is_indexed and (bit_count == 1 or not is_inverted):  # GDAL expresses MinIsWhite as a colour table
        colours = [colour[:3] for colour in dataset.colormap(1).values()][: 256**dtype.itemsize]
        palette = np.zeros((256**dtype.itemsize, 3), np.uint8)
        palette[: len(colours)] = colours
    return Appearance(
        palette=palette,
        inverted=is_inverted,
        bits=bit_count if dtype.kind == "u" and bit_count % 8 else None,
        jpeg=dataset.compression == Compression.jpeg,
    )


def _has_shared_mask(dataset: Any) -> bool:
    """Alpha and a band's nodata number are excluded: LazyImage finds them in the pixels that it has read."""
    flags = dataset.mask_flag_enums[0]
    return MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags


def _get_representable_nodata(nodata: float | None, dtype: str) -> float | None:
    if nodata is None or np.dtype(dtype).kind == "f":
        return nodata
    return nodata if nodata % 1 == 0 and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max else None


def _has_near_nodata(values: np.ndarray, nodata: float | None) -> bool:
    """Return whether GDAL's mask, which compares floats with a tolerance, may differ from `values == nodata`.

    This test is several times faster than reading the mask.
    """
    if values.dtype.kind != "f" or not nodata or not math.isfinite(nodata):
        return False
    bound = math.copysign(min(abs(nodata) * 0.999, 1e30), nodata)
    near_count = np.count_nonzero(values <= bound if nodata < 0 else values >= bound)
    return bool(near_count and near_count != np.count_nonzero(values == values.dtype.type(nodata)))


def _to_window(rows: slice, columns: slice) -> tuple[Any, str]:
    """Return rasterio's window, and its description for an error message."""
    location = f"x {columns.start} to {columns.stop}, y {rows.start} to {rows.stop}"
    return ((rows.start, rows.stop), (columns.start, columns.stop)), location
