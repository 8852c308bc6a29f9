"""Where the Suggest button goes: to probable errors in masks, and to images or windows without labels."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_erosion, uniform_filter

from pottics_dask.data import VOID
from pottics_dask.errors import InputError
from pottics_dask.images import Window
from pottics_dask.images.windows import shape_of
from pottics_dask.painting import views
from pottics_dask.painting.pages import Pages
from pottics_dask.painting.prediction import ViewPrediction
from pottics_dask.pipeline import suggestion
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store

_MAX_CANDIDATE_COUNT = 48  # images or windows from which suggestions are chosen
_QUEUE_LENGTH = 5  # suggestions of each type that one search returns
_MAX_MAP_SIDE = 2048  # of a candidate's labels and prediction, in pixels
_MIN_BOX_SIDE, _MAX_BOX_SIDE = 32, 256  # likewise, of a box within a labelled candidate
_THIN_ERROR_WEIGHT = 0.1  # of a disagreement under 3 pixels wide, which most boundaries have

Box = tuple[int, int, int, int]  # left, top, right and bottom


class Target(NamedTuple):
    page: int
    plane: int
    box: Box


class Suggester:
    """Alternates between disagreements of mask and prediction, and unlabelled images or windows.

    If there is neither, it goes to the most uncertain parts of the images that have strokes.
    """

    def __init__(self, pages: Pages) -> None:
        self._pages, self._rng = pages, np.random.default_rng(0)
        self.queue: list[Target] = []  # cleared when the model changes
        self._visited: set[Target] = set()
        self._suggestion_count = 0

    def pop_target(self, model: Model) -> Target:
        """Return the next target. A labelled box is repeated only after all the others."""
        self.queue = self.queue or self._find_targets(model)
        if not self.queue and self._visited:
            self._visited.clear()
            self.queue = self._find_targets(model)
        if not self.queue:
            raise InputError("The prediction agrees with the masks of all the images that were compared.")
        self._visited.add(target := self.queue.pop(0))
        self._suggestion_count += 1
        return target

    def _find_targets(self, model: Model) -> list[Target]:
        candidates, masked, painted = [], list[views.View](), list[views.View]()
        for index, candidate in self._list_candidates(model):
            view = self._make_view(index, candidate.suggestion.plane, candidate.suggestion.window)
            labels = self._read_labels(view)
            candidates.append(replace(candidate, is_labelled=bool(labels.max() > VOID)))
            if candidates[-1].is_labelled:
                (masked if views.is_dense(labels) else painted).append(view)
        indices = {sample.name: index for index, sample in enumerate(self._pages.images)}
        chosen = (c.suggestion for c in suggestion.choose(candidates, _QUEUE_LENGTH) if not c.is_labelled)
        unlabelled = [Target(indices[s.name], s.plane, _make_box(s.window)) for s in chosen]
        lists = [self._rank_boxes(masked, model), unlabelled]
        if self._suggestion_count % 2:  # the alternation continues although each stroke clears the queue
            lists.reverse()
        targets = [target for pair in itertools.zip_longest(*lists) for target in pair if target]
        return targets or self._rank_boxes(painted, model)

    def _list_candidates(self, model: Model) -> Iterator[tuple[int, suggestion.Candidate]]:
        indices = self._rng.permutation(len(self._pages.images))[:_MAX_CANDIDATE_COUNT].tolist()
        for index in indices:
            with suppress(InputError):  # reported when the image is shown
                sample = replace(self._pages.images[index], image=self._pages[index].probe.source)
                for candidate in suggestion.candidates(sample, model, _MAX_CANDIDATE_COUNT // len(indices)):
                    yield index, candidate

    def _make_view(self, index: int, plane: int, window: Window) -> views.View:
        zoom = min(1, _MAX_MAP_SIDE / max(shape_of(window)))
        return views.View.of(index, plane, _make_box(window), zoom, self._pages[index].image)

    def _read_labels(self, view: views.View) -> np.ndarray:
        page = self._pages[view.page]
        return views.strokes_in(view, page.canvas, page.image.shape)

    def _rank_boxes(self, labelled_views: list[views.View], model: Model) -> list[Target]:
        scored = [pair for view in labelled_views for pair in self._score_boxes(view, model)]
        return [target for _, target in sorted(scored, reverse=True)[:_QUEUE_LENGTH]]

    def _score_boxes(self, view: views.View, model: Model) -> Iterator[tuple[float, Target]]:
        """Yield the best unvisited boxes, scored by disagreement and, among strokes, by uncertainty."""
        labels, prediction = self._read_labels(view), ViewPrediction.from_view(view)
        prediction.predict_window(
            Segmentation(self._pages[view.page].scaled, model, Store(None)), view.window
        )
        is_error = (labels != prediction.labels) & (labels > VOID) & (prediction.labels > VOID)
        scores = np.where(binary_erosion(is_error, np.ones((3, 3))), 1, _THIN_ERROR_WEIGHT * is_error)
        if not views.is_dense(labels):
            scores += prediction.uncertainties * (labels == VOID)
        side = int(np.clip(max(view.shape) // 3, _MIN_BOX_SIDE, _MAX_BOX_SIDE))
        excluded = [t.box for t in self._visited if (t.page, t.plane) == (view.page, view.plane)]
        y, x = (np.arange(span.start, span.stop, view.step) for span in view.window)
        for _ in range(_QUEUE_LENGTH):
            for left, top, right, bottom in excluded:
                scores[np.ix_((top <= y) & (y < bottom), (left <= x) & (x < right))] = 0
            if not scores.any():
                return
            # The second filter centres the box on a disagreement that is smaller than the box.
            density = uniform_filter(
                uniform_filter(scores, side // 2, mode="constant"), side // 2, mode="constant"
            )
            row, column = np.unravel_index(density.argmax(), density.shape)
            rows, columns = (slice(max(i - side // 2, 0), i + side // 2) for i in (row, column))
            box = int(x[columns][0]), int(y[rows][0]), int(x[columns][-1]) + 1, int(y[rows][-1]) + 1
            excluded = [box]
            yield float(scores[rows, columns].sum()), Target(view.page, view.plane, box)


def _make_box(window: Window) -> Box:
    rows, columns = window
    return columns.start, rows.start, columns.stop, rows.stop
