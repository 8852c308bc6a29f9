import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pottics_dask.data import VOID, Dataset, Encoding, Label, contact_sheet, encode_mask, overlay
from pottics_dask.data.outputs import csv_lines

ENCODING = Encoding.of([Label(0, (0, 0, 200), "soil"), Label(9, (200, 0, 0), "=leaf")], [Label(255)])


@pytest.mark.parametrize(
    ("values", "mode"),
    [((0, 255), "P"), ((0, 50, 200), "P"), ((0, 7, 128), "P"), ((1, 2, 255), "P"), ((0, 300), "I;16")],
)
def test_masks_carry_the_users_values(folder, stripes, values, mode):
    mask = stripes(*values, dtype=np.uint16)
    encoding, [labels] = folder.pairs(mask).labels()
    written = Image.open(folder.write("masks/0.png", encode_mask(labels, encoding)))
    assert written.mode == mode
    assert_array_equal(written, mask)
    assert not np.asarray(written.convert("RGB"))[mask == 0].any()
    assert_array_equal(folder.labels(model=encoding)[1], [labels])


@pytest.mark.parametrize("count", [3, 300])
def test_masks_carry_the_users_colours(folder, count):
    mask = np.array([[(at % 256, at // 256, 9) for at in range(count)]], np.uint8).repeat(3, 0).repeat(3, 1)
    encoding, [labels] = folder.pairs(mask).labels()
    assert_array_equal(Image.open(io.BytesIO(encode_mask(labels, encoding))).convert("RGB"), mask)


def test_overlay(stripes):
    mixed = overlay(np.full((12, 18, 3), 100, np.uint8), stripes(0, 1, VOID, dtype=np.int16), ENCODING)
    assert_array_equal(mixed, stripes((50, 50, 150), (150, 50, 50), (100, 100, 100)))


def test_the_contact_sheet_is_bounded_and_shows_overlays_and_a_legend(stripes):
    dataset = Dataset.from_arrays([stripes(100)] * 500, [stripes(0, 9)] * 500)
    sheet = Image.open(io.BytesIO(contact_sheet(dataset, ENCODING)))
    counts = {colour: count for count, colour in sheet.getcolors(10**6)}
    assert max(sheet.size) < 2500
    assert counts[150, 50, 50] == 48 * 133 * 100  # the 12 x 18 images are drawn 200 wide
    assert counts[200, 0, 0] == counts[0, 0, 200] > 50


def test_names_stay_text_in_the_area_table():
    text = b"".join(csv_lines([["image", *ENCODING.names], ["=1+1", 3, 4], ['a, "b"', 0, 7], ["-2", 1, 1]]))
    assert list(csv.reader(io.StringIO(text.decode("utf-8-sig")))) == [
        ["image", "soil", "'=leaf"],
        ["'=1+1", "3", "4"],
        ['a, "b"', "0", "7"],
        ["'-2", "1", "1"],
    ]
