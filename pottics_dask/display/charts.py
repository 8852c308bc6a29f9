"""The numbers behind the confusion matrix and the training curve, ready for a template to lay out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MOST_CLASSES = 40  # in a confusion matrix
_MOST_POINTS = 500


@dataclass(frozen=True)
class Matrix:
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    shares: np.ndarray  # of each row's pixels
    omitted: int  # classes


@dataclass(frozen=True)
class Curve:
    """Places run from 0 to 100: rightwards, and down."""

    objective: list[tuple[float, float]]
    bound: list[tuple[float, float]]
    rounds: list[float]  # where each but the first begins
    across: list[tuple[float, str]]  # ticks
    down: list[tuple[float, str]]


def confusion_matrix(names: Sequence[str], confusion: np.ndarray) -> Matrix:
    """The matrix of the commonest classes. One more column holds the other classes and "unknown"."""
    classes = len(names)
    pixels = confusion.sum(1)
    present = np.count_nonzero(pixels + confusion.sum(0)[:classes])
    order = np.lexsort((-confusion.sum(0)[:classes], -pixels))
    kept = np.sort(order[: min(present, _MOST_CLASSES)])
    rows = kept[pixels[kept] > 0]
    counts, columns = confusion[np.ix_(rows, kept)], [names[k] for k in kept]
    if (rest := pixels[rows] - counts.sum(1)).any():
        counts, columns = np.c_[counts, rest], [*columns, "(other or unknown)"]
    names = tuple(names[k] for k in rows)
    return Matrix(names, tuple(columns), counts / pixels[rows, None], int(present - len(kept)))


def training_curve(history: np.ndarray) -> Curve:
    """`history` has a row per cutting plane, which starts with its round, objective and gap."""
    from matplotlib.ticker import MaxNLocator

    steps = np.unique(np.linspace(0, len(history) - 1, _MOST_POINTS).astype(int))
    rounds, objective, gap = history[steps, :3].T
    bound, last = objective - gap, max(len(history) - 1, 1)
    # The first bounds lie far below the rest. They run off the chart, or they would flatten the curve.
    lowest = min(objective.min(), np.median(bound))
    levels = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(lowest, objective.max()))
    across = 100 * steps / last

    def down(values: np.ndarray) -> np.ndarray:
        return 100 * (levels[-1] - values) / np.ptp(levels)

    counts = MaxNLocator(8, integer=True).tick_values(1, last + 1)
    return Curve(
        list(zip(across, down(objective), strict=True)),
        list(zip(across, down(bound), strict=True)),
        across[1:][np.diff(rounds) > 0].tolist(),
        [(100 * (count - 1) / last, f"{count:g}") for count in counts if 1 <= count <= len(history)],
        [(place, f"{level:.7g}") for place, level in zip(down(levels), levels, strict=True)],
    )
