import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from pycocotools.coco import COCO

from pottics_dask.data import VOID, open_dataset, read_objects


def as_values(encoding, labels):
    return np.where(labels == VOID, 255, encoding.values[labels])


@pytest.mark.parametrize("path", ["", "data_annotated"])
def test_labelme_equals_the_masks_that_it_rendered(real_data, folder, path):
    root = real_data / "formats/labelme"
    dataset = open_dataset(root / path)
    encoding, labels = folder.labels(dataset)
    assert len(dataset) == 3
    for sample, mask in zip(dataset, labels, strict=True):
        rendered = Image.open(root / f"data_dataset_voc/SegmentationClass/{sample.name}.png")
        # The Pillow release that rendered them fills one pixel at a polygon's corner differently.
        assert np.count_nonzero(as_values(encoding, mask) != np.asarray(rendered)) <= 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_equals_pycocotools(real_data, folder):
    path = real_data / "formats/coco/instances_train2017_small.json"
    dataset, coco = open_dataset(path.parent), COCO(path)
    encoding, labels = folder.labels(dataset)
    ids = {image["file_name"]: image["id"] for image in json.loads(path.read_text())["images"]}
    assert len(labels) == 16
    for sample, mask in zip(dataset, labels, strict=True):
        expected = np.zeros_like(mask)
        for annotation in sorted(coco.imgToAnns[ids[sample.image.path.name]], key=lambda a: -a["area"]):
            expected[coco.annToMask(annotation) > 0] = annotation["category_id"]
        assert_array_equal(as_values(encoding, mask), expected)


def test_cityscapes_equals_its_train_ids(real_data, folder):
    root = real_data / "formats/cityscapes"
    dataset = open_dataset(root)
    encoding, [labels] = folder.labels(dataset)
    train_ids = np.array([*map(dataset.table.names.index, encoding.names), 255])
    expected = np.asarray(Image.open(next(root.rglob("*labelTrainIds.png"))))
    assert np.mean(train_ids[labels] == expected) > 0.997  # the two files differ along a few edges


def test_msrc(real_data, folder):
    dataset = open_dataset(real_data / "msrc21")
    assert (len(dataset), len(dataset.training()), len(dataset.testing())) == (591, 276, 256)
    result = folder.check(dataset)
    assert not result.errors and len(result.encoding.names) == 21
    assert [(r.name, r.kind) for r in result.remarks if "near-duplicate" not in r.kind] == [
        ("1_26_s", "in two splits"),
        ("1_27_s", "in two splits"),
    ]
    assert folder.labels(open_dataset(real_data / "formats/msrc_bmp"))[0].names == ("grass", "tree", "sky")


def test_voc(real_data, folder):
    assert len(open_dataset(real_data / "voc2007", "trainval")) == 422
    dataset = open_dataset(real_data / "voc2007").testing()
    encoding, labels = folder.labels(dataset)
    assert (len(labels), encoding.values.tolist()) == (210, list(range(21)))
    assert_array_equal(as_values(encoding, labels[0]), Image.open(dataset[0].labels.source.path))
    assert_array_equal(read_objects(dataset[0]) == 0, labels[0] == 0)
