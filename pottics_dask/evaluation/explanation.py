"""Each stage's result for one image."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, repr=False)
class Explanation:
    """How a model came to its labels. A notebook shows it as pictures.

    Maps are at the working size, and classes are indices into `names`. A model without a CRF has mean-shift
    regions, and no segments.

    Attributes
    ----------
    names : tuple of str
        The classes.
    image : ndarray of shape (H, W, 3)
    regions : ndarray of shape (H, W)
        The region of each pixel.
    members : ndarray of shape (segments, regions), bool
        The regions of each segment, best segment first.
    scores : ndarray of shape (segments,)
        The ranker's scores; NaN for outside proposals.
    topics : ndarray of shape (segments,)
        Each segment's topic.
    favours : tuple of tuple of str
        For each topic, the classes that it makes likelier.
    unaries : ndarray of shape (H, W, classes)
        The probabilities before the CRF.
    labels : ndarray of shape (H, W)
        The model's answer; -1 is "unknown".
    """

    names: tuple[str, ...]
    image: np.ndarray
    regions: np.ndarray
    members: np.ndarray
    scores: np.ndarray
    topics: np.ndarray
    favours: tuple[tuple[str, ...], ...]
    unaries: np.ndarray
    labels: np.ndarray

    @property
    def segments(self) -> np.ndarray:
        """(segments, H, W) bool."""
        return self.members[:, self.regions]

    @property
    def unary_labels(self) -> np.ndarray:
        """(H, W): the answer of the unaries alone."""
        return self.unaries.argmax(2)

    @property
    def changed(self) -> np.ndarray:
        """(H, W) bool: where the model overruled the unaries."""
        return self.labels != self.unary_labels

    def changes(self) -> dict[tuple[str, str], float]:
        """The share of the image that went from one class to another, largest first."""
        names, changed = (*self.names, "unknown"), self.changed
        pairs, counts = np.unique(
            np.c_[self.unary_labels[changed], self.labels[changed]], axis=0, return_counts=True
        )
        order = np.argsort(-counts, kind="stable")
        return {(names[pairs[at, 0]], names[pairs[at, 1]]): float(counts[at] / changed.size) for at in order}

    def __repr__(self) -> str:
        counts = f"{len(self.members)} segments, {self.members.shape[1]} regions"
        return f"<Explanation: {counts}, {self.changed.mean():.1%} of the unaries' labels changed>"

    def _repr_html_(self) -> str:
        from pottics_dask.display.pages import fragment

        return fragment("explanation", it=self)
