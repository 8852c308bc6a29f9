"""Detect masks that were resized with interpolation, which inserts class numbers between two others."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from pottics_dask.data.checks.channels import open_checked
from pottics_dask.data.checks.inspection import Inspected, in_windows
from pottics_dask.data.dataset import Dataset
from pottics_dask.data.labels.encoding import VOID, Encoding
from pottics_dask.data.labels.masks import SMEAR_REMEDY, MaskFile
from pottics_dask.data.labels.placement import draw_labels
from pottics_dask.data.labels.windows import form_of
from pottics_dask.data.problems import DataProblem
from pottics_dask.images.rasters import Header

_MAX_MASK_COUNT, _MAX_PIXEL_COUNT = 8, 40_000_000  # that are decoded again
_MAX_BLEND_WIDTH = 4  # pixels; bilinear enlargement by 8 gives this width
_MIN_BLEND_COUNT = 30
_MIN_BLEND_FRACTION = 0.15  # of the transitions from a lower to a higher value, or back


def find_interpolation_errors(
    dataset: Dataset, usable: Inspected, encoding: Encoding, model: Encoding | None
) -> Iterator[DataProblem]:
    """Yield a question about a value that occurs as a thin rim between a lower and a higher value.

    A class that `model` has is not tested. Nor is one that the class table names, if it is only a rim.
    """
    if dataset.read_as:
        return
    blends, gaps, direct, rim_pixels, all_pixels = (Counter[int]() for _ in range(5))
    examples: dict[int, object] = {}
    for labels, values in _read_values(usable, encoding):
        runs = [_encode_runs(values), _encode_runs(values.T)]
        run_values, run_lengths = (np.concatenate(arrays) for arrays in zip(*runs, strict=True))
        before, middle, after = run_values[:-2], run_values[1:-1], run_values[2:]
        is_between = (np.minimum(before, after) >= 0) & ((middle - before) * (after - middle) > 0)
        is_blend = is_between & (run_lengths[1:-1] <= _MAX_BLEND_WIDTH)
        low, high = np.minimum(before, middle), np.maximum(before, middle)
        for value in np.unique(run_values[run_values >= 0])[1:-1].tolist():
            is_value = middle == value
            blends[value] += int((is_blend & is_value).sum())
            gaps[value] += int((is_between & ~is_blend & is_value).sum())
            direct[value] += int(((low >= 0) & (low < value) & (value < high)).sum())
            rim_pixels[value] += int(run_lengths[1:-1][is_blend & is_value].sum())
            all_pixels[value] += int(run_lengths[1:-1][is_value].sum())
            examples.setdefault(value, labels)
    for value, count in blends.most_common():
        if count < max(_MIN_BLEND_COUNT, 2 * gaps[value], _MIN_BLEND_FRACTION * (count + direct[value])):
            continue
        is_declared = dataset.table is not None and 3 * rim_pixels[value] > all_pixels[value]
        if not is_declared and not (model and value in model.values):
            message = (
                f"The masks seem to be resized with interpolation: in {examples[value]}, the value {value} "
                f"forms a thin rim between lower and higher values. {SMEAR_REMEDY} If the rim is really the "
                f"class {value}, pass --read-as classes. To leave the value out, pass --ignore {value}."
            )
            yield DataProblem(None, "interpolated mask", message)
            return


def _read_values(usable: Inspected, encoding: Encoding) -> Iterator[tuple[object, np.ndarray]]:
    """Yield the labels and int32 values of the masks with the most values. Void is -1."""
    candidates = [
        (sample, findings)
        for sample, findings in in_windows(usable)
        if form_of(sample.labels) is MaskFile and sum(x.number is not None for x in findings.labels) > 2
    ]
    candidates.sort(key=lambda pair: (-len(pair[1].labels), pair[1].image_digest))
    pixel_count = 0
    for sample, _ in candidates[:_MAX_MASK_COUNT]:
        assert sample.labels is not None
        if pixel_count < _MAX_PIXEL_COUNT:
            mask = draw_labels(sample.labels, Header.of(open_checked(sample.image, encoding)))
            pairs = zip(mask.labels, encoding.lookup(mask.labels), strict=True)
            values = [-1 if x.number is None or index in (VOID, None) else x.number for x, index in pairs]
            pixel_count += mask.codes.size
            yield sample.labels, np.array(values, np.int32)[mask.codes]


def _encode_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run along the rows. A run of -1 ends every row."""
    flat = np.pad(values, ((0, 0), (0, 1)), constant_values=-1).ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=-2))
    return flat[starts].astype(np.int64), np.diff(starts, append=flat.size)
