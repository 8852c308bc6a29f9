"""The background thread. It learns from new strokes and predicts the view, so that painting never waits.

It works in short steps, and takes up the most urgent one each time. It ends when nothing is left to do.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.execution.workers import on_one_thread
from pottics_dask.images import Window
from pottics_dask.images.windows import split
from pottics_dask.painting import views
from pottics_dask.painting.brush import Cell, cell_window
from pottics_dask.painting.learner import ROUNDS, Learner
from pottics_dask.painting.pages import Page, Pages
from pottics_dask.painting.prediction import ViewPrediction
from pottics_dask.painting.suggesting import Suggester
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store
from pottics_dask.unaries.pixel import scale_for

Send = Callable[[dict[str, Any], bytes | None], None]

_PART = 1100  # a side of what is predicted at once, in the network's pixels
_FARTHEST = 5 * _PART  # likewise, of all that is predicted of a view
_NEEDS_STROKES = "Paint two classes to see a prediction"


class Live:
    """`model` returns the current model, or None."""

    def __init__(self, pages: Pages, learner: Learner, model: Callable[[], Model | None], send: Send) -> None:
        self._pages, self._learner, self._model, self._send = pages, learner, model, send
        self.view: views.View | None = None
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()
        # The pending requests, under the lock.
        self._changed: set[tuple[int, Cell]] = set()
        self._pending_pages: set[int] = set()
        self._removed = self._moved = self._asked = False
        # Used only by the thread.
        self._rounds: list[int] = []
        self._latest: Window = np.s_[0:1, 0:1]  # near the latest stroke
        self._drawing: Iterator[None] = iter(())
        self._prediction: ViewPrediction | None = None
        self._suggester, self._rng = Suggester(pages), np.random.default_rng(0)
        self._warning, self._failure = "", list[BaseException]()

    def load(self, pages: Iterable[int]) -> None:
        """Learn from all the strokes that these images have, in place of any earlier ones."""
        with self._request():
            self._pending_pages.update(pages)

    def learn(self, page: int, cells: Iterable[Cell], removed: bool) -> None:
        with self._request():
            self._changed.update((page, cell) for cell in cells)
            self._removed |= removed

    def show(self, view: views.View) -> None:
        with self._request():
            self.view, self._moved = view, True

    def suggest(self) -> None:
        with self._request():
            self._asked = True

    def wait(self) -> None:
        """Until the prediction has stopped changing."""
        self._idle.wait()
        if self._failure:
            raise self._failure.pop()

    @contextlib.contextmanager
    def _request(self) -> Iterator[None]:
        """The status is busy from the return of a request until the thread has completed it."""
        with self._lock:
            yield
            if self._idle.is_set():
                self._idle.clear()
                self._send_status("Updating", "busy")
                threading.Thread(target=self._run, name="pottics-paint", daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                is_busy = on_one_thread(self._step)
            except Exception as error:  # nobody else would see it
                self._failure = [] if isinstance(error, InputError) else [error]
                self._rounds, self._drawing, is_busy = [], iter(()), False
                self._warning = "The prediction is out of date"
                self._send_error(error)
            with self._lock:
                if not (is_busy or self._changed or self._pending_pages or self._moved or self._asked):
                    if self._warning:
                        self._send_status(self._warning, "warning")
                    else:
                        self._send_status("Up to date" if self._model() else _NEEDS_STROKES, "ready")
                    self._idle.set()
                    return

    def _send_status(self, text: str, level: str) -> None:
        self._send({"type": "status", "text": text, "level": level, "busy": level == "busy"}, None)

    def _send_error(self, error: Exception) -> None:
        self._send({"type": "error", "error": str(error) or type(error).__name__}, None)

    def _step(self) -> bool:
        """False if there was nothing to do."""
        with self._lock:
            changed, removed, moved, asked = self._changed, self._removed, self._moved, self._asked
            self._changed, self._removed, self._moved, self._asked = set(), False, False, False
            pending_pages, self._pending_pages = self._pending_pages, set()
        if changed or pending_pages:
            self._send_status("Learning", "busy")
            self._study(pending_pages, changed, removed)
            self._train()
        elif moved:
            self._send_status("Predicting", "busy")
            self._drawing = self._draw()
        elif not asked and next(self._drawing, True):
            if not self._rounds:
                return False
            self._send_status("Improving", "busy")
            self._train()
        if asked:
            try:
                self._suggest()
            except InputError as error:  # training and prediction continue
                self._send_error(error)
        return True

    def _study(self, pending_pages: set[int], changed: set[tuple[int, Cell]], removed: bool) -> None:
        """Update the tiles. Those of the latest strokes are added last, so that they are evicted last."""
        self._learner.drop_pages(pending_pages)
        indices = self._rng.permutation(sorted(pending_pages)).tolist()
        jobs: list[tuple[int, Cell | None]] = [*((index, None) for index in indices), *sorted(changed)]
        for index, changed_cell in jobs:
            if changed_cell is None and self._learner.is_full:
                continue
            with contextlib.suppress(InputError):  # reported when the image is shown
                page = self._pages[index]
                if self._pages.scaling.include_image(page.image):
                    self._learner.clear()
                    self._study(set(self._pages.matcher.masks.copy()), changed, removed)
                    return
                for cell in [changed_cell] if changed_cell else sorted(page.canvas.painted):
                    window, scale = cell_window(cell, page.image.shape), self._get_scale(page)
                    self._learner.study((index, cell), page.scaled, scale, window, page.canvas.read(cell))
                    self._latest = window
        if removed:
            self._learner.forget()
        self._rounds, self._suggester.queue = list(ROUNDS), []

    def _get_scale(self, page: Page) -> float:
        return scale_for(self._learner.scale, self._learner.pixel_size, page.image.pixel_size)

    def _train(self) -> None:
        if not self._learner.train(self._rounds.pop(0), len(self._pages.encoding.classes)):
            self._rounds = []
        self._drawing = self._draw()
        next(self._drawing, None)  # at once, or a quick hand would never see a prediction

    def _draw(self) -> Iterator[None]:
        """Predict the view from the latest stroke outwards, and send it after each part."""
        if (view := self.view) is None:
            return
        self._warning, page, model, scene = "", self._pages[view.page], self._model(), None
        try:
            scaled = page.scaled
            scene = Segmentation(scaled, model, Store(None)) if model else None
        except InputError as error:
            self._warning = f"No prediction for this image. {error}"
        if model is None or scene is None:
            self._prediction = None
            for layer in ("prediction", "uncertainty"):
                self._send(view.header(layer), None)
            return
        if self._prediction is None or self._prediction.view != view:
            self._prediction = ViewPrediction.from_view(view)
        prediction, scale = self._prediction, self._get_scale(page)
        middle = _middle(view.window, math.ceil(_FARTHEST / scale))
        self._warning = "" if middle == view.window else "Zoom in to see the prediction everywhere"
        for window in sorted(
            split(middle, math.ceil(_PART / scale)), key=lambda w: _distance(w, self._latest)
        ):
            prediction.predict_window(scene, window)
            self._send(view.header("prediction"), views.label_picture(prediction.labels, model.encoding))
            self._send(view.header("uncertainty"), views.uncertainty_picture(prediction.uncertainties))
            yield

    def _suggest(self) -> None:
        if (model := self._model()) is None:
            raise InputError("A suggestion needs a prediction. Paint two classes first.")
        self._send_status("Searching for a suggestion", "busy")
        page, plane, box = self._suggester.pop_target(model)
        self._send({"type": "go", "page": page, "plane": plane, "box": box}, None)


def _middle(window: Window, side: int) -> Window:
    rows, columns = (
        slice(start := span.start + max(span.stop - span.start - side, 0) // 2, min(start + side, span.stop))
        for span in window
    )
    return rows, columns


def _distance(first: Window, second: Window) -> float:
    return math.hypot(*(a.start + a.stop - b.start - b.stop for a, b in zip(first, second, strict=True)))
