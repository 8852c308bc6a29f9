"""A name with `[`, `*` or `?` never matches another file."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.images import open_image
from pottics_dask.images.writers import Layer, read_zarr_stamp, write_zarr
from pottics_dask.io import files
from pottics_dask.io.listing import below
from pottics_dask.io.removal import remove_directory

pytestmark = pytest.mark.parametrize("name", ["img[1]", "img*", "img?"])


@pytest.fixture
def url(tmp_path):
    return f"memory://{tmp_path.name.replace('_', '')}"


def test_rewriting_zarr_keeps_other_outputs(url, name):
    mask = np.eye(8, dtype=np.uint8)
    for stem, value in (("img1", 1), (name, 2), (name, 3)):
        write_zarr(f"{url}/{stem}.zarr", Layer(mask * value, values=[0]), open_image(mask), f"stamp{value}")
    for stem, value in (("img1", 1), (name, 3)):
        assert read_zarr_stamp(f"{url}/{stem}.zarr") == f"stamp{value}"
        assert_array_equal(open_image(f"{url}/{stem}.zarr").read()[..., 0], mask * value)


def test_write_and_remove_affect_one_directory(url, name):
    for directory in ("img1", name):
        files.write(f"{url}/{directory}/nested/{name}.bin", directory.encode())
    assert files.read(f"{url}/{name}/nested/{name}.bin") == name.encode()
    remove_directory(f"{url}/{name}")
    assert list(below(url)) == [f"img1/nested/{name}.bin"]
    assert files.read(f"{url}/img1/nested/{name}.bin") == b"img1"
