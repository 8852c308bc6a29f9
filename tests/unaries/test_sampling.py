import numpy as np
import pytest

from pottics_dask.features.descriptors import grid
from pottics_dask.unaries.sampling import box_weights, covering, draw_patches, sampling_rates
from pottics_dask.unaries.segments import draw_segments


@pytest.mark.parametrize(("power", "shares"), [(0.5, [3, 1, 0]), (1, [9, 1, 0]), (0, [1, 1, 0])])
def test_a_classs_share_is_a_power_of_its_area(power, shares):
    pixels = np.array([9_000_000, 1_000_000, 0])
    assert sampling_rates(pixels, 1000, power) * pixels == pytest.approx(
        1000 * np.divide(shares, sum(shares))
    )


def test_scribbles_between_the_grids_lines_are_sampled_at_the_nearest_points():
    labels = np.full((60, 90), -1, np.int16)
    rows, columns = grid(60, 6), grid(90, 6)
    labels[rows[2] + 2, :], labels[30:, columns[5] - 2] = 0, 1
    points, classes = draw_patches(labels, np.array([1.0, 2.0]), 6, np.random.default_rng(0))
    row, column = np.divmod(points, len(columns))
    assert np.bincount(classes).tolist() == [90, 60]
    assert set(row[classes == 0]) == {2} and set(column[classes == 0]) == set(range(len(columns)))
    assert set(column[classes == 1]) == {5}


def test_nothing_is_drawn_from_void():
    points, classes = draw_patches(np.full((9, 9), -1, np.int16), np.ones(2), 6, np.random.default_rng(0))
    assert len(points) == len(classes) == 0


def test_each_box_is_trusted_from_nothing_at_its_rim_to_fully_at_its_middle():
    labels = np.zeros((70, 90), np.int16)
    labels[5:64, 5:64], labels[10:15, 70:75] = 2, 2
    weights = box_weights(labels, 0)
    assert (weights[labels == 0] == 1).all()
    assert weights[34, 5:35] == pytest.approx(np.minimum(np.arange(1, 31) / 20, 1))
    assert weights[12, 70:73] == pytest.approx([0.5, 1, 1])
    _, classes = draw_patches(labels, np.ones(3), 6, np.random.default_rng(0), weights)
    assert np.sum(classes == 2) == pytest.approx(weights[labels == 2].sum(), abs=30)


def test_a_bounded_choice_of_images_keeps_the_rare_classes():
    present = np.zeros((100, 3), bool)
    present[:, 0], present[50:, 1], present[99, 2] = True, True, True
    assert covering(present, 5).tolist() == [0, 1, 50, 51, 99]


def test_drawn_segments_are_labelled_and_come_with_their_overlaps():
    truth = np.array([[30, 0], [10, 10], [0, 0]])
    members = np.array([[1, 0, 0], [0, 0, 1], [1, 1, 1]], bool)
    drawn, overlaps = draw_segments(members, truth, 3, np.random.default_rng(0))
    assert sorted(drawn) == [0, 2]
    assert overlaps[np.argsort(drawn)] == pytest.approx(np.sqrt([[0.75, 0], [0.8, 0.2]]))


def test_a_box_gives_the_segments_that_hold_its_core_and_little_outside_it():
    truth = np.array([[100, 0], [0, 20], [0, 0], [0, 20]])  # outside, core, rim, core
    members = np.array([[1, 0, 0, 0], [0, 1, 0, 1], [0, 1, 1, 1], [1, 1, 1, 1], [1, 0, 1, 0]], bool)
    rng = np.random.default_rng(0)
    drawn = [sorted(draw_segments(members, truth, 2, rng, plentiful=0)[0]) for _ in range(100)]
    assert drawn.count([1, 2]) > 90
