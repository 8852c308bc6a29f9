import numpy as np
import pytest
from scipy import ndimage

from pottics_dask.network import Tile, TilePool
from pottics_dask.network.crops import _UNIT, Jitter, _crop
from pottics_dask.network.layers import new_map

STILL = {"gain": (0, 0), "offset": (0, 0)}


def pixels_of(crop, channels):
    return np.moveaxis(crop, 0, 2).reshape(*crop.shape[1:3], -1)[..., :channels]


@pytest.mark.parametrize("channels", [1, 19])
def test_a_crop_is_the_bilinear_warp(channels):
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(40, 50, channels)), rng.integers(3, size=(40, 50))
    tile, axes, tones = (
        Tile.of(inputs, labels),
        np.array([[0.81, 0.52], [-0.43, 0.94]]),
        np.float32([2 / _UNIT, 1]),
    )
    out, found = new_map(channels, 64, 64), np.full((66, 66), -1, np.int16)
    classes = np.int16([0, 0, 1, 1, 2, 2, -1])
    _crop(
        tile.inputs,
        tile.labels,
        classes,
        (20, 25),
        axes,
        (64, 64),
        tones[:, None].repeat(channels, 1),
        out,
        found,
    )
    places = np.tensordot(axes, np.mgrid[-32:32, -32:32], 1) + np.array([20, 25])[:, None, None]
    nearest = ndimage.map_coordinates(labels, places + 1e-9, order=0, mode="grid-constant", cval=-1)
    planes = [
        ndimage.map_coordinates(inputs[..., k], places, order=1, mode="nearest") for k in range(channels)
    ]
    assert (found[1:-1, 1:-1] == nearest).mean() > 0.995  # the rest lie exactly between two pixels
    inside = found[1:-1, 1:-1, None] >= 0
    np.testing.assert_allclose(
        pixels_of(out, channels)[1:-1, 1:-1], (2 * np.dstack(planes) + 1) * inside, atol=0.002
    )


@pytest.mark.parametrize(
    "jitter", [Jitter(**STILL), Jitter(pasted=1, **STILL), Jitter(upright=True, **STILL)]
)
def test_labels_stay_on_their_pixels_and_held_out_ones_are_hidden(jitter):
    rng = np.random.default_rng(1)
    labels = rng.integers(-1, 3, size=(70, 90))
    tile, out = Tile.of(labels[..., None].astype("f"), labels, labels == 2), new_map(1, 64, 64)
    for use_held_out, shown in ((False, {-1, 0, 1}), (True, {-1, 0, 1, 2})):
        pool = TilePool([tile], 3, use_held_out, 0.5)
        for _ in range(10):
            found = pool.draw(np.ones(1, "f"), 1, jitter, rng, out)
            assert set(found.flat) == shown
            assert np.array_equal(out[0, ..., 0][found >= 0], found[found >= 0])


def test_a_rare_class_is_in_many_crops():
    labels = np.zeros((1000, 1000), int)
    labels[700, 300] = 1
    pool, rng = TilePool([Tile.of(np.zeros((1000, 1000, 1)), labels)], 2, True, 0.5), np.random.default_rng(0)
    found = [pool.draw(np.ones(1, "f"), 1, Jitter(), rng, new_map(1, 96, 96)).max() for _ in range(200)]
    assert 0.15 < np.mean(found) < 0.35
