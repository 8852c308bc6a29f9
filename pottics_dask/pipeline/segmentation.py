"""An image of any size under a model. `predict(array)` and a task on a cluster both go through here."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pottics_dask.data import VOID
from pottics_dask.errors import InputError
from pottics_dask.images import Scaling, Window, open_scaled
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.held import holding
from pottics_dask.images.limits import require_fits
from pottics_dask.images.photos import resample
from pottics_dask.images.scaled import ScaledImage
from pottics_dask.images.windows import cells, shape_of, split, whole, widened, within
from pottics_dask.io.source import Source
from pottics_dask.network import likeliest
from pottics_dask.pipeline.frame import Frame
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import OutsideInputs
from pottics_dask.pipeline.pixel_scores import pixel_scores, reach
from pottics_dask.pipeline.quality_recorder import BlockSampler, QualityRecorder
from pottics_dask.pipeline.scales import Scales
from pottics_dask.pipeline.uniform_blocks import is_uniform
from pottics_dask.store import Store

_BLOCK = 3072  # pixels along a side, of which margins and partly used tiles are a small share
_PART = _BLOCK // 2  # of the network's pixels along a side of what may be blank
_BLOCK_BYTES = 2**27  # of a block's input, or of its probabilities
_PIECE = 2**20  # probabilities that are looked up at once


class Piece(NamedTuple):
    """A part of the result, at full size."""

    window: Window
    labels: np.ndarray  # (h, w) int16 class indices, or VOID
    probabilities: np.ndarray | None  # (h, w, classes) float32, 0 at nodata; None unless asked for
    has_nodata: bool = False

    def looked_up(self, values: np.ndarray) -> np.ndarray:
        """`values[labels]`, or just the one value of a blank piece."""
        return values.take(self.labels if any(self.labels.strides) else self.labels[0, 0])

    @property
    def confidence(self) -> np.ndarray:
        """The highest probability, from 0 to 255."""
        assert self.probabilities is not None
        highest = functools.reduce(np.maximum, np.moveaxis(self.probabilities, 2, 0))
        return np.rint(255 * highest).astype(np.uint8)


class _Request(NamedTuple):
    """What `Segmentation.pieces` computes for one block."""

    scaled: ScaledImage | Format1Image  # with the block's inputs cached
    method: str
    plane: int
    probabilities: bool
    sampler: BlockSampler | None


class Segmentation(Frame):
    """Labels and probabilities of any window and plane, for which only that window's surroundings are read.

    As a `Frame` it is the whole image shrunk to the working size, which is how training and `explain` see it.

    Parameters
    ----------
    image : anything that `open_image` takes, or another Segmentation's `scaled`
        Opening samples a large image, so open it once and send `scaled` to the tasks.
    scale : float, optional
        The scale to work at, in place of the one that the model and the pixel sizes give.
    """

    def __init__(
        self,
        image: Any,
        model: Model,
        store: Store,
        given: OutsideInputs | None = None,
        scale: float | None = None,
    ) -> None:
        super().__init__(_opened(image, model), model, store, given)
        self.scales = Scales.of(model, self.scaled.image, scale)
        self._held: ScaledImage | None = None  # with the last block in memory
        self._last: tuple[Any, Frame] | None = None
        if isinstance(self.given.unaries, Source) or self.given.proposals:
            if scale or self.scaled.image.planes > 1:
                raise InputError(
                    f"{self.scaled.image.source}: outside unaries and proposals are for a whole, flat image. "
                    "Give no stack and no --scale."
                )
            self.scales = Scales(self.scales.network, None)

    def labels(self, method: str, window: Window | None = None, plane: int = 0) -> np.ndarray:
        """Class indices at full size, int16 (h, w), and VOID at nodata."""
        window = self._checked(window)
        labels = np.empty(shape_of(window), np.int16)
        for piece in self.pieces(method, window, plane):
            labels[within(piece.window, window)] = piece.labels
        return labels

    def probabilities(self, method: str, window: Window | None = None, plane: int = 0) -> np.ndarray:
        """float32 (h, w, classes), and 0 at nodata."""
        window = self._checked(window)
        found = np.empty((*shape_of(window), len(self.model.encoding.names)), np.float32)
        for piece in self.pieces(method, window, plane, probabilities=True):
            found[within(piece.window, window)] = piece.probabilities
        return found

    def working_labels(self, method: str) -> np.ndarray:
        """Class indices at the working size, for pictures."""
        if self.model.uses_network(method) or self.scales.frames:
            return resample(self.labels(method), self.shape)
        decision = self.decide(method)
        return decision.labels[decision.regions]

    def picture(self, window: Window, plane: int = 0) -> np.ndarray:
        """The RGB composite of a window. That of the last piece is not read again."""
        return (self._held or self.scaled).rgb(window, 1, plane)

    def block_shape(self, method: str, probabilities: bool = False) -> tuple[int, int]:
        """The size of a task's window: whole frames, in bounded memory, and with little work on margins."""
        image, frames = self.scaled.image, self.scales.frames
        if self.model.uses_regions(method) and not frames:
            return image.shape
        depth = max(image.channels * image.dtype.itemsize, 2 * len(self.model.encoding.names) * probabilities)
        scale = self.scales.network if self.model.uses_network(method) else None
        side = min(_BLOCK / max(scale or 1, 0.5), math.isqrt(_BLOCK_BYTES // depth))
        step = frames.step if frames and self.model.uses_regions(method) else (512, 512)
        height, width = (
            min(n * max(1, int(side / n)), full) for n, full in zip(step, image.shape, strict=True)
        )
        return height, width

    def windows(self, method: str, window: Window | None = None) -> list[Window]:
        """The blocks of a plane, or their parts within `window`. Each is a good size for one task."""
        return cells(window or whole(self.scaled.image.shape), self.block_shape(method))

    def surroundings(self, method: str, window: Window) -> Window:
        """All that is read for a window."""
        shape, frames = self.scaled.image.shape, self.scales.frames
        seen = [widened(window, shape, reach(self.scales.network or 1))] * self.model.uses_network(method)
        if self.model.uses_regions(method):
            seen.append(frames.around(window) if frames else whole(shape))
        rows, columns = (
            slice(min(part.start for part in parts), max(part.stop for part in parts))
            for parts in zip(*seen, strict=True)
        )
        return rows, columns

    def create_recorder(self, *, is_fitting: bool = False) -> QualityRecorder:
        """Return a recorder to pass to `pieces`."""
        image, frames = self.scaled.image, self.scales.frames
        region_scale = frames.working[0] / frames.size[0] if frames else max(self.shape) / max(image.shape)
        scale = self.scales.network or region_scale
        return QualityRecorder(self.model, image.shape, image.planes, scale, is_fitting)

    def pieces(
        self,
        method: str,
        window: Window | None = None,
        plane: int = 0,
        *,
        probabilities: bool = False,
        recorder: QualityRecorder | None = None,
    ) -> Iterator[Piece]:
        """Pieces that cover a window of any size, in bounded memory."""
        image = self.scaled.image
        window, most = window or whole(image.shape), self.block_shape(method)
        is_one = all(side <= limit for side, limit in zip(shape_of(window), most, strict=True))
        for block in [window] if is_one else cells(window, most):
            scaled, seen = self.scaled, self.surroundings(method, block)
            is_all = image.planes == 1 and seen == whole(image.shape)
            if not is_all and isinstance(scaled, ScaledImage):
                scaled = self._held = dataclasses.replace(scaled, image=holding(image, seen, plane))
            valid = scaled.valid(None if is_all and block == seen else block, 1, plane)
            if valid is not None and not valid.any():
                nothing = np.zeros(len(self.model.encoding.names), np.float32) if probabilities else None
                yield _filled(block, np.int16(VOID), nothing)._replace(has_nodata=True)
                continue
            sampler = BlockSampler(recorder, block, plane) if recorder else None
            request = _Request(scaled, method, plane, probabilities, sampler)
            for piece in self._block_pieces(request, block):
                if valid is not None:
                    piece = _with_nodata(piece, valid[within(piece.window, block)])
                if sampler:
                    sampler.add_labels(piece.window, piece.labels)
                yield piece
            if sampler:
                sampler.finish()

    def _block_pieces(self, request: _Request, block: Window) -> Iterator[Piece]:
        """The network alone skips uniform parts of a block. If there are none, one pass saves margins."""
        if not self.model.uses_network(request.method):
            yield from self._region_pieces(request, block)
            return
        scaled, scale = request.scaled, self.scales.network
        assert isinstance(scaled, ScaledImage) and scale  # models of format 1 have no network
        parts = [] if self.model.uses_regions(request.method) else split(block, int(_PART / scale))
        are_uniform = [is_uniform(scaled, part, scale, request.plane) for part in parts]
        if not any(are_uniform):
            yield from self._network_pieces(request, block)
            return
        for part, is_part_uniform in zip(parts, are_uniform, strict=True):
            if is_part_uniform:
                yield self._create_uniform_piece(request, part)
            else:
                yield from self._network_pieces(request, part)

    def _create_uniform_piece(self, request: _Request, window: Window) -> Piece:
        """Return the piece of a uniform `window`, from the prediction of its first pixel."""
        rows, columns = (slice(span.start, span.start + 1) for span in window)
        (pixel,) = self._network_pieces(request._replace(probabilities=True, sampler=None), (rows, columns))
        assert pixel.probabilities is not None
        if request.sampler:
            request.sampler.add_confidences(window, pixel.probabilities.max(2), window)
        return _filled(
            window, pixel.labels[0, 0], pixel.probabilities[0, 0] if request.probabilities else None
        )

    def _checked(self, window: Window | None) -> Window:
        image = self.scaled.image
        parts = zip(window or np.s_[:, :], image.shape, strict=True)
        rows, columns = (slice(*part.indices(side)[:2]) for part, side in parts)
        require_fits(image.source, shape_of((rows, columns)))
        return rows, columns

    def _region_pieces(self, request: _Request, block: Window) -> Iterator[Piece]:
        scaled, method, plane, probabilities, sampler = request
        for cell, frame_window, frame in self._frames(scaled, block, plane):
            inner = within(cell, frame_window)
            if sampler:
                _sample_frame(sampler, frame, frame_window, cell, method)
            if not probabilities:
                yield Piece(cell, frame.region_labels(method)[inner], None)
                continue
            labels, (table, rows) = frame.region_labels(method)[inner], frame.posteriors(method)
            for band in cells(cell, (1 + _PIECE // (labels.shape[1] * table.shape[1]), cell[1].stop)):
                part = within(band, cell)
                yield Piece(band, labels[part], table.take(rows[inner][part], axis=0))

    def _network_pieces(self, request: _Request, block: Window) -> Iterator[Piece]:
        scaled, method, plane, probabilities, sampler = request
        pixels, scale = self.model.learned.pixels, self.scales.network
        assert isinstance(scaled, ScaledImage) and pixels is not None and scale is not None
        if is_joined := self.model.uses_regions(method):
            tables, rows = (
                [np.zeros((0, len(pixels.blend.bias)), np.float32)],
                np.empty(shape_of(block), np.int32),
            )
            for cell, frame_window, frame in self._frames(scaled, block, plane):
                inner, (posteriors, own) = within(cell, frame_window), frame.posteriors("crf")
                np.add(own[inner], sum(map(len, tables)), out=rows[within(cell, block)])
                tables.append(pixels.blend.crf_scores(posteriors))
            table = np.concatenate(tables)
        network = dataclasses.replace(pixels.network, offsets=pixels.network.offsets + pixels.blend.bias)
        on_inputs = sampler.add_inputs if sampler and sampler.needs_inputs else None
        for window, scores in pixel_scores(network, scaled, scale, pixels.views, block, plane, on_inputs):
            if is_joined:
                scores += table.take(rows[within(window, block)], axis=0)
            if sampler:
                sampler.add_scores(window, scores, pixels.blend.sharpness)
            yield Piece(
                window, likeliest(scores), pixels.blend.probabilities(scores) if probabilities else None
            )

    def _frames(
        self, scaled: ScaledImage | Format1Image, block: Window, plane: int
    ) -> Iterator[tuple[Window, Window, Frame]]:
        """Yield each cell of a block, the window of its frame, and that frame."""
        frames, image = self.scales.frames, self.scaled.image
        if not frames and image.planes == 1:
            yield block, whole(image.shape), self
            return
        for cell in cells(block, frames.step if frames else image.shape):
            seen = frames.around(cell) if frames else whole(image.shape)
            if self._last is None or self._last[0] != (seen, plane):
                self._last = (seen, plane), self._get_frame(scaled.rgb(seen, 1, plane))
            yield cell, seen, self._last[1]

    def _get_frame(self, composite: np.ndarray) -> Frame:
        """Return the frame of an RGB `composite`. Equal consecutive frames, such as blank ones, share it."""
        if self._last and np.array_equal(self._last[1].full, composite):
            return self._last[1]
        # The records of a slide's thousands of frames would fill the store.
        frame = Frame(self.scaled, self.model, Store(None), self.given)
        frame.shape = self.scales.frames.working if self.scales.frames else self.shape
        frame.full, frame.statistics = composite, self.statistics
        return frame


def _sample_frame(
    sampler: BlockSampler, frame: Frame, frame_window: Window, cell: Window, method: str
) -> None:
    decision = frame.decide(method)
    sampler.add_confidences(cell, decision.posteriors.max(1)[decision.regions[::2, ::2]], frame_window)
    # The reference of a model with a network describes the network's inputs, not the composite.
    if sampler.needs_inputs and not frame.model.learned.pixels:
        origin, scale = (
            (frame_window[0].start, frame_window[1].start),
            max(frame.shape) / max(shape_of(frame_window)),
        )
        sampler.add_inputs(frame.image * np.float32(1 / 48), origin, scale, cell)


def _opened(image: Any, model: Model) -> ScaledImage | Format1Image:
    if isinstance(image, ScaledImage | Format1Image):
        return image
    if isinstance(scaling := model.encoding.scaling, Scaling):
        return open_scaled(image, scaling)
    scaled = Format1Image.open(image, scaling)
    require_fits(scaled.image.source, scaled.image.shape)  # it scales each plane as a whole
    return scaled


def _filled(window: Window, label: np.int16, probabilities: np.ndarray | None) -> Piece:
    shape = shape_of(window)
    spread = None if probabilities is None else np.broadcast_to(probabilities, (*shape, len(probabilities)))
    return Piece(window, np.broadcast_to(label, shape), spread)


def _with_nodata(piece: Piece, valid: np.ndarray) -> Piece:
    probabilities = None if piece.probabilities is None else piece.probabilities * valid[..., None]
    return Piece(piece.window, np.where(valid, piece.labels, np.int16(VOID)), probabilities, True)
