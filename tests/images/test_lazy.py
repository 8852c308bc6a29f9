import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from pottics_dask.errors import InputError
from pottics_dask.images import lazy, open_image


def plain_means(values, valid, shape):
    """Each old pixel is repeated until the new ones are whole blocks."""
    height, width = valid.shape

    def sums(array):
        fine = array.repeat(shape[0], axis=0).repeat(shape[1], axis=1)
        return fine.reshape(shape[0], height, shape[1], width, -1).sum(axis=(1, 3))

    counts = sums(valid[..., None])
    return sums(np.where(valid[..., None], values, 0)) / np.maximum(counts, 1), counts[..., 0] > 0


def by_windows(read, shape, side):
    rows = range(0, shape[0], side)
    return np.vstack(
        [np.hstack([read(np.s_[y : y + side, x : x + side]) for x in range(0, shape[1], side)]) for y in rows]
    )


@pytest.mark.parametrize("seed", range(8))
def test_reducing_averages_the_valid_pixels_of_each_area(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(*random.integers(9, 30, 2), 2))
    values[: seed * 2, : seed * 3, 1] = np.nan
    image, scale = open_image(values), random.uniform(0.1, 0.9)
    means, valid = plain_means(values, np.isfinite(values).all(axis=2), image.shape_at(scale))
    assert_allclose(image.read(scale=scale), np.where(valid[..., None], means, np.nan), atol=1e-5)


@pytest.mark.parametrize("scale", [1, 0.5, 0.37, 0.08, 1.7])
def test_windows_join_into_the_whole(scale, monkeypatch):
    values = np.random.default_rng(0).normal(size=(61, 83, 3)).astype(np.float32)
    values[20:33, 40:] = np.nan
    image = open_image(values)
    whole = image.read(scale=scale)
    assert_array_equal(by_windows(lambda window: image.read(window, scale), whole.shape, 13), whole)
    monkeypatch.setattr(lazy, "_PIECE", 900)
    assert_array_equal(image.read(scale=scale), whole)


def test_enlarging_interpolates_and_labels_are_never_blended():
    image = open_image(np.array([[0, 8]], np.uint8))
    assert image.read(scale=2)[0, :, 0].tolist() == [0, 2, 6, 8]
    assert image.read(scale=2, nearest=True)[0, :, 0].tolist() == [0, 0, 8, 8]
    assert image.read(scale=0.5, nearest=True).tolist() == [[[8]]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_windows_of_a_turned_image(tmp_path, orientation):
    pixels, exif = np.arange(35, dtype=np.uint8).reshape(5, 7), Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    shown, image = (
        np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))),
        open_image(tmp_path / "a.png"),
    )
    assert image.shape == shown.shape
    assert_array_equal(by_windows(image.read, image.shape, 3)[..., 0], shown)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((9, 8), {"axes": "CYX"}, "YX"),
        ((9, 8, 7), {}, "YXC"),
        ((2, 2, 3), {}, "YXC"),
        ((1, 9, 9), {}, "CYX"),
        ((5, 9, 9), {"channels": 5}, "CYX"),
        ((5, 9, 9), {"channels": 1}, "ZYX"),
        ((9, 9, 20), {"channels": 20}, "YXC"),
        ((1, 9, 9, 3), {}, "ZYXC"),
        ((2, 3, 4, 9, 9), {"axes": "tczyx"}, "TCZYX"),
    ],
)
def test_axes_are_settled(shape, options, axes):
    assert open_image(np.zeros(shape), **options).axes == axes


@pytest.mark.parametrize(
    ("shape", "axes", "cause"),
    [
        ((5, 9, 9), None, "Give --axes"),
        ((2, 5, 9, 9), None, "Give --axes"),
        ((2, 5, 9, 9), "CYX", "has 4 axes"),
        ((5, 9, 9), "CCX", "each once"),
        ((300, 2, 2), "CYX", "limit of 256"),
        ((9,), None, "is no image"),
    ],
)
def test_axes_that_are_not(shape, axes, cause):
    with pytest.raises(InputError, match=cause):
        open_image(np.zeros(shape), axes)


def test_planes_are_numbered_through_the_stack():
    values = np.arange(2 * 3 * 4 * 5 * 6).reshape(2, 3, 4, 5, 6)
    image = open_image(values, "TCZYX")
    assert (image.stack, image.planes, image.channels) == ({"T": 2, "Z": 4}, 8, 3)
    assert_array_equal(image.read(plane=6), values[1, :, 2].transpose(1, 2, 0))
    for arguments in ({"plane": 8}, {"window": np.s_[-2:3, :]}, {"window": np.s_[5:9, :]}):
        with pytest.raises(ValueError, match=r"no (plane|window)"):
            image.read(**arguments)


def test_a_dask_array_is_computed_only_where_it_is_read():
    image = open_image(da.ones((10**5, 10**5), np.uint8, chunks=5000))
    assert image.read(np.s_[70_000:70_002, :3]).sum() == 6
    with pytest.raises(InputError, match="150 megapixels"):
        image.read()
    with pytest.raises(InputError, match="limit of 1,000 gigapixels"):
        open_image(da.ones((10**7, 10**6), chunks=-1))


def test_xarray_names_its_axes_channels_and_nodata():
    xarray = pytest.importorskip("xarray")
    values = np.arange(24).reshape(2, 4, 3)
    array = xarray.DataArray(values, {"band": ["red", "nir"]}, ("band", "x", "y"), attrs={"nodata": 23})
    image = open_image(array)
    assert (image.channel_names, image.nodata) == (("red", "nir"), 23)
    assert_array_equal(image.read(), values.T)
    assert np.argwhere(~image.pixels().valid).tolist() == [[2, 3]]
    assert image.pixels(channels=[0]).valid is None


def test_an_image_pickles_as_its_source(tmp_path):
    values = np.arange(5 * 90 * 90, dtype=np.uint16).reshape(5, 90, 90)
    tifffile.imwrite(tmp_path / "a.tif", values)
    image = open_image(tmp_path / "a.tif", "CYX")
    image.read()
    pickled = pickle.dumps(image)
    assert len(pickled) < 500
    assert_array_equal(pickle.loads(pickled).read(), values.transpose(1, 2, 0))


def test_a_photo_needs_no_heavy_library(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg")
    program = (
        "import sys; from pottics_dask.images import open_image; open_image('%s').read(); print(*sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program % (tmp_path / "a.jpg").as_posix()], capture_output=True, check=True
    )
    assert not {b"zarr", b"tifffile", b"dask", b"fsspec", b"imagecodecs"} & set(result.stdout.split())
