"""COCO and LabelMe."""

import base64
import io
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from pycocotools import mask as reference

from pottics_dask.data import VOID, open_dataset, read_image
from pottics_dask.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SQUARE = [[2, 2, 6, 2, 10, 2, 10, 8, 2, 8]]  # five vertices, since four would be a bounding box


def coco(annotations, files=("a.png",), categories=((3, "cat"), (17, "dog")), shape=(12, 18)):
    images = [
        {"id": at, "file_name": file, "height": shape[0], "width": shape[1]} for at, file in enumerate(files)
    ]
    rows = [{"image_id": 0, "category_id": categories[-1][0], **annotation} for annotation in annotations]
    return json.dumps(
        {"images": images, "annotations": rows, "categories": [{"id": i, "name": n} for i, n in categories]}
    )


def values(folder, dataset=None, **options):
    encoding, labels = folder.labels(dataset, **options)
    return [np.where(mask == VOID, VOID, encoding.values[mask]) for mask in labels]


def test_coco_polygons_equal_pycocotools(folder):
    rng = np.random.default_rng(0)
    polygons = [
        [rng.uniform(-6, 40, 2 * rng.integers(3, 9)).round(at % 3).tolist() for _ in range(1 + at % 2)]
        for at in range(150)
    ]
    files = [f"{at:03}.bmp" for at in range(len(polygons))]
    for file in files:
        folder.photo(file, (30, 34))
    folder.write(
        "set.json",
        coco([{"image_id": i, "segmentation": p} for i, p in enumerate(polygons)], files, shape=(30, 34)),
    )
    expected = [17 * reference.decode(reference.merge(reference.frPyObjects(p, 30, 34))) for p in polygons]
    assert_array_equal(values(folder), expected)


def test_coco_run_lengths_crowds_boxes_and_overlap(folder):
    blob = np.asfortranarray(np.random.default_rng(0).random((12, 18)) < 0.3, np.uint8)
    blob[:, 5:12] = 1
    packed = {"size": [12, 18], "counts": reference.encode(blob)["counts"].decode()}
    annotations = [
        {"segmentation": packed},
        {"segmentation": {"size": [12, 18], "counts": [12, 24, 180]}, "iscrowd": 1, "category_id": 3},
        {"segmentation": [], "bbox": [6, 1, 3, 2], "category_id": 3},
    ]
    folder.write("annotations/instances.json", coco(annotations, ["a.png", "empty.png"]))
    folder.photo("images/a.png")
    folder.photo("images/empty.png")
    expected = 17 * blob
    expected[:, 1:3] = expected[1:3, 6:9] = 3
    assert_array_equal(values(folder, exact_rectangles=True), [expected, 0 * blob])
    assert folder.labels()[0].names == ("background", "cat", "dog")


@pytest.mark.parametrize(
    ("document", "image"),
    [("annotations/instances_{}2017.json", "{}2017/a.png"), ("{}/_annotations.coco.json", "{}/a.png")],
)
def test_coco_splits(folder, document, image):
    for split, categories in (("train", ((0, "all"), (1, "cat"))), ("val", ((1, "dog"), (2, "cat")))):
        folder.write(document.format(split), coco([{"segmentation": SQUARE}], categories=categories))
        folder.photo(image.format(split))
    dataset = open_dataset(folder.root)
    assert [s.image.path for s in dataset.training()] == [folder.root / image.format("train")]
    encoding, labels = folder.labels()
    assert encoding.names == ("background", "cat")
    assert_array_equal(labels[0], labels[1])
    assert [s.image for s in open_dataset(folder.root / document.format("val"))] == [
        dataset.testing()[0].image
    ]


def test_a_coco_sample_carries_only_its_own_annotations(folder):
    folder.photo("a.png")
    folder.photo("b.png")
    folder.write("set.json", coco([{"segmentation": SQUARE}] * 500, ["a.png", "b.png"]))
    first, second = open_dataset(folder.root)
    assert len(pickle.dumps(second)) < 1000
    assert first.labels.digest() != second.labels.digest()


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (coco([{"segmentation": SQUARE, "category_id": 5}]), "category_id"),
        (coco([{"segmentation": {"size": [12, 18], "counts": [1, 2]}}]), "RLE"),
        (coco([{"segmentation": SQUARE}], shape=(10**6, 10**6)), "its image is 18 x 12"),
        (coco([{"segmentation": SQUARE}], ["elsewhere/b.png"]), "elsewhere/b.png is not below"),
        (coco([{"segmentation": SQUARE, "image_id": 9}]), "image id 9"),
    ],
    ids=range(5),
)
def test_bad_coco_annotations(folder, document, cause):
    folder.photo("a.png")
    folder.write("set.json", document)
    assert cause in folder.errors()


@pytest.mark.parametrize("step", [1, -1])
def test_smaller_coco_shapes_lie_on_top(folder, step):
    window = {"segmentation": [[4, 3, 5, 3, 6, 3, 6, 5, 4, 5]], "category_id": 3}
    folder.photo("a.png")
    folder.write("set.json", coco([window, {"segmentation": SQUARE}][::step]))
    assert folder.check().pixels.tolist() == [168, 4, 44]


def test_a_full_coco_export_gives_its_instances(folder):
    folder.photo("images/train/a.png")
    folder.photo("annotations/panoptic_train/a.png")
    for task in ("panoptic", "labels", "stuff", "captions", "instances"):
        folder.write(
            f"annotations/{task}_train.json", coco([{"segmentation": SQUARE}] * (task == "instances"))
        )
    assert folder.check().pixels.tolist() == [168, 48]
    (folder.root / "annotations/instances_train.json").unlink()
    (folder.root / "annotations/labels_train.json").unlink()
    (folder.root / "annotations/stuff_train.json").unlink()
    with pytest.raises(InputError, match="COCO panoptic"):
        open_dataset(folder.root)


def test_a_wrong_path_finds_the_one_file_of_its_name(folder):
    for path in ("images/a.png", "images/b.png", "x/c.png", "y/c.png", "test/d.png"):
        folder.photo(path)
    files = ["images\\1/a.png", "images/b.png", "more/b.png", "z/c.png", "train/d.png"]
    dataset = open_dataset(folder.write("train.json", coco([], files)))
    assert [sample.name for sample in dataset] == ["a", "b"]
    assert [problem.name.split()[0] for problem in dataset.problems] == files[2:]


def test_a_zigzag_is_refused_before_it_is_drawn(folder):
    zigzag = [number for at in range(20_000) for number in (at % 2 * 600, at / 2000)]
    folder.photo("a.png", (12, 600))
    folder.write("set.json", coco([{"segmentation": [zigzag]}], shape=(12, 600)))
    assert "12,000,000 pixels long, over the limit" in folder.errors()


def labelme(*shapes, **fields):
    rows = [
        {"label": label, "shape_type": kind, "points": points, **dict(*more)}
        for label, kind, points, *more in shapes
    ]
    return json.dumps({"shapes": rows, "imagePath": "a.png", "imageHeight": 40, "imageWidth": 60, **fields})


def embedded(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def test_labelme_shapes(folder):
    patch = np.eye(3, dtype=np.uint8)
    shapes = [
        ("b", "rectangle", [[20, 10], [2, 2]]),
        ("a", "polygon", [[10, 5], [30, 5], [30, 8], [10, 8]]),
        ("__ignore__", "oriented_rectangle", [[0, 0], [3, 0], [3, 3], [0, 3]]),
        ("b", "mask", [[50, 1], [52, 3]], {"mask": embedded(patch)}),
        ("c", "circle", [[10, 28], [10, 36]]),
        ("d", "linestrip", [[25, 28], [35, 28]]),
        ("e", "point", [[50, 28]]),
    ]
    folder.photo("a.png", (40, 60))
    folder.write("a.json", labelme(*shapes))
    [labels] = values(folder, exact_rectangles=True)
    top = np.zeros((15, 60), int)
    top[2:11, 2:21], top[5:9, 10:31], top[:4, :4], top[1:4, 50:53] = 2, 1, VOID, 2 * patch
    assert_array_equal(labels[:15], top)
    rows, columns = np.indices(labels.shape)
    for value, centre, radius in ((3, 10, 8), (5, 50, 5)):
        distance = np.hypot(rows - 28, columns - centre)
        assert (labels[distance <= radius] == value).all() and (labels[distance > radius + 1] != value).all()
    assert (labels == 4).sum() == 11 * 10


@pytest.mark.parametrize("table", ["__ignore__\n_background_\ndog\ncat\n", "\ufeffdog\r\n\r\ncat"])
def test_labelme_values_follow_labels_txt(folder, table):
    folder.photo("photos/a.png", (40, 60))
    folder.write(
        "json/one.json", labelme(("cat", "rectangle", [[0, 0], [9, 9]]), imagePath="..\\photos\\a.png")
    )
    folder.write("labels.txt", table)
    assert np.bincount(values(folder, exact_rectangles=True)[0].ravel()).tolist() == [2300, 0, 100]


def test_labelme_keeps_its_order_and_hidden_shapes_are_counted(folder):
    windows = [("window", "rectangle", [[x, 5], [x + 2, 7]]) for x in (5, 10, 40)]
    folder.photo("a.png", (40, 60))
    folder.write("a.json", labelme(*windows, ("wall", "polygon", [[0, 0], [30, 0], [30, 30], [0, 30]])))
    assert "2 shapes are hidden by shapes of other classes (2 of 'window')" in folder.remarks(
        exact_rectangles=True
    )


def test_labelme_with_the_photo_inside(folder):
    photo = np.full((40, 60, 3), 9, np.uint8)
    folder.write("a.json", labelme(("cat", "point", [[9, 9]]), imageData=embedded(photo)))
    [sample] = pickle.loads(pickle.dumps(folder.check().usable))
    assert_array_equal(read_image(sample.image), photo)


def test_labelme_problems(folder):
    for name in "abcd":
        folder.photo(f"{name}.png", (40, 60))
    folder.write("labels.txt", "cat")
    folder.write("a.json", labelme(("cta", "point", [[9, 9]])))
    folder.write("b.json", labelme(("cat", "cuboid", [[9, 9]])))
    folder.write("c.json", labelme()[:-9])
    folder.write("e.json", labelme(imagePath="gone.png"))
    result = folder.check()
    for cause in ("a.json: holds 'cta'", "is a cuboid", "c.json: is not valid JSON", "gone.png is not below"):
        assert cause in result.summary()
    assert "d.png: has no labels" in str(result.remarks[0])
