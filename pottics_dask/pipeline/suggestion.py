"""The images or windows most worth labelling next: those that the model doubts, and unlike each other."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pottics_dask.data import Dataset, Sample, abridged, inspect_sample
from pottics_dask.data.problems import DataProblem
from pottics_dask.errors import InputError
from pottics_dask.execution.workers import Workers
from pottics_dask.images import ScaledImage, Window
from pottics_dask.images.windows import cells, shape_of, split, whole
from pottics_dask.pipeline.checking import SKIP_HINT
from pottics_dask.pipeline.model import Model, fingerprint
from pottics_dask.pipeline.quality import assess_quality
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.quality.reasons import BLANK
from pottics_dask.store import Store

MOST = 2000  # candidates that are compared with each other, and so the most that can be suggested
WINDOWS = 64  # of one image that are looked at, at most
_WHOLE = 2048  # a side in the network's pixels, up to which a plane is one candidate
_SIDE = 1024  # likewise, of the windows of a larger one
_LOOKED = 256  # pixels along a side of a candidate that are sampled, at most


@dataclass(frozen=True)
class Suggestion:
    """A place to label.

    Attributes
    ----------
    name, image : str
        The image's name among the inputs, and its path or URL.
    plane : int
        Counted from 0.
    window : (slice, slice)
        Rows and columns. They cover all of an image that is not large.
    uncertainty : float
        From 0 to 1: the mean over its pixels of 1 less the gap between the two likeliest classes.
    reason : str
        Why quality.csv would flag it, or empty. Flagged images are suggested first.
    """

    name: str
    image: str
    plane: int
    window: Window
    uncertainty: float
    reason: str = ""

    def __str__(self) -> str:
        rows, columns = self.window
        place = f"plane {self.plane}, x {columns.start} to {columns.stop}, y {rows.start} to {rows.stop}"
        return f"{self.image}\t{place}\tuncertainty {self.uncertainty:.3f}" + f"\t{self.reason}" * bool(
            self.reason
        )

    def to_json(self) -> dict[str, Any]:
        rows, columns = self.window
        box = {"left": columns.start, "top": rows.start, "right": columns.stop, "bottom": rows.stop}
        return {key: value for key, value in vars(self).items() if key != "window"} | box


class Suggestions(list[Suggestion]):
    """A list, the best first. `skipped` says why each file that was left out was unusable."""

    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Candidate:
    suggestion: Suggestion
    classes: np.ndarray  # the roots of the classes' shares of its uncertain pixels
    colour: np.ndarray
    texture: np.ndarray
    is_labelled: bool = False

    @property
    def is_preferred(self) -> bool:
        """Whether it is flagged, and has any content to label."""
        reason = self.suggestion.reason
        return bool(reason) and not (self.is_labelled or reason.startswith(BLANK))


def suggest(
    model: Model, images: Dataset, count: int, workers: Workers, skip_bad: bool = False
) -> Suggestions:
    """There are fewer than `count` only if the images offer no more."""
    if not 1 <= count <= MOST:
        raise InputError(f"The count is {count}. Give a number from 1 to {MOST}.")
    model.require([model.config.method], unaries=False, proposals=False)
    problems = list(images.problems)

    def found() -> Iterator[Candidate]:
        for result in workers.map("suggesting", _examine, images.samples, workers.share(model)):
            if isinstance(result, DataProblem):
                problems.append(result)
            else:
                yield from result

    chosen = Suggestions(candidate.suggestion for candidate in choose(found(), count))
    if problems and not skip_bad:
        raise InputError("\n".join([*abridged(problems), SKIP_HINT]))
    chosen.skipped = tuple(map(str, problems))
    return chosen


def choose(found: Iterable[Candidate], count: int) -> list[Candidate]:
    """Each choice resembles much that is uncertain, and unlike the labelled places and the earlier choices.

    This is greedy facility location. Taking the most uncertain or the most distant would favour freaks.
    """
    from scipy.spatial.distance import cdist

    best = heapq.nlargest(MOST, found, key=lambda c: (c.is_preferred, c.suggestion.uncertainty))
    if not best:
        return []
    distances = np.zeros((len(best), len(best)))
    for vectors in zip(*((c.classes, c.colour, c.texture) for c in best), strict=True):
        squares = cdist(vectors, vectors, "sqeuclidean")
        distances += squares / (squares.mean() + 1e-12)
    likeness, labelled = np.exp(-distances / 1.5), np.array([c.is_labelled for c in best])
    # Every class has the same say, as it has in mean IoU.
    by_class = np.array([c.suggestion.uncertainty * c.classes**2 for c in best])
    doubts, covered = (by_class / (by_class.sum(0) + 1e-9)).sum(1), likeness[labelled].max(0, initial=0)
    is_preferred = np.array([candidate.is_preferred for candidate in best])
    chosen: list[int] = []
    for _ in range(min(count, len(best))):
        gains = np.where(labelled, -1, np.maximum(likeness - covered, 0) @ doubts)
        gains += is_preferred * (gains.max() + 1)
        gains[chosen] = -2
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, likeness[chosen[-1]])
    return [best[at] for at in chosen]


def uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """1 less the gap between the two likeliest of (..., classes)."""
    first = second = np.zeros(probabilities.shape[:-1], np.float32)
    for plane in np.moveaxis(probabilities, -1, 0):
        first, second = np.maximum(first, plane), np.maximum(second, np.minimum(first, plane))
    return 1 - first + second


def candidates(sample: Sample, model: Model, most: int = WINDOWS) -> Iterator[Candidate]:
    """Of one image. A model with a network is judged by that alone, which is far faster than the CRF."""
    scene = Segmentation(sample.image, model, Store(None))
    method = "pixel" if model.learned.pixels else model.config.method
    for plane, window in _places(scene, most):
        step, parts = 1 + max(shape_of(window)) // _LOOKED, []
        recorder = scene.create_recorder()
        for piece in scene.pieces(method, window, plane, probabilities=True, recorder=recorder):
            assert piece.probabilities is not None
            some = piece.probabilities[::step, ::step]
            parts.append(some[some.any(2)])  # nodata has no probabilities
        if len(found := np.concatenate(parts)):
            rows, columns = (slice(span.start // step, -(-span.stop // step)) for span in window)
            if isinstance(scene.scaled, ScaledImage):
                values = scene.scaled.standardised((rows, columns), 1 / step, plane).values
            else:
                values = scene.scaled.rgb(window, 1, plane)[::step, ::step].astype(np.float32)
            reason = assess_quality(model, [recorder.finish()]).reason
            yield _candidate(sample, plane, window, found, values, reason)


def image_digest(sample: Sample, model: Model) -> str:
    """As training knows an image. It is empty for a large one, or a stack."""
    return inspect_sample(Sample(sample.name, sample.image), channels=model.encoding).image_digest


def _examine(sample: Sample, model: Model) -> list[Candidate] | DataProblem:
    try:
        found, digest = list(candidates(sample, model)), image_digest(sample, model)
        is_labelled = bool(digest) and fingerprint(digest) in model.learned.images
        return [replace(candidate, is_labelled=is_labelled) for candidate in found]
    except InputError as error:
        return DataProblem(sample.name, "unusable image", str(error))


def _places(scene: Segmentation, most: int) -> list[tuple[int, Window]]:
    """Planes and windows: all of them, or a fixed random sample."""
    image, scale, frames = scene.scaled.image, scene.scales.network, scene.scales.frames
    if scale and max(image.shape) * scale > _WHOLE:
        windows = split(whole(image.shape), math.ceil(_SIDE / scale))
    else:
        windows = cells(whole(image.shape), frames.step if frames and not scale else image.shape)
    count = image.planes * len(windows)
    drawn = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    return [(plane, windows[at]) for plane, at in map(divmod, drawn.tolist(), itertools.repeat(len(windows)))]


def _candidate(
    sample: Sample, plane: int, window: Window, probabilities: np.ndarray, values: np.ndarray, reason: str
) -> Candidate:
    doubts = uncertainty(probabilities)
    shares = doubts @ probabilities / (doubts.sum() + 1e-9)
    suggestion = Suggestion(sample.name, str(sample.image), plane, window, float(doubts.mean()), reason)
    return Candidate(suggestion, np.sqrt(shares), _colour(values), _texture(values.mean(2)))


def _colour(values: np.ndarray) -> np.ndarray:
    """Quantiles of the brightness, and how far each channel's lie from those."""
    levels = np.quantile(values[::2, ::2].reshape(-1, values.shape[2]), [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    brightness = levels.mean(1, keepdims=True)
    return np.append(brightness, 2 * (levels - brightness))


def _texture(grey: np.ndarray) -> np.ndarray:
    """The usual and the large steps between neighbours, down and across, at four scales."""
    steps = []
    for _ in range(4):
        grey = np.pad(grey, [(0, side % 2) for side in grey.shape], "edge")
        floor = 0.01 * grey.std() + 1e-6
        steps += [np.quantile(np.abs(np.diff(grey, axis=axis)), [0.5, 0.9]) + floor for axis in (0, 1)]
        grey = (grey[::2, ::2] + grey[1::2, ::2] + grey[::2, 1::2] + grey[1::2, 1::2]) / 4
    return np.log(steps).ravel()
