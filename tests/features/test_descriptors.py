import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pottics_dask.features.descriptors import describe, grid

MARGIN = 16
LUMA = np.array([0.299, 0.587, 0.114])


def cells_at_points(planes, shape, step, cell):
    """The pixels of each grid point's cells: (points, 16 cells, pixels, planes)."""
    corners = [
        (y + MARGIN - 2 * cell, x + MARGIN - 2 * cell)
        for y in grid(shape[0], step)
        for x in grid(shape[1], step)
    ]
    patches = np.array([planes[y : y + 4 * cell, x : x + 4 * cell] for y, x in corners])
    return (
        patches.reshape(-1, 4, cell, 4, cell, planes.shape[2])
        .swapaxes(2, 3)
        .reshape(len(corners), 16, cell**2, -1)
    )


def padded(image):
    return np.pad(image.astype(float), ((MARGIN, MARGIN), (MARGIN, MARGIN), (0, 0)), "symmetric")


@pytest.mark.parametrize("scale", [0, 1])
def test_sift_is_the_root_of_orientation_histograms(image, scale):
    cell = (2, 4)[scale]
    dy, dx = np.gradient(gaussian_filter(padded(image) @ LUMA, cell / 8, truncate=2.5))
    apart = (np.arctan2(dy, dx)[..., None] * 4 / np.pi - np.arange(8) + 4) % 8 - 4
    votes = np.hypot(dy, dx)[..., None] * np.maximum(1 - abs(apart), 0)
    histograms = cells_at_points(votes, image.shape, 4, cell).sum(2).reshape(-1, 128)
    expected = histograms / (histograms.sum(1, keepdims=True) + 0.5 * (4 * cell) ** 2)
    assert np.square(describe(image, 4, (2, 4, 6))[0][scale]) == pytest.approx(
        expected, abs=2e-3
    )  # angles are approximate


@pytest.mark.parametrize("scale", [0, 1])
def test_colour_is_the_root_of_each_cells_mean_and_deviation(image, config, descriptors, scale):
    pixels = padded(image)
    red, green, blue = np.moveaxis(pixels, 2, 0)
    gain = 256 / (pixels.sum(2) + 128)
    opponents = np.dstack(
        [(pixels @ LUMA - 128) / 4, (red - green) * gain, ((red + green) / 2 - blue) * gain]
    )
    cells = cells_at_points(opponents, image.shape, config.step, config.cells[scale])
    expected = np.concatenate([cells.mean(2), cells.std(2)], axis=2).reshape(-1, 96)
    rooted = np.sign(expected) * (np.sqrt(abs(expected) + 1) - 1)
    assert descriptors[1][scale] == pytest.approx(rooted, abs=0.025)


@pytest.mark.parametrize("length", [1, 2, 5, 6, 37, 100])
def test_the_grid_lies_inside_the_image_and_covers_it(length):
    centres = grid(length, 6)
    assert 0 <= centres[0] <= 6 and length - 6 <= centres[-1] < length
    assert not (centres % 2).any()


def test_a_single_pixel_has_descriptors():
    sift, colour = describe(np.full((1, 1, 3), 128, np.uint8), 6, (4, 8))
    assert (sift.shape, colour.shape) == ((2, 1, 128), (2, 1, 96))
    assert abs(sift).max() < 1e-2 and abs(colour).max() < 1e-2
