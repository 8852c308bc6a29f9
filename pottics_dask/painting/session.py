"""What the widget does, without a browser: edits and their history, and what is shown."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pottics_dask.config import Config
from pottics_dask.data import VOID
from pottics_dask.data.dataset import words
from pottics_dask.errors import InputError
from pottics_dask.images import Scaling
from pottics_dask.painting import views
from pottics_dask.painting.brush import Cell, cell_window, covered
from pottics_dask.painting.directory import AnnotationDirectory
from pottics_dask.painting.fingerprints import compute_fingerprints
from pottics_dask.painting.importing import MaskImport
from pottics_dask.painting.learner import Learner, for_classes
from pottics_dask.painting.live import Live, Send
from pottics_dask.painting.pages import Page, Pages, list_images
from pottics_dask.pipeline.model import Learned, Model
from pottics_dask.segmenter import Segmenter

_HISTORY = 200  # edits
_EDITS = ("stroke", "undo", "redo", "reuse")


@dataclass(frozen=True)
class _Edit:
    page: int
    mask: str  # as in Page
    cells: dict[Cell, tuple[np.ndarray, np.ndarray]]  # the flat indices of some pixels, and their labels

    def compute_bounds(self, shape: tuple[int, int]) -> tuple[int, list[int]]:
        """Return the first plane, and the left, top, right and bottom of the pixels in it."""
        plane, corners = min(self.cells)[0], []
        for cell, (indices, _) in self.cells.items():
            rows, columns = cell_window(cell, shape)
            y, x = np.divmod(indices, columns.stop - columns.start)
            if cell[0] == plane:
                corners += [(columns.start + end(x), rows.start + end(y)) for end in (np.min, np.max)]
        return plane, [*np.min(corners, 0).tolist(), *(np.max(corners, 0) + 1).tolist()]


class Session:
    """It takes `paint`'s arguments. The browser's messages go to `handle`, and the answers to `send`.

    If the constructor raises, the labels directory is unchanged, and an open widget can still save there.
    """

    def __init__(
        self,
        images: Any,
        labels: str | os.PathLike[str],
        classes: Sequence[str] = (),
        *,
        model: Segmenter | str | os.PathLike[str] | None = None,
        scale: float | None = None,
        channels: Any = "",
        axes: str | None = None,
        join: Any = None,
    ) -> None:
        self._start = start = _starting_model(model)
        if start and channels:
            raise InputError("A model keeps the channels that it was trained on. Leave out channels=.")
        pixels = start.learned.pixels if start else None
        scale = scale or (pixels.scale if pixels else 1.0)
        channels = start.config.channels if start else channels
        self.config = Config(pixel_network="always", scale=scale, channels=channels).checked()
        self.directory = directory = AnnotationDirectory(labels)
        scaling = start.encoding.scaling if start else None
        assert scaling is None or isinstance(scaling, Scaling)
        dataset = list_images(images, directory.path, axes, join, scaling.names if scaling else ())
        self.pages = pages = Pages(dataset, directory, self.config.channels, scaling)
        mask_import, table = MaskImport.from_pages(pages), directory.classes
        if start:
            table.merge_encoding(start.encoding)
        if mask_import:
            table.merge_encoding(mask_import.encoding)
        table.add_missing(words(classes))
        if not table.encoding.classes:
            table.add_classes(["object", "background"])
        network = None
        if start and pixels:
            class_indices = list(map(table.find_index, start.encoding.names))
            network = for_classes(pixels, class_indices, len(table.encoding.classes))
        with directory.acquire():
            if mask_import:
                mask_import.copy_masks(pages, table)
            pixel_size = pixels.pixel_size if pixels else pages.pixel_size
            directory.save()
        self._learner = Learner(pages.scaling.current.channels, scale, pixel_size, network)
        self.send: Send = lambda message, data: None
        self.live = live = Live(pages, self._learner, self._model, lambda *parts: self.send(*parts))
        self._undo, self._redo = deque[_Edit](maxlen=_HISTORY), deque[_Edit]()
        self._lock = threading.Lock()  # a kernel may take messages on several threads
        self._last_stroke: Any = None
        self._save_error = ""  # of the last edit. It is shown until an edit succeeds
        self._page_index = 0
        self._shown_page: Page | None = None
        pages.on_mask_changed = lambda index: live.load([index])
        live.load(list(pages.matcher.masks))

    @property
    def model(self) -> Segmenter:
        self.live.wait()
        if (model := self._model()) is None:
            raise InputError("There is no model yet. Paint strokes of at least two classes.")
        fingerprints = compute_fingerprints(self.pages, self._learner.trained_keys.copy(), model)
        fingerprints.update(self._start.learned.images.tolist() if self._start else ())
        learned = replace(model.learned, images=np.array(sorted(fingerprints), np.uint64))
        segmenter = Segmenter(**vars(self.config))
        segmenter.model_ = replace(model, learned=learned)
        return segmenter

    def _model(self) -> Model | None:
        encoding = replace(self.pages.encoding, scaling=self.pages.scaling.current)
        classes = len(encoding.classes)
        learned = Learned(
            pixels=self._learner.pixels(classes),
            validation="a score on strokes would flatter",
            confusion=np.zeros((classes, classes + 1), np.int64),
        )
        return Model(self.config, encoding, learned) if learned.pixels else None

    def handle(self, message: dict[str, Any]) -> None:
        """Carry out a request, and reply with the state. A user's mistake or a full disk is its `error`."""
        actions: dict[str, Any] = {
            "open": self.open,
            "look": self.look,
            "stroke": self.stroke,
            "undo": self.undo,
            "redo": self.redo,
            "reuse": self.reuse_strokes,
            "add": self.add_class,
            "rename": self.directory.classes.rename_class,
            "suggest": self.live.suggest,
            "ping": lambda: None,
        }
        arguments, error, result = dict(message), "", None
        request_type, request_id = arguments.pop("type"), arguments.pop("request", None)
        with self._lock:
            try:
                result = actions[request_type](**arguments)
            except Exception as cause:
                is_disk_error = isinstance(cause, OSError) and request_type not in ("open", "look")
                error = "Not saved: " * is_disk_error + (str(cause) or type(cause).__name__)
                if not isinstance(cause, InputError | OSError):
                    raise
            finally:
                if request_type in _EDITS:
                    self._save_error = error
                reply = {"request": request_id, "result": result, "failed": bool(error)}
                self.send(self._get_state(error) | reply, None)

    def _get_state(self, error: str) -> dict[str, Any]:
        encoding, access_error = self.pages.encoding, self.directory.access_error
        pairs = zip(encoding.names, encoding.colours, strict=True)
        return {
            "type": "state",
            "classes": [{"name": name, "colour": f"#{bytes(colour).hex()}"} for name, colour in pairs],
            "undo": bool(self._undo),
            "redo": bool(self._redo),
            "readOnly": bool(access_error),
            "error": error or self._save_error or access_error,
        }

    def add_class(self, name: str) -> int:
        """Add a class, and return its index."""
        self.directory.classes.add_classes([name])
        return len(self.pages.encoding.classes) - 1

    def open(self, page: int | None = None) -> None:
        """Describe an image; by default the one last shown, for a browser that has just loaded."""
        if page is None:
            self.send({"type": "pages", "names": [sample.name for sample in self.pages.images]}, None)
        self._page_index = self._page_index if page is None else page
        header: dict[str, Any] = {"type": "page", "page": self._page_index}
        try:
            self._shown_page = self.pages.refresh_page(self._page_index)
            image, scaling = self._shown_page.image, self._shown_page.displayed.scaling
            header |= {"shape": image.shape, "planes": image.planes, "leastZoom": views.least_zoom(image)}
            header["channels"] = list(scaling.names) or [f"Channel {index + 1}" for index in scaling.places]
        finally:
            self.send(header, None)

    def look(
        self,
        page: int,
        plane: int,
        box: Sequence[float],
        zoom: float,
        channel: int | None = None,
        contrast: Sequence[float] = (0, 1),
        stretch: bool = False,
    ) -> None:
        """Show a part of an image; see `View.of` and `image_layer`."""
        previous, current = self._shown_page, self.pages.refresh_page(page)
        self._shown_page = current
        if previous and previous.index == page and previous.mask != current.mask:
            self.open(page)  # the file has other content now, so the browser starts again
            return
        view = views.View.of(page, plane, box, zoom, current.image)
        self.send(*views.image_layer(view, current.displayed, channel, contrast, stretch))
        self.live.show(view)
        self._show_strokes()

    def stroke(
        self,
        page: int,
        plane: int,
        points: Sequence[Sequence[float]],
        size: int,
        label: int | str,
        key: Any = None,
    ) -> None:
        """Paint a class, or erase with VOID. The browser knows by `key` that the stroke is saved.

        `label` is a class index, or the name of a class whose addition the browser has not seen confirmed.
        """
        class_index = self.directory.classes.find_index(label) if isinstance(label, str) else label
        if class_index is None or not VOID <= class_index < len(self.pages.encoding.classes):
            raise InputError(f"Not saved: there is no class {label!r}.")
        target = self.pages[page]
        cells = {
            cell: (np.flatnonzero(mask).astype(np.int32), np.array([class_index], np.int16))
            for cell, mask in covered(points, size, target.image.shape, plane).items()
        }
        self._add_edit(_Edit(page, target.mask, cells), removes=class_index == VOID)
        self._last_stroke = key
        self._show_strokes()

    def reuse_strokes(self, page: int) -> None:
        """Copy the strokes of `Pages.open_related_mask` to an image, as one edit."""
        target = self.pages[page]
        if related := self.pages.open_related_mask(target):
            mask, canvas = related
            cells = {}
            for cell in canvas.painted:
                labels = canvas.read(cell).ravel()
                cells[cell] = np.flatnonzero(labels > VOID).astype(np.int32), labels[labels > VOID]
            self._add_edit(_Edit(page, target.mask, cells), removes=False)
            self.pages.detach_mask(mask)
        self._show_strokes()

    def undo(self) -> None:
        self._move_edit(self._undo, self._redo)

    def redo(self) -> None:
        self._move_edit(self._redo, self._undo)

    def _add_edit(self, edit: _Edit, removes: bool) -> None:
        if inverse := self._apply(edit, removes):
            self._undo.append(inverse)
            self._redo.clear()

    def _move_edit(self, source: deque[_Edit], target: deque[_Edit]) -> None:
        if not source:
            return
        inverse = self._apply(source[-1], removes=True)
        source.pop()
        if inverse:
            target.append(inverse)
            plane, box = inverse.compute_bounds(self.pages[inverse.page].image.shape)
            self.send({"type": "go", "page": inverse.page, "plane": plane, "box": box, "reveal": True}, None)
            self._show_strokes()

    def _apply(self, edit: _Edit, removes: bool) -> _Edit | None:
        """Save an edit, and return its inverse. None if it changes nothing, or its image was replaced."""
        page, changed, inverse = self.pages[edit.page], {}, {}
        if page.mask != edit.mask:
            return None
        page.canvas.refresh()
        for cell, (indices, labels) in edit.cells.items():
            values = page.canvas.read(cell)
            if ((previous := values.flat[indices]) != labels).any():
                values.flat[indices] = labels
                changed[cell], inverse[cell] = values, (indices, previous)
        if not changed:
            return None
        self.pages.write(page, changed)
        self.live.learn(edit.page, changed, removes)
        return replace(edit, cells=inverse)

    def _show_strokes(self) -> None:
        """Send the strokes in view. A dense mask is translucent and outlined, so that the image shows."""
        if view := self.live.view:
            page, encoding = self.pages[view.page], self.pages.encoding
            labels = views.strokes_in(view, page.canvas, page.image.shape)
            is_dense, related = views.is_dense(labels), self.pages.open_related_mask(page)
            outlines = views.label_picture(views.draw_outlines(labels), encoding) if is_dense else None
            self.send(view.header("outlines"), outlines)
            header = view.header("strokes") | {"saved": self._last_stroke, "related": related and related[0]}
            self.send(header, views.label_picture(labels, encoding, is_dense))


def _starting_model(given: Segmenter | str | os.PathLike[str] | None) -> Model | None:
    if given is None:
        return None
    model = (given if isinstance(given, Segmenter) else Segmenter.load(given))._model
    if model.learned.pixels is None:
        raise InputError(
            "The model has no pixel network to start from. Train it with --pixel-network always."
        )
    return model
