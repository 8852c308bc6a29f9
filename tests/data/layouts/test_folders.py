"""Layouts without a reader of their own, a mask per class, and class names wherever tools put them."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.cli.arguments import parser
from pottics_dask.data import VOID, open_dataset
from pottics_dask.errors import InputError
from pottics_dask.store.stamps import write_png

BLACK, RED, GREEN = (0, 0, 0), (200, 0, 0), (0, 200, 0)


def proposals(path):
    """The datasets that the commands of a refusal open."""
    with pytest.raises(InputError) as refusal:
        open_dataset(path)
    lines = re.findall(r"^  pottics (check .*)", str(refusal.value), re.MULTILINE)
    given = [parser().parse_args(shlex.split(line)) for line in lines]
    return [open_dataset(a.dataset, images=a.images, masks=a.masks) for a in given]


def pairs(dataset, root):
    return [
        tuple(source.path.relative_to(root).as_posix() for source in (s.image, s.labels.source))
        for s in dataset
    ]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("Tile {}/images/part.jpg", "Tile {}/masks/part.png"),
        ("ds{}/img/a.jpg", "ds{}/masks_machine/a.png"),
        ("default/image_2/{}.jpg", "default/semantic/{}.png"),
        ("train/{}.jpg", "trainannot/{}.png"),
        ("imgsFine/leftImg8bit/d/a{}_leftImg8bit.jpg", "gtFine/d/a{}_gtFine_labelIds.png"),
        ("it's $(here) [1]/{}.jpg", "`x`; y/{}.png"),
        ("{}.jpg", "{}.png"),
        ("raw/{}.png", "raw/{}_Simple Segmentation.tif"),
        ("raw/{}.jpg", "truth/{}.npy"),
    ],
)
def test_the_proposed_command_opens_the_dataset(folder, stripes, image, mask):
    for at in (1, 2):
        folder.photo(image.format(at))
        if mask.endswith(".npy"):
            np.save(folder.write(mask.format(at), b""), stripes(0, at))
        else:
            folder.write(mask.format(at), stripes(0, at))
    [dataset] = proposals(folder.root)
    assert pairs(dataset, folder.root) == [(image.format(at), mask.format(at)) for at in (1, 2)]
    assert_array_equal(folder.labels(dataset)[1], [stripes(0, 1), stripes(0, 2)])


def test_folders_inside_an_archive(folder, stripes, tmp_path):
    for tile in "ab":
        folder.photo(f"{tile}/raw/x.jpg")
        folder.write(f"{tile}/truth/x.png", stripes(0, 1))
    folder.write("classes.txt", "soil\nleaf")
    archive = shutil.make_archive(tmp_path / "all", "zip", folder.root)
    for dataset in (*proposals(archive), open_dataset(archive, images="*/raw", masks="*/truth")):
        assert [sample.name for sample in dataset] == ["a/x", "b/x"]
        assert folder.labels(dataset)[0].names == ("soil", "leaf")


def test_several_folders_of_masks_get_a_question(folder, stripes):
    for split, name in (("training", "21"), ("test", "01")):
        folder.photo(f"{split}/images/{name}_{split}.tif")
        folder.write(f"{split}/mask/{name}_{split}_mask.gif", stripes(0, 255, 255))
        folder.write(f"{split}/1st_manual/{name}_manual1.gif", stripes(0, 0, 255))
    with pytest.raises(InputError, match="both mask/ and 1st_manual/"):
        open_dataset(folder.root / "training")
    manual, discs = proposals(folder.root)
    assert pairs(manual.training(), folder.root) == [
        ("training/images/21_training.tif", "training/1st_manual/21_manual1.gif")
    ]
    assert (
        f"Labels from: {folder.root}/test/mask; {folder.root}/training/mask" in folder.check(discs).summary()
    )


def test_photos_and_our_own_predictions_are_no_candidates(folder, stripes):
    folder.pairs(stripes(0, 1)).photo("overlays/0.png")
    write_png(str(folder.root / "predicted/0.png"), stripes(1, 0), "stamp")
    assert_array_equal(folder.labels()[1], [stripes(0, 1)])


def test_patterns_that_a_shell_expanded_keep_their_splits(folder, stripes, monkeypatch):
    for split in ("train", "test"):
        folder.photo(f"{split}/x.jpg")
        folder.write(f"{split}annot/x.png", stripes(0, 1))
        folder.write(f"{split}.txt", f"/{split}/x.jpg {split}annot/x.png")
    monkeypatch.chdir(folder.root)
    both = open_dataset(images=["train", "test"], masks=["trainannot/x.png", "testannot/x.png"])
    assert pairs(both.training(), folder.root) == [("train/x.jpg", "trainannot/x.png")]
    assert pairs(both.testing(), folder.root) == [("test/x.jpg", "testannot/x.png")]
    assert not folder.check(open_dataset(images="train", masks="trainannot")).errors


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"images": "images"}, "both --images and --masks"),
        ({"images": "images", "masks": "nowhere"}, "--masks nowhere: fits no image file"),
        ({"images": "images", "masks": "masks/*.tif"}, "fits no image file"),
        ({"images": "images", "masks": "images"}, "Every file of --images"),
    ],
)
def test_folders_that_fit_nothing(folder, stripes, options, cause):
    with pytest.raises(InputError, match=cause):
        open_dataset(folder.pairs(stripes(0, 1)).root, **options)


@pytest.mark.parametrize(
    "pattern",
    [
        "masks/{image}_{name}.png",
        "masks/{image}-{name}-0.png",
        "masks/{image}_{name}_mask.png",
        "masks/{name}_{image}.png",
        "masks/{name}/{image}.png",
        "masks/{image}/{name}.png",
    ],
)
def test_a_mask_per_class(folder, stripes, pattern):
    for image in "ab":
        folder.photo(f"images/{image}.jpg")
        folder.write(pattern.format(image=image, name="leaf"), stripes(255, 255, 0))
    spot = folder.write(pattern.format(image="a", name="rust spot"), stripes(0, 255, 0))
    encoding, labels = folder.labels()
    assert encoding.names == ("background", "leaf", "rust spot")
    assert_array_equal(labels, [stripes(1, 2, 0), stripes(1, 1, 0)])
    assert str(spot) in open_dataset(folder.root).files()
    folder.write("classes.csv", "name,value\nrust spot,5\nleaf,9")
    assert folder.labels()[0].values.tolist() == [0, 5, 9]


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (("leaf-0", "leaf-1"), ("background", "leaf"), (1, 1, 0)),
        (("class_0", "class_1"), ("background", "class_0", "class_1"), (1, 2, 0)),
        (("background", "leaf"), ("background", "leaf"), (0, 1, VOID)),
    ],
)
def test_names_of_class_masks(folder, stripes, names, classes, expected):
    folder.photo("images/a.jpg")
    for name, mask in zip(names, (stripes(255, 0, 0), stripes(0, 255, 0)), strict=True):
        folder.write(f"masks/a-{name}.png", mask)
    encoding, labels = folder.labels()
    assert encoding.names == classes
    assert_array_equal(labels, [stripes(*expected, dtype=int)])


def test_a_word_after_the_name_is_a_class_only_in_two_valued_masks(folder, stripes):
    for image, word in zip("ab", ("leaf", "fruit"), strict=True):
        folder.photo(f"images/{image}.jpg")
        folder.write(f"masks/{image}_{word}.png", stripes(0, 255))
    assert folder.labels()[0].names == ("background", "fruit", "leaf")
    assert folder.labels(read_as="classes")[0].names == ("0", "255")
    folder.write("masks/a_leaf.png", stripes(0, 100, 255))
    assert folder.labels()[0].names == ("0", "100", "255")


def test_versions_of_one_mask_are_no_classes(folder, stripes):
    folder.photo("images/a.jpg")
    folder.write("masks/a_anna.png", stripes(1, 1, 1, 1, 0, 0))
    folder.write("masks/a_bob.png", stripes(0, 1, 1, 1, 1, 0))
    assert "two versions of one mask" in folder.errors()
    folder.write("masks/a_bob.png", stripes(0, 1, 2))
    assert "--masks 'FOLDER/**/*bob*.png'" in folder.errors()
    assert_array_equal(folder.labels(images="images", masks="masks/**/*bob*.png")[1], [stripes(0, 1, 2)])


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("label_colors.txt", "200 0 0\tleaf\r\n0 200 0 fruit\r\n"),
        ("label_colors.txt", "0 0 0 background\n200 0 0 leaf\n0 200 0 fruit"),
        ("obj_class_to_machine_color.json", json.dumps({"fruit": [2] * 3, "leaf": [1] * 3})),
        ("id2label.json", json.dumps({"0": "background", "1": "leaf", "2": "fruit"})),
        ("dataset_meta.json", json.dumps({"labels": ["background", "leaf", "fruit"]})),
        ("train/_classes.csv", "Pixel Value, Class\n0, background\n1, leaf\n2, fruit"),
        ("train/masks/classes.txt", "background\nleaf\nfruit"),
    ],
)
def test_class_names_wherever_the_export_puts_them(folder, stripes, file, text):
    folder.photo("train/images/a.jpg")
    folder.write("train/masks/a.png", stripes(0, 1, 2))
    folder.write(file, text)
    for dataset in (
        open_dataset(folder.root),
        open_dataset(folder.root / "train"),
        open_dataset(images=folder.root / "train/images", masks=folder.root / "train/masks"),
    ):
        assert folder.labels(dataset)[0].names == ("background", "leaf", "fruit")


def test_datumaro_names_colours_and_void(folder, stripes):
    meta = {"label_map": {"0": "Void", "1": "rust", "2": "leaf"}, "segmentation_colors": [BLACK, RED, GREEN]}
    folder.pairs(stripes(GREEN, BLACK, RED)).write("dataset_meta.json", json.dumps(meta))
    encoding, labels = folder.labels()
    assert encoding.names == ("rust", "leaf")
    assert_array_equal(labels, [stripes(1, VOID, 0, dtype=int)])


def test_tables_of_two_splits_must_agree(folder, stripes):
    for split, name in (("train", "leaf"), ("valid", "fruit")):
        folder.photo(f"{split}/a.jpg")
        folder.write(f"{split}/a_mask.png", stripes(0, 1))
        folder.write(f"{split}/_classes.csv", f"Pixel Value, Class\n0, background\n1, {name}")
    with pytest.raises(InputError, match="value 1 is both 'leaf' and 'fruit'"):
        open_dataset(folder.root)


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 255)])
def test_own_classes_in_the_folders_of_voc(folder, stripes, values):
    folder.photo("VOC2007/JPEGImages/000001.jpg")
    folder.write("VOC2007/SegmentationClass/000001.png", stripes(*values))
    folder.write(
        "VOC2007/Annotations/000001.xml", "<annotation><object><name>person</name></object></annotation>"
    )
    assert folder.labels()[0].names == tuple(map(str, values))


def test_the_numpy_masks_of_labelme2voc(folder, stripes):
    folder.photo("JPEGImages/a.jpg")
    np.save(folder.write("SegmentationClass/a.npy", b""), stripes(0, -1, 1, dtype=np.int32))
    folder.write("class_names.txt", "_background_\nleaf")
    assert_array_equal(folder.labels()[1], [stripes(0, VOID, 1, dtype=int)])
