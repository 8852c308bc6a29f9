import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.data import open_dataset, open_inputs
from pottics_dask.errors import InputError
from pottics_dask.images import open_image


def describe(folder, labels, channels="RGB"):
    folder.write("dataset.json", json.dumps({"channel_names": dict(enumerate(channels)), "labels": labels}))


@pytest.mark.parametrize(
    "labels",
    [
        {"background": 0, "cell": 1, "core": 2, "ignore": 3},
        {"0": "background", "1": "cell", "2": "core", "3": "ignore"},
        {"background": 0, "cell": [1, 2], "core": [2], "ignore": 3},
    ],
)
def test_names_splits_and_the_ignore_label(folder, stripes, named, labels):
    describe(folder, labels)
    folder.photo("imagesTr/x_001_0000.png")
    folder.photo("imagesTs/x_002_0000.png")
    folder.write("labelsTr/x_001.png", stripes(0, 1, 2, 3))
    assert [(s.name, s.split) for s in open_dataset(folder.root)] == [("x_001", "train"), ("x_002", "test")]
    assert_array_equal(named(), [stripes("background", "cell", "core", "", dtype=str)])


def test_a_file_for_each_channel(folder, stripes):
    describe(folder, {"background": 0, "cell": 1}, "ab")
    bands = stripes(1, 2), stripes(300, 400, 500, dtype=np.uint16)
    for at, band in enumerate(bands):
        folder.write(f"imagesTr/x_{at:04}.png", band)
    folder.write("labelsTr/x.png", stripes(0, 1))
    folder.write("imagesTr/y_0000.png", bands[0])
    dataset = open_dataset(folder.root)
    assert "has no file y_0001" in str(dataset.problems[0])
    image = dataset[0].image
    for source in (pickle.loads(pickle.dumps(image)), image.loaded()):
        assert_array_equal(open_image(source).read(np.s_[2:5, 3:]), np.dstack(bands)[2:5, 3:])
    assert len([path for path in dataset.files() if "x_000" in path]) == 2
    for given in (folder.root, folder.root / "imagesTr"):
        assert [open_image(sample.image).channels for sample in open_inputs([given])] == [2, 1]
    before = image.digest()
    folder.write("imagesTr/x_0001.png", bands[1][:5])
    assert image.digest() != before
    with pytest.raises(InputError, match=r"is 18 x 5, but .* is 18 x 12"):
        open_image(image)


def test_volumes_are_refused(folder):
    describe(folder, {"background": 0})
    folder.write("imagesTr/x_0000.raw", "")
    folder.write("labelsTr/x.raw", "")
    with pytest.raises(InputError, match=r"x_0000.raw, but no image"):
        open_dataset(folder.root)
