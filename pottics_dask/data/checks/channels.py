"""The part of checking that concerns an image's channels and numbers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pottics_dask.data.dataset import Sample
from pottics_dask.data.labels.encoding import Encoding
from pottics_dask.data.problems import DataProblem
from pottics_dask.images import LazyImage, Pixels, Scaling, open_image
from pottics_dask.images.appearance import full_scale
from pottics_dask.images.channels import pick
from pottics_dask.images.crops import whole_source
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.photos import open_for_model
from pottics_dask.images.rasters import require_flat
from pottics_dask.images.scaled import open_for_scaling
from pottics_dask.images.scaling import learn_scaling
from pottics_dask.images.summary import Summary, combined, summarise
from pottics_dask.io.source import Source, array_digest

Summaries = list[tuple[Sample, Summary]]


@dataclass(frozen=True)
class Decoded:
    image: LazyImage
    pixels: Pixels
    digest: str  # of the decoded numbers and their shape
    summary: Summary | None  # of an image to train on


def open_checked(source: Any, channels: str | Encoding) -> LazyImage:
    """With the axes that it has for training, or for the model of an encoding."""
    if not isinstance(channels, Encoding):
        return _without_solid_band(open_image(source))
    if isinstance(scaling := channels.scaling, Scaling):
        return open_for_scaling(source, scaling)
    return Format1Image.open(source, scaling).image


def decode(image: LazyImage, channels: str | Encoding) -> Decoded:
    """Read a whole image: with the `channels` that the user picked, or as the model of an encoding does."""
    if isinstance(channels, Encoding):
        scaled = open_for_model(image, channels.scaling)
        scaled.rgb()  # which refuses values that the model cannot take
        image, pixels, summary = scaled.image, scaled.image.pixels(channels=scaled.places), None
    else:
        require_flat(image)
        places, by_name = pick(image, channels)
        pixels = image.pixels(channels=places)
        summary = summarise(image, places, by_name, pixels)
    is_photo = image.shown_channels in (1, 3) and pixels.values.dtype == np.uint8
    digest = array_digest(Format1Image(image, None).rgb() if is_photo else image.read())
    return Decoded(image, pixels, digest, summary)


def _without_solid_band(image: LazyImage) -> LazyImage:
    """A fourth band that is at full scale everywhere holds no data: the array is an opaque RGBA photo."""
    has_four = (image.container, image.axes, image.channels) == ("array", "YXC", 4)
    if has_four and (image.sample_of_last_band() == full_scale(image.dtype)).all():
        return open_image(image, "YXA")
    return image


def learn(summaries: Summaries) -> tuple[Scaling, list[DataProblem]]:
    """The scaling of the samples, and the errors of those that do not fit it."""
    scaling, refused = learn_scaling(_by_image(summaries))
    images = {sample.name: whole_source(sample.image) for sample, _ in summaries}
    odd = {name: refused[image] for name, image in images.items() if image in refused}
    return scaling, [DataProblem(name, "unusable image", why) for name, why in odd.items()]


def _by_image(summaries: Summaries) -> dict[Source, Summary]:
    """The windows of one image are scaled alike."""
    parts: dict[Source, dict[Source, Summary]] = defaultdict(dict)
    for sample, summary in summaries:
        parts[whole_source(sample.image)][sample.image] = summary
    return {image: combined(list(own.values())) for image, own in parts.items()}


def dark_images(summaries: Summaries, scaling: Scaling) -> Iterator[DataProblem]:
    high = max(scaling.high)
    names = {whole_source(sample.image): sample.whole_name for sample, _ in summaries}
    for image, summary in _by_image(summaries).items():
        if summary.kind == scaling.kind == "counts" and high > 255 and 0 < 16 * summary.peak < high:
            message = (
                f"{image}: its values stay within {summary.peak:g}, where other images reach "
                f"{high:g}. Unless it is really that dark, export all images at one depth."
            )
            yield DataProblem(names[image], "dark image", message)
