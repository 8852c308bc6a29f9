"""The accuracy assessment of a map on reference points, with confidence intervals."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple

import numpy as np

CONFIDENCE_LEVEL = 0.95


class Estimate(NamedTuple):
    """A proportion and the bounds of its confidence interval. All are NaN if there is no trial."""

    value: float
    lower: float
    upper: float

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "-"
        return f"{100 * self.value:.1f} ({100 * self.lower:.1f} to {100 * self.upper:.1f})"

    def to_json(self) -> dict[str, float] | None:
        return None if math.isnan(self.value) else self._asdict()


def estimate_proportion(success_count: int, trial_count: int) -> Estimate:
    """Return the sample proportion and its Wilson score interval at `CONFIDENCE_LEVEL`."""
    if not trial_count:
        return Estimate(math.nan, math.nan, math.nan)
    z = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)
    value = success_count / trial_count
    centre = (success_count + z**2 / 2) / (trial_count + z**2)
    margin = z * math.sqrt(success_count * (1 - value) + z**2 / 4) / (trial_count + z**2)
    lower = centre - margin if success_count else 0.0
    return Estimate(value, lower, centre + margin if success_count < trial_count else 1.0)


class ClassAccuracy(NamedTuple):
    """Of the points mapped as a class, `users_accuracy` is the fraction that is correct.

    `producers_accuracy` is that fraction of the class's reference points.
    """

    name: str
    reference_points: int
    mapped_points: int
    users_accuracy: Estimate
    producers_accuracy: Estimate


@dataclass(frozen=True)
class AccuracyAssessment:
    """Overall, user's and producer's accuracy on reference points, as fractions.

    The estimates are unbiased only if every pixel had the same probability of being sampled.

    Attributes
    ----------
    names : tuple of str
        The classes.
    confusion : ndarray of shape (classes, classes) or (classes, classes + 1)
        Points by reference class (row) and mapped class. A further column counts "unknown".
    excluded_points : int
        The points in the images that are on nodata or have an ignored class. They are not in `confusion`.
    training_points : int
        The points in `confusion` whose pixel was labelled in the model's training data.
    points : int
        The number of points in `confusion`.
    overall_accuracy : Estimate
        With the fields `value`, `lower` and `upper`.
    classes : tuple of ClassAccuracy
        Each has `name`, `reference_points`, `mapped_points`, `users_accuracy` and `producers_accuracy`.

    Examples
    --------
    >>> assessment = AccuracyAssessment(("forest", "water"), np.array([[70, 10], [5, 15]]))
    >>> print(assessment.overall_accuracy)
    85.0 (76.7 to 90.7)
    >>> assessment.classes[1].users_accuracy.value, assessment.classes[1].producers_accuracy.value
    (0.6, 0.75)
    """

    names: tuple[str, ...]
    confusion: np.ndarray
    excluded_points: int = 0
    training_points: int = 0
    confidence_level: ClassVar[float] = CONFIDENCE_LEVEL
    estimator: ClassVar[str] = f"sample proportions with {CONFIDENCE_LEVEL:.0%} Wilson score intervals"
    sampling: ClassVar[str] = "a simple random sample of points, not one stratified by class"

    @property
    def points(self) -> int:
        return int(self.confusion.sum())

    @property
    def overall_accuracy(self) -> Estimate:
        return estimate_proportion(int(np.trace(self.confusion)), self.points)

    @property
    def classes(self) -> tuple[ClassAccuracy, ...]:
        counts = (np.diag(self.confusion), self.confusion.sum(1), self.confusion.sum(0)[: len(self.names)])
        return tuple(
            ClassAccuracy(
                name,
                reference,
                mapped,
                estimate_proportion(correct, mapped),
                estimate_proportion(correct, reference),
            )
            for name, correct, reference, mapped in zip(
                self.names, *(c.tolist() for c in counts), strict=True
            )
        )

    def list_notes(self) -> list[str]:
        """Return sentences that state the estimator, its assumption, and the points that need caution."""
        notes = [f"The estimates are {self.estimator}. They assume {self.sampling}."]
        if self.excluded_points:
            notes.append(f"Points left out for nodata or an ignored class: {self.excluded_points:,}.")
        if self.training_points:
            notes.append(
                f"Points on pixels labelled for training: {self.training_points:,} of {self.points:,}."
            )
        return notes

    def __str__(self) -> str:
        headings = ("class", "reference", "mapped", "user's accuracy", "producer's accuracy")
        width = max(map(len, (headings[0], *self.names)))
        rows = (tuple(map(str, row)) for row in (headings, *self.classes))
        lines = [f"{row[0]:<{width}}{row[1]:>11}{row[2]:>8}{row[3]:>24}{row[4]:>24}" for row in rows]
        return "\n".join([*lines, "", f"Overall accuracy: {self.overall_accuracy}", *self.list_notes()])

    def to_json(self) -> dict[str, Any]:
        return {
            "estimator": self.estimator,
            "sampling": self.sampling,
            "confidence_level": self.confidence_level,
            "points": self.points,
            "excluded_points": self.excluded_points,
            "training_points": self.training_points,
            "overall_accuracy": self.overall_accuracy.to_json(),
            "classes": [
                row._asdict()
                | {key: getattr(row, key).to_json() for key in ("users_accuracy", "producers_accuracy")}
                for row in self.classes
            ],
            "confusion": self.confusion[:, : len(self.names)].tolist(),
        }
