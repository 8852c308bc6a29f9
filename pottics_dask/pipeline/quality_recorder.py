"""Collect the statistics of an image's quality while it is segmented, without reading it again.

The statistics are sums over the cells of a grid, so the tables of an image's blocks can be merged.
"""

import math
from dataclasses import dataclass

import numpy as np

from pottics_dask.images import Scaling, Window
from pottics_dask.images.windows import overlap
from pottics_dask.pipeline.model import Model
from pottics_dask.quality import PATCH_SIZE, compute_confidences, count_classes, describe_patches
from pottics_dask.quality.descriptors import CONTRAST, MAXIMUM, MINIMUM, count_columns

# The columns of a table, which has a row for each cell of each block.
BOX = slice(0, 5)  # plane, top, left, bottom and right of the cell
MIN_VALUE, MAX_VALUE = 5, 6
SUMS = slice(7, None)
CONFIDENCE_SUM, CONFIDENCE_COUNT, PATCH_COUNT, BLANK_COUNT, SCORE_SUM = range(7, 12)
DESCRIPTOR_SUMS = slice(12, None)

_MIN_CELL_SIZE = 256  # in the pixels that the model reads
_MAX_SINGLE_CELL = 3  # cell sizes, up to which an axis is not divided
_PATCHES_PER_AXIS, _CONFIDENCES_PER_AXIS = 6, 32  # of a cell
_MAX_VOID_FRACTION = 0.1  # of a patch


def count_input_channels(model: Model) -> int:
    """Return the channel count of the inputs that are described: the network's, or the RGB composite's."""
    scaling = model.encoding.scaling
    return scaling.channels if model.learned.pixels and isinstance(scaling, Scaling) else 3


@dataclass(frozen=True)
class BlockPatches:
    """The patches of one block."""

    cell_indices: np.ndarray  # (patches,) rows of the block's table
    values: np.ndarray  # float32 (patches, columns + classes): descriptors, then class fractions


class QualityRecorder:
    """Receives the blocks of one image from `Segmentation.pieces`.

    Parameters
    ----------
    model : Model
    shape : (int, int)
        The image's height and width.
    plane_count : int
    scale : float
        The size of an image's pixel in the pixels that the model reads.
    is_fitting : bool
        Whether to keep every patch in `patches`, to fit the model's reference.
    """

    def __init__(
        self, model: Model, shape: tuple[int, int], plane_count: int, scale: float, is_fitting: bool = False
    ) -> None:
        self.model, self.scale, self.is_fitting = model, scale, is_fitting
        pixels, extent = model.learned.pixels, model.learned.extent
        training_size = extent.side * pixels.scale if pixels and extent else model.config.size
        cell_size = max(training_size, _MIN_CELL_SIZE) / scale
        self.cell_shape = tuple(
            math.ceil(size / (size // cell_size)) if size > _MAX_SINGLE_CELL * cell_size else size
            for size in shape
        )
        self.shape, self.is_single_cell = shape, plane_count == 1 and self.cell_shape == shape
        self.tables: list[np.ndarray] = []
        self.patches: list[BlockPatches] = []

    def finish(self) -> np.ndarray:
        """Return the table of the blocks so far, for `assess_quality`: float64 (cells, columns)."""
        column_count = DESCRIPTOR_SUMS.start + count_columns(count_input_channels(self.model))
        return np.concatenate([np.zeros((0, column_count)), *self.tables])


class BlockSampler:
    """Samples the inputs, labels and confidences of one block, and adds its table to `recorder`.

    All windows are in the pixels of the full-size image.
    """

    def __init__(self, recorder: QualityRecorder, block: Window, plane: int) -> None:
        self._recorder, self._block, self._plane = recorder, block, plane
        self._cell_area = math.prod(recorder.cell_shape)
        self._labels = _Lattice(block, max(1, int(2 / recorder.scale)), np.int16(-1))
        step = max(1, round(math.sqrt(self._cell_area) / _CONFIDENCES_PER_AXIS / self._labels.step))
        self._confidences = _Lattice(block, step * self._labels.step, np.float32(np.nan))
        self._boxes: list[np.ndarray] = []
        self._descriptors: list[np.ndarray] = []
        self.needs_inputs = recorder.is_fitting or recorder.model.learned.quality is not None

    def add_inputs(
        self, values: np.ndarray, origin: tuple[float, float], scale: float, window: Window
    ) -> None:
        """Describe evenly spaced patches of `values` within `window`.

        `values` are standardised inputs at `scale`, (h, w, inputs), whose first pixel is at `origin`.
        """
        stride = max(PATCH_SIZE, math.sqrt(self._cell_area) * scale / _PATCHES_PER_AXIS)
        starts = []
        for span, offset, size in zip(overlap(window, self._block), origin, values.shape, strict=False):
            first = max(0, round((span.start - offset) * scale))
            length = min(size, round((span.stop - offset) * scale)) - first
            if length < PATCH_SIZE:
                return
            count = max(1, int(length / stride))
            starts.append([first + int((i + 0.5) * length / count - PATCH_SIZE / 2) for i in range(count)])
        corners = np.array([(top, left) for top in starts[0] for left in starts[1]])
        self._descriptors.append(
            describe_patches(values, count_input_channels(self._recorder.model), corners)
        )
        self._boxes.append(np.hstack([corners, corners + PATCH_SIZE]) / scale + (*origin, *origin))

    def add_labels(self, window: Window, labels: np.ndarray) -> None:
        self._labels.add_samples(window, labels)

    def add_scores(self, window: Window, scores: np.ndarray, inverse_temperature: float) -> None:
        """Sample the confidences of unnormalised log probabilities, (h, w, classes)."""
        target, source = self._confidences.locate(window)
        self._confidences.values[target] = compute_confidences(scores[source], inverse_temperature)

    def add_confidences(self, window: Window, confidences: np.ndarray, covered_window: Window) -> None:
        """Sample `confidences`, a map of any resolution that covers `covered_window`, within `window`."""
        target, _ = self._confidences.locate(window)
        rows, columns = (
            (positions[part] - span.start) * size // (span.stop - span.start)
            for positions, part, span, size in zip(
                self._confidences.positions, target, covered_window, confidences.shape, strict=True
            )
        )
        self._confidences.values[target] = confidences[rows[:, None], columns]

    def finish(self) -> None:
        (cell_height, cell_width), (height, width) = self._recorder.cell_shape, self._recorder.shape
        rows, columns = self._block
        tops = range(rows.start // cell_height * cell_height, rows.stop, cell_height)
        lefts = range(columns.start // cell_width * cell_width, columns.stop, cell_width)
        column_count = DESCRIPTOR_SUMS.start + count_columns(count_input_channels(self._recorder.model))
        table = np.zeros((len(tops) * len(lefts), column_count))
        table[:, : SUMS.start] = [
            (self._plane, y, x, min(y + cell_height, height), min(x + cell_width, width), np.inf, -np.inf)
            for y in tops
            for x in lefts
        ]

        def get_cell_indices(y: np.ndarray, x: np.ndarray) -> np.ndarray:
            return (y - tops.start) // cell_height * len(lefts) + (x - lefts.start) // cell_width

        confidences = self._get_confidences()
        y, x = self._confidences.positions
        is_valid = np.isfinite(confidences)
        cell_indices = get_cell_indices(y[:, None], x)[is_valid]
        table[:, CONFIDENCE_SUM] = np.bincount(cell_indices, confidences[is_valid], len(table))
        table[:, CONFIDENCE_COUNT] = np.bincount(cell_indices, minlength=len(table))
        centres, values = self._get_patches()
        patches = BlockPatches(get_cell_indices(*centres.T), values)
        if self._recorder.is_fitting:
            self._recorder.patches.append(patches)
        elif len(values):
            self._add_patches(table, patches)
        self._recorder.tables.append(table)

    def _get_confidences(self) -> np.ndarray:
        """Return the sampled confidences, with NaN at nodata."""
        confidences = self._confidences.values
        step = self._confidences.step // self._labels.step
        confidences[self._labels.values[::step, ::step] < 0] = np.nan
        return confidences

    def _get_patches(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centres and the values of the patches that have data."""
        if not self._boxes:
            return np.zeros((0, 2), int), np.zeros((0, 0), np.float32)
        boxes, origin = np.concatenate(self._boxes), [span.start for span in self._block] * 2
        lattice_boxes = np.ceil((boxes - origin) / self._labels.step).astype(np.int64)
        counts = count_classes(self._labels.values, lattice_boxes, len(self._recorder.model.encoding.names))
        fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        has_data = fractions[:, 0] <= _MAX_VOID_FRACTION
        centres = ((boxes[:, :2] + boxes[:, 2:]) / 2).astype(int)
        return centres[has_data], np.hstack([np.concatenate(self._descriptors), fractions[:, 1:]])[has_data]

    def _add_patches(self, table: np.ndarray, patches: BlockPatches) -> None:
        reference, cell_indices, values = (
            self._recorder.model.learned.quality,
            patches.cell_indices,
            patches.values,
        )
        assert reference is not None
        # Glass on a slide and the empty planes of a stack are normal, although training images omit them.
        if not self._recorder.is_single_cell:
            is_blank = values[:, CONTRAST] < reference.min_contrast
            table[:, BLANK_COUNT] = np.bincount(cell_indices[is_blank], minlength=len(table))
            cell_indices, values = cell_indices[~is_blank], values[~is_blank]
        table[:, PATCH_COUNT] = np.bincount(cell_indices, minlength=len(table))
        table[:, SCORE_SUM] = np.bincount(cell_indices, reference.score_patches(values), len(table))
        descriptor_sums = table[:, DESCRIPTOR_SUMS]
        np.add.at(descriptor_sums, cell_indices, values[:, : descriptor_sums.shape[1]].astype(float))
        np.minimum.at(table[:, MIN_VALUE], cell_indices, values[:, MINIMUM].astype(float))
        np.maximum.at(table[:, MAX_VALUE], cell_indices, values[:, MAXIMUM].astype(float))


class _Lattice:
    """Values at every `step` pixels of a block, from its corner. They start as `fill`."""

    def __init__(self, block: Window, step: int, fill: np.generic) -> None:
        self._block, self.step = block, step
        self.positions = [np.arange(span.start, span.stop, step) for span in block]
        self.values = np.full(tuple(map(len, self.positions)), fill)

    def locate(self, window: Window) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """Return the index of the samples of `window` in `values`, and in an array that covers `window`."""
        target, source = [], []
        for span, block_span in zip(window, self._block, strict=True):
            start, stop = span.start - block_span.start, span.stop - block_span.start
            target.append(slice(-(-start // self.step), -(-stop // self.step)))
            source.append(slice(-start % self.step, None, self.step))
        return tuple(target), tuple(source)

    def add_samples(self, window: Window, values: np.ndarray) -> None:
        target, source = self.locate(window)
        self.values[target] = values[source]
