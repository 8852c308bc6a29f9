"""OME-Zarr images and label images."""

import json
from typing import Any, Literal

import numpy as np
import zarr

from pottics_dask.images.containers.cf_conventions import get_result_attributes
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.writers.layers import Layer, scratch, write_pyramid
from pottics_dask.images.writers.zarr_publishing import compute_checksum, publish_zarr
from pottics_dask.io import files

_LAYOUT_KEYS = (  # attributes that describe how the input is stored, or that this writer sets
    *("_ARRAY_DIMENSIONS", "coordinates", "grid_mapping"),
    *("multiscales", "omero", "ome", "image-label", "labels", "pottics"),
)
_TYPES = {"T": "time", "C": "channel"}


def write_zarr(
    location: str, layer: Layer, like: LazyImage, stamp: str = "", version: Literal["0.4", "0.5"] = "0.4"
) -> None:
    """Write an OME-Zarr with its pyramid, in place of whatever is at `location`. It opens only when whole.

    Parameters
    ----------
    location : path or URL
    layer : Layer
        Labels give a label image, with the classes' colours and names.
    like : LazyImage
        The input, whose calibration and stack the output takes.
    stamp : str
        What `read_zarr_stamp` returns.
    version : {"0.4", "0.5"}
        More viewers open 0.4, which is stored as Zarr 2.
    """
    zarr_format: Literal[2, 3] = 2 if version == "0.4" else 3
    location = files.absolute(location)
    with scratch(location) as folder:
        draft = folder / "new"
        levels, axes = write_pyramid(draft, layer, like, zarr_format)
        ome = _description(levels, axes, layer, like, version)
        attributes = _get_input_attributes(like)
        if attributes:  # also where a reader of the one array looks
            levels[0].attrs.update(attributes)
        attributes |= ome if version == "0.4" else {"ome": ome | {"version": version}}
        if layer.nodata is not None and layer.nodata == layer.nodata:  # JSON has no NaN, which needs no tag
            attributes["nodata"] = float(layer.nodata)
        checksum = compute_checksum(str(draft), attributes)
        attributes["pottics"] = {"stamp": stamp, "checksum": checksum}
        zarr.create_group(draft, zarr_format=zarr_format, attributes=attributes)
        publish_zarr(draft, location)


def _get_input_attributes(like: LazyImage) -> dict[str, Any]:
    """Return the attributes that results inherit, as JSON values. A map's include `crs` and `transform`."""
    attributes = {k: v for k, v in get_result_attributes(like.attributes).items() if k not in _LAYOUT_KEYS}
    if georeference := like.georeference:
        position = {"crs": georeference.crs, "transform": georeference.transform}
        attributes = {key: value for key, value in position.items() if value} | attributes
    text = json.dumps(attributes, default=_convert_to_json)
    return json.loads(text, parse_constant=str)  # JSON has no NaN or infinity


def _convert_to_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _description(levels: list[Any], axes: str, layer: Layer, like: LazyImage, version: str) -> dict[str, Any]:
    unit, factor = ("meter", 1.0) if like.georeference else ("micrometer", 1e6)
    steps = dict(like.spacing) | dict(zip("YX", like.pixel_size or (), strict=False))
    steps = {axis: float(f"{step * (1 if axis == 'T' else factor):.12g}") for axis, step in steps.items()}
    described = [
        {"name": axis.lower(), "type": _TYPES.get(axis, "space")}
        | ({"unit": "second" if axis == "T" else unit} if axis in steps else {})
        for axis in axes
    ]
    origin = {axis: start * (1 if axis == "T" else factor) for axis, start in like.origin.items()}
    transforms = dict(like.unitless_transform) | {
        axis: (step, origin.get(axis, 0)) for axis, step in steps.items()
    }
    base, corner = zip(*(transforms.get(axis, (1.0, 0.0)) for axis in axes), strict=True)
    datasets = []
    for at, level in enumerate(levels):
        scale = [
            step * (full / own) for step, full, own in zip(base, levels[0].shape, level.shape, strict=True)
        ]
        shift = [
            at + (own - step) / 2 for at, own, step in zip(corner, scale, base, strict=True)
        ]  # of a centre
        changes = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": shift}]
        datasets.append({"path": str(at), "coordinateTransformations": changes})
    own_version = {"version": version} if version == "0.4" else {}
    name = "labels" if layer.is_labels else "values"
    ome: dict[str, Any] = {
        "multiscales": [{"name": name, "axes": described, "datasets": datasets} | own_version]
    }
    if layer.is_labels:
        values = list(map(int, layer.values))
        parts = {
            "colors": [
                {"label-value": v, "rgba": [*map(int, colour), 255 if v else 0]}  # 0 shows the image below
                for v, colour in zip(values, layer.colours, strict=False)
            ],
            "properties": [{"label-value": v, "name": n} for v, n in zip(values, layer.names, strict=False)],
        }
        ome["image-label"] = {key: part for key, part in parts.items() if part} | own_version
    elif layer.names:
        top = 255 if levels[0].dtype == "uint8" else 1
        window = {"min": 0, "max": top, "start": 0, "end": top}
        colours = [bytes(colour).hex().upper() for colour in layer.colours] or ["FFFFFF"] * len(layer.names)
        pairs = zip(layer.names, colours, strict=True)
        ome["omero"] = {"channels": [{"label": n, "color": c, "window": window} for n, c in pairs]}
    return ome
