import numpy as np
import pytest

from pottics_dask import regions
from pottics_dask.data import working_image, working_labels


@pytest.mark.parametrize("segments", [0, 3, 70])
def test_an_intersection_is_the_superpixels_in_the_same_segments(segments):
    members = np.repeat(np.random.default_rng(0).random((segments, 20)) < 0.5, 2, axis=1)
    intersection, inside = regions.intersect(members)
    assert (inside[intersection] == members.T).all()
    assert len(inside) == len({tuple(column) for column in members.T})


def test_refining_keeps_both_the_regions_and_the_masks():
    rng = np.random.default_rng(0)
    coarse, masks = rng.integers(4, size=(9, 11)), rng.random((3, 9, 11)) < 0.5
    finer, members = regions.refine(coarse, masks)
    assert (members[:, finer] == masks).all()
    assert finer.max() + 1 == len(set(zip(coarse.flat, *masks.reshape(3, -1), strict=True)))


def test_neighbours_touch_by_a_side():
    assert regions.neighbours(np.array([[0, 1], [2, 3], [2, 3]])).tolist() == [[0, 1], [0, 2], [1, 3], [2, 3]]
    assert regions.neighbours(np.zeros((1, 1), int)).shape == (0, 2)


def test_pooling_equals_a_plain_mean_and_counting_skips_void():
    rng = np.random.default_rng(0)
    cells, labels = rng.integers(5, size=(10, 7)), rng.integers(-1, 3, size=(10, 7))
    posteriors = rng.dirichlet(np.ones(3), (10, 7)).astype(np.float32)
    pooled = regions.pool(cells, [(rows, posteriors[rows]) for rows in (slice(4), slice(4, None))], 3)
    assert pooled == pytest.approx(np.array([posteriors[cells == r].mean(0) for r in range(5)]), rel=1e-5)
    expected = [[((cells == r) & (labels == k)).sum() for k in range(3)] for r in range(5)]
    assert regions.class_counts(cells, labels, 3).tolist() == expected


def test_enlarging_equals_a_plain_search():
    rng = np.random.default_rng(0)
    photo, labels = rng.integers(100, 140, (20, 15, 3), np.uint8), rng.integers(3, size=(8, 6))
    working, found = working_image(photo, 8), np.empty((20, 15), int)
    rows, columns = np.mgrid[:8, :6]
    for y, x in np.ndindex(20, 15):
        down, across = (y + 0.5) * 0.4, (x + 0.5) * 0.4
        cost = (rows + 0.5 - down) ** 2 + (columns + 0.5 - across) ** 2
        cost += np.square((working - photo[y, x].astype(float)) / 12).sum(2)
        cost[(abs(rows - int(down)) > 2) | (abs(columns - int(across)) > 2)] = np.inf
        found[y, x] = labels.flat[cost.argmin()]
    assert (regions.enlarge(labels, working, photo) == found).all()


def test_enlarged_outlines_follow_the_photo():
    rows, columns = np.mgrid[:400, :600]
    truth = (np.hypot(rows - 190, columns - 310) < 133).astype(np.int16)
    photo = np.uint8([[20, 90, 200], [220, 180, 40]])[truth]
    small = working_labels(truth, 60)
    blocky = (small.repeat(10, 0).repeat(10, 1) != truth).sum()
    assert (regions.enlarge(small, working_image(photo, 60), photo) != truth).sum() < blocky / 20
