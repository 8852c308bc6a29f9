"""The label images inside an OME-Zarr image, which may be stored at a coarser level than the image."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.io.source import Source
from pottics_dask.io.tree import join


class ZarrLabels(Source):
    """A group below an image's labels/. It opens with the shape of the image's largest level."""

    @classmethod
    def wrap(cls, source: Source) -> Source:
        """Return any other source unchanged."""
        is_label_group = re.search(r"(?i)\.zarr(/[^.]*)?/labels/[^/]+(::|$)", source.file_name)
        return cls(source.location) if is_label_group else source

    @property
    def image(self) -> Source:
        return Source(join(self.location, "../.."))


@dataclass(frozen=True)
class _UpsampledArray:
    """Repeats the values of `array`: index i of an axis reads index (i + 0.5) / factor."""

    array: Level
    shape: tuple[int, ...]
    factors: tuple[float, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        indices = [
            ((np.arange(*part.indices(length)) + 0.5) / factor).astype(np.intp).clip(max=stored_length - 1)
            for part, length, factor, stored_length in zip(
                index, self.shape, self.factors, self.array.shape, strict=True
            )
        ]
        block = self.array[tuple(slice(int(axis[0]), int(axis[-1]) + 1) for axis in indices)]
        for axis, axis_indices in enumerate(indices):
            block = block.take(axis_indices - axis_indices[0], axis)
        return block


def open_zarr_labels(source: ZarrLabels, open_image: Callable[..., LazyImage]) -> LazyImage:
    """Open the labels, upsampled if their scale or their shape is that of a coarser level of the image."""
    labels = open_image(Source(source.location, axes=source.axes), channels=1)
    with suppress(InputError):  # the image's own check reports it
        labels = _upsample(labels, open_image(source.image), _read_scales(source), _read_scales(source.image))
    return replace(labels, source=source)


def _read_scales(source: Source) -> dict[str, float]:
    """Return the largest level's scale by axis name, with or without units."""
    from pottics_dask.images.containers.zarr import ome_attributes, open_node

    match ome_attributes(open_node(source)):
        case {
            "multiscales": [
                {"axes": [*axes], "datasets": [{"coordinateTransformations": [{"scale": [*scale]}, *_]}, *_]},
                *_,
            ]
        }:
            with suppress(KeyError, TypeError, ValueError):
                return {
                    str(axis["name"]).upper(): float(step) for axis, step in zip(axes, scale, strict=True)
                }
    return {}


def _upsample(
    labels: LazyImage, image: LazyImage, label_scales: dict[str, float], image_scales: dict[str, float]
) -> LazyImage:
    image_lengths = dict(zip(image.axes, image.arrays[0].shape, strict=True))
    shape, factors = [], []
    for axis, length in zip(labels.axes, labels.arrays[0].shape, strict=True):
        full_length = image_lengths.get(axis, length) if axis in "ZYX" else length
        factor = label_scales.get(axis, 1.0) / (image_scales.get(axis) or 1.0)
        if full_length == length:
            factor = 1.0
        elif not (factor > 1 and abs(full_length / factor - length) <= 1):
            if axis == "Z" or labels.shape not in image.levels:
                return labels  # they cover another extent, which is reported as a size mismatch
            factor = full_length / length
        shape.append(full_length)
        factors.append(factor)
    if set(factors) == {1.0}:
        return labels
    array = _UpsampledArray(labels.arrays[0], tuple(shape), tuple(factors))
    return replace(labels, arrays=[array], spacing=image.spacing)
