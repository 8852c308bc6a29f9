"""The scores of several methods on one set of images, as a table and as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pottics_dask.data import Encoding
from pottics_dask.data.problems import listed
from pottics_dask.evaluation.assessment import AccuracyAssessment
from pottics_dask.evaluation.metrics import Scores


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The scores of one or more methods. Index it by method for `Scores`, or print it as a table.

    Attributes
    ----------
    methods : mapping of str to Scores
    encoding : Encoding
        The model's classes, then any that only these images have.
    statistics : mapping of str to float
        Means over the images, such as the sweeps that inference took.
    accuracies : mapping of str to mapping of str to float
        The share of correct pixels, by method and then by image.
    overlaps : mapping of str to ndarray of shape (classes in the image,)
        By image, the first method's IoU for each class in its labels.
    trained_on : tuple of str
        The scored images that the model was trained on. With reference points, only those in which most
        points are on pixels that were labelled for training.
    skipped : tuple of str
        Why each image that was left out could not be scored.
    ignored : mapping of str to int
        The pixels of each label that was not scored.
    windows : mapping of str to str
        In `accuracies` and `overlaps`, a large image or a stack appears as its labelled windows. This gives
        each one's image.
    assessments : mapping of str to AccuracyAssessment
        By method, user's and producer's accuracy with confidence intervals. Empty unless labels are points.
    """

    methods: Mapping[str, Scores]
    encoding: Encoding
    statistics: Mapping[str, float]
    accuracies: Mapping[str, Mapping[str, float]]
    overlaps: Mapping[str, np.ndarray]
    trained_on: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    ignored: Mapping[str, int] = field(default_factory=dict)
    windows: Mapping[str, str] = field(default_factory=dict)
    assessments: Mapping[str, AccuracyAssessment] = field(default_factory=dict)

    @property
    def images(self) -> int:
        return len({self.windows.get(name, name) for name in next(iter(self.accuracies.values()))})

    def __getitem__(self, method: str) -> Scores:
        return self.methods[method]

    def _repr_html_(self) -> str:
        from pottics_dask.display.pages import fragment

        return fragment("evaluation", it=self)

    def __repr__(self) -> str:
        every = list(self.methods.values())
        width = max(14, *map(len, every[0].names))

        def row(title: str, cells: Iterable[str]) -> str:
            return (title.ljust(width) + "".join(cell.rjust(17) for cell in cells)).rstrip()

        lines = [row("", self.methods), row("class", ["accuracy    IoU"] * len(every))]
        columns = [
            [f"{_percent(a)}{_percent(i)}" for a, i in zip(s.accuracies, s.ious, strict=True)] for s in every
        ]
        lines += [row(name, cells) for name, *cells in zip(every[0].names, *columns, strict=True)]
        lines += [
            "",
            row("pixel accuracy", (_percent(s.pixel_accuracy) for s in every)),
            row("class accuracy", (_percent(s.class_accuracy) for s in every)),
            row("mean IoU", (_percent(s.mean_iou) for s in every)),
            "",
            f"Percentages over {self.images} images.",
        ]
        if self.trained_on:
            lines[-1] += (
                f" The model was trained on {len(self.trained_on)} of them, which flatters its scores."
            )
        if self.ignored and not self.assessments:
            labels = [f"{label}: {count:,} pixels" for label, count in self.ignored.items()]
            lines.append(f"Ignored as unlabelled: {listed(labels, 20)}.")
        lines += [f"{name}: {mean:.2f} on average." for name, mean in self.statistics.items()]
        if self.assessments:
            (method, assessment), *others = self.assessments.items()
            title = f"Accuracy assessment of {method} on {assessment.points:,} reference points, in percent:"
            lines += ["", title, "", str(assessment)]
            lines += [f"Overall accuracy of {name}: {other.overall_accuracy}" for name, other in others]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        methods = {method: scores.to_json() for method, scores in self.methods.items()}
        for method, assessment in self.assessments.items():
            methods[method]["accuracy_assessment"] = assessment.to_json()
        return {
            "images": self.images,
            "trained_on": list(self.trained_on),
            "skipped": list(self.skipped),
            "ignored": dict(self.ignored),
            "statistics": dict(self.statistics),
            "methods": methods,
        }


def _percent(fraction: float) -> str:
    return ("-" if np.isnan(fraction) else f"{100 * fraction:.1f}").rjust(7)
