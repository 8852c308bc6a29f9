"""Compare the pixel sizes that the training images state, by which training rescales them."""

import math
import statistics
from collections.abc import Iterator

from pottics_dask.data.checks.inspection import Inspected
from pottics_dask.data.dataset import Sample
from pottics_dask.data.problems import DataProblem, listed

MAX_PIXEL_SIZE_RATIO = 8  # to the median; `predict` has the same limit on enlargement
_MIN_REPORTED_RATIO = 1.5
_UNITS = ((1, "m"), (1e-3, "mm"), (1e-6, "µm"), (1e-9, "nm"))


def find_pixel_size_errors(inspected: Inspected) -> Iterator[DataProblem]:
    """Yield an error for each image whose pixel size differs too much from the median.

    If those are not a minority, neither group can be skipped, and the error is of the whole dataset.
    """
    sizes = _get_pixel_sizes(inspected)
    if not sizes:
        return
    median = statistics.median_high(size for _, size in sizes)
    outliers = [(s, size) for s, size in sizes if max(size / median, median / size) > MAX_PIXEL_SIZE_RATIO]
    if 2 * len(outliers) >= len(sizes):
        example = next(sample for sample, size in sizes if size == median)
        files = listed([f"{sample.image} ({_format_length(size)})" for sample, size in outliers])
        message = (
            f"The images state pixel sizes that differ by a factor of over {MAX_PIXEL_SIZE_RATIO}: "
            f"{_format_length(median)} in {example.image}, against {files}. Correct the files' calibration, "
            "or train a model for each resolution."
        )
        yield DataProblem(None, "pixel size", message)
        return
    for sample, size in outliers:
        message = (
            f"{sample.image}: states a pixel size of {_format_length(size)}, which is {size / median:.3g} "
            f"times the median of {_format_length(median)}. Correct the file's calibration, or resample it "
            f"to within a factor of {MAX_PIXEL_SIZE_RATIO}."
        )
        yield DataProblem(sample.name, "pixel size", message)


def find_pixel_size_remarks(inspected: Inspected) -> Iterator[DataProblem]:
    """Yield a remark if the stated pixel sizes differ, which reports whether training corrects for that."""
    sizes = sorted(_get_pixel_sizes(inspected), key=lambda pair: pair[1])
    if not sizes or sizes[-1][1] < _MIN_REPORTED_RATIO * sizes[0][1]:
        return
    smallest, largest = (f"{_format_length(size)} ({sample.image})" for sample, size in (sizes[0], sizes[-1]))
    uncalibrated = [sample.image for sample, findings in inspected if not findings.pixel_size]
    effect = (
        f"Training does not correct for that, because these state none: {listed(uncalibrated, 3)}."
        if uncalibrated
        else "The pixel network is trained on the images rescaled to the median."
    )
    yield DataProblem(None, "pixel size", f"The pixel sizes range from {smallest} to {largest}. {effect}")


def _get_pixel_sizes(inspected: Inspected) -> list[tuple[Sample, float]]:
    """Return the geometric mean of a pixel's height and width, for each image that states them."""
    return [(sample, math.sqrt(math.prod(f.pixel_size))) for sample, f in inspected if f.pixel_size]


def _format_length(metres: float) -> str:
    factor, unit = next((pair for pair in _UNITS if metres >= 0.0999 * pair[0]), _UNITS[-1])
    return f"{metres / factor:.3g} {unit}"
