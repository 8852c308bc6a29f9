"""Cross-entropy plus soft Dice, which keeps a rare class from being given up."""

import numpy as np

_MEMORY = 0.97  # of the running sums, for each crop


class Loss:
    """For one crop after another. One is too small to stand for a set, so Dice's sums are running means."""

    def __init__(self, classes: int, dice: float) -> None:
        self._classes, self._dice = np.arange(classes, dtype=np.int16)[:, None], dice
        self._sums: np.ndarray | None = None

    def gradient(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of the loss for the `scores`, (classes, pixels), which it overwrites. A negative label is void."""
        scores -= scores.max(0)
        found = np.exp(np.maximum(scores, -30, out=scores), out=scores)  # denormal numbers are slow
        found *= (labels >= 0) / found.sum(0)
        truth = (labels == self._classes).astype(np.float32)
        right = found * truth
        sums = np.array([right.sum(1), found.sum(1) + truth.sum(1)])
        self._sums = sums if self._sums is None else sums + _MEMORY * (self._sums - sums)
        overlaps, sizes = self._sums[0, :, None], self._sums[1, :, None] + 1e-3
        errors = (found - truth) * (2 / sizes.sum())
        if self._dice:
            slopes = (found * (overlaps / sizes) - right) * (2 * self._dice / len(sizes) / (sizes + 1))
            errors += slopes - found * slopes.sum(0)
        return errors
