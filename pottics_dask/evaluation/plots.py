"""The Pottics paper's figures. Each function takes arrays and returns a matplotlib figure."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pottics_dask.data import Encoding, overlay
from pottics_dask.display.pictures import highlight

Panels = Mapping[str, np.ndarray]  # RGB pictures, by title

_LEGEND = 40  # classes at most
_TICKS = 60


def proposals_figure(
    image: np.ndarray, truth: np.ndarray, masks: Sequence[np.ndarray], regions: np.ndarray, encoding: Encoding
) -> Figure:
    """Figure 2: the best segments, and the regions into which all the segments cut the image."""
    colours = np.random.default_rng(0).integers(0, 256, (regions.max() + 1, 3), np.uint8)
    panels = [("image", image), ("labels", overlay(image, truth, encoding))]
    panels += [(f"segment {rank}", highlight(image, mask)) for rank, mask in enumerate(masks, 1)]
    panels.append((f"{len(colours)} regions", colours[regions]))
    return _grid([dict(panels[start : start + 4]) for start in range(0, len(panels), 4)])


def comparison_figure(rows: Sequence[Panels], classes: Sequence[int], encoding: Encoding) -> Figure:
    """Figures 3 to 5: a row of overlays for each image, with a legend of `classes`."""
    figure = _grid(rows)
    handles = [
        Patch(facecolor=f"#{bytes(encoding.colours[k]).hex()}", edgecolor="black") for k in classes[:_LEGEND]
    ]
    legend = figure.legend(handles, [""] * len(handles), loc="outside lower center", ncols=6, frameon=False)
    for text, k in zip(legend.get_texts(), classes, strict=False):
        text.set(text=encoding.names[k], parse_math=False)
    return figure


def weights_figure(pairwise: np.ndarray, names: Sequence[str]) -> Figure:
    """Figure 6, as scores: a high weight draws a segment's regions to that class."""
    centred = pairwise - pairwise.mean(1, keepdims=True)
    reach = float(np.abs(centred).max()) or 1.0
    figure = Figure(figsize=(10, 2 + 0.2 * min(len(names), _TICKS)), layout="constrained")
    axes = figure.subplots()
    shown = axes.imshow(centred.T, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    ticks = range(0, len(names), 1 + (len(names) - 1) // _TICKS)
    axes.set_yticks(ticks, [names[k] for k in ticks], parse_math=False)
    axes.set_xlabel("topic")
    figure.colorbar(shown, label="weight, less the topic's mean")
    return figure


def _grid(rows: Sequence[Panels]) -> Figure:
    columns = max(map(len, rows))
    figure = Figure(figsize=(3 * columns, 2.5 * len(rows) + 0.6), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for line, panels in zip(grid, rows, strict=True):
        for axes, (title, picture) in zip(line, panels.items(), strict=False):
            axes.imshow(picture)
            # A file's name need not be valid Unicode.
            axes.set_title(title.encode(errors="replace").decode(), fontsize=9, parse_math=False)
    return figure
