"""OME-Zarr 0.4 and 0.5, and plain Zarr arrays."""

import itertools
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.storage import FsspecStore

from pottics_dask.errors import InputError
from pottics_dask.images.axes import letters
from pottics_dask.images.containers.arrays import plain_appearance
from pottics_dask.images.containers.cf_conventions import (
    apply_attributes,
    apply_coordinates,
    read_fill_values,
    read_zarr_attributes,
)
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.entries import ImageEntry, sanitise_name
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.limits import require_small_chunks
from pottics_dask.images.units import in_si
from pottics_dask.io import files
from pottics_dask.io.source import Source
from pottics_dask.io.tree import join

_TYPES = {"channel": "c", "time": "t"}


class _Chunks:
    def __init__(self, source: Source, array: Any, axes: str) -> None:
        if re.search(r"""(id|name)['"]: ['"][^'"]*pickle""", str(array.metadata.to_dict())):
            raise InputError(f"{source}: is pickled, and could run code. Save it as a plain array.")
        self.shape, self.dtype = array.shape, np.dtype(array.dtype)
        self._source, self._array, self._axes = source, array, axes
        require_small_chunks(source, array.chunks, self.dtype.itemsize)

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        try:
            with decoding(self._source):
                return self._array[index]
        except InputError:
            self._name_the_chunk(index)
            raise

    def _name_the_chunk(self, index: tuple[slice, ...]) -> None:
        starts = (range(p.start // n * n, p.stop, n) for p, n in zip(index, self._array.chunks, strict=True))
        for corner in itertools.product(*starts):
            place = ", ".join(
                f"{a.lower()} {at}".strip("? ") for a, at in zip(self._axes, corner, strict=True)
            )
            with decoding(self._source, f"the chunk from {place}"):
                self._array[corner]


def open_node(source: Source) -> Any:
    """The Zarr array or group at a path or URL."""
    store: Any = source.path
    if store is None:
        # Zarr's own way to open a URL leaves a session that complains when Python ends.
        with files.remote(str(source.location)) as (system, path):
            store = FsspecStore(AsyncFileSystemWrapper(system, asynchronous=True), read_only=True, path=path)
    with decoding(source):
        try:
            return zarr.open(store, mode="r")
        except FileNotFoundError:
            raise InputError(f"{source}: is no image file or Zarr folder. Check the path.") from None


def ome_attributes(node: Any) -> dict[str, Any]:
    """0.5 keeps under "ome" what 0.4 keeps at the top."""
    attributes = dict(node.attrs)
    return attributes["ome"] if isinstance(attributes.get("ome"), dict) else attributes


def read_zarr_entries(source: Source) -> list[ImageEntry]:
    """Return an entry for each field of a plate, series of bioformats2raw, or array of another group."""
    node = open_node(source)
    if isinstance(node, zarr.Array) or "multiscales" in ome_attributes(node):
        return [ImageEntry(lambda: _open_image(source, node, None))]
    with decoding(source):
        paths = _list_image_paths(node, source.image_name)
    if not paths:
        raise InputError(f"{source}: is a Zarr group without an image. Give the path of an array inside it.")

    def open_member(path: str) -> LazyImage:
        with decoding(source, path):
            member = node[path]
        return _open_image(source, member, node)

    return [ImageEntry(partial(open_member, path), path, path=path) for path in paths]


def _list_image_paths(group: Any, image_name: str | None) -> list[str]:
    """With `image_name`, only the well that contains that image is read from a plate."""
    match ome_attributes(group):
        case {"plate": {"wells": wells}}:
            paths = [str(well["path"]) for well in _records(wells)]
            matches = [path for path in paths if (image_name or "").startswith(f"{sanitise_name(path)}_")]
            return [
                f"{path}/{field_path}"
                for path in matches or paths
                for field_path in _list_image_paths(group[path], None)
            ]
        case {"well": {"images": fields}}:
            return [str(field["path"]) for field in _records(fields)]
    members = dict(group.members())
    nodes = (group, *members.values())
    auxiliary_names = {
        name
        for node in nodes
        for key in ("coordinates", "bounds")
        for name in str(node.attrs.get(key)).split()
    }
    paths = [
        name
        for name, node in members.items()
        if name not in auxiliary_names
        and (node.ndim >= 2 if isinstance(node, zarr.Array) else "multiscales" in ome_attributes(node))
    ]
    return sorted(paths, key=lambda path: (len(path) * path.isdigit(), path))


def _open_image(source: Source, node: Any, group: Any) -> LazyImage:
    """`group` is the parent of `node`, or None if it has not been opened."""
    if isinstance(node, zarr.Group):
        return _ome(source, node)
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    has_names = isinstance(names, list | tuple) and len(names) == node.ndim
    axes = letters(names) if has_names else "?" * node.ndim
    appearance = plain_appearance(node.shape, node.dtype)
    image = LazyImage(source, "zarr", [_Chunks(source, node, axes)], axes, appearance=appearance)
    image = apply_attributes(image, read_zarr_attributes(node))
    if has_names and group is None and not source.file_name.lower().endswith(".zarr"):
        with suppress(InputError):  # an array need not be in a group
            group = open_node(Source(join(source.location, "..")))
    if not (has_names and isinstance(group, zarr.Group)) or "multiscales" in ome_attributes(group):
        return image
    with decoding(source):
        members = {
            axis: group.get(str(name)) for axis, name in zip(axes, names, strict=True) if axis in "CZYX"
        }
        grid_mapping = group.get(str(node.attrs.get("grid_mapping", "spatial_ref")))
    coordinates = {axis: array for axis, array in members.items() if getattr(array, "ndim", 0) == 1}
    image = replace(image, attributes={**group.attrs, **image.attributes})
    return apply_coordinates(image, coordinates, getattr(grid_mapping, "attrs", {}))


def _ome(source: Source, group: Any) -> LazyImage:
    match attributes := ome_attributes(group):
        case {"multiscales": [{"datasets": [{"path": _}, *_] as datasets} as pyramid, *_]}:
            paths = [str(dataset.get("path")) for dataset in _records(datasets)]
        case _:
            raise InputError(f"{source}: its OME metadata lists no levels. Export it again.")
    with decoding(source):
        arrays = [group[path] for path in paths]
    if not all(isinstance(array, zarr.Array) and array.ndim == arrays[0].ndim for array in arrays):
        raise InputError(f"{source}: its levels are not arrays with the same axes. Export it again.")
    described = _records(pyramid.get("axes"))
    axes = letters(_TYPES.get(str(axis.get("type")), axis.get("name")) for axis in described)
    if len(axes) != arrays[0].ndim:  # before 0.4
        axes = "TCZYX" if arrays[0].ndim == 5 else "?" * arrays[0].ndim
    steps, shifts = [1.0] * len(axes), [0.0] * len(axes)
    for owner in (datasets[0], pyramid):
        for change in _records(owner.get("coordinateTransformations")):
            if isinstance(scale := change.get("scale"), list) and len(scale) == len(axes):
                steps = [step * (in_si(factor, "m") or 0) for step, factor in zip(steps, scale, strict=True)]
                shifts = [at * (in_si(factor, "m") or 0) for at, factor in zip(shifts, scale, strict=True)]
            if isinstance(moves := change.get("translation"), list) and len(moves) == len(axes):
                shifts = [
                    at + by if isinstance(by, int | float) else at
                    for at, by in zip(shifts, moves, strict=True)
                ]
    spacing = {
        a: in_si(step, axis.get("unit")) for a, step, axis in zip(axes, steps, described, strict=False)
    }
    display = attributes.get("omero")
    channels = _records(display.get("channels")) if isinstance(display, dict) else []

    def stack(array: Any) -> list[int]:
        return [length for axis, length in zip(axes, array.shape, strict=True) if axis not in "YX"]

    return LazyImage(
        source,
        "ome-zarr",
        # A level that is also reduced along z has other planes.
        [_Chunks(source, array, axes) for array in arrays if stack(array) == stack(arrays[0])],
        axes,
        tuple(str(channel.get("label", "")) for channel in channels),
        {axis: step for axis, step in spacing.items() if step},
        next(iter(read_fill_values(group.attrs)), None),
        origin={
            a: at * size / step
            for a, at, step in zip(axes, shifts, steps, strict=True)
            if (size := spacing.get(a))
        },
        unitless_transform={
            axis: (step, shift)
            for axis, step, shift in zip(axes, steps, shifts, strict=True)
            if axis in "TZYX" and step and not spacing.get(axis)
        },
    )


def _records(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
