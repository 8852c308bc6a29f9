"""The pictures of what is on screen. Each costs by the screen's size, not by the image's."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from pottics_dask.data import VOID, Encoding
from pottics_dask.images import LazyImage, Pixels, ScaledImage, Scaling, Window
from pottics_dask.painting.brush import CELL, cell_window
from pottics_dask.painting.canvas import Canvas

_SCREEN = 4096  # pixels a side of a picture, at most
_OVERVIEW = 2**26  # values that may be read to show a whole image
_DENSE_FRACTION = 0.2  # of a view's pixels
_TRANSLUCENT_ALPHA = 32


@dataclass(frozen=True)
class View:
    """A window of one plane, shown with a pixel for each `step` of the image's."""

    page: int
    plane: int
    window: Window  # it starts at multiples of `step`
    step: int  # a power of two

    @classmethod
    def of(cls, page: int, plane: int, box: Sequence[float], zoom: float, image: LazyImage) -> "View":
        """`box` is left, top, right and bottom. `zoom` is the screen's pixels for each of the image's."""
        step = 2 ** max(0, math.floor(-math.log2(zoom) + 0.25))
        spans = []
        for start, stop, side in zip(box[1::-1], box[:1:-1], image.shape, strict=True):
            first = int(min(max(start, 0), side - 1)) // step * step
            spans.append(slice(first, min(max(math.ceil(stop), first + 1), first + _SCREEN * step, side)))
        return cls(page, plane, (spans[0], spans[1]), step)

    @property
    def shape(self) -> tuple[int, int]:
        height, width = (-(-(span.stop - span.start) // self.step) for span in self.window)
        return height, width

    def header(self, layer: str) -> dict[str, Any]:
        (height, width), top, left = self.shape, self.window[0].start, self.window[1].start
        box = [left, top, left + width * self.step, top + height * self.step]
        return {"type": "layer", "layer": layer, "page": self.page, "plane": self.plane, "box": box}

    def picks(self, part: Window) -> tuple[Window, Window]:
        """The pixels of a part of the window that are shown, and their places in the picture."""
        own, shown = [], []
        for span, outer in zip(part, self.window, strict=True):
            first, stop = (-(-(end - outer.start) // self.step) for end in (span.start, span.stop))
            own.append(slice(outer.start + first * self.step - span.start, None, self.step))
            shown.append(slice(first, stop))
        return (own[0], own[1]), (shown[0], shown[1])


def least_zoom(image: LazyImage) -> float:
    """How far one may zoom out. Without a pyramid, a look at all of a huge image would read all of it."""
    if image.is_small or math.prod(image.levels[-1]) * image.channels <= _OVERVIEW:
        return 0.0
    return image.levels[-1][0] / image.shape[0] / 3


def image_layer(
    view: View, scaled: ScaledImage, channel: int | None, contrast: Sequence[float], stretch: bool = False
) -> tuple[dict[str, Any], bytes]:
    """Return the header and picture of the composite, or of one `channel`.

    `contrast` is the black and white points as fractions of the range of `scaled`, or with `stretch`, of the
    range of the values in the view.
    """
    scaling, image = scaled.scaling, scaled.image
    small = image.shape_at(1 / view.step)
    rows, columns = (
        slice(span.start * n // side, -(-span.stop * n // side))
        for span, n, side in zip(view.window, small, image.shape, strict=True)
    )
    if stretch:
        scaling = _stretch_range(
            scaling, image.pixels((rows, columns), 1 / view.step, view.plane, scaled.places)
        )
    low, high = (np.add(scaling.low, end * np.subtract(scaling.high, scaling.low)) for end in contrast)
    picked = slice(None) if channel is None or channel >= len(low) else slice(channel, channel + 1)
    scaling = replace(scaling, low=tuple(low[picked]), high=tuple(np.maximum(high, low + 1e-9)[picked]))
    if tuple(contrast) != (0, 1):
        scaling = replace(scaling, white=None)  # or a deep picture would keep its top 8 bits
    shown = ScaledImage(image, scaling, scaled.places[picked], scaled.gain)
    picture = Image.fromarray(shown.rgb((rows, columns), 1 / view.step, view.plane))
    down, across = image.shape[0] / small[0], image.shape[1] / small[1]
    box = [columns.start * across, rows.start * down, columns.stop * across, rows.stop * down]
    is_close = math.prod(picture.size) <= 2**19  # where single pixels can be told apart, they are exact
    data = _png(picture) if is_close else _encoded(picture, "JPEG", quality=92, subsampling=0)
    return view.header("image") | {"box": box}, data


def _stretch_range(scaling: Scaling, pixels: Pixels) -> Scaling:
    """Return `scaling` with the 1st and 99th percentiles of `pixels` as its range."""
    step = 1 + max(pixels.values.shape[:2]) // 256
    values = pixels.values[::step, ::step].reshape(-1, scaling.channels).astype(np.float64)
    if pixels.valid is not None and not len(values := values[pixels.valid[::step, ::step].ravel()]):
        return scaling
    axis = None if scaling.is_photo else 0  # the channels of a photo share a range, which keeps its hues
    low, high = (np.broadcast_to(end, scaling.channels) for end in np.percentile(values, [1, 99], axis=axis))
    high = np.where(high > low, high, np.maximum(values.max(0), low + np.subtract(scaling.high, scaling.low)))
    return replace(scaling, low=tuple(low), high=tuple(high), white=None)


def strokes_in(view: View, canvas: Canvas, shape: tuple[int, int]) -> np.ndarray:
    """A pixel shows a stroke that passes anywhere through it, so that thin ones stay visible from afar."""
    labels, (rows, columns) = np.full(view.shape, VOID, np.int16), view.window
    for cell in canvas.painted:
        down, across = cell_window(cell, shape)
        is_near = rows.start - CELL < down.start < rows.stop
        if cell[0] == view.plane and is_near and columns.start - CELL < across.start < columns.stop:
            top, left = down.start - rows.start, across.start - columns.start
            part = canvas.read(cell)[max(-top, 0) : rows.stop - down.start]
            part = part[:, max(-left, 0) : columns.stop - across.start]
            if not part.size:
                continue
            for axis in (0, 1) * (view.step > 1):
                part = np.maximum.reduceat(part, np.arange(0, part.shape[axis], view.step), axis)
            place = labels[max(top, 0) // view.step :, max(left, 0) // view.step :]
            place = place[: part.shape[0], : part.shape[1]]
            np.maximum(place, part, out=place)
    return labels


def is_dense(labels: np.ndarray) -> bool:
    """Return whether `labels` cover so much that they are a mask rather than strokes."""
    return bool((labels > VOID).mean() > _DENSE_FRACTION)


def label_picture(labels: np.ndarray, encoding: Encoding, is_translucent: bool = False) -> bytes:
    """Transparent at VOID."""
    alpha = _TRANSLUCENT_ALPHA if is_translucent else 255
    colours = np.array([(0, 0, 0, 0), *((*colour, alpha) for colour in encoding.colours)], np.uint8)
    if len(colours) > 256:
        return _png(Image.fromarray(colours[labels + 1]))
    return _with_palette((labels + 1).astype(np.uint8), colours)


def draw_outlines(labels: np.ndarray) -> np.ndarray:
    """Return the labels of the pixels that are next to a lower label, and VOID elsewhere."""
    is_edge = np.zeros(labels.shape, bool)
    for values, marks in ((labels, is_edge), (labels.T, is_edge.T)):
        marks[1:] |= values[1:] > values[:-1]
        marks[:-1] |= values[:-1] > values[1:]
    return np.where(is_edge, labels, VOID)


def uncertainty_picture(doubts: np.ndarray) -> bytes:
    """From clear to solid red, in few levels, which pack well. The root brings out slight doubts."""
    colours = np.array([(255, 0, 40, 17 * level) for level in range(16)], np.uint8)
    return _with_palette((np.cbrt(doubts.clip(0, 1)) * 15.9).astype(np.uint8), colours)


def _with_palette(indices: np.ndarray, colours: np.ndarray) -> bytes:
    picture = Image.fromarray(indices)
    picture.putpalette(colours.tobytes(), "RGBA")
    return _png(picture)


def _png(picture: Image.Image) -> bytes:
    return _encoded(picture, "PNG", compress_level=1)


def _encoded(picture: Image.Image, kind: str, **options: Any) -> bytes:
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()
