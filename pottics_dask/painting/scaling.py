"""The scaling that the network reads all images with, and each image's own scaling for the screen."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pottics_dask.data import Source
from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage, ScaledImage, Scaling, open_scaled
from pottics_dask.images.channels import pick
from pottics_dask.images.scaled import open_expecting
from pottics_dask.images.scaling import learn_scaling
from pottics_dask.images.summary import Summary, combined, summarise

SAMPLE_COUNT = 5  # images from which the first scaling is learned
_MAX_SPREAD_COUNT = 16  # in a channel's range


class SharedScaling:
    """The scaling of the network's inputs.

    Parameters
    ----------
    sources : list of Source
        The images to learn it from. Unreadable ones are skipped, unless all are.
    channels : str
        As in `Config`.
    fixed : Scaling, optional
        A starting model's scaling, which is used unchanged.
    """

    def __init__(self, sources: list[Source], channels: str, fixed: Scaling | None) -> None:
        self._channels, self._is_fixed = channels, fixed is not None
        self._summaries: dict[Source, Summary] = {}
        errors = []
        for source in () if fixed else sources:
            try:
                self._summaries[source] = self._summarise_image(open_expecting(source, None, True))
            except InputError as error:
                errors.append(error)
        if not (fixed or self._summaries):
            raise errors[0]
        self.current = fixed or _fit_scaling(self._summaries)
        self._checked_sources = set(self._summaries)

    def include_image(self, image: LazyImage) -> bool:
        """Widen the scaling if it refuses or clips a painted image. Return whether it has changed."""
        if self._is_fixed or image.source in self._checked_sources:
            return False
        self._checked_sources.add(image.source)
        with suppress(InputError):  # other channels or another unit, which the status line reports
            summary = self._summarise_image(image)
            if self._is_in_range(image, summary):
                return False
            summaries = self._summaries | {image.source: summary}
            widened = _fit_scaling(summaries)
            open_scaled(image, widened)
            if (widened.places, widened.kind) == (self.current.places, self.current.kind):
                self._summaries, self.current = summaries, widened
                return True
        return False

    def scale_for_display(self, image: LazyImage) -> ScaledImage:
        """Return the image with a range of its own, so that it is visible whatever the others contain."""
        try:
            summary = self._summarise_image(image)
        except InputError:  # it lacks the selected channels
            summary = _summarise_channels(image, "")
        return ScaledImage(image, learn_scaling({image.source: summary})[0], summary.places)

    def _summarise_image(self, image: LazyImage) -> Summary:
        return _summarise_channels(image, self._channels)

    def _is_in_range(self, image: LazyImage, summary: Summary) -> bool:
        scaling = self.current
        try:
            scaled = open_scaled(image, scaling)
        except InputError:
            return False
        if scaled.places != summary.places or len(summary.places) != scaling.channels:
            return True
        ends = scaled.gain * np.array([summary.quantile(0.05), summary.quantile(0.95)])
        standardised = (ends - scaling.mean) / scaling.spread
        return np.array_equal(standardised, standardised.clip(*scaling.limits))


def _fit_scaling(summaries: dict[Source, Summary]) -> Scaling:
    scaling = learn_scaling(summaries)[0]
    # The sample of a slide may be nearly all glass, against whose spread any tissue would be clipped.
    min_spread = np.subtract(scaling.high, scaling.low) / _MAX_SPREAD_COUNT
    return replace(scaling, spread=tuple(np.maximum(scaling.spread, min_spread, dtype=np.float32).tolist()))


def _summarise_channels(image: LazyImage, channels: str) -> Summary:
    """A large image's sample is a few patches, so the smallest level of its pyramid is included too."""
    indices, by_name = pick(image, channels)
    summary = summarise(image, indices, by_name)
    if len(image.levels) == 1:
        return summary
    overview = summarise(replace(image, arrays=image.arrays[-1:], masks=image.masks[-1:]), indices)
    return combined([summary, replace(overview, pixels=summary.pixels)])
