import os
import pickle
import shutil
import subprocess
import sys

import fsspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.data import VOID, Dataset, Source, open_dataset, open_inputs, read_image, read_objects
from pottics_dask.errors import InputError


def names(dataset):
    return [sample.name for sample in dataset]


@pytest.fixture
def add(folder, stripes):
    def write(image, mask=None):
        folder.photo(image)
        if mask:
            folder.write(mask, stripes(0, 1))

    return write


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/x.JPG", "masks/x.png"),
        ("Images/x.jpg", "Masks/X_mask.PNG"),
        ("images/x.bmp", "GroundTruth/x_GT.bmp"),
        ("images/x.jpg", "labels/x.jpg.png"),
        ("images/x.jpg", "annotations/mask_x.png"),
        ("images/img_1.jpg", "masks/mask_1.png"),
        ("images/segment 1.jpg", "masks/segment 1-seg.png"),
        ("images/a/v1.2 caf\u00e9.jpg", "masks/a/v1.2 cafe\u0301.png"),
        ("images/[1]*.jpg", "masks/[1]*.png"),
        ("unpacked/images/x.jpg", "unpacked/masks/x.png"),
        ("x.jpg", "x_mask.png"),
    ],
)
def test_masks_find_their_images(folder, add, image, mask):
    add(image, mask)
    for litter in (".DS_Store", "._x.png", "Thumbs.db", ".ipynb_checkpoints/x.png"):
        for path in (image, mask):
            folder.write(f"{os.path.dirname(path) or '.'}/{litter}", b"junk")  # noqa: PTH120
    [sample] = folder.check().usable
    assert (sample.image.path, sample.labels.source.path) == (folder.root / image, folder.root / mask)
    assert not folder.remarks()
    assert [s.image for s in open_inputs([folder.root])] == [sample.image]


def test_names_never_clash(folder, add):
    for image in ("a/x.jpg", "b/x.jpg", "x.jpg", "x.png", "x_jpg.bmp", "Y.png", "y.png"):
        add(f"images/{image}", f"masks/{image}.png")
    dataset = open_dataset(folder.root)
    assert names(dataset) == ["Y_png", "a/x", "b/x", "x_jpg_2", "x_png", "x_jpg", "y_png_2"]
    assert all(s.labels.source.path.name == s.image.path.name + ".png" for s in dataset)
    assert names(Dataset.from_arrays([0, 0, 0], names=["../../x", "/x", "C:\\d\\v1.2"])) == [
        "x",
        "x_2",
        "d/v1.2",
    ]


def test_pairing_problems_are_all_reported(folder, add, stripes):
    add("images/good.png", "masks/good.png")
    add("images/bare.png")
    add("images/twice.png", "masks/twice.png")
    folder.write("masks/twice_mask.png", stripes(0, 1))
    folder.write("masks/lost.png", stripes(0, 1))
    result = folder.check()
    assert names(result.usable) == ["good"]
    assert "lost.png: has no image" in str(result.errors[0])
    assert "twice.png: has several masks" in str(result.errors[1])
    assert "bare.png: has no labels" in str(result.remarks[0])


@pytest.mark.parametrize("pattern", ["{split}/{kind}/{name}", "{kind}/{split}/{name}"])
def test_split_folders(folder, add, pattern):
    for split in ("Train", "valid", "test"):
        add(*(pattern.format(split=split, kind=kind, name="x.png") for kind in ("images", "masks")))
    dataset = open_dataset(folder.root)
    assert names(dataset.training()) == ["Train/x"]
    assert names(dataset.testing()) == ["test/x"]
    for asked in ("TRAIN, val", ["train", "validation"], "trainval"):
        part = open_dataset(folder.root, asked)
        assert names(part) == names(part.training()) == names(part.testing()) == ["Train/x", "valid/x"]
        assert len(part.files()) == 6
    with pytest.raises(InputError, match=r"no split 'tran'.*test, train, valid"):
        open_dataset(folder.root, "tran")


def test_an_unlabelled_test_split_is_not_scored(folder, add):
    add("train/images/a.png", "train/masks/a.png")
    add("val/images/b.png", "val/masks/b.png")
    add("test/images/c.png")
    assert names(open_dataset(folder.root).testing()) == ["b"]
    assert names(open_inputs([folder.root], "test")) == ["c"]


def test_training_never_takes_test_images(folder, add):
    add("images/a.png", "masks/a.png")
    add("images/b.png", "masks/b.png")
    assert names(open_dataset(folder.root).training()) == ["a", "b"]
    folder.write("test.txt", "b")
    assert names(open_dataset(folder.root).training()) == ["a"]
    folder.write("test.txt", "a\nb")
    with pytest.raises(InputError, match="--split test"):
        open_dataset(folder.root).training()
    folder.write("test.txt", "b")
    folder.write("train.txt", "a\nb")
    assert names(open_dataset(folder.root).training()) == ["a"]
    assert "b.png (train, test)" in folder.remarks()
    folder.write("train.txt", "")
    with pytest.raises(InputError, match="nothing to train on"):
        open_dataset(folder.root).training()


@pytest.mark.parametrize(
    "text",
    [
        "a/x\nmy y\n",
        "\ufeffa/x\r\n\r\n  my y \r\n",
        "A\\X.BMP\n# a note\nMY Y.png",
        '"C:\\data\\images\\a\\x.png"\n./images/my y.png;',
        "images/a/x.png masks/a/x.png\nmy y\nmy y",
    ],
)
def test_list_files_as_people_save_them(folder, other, add, text):
    for name in ("a/x", "b/x", "my y"):
        add(f"images/{name}.png", f"masks/{name}.png")
    dataset = open_dataset(folder.root, other.write("mine.txt", text))
    assert names(dataset) == ["a/x", "my y"]
    assert not dataset.problems


def test_list_entries_that_fit_no_single_image(folder, add):
    for name in ("a/x", "b/x", "b/y"):
        add(f"images/{name}.png", f"masks/{name}.png")
    folder.write("train.txt", "x\na/y\nb/x")
    folder.write("test.txt", "b/y")
    assert "'x' fits 2 images" in folder.errors(split="train")
    assert "'a/y' is no image here" in folder.errors(split="train")
    assert not folder.errors(split="test")


@pytest.mark.parametrize(
    "text",
    [
        "image,mask,split,group\np/a.png,m/1.png,train,g\np/b.png,m/2.png,test,h\n",
        "\ufeffMy data\r\n\r\nImage Path; Mask Path ;SPLIT;Group\r\nP\\A.PNG;.\\m\\1.png;Train;g\r\n;;;\r\n"
        "p\\b.png;m\\2.png;TEST;h\r\n",
        'group\tnote\tmask\timage\tsplit\ng\t"x,y"\tm/1.png\tp/a.png\ttrain\nh\t\tm/2.png\tp/b.png\ttest',
    ],
)
def test_manifests(folder, add, text):
    add("p/a.png", "m/1.png")
    add("p/b.png", "m/2.png")
    path = folder.write("list.csv", text)
    for dataset in (open_dataset(path), open_dataset(folder.root)):
        rows = [(s.name, s.labels.source.path.name, s.split, s.group) for s in folder.check(dataset).usable]
        assert rows == [("a", "1.png", "train", "g"), ("b", "2.png", "test", "h")]
        assert str(path) in dataset.files()


def test_a_manifest_of_bare_file_names(folder, add):
    add("Image/a.png", "Mask/1.png")
    folder.write("metadata.csv", "Image,Mask\na.png,1.png")
    assert [s.labels.source.path for s in folder.check().usable] == [folder.root / "Mask/1.png"]


def test_a_manifest_that_names_a_missing_file(folder, add):
    add("a.png", "m.png")
    folder.write("list.csv", "image,mask\na.png,m.png\nb.png,m.png")
    assert "b.png: no such file" in folder.errors()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("classes.csv", "name,value\nbare soil,0\nleaf,255\n"),
        ("Classes.CSV", "\ufeffValue;Class Name\r\n\r\n255;leaf\r\n0.0; bare soil\r\n"),
        ("class_dict.csv", "name,r,g,b\nbare soil,0,0,0\nleaf,255,255,255\n"),
        ("classes.csv", 'name,color\nbare soil,"0,0,0"\nleaf,#FFFFFF\nvoid,#ff0000\n'),
        ("classes.csv", "name,colour\nbare soil,0,0,0\nleaf,255,255,255\n"),
        ("classes.csv", "name,value,ignore\nbare soil,0,\nleaf,255,no\nruler,7,yes\n"),
        ("classes.csv", "0,bare soil\n255,leaf\n"),
        ("classes.txt", "bare soil\r\n\r\nleaf\r\n"),
        ("labelmap.txt", "bare soil:0;0;0::\r\nleaf : 255, 255, 255\r\n"),
        ("labels.txt", "0 bare soil\n255: leaf\n"),
    ],
)
def test_class_tables(folder, stripes, file, text):
    folder.pairs(stripes(255, 0)).write(file, text)
    encoding, labels = folder.labels()
    assert encoding.names == ("bare soil", "leaf")
    assert_array_equal(labels, [stripes(1, 0)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,value\na,0\nb,one\n", "line 3: cannot read 'b, one'"),
        ("name,value\na,0\nb,0\n", "value 0 is both 'a' and 'b'"),
        ("a;b\nc;d\n", "no column of class names"),
        ("name,value\ncaf\u00e9,0\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_bad_class_tables(folder, stripes, text, cause):
    folder.pairs(stripes(0, 1)).write("classes.csv", text)
    with pytest.raises(InputError, match=f"classes.csv.*{cause}"):
        open_dataset(folder.root)


def test_a_list_of_tags_is_no_class_table(folder, stripes):
    folder.pairs(stripes(0, 1)).write("labels.txt", "0.png healthy\n1.png sick")
    assert folder.labels()[0].names == ("0", "1")


def test_a_colour_missing_from_the_table(folder, stripes):
    folder.pairs(stripes((0, 0, 0), (9, 0, 0)), stripes((0, 0, 0), (0, 9, 0)))
    folder.write("classes.csv", "name,colour\nsoil,#000000\nleaf,#090000\n")
    assert "1.png: holds colour 0,9,0, which the class table does not have" in folder.errors()


def test_voc_from_the_devkit_or_the_year(folder, stripes):
    year = "VOCdevkit/VOC2012"
    for name in ("2008_000001", "2008_000002", "2008_000003"):
        folder.photo(f"{year}/JPEGImages/{name}.jpg")
    for name, split in (("2008_000001", "train"), ("2008_000002", "val")):
        folder.write(f"{year}/SegmentationClass/{name}.png", stripes(0, 255, 15))
        folder.write(f"{year}/SegmentationObject/{name}.png", stripes(0, 255, 2))
        folder.write(f"{year}/ImageSets/Segmentation/{split}.txt", name)
    folder.write(f"{year}/ImageSets/Segmentation/trainval.txt", "2008_000001\n2008_000002")
    for path in ("", "VOCdevkit", year):
        dataset = open_dataset(folder.root / path)
        assert [(s.name, s.split) for s in dataset] == [("2008_000001", "train"), ("2008_000002", "val")]
    encoding, labels = folder.labels()
    assert (encoding.names, encoding.colours) == (("background", "person"), ((0, 0, 0), (192, 128, 128)))
    assert_array_equal(labels[0], stripes(0, VOID, 1, dtype=int))
    assert_array_equal(read_objects(dataset[0]), stripes(0, VOID, 2, dtype=int))
    shutil.copytree(folder.root / year, folder.root / "VOCdevkit/VOC2007")
    with pytest.raises(InputError, match="VOC2007, VOC2012"):
        open_dataset(folder.root)


def test_cvat_export_unpacked_or_zipped(folder, stripes, tmp_path):
    folder.write(
        "labelmap.txt",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nweed: tall:250,50,83::\ncrop:1,2,3::\n",
    )
    folder.write("ImageSets/Segmentation/default.txt", "day 1/a\nb\n")
    folder.write("SegmentationClass/day 1/a.png", stripes((1, 2, 3), (0, 0, 0), (250, 50, 83)))
    folder.write("SegmentationClass/b.png", stripes(2, 0, 1))
    with pytest.raises(InputError, match="export again with the images"):
        open_dataset(folder.root)
    folder.photo("JPEGImages/day 1/a.jpg")
    folder.photo("JPEGImages/b.jpg")
    for path in (folder.root, shutil.make_archive(tmp_path / "task", "zip", folder.root)):
        encoding, labels = folder.labels(open_dataset(path).training())
        assert encoding.names == ("background", "weed: tall", "crop")
        assert_array_equal(labels, [stripes(2, 0, 1)] * 2)


def test_cityscapes(folder, stripes):
    for split in ("train", "test"):
        folder.photo(f"leftImg8bit/{split}/ulm/ulm_1_leftImg8bit.png")
        folder.write(f"gtFine/{split}/ulm/ulm_1_gtFine_labelIds.png", stripes(26, 9, 7))
        folder.photo(f"gtFine/{split}/ulm/ulm_1_gtFine_color.png")
    encoding, labels = folder.labels()
    assert (encoding.names, encoding.values.tolist()) == (("road", "car"), [7, 26])
    assert_array_equal(labels, [stripes(1, VOID, 0, dtype=int)])


def test_msrc(folder, stripes):
    folder.photo("Images/1_1_s.png")
    folder.write("GroundTruth/1_1_s_GT.bmp", stripes((0, 0, 128), (0, 0, 0), (128, 0, 128), (0, 128, 0)))
    folder.write("Train.txt", "1_1_s.bmp\r\n")
    encoding, labels = folder.labels(split="train")
    assert encoding.names == ("grass", "cow")
    assert_array_equal(labels, [stripes(1, VOID, VOID, 0, dtype=int)])


def test_urls(folder, stripes, tmp_path):
    folder.pairs(stripes(0, 1), stripes(1, 0)).write("train.txt", "1")
    memory = fsspec.filesystem("memory")
    memory.put(str(folder.root), f"/{tmp_path.name}", recursive=True)
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "set")
    for url in (f"memory://{tmp_path.name}/", f"zip://set::{archive}", f"file://{folder.root}"):
        dataset = pickle.loads(pickle.dumps(open_dataset(url, "train")))
        assert_array_equal(folder.labels(dataset)[1], [stripes(1, 0)])
        assert dataset[0].image.digest() == Source.of(folder.root / "images/1.png").digest()
    [sample] = open_inputs([f"memory://{tmp_path.name}/images/0.png"])
    assert_array_equal(read_image(sample.image), read_image(folder.root / "images/0.png"))
    memory.rm(f"/{tmp_path.name}", recursive=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr@et@bucket/a.png", "s3://bucket/a.png"),
        ("https://token@host.invalid/a.png?signature=secret", "https://host.invalid/a.png"),
        ("http://host.invalid:80/a@2x.png", "http://host.invalid:80/a@2x.png"),
    ],
)
def test_credentials_are_never_shown(url, shown):
    assert str(Source(url)) == shown and shown in repr(Source(url))


def test_linked_folders_are_followed_but_not_in_circles(folder, other, stripes):
    other.pairs(stripes(0, 1))
    folder.root.mkdir()
    for name in ("images", "masks"):
        (folder.root / name).symlink_to(other.root / name)
    (other.root / "images/loop").symlink_to(other.root / "images")
    assert names(folder.check().usable) == ["0"]


def test_folders_that_are_no_dataset(folder):
    with pytest.raises(InputError, match="set: no such folder"):
        open_dataset(folder.root)
    folder.photo("pictures/a.png")
    with pytest.raises(InputError, match=r"It holds:\n  pictures/: 1 \.png"):
        open_dataset(folder.root)


def test_inputs_of_several_kinds(folder, other, add):
    add("images/x.jpg", "masks/x.png")
    single = other.photo("a/x.png")
    other.photo("b/deep/y.v2.webp")
    dataset = open_inputs([folder.root, single, other.root / "b", str(single)])
    assert names(dataset) == ["deep/y.v2", "x_jpg", "x_png"]
    assert all(sample.labels is None for sample in dataset)
    assert str(folder.root / "masks/x.png") in dataset.files()
    assert str(folder.root / "masks/x.png") in open_inputs([folder.root]).files()


def test_arrays(folder, stripes):
    images = np.zeros((3, 12, 18, 3), np.uint8)
    masks = [stripes(0, 2), stripes(2, 255, 1), None]
    dataset = Dataset.from_arrays(
        images, masks, names="abc", class_names=["x", "y", "z"], ignore=["y"], groups=[1, 1, 2]
    )
    encoding, labels = folder.labels(dataset)
    assert encoding.names == ("x", "z")
    assert_array_equal(labels, [stripes(0, 1), stripes(1, VOID, VOID, dtype=int)])
    assert [(s.name, s.group) for s in dataset[1:]] == [("b", "1"), ("c", "2")]
    with pytest.raises(InputError, match="3 images but 2 masks"):
        Dataset.from_arrays(images, masks[:2])


def test_the_package_imports_nothing_heavy():
    heavy = {"dask", "zarr", "numba", "sklearn", "scipy"}
    code = f"import sys, pottics_dask.data; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
