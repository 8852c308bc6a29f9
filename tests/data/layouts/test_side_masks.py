"""The directories of Cellpose and ilastik, and the class names of OME-Zarr labels."""

import json

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from pottics_dask.data import open_dataset, open_inputs


@pytest.mark.parametrize(
    ("image", "mask", "by_products"),
    [
        ("a.png", "a_masks.tif", ["a_flows.tif", "a_cp_masks.png", "a_cp_output.png"]),
        ("a_img.png", "a_masks.png", ["a_img_flows.tif"]),
        ("a.png", "a_cp_masks.png", ["a_outlines.png"]),
        ("a.png", "a_Labels.tif", ["a_Probabilities.tif", "a_Simple Segmentation.tif"]),
    ],
)
def test_by_products_are_neither_images_nor_labels(folder, stripes, image, mask, by_products):
    for split in ("train", "test"):
        folder.photo(f"{split}/{image}")
        folder.write(f"{split}/{mask}", stripes(0, 4, 9))
        folder.write(f"{split}/a_seg.npy", b"")
        for name in by_products:
            folder.write(f"{split}/{name}", stripes(7, 0))
    dataset = open_dataset(folder.root, read_as="objects")
    assert_array_equal(folder.labels(dataset)[1], [stripes(0, 1, 1)] * 2)
    assert [sample.image.path for sample in dataset.training()] == [folder.root / "train" / image]
    assert [sample.image for sample in open_inputs([folder.root])] == [sample.image for sample in dataset]


def test_a_cellpose_mask_needs_exactly_one_image(folder, stripes):
    folder.photo("a.png")
    for name in ("a_masks.png", "a_masks.tif", "b_masks.png"):
        folder.write(name, stripes(0, 1))
    assert [problem.kind for problem in open_dataset(folder.root).problems] == [
        "several masks",
        "unpaired mask",
    ]


@pytest.mark.parametrize(
    ("image", "mask"), [("a.h5", "a-data_Labels.h5"), ("a.h5", "a_Labels.h5"), ("images/a.h5", "labels/a.h5")]
)
def test_ilastik_hdf5_exports(folder, stripes, image, mask):
    h5py = pytest.importorskip("h5py")
    pixels = np.random.default_rng(0).integers(0, 255, (12, 18, 1), np.uint8)
    for path, key, array in ((image, "data", pixels), (mask, "exported_data", stripes(0, 1, 2)[..., None])):
        with h5py.File(folder.write(path, b""), "w") as file:
            tags = {"axes": [{"key": axis} for axis in "yxc"]}
            file.create_dataset(key, data=array).attrs["axistags"] = json.dumps(tags)
    assert_array_equal(folder.labels(ignore=0)[1], [stripes(-1, 0, 1, dtype=int)])


def write_zarr_mask(directory, name, mask, names, key="class"):
    directory.photo(f"images/{name}.png")
    group = zarr.open_group(directory.root / f"masks/{name}.zarr", mode="w")
    group.create_array("0", data=mask)
    group.attrs["ome"] = {
        "multiscales": [{"axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "0"}]}],
        "image-label": {"properties": [{"label-value": value, key: text} for value, text in names.items()]},
    }


@pytest.mark.parametrize("key", ["class", "name"])
def test_ngff_properties_name_the_classes(folder, stripes, key):
    write_zarr_mask(folder, "a", stripes(0, 1, 3), {1: "cell", 3: "cell", 9: "absent"}, key)
    write_zarr_mask(folder, "b", stripes(0, 2, 4, 255), {2: "debris"}, key)
    encoding, labels = folder.labels()
    assert encoding.names == ("0", "cell", "debris", "4")
    assert_array_equal(labels, [stripes(0, 1, 1), stripes(0, 2, 3, -1, dtype=int)])
    assert folder.labels(ignore="debris")[0].names == ("0", "cell", "4")


def test_ngff_names_that_differ_between_masks_are_not_classes(folder, stripes):
    write_zarr_mask(folder, "a", stripes(0, 1), {1: "neuron"})
    write_zarr_mask(folder, "b", stripes(0, 1), {1: "glia"})
    assert folder.labels()[0].names == ("0", "1")
