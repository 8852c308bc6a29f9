"""Scores from one confusion matrix over a whole set. Void pixels are left out."""

from dataclasses import dataclass
from typing import Any

import numpy as np


def confusion_entries(
    truth: np.ndarray, predicted: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """One image's non-zero entries of the flattened confusion matrix, and their counts.

    The matrix is (classes, classes + 1): a pixel predicted "unknown", which is -1, counts in the last column.
    """
    counts = np.zeros(classes * (classes + 1), np.int64)
    pieces = 1 + truth.size // 2**21  # bincount widens its input to 64 bits
    for true, called in zip(
        np.array_split(truth.ravel(), pieces), np.array_split(predicted.ravel(), pieces), strict=True
    ):
        counts += np.bincount(
            (true.astype(np.intp) * (classes + 1) + called % (classes + 1))[true >= 0], minlength=len(counts)
        )
    entries = np.flatnonzero(counts)
    return entries, counts[entries]


def own_ious(entries: np.ndarray, counts: np.ndarray, classes: int) -> np.ndarray:
    """From one image's `confusion_entries`, the IoU of each class that its labels hold."""
    truth, predicted = np.divmod(entries, classes + 1)
    right, labelled, called = (
        np.bincount(at, weights, classes + 1)
        for at, weights in ((truth, counts * (truth == predicted)), (truth, counts), (predicted, counts))
    )
    return _ratio(right, labelled + called - right)[labelled > 0]


@dataclass(frozen=True)
class Scores:
    """Scores from a confusion matrix, as fractions. An undefined score is NaN, and the means skip it.

    Attributes
    ----------
    names : tuple of str
        The classes.
    confusion : ndarray of shape (classes, classes) or (classes, classes + 1)
        Pixels by true class (row) and predicted class. A further column counts "unknown".
    accuracies, ious : ndarray of shape (classes,)
        Each class's recall, and its intersection over union.
    pixel_accuracy, class_accuracy, mean_iou : float
        The share of correct pixels, and the means of those two over the classes.

    Examples
    --------
    >>> scores = Scores(("soil", "root"), np.array([[6, 2], [0, 2]]))
    >>> scores.pixel_accuracy, scores.ious.tolist()
    (0.8, [0.75, 0.5])
    """

    names: tuple[str, ...]
    confusion: np.ndarray

    @property
    def pixel_accuracy(self) -> float:
        return float(_ratio(np.trace(self.confusion), self.confusion.sum()))

    @property
    def accuracies(self) -> np.ndarray:
        """Each class's recall: undefined for a class that no mask holds."""
        return _ratio(np.diag(self.confusion), self.confusion.sum(1))

    @property
    def ious(self) -> np.ndarray:
        """Each class's intersection over union: undefined for one neither labelled nor predicted."""
        right = np.diag(self.confusion)
        return _ratio(right, self.confusion.sum(0)[: len(right)] + self.confusion.sum(1) - right)

    @property
    def class_accuracy(self) -> float:
        return float(np.nanmean(self.accuracies))

    @property
    def mean_iou(self) -> float:
        return float(np.nanmean(self.ious))

    def __str__(self) -> str:
        accuracies = f"pixel accuracy {self.pixel_accuracy:.1%}, class accuracy {self.class_accuracy:.1%}"
        return f"{accuracies}, mean IoU {self.mean_iou:.1%}"

    def to_json(self) -> dict[str, Any]:
        rows = zip(self.names, self.confusion.sum(1), self.accuracies, self.ious, strict=True)
        return {
            "pixel_accuracy": self.pixel_accuracy,
            "class_accuracy": self.class_accuracy,
            "mean_iou": self.mean_iou,
            "classes": [
                {"name": name, "pixels": int(pixels), "accuracy": _number(accuracy), "iou": _number(iou)}
                for name, pixels, accuracy, iou in rows
            ],
            "confusion": self.confusion[:, : len(self.names)].tolist(),
        }


def mean_iou(confusion: np.ndarray) -> float:
    return Scores(("",) * len(confusion), confusion).mean_iou


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return part / whole


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
