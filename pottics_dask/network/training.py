"""Gradient descent on random crops."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pottics_dask.network.crops import Jitter, Tile, TilePool
from pottics_dask.network.loss import Loss
from pottics_dask.network.optimiser import Optimiser
from pottics_dask.network.unet import LEVELS, Network, Passes

_VALUE_GAIN = 0.5  # so that the first steps lean on the local differences


@dataclass(frozen=True)
class Lesson:
    """How to train."""

    name: str = ""
    side: int = 96  # of a crop
    batch: int = 2  # crops
    rate: float = 0.01
    decay: float = 0.03
    dice: float = 1.0  # its weight in the loss
    evenness: float = 0.5  # see `TilePool`
    shallow: float = 0.0  # the share of crops that only the finest levels see, so that they can do alone
    jitter: Jitter = field(default_factory=Jitter)

    def operations(self, network: Network) -> float:
        """Of one step. The backward pass costs two forward ones."""
        return 3 * network.operations * self.side**2 * self.batch


def learning_rates(count: int) -> np.ndarray:
    """Of each step, as shares of a lesson's rate: a short rise, a plateau, and a long fall to zero."""
    steps = np.arange(count)
    return np.minimum(np.minimum((steps + 1) / 20, 1), (1 - steps / count) / 0.7)


def first_network(tiles: Sequence[Tile], channels: int, classes: int, seed: int) -> Network:
    """Random weights, and gains that give the tiles' local differences a spread of about 1."""
    spreads = np.average(
        [tile.spreads for tile in tiles], axis=0, weights=[tile.labels.size for tile in tiles]
    )
    gains = np.append(np.full(channels, _VALUE_GAIN), 0.8 / np.maximum(spreads[channels:], 0.01))
    return Network.random(gains, classes, np.random.default_rng(seed))


def train(
    network: Network,
    tiles: Sequence[Tile],
    channels: int,
    lesson: Lesson,
    rates: np.ndarray,
    use_held_out: bool,
    seed: Sequence[int],
) -> Network:
    """The network after a step at each of `rates`, which are shares of the lesson's rate."""
    rng, network = np.random.default_rng(seed), network.with_weights(network.weights)
    pool = TilePool(tiles, len(network.head), use_held_out, lesson.evenness)
    passes, loss = Passes(len(network.gains), lesson.side), Loss(len(network.head), lesson.dice)
    optimiser, sums = Optimiser(network.weights, lesson.decay), network.with_weights(network.weights)
    for rate in rates.tolist():
        transposed = network.transposed()
        for array in sums.weights:
            array.fill(0)
        for _ in range(lesson.batch):
            labels = pool.draw(network.gains, channels, lesson.jitter, rng, passes.inputs)
            depth = int(rng.integers(1, 4)) if rng.random() < lesson.shallow else LEVELS
            errors = loss.gradient(passes.forward(network, depth), labels.ravel())
            passes.backward(network, transposed, errors, sums)
        optimiser.step(sums.weights, rate * lesson.rate)
    return network
