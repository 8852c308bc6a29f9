"""Boxes and tags, alone and beside masks."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.data import VOID, Dataset, holdout, open_dataset, open_inputs, read_labels, read_tags
from pottics_dask.errors import InputError

NAMES = "name,value\nbackground,0\ncat,1\ntraffic light,2\nrare,3\n"


def xml(*things, size=(18, 12)):
    objects = "".join(
        f"<object><name>{name}</name><difficult>{sum(difficult)}</difficult>"
        "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
        f"<bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for name, a, b, c, d, *difficult in things
    )
    return (
        f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"
    )


def painted(small, large):
    labels = np.zeros((12, 18), int)
    labels[2:10, 1:9] = large
    labels[4:6, 3:5] = small
    return labels


SMALL, LARGE = (4, 5, 5, 6), (2, 3, 9, 10)  # the corners of those two, as VOC counts


def held(sample, encoding):
    return [
        name for name, is_held in zip(encoding.names, read_tags(sample, encoding), strict=True) if is_held
    ]


@pytest.fixture
def voc(folder, stripes):
    for name in ("m1", "m2", "m3", "b1", "b2", "b3"):
        folder.photo(f"JPEGImages/{name}.jpg")
        folder.write(
            f"Annotations/{name}.xml", xml(("Cat", *SMALL), ("dog", *LARGE), ("cow", 18, 12, 25, 12, 1))
        )
        if name[0] == "m":
            folder.write(f"SegmentationClass/{name}.png", stripes(0, 8))
    lists = {
        "Segmentation": {"train": "m1", "val": "m2", "trainval": "m1 m2", "test": "m3"},
        "Main": {"train": "m1 m2 m3 b1", "val": "b2", "trainval": "m1 m2 m3 b1 b2", "test": "b3"},
    }
    for task, splits in lists.items():
        for split, names in splits.items():
            folder.write(f"ImageSets/{task}/{split}.txt", names.replace(" ", "\n"))
    folder.write("ImageSets/Main/cat_train.txt", "m1  1\nb1 -1")
    return folder


def test_voc_boxes_join_by_the_detection_lists_and_are_never_scored(voc):
    def names(dataset):
        return " ".join(sample.name for sample in dataset)

    everything, trainval, test = (
        open_dataset(voc.root, s, weak_labels=True) for s in (None, "trainval", "test")
    )
    assert [sample.supervision for sample in trainval] == ["boxes", "boxes", "mask", "mask"]
    assert (names(trainval), names(trainval.testing())) == ("b1 b2 m1 m2", "m1 m2")
    assert (names(everything.training()), names(everything.testing()), names(test)) == ("b1 m1", "m3", "m3")
    assert names(open_dataset(voc.root)) == "m1 m2 m3"
    assert names(open_inputs([voc.root], "trainval")) == "m1 m2"
    assert "3 images have only boxes or tags" in voc.remarks() and "--weak-labels" in voc.remarks()


def test_voc_boxes_are_painted_smaller_over_larger(voc):
    result = voc.check(split="trainval", weak_labels=True)
    assert result.encoding.names == ("background", "cat", "dog")
    expected = painted(1, 2)
    expected[-1, -1] = VOID
    assert_array_equal(read_labels(result.usable[0], result.encoding), expected)
    assert [held(s, result.encoding) for s in result.usable[1:3]] == [
        ["background", "cat", "dog"],
        ["background", "cat"],
    ]
    assert "2 by masks, 2 by boxes, 0 by tags" in result.summary()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (xml(("cat", 30, 1, 40, 5)), "outside the image"),
        (xml(("cat", 9, 1, 2, 5)), "inside out"),
        (xml(("yeti", *SMALL)), "'yeti', which the class table does not have"),
        (xml(("cat", *SMALL), size=(36, 24)), "its size is 36 x 24"),
        (xml(("cat", "", 1, 2, 5)), "bndbox/xmin"),
        (xml(("cat", "nan", 1, 2, 5)), "not valid VOC XML"),
        (xml(("cat", *SMALL))[:-9], "not valid XML"),
        ("<metadata/>", "not valid VOC XML"),
    ],
    ids=range(8),
)
def test_bad_boxes_fail_alone(voc, text, cause):
    voc.write("Annotations/b1.xml", text)
    [error] = voc.check(weak_labels=True).errors
    assert error.name == "b1" and "b1.xml" in str(error) and cause in str(error)


@pytest.mark.parametrize(
    "places", [("", ""), ("images/", "annotations/"), ("set/JPEGImages/", "set/Annotations/")]
)
@pytest.mark.parametrize("table", [False, True])
def test_a_set_of_boxes_alone(folder, places, table):
    folder.photo(f"{places[0]}a.b.JPG")
    folder.write(f"{places[1]}a.b.xml", xml(("ant", *SMALL), ("bee", *LARGE), ("wasp", *LARGE), size=(0, 0)))
    if table:
        folder.write(("set/" if "set" in places[0] else "") + "classes.txt", "ant\nbee\nwasp")
    encoding, [labels] = folder.labels(weak_labels=True)
    assert encoding.names == ("_background_", "ant", "wasp")  # no pixel is left to the bee
    assert_array_equal(labels, painted(1, 2))
    with pytest.raises(InputError, match="--weak-labels"):
        open_dataset(folder.root)


def test_coco_boxes(folder):
    for name in "abc":
        folder.photo(f"{name}.png")
    document = {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in "abc"],
        "categories": [{"id": 1, "name": "ant"}, {"id": 5, "name": "bee"}],
        "annotations": [
            {"image_id": "a", "category_id": 1, "bbox": [3, 4, 2, 2], "segmentation": []},
            {"image_id": "a", "category_id": 5, "bbox": [1, 2, 8, 8]},
            {"image_id": "b", "category_id": 1, "segmentation": [[0, 0, 9, 0, 9, 9]]},
        ],
    }
    folder.write("coco.json", json.dumps(document))
    assert [s.supervision for s in open_dataset(folder.root, weak_labels=True)] == ["boxes", "mask", "mask"]
    assert_array_equal(folder.labels(weak_labels=True)[1][0], painted(1, 2))
    assert [sample.name for sample in open_dataset(folder.root)] == ["b", "c"]  # a box is no outline
    assert "--weak-labels" in folder.remarks()
    del document["annotations"][2]
    folder.write("coco.json", json.dumps(document))
    with pytest.raises(InputError, match=r"only boxes.*--weak-labels"):
        open_dataset(folder.root)
    assert len(open_inputs([folder.root / "coco.json"])) == 3


def test_labelme_mixes_all_three(folder):
    def shape(label, kind, *points):
        return {"label": label, "shape_type": kind, "points": points}

    files = {
        "a": {
            "shapes": [shape("ant", "rectangle", (4, 5), (3, 4)), shape("bee", "rectangle", (1, 2), (8, 9))]
        },
        "b": {"shapes": [shape("ant", "polygon", (0, 0), (9, 0), (9, 9))], "flags": {"bee": True}},
        "c": {"shapes": [], "flags": {"ant": False, "bee": True, "blurred": True}},
        "d": {"shapes": [], "flags": {"ant": False}},
    }
    for name, document in files.items():
        folder.photo(f"{name}.png")
        folder.write(f"{name}.json", json.dumps(document))
    dataset = open_dataset(folder.root, weak_labels=True)
    assert [sample.supervision for sample in dataset] == ["boxes", "mask", "tags", "mask"]
    encoding, labels = folder.labels(dataset)
    assert_array_equal(labels[0], painted(1, 2))
    assert [held(sample, encoding)[1:] for sample in dataset] == [["ant", "bee"], ["ant"], ["bee"], []]
    assert "tags are not used: 'blurred'" in folder.remarks(weak_labels=True)
    assert (labels[2] == VOID).all()
    assert (folder.labels()[1][1] == VOID).all()  # a flagged image is not all background
    assert folder.remarks().count("--weak-labels") == 2


@pytest.mark.parametrize(
    "cell", ['"cat,traffic light"', "cat, Traffic\xa0Light", "cat;traffic light;", "1|2", "cat;2;rare"]
)
def test_tags_in_a_manifest(folder, stripes, cell):
    folder.pairs(stripes(0, 1, 2)).photo("images/t.png")
    folder.write("classes.csv", NAMES)
    folder.write("list.csv", f"image,mask,tags,split\n0.png,0.png,rare,train\nt.png,,{cell},train\n")
    dataset = open_dataset(folder.root, "train", weak_labels=True)
    encoding, labels = folder.labels(dataset)
    assert [sample.supervision for sample in dataset] == ["mask", "tags"]
    assert held(dataset[1], encoding) == list(encoding.names) == ["background", "cat", "traffic light"]
    assert labels[1].shape == (12, 18) and (labels[1] == VOID).all()
    assert len(open_dataset(folder.root)) == 1 and "--weak-labels" in folder.remarks()


@pytest.mark.parametrize(
    ("names", "tag", "expected"),
    [
        (None, 2, ["0", "2"]),
        (["sky", "sea", "sand"], "sea", ["sea"]),
        (["sky", "sea", "sand"], [2], ["sand"]),
    ],
)
def test_tags_of_arrays_imply_only_a_background(folder, stripes, names, tag, expected):
    images = [stripes(1), stripes(2)]
    dataset = Dataset.from_arrays(images, [stripes(0, 1, 2), None], class_names=names, tags=[None, tag])
    encoding, _ = folder.labels(dataset)
    assert held(dataset[1], encoding) == expected
    assert folder.check(dataset, encoding).encoding == encoding


def test_names_are_not_guessed_for_the_values_of_masks(folder, stripes):
    folder.pairs(stripes(0, 1)).photo("images/b.png")
    folder.write("images/b.xml", xml(("cat", *LARGE)))
    assert "holds 'cat'" in folder.errors(weak_labels=True)
    assert "holds 'cat'" in folder.errors(weak_labels=True, model=folder.labels()[0])
    folder.write("classes.csv", NAMES)
    assert_array_equal(folder.labels(weak_labels=True)[1][1], painted(1, 1))
    folder.write("classes.csv", NAMES.replace("background", "sky"))
    assert_array_equal(folder.labels(weak_labels=True)[1][1], np.where(painted(1, 1), 1, VOID))


def test_tags_alone_are_refused(folder, stripes):
    dataset = Dataset.from_arrays([stripes(1), stripes(2)], tags=["cat", "dog"])
    assert "only tags" in folder.errors(dataset=dataset)


def test_a_holdout_has_only_masks_and_keeps_their_groups_out_of_training(stripes):
    masks = [stripes(0, 1)] * 10 + [None] * 20
    dataset = Dataset.from_arrays([stripes(0)] * 30, masks, tags=[1] * 30, groups=[*range(10), *range(20)])
    training, held_out = holdout(dataset, 0.4)
    assert {sample.supervision for sample in held_out} == {"mask"}
    assert not {sample.group for sample in training} & {sample.group for sample in held_out}
    assert len(training) == 30 - 2 * len(held_out)
