"""Score reference points individually, for an accuracy assessment."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pottics_dask.data import VOID, Dataset, Encoding, Label, Sample
from pottics_dask.data.layouts.vector.labels import VectorLabels
from pottics_dask.evaluation import AccuracyAssessment
from pottics_dask.images.crops import Crop
from pottics_dask.pipeline.model import Learned, fingerprint


class SamplePoints(NamedTuple):
    """The reference points in one sample. Each field has one item per point."""

    identifiers: np.ndarray
    class_indices: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    def select(self, is_selected: np.ndarray) -> "SamplePoints":
        return SamplePoints(*(values[is_selected] for values in self))


class PointPredictions(NamedTuple):
    """The scored points of one sample, their row-major pixel indices, and each method's classes."""

    points: SamplePoints
    pixel_indices: np.ndarray
    class_indices: dict[str, np.ndarray]

    @classmethod
    def from_reference(cls, points: SamplePoints, reference: np.ndarray) -> "PointPredictions":
        """Keep the points that have a class and are not void in the sample's `reference` mask."""
        points = points.select(
            (points.class_indices != VOID) & (reference[points.rows, points.columns] != VOID)
        )
        return cls(points, np.ravel_multi_index((points.rows, points.columns), reference.shape), {})

    def add_prediction(self, method: str, labels: np.ndarray) -> None:
        self.class_indices[method] = labels[self.points.rows, self.points.columns]


class PointTally:
    """Accumulates predictions at reference points. A point in several overlapping images counts once."""

    def __init__(
        self, dataset: Dataset, samples: Sequence[Sample], encoding: Encoding, digests: Mapping[str, str]
    ) -> None:
        """`samples` are the usable images of `dataset`, or their windows. `digests` is by sample name."""
        self._encoding, self._digests = encoding, digests
        names = {sample.whole_name for sample in samples}
        by_image = {
            sample.name: _read_points(sample.labels, encoding)
            for sample in dataset
            if isinstance(sample.labels, VectorLabels) and sample.labels.has_only_points
        }
        self.points = {}  # by sample name; empty unless all labels are points
        if by_image.keys() >= names:
            self.points = {
                sample.name: _crop_points(by_image[sample.whole_name], sample) for sample in samples
            }
        self._all_identifiers = {
            i for name in names & by_image.keys() for i in by_image[name].identifiers.tolist()
        }
        self._predictions: dict[str, PointPredictions] = {}

    def add_predictions(self, predictions: Mapping[str, PointPredictions]) -> None:
        self._predictions |= predictions

    def find_trained_images(self, learned: Learned, image_names: Mapping[str, str]) -> tuple[str, ...]:
        """Return the images in which most points are on pixels that were labelled for training.

        `image_names` has the image of each sample that is a window.
        """
        balances: Counter[str] = Counter()
        for name, is_training in self._find_training_points(learned).items():
            balances[image_names.get(name, name)] += 2 * int(is_training.sum()) - len(is_training)
        return tuple(name for name, balance in balances.items() if balance > 0)

    def assess_methods(self, methods: Sequence[str], learned: Learned) -> dict[str, AccuracyAssessment]:
        """Return the assessment of each of `methods`, or nothing unless the labels are points."""
        if not (predictions := list(self._predictions.values())):
            return {}
        identifiers = np.concatenate([p.points.identifiers for p in predictions])
        first = np.unique(identifiers, return_index=True)[1]
        reference = np.concatenate([p.points.class_indices for p in predictions])[first]
        training_count = int(np.concatenate(list(self._find_training_points(learned).values()))[first].sum())
        names, assessments = self._encoding.names, {}
        for method in methods:
            confusion = np.zeros((len(names), len(names) + 1), np.int64)  # "unknown", -1, is the last column
            mapped = np.concatenate([p.class_indices[method] for p in predictions])[first]
            np.add.at(confusion, (reference, mapped), 1)
            excluded_count = len(self._all_identifiers) - len(first)
            assessments[method] = AccuracyAssessment(names, confusion, excluded_count, training_count)
        return assessments

    def _find_training_points(self, learned: Learned) -> dict[str, np.ndarray]:
        return {
            name: _find_training_pixels(learned, self._digests[name], predictions.pixel_indices)
            for name, predictions in self._predictions.items()
        }


def _find_training_pixels(learned: Learned, image_digest: str, pixel_indices: np.ndarray) -> np.ndarray:
    """Return whether each of the row-major `pixel_indices` of an image had a label in training."""
    key = np.uint64(fingerprint(image_digest))
    table = learned.labelled_runs
    if table is None or not len(runs := table[table[:, 0] == key, 1:].astype(np.int64)):
        return np.full(len(pixel_indices), key in learned.images)
    started, stopped = (np.searchsorted(np.sort(edges), pixel_indices, "right") for edges in runs.T)
    return started > stopped


def _read_points(labels: VectorLabels, encoding: Encoding) -> SamplePoints:
    points = labels.list_points()
    indices = encoding.lookup([Label(name=point.class_name) for point in points])
    return SamplePoints(
        np.array([point.identifier for point in points], str),
        np.array([VOID if index is None else index for index in indices], np.intp),
        np.array([point.row for point in points], np.intp),
        np.array([point.column for point in points], np.intp),
    )


def _crop_points(points: SamplePoints, sample: Sample) -> SamplePoints:
    if not isinstance(sample.image, Crop):
        return points
    rows, columns = sample.image.window
    is_inside = (rows.start <= points.rows) & (points.rows < rows.stop)
    points = points.select(is_inside & (columns.start <= points.columns) & (points.columns < columns.stop))
    return points._replace(rows=points.rows - rows.start, columns=points.columns - columns.start)
