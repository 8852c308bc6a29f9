"""The notebook's end of the widget. Everything travels as messages over the kernel's own connection."""

from pathlib import Path
from typing import Any

import anywidget

from pottics_dask.painting.session import Session
from pottics_dask.segmenter import Segmenter


class Painter(anywidget.AnyWidget):
    """What `paint` returns."""

    _esm = Path(__file__).with_name("widget.js").read_text("utf-8")
    _css = Path(__file__).with_name("widget.css").read_text("utf-8")

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        session.send = self._send_to_browser
        self.on_msg(lambda _widget, message, _buffers: session.handle(message))

    @property
    def model(self) -> Segmenter:
        """The model whose prediction is shown, once that has stopped improving. Later strokes leave it be."""
        return self._session.model

    def _send_to_browser(self, message: dict[str, Any], data: bytes | None) -> None:
        self.send(message, None if data is None else [data])
