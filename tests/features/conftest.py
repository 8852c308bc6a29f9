import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pottics_dask.config import Config
from pottics_dask.features.descriptors import describe
from pottics_dask.features.vectors import encode
from pottics_dask.features.vocabulary import fit_vocabulary


@pytest.fixture(scope="package")
def config():
    return Config(step=4, cells=(2, 4), dimensions=5, words=4, bov_words=12)


@pytest.fixture(scope="package")
def image():
    """Smooth coloured noise, with sides that are odd and no multiple of the step."""
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(37, 45, 3)), 1, axes=(0, 1))
    return (128 + 150 * noise).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="package")
def descriptors(image, config):
    return describe(image, config.step, config.cells)


@pytest.fixture(scope="package")
def vocabularies(descriptors, config):
    return tuple(
        fit_vocabulary(np.concatenate(kind), config.dimensions, words, 0)
        for words in (config.words, config.bov_words)
        for kind in descriptors
    )


@pytest.fixture(scope="package")
def encoded(descriptors, vocabularies):
    """Gives the image's vectors, by default in the default form."""
    return lambda form="root", assignments=1: encode(
        descriptors, vocabularies[2:] if form == "bov" else vocabularies[:2], form, assignments
    )


@pytest.fixture(scope="package")
def dense():
    """Writes sparse vectors out as (kinds, scales, points, words, block length)."""

    def expand(vectors):
        scales, points, words = vectors.shape
        full = np.zeros((2 * scales, points, words, vectors.blocks.shape[1]))
        np.add.at(full, (vectors.channels, vectors.points, vectors.words), vectors.blocks)
        return full.reshape(2, scales, *full.shape[1:])

    return expand
