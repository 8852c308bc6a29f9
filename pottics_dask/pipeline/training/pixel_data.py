"""What the pixel network reads of the training images: tiles to learn from, and held-out pixels to score."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pottics_dask.data import VOID, read_labels
from pottics_dask.execution.workers import Workers
from pottics_dask.images import Window
from pottics_dask.images.crops import Crop
from pottics_dask.images.photos import resample_labels
from pottics_dask.images.scaled import ScaledImage, open_scaled
from pottics_dask.images.windows import split, whole
from pottics_dask.network import Network, Tile, input_count
from pottics_dask.pipeline.model import Extent
from pottics_dask.pipeline.pixel_scores import pixel_scores, read_inputs
from pottics_dask.pipeline.training.examples import Example, TrainingRun, counted, require_unchanged
from pottics_dask.pipeline.training.held_out import HeldOut
from pottics_dask.store import digest
from pottics_dask.unaries.pixel import HeldOutPixels, scale_for

_IMAGES = 1000  # the tiles of more would not be kept anyway
_MIN_CLASS_IMAGES = 8  # a class with fewer among those gets further images
BLOCK_COUNT = 4  # along a side, and of patterns. A pattern holds out one block in each row and column
_TILE_VALUES = 2**21
_PROBE_SIDE = 2048
_PROBE_VALUES = 2_000_000  # held-out pixels times classes


@dataclass(frozen=True)
class LabelledImage:
    example: Example
    digests: tuple[str, str]  # of the pixels and of the labels, at full size
    shape: tuple[int, int]
    pixel_size: tuple[float, float] | None
    counts: np.ndarray  # (classes,) pixels
    block_counts: np.ndarray  # (patterns, classes) pixels in the blocks of each pattern
    has_strokes: bool  # as opposed to a mask that shows where classes meet
    is_stacked: bool  # whether other planes of the same place are labelled too
    held_out: str = "none"  # or "whole" or "blocks"
    block_pattern: int = 0
    is_scored: bool = True  # if False, its held-out pixels are only kept from the trials
    training_classes: tuple[int, ...] = ()  # never held out

    @property
    def excluded_counts(self) -> np.ndarray:
        """(classes,) pixels that the trials do not train on."""
        options = {
            "none": 0 * self.counts,
            "whole": self.counts,
            "blocks": self.block_counts[self.block_pattern],
        }
        counts = options[self.held_out].copy()
        counts[list(self.training_classes)] = 0
        return counts

    @property
    def held_counts(self) -> np.ndarray:
        """(classes,) pixels that score the trials."""
        return self.excluded_counts * self.is_scored

    def labels(self, run: TrainingRun) -> np.ndarray:
        """At full size."""
        sample = self.example.sample
        labels = read_labels(sample, run.encoding)
        require_unchanged(sample.labels, digest(labels), self.digests[1])
        return labels

    def held(self, labels: np.ndarray) -> np.ndarray | bool:
        """Which pixels are held out, for its labels at any scale."""
        is_held: np.ndarray | bool = self.held_out == "whole"
        if self.held_out == "blocks":
            is_held = _blocks(labels, self.is_stacked, self.block_pattern)
        return is_held & ~np.isin(labels, self.training_classes) if self.training_classes else is_held

    def rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, int(self.digests[0], 16)])


@dataclass(frozen=True)
class PixelData:
    """The training images, with the pixels that `select_validation_pixels` holds out."""

    images: tuple[LabelledImage, ...]

    @property
    def counts(self) -> np.ndarray:
        return np.sum([image.counts for image in self.images], axis=0)

    @property
    def held_counts(self) -> np.ndarray:
        return np.sum([image.held_counts for image in self.images], axis=0)

    @property
    def training_counts(self) -> np.ndarray:
        """(classes,) pixels that the trials train on."""
        return self.counts - np.sum([image.excluded_counts for image in self.images], axis=0)

    @property
    def unscored_classes(self) -> np.ndarray:
        """The indices of the labelled classes that have no held-out pixels."""
        return np.flatnonzero((self.counts > 0) & (self.held_counts == 0))

    @property
    def has_whole_images(self) -> bool:
        """Whether any whole image is scored. Any blocks then serve only to score rare classes."""
        return any(image.held_out == "whole" and image.is_scored for image in self.images)

    @property
    def has_only_strokes(self) -> bool:
        return all(image.has_strokes for image in self.images)

    @property
    def shares(self) -> np.ndarray | None:
        """How common each class is. Strokes do not say."""
        counts = np.sum([image.counts * (not image.has_strokes) for image in self.images], axis=0)
        return None if self.has_only_strokes else counts / counts.sum()

    @property
    def pixel_size(self) -> float:
        """The usual one, in metres, or 0 unless every image states its own."""
        return Extent.of((image.shape, image.pixel_size) for image in self.images).pixel_size

    @property
    def side(self) -> float:
        """The median of the images' longest sides."""
        return float(np.median([max(image.shape) for image in self.images]))

    @property
    def area(self) -> int:
        return sum(math.prod(image.shape) for image in self.images)

    @property
    def resampled_area(self) -> float:
        """The pixel count after each image is resampled to `pixel_size`."""
        pixel_size = self.pixel_size
        return sum(math.prod(i.shape) * scale_for(1, pixel_size, i.pixel_size) ** 2 for i in self.images)

    @property
    def validation(self) -> str:
        """Where the held-out score comes from, or why there is none."""
        if self.has_only_strokes:
            return "a score on strokes would flatter, as they avoid the hard pixels. Evaluate on a full mask"
        held = [image for image in self.images if image.held_counts.any()]
        if not held:
            return "too little is labelled to hold some of it out"
        whole_images, block_images = (
            [image.example.sample for image in held if image.held_out == kind] for kind in ("whole", "blocks")
        )
        if not whole_images:
            return f"on held-out blocks of {counted(block_images)}"
        rare_blocks = f", and on blocks of {counted(block_images)} with rare classes" if block_images else ""
        return f"on {counted(whole_images)} held out at first{rare_blocks}"

    @property
    def key(self) -> list[tuple[object, ...]]:
        return [
            (
                *i.digests,
                i.pixel_size,
                i.held_out,
                i.is_stacked,
                i.block_pattern,
                i.is_scored,
                i.training_classes,
            )
            for i in self.images
        ]


def read_labelled_images(
    examples: Sequence[Example], digests: dict[str, str], run: TrainingRun, workers: Workers
) -> list[LabelledImage]:
    """Count the labels of the first `_IMAGES` examples, and of later ones that contain a rare class."""
    planes, image_counts = Counter(_place(example) for example in examples), np.zeros(run.classes, int)
    selected = []
    for index, example in enumerate(examples):
        if index < _IMAGES or (image_counts[example.present] < _MIN_CLASS_IMAGES).any():
            selected.append((example, digests[example.sample.name], planes[_place(example)] > 1))
            image_counts += example.present
    return sorted(workers.map("masks", _survey, selected, run), key=lambda image: image.digests)


def are_strokes(labels: np.ndarray) -> bool:
    """Strokes cover little of an image, and end in void far more often than in another class."""
    if 5 * np.count_nonzero(labels >= 0) > labels.size:
        return False
    ends = meetings = 0
    for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        differ = first != second
        ends += int(np.count_nonzero(differ))
        meetings += int(np.count_nonzero(np.minimum(first[differ], second[differ]) >= 0))
    return 5 * meetings <= ends


def _open(example: Example, run: TrainingRun) -> ScaledImage:
    return open_scaled(example.sample.image, run.scaling)


def _place(example: Example) -> object:
    image = example.sample.image
    return example.sample.whole_name, image.corner if isinstance(image, Crop) else None


def _survey(named: tuple[Example, str, bool], run: TrainingRun) -> LabelledImage:
    example, image_digest, is_stacked = named
    labels, image = read_labels(example.sample, run.encoding), _open(example, run).image
    patterns = (_blocks(labels, is_stacked, pattern) for pattern in range(BLOCK_COUNT))
    block_counts = np.array([_counts(labels[is_held], run.classes) for is_held in patterns])
    counts = block_counts.sum(0)
    digests = image_digest, digest(labels)
    return LabelledImage(
        example, digests, image.shape, image.pixel_size, counts, block_counts, are_strokes(labels), is_stacked
    )


def _counts(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels.ravel() + 1, minlength=classes + 1)[1:]


def _blocks(labels: np.ndarray, is_stacked: bool, pattern: int = 0) -> np.ndarray:
    """A quarter of the box around the labelled pixels, in four blocks that share no row or column.

    In a stack the box is the whole plane, so that no neighbouring plane trains on the same blocks.
    """
    labelled, places = (labels >= 0) | is_stacked, []
    for lines in (labelled.max(1), labelled.max(0)):
        first, stop = lines.argmax(), len(lines) - lines[::-1].argmax()
        places.append(
            ((np.arange(len(lines)) - first) * BLOCK_COUNT // (stop - first)).clip(0, BLOCK_COUNT - 1)
        )
    return ((np.array([1, 3, 0, 2]) + pattern) % BLOCK_COUNT)[places[0]][:, None] == places[1]


@dataclass(frozen=True)
class TilePlan:
    """Which tiles to keep. Where all would not fit, those that hold rare classes are likelier."""

    scales: tuple[float, ...]
    pixel_size: float
    counts: np.ndarray  # (classes,) of all the images
    area: float  # of all the images, resampled to `pixel_size`
    values: int  # that the tiles of one scale may hold

    def tiles(self, image: LabelledImage, run: TrainingRun) -> dict[float, list[Tile]]:
        scaled, labels = _open(image.example, run), image.labels(run)
        rng = image.rng(run.config.seed)
        inputs = input_count(run.scaling.channels)
        room, found = self.values / inputs, {}
        worth = 1 / np.maximum(self.counts, 1) / np.count_nonzero(self.counts)  # of a pixel of each class
        for scale in self.scales:
            own, tiles = scale_for(scale, self.pixel_size, image.pixel_size), []
            small = resample_labels(labels, scaled.image.shape_at(own))
            held = image.held(small)
            for window in split(whole(small.shape), max(128, math.isqrt(_TILE_VALUES // inputs))):
                part = small[window]
                share = _counts(part, run.classes) @ worth / own**2
                if share and (self.area * scale**2 <= room or rng.random() < share * room / part.size):
                    hidden = held if isinstance(held, bool) else held[window]
                    tiles.append(Tile.of(read_inputs(scaled, window, own).values, part, hidden))
            found[scale] = tiles
        return found


@dataclass(frozen=True)
class Probe:
    """Some held-out pixels of one image."""

    image: LabelledImage
    windows: list[Window]
    places: np.ndarray  # (2, pixels) their rows and columns
    pixels: HeldOutPixels
    has_crf: bool  # if False, the posteriors in `pixels` are uniform

    def scores(
        self, networks: Sequence[tuple[Network, float, int]], pixel_size: float, run: TrainingRun
    ) -> np.ndarray:
        """Of each network at its scale and with its views, (networks, pixels, classes)."""
        scaled, (y, x) = _open(self.image.example, run), self.places
        found = np.empty((len(networks), len(y), run.classes), np.float32)
        for (at, (network, scale, views)), window in itertools.product(enumerate(networks), self.windows):
            own = scale_for(scale, pixel_size, self.image.pixel_size)
            for (rows, columns), scores in pixel_scores(network, scaled, own, views, window):
                inside = (rows.start <= y) & (y < rows.stop) & (columns.start <= x) & (x < columns.stop)
                found[at, inside] = scores[y[inside] - rows.start, x[inside] - columns.start]
        return found


def draw_probes(data: PixelData, area: float, held_out: HeldOut, workers: Workers) -> list[Probe]:
    """Up to about equally many pixels of each class, from windows that cover about `area` pixels in all."""
    images = [image for image in data.images if image.held_counts.any()]
    share = min(1.0, area / sum(math.prod(image.shape) for image in images))
    counts = np.maximum(data.held_counts * share, 1)
    rates = np.minimum(min(_PROBE_VALUES / len(counts), 200_000) / len(counts) / counts, 1)
    shared = share, rates, data.has_whole_images, workers.share(held_out)
    return list(workers.map("held-out pixels", _probe, images, *shared))


def _probe(
    image: LabelledImage, share: float, rates: np.ndarray, has_whole_images: bool, held_out: HeldOut
) -> Probe:
    run = held_out.run
    labels, rng = image.labels(run), image.rng(run.config.seed)
    labels = np.where(image.held(labels), labels, np.int16(VOID))
    side = int(np.clip(math.sqrt(share * labels.size / 2), 512, _PROBE_SIDE)) if share < 1 else _PROBE_SIDE
    every = [window for window in split(whole(labels.shape), side) if labels[window].max() >= 0]
    count = math.ceil(share * labels.size / labels[every[0]].size)
    windows, drawn = [every[at] for at in rng.permutation(len(every))[:count]], []
    for rows, columns in windows:
        part = labels[rows, columns]
        chosen = rng.random(part.shape, np.float32) < np.append(rates, 0).astype(np.float32)[part]
        drawn.append(np.array(np.nonzero(chosen)) + np.array([[rows.start], [columns.start]]))
    y, x = places = np.hstack(drawn)
    # The CRF without this image's fold may lack its rare class, so it is compared on the whole images only.
    has_crf = image.held_out == "whole" or not has_whole_images
    posteriors = np.full((len(y), run.classes), 1 / run.classes)
    if has_crf:
        crf = held_out.segmentation(image.example).decide("crf")
        down, across = np.divide(crf.regions.shape, labels.shape)
        posteriors = crf.posteriors[
            crf.regions[((y + 0.5) * down).astype(int), ((x + 0.5) * across).astype(int)]
        ]
    truth = labels[y, x].astype(np.intp)
    weights = len(every) / len(windows) / rates[truth]
    return Probe(
        image, windows, places, HeldOutPixels(truth, weights, posteriors.astype(np.float32)), has_crf
    )


def pooled(probes: Sequence[Probe]) -> HeldOutPixels:
    return HeldOutPixels(
        *map(np.concatenate, zip(*(vars(probe.pixels).values() for probe in probes), strict=True))
    )
