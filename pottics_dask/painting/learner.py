"""Keeps the pixel network in step with the strokes, in short rounds of training."""

import math
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter

from pottics_dask import network
from pottics_dask.data import VOID
from pottics_dask.images import ScaledImage, Window
from pottics_dask.images.photos import resample_labels
from pottics_dask.images.windows import shape_of, widened, within
from pottics_dask.network import Network, Tile
from pottics_dask.painting.brush import Cell
from pottics_dask.pipeline.pixel_scores import read_inputs
from pottics_dask.pipeline.training.pixels import STROKE_LESSON
from pottics_dask.unaries.pixel import Blend, PixelModel

TileKey = tuple[int, Cell]  # an image index and a cell

ROUNDS = (48, 192, 320, 320, 320)  # steps. The prediction is shown after each
_VALUES = 2**27  # of all tiles
_MARGIN = 40  # pixels of the image that a tile has around its labels
_SAMPLE = 384  # pixels a side
_USUAL_GAP = 8.0  # between the two best log probabilities of the median pixel, at most
_GENTLE = 0.3  # of the learning rate, for a model that was trained before
_ANCHOR_STEP, _ANCHOR_GAP = 6, 32  # pixels between a model's own labels, and from those to a stroke


class Learner:
    """`start` is a trained network, or None to begin with random weights."""

    def __init__(self, channels: int, scale: float, pixel_size: float, start: Network | None) -> None:
        self._channels, self._start, self._network = channels, start, start
        self.scale, self.pixel_size = scale, pixel_size
        self._tiles: dict[TileKey, Tile] = {}
        self.trained_keys: set[TileKey] = set()  # of the tiles that the network has trained on
        self._seed, self._sharpness = 0, 1.0
        self._sample = np.zeros(0)  # some inputs of the latest tile

    @property
    def is_full(self) -> bool:
        return sum(tile.inputs.size for tile in self._tiles.values()) > _VALUES

    def pixels(self, classes: int) -> PixelModel | None:
        if self._network is None:
            return None
        plain = Blend(np.zeros(classes, np.float32), sharpness=self._sharpness)
        return PixelModel(_with_classes(self._network, classes), self.scale, 1, self.pixel_size, plain)

    def forget(self) -> None:
        """Start afresh. Training on would keep much of what a removed stroke had taught."""
        self._network, self._sharpness = self._start, 1.0
        self.trained_keys = set()

    def clear(self) -> None:
        """Drop the network and all tiles, whose inputs are invalid after a change of the scaling."""
        self.forget()
        self._tiles.clear()

    def drop_pages(self, indices: set[int]) -> None:
        """Drop the tiles of these images, and the network if it has trained on any."""
        self._tiles = {key: tile for key, tile in self._tiles.items() if key[0] not in indices}
        if any(key[0] in indices for key in self.trained_keys):
            self.forget()

    def study(
        self, key: TileKey, image: ScaledImage, scale: float, window: Window, labels: np.ndarray
    ) -> None:
        """Take the labels of a window in place of the earlier ones under `key`. The oldest make room."""
        self._tiles.pop(key, None)
        shape = image.image.shape_at(scale)
        rows, columns = (
            slice(min(round(span.start * scale), n - 1), min(math.ceil(span.stop * scale), n))
            for span, n in zip(window, shape, strict=True)
        )
        labels = resample_labels(labels, shape_of((rows, columns)))
        if labels.max() == VOID:
            return
        wide = widened((rows, columns), shape, _MARGIN)
        inputs, valid = read_inputs(image, wide, scale, key[1][0])
        padded = np.full(inputs.shape[:2], VOID, np.int16)
        padded[within((rows, columns), wide)] = labels
        if self._start is not None:
            padded = _anchored(padded, network.likeliest(network.class_scores(self._start, inputs)))
        if valid is not None:
            padded[~valid] = VOID
        if padded.max() > VOID:
            while self.is_full:
                del self._tiles[next(iter(self._tiles))]
            self._tiles[key] = Tile.of(inputs, padded)
            self._sample = inputs[:_SAMPLE, :_SAMPLE]

    def train(self, steps: int, classes: int) -> bool:
        """False if there is too little to learn from."""
        tiles = list(self._tiles.values())
        painted = {code for tile in tiles for code in np.unique(tile.counts[1]).tolist()}
        if len(painted) < (2 if self._start is None else 1):
            self.forget()
            return False
        before = self._network or network.first_network(tiles, self._channels, classes, 0)
        rates = network.learning_rates(steps) * (1 if self._start is None else _GENTLE)
        self._seed += 1
        self.trained_keys.update(self._tiles)
        self._network = network.train(
            _with_classes(before, classes), tiles, self._channels, STROKE_LESSON, rates, True, [self._seed]
        )
        # Strokes are soon learned by heart. The scores then grow without bound, and no pixel looks uncertain.
        ranked = np.sort(network.class_scores(self._network, self._sample)[::4, ::4])
        self._sharpness = _USUAL_GAP / max(float(np.median(ranked[..., -1] - ranked[..., -2])), _USUAL_GAP)
        return True


def for_classes(pixels: PixelModel, places: list[int | None], classes: int) -> Network:
    """A model's network, with its bias built in, and with its own classes at `places` among `classes`."""
    biased = replace(pixels.network, offsets=pixels.network.offsets + pixels.blend.bias)
    wider = _with_classes(biased, len(places) + 1)
    order = [places.index(at) if at in places else -1 for at in range(classes)]
    return wider.with_weights([*wider.weights[:-2], wider.head[order], wider.offsets[order]])


def _with_classes(old: Network, classes: int) -> Network:
    """A new class scores just under the mean of the others, so it wins nowhere until it is painted."""
    if not (more := classes - len(old.head)):
        return old
    head = np.vstack([old.head, np.tile(old.head.mean(0), (more, 1))])
    return old.with_weights(
        [*old.weights[:-2], head, np.append(old.offsets, [old.offsets.mean() - 2] * more)]
    )


def _anchored(strokes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Strokes, and a sparse grid of the starting model's labels away from them, lest it forget the rest."""
    anchors = np.zeros(strokes.shape, bool)
    anchors[::_ANCHOR_STEP, ::_ANCHOR_STEP] = True
    return np.where(anchors & (maximum_filter(strokes, 2 * _ANCHOR_GAP + 1) == VOID), predicted, strokes)
