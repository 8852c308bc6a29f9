"""One image's strokes and their file: a PNG, or for a huge image or a stack a Zarr of the painted chunks."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pottics_dask.data import VOID, Encoding, encode_mask
from pottics_dask.data.outputs import mask_labels
from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage, open_image
from pottics_dask.images.windows import whole
from pottics_dask.io import files, listing
from pottics_dask.painting.brush import CELL, Cell, cell_window, cells_in
from pottics_dask.painting.classes import ClassTable

_PNG_PIXELS = 2**25  # a PNG is written whole after each stroke


class MaskShapeError(InputError):
    """A mask has another shape than the image."""


class Canvas(Protocol):
    """Class indices or VOID, int16, by cell."""

    painted: frozenset[Cell]

    def read(self, cell: Cell) -> np.ndarray: ...

    def refresh(self) -> None:
        """Read the file again if another program has changed it."""

    def write(self, cells: Mapping[Cell, np.ndarray]) -> None:
        """Replace these cells, on the disk too."""


def mask_suffix(image: LazyImage) -> str:
    return ".png" if image.planes == 1 and math.prod(image.shape) <= _PNG_PIXELS else ".zarr"


def open_canvas(path: Path, image: LazyImage, classes: ClassTable) -> Canvas:
    """The file need not exist yet. `classes` may grow while the canvas is open."""
    return (_Png if path.suffix == ".png" else _Zarr)(path, image, classes)


def _indices(path: Path, values: np.ndarray, encoding: Encoding) -> np.ndarray:
    table = np.full(2**16, VOID - 1, np.int16)
    known = np.array([label.value for label in mask_labels(encoding)])
    table[known] = [*range(len(encoding.classes)), VOID]
    if values.dtype not in (np.uint8, np.uint16) or (labels := table[values]).min() < VOID:
        raise InputError(f"{path}: holds values that are no class of its folder. Restore or remove it.")
    return labels


def _require_shape(path: Path, mask_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> None:
    if mask_shape != image_shape:
        raise MaskShapeError(f"{path}: mask shape {mask_shape} does not match image shape {image_shape}.")


class _Png:
    def __init__(self, path: Path, image: LazyImage, classes: ClassTable) -> None:
        self._path, self._classes, self._shape = path, classes, image.shape
        self._load()

    def _load(self) -> None:
        status = listing.status(str(self._path))
        if status:
            values = open_image(self._path).read()
            _require_shape(self._path, values.shape, (*self._shape, 1))
            self._labels = _indices(self._path, values[..., 0], self._classes.encoding)
        else:
            self._labels = np.full(self._shape, VOID, np.int16)
        self.painted = frozenset(c for c in cells_in(whole(self._shape), 0) if self.read(c).max() > VOID)
        self._status = status

    def refresh(self) -> None:
        if listing.status(str(self._path)) not in (None, self._status):
            self._load()

    def read(self, cell: Cell) -> np.ndarray:
        return self._labels[cell_window(cell, self._shape)].copy()

    def write(self, cells: Mapping[Cell, np.ndarray]) -> None:
        labels = self._labels.copy()  # so that nothing shows that a full disk did not take
        for cell, part in cells.items():
            labels[cell_window(cell, self._shape)] = part
        files.write(str(self._path), encode_mask(labels, self._classes.encoding), durable=True)
        self._labels, self.painted = labels, _painted(self.painted, cells)
        self._status = listing.status(str(self._path))


class _Zarr:
    """Zarr writes each chunk atomically, and stores none that is all void."""

    def __init__(self, path: Path, image: LazyImage, classes: ClassTable) -> None:
        self._path, self._image, self._classes = path, image, classes
        self._stack, self.painted = tuple(image.stack.values()), frozenset[Cell]()
        self.refresh()

    def refresh(self) -> None:
        import zarr

        path, image = self._path, self._image
        self._array: Any = zarr.open_array(path, mode="r+") if (path / "zarr.json").exists() else None
        if self._array is not None:
            _require_shape(path, self._array.shape, (*self._stack, *image.shape))
            chunks = (file for file in path.glob("c" + "/*" * self._array.ndim) if file.name.isdigit())
            places = ([*map(int, file.relative_to(path).parts[1:])] for file in chunks)
            self.painted = frozenset(
                (int(np.ravel_multi_index(plane or [0], self._stack or (1,))), row, column)
                for *plane, row, column in places
            )

    def read(self, cell: Cell) -> np.ndarray:
        if cell in self.painted:
            return _indices(self._path, self._array[self._index(cell)], self._classes.encoding)
        return np.full([s.stop - s.start for s in cell_window(cell, self._image.shape)], VOID, np.int16)

    def write(self, cells: Mapping[Cell, np.ndarray]) -> None:
        import zarr

        values = np.array([label.value for label in mask_labels(self._classes.encoding)])
        if self._array is None:
            self._array = zarr.create_array(
                self._path,
                shape=(*self._stack, *self._image.shape),
                chunks=(1,) * len(self._stack) + (CELL, CELL),
                dtype=np.min_scalar_type(values.max()),
                fill_value=int(values[VOID]),
                dimension_names=[*map(str.lower, self._image.stack), "y", "x"],
            )
        for cell, part in cells.items():
            self._array[self._index(cell)] = values.astype(self._array.dtype)[part]
            self.painted = _painted(self.painted, {cell: part})

    def _index(self, cell: Cell) -> tuple[Any, ...]:
        plane = map(int, np.unravel_index(cell[0], self._stack)) if self._stack else ()
        return (*plane, *cell_window(cell, self._image.shape))


def _painted(before: frozenset[Cell], changed: Mapping[Cell, np.ndarray]) -> frozenset[Cell]:
    return before.difference(changed).union(cell for cell, part in changed.items() if part.max() > VOID)
