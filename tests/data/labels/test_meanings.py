"""Masks whose values are not simply classes: strokes, numbered objects, nodata and display tables."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from pottics_dask.data import VOID, Dataset, Encoding, number_objects, open_dataset

LOOKS = np.array([(50, 60, 140), (70, 190, 60), (200, 80, 50)])


def photo(classes, seed=0):
    return (LOOKS[classes] + np.random.default_rng(seed).integers(-25, 26, (*classes.shape, 3))).astype(
        np.uint8
    )


def squares(values):
    mask = np.zeros((80, 80), np.int32)
    for at, value in enumerate(values):
        top, left = 3 + at // 4 * 19, 3 + at % 4 * 19
        mask[top : top + 12, left : left + 12] = value
    return mask


def kinds(folder, images, masks, **options):
    return [error.kind for error in folder.check(Dataset.from_arrays(images, masks, **options)).errors]


@pytest.mark.parametrize(
    ("paints", "word"),
    [
        ([0, 1, 2], "0"),
        ([(0, 0, 0), (255, 0, 0), (0, 255, 0)], "#000000"),
        ([(255,) * 3, (9, 0, 0), (0, 9, 0)], "#ffffff"),
    ],
)
def test_strokes_on_an_empty_canvas_get_a_question(folder, paints, word):
    truth = squares([1, 1, 1])
    strokes = np.zeros_like(truth)
    strokes[50:53, 10:70], strokes[8:10, 5:13] = 1, 2
    images, masks = [photo(truth)], [np.array(paints, np.uint8)[strokes]]
    [error] = folder.check(Dataset.from_arrays(images, masks)).errors
    assert "seem to be strokes" in error.message and word in error.message
    assert_array_equal(folder.labels(Dataset.from_arrays(images, masks, ignore=word))[1], [strokes - 1])
    assert not kinds(folder, images, masks, read_as="classes")


def test_thin_lines_and_single_blobs_are_classes(folder):
    lines = np.zeros((80, 80), int)
    lines[20, 5:75], lines[30:70, 40:42] = 1, 2
    for masks in ([lines], [lines.clip(0, 1)], [squares([1, 2]), squares([1]), squares([2, 1])]):
        assert not kinds(folder, [photo(mask, at) for at, mask in enumerate(masks)], masks)


@pytest.mark.parametrize(
    "numbers", [[range(1, 10), range(1, 13)], [(1, 2), (1, 2, 3), (1,)], [(7, 8), (21, 22, 23)]]
)
def test_numbered_objects_get_a_question(folder, numbers):
    masks = list(map(squares, numbers))
    images = [photo(mask.clip(0, 1), at) for at, mask in enumerate(masks)]
    assert kinds(folder, images, masks) == ["objects or classes"]
    assert not kinds(folder, images, masks, read_as="classes")
    encoding, labels = folder.labels(Dataset.from_arrays(images, masks, read_as="objects"))
    assert encoding.names == ("background", "object")
    assert_array_equal(labels, np.array(masks) > 0)


def test_borders_keep_touching_objects_apart(folder):
    mask = squares([100_000, 3, 255])
    mask[3:15, 15:22] = 3
    dataset = Dataset.from_arrays([photo(mask.clip(0, 1))], [mask], read_as="separate-objects", ignore=255)
    encoding, [labels] = folder.labels(dataset)
    assert Encoding.from_json(encoding.to_json()).objects == "separate-objects"
    assert ndimage.label(labels > 0)[1] == 1
    assert_array_equal(labels == VOID, mask == 255)
    assert_array_equal(number_objects(labels, encoding), (mask == 100_000) + 2 * (mask == 3))
    assert not number_objects(np.full((4, 4), 255), encoding).any()  # nodata


def test_a_model_of_classes_is_not_scored_on_objects(folder, stripes):
    model, _ = folder.pairs(stripes(0, 255)).labels()
    assert "cannot be read as objects" in folder.errors(model=model, read_as="objects")


def tiffs(folder, *masks):
    for at, (mask, options) in enumerate(masks):
        folder.photo(f"images/{at}.png")
        folder.write(f"masks/{at}.tif", mask, **options)
    return folder


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 255)])
def test_labels_are_the_stored_numbers_of_a_tiff(folder, stripes, values):
    ramp = np.arange(256, dtype=np.uint16) * 257
    styles = [
        {"photometric": "miniswhite"},
        {"colormap": np.array([ramp[::-1]] * 3)},
        {"colormap": np.array([ramp, 0 * ramp, ramp[::-1]]), "imagej": True},
        {"colormap": np.array([ramp[::-1], 0 * ramp, ramp])},
    ]
    encoding, labels = tiffs(folder, *((stripes(*values), style) for style in styles)).labels()
    assert encoding.values.tolist() == list(values)
    assert_array_equal(labels, [stripes(*range(len(values)))] * 4)


def test_one_bit_tiffs_of_either_polarity(folder, stripes):
    masks = [(stripes(0, 1) > 0, {"photometric": kind}) for kind in ("miniswhite", "minisblack")]
    assert_array_equal(tiffs(folder, *masks).labels()[1], [stripes(0, 1)] * 2)


def nodata(value):
    return {"extratags": [(42113, "s", 0, str(value), True)]}


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0, "u1"),
        (99, "u1"),
        (255, "u1"),
        (-9999, "i2"),
        (np.nan, "f4"),
        (-3.4028234663852886e38, "f4"),
        (2**32 - 1, "u4"),
    ],
)
def test_nodata_is_void_or_the_background_of_a_single_class(folder, other, stripes, value, dtype):
    tiffs(folder, (stripes(value, 1, 2, dtype=dtype), nodata(value)))
    model, labels = folder.labels()
    assert_array_equal(labels, [stripes(VOID, 0, 1, dtype=int)])
    assert sum(folder.check(model=model).ignored.values()) == 72
    tiffs(other, (stripes(value, 1, 1, dtype=dtype), nodata(value)))
    for table in ("", "name,value\nwater,1"):
        if table:
            other.write("classes.csv", table)
        encoding, [labels] = other.labels()
        assert len(encoding.names) == 2 and labels.min() == 0
        assert_array_equal(encoding.values[labels] == 1, stripes(0, 1, 1))
        assert_array_equal(other.labels(model=encoding)[1], [labels])


def test_nodata_that_only_some_masks_tag(folder, stripes):
    tiffs(folder, (stripes(0, 1, 2), nodata(0)), (stripes(0, 1, 2), {}))
    assert "0.tif tags value 0 as nodata, but" in folder.errors()
    assert folder.labels(ignore=0)[0].names == ("1", "2")
    folder.write("classes.txt", "soil\ncrop\nweed")
    assert folder.labels(open_dataset(folder.root))[0].names == ("soil", "crop", "weed")


def test_a_nodata_border_of_the_image_hides_no_outline(folder):
    mask = squares([1, 2, 1, 2])
    image = photo(mask).astype(np.uint16)
    image[:, 76:] = 65535
    folder.write("images/0.tif", image, photometric="rgb", **nodata(65535))
    folder.write("masks/0.png", mask.astype(np.uint8))
    assert not folder.errors()


def test_a_tools_name_for_its_canvas_is_no_answer(folder):
    strokes = np.zeros((80, 80), np.uint8)
    strokes[50:53, 10:70], strokes[8:10, 5:13] = 1, 2
    folder.write("images/0.png", photo(squares([1, 1, 1])))
    folder.write("masks/0.png", strokes)
    folder.write("label_colors.txt", "9 0 0 soil\n0 9 0 leaf")
    assert "pass --ignore background" in folder.errors()
    assert folder.labels(ignore="background")[0].names == ("soil", "leaf")
