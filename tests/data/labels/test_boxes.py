"""Rectangles in COCO, YOLO, CVAT and LabelMe are bounding boxes, and unannotated images are asked about."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.data import VOID, open_dataset
from pottics_dask.errors import InputError

SIZE = 32
CLASS_NAMES = ["cell", "dust"]
# A shape is a class name, a type and points. A "box" has two corners.
OUTLINE = "cell", "polygon", [(2, 2), (12, 2), (12, 8), (7, 12), (2, 8)]
BOX = "dust", "box", [(16, 16), (24, 28)]
FOUR_CORNERS = "dust", "polygon", [(16, 16), (24, 16), (24, 28), (16, 28)]
CLOSED_CORNERS = "dust", "polygon", [*FOUR_CORNERS[2], (16, 16)]
BOX_INTERIOR = np.s_[16:28, 16:24]


def write_coco(directory, images):
    def make_annotation(image_id, name, shape_type, points):
        (left, top), (width, height) = np.min(points, 0).tolist(), np.ptp(points, axis=0).tolist()
        segmentation = [] if shape_type == "box" else [np.ravel(points).tolist()]
        ids = {"image_id": image_id, "category_id": 1 + CLASS_NAMES.index(name)}
        return {**ids, "segmentation": segmentation, "bbox": [left, top, width, height]}

    document = {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(len(images))],
        "categories": [{"id": value, "name": name} for value, name in enumerate(CLASS_NAMES, 1)],
        "annotations": [make_annotation(i, *shape) for i, shapes in enumerate(images) for shape in shapes],
    }
    directory.write("instances.json", json.dumps(document))


def write_yolo(directory, images):
    def format_row(name, shape_type, points):
        numbers = [np.mean(points, 0), np.ptp(points, axis=0)] if shape_type == "box" else points
        return " ".join(map(str, [CLASS_NAMES.index(name), *np.ravel(numbers) / SIZE])) + "\n"

    directory.write("data.yaml", f"names: {CLASS_NAMES}")
    for index, shapes in enumerate(images):
        directory.write(f"labels/{index}.txt", "".join(format_row(*shape) for shape in shapes))


def write_cvat(directory, images):
    def format_shape(name, shape_type, points):
        if shape_type == "box":
            return '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(name, *np.ravel(points))
        return f'<polygon label="{name}" points="{";".join(f"{x},{y}" for x, y in points)}"/>'

    body = "".join(
        f'<image name="{index}.png">{"".join(format_shape(*shape) for shape in shapes)}</image>'
        for index, shapes in enumerate(images)
    )
    directory.write("annotations.xml", f"<annotations>{body}</annotations>")


def write_labelme(directory, images):
    for index, shapes in enumerate(images):
        entries = [
            {"label": name, "shape_type": shape_type.replace("box", "rectangle"), "points": points}
            for name, shape_type, points in shapes
        ]
        directory.write(f"images/{index}.json", json.dumps({"shapes": entries}))


@pytest.fixture(params=[write_coco, write_yolo, write_cvat, write_labelme])
def write_export(request, folder):
    def write_images(*images):
        for index in range(len(images)):
            folder.photo(f"images/{index}.png", (SIZE, SIZE))
        request.param(folder, images)

    return write_images


@pytest.mark.parametrize("box", [BOX, FOUR_CORNERS, CLOSED_CORNERS])
def test_boxes_are_never_exact_masks_by_default(folder, write_export, box):
    write_export([OUTLINE], [box], [OUTLINE, box])
    assert [sample.name for sample in open_dataset(folder.root)] == ["0", "2"]
    encoding, (outlined, mixed) = folder.labels()
    assert encoding.names[1:] == ("cell",)
    assert (mixed[BOX_INTERIOR] == VOID).all()
    assert_array_equal(mixed[:15], outlined[:15])
    assert "1 of 'dust'" in folder.remarks() and "--exact-rectangles" in folder.remarks()

    dataset = open_dataset(folder.root, weak_labels=True)
    assert [sample.supervision for sample in dataset] == ["mask", "boxes", "boxes"]
    assert all((mask[BOX_INTERIOR] == 2).all() for mask in folder.labels(dataset)[1][1:])

    dataset = open_dataset(folder.root, exact_rectangles=True)
    assert [sample.supervision for sample in dataset] == ["mask"] * 3
    assert all((mask[BOX_INTERIOR] == 2).all() for mask in folder.labels(dataset)[1][1:])
    assert dataset[2].labels.digest() != open_dataset(folder.root)[1].labels.digest()


def test_a_dataset_of_boxes_names_both_options(folder, write_export):
    write_export([FOUR_CORNERS], [])
    with pytest.raises(InputError, match=r"--weak-labels.*--exact-rectangles"):
        open_dataset(folder.root)


def test_a_box_around_an_outline_of_its_class_is_dropped(folder, write_export):
    write_export([OUTLINE], [OUTLINE, ("cell", "box", [(2, 2), (12, 12)])])
    assert_array_equal(*folder.labels()[1])
    assert [sample.supervision for sample in open_dataset(folder.root, weak_labels=True)] == ["mask"] * 2


def test_rotated_yolo_rectangles_are_boxes_only_if_every_row_is_one(folder):
    rotated = "dust", "polygon", [(10, 2), (26, 18), (20, 24), (4, 8)]
    for index in range(2):
        folder.photo(f"images/{index}.png", (SIZE, SIZE))
    write_yolo(folder, [[rotated], [rotated]])
    dataset = open_dataset(folder.root, weak_labels=True)
    assert [sample.supervision for sample in dataset] == ["boxes"] * 2
    assert (folder.labels(dataset)[1][0] == 1).sum() == pytest.approx(192, abs=16)
    write_yolo(folder, [[rotated], [OUTLINE]])
    assert [sample.supervision for sample in open_dataset(folder.root)] == ["mask"] * 2


def test_many_unannotated_images_are_a_question(folder, write_export):
    write_export([OUTLINE], [], [], [OUTLINE], [])
    [error] = folder.check().errors
    assert (error.name, error.kind) == (None, "unannotated images")
    assert "3 of the 5" in error.message and "--empty-as unlabelled" in error.message
    model, masks = folder.labels(empty_as="background")
    assert [mask.max() for mask in masks] == [1, 0, 0, 1, 0]
    assert [sample.name for sample in folder.check(empty_as="unlabelled").usable] == ["0", "3"]
    assert [error.kind for error in folder.check(model=model).errors] == ["unannotated images"]


def test_a_few_negative_examples_are_background(folder, write_export):
    write_export(*[[OUTLINE]] * 7, [], [])
    assert len(folder.labels()[1]) == 9


def test_an_unannotated_split_is_a_question(folder, write_export):
    write_export(*[[OUTLINE]] * 7, [], [])
    folder.write("train.txt", "\n".join(f"{index}.png" for index in range(7)))
    folder.write("val.txt", "7.png\n8.png")
    assert "2 of the 2 images in the split 'val'" in folder.errors()


def test_black_masks_are_a_question_only_in_a_tool_export(folder, stripes):
    folder.pairs(stripes(0, 1), stripes(0), stripes(0))
    assert not folder.errors()
    folder.write("labelmap.txt", "background:0,0,0::\ncell:128,0,0::")
    assert [error.kind for error in folder.check().errors] == ["unannotated images"]


def test_an_unknown_empty_reading_is_refused(folder, stripes):
    with pytest.raises(InputError, match="empty_as is 'void'"):
        open_dataset(folder.pairs(stripes(0, 1)).root, empty_as="void")
