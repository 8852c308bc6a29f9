import pytest
from numpy.testing import assert_array_equal

from pottics_dask.data import open_dataset
from pottics_dask.errors import InputError

WINDOW, WALL = ("no", 4, 3, 7, 6), ("wall", 2, 1, 15, 10)


def row(number, box):
    _, left, top, right, bottom = box
    points = (left, top), (left + 1, top), (right, top), (right, bottom), (left, bottom)
    return f"{number} " + " ".join(f"{x / 18:.6f} {y / 12:.6f}" for x, y in points) + "\n"


@pytest.mark.parametrize(
    ("image", "labels", "settings"),
    [
        (
            "images/{}/{}.png",
            "labels/{}/{}.txt",
            "path: ../sets/x\ntrain: images/train\nval: images/valid\ntest:",
        ),
        (
            "{}/images/{}.png",
            "{}/labels/{}.txt",
            "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        ),
        ("{}/images/{}.png", "{}/labels/{}.txt", "train: [C:\\me\\train\\images]\nval: /home/me/valid"),
        ("images/{}/{}.png", "labels/{}/{}.txt", "Train: Train.txt\nValidation: v.txt"),
        ("{}/{}.png", "{}/{}.txt", ""),
    ],
    ids=["Ultralytics", "Roboflow", "moved", "CVAT", "beside"],
)
def test_exports(folder, named, painted, image, labels, settings):
    for split, name, rows in (("train", "a", row(0, WINDOW) + row(1, WALL)), ("valid", "b", "")):
        folder.photo(image.format(split, name))
        folder.write(labels.format(split, name), rows)
    if "txt" in settings:
        folder.write("Train.txt", "data/images/train/a.png")
        folder.write("v.txt", "./images/valid/b.png")
    folder.write("data.yaml", settings + "\nnames: [no, wall]")
    assert_array_equal(named(), [painted(WALL, WINDOW), painted()])
    for path in (folder.root, folder.root / "data.yaml", folder.root.parent):
        dataset = open_dataset(path)
        assert dataset.table.names == ("background", "no", "wall")
        assert [[s.name[-1] for s in part] for part in (dataset.training(), dataset.testing())] == [
            ["a"],
            ["b"],
        ]


def test_classes_without_names_are_numbered(folder, named, painted):
    folder.photo("images/train/a.png")
    folder.write("labels/train/a.txt", row(1, WALL))
    folder.write("set.yaml", "train: images/train\nnc: 2\n# names: [a, b]")
    assert_array_equal(named(), [painted(("class_1", *WALL[1:]))])


@pytest.mark.parametrize(
    ("settings", "values", "expected"),
    [
        ("names: [soil, disc]", (0, 1, 255), ("soil", "disc", "")),
        ("names: [soil, disc]\nlabel_mapping:", (1, 255, 0), ("disc", "", "soil")),
        ("names: [disc]", (0, 1, 255), ("background", "disc", "")),
        (
            "names: [soil, disc]\nlabel_mapping: {-1: ~, 0: ignore_label, 3: null, 7: 0, 8: 1, 9: 1}",
            (0, 3, 7, 8, 9, 1),
            ("", "", "soil", "disc", "disc", "disc"),
        ),
        ("names: [soil, disc]\nlabel_mapping: {0: 1, 255: 0}", (0, 255), ("disc", "soil")),
    ],
)
@pytest.mark.parametrize("directory", ["masks", "semantic"])
def test_semantic_masks(folder, named, stripes, settings, values, expected, directory):
    for split in ("train", "val"):
        folder.photo(f"images/{split}/{split}.jpg")
        folder.write(f"{directory}/{split}/{split}.png", stripes(*values))
    path = folder.write(
        "set.yaml", f"train: images/train\nval: images/val\nmasks_dir: {directory}\n{settings}"
    )
    for dataset in map(open_dataset, (path, folder.root)):
        assert_array_equal(named(dataset), [stripes(*expected, dtype=str)] * 2)
        assert [sample.name for sample in dataset.training()] == ["train/train"]


def test_semantic_problems(folder, stripes):
    folder.pairs(stripes(0, 1, 5)).write("masks/extra.png", stripes(0, 1))
    folder.write("data.yaml", "masks_dir: masks\nnames: [soil, disc]")
    assert {error.kind for error in folder.check().errors} == {
        "unpaired labels",
        "unknown label",
        "no labels",
    }
    folder.write("data.yaml", "masks_dir: masks\nnames: [soil, disc]\nlabel_mapping: {5: 2}")
    with pytest.raises(InputError, match="class id 2"):
        open_dataset(folder.root)
    folder.write("data.yaml", "masks_dir: mask\nnames: [soil, disc]")
    with pytest.raises(InputError, match="masks_dir is 'mask'"):
        open_dataset(folder.root)


def test_a_binary_semantic_mask_may_have_one_bit(folder, named, stripes):
    folder.pairs(stripes(0, 1) > 0).write("data.yaml", "masks_dir: masks\nnames: [crack]")
    assert_array_equal(named(), [stripes("background", "crack", dtype=str)])


def test_label_studio_names_boxes_and_unlabelled_images(folder, named, painted):
    for name in "abc":
        folder.photo(f"images/{name}.png")
    folder.write("labels/a.txt", row(1, WALL))
    folder.write("labels/b.txt", "0 0.5 0.5 0.333333 0.5\n")
    folder.write("classes.txt", "no\nwall\n")
    assert_array_equal(named(), [painted(WALL)])
    assert_array_equal(named(weak_labels=True), [painted(WALL), painted(("no", 6, 3, 12, 9))])
    assert [s.supervision for s in open_dataset(folder.root, weak_labels=True)] == ["mask", "boxes", None]
    before = open_dataset(folder.root)[0].labels.digest()
    folder.write("classes.txt", "wall\nno\n")
    assert open_dataset(folder.root)[0].labels.digest() != before
    folder.write("labels/a.txt", "")
    with pytest.raises(InputError, match=r"only boxes.*--weak-labels"):
        open_dataset(folder.root)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a", row(2, WALL), "line 1: 2 is not the number of a class"),
        ("a", "\n0 2 1 15 1 15 10", "line 2: its coordinates are not fractions"),
        ("a", row(0, WALL).strip() + " 0.9", "no confidence"),
        ("b", row(0, WALL), "b.txt: has no image"),
    ],
)
def test_bad_rows(folder, name, text, cause):
    folder.photo("images/a.png")
    folder.write("labels/a.txt", row(0, WALL))
    folder.write(f"labels/{name}.txt", text)
    folder.write("data.yaml", "names:\n  0: no\n  1: wall")
    assert cause in folder.errors()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kpt_shape: [17, 3]\nnames: [a]", "YOLO for poses"),
        ("a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "not valid YOLO"),
        ("a: &a [x, x]\ntrain: [*a, *a]\nnames: [a]", "not valid YOLO"),
    ],
)
def test_bad_settings(folder, text, cause):
    folder.photo("images/a.png")
    folder.write("labels/a.txt", "")
    folder.write("data.yaml", text)
    with pytest.raises(InputError, match=cause):
        open_dataset(folder.root)
