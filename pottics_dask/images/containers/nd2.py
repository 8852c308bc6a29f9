"""Nikon's ND2 files, read by the library nd2."""

from contextlib import suppress
from typing import Any

from pottics_dask.extras import import_format_library
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.levels import FrameLevel, split_image
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.units import in_si

_FRAME_AXES = "CYXS"


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return an entry for each stage position."""
    source = ranges.source
    nd2 = import_format_library("nd2", source)
    with decoding(source):
        # nd2 memory-maps a local file, so a window of a stitched frame is read alone. It closes the file.
        file = nd2.ND2File(source.path.open("rb") if source.path and not source.is_loaded else ranges.file())
        sizes, loops = dict(file.sizes), {loop.type: loop.parameters for loop in file.experiment}
        dtype = file.dtype
    channels: list[Any] = []
    spacing: dict[str, float | None] = {}
    with suppress(UnboundLocalError, LookupError, ValueError):  # nd2 reads the pixels without this metadata
        channels = getattr(file.metadata, "channels", None) or []
        spacing = _read_spacing(file, channels, loops)
    outer_ndim = sum(axis not in _FRAME_AXES for axis in sizes)
    image = LazyImage(
        source,
        "nd2",
        [FrameLevel(source, tuple(sizes.values()), dtype, outer_ndim, file.read_frame)],
        "".join(sizes),
        () if "S" in sizes else tuple(channel.channel.name for channel in channels),
        {axis: step for axis, step in spacing.items() if step},
    )
    points = getattr(loops.get("XYPosLoop"), "points", [])
    return split_image(image, "PU", position_names=[point.name or "" for point in points])


def _read_spacing(file: Any, channels: list[Any], loops: dict[str, Any]) -> dict[str, float | None]:
    """nd2 reports a step of 1 for an axis without a calibration."""
    steps = file.voxel_size()
    is_calibrated = channels[0].volume.axesCalibrated if channels else [step != 1 for step in steps]
    spacing = {
        a: in_si(step, "um") for a, step, flag in zip("XYZ", steps, is_calibrated, strict=True) if flag
    }
    return spacing | {"T": in_si(getattr(loops.get("TimeLoop"), "periodMs", None), "ms")}
