"""The outputs that are made from a finished mask, so that asking for them later predicts nothing again."""

import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from pottics_dask.data import Encoding
from pottics_dask.data.outputs import csv_lines
from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage, Window, writers
from pottics_dask.images.windows import whole
from pottics_dask.pipeline.measurements.object_table import object_rows
from pottics_dask.pipeline.measurements.polygons import geojson
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask
from pottics_dask.pipeline.prediction.containers import write_layer
from pottics_dask.pipeline.prediction.forms import PER_CLASS
from pottics_dask.pipeline.prediction.tasks import Task
from pottics_dask.store.stamps import write_png, write_with_sidecar


def derived_among(kinds: Collection[str]) -> list[str]:
    return [kind for kind in kinds if kind.split()[0] in ("instances", "objects", "polygons", PER_CLASS)]


def write_derived(task: Task, image: LazyImage, encoding: Encoding) -> None:
    """Write those that are due, once the mask is there.

    The measurements of a mask that is verified are written again, as they may be an earlier release's.
    """
    remeasured = task.every.keys() & {"objects", "polygons"} if task.verifies_mask else ()
    if not (kinds := derived_among(sorted({*task.paths, *remeasured}))):
        return
    mask = PredictedMask.open(task.every["mask"], image, encoding)
    for kind in kinds:
        path = task.every[kind]
        if kind == "objects":
            write_with_sidecar(path, _create_object_table(mask, task), task.stamp)
        elif kind == "polygons":
            write_with_sidecar(path, map(str.encode, geojson(mask)), task.stamp)
        elif kind == "instances":
            _write_instances(path, mask, task.stamp)
        else:
            _write_class(path, mask, int(kind.split()[1]), task.stamp)


def _create_object_table(mask: PredictedMask, task: Task) -> Iterator[bytes]:
    """The mean intensities are read from the input, so it is checked before the file appears."""
    yield from csv_lines(object_rows(mask, task.name))
    task.input_version.require_unchanged()


def _write_class(path: str, mask: PredictedMask, index: int, stamp: str) -> None:
    def read(window: Window, plane: int) -> np.ndarray:
        return (mask.classes(window, plane) == index) * np.uint8(255)

    if path.endswith(".png"):
        write_png(path, read(whole(mask.image.shape), 0), stamp)
    else:
        layer = writers.Layer(_Computed(mask.image, np.dtype(np.uint8), read), values=[0, 255])
        write_layer(path, layer, mask.image, stamp)


def _write_instances(path: str, mask: PredictedMask, stamp: str) -> None:
    objects = functools.lru_cache(1)(mask.objects)
    if not path.endswith(".png"):
        numbers = _Computed(mask.image, np.dtype(np.uint32), lambda window, at: objects(at).read(window))
        write_layer(path, writers.Layer(numbers, values=[0]), mask.image, stamp)
    elif (count := objects(0).count) < 2**16:
        write_png(path, objects(0).read().astype(np.uint16), stamp)
    else:
        raise InputError(
            f"{mask.image.source}: has {count:,} objects, and a PNG holds 65,535. Give --format tiff."
        )


@dataclass(frozen=True)
class _Computed:
    """An array on the grid of `image`, which computes the window of one plane that it is asked for."""

    image: LazyImage
    dtype: np.dtype
    read: Callable[[Window, int], np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.image.stack.values(), *self.image.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        *place, rows, columns = index
        plane = int(np.ravel_multi_index([part.start for part in place], self.shape[:-2])) if place else 0
        return self.read((rows, columns), plane).astype(self.dtype, copy=False)[(None,) * len(place)]
