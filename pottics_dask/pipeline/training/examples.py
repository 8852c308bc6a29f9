"""The labelled images of a training run, in an order and in folds that depend on their content alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pottics_dask.config import Config
from pottics_dask.crf import Crf
from pottics_dask.data import VOID, Encoding, Findings, Sample, read_labels, read_tags, units, working_labels
from pottics_dask.data.checks.cutting import are_windows
from pottics_dask.errors import InputError
from pottics_dask.execution.workers import Workers
from pottics_dask.images.scaling import Scaling
from pottics_dask.pipeline.model import Learned, Model, Proposer
from pottics_dask.pipeline.outside import OutsideIndex
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store, digest
from pottics_dask.unaries import Scorer


@dataclass(frozen=True)
class TrainingRun:
    """What every task of a training run knows."""

    config: Config
    encoding: Encoding
    store: Store
    found: OutsideIndex = dataclasses.field(default_factory=OutsideIndex)
    proposer: Proposer | None = None

    @property
    def classes(self) -> int:
        return len(self.encoding.names)

    @property
    def scaling(self) -> Scaling:
        assert isinstance(self.encoding.scaling, Scaling)  # only models of format 1 have none
        return self.encoding.scaling

    def open(self, sample: Sample, scorer: Scorer | None = None, crf: Crf | None = None) -> Segmentation:
        """A sample's image, under a model of the parts that are trained so far."""
        model = Model(self.config, self.encoding, Learned(scorer, crf, proposer=self.proposer))
        return Segmentation(sample.image, model, self.store, self.found.of(sample))

    def labels(self, sample: Sample) -> np.ndarray:
        """A sample's class indices at the working size."""
        return working_labels(read_labels(sample, self.encoding), self.config.size)


@dataclass(frozen=True)
class Example:
    sample: Sample
    image_digest: str  # this and the next are of the arrays at the working size
    labels_digest: str
    pixels: np.ndarray  # (classes,) of its mask or its painted boxes
    present: np.ndarray  # (classes,) bool
    masked: bool  # whether it has a real mask, rather than boxes or tags
    shape: tuple[int, int] = (0, 0)  # at full size
    pixel_size: tuple[float, float] | None = None
    index: int = 0
    unit: int = 0  # shared by the images that must not be used to score each other
    fold: int = 0

    def open(self, run: TrainingRun, scorer: Scorer | None = None, crf: Crf | None = None) -> Segmentation:
        image = run.open(self.sample, scorer, crf)
        require_unchanged(self.sample.image, image.digest, self.image_digest)
        return image

    def labels(self, run: TrainingRun) -> np.ndarray:
        labels = run.labels(self.sample)
        require_unchanged(self.sample.labels, digest(labels), self.labels_digest)
        return labels

    def rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, int(self.image_digest, 16)])


def prepare(samples: Sequence[Sample], run: TrainingRun, workers: Workers) -> list[Example]:
    """Deal the images that have any labels into folds. For a CRF, store the proposals of those with masks."""
    examples = [
        example
        for example in workers.map("proposals" if run.config.has_crf else "reading", _example, samples, run)
        if example.pixels.any() or not example.masked
    ]
    if not any(example.pixels.any() for example in examples):
        raise InputError("No training image has a labelled pixel. Label more, or hold out fewer.")
    return arrange(examples, run.config.folds, run.config.seed)


def arrange(examples: Sequence[Example], count: int, seed: int) -> list[Example]:
    """Sort the examples by their content, and deal them into `count` folds."""
    examples = sorted(examples, key=lambda e: (e.image_digest, e.labels_digest, e.masked, e.present.tolist()))
    keys = units([e.sample for e in examples], {e.sample.name: e.image_digest for e in examples})
    numbers: dict[str, int] = {}
    unit = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    present = np.zeros((len(numbers), len(examples[0].present)), bool)
    np.logical_or.at(present, unit, [example.present & example.masked for example in examples])
    folds, masked = np.zeros(len(numbers), int), present.any(1)
    folds[masked] = deal_folds(present[masked], count, seed)
    return [
        dataclasses.replace(e, index=i, unit=int(unit[i]), fold=int(folds[unit[i]]))
        for i, e in enumerate(examples)
    ]


def deal_folds(present: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """A fold for each row of `present`, (units, classes) bool, that spreads every class, rarest first."""
    frequencies = np.maximum(present.sum(0), 1)
    rarest = np.where(present, frequencies, len(present) + 1).min(1)
    shuffled = np.random.default_rng(seed).permutation(len(present))
    shares, sizes = np.zeros((folds, present.shape[1])), np.zeros(folds)
    dealt = np.empty(len(present), int)
    for unit in shuffled[np.argsort(rarest[shuffled], kind="stable")]:
        dealt[unit] = fold = np.lexsort((sizes, shares @ (present[unit] / frequencies)))[0]
        shares[fold] += present[unit] / frequencies
        sizes[fold] += 1
    return dealt


def _example(sample: Sample, run: TrainingRun) -> Example:
    image, labels = run.open(sample), run.labels(sample)
    pixels, masked = np.bincount(labels[labels >= 0], minlength=run.classes), sample.supervision == "mask"
    if masked and run.config.has_crf:
        image.proposals  # noqa: B018  (stores them)
    present = pixels > 0 if masked else read_tags(sample, run.encoding)
    size = image.scaled.image.shape, image.scaled.image.pixel_size
    return Example(sample, image.digest, digest(labels), pixels, present, masked, *size)


def count_class_folds(examples: Sequence[Example]) -> np.ndarray:
    """Return, for each class, the number of folds with pixels of it. Boxes count as one further fold."""
    has_pixels = np.zeros((max(example.fold for example in examples) + 2, len(examples[0].pixels)), bool)
    for example in examples:
        has_pixels[example.fold if example.masked else -1] |= example.pixels > 0
    return has_pixels.sum(0)


def list_classes(
    samples: Sequence[Sample], findings: Mapping[str, Findings], encoding: Encoding
) -> dict[str, set[int]]:
    """Return the class indices in each mask, by sample name."""
    return {
        sample.name: {
            index for index in encoding.lookup(findings[sample.name].labels) if index not in (None, VOID)
        }
        for sample in samples
        if not sample.is_weak
    }


def counted(samples: Sequence[Sample], adjective: str = "") -> str:
    if all(sample.name == sample.whole_name for sample in samples):
        return f"{len(samples)} {adjective}image{'s' * (len(samples) != 1)}"
    images, parts = len({s.whole_name for s in samples}), "window" if are_windows(samples) else "plane"
    return (
        f"{len(samples)} {adjective}{parts}{'s' * (len(samples) > 1)} from {images} image{'s' * (images > 1)}"
    )


def require_unchanged(file: object, found: str, expected: str) -> None:
    if found != expected:
        raise InputError(f"{file}: changed during training. Run again; finished work is kept.")
