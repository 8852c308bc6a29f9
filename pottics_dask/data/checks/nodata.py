"""Explain the classes that are labelled only where the images have no data."""

from collections.abc import Iterator

import numpy as np

from pottics_dask.data.checks.channels import open_checked
from pottics_dask.data.checks.inspection import Inspected, in_windows
from pottics_dask.data.dataset import Sample
from pottics_dask.data.labels.empty import is_canvas_label
from pottics_dask.data.labels.encoding import VOID, Encoding, Label
from pottics_dask.data.labels.placement import draw_labels
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.images.rasters import Header


def find_nodata_labels(usable: Inspected, encoding: Encoding) -> dict[Label, Sample]:
    """Return the labels whose class has no pixel with data, each with a sample or window that contains it."""
    windows = in_windows(usable)
    present = {index for _, findings in windows for index in encoding.lookup(findings.labels)} - {None}
    return {
        label: sample
        for sample, findings in reversed(windows)
        for label, index in zip(findings.nodata_labels, encoding.lookup(findings.nodata_labels), strict=True)
        if index != VOID and index not in present and not is_canvas_label(label)
    }


def explain_nodata_labels(labels: dict[Label, Sample], encoding: Encoding) -> Iterator[DataProblem]:
    """Yield a remark for each result of `find_nodata_labels` that names the channels without data."""
    for label, sample in labels.items():
        assert sample.labels is not None
        image = open_checked(sample.image, encoding)
        mask = draw_labels(sample.labels, Header.of(image))
        is_labelled = np.array([own == label for own in mask.labels])[mask.codes]
        names = image.channel_names or range(1, image.shown_channels + 1)
        channels = [
            name
            for index, name in enumerate(names)
            if (valid := image.pixels(channels=(index,)).valid) is not None and not valid[is_labelled].all()
        ]
        is_partial = 0 < len(channels) < len(names)
        cause = f"in channel {listed(channels)}" if is_partial else "in any channel"
        remedy = "Leave that out with --channels, or label" if is_partial else "Label"
        message = (
            f"The class {label} has no usable pixel: {sample.labels} labels it only where {sample.image} "
            f"has no data {cause} (nodata). {remedy} the class where every channel has data."
        )
        yield DataProblem(None, "class in nodata", message)
