import numpy as np
import pytest
from skimage import data, draw

from pottics_dask.proposals.proposer import analyse
from pottics_dask.proposals.weights import shipped_weights


@pytest.fixture(scope="session")
def photo():
    return data.astronaut()[::4, 32:416:4]


@pytest.fixture(scope="session")
def analysed(photo):
    """The photo's superpixels and hierarchy."""
    return analyse(photo, shipped_weights())


@pytest.fixture(scope="session")
def make_scene():
    def make(seed, shape=(120, 160)):
        """A noisy image of an ellipse in two colours and of a block, and its object map."""
        rng = np.random.default_rng(seed)
        height, width = shape
        objects = np.zeros(shape, np.int16)
        objects[draw.ellipse(rng.uniform(0.4, 0.6) * height, 0.3 * width, 0.3 * height, 0.17 * width)] = 1
        objects[height // 2 : height * 3 // 4, width * 7 // 10 : width * 17 // 20] = 2
        image = np.array([[90, 140, 80], [200, 50, 40], [40, 50, 170]])[objects]
        image[: height // 2][objects[: height // 2] == 1] = 220, 150, 60
        return np.clip(image + rng.normal(0, 8, image.shape), 0, 255).astype(np.uint8), objects

    return make
