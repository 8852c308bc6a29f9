"""The network's weights, and the passes through its layers.

Level 0 has the input's pixels, and each further level half as many a side. On the way down, a level pools
the one above and convolves. On the way up, it adds the enlarged level below to its own map and convolves.
A linear *head* turns the last map into class scores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from pottics_dask.network import layers
from pottics_dask.network.layers import BLOCK, aligned, new_map

WIDTHS = (16, 32, 32, 48, 64)  # channels of each level
LEVELS = len(WIDTHS)
STRIDE = 2 ** (LEVELS - 1)  # the pooling grid repeats after so many pixels
REACH = 4 * STRIDE  # the scores of a cell of that grid depend on no input farther from it
_NO_BIAS = np.zeros(max(WIDTHS), np.float32)


@dataclass(frozen=True)
class Layer:
    filters: np.ndarray  # (output blocks, input channels, 3, 3, 16)
    bias: np.ndarray  # (output channels,)

    def apply(self, source: np.ndarray, out: np.ndarray) -> None:
        layers.convolve(source, self.filters, self.bias, out, out)

    def transposed(self) -> np.ndarray:
        """The filters that carry errors from its outputs back to its inputs."""
        blocks = self.filters.reshape(len(self.filters), -1, BLOCK, 3, 3, BLOCK)[:, :, :, ::-1, ::-1]
        turned = aligned_copy(blocks.transpose(1, 0, 5, 3, 4, 2))
        return turned.reshape(len(turned), -1, 3, 3, BLOCK)


@dataclass(frozen=True)
class Network:
    gains: Annotated[np.ndarray, "inputs"]  # that bring the inputs to a like spread; they are not trained
    down: tuple[Layer, ...]
    up: tuple[Layer, ...]
    head: Annotated[np.ndarray, "classes", BLOCK]
    offsets: Annotated[np.ndarray, "classes"]

    def __post_init__(self) -> None:
        found = [(layer.filters.shape, layer.bias.shape) for layer in (*self.down, *self.up)]
        wanted = [((b // BLOCK, a, 3, 3, BLOCK), (b,)) for a, b, _ in _layer_sizes(len(self.gains))]
        if found != wanted or len(self.down) != LEVELS:
            raise ValueError(f"the pixel network's layers have the shapes {found}")

    @classmethod
    def random(cls, gains: np.ndarray, classes: int, rng: np.random.Generator) -> Self:
        """He's initialisation."""
        made = [
            Layer(rng.normal(0, (2 / (9 * a)) ** 0.5, (b // BLOCK, a, 3, 3, BLOCK)), np.zeros(b))
            for a, b, _ in _layer_sizes(len(gains))
        ]
        head = rng.normal(0, 0.05, (classes, BLOCK))
        draft = cls(
            gains.astype(np.float32), tuple(made[:LEVELS]), tuple(made[LEVELS:]), head, np.zeros(classes)
        )
        return draft.with_weights(draft.weights)

    @property
    def weights(self) -> list[np.ndarray]:
        """All the arrays that are trained."""
        pairs = [(layer.filters, layer.bias) for layer in (*self.down, *self.up)]
        return [*(array for pair in pairs for array in pair), self.head, self.offsets]

    def with_weights(self, weights: Sequence[np.ndarray]) -> Self:
        """A network with copies of these, which are ordered as `weights` is."""
        *rest, head, offsets = map(aligned_copy, weights)
        made = tuple(map(Layer, rest[::2], rest[1::2]))
        return replace(self, down=made[:LEVELS], up=made[LEVELS:], head=head, offsets=offsets)

    @classmethod
    def mean(cls, networks: Sequence[Self]) -> Self:
        each = zip(*(network.weights for network in networks), strict=True)
        return networks[0].with_weights([np.mean(arrays, axis=0) for arrays in each])

    def turned(self, quarters: int) -> Self:
        """The network that scores an image as this one would if the image were turned."""
        return self.with_weights([np.rot90(w, quarters, (2, 3)) if w.ndim == 5 else w for w in self.weights])

    def transposed(self) -> list[np.ndarray]:
        """For `Passes.backward`. No errors go back through the first layer."""
        return [layer.transposed() for layer in (*self.down[1:], *self.up)]

    @property
    def operations(self) -> float:
        """Multiplications and additions for each pixel of a forward pass."""
        convolving = sum(18 * a * b / 4**level for a, b, level in _layer_sizes(len(self.gains)))
        return convolving + 2 * self.head.size


def _layer_sizes(inputs: int) -> Iterator[tuple[int, int, int]]:
    """The input channels, output channels and level of the layers down, and then of those up."""
    yield from zip((inputs, *WIDTHS), WIDTHS, range(LEVELS), strict=False)
    yield from zip(WIDTHS, (BLOCK, *WIDTHS), range(LEVELS), strict=False)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned(array.shape)
    copy[...] = array
    return copy


class Passes:
    """The maps of a forward and a backward pass over one crop, whose side is a multiple of `STRIDE`."""

    def __init__(self, inputs: int, side: int) -> None:
        def maps(widths: Sequence[int]) -> list[np.ndarray]:
            return [new_map(widths[level], side >> level, side >> level) for level in range(LEVELS)]

        narrow = (BLOCK, *WIDTHS)
        self.pooled, self.up = maps((inputs, *WIDTHS)), maps(narrow)
        self.down, self.summed = maps(WIDTHS), maps(WIDTHS)
        self._down_errors, self._up_errors, self._pooled_errors = maps(WIDTHS), maps(narrow), maps(narrow)

    @property
    def inputs(self) -> np.ndarray:
        """The map to fill before `forward`."""
        return self.pooled[0]

    def forward(self, network: Network, depth: int = LEVELS) -> np.ndarray:
        """The scores of every pixel of the maps, frame included: (classes, pixels).

        Only the first `depth` levels take part.
        """
        self._depth = depth
        for level in range(depth):
            if level:
                layers.pool(self.down[level - 1], self.pooled[level])
            network.down[level].apply(self.pooled[level], self.down[level])
        for level in reversed(range(depth)):
            if level < depth - 1:
                layers.add_enlarged(self.up[level + 1], self.down[level], self.summed[level])
            network.up[level].apply(self._up_source(level), self.up[level])
        return network.head @ self.up[0].reshape(-1, BLOCK).T + network.offsets[:, None]

    def _up_source(self, level: int) -> np.ndarray:
        return self.summed[level] if level < self._depth - 1 else self.down[level]

    def backward(
        self, network: Network, transposed: Sequence[np.ndarray], errors: np.ndarray, sums: Network
    ) -> None:
        """Add to `sums` the gradient of a loss, given the `errors`: its gradient for the last scores."""
        down_errors, up_errors = self._down_errors, self._up_errors
        back_down, back_up = transposed[:-LEVELS], transposed[-LEVELS:]
        sums.offsets[:] += errors.sum(1)
        layers.head_gradient(self.up[0], network.head, errors, sums.head, up_errors[0])
        for level in range(self._depth):
            source, own = self._up_source(level), sums.up[level]
            layers.add_filter_gradient(source, up_errors[level], own.filters, own.bias)
            layers.convolve(up_errors[level], back_up[level], _NO_BIAS, source, down_errors[level])
            if level < self._depth - 1:
                layers.enlarged_gradient(self.up[level + 1], down_errors[level], up_errors[level + 1])
        for level in reversed(range(self._depth)):
            source, own, pooled_errors = self.pooled[level], sums.down[level], self._pooled_errors[level]
            layers.add_filter_gradient(source, down_errors[level], own.filters, own.bias)
            if level:
                layers.convolve(down_errors[level], back_down[level - 1], _NO_BIAS, source, pooled_errors)
                layers.pool_gradient(self.down[level - 1], source, pooled_errors, down_errors[level - 1])
