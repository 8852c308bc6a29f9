"""Opening an image, and resolving the axes and the alpha channel that its file leaves unspecified."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images import axes as axis_names
from pottics_dask.images.containers.dispatch import read_entries
from pottics_dask.images.containers.entries import ImageEntry, select_entry
from pottics_dask.images.containers.joined import open_joined
from pottics_dask.images.containers.zarr_labels import ZarrLabels, open_zarr_labels
from pottics_dask.images.crops import Crop
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.limits import MAX_CHANNELS, MAX_LAZY_PIXELS
from pottics_dask.io.source import JoinedFiles, Source
from pottics_dask.io.variables import list_image_variables, select_variable


def open_image(
    source: Any, axes: str | None = None, channels: int | None = None, *, image_name: str | None = None
) -> LazyImage:
    """Open an image without reading its pixels.

    Parameters
    ----------
    source : path, URL, Source, Pillow image, or NumPy, Dask, Zarr or xarray array
    axes : str, optional
        The array's axes in order, such as "CYX" or "TZYXC", where the file does not name them.
    channels : int, optional
        How many channels are expected. It only serves to tell which axis holds them.
    image_name : str, optional
        Selects one image of a file that contains several. `list_image_names` returns the valid names.

    Returns
    -------
    LazyImage

    Examples
    --------
    >>> image = open_image(np.ones((5, 60, 80), np.uint16), axes="CYX")
    >>> image.shape, image.channels
    ((60, 80), 5)
    >>> image.read(np.s_[:10, :20], scale=0.5).shape
    (10, 20, 5)
    """
    if list_image_variables(source):
        source, image_name = select_variable(source, image_name), None
    source = Source.of_photo(source).with_axes(axes)
    if image_name is not None:
        source = source.with_image_name(image_name)
    if isinstance(source, Crop):
        return source.image()
    image = select_entry(source, _list_entries(source)).open()
    shape, dtype = image.arrays[0].shape, image.arrays[0].dtype
    if len(shape) < 2 or 0 in shape or dtype.kind not in "buif":
        raise InputError(
            f"{source}: {dtype} of shape {shape} is no image. "
            "Give numbers of shape (height, width) or (height, width, channels)."
        )
    given = source.axes
    settled = axis_names.settle(source, shape, image.axes, given, channels)
    if image.container == "photo":  # its own axes are never in doubt
        settled = image.axes
    image = replace(image, source=source, axes=settled, nodata=_held(image.nodata, image.stored_dtype))
    _require_within_limits(image)
    is_tagged = image.has_alpha and image.container != "photo" and "A" not in (given or "").upper()
    if is_tagged and (channels == image.channels + 1 or not image.is_last_band_alpha()):
        image = replace(image, axes=image.axes.replace("A", "S"))
    names = image.channel_names[: image.channels]
    return replace(
        image,
        channel_names=names if len(names) == image.channels and any(names) else (),
        reopen=(open_image, (source, None, channels)),
    )


def list_images(source: Any) -> list[ImageEntry]:
    """List the images in a file from its header. A file whose format allows only one is not read.

    Parameters
    ----------
    source : path, URL or Source

    Returns
    -------
    list of ImageEntry
        At least one. The names are unique and valid within a file name.
    """
    return _list_entries(Source.of_photo(source).with_image_name(None))


def list_image_names(source: Any) -> tuple[str, ...]:
    """List the scenes, positions, fields or datasets of a file that contains several images.

    Parameters
    ----------
    source : path, URL, Source or xarray Dataset

    Returns
    -------
    tuple of str
        The valid values of `open_image`'s `image_name`. Empty for a file of one image.
    """
    names = list_image_variables(source) or tuple(entry.name for entry in list_images(source))
    return names if len(names) > 1 else ()


def _list_entries(source: Source) -> list[ImageEntry]:
    if isinstance(source, JoinedFiles):
        return [ImageEntry(lambda: open_joined(source, open_image))]
    if isinstance(source, ZarrLabels):
        return [ImageEntry(lambda: open_zarr_labels(source, open_image))]
    return read_entries(source)


def _held(nodata: float | None, dtype: np.dtype) -> float | None:
    """None for a number that no pixel of this type can have."""
    if nodata is None or dtype.kind == "f":
        return nodata
    return nodata if nodata % 1 == 0 and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max else None


def _require_within_limits(image: LazyImage) -> None:
    if image.channels > MAX_CHANNELS:
        raise InputError(
            f"{image.source}: has {image.channels} channels, over the limit of {MAX_CHANNELS}. "
            f"Keep fewer, or give --axes if its axes are not {image.axes}."
        )
    if math.prod(image.shape) * image.planes > MAX_LAZY_PIXELS:
        planes = f" in {image.planes} planes" * (image.planes > 1)
        raise InputError(
            f"{image.source}: {image.shape[1]} x {image.shape[0]} pixels{planes} is over the limit of "
            f"{MAX_LAZY_PIXELS // 10**9:,} gigapixels. Cut it into parts."
        )
