import numpy as np
import pytest
from skimage.measure import label

from pottics_dask.baselines import vote
from pottics_dask.baselines.mean_shift import find_modes, mean_shift
from pottics_dask.proposals.colour import to_lab
from pottics_dask.unaries import ArrayUnary

STRIPES = np.repeat(np.arange(4), 10) * np.ones((24, 1), int)


def striped(noise):
    colours = np.array([[200, 60, 60], [60, 160, 60], [60, 60, 200], [200, 60, 60]])
    return np.random.default_rng(0).normal(colours[STRIPES], noise).clip(0, 255).astype(np.uint8)


def plain_modes(lab, spatial, colour):
    """Windows are centred on whole pixels."""
    points = np.vstack([np.indices(lab.shape[1:]) / spatial, lab / colour]).reshape(5, -1).T
    modes = []
    for point in points:
        for _ in range(20):
            near = (
                np.square(points[:, :2] * spatial - np.floor(point[:2] * spatial + 0.5)).sum(1)
                < spatial**2 + 1e-6
            )
            mean = points[near & (np.square(points[:, 2:] - point[2:]).sum(1) <= 1)].mean(0)
            shift, point = np.square(mean - point).sum(), mean
            if shift < 0.01:
                break
        modes.append(point[2:] * colour)
    return np.reshape(modes, (*lab.shape[1:], 3))


@pytest.mark.parametrize("spatial", [2.5, 7, 9])
def test_modes_are_those_of_plain_mean_shift(spatial):
    lab = to_lab(striped(5)[:14, :25])
    expected = plain_modes(lab, spatial, 6)
    exact, quick = (
        np.linalg.norm(find_modes(lab, spatial, 6, shortcut=s) - expected, axis=2) for s in (False, True)
    )
    assert np.mean(exact < 1e-2) > 0.98  # rounding can tip a pixel at the window's rim
    assert np.mean(quick < 3) > 0.9


def test_noisy_stripes_are_found_exactly():
    assert np.array_equal(mean_shift(striped(3), 7, 6.5, 30), STRIPES)


def test_a_small_region_joins_its_likest_neighbour():
    image = striped(0)
    image[5:8, 9:12] = (60, 190, 60)
    assert mean_shift(image, 7, 4, 9).max() == 4
    regions = mean_shift(image, 7, 4, 10)
    assert regions.max() == 3 and (regions[5:8, 9:12] == regions[0, 15]).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (31, 43)])
def test_regions_of_noise_are_connected_and_large_enough(shape):
    regions = mean_shift(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8), 7, 4, 12)
    assert regions.dtype == np.int32
    assert np.bincount(regions.ravel()).min() >= min(12, regions.size)
    assert label(regions, background=-1, connectivity=1).max() == regions.max() + 1


@pytest.fixture
def unary():
    posteriors = np.array([[0.8, 0.1], [0.6, 0.3], [0.1, 0.2], [0.9, 0.0]], np.float32)[STRIPES]
    posteriors[:6, :10] = 0.0, 0.5  # outvoted
    return ArrayUnary(posteriors)


def test_regions_vote_and_like_neighbours_merge(unary):
    regions, posteriors, labels = vote(STRIPES, unary, 0)
    assert np.array_equal(regions, np.array([0, 0, 1, 2])[STRIPES])
    assert labels.tolist() == [0, 1, 0]
    assert posteriors == pytest.approx(np.array([[12 / 17, 5 / 17], [1 / 3, 2 / 3], [1, 0]]), abs=1e-5)
    assert (regions.dtype, posteriors.dtype, labels.dtype) == (np.int32, np.float32, np.int16)


def test_a_region_with_low_scores_is_unknown(unary):
    assert vote(STRIPES, unary, 0.3)[2].tolist() == [0, -1, 0]
