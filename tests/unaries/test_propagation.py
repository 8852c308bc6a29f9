import numpy as np
import pytest

from pottics_dask.features.descriptors import grid
from pottics_dask.unaries import PatchUnary


@pytest.mark.parametrize("shape", [(1, 1), (5, 90), (70, 61)])
@pytest.mark.parametrize("sigmas", [(9.0,), (0.3,), (4.0, 12.0)])
@pytest.mark.parametrize("classes", [2, 21, 150])
def test_pooled_means_and_labels_are_those_of_the_pixels(shape, sigmas, classes):
    rng = np.random.default_rng(0)
    passed = np.arange(classes) != 1
    points = [len(grid(length, 6)) for length in shape]
    posteriors = rng.random((len(sigmas), *points, passed.sum()), np.float32) ** 8
    unary = PatchUnary(posteriors, passed, shape, 6, sigmas)
    runs = (rng.random(shape) < 0.1).cumsum().reshape(shape) % 40
    regions = (runs - runs.min()).astype(np.uint16)
    pixels = np.concatenate([band for _, band in unary.bands()])
    expected = [pixels[regions == region].mean(0) for region in range(regions.max() + 1)]
    np.testing.assert_allclose(unary.pool(regions), expected, rtol=1e-3)
    chosen = np.take_along_axis(pixels, unary.labels()[..., None], axis=2)
    np.testing.assert_allclose(chosen[..., 0], pixels.max(2), rtol=1e-5)
