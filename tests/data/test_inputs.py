import json
import os

import numpy as np
import pytest

from pottics_dask.data import open_dataset, open_inputs

SIX = [f"{name}.png" for name in "abcdef"]
COCO = json.dumps(
    {
        "images": [{"id": 1, "file_name": "a.png", "height": 12, "width": 18}],
        "categories": [{"id": 1, "name": "cell"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [[1, 1, 9, 1, 9, 9]]}],
    }
)


def listed(folder, photos, split=None):
    """The names of the images to segment, and the paths of the labels."""
    for path in photos:
        folder.write(path, np.zeros((12, 18), np.uint8))
    found = open_inputs([folder.root], split)
    labels = [source.path.relative_to(folder.root).as_posix() for source in found.passed_over]
    return " ".join(sample.name for sample in found), " ".join(labels)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("coco.json", COCO),
        ("coco.json", COCO[:40]),
        ("a.json", '{"shapes": [], "imagePath": "a.png"}'),
        ("manifest.csv", "image,mask\na.png,elsewhere/a.png\n"),
        ("manifest.csv", b"\x00\xff\x81"),
        ("test.txt", "café".encode("cp1252")),
    ],
)
def test_no_other_file_hides_a_photo(folder, name, content):
    folder.write(name, content)
    assert listed(folder, SIX) == ("a b c d e f", "")


@pytest.mark.parametrize(
    ("photos", "names", "labels"),
    [
        ("images/a.png labels/a.png day/b.png", "a day/b", "labels/a.png"),
        ("images/a.png labels/wine.png", "images/a labels/wine", ""),
        ("anna.png anna_mask.png bob_mask.png", "anna bob_mask", "anna_mask.png"),
        ("day/a.png day/a_mask.png", "day/a", "day/a_mask.png"),
        ("x/images/a.png x/masks/a.png y/b.png", "x/images/a y/b", "x/masks/a.png"),
        (
            "x/y/images/a.png x/y/masks/a.png x/y/masks/orphan.png",
            "a",
            "x/y/masks/a.png x/y/masks/orphan.png",
        ),
        ("train/images/a.png train/masks/a.png test/images/b.png", "a b", "train/masks/a.png"),
        ("train/images/a.png train/masks/a.png test/images/a.png", "test/a train/a", "train/masks/a.png"),
        ("JPEGImages/a.png JPEGImages/b.png SegmentationClass/a.png", "a b", "SegmentationClass/a.png"),
    ],
)
def test_only_labels_are_passed_over_and_they_are_named(folder, photos, names, labels):
    assert listed(folder, photos.split()) == (names, labels)


def test_a_manifests_masks_are_labels_wherever_they_lie(folder):
    folder.write("list.csv", "image,mask\nraw/a.png,drawn/1.png\n")
    assert listed(folder, ["raw/a.png", "drawn/1.png"]) == ("a", "drawn/1.png")
    assert listed(folder, ["raw/b.png"]) == ("raw/a raw/b", "drawn/1.png")


def test_a_stray_annotation_does_not_shrink_a_split(folder):
    folder.write("test/coco.json", COCO)
    assert listed(folder, ["test/a.png", "test/b.png", "train/c.png"], "test")[0] == "test/a test/b"


def test_an_unreadable_subfolder_fails_alone(folder, monkeypatch):
    listed(folder, ["a.png", "locked/b.png"])
    (folder.root / "loop").symlink_to("loop")
    scandir = os.scandir

    def refusing(path):
        if os.fspath(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    found = open_inputs([folder.root])
    assert ([sample.name for sample in found], [p.name for p in found.problems]) == (["a"], ["locked/"])
    assert found.hides(f"{folder.root}/locked/b.png") and found.covers(f"{folder.root}/gone/b.png")


@pytest.mark.parametrize("name", ["msrc21", "voc2007", "formats/cityscapes", "formats/msrc_bmp"])
def test_a_real_datasets_images_keep_their_names(real_data, name):
    own = {sample.image: sample.name for sample in open_dataset(real_data / name)}
    found = {sample.image: sample.name for sample in open_inputs([real_data / name])}
    assert own.items() <= found.items()
    assert all("JPEGImages" in str(image) for image in found.keys() - own.keys())
