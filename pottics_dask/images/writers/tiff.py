"""GeoTIFF, OME-TIFF and ImageJ stacks."""

import io
import itertools
import math
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from xml.sax.saxutils import escape

import numpy as np
import tifffile

from pottics_dask.images.containers.gdal import GDAL_METADATA_TAG, GDAL_NODATA_TAG, GEOREFERENCE_TAGS
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.writers.layers import TILE, Layer, scratch, write_pyramid
from pottics_dask.io import files

_CLASSIC = 2**31  # bytes before compression, past which a file is a BigTIFF
_IMAGEJ_PLANE = 2**26  # bytes; ImageJ reads no tiles, so its planes are held whole
_TRAILER = re.compile(rb"\npottics (\S*) ([0-9a-f]{8})\n\Z")
_COMPRESSION: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": 1}


def write_tiff(location: str, layer: Layer, like: LazyImage, stamp: str = "") -> None:
    """Write a compressed TIFF that appears only when it is whole.

    A georeferenced plane gives a tiled GeoTIFF with overviews, and an ImageJ file of ordinary size gives an
    ImageJ stack. Anything else gives a tiled OME-TIFF with a pyramid.

    Parameters
    ----------
    location : path or URL
    layer : Layer
    like : LazyImage
        The input, whose georeferencing, calibration and stack the file takes.
    stamp : str
        One word, which `read_tiff_stamp` returns.
    """
    location = files.absolute(location)
    with scratch(location) as folder:
        levels, axes = write_pyramid(folder, layer, like, 3, wide=True)
        draft, first = folder / "draft.tif", levels[0]
        is_modest = first.nbytes < _CLASSIC and math.prod(like.shape) * first.dtype.itemsize <= _IMAGEJ_PLANE
        if like.georeference and not like.stack:
            _write_geotiff(draft, levels, layer, like)
        elif like.container == "imagej" and is_modest and first.dtype in (np.uint8, np.uint16, np.float32):
            _write_imagej(draft, first, axes, layer, like)
        else:
            _write_ome(draft, levels, axes, layer, like)
        with draft.open("rb") as source, files.created(location) as target:
            checksum = 0
            for block in _blocks(source, draft.stat().st_size):
                checksum = zlib.crc32(block, checksum)
                target.write(block)
            # After the end of the TIFF, where readers do not look and editors do not keep it.
            target.write(f"\npottics {stamp} {checksum:08x}\n".encode())


def read_tiff_stamp(location: str) -> str | None:
    """Empty for a file that is not ours or was edited; None for one that is missing."""
    try:
        with files.opened(location) as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(max(0, size - 256))
            if not (match := _TRAILER.search(file.read())):
                return ""
            file.seek(0)
            checksum = 0
            for block in _blocks(file, size - len(match[0])):
                checksum = zlib.crc32(block, checksum)
    except FileNotFoundError:
        return None
    except IsADirectoryError:
        return ""
    return match[1].decode(errors="replace") if checksum == int(match[2], 16) else ""


def _blocks(file: IO[bytes], size: int) -> Iterator[bytes]:
    return (file.read(min(2**20, size - at)) for at in range(0, size, 2**20))


def _write_geotiff(path: Path, levels: list[Any], layer: Layer, like: LazyImage) -> None:
    if layer.is_labels:
        items = [
            (f'name="CLASS_{v}" sample="0"', name)
            for v, name in zip(layer.values, layer.xml_names, strict=False)
        ]
    else:
        band = 'name="DESCRIPTION" sample="{}" role="description"'
        items = [(band.format(at), name) for at, name in enumerate(layer.xml_names)]
    # GDAL escapes each value twice.
    text = "".join(f"<Item {attributes}>{escape(escape(name))}</Item>" for attributes, name in items)
    names = (GDAL_METADATA_TAG, "s", 0, f"<GDALMetadata>{text}</GDALMetadata>".encode(), True)
    with tifffile.TiffWriter(path, bigtiff=levels[0].nbytes >= _CLASSIC) as writer:
        for at, level in enumerate(levels):
            writer.write(
                **_tiled(level),
                **_colours(layer, level.dtype),
                planarconfig="separate" if math.prod(level.shape[:-2]) > 1 else None,
                subfiletype=int(at > 0),
                extratags=_nodata(layer) + ([] if at else [*_encode_georeference(like), names]),
                metadata=None,
            )


def _write_ome(path: Path, levels: list[Any], axes: str, layer: Layer, like: LazyImage) -> None:
    metadata: dict[str, Any] = {"axes": "SYX" if _is_rgb(layer) else axes}
    metadata |= {f"PhysicalSize{axis}": size for axis, size in _microns(like).items()}
    if "T" in like.spacing:
        metadata["TimeIncrement"] = like.spacing["T"]
    if layer.is_labels and layer.xml_names:
        metadata["MapAnnotation"] = dict(zip(map(str, layer.values), layer.xml_names, strict=True))
    elif layer.xml_names and not _is_rgb(layer):
        colours = [int.from_bytes([*colour, 255], signed=True) for colour in layer.colours]
        metadata["Channel"] = {"Name": list(layer.xml_names)} | ({"Color": colours} if colours else {})
    with tifffile.TiffWriter(path, bigtiff=levels[0].nbytes >= _CLASSIC, ome=True) as writer:
        for at, level in enumerate(levels):
            first = {"subifds": len(levels) - 1 or None, "metadata": metadata}
            writer.write(
                **_tiled(level),
                **_colours(layer, level.dtype),
                **({"subfiletype": 1, "metadata": None} if at else first),
                planarconfig="separate" if _is_rgb(layer) else None,
                extratags=_nodata(layer) + ([] if at else _encode_georeference(like)),
            )


def _write_imagej(path: Path, array: Any, axes: str, layer: Layer, like: LazyImage) -> None:
    lengths, microns = dict(zip(axes, array.shape, strict=True)), _microns(like)
    stack = [axis for axis in "TZC" if axis in axes]
    places = [dict(zip(stack, at, strict=True)) for at in np.ndindex(*(lengths[axis] for axis in stack))]
    metadata: dict[str, Any] = {"axes": "".join(stack) + "YX"}
    stated = {"unit": microns and "um", "spacing": microns.get("Z"), "finterval": like.spacing.get("T")}
    metadata |= {key: value for key, value in stated.items() if value}
    if layer.xml_names and not layer.is_labels:
        metadata["Labels"] = [layer.xml_names[place.get("C", 0)] for place in places]
        metadata |= {"mode": "composite"} if len(layer.colours) else {}
    tifffile.imwrite(
        path,
        (array[tuple(place[axis] for axis in axes[:-2])] for place in places),
        shape=tuple(lengths[axis] for axis in metadata["axes"]),
        dtype=array.dtype,
        imagej=True,
        metadata=metadata,
        resolution=(1 / microns["X"], 1 / microns["Y"]) if like.pixel_size else None,
        extratags=_nodata(layer) + _encode_georeference(like),
        **(_colours(layer, array.dtype) if array.dtype == np.uint8 and layer.is_labels else {}),
        **_COMPRESSION,
    )


def _tiled(level: Any) -> dict[str, Any]:
    def tiles() -> Iterator[np.ndarray]:
        height, width = level.shape[-2:]
        for place, top in itertools.product(np.ndindex(*level.shape[:-2]), range(0, height, TILE)):
            for left in range(0, width, 16 * TILE):
                row = level[(*place, slice(top, top + TILE), slice(left, left + 16 * TILE))]
                yield from (row[:, at : at + TILE] for at in range(0, row.shape[1], TILE))

    return {"data": tiles(), "shape": level.shape, "dtype": level.dtype, "tile": (TILE, TILE), **_COMPRESSION}


def _colours(layer: Layer, dtype: np.dtype) -> dict[str, Any]:
    if _is_rgb(layer):
        return {"photometric": "rgb"}
    if not (layer.is_labels and len(layer.colours)) or dtype not in (np.uint8, np.uint16):
        return {"photometric": "minisblack"}
    table = np.zeros((3, 256**dtype.itemsize), np.uint16)
    table[:, list(layer.values)] = 257 * np.transpose(layer.colours).astype(np.uint16)
    return {"photometric": "palette", "colormap": table}


def _is_rgb(layer: Layer) -> bool:
    """A flat picture. A stack's colours are stored as channels."""
    return not layer.is_labels and len(layer.colours) == 3 and len(layer.array.shape) == 3


def _nodata(layer: Layer) -> list[tuple[Any, ...]]:
    return [] if layer.nodata is None else [(GDAL_NODATA_TAG, "s", 0, f"{layer.nodata:.17g}", True)]


def _encode_georeference(like: LazyImage) -> list[tuple[Any, ...]]:
    """Return the TIFF tags that GDAL writes for the georeference of `like`."""
    if not like.georeference:
        return []
    from rasterio.errors import NotGeoreferencedWarning
    from rasterio.io import MemoryFile

    profile = {"driver": "GTiff", "width": 1, "height": 1, "count": 1, "dtype": "uint8"}
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), MemoryFile() as file:
        file.open(**profile, **like.georeference.to_profile()).close()
        with tifffile.TiffFile(io.BytesIO(file.read())) as tiff:
            return [tag.astuple() for tag in tiff.pages.first.tags if tag.code in GEOREFERENCE_TAGS]


def _microns(like: LazyImage) -> dict[str, float]:
    steps = dict(zip("YX", like.pixel_size or (), strict=False))
    steps |= {"Z": like.spacing["Z"]} if "Z" in like.spacing else {}
    return {axis: float(f"{step * 1e6:.12g}") for axis, step in steps.items()}
