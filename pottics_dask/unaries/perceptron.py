"""The patch classifier of a backbone's tokens: a softmax after one hidden layer."""

import numpy as np

from pottics_dask.learning.hidden_layer import fit_hidden_layer
from pottics_dask.unaries.classifier import PatchClassifier
from pottics_dask.unaries.sample import PatchSample

_UNITS = 128
_BATCH = 512
_STEPS = 1200  # whatever the sample's size
_RATE, _DECAY = 3e-3, 1.0
_DROPPED = 0.2  # the share of inputs that a step hides, since few images are soon learned by heart


def fit_perceptron(sample: PatchSample, classes: int, seed: int) -> PatchClassifier:
    rng, count = np.random.default_rng(seed), len(sample.labels)
    blocks = sample.blocks.reshape(count, -1, sample.blocks.shape[1])
    quanta = sample.quanta.reshape(count, -1, 1)
    mean = (blocks[:: 1 + count // 4096] * quanta[:: 1 + count // 4096]).mean(0).ravel()
    shown = (rng.random((8 * _BATCH, len(mean))) > _DROPPED) / np.float32(1 - _DROPPED)

    def draw() -> tuple[np.ndarray, np.ndarray]:
        chosen, first = rng.integers(count, size=_BATCH), rng.integers(len(shown) - _BATCH)
        rows = (blocks[chosen] * quanta[chosen]).reshape(_BATCH, -1)
        return (rows - mean) * shown[first : first + _BATCH] + mean, sample.labels[chosen]

    hidden, output = fit_hidden_layer(draw, _UNITS, classes, _STEPS, _RATE, _DECAY, rng)
    return PatchClassifier(output[:-1].T[None].copy(), output[-1].copy(), True, hidden)
