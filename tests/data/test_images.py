import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from pottics_dask.data import (
    VOID,
    Dataset,
    Sample,
    Source,
    encode_mask,
    inspect_sample,
    open_dataset,
    overlay,
    read_image,
    read_labels,
    working_image,
    working_labels,
)
from pottics_dask.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (12, 18, 3), np.uint8)
GREY = np.ascontiguousarray(RGB[..., 0])
DEEP = RGB.astype(np.uint16)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.png", RGB, {}),
        ("a.bmp", RGB, {}),
        ("a.webp", RGB, {"lossless": True}),
        ("a.png", Image.fromarray(RGB).convert("RGBA"), {}),
        ("a.tiff", Image.fromarray(RGB).convert("RGBA"), {"compression": "tiff_lzw"}),
        ("a.tiff", Image.fromarray(RGB).convert("CMYK"), {}),
        ("a.tif", RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        ("a.tif", DEEP * 257, {"byteorder": ">", "compression": "lzw"}),
        ("a.tif", DEEP * 16, {}),
        ("a.tif", RGB / np.float32(255), {"photometric": "rgb"}),
        ("a.png", imagecodecs.png_encode(DEEP * 257), {}),
        ("a.png", imagecodecs.png_encode(np.rint(RGB * (4095 / 255)).astype(np.uint16)), {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_colour_images_in_every_form(folder, name, content, options):
    image = read_image(folder.write(name, content, **options))
    assert_array_equal(image, RGB)
    assert image.dtype == np.uint8 and image.flags.c_contiguous and image.flags.writeable


def test_grey_images_in_every_form(folder):
    for path in (
        folder.write("a.png", GREY),
        folder.write("b.png", GREY.astype(np.uint16) * 16),
        folder.write("c.png", Image.fromarray(GREY).convert("LA")),
        folder.write("d.tif", 255 - GREY, photometric="miniswhite"),
        folder.write(
            "e.png",
            imagecodecs.png_encode(np.dstack([DEEP[..., 0] * 257, np.full((12, 18), 65535, np.uint16)])),
        ),
    ):
        assert_array_equal(read_image(path), np.dstack([GREY] * 3), err_msg=path.name)


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_palette_and_one_bit_images(folder, name):
    for image in (Image.fromarray(RGB).quantize(16), Image.fromarray(GREY > 99)):
        assert_array_equal(read_image(folder.write(name, image)), image.convert("RGB"))


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [("a.jpg", "RGB", {}), ("a.jpg", "CMYK", {}), ("a.tiff", "YCbCr", {"compression": "jpeg"})],
)
def test_jpeg_colours(folder, name, mode, options):
    path = folder.write(name, Image.new("RGB", (16, 16), (200, 90, 30)).convert(mode), **options)
    assert np.abs(read_image(path) - [200, 90, 30]).max() <= 3


def test_transparent_pixels_show_white(stripes):
    assert_array_equal(read_image(stripes((9, 9, 9, 0), (1, 2, 3, 255))), stripes((255, 255, 255), (1, 2, 3)))


def test_arrays_are_copied_and_scaled():
    for array in (RGB, RGB / 255, RGB.astype(np.int64), RGB.astype(np.float32), np.asfortranarray(RGB)):
        image = read_image(array)
        assert_array_equal(image, RGB)
        assert image.flags.c_contiguous and not np.shares_memory(image, array)
    assert not read_image(np.full((4, 4), np.nan)).any()


def test_one_scale_for_all_16_bit_images_and_no_clipping(folder, stripes):
    dark, bright = stripes(0, 800, dtype=np.uint16), stripes(0, 4000, dtype=np.uint16)
    encoding, _ = folder.labels(Dataset.from_arrays([dark, bright], [stripes(0, 1)] * 2))
    assert encoding.white == 4095
    assert read_image(dark, encoding.white).max() == read_image(dark, encoding.scaling).max() == 50
    with pytest.raises(InputError, match=r"pass 4095.*clipped"):
        read_image(bright * 2, encoding.white)
    [error] = inspect_sample(Sample("a", Source.of(bright * 16)), channels=encoding).errors
    assert "clipped" in error.message


def test_nodata_is_void_and_makes_no_class(folder, stripes):
    image = stripes(1, 2, np.nan, dtype=np.float32)
    encoding, [labels] = folder.labels(Dataset.from_arrays([image], [stripes(0, 1, 2)]))
    assert encoding.names == ("0", "1")
    assert_array_equal(labels, stripes(0, 1, VOID, dtype=int))


def test_an_image_with_other_channels_than_the_rest_is_named(folder, stripes):
    images = [np.zeros((12, 18, count)) for count in (5, 4, 5)]
    errors = folder.errors(dataset=Dataset.from_arrays(images, [stripes(0, 1)] * 3))
    assert errors.startswith("image 00001: has 4 channels") and "\n" not in errors


def test_images_of_a_lower_depth_than_the_rest_are_reported(folder, stripes):
    images = [stripes(0, peak, dtype=np.uint16) for peak in (4000, 65000)]
    [remark] = folder.check(Dataset.from_arrays(images, [stripes(0, 1)] * 2)).remarks
    assert (remark.name, remark.kind) == ("00000", "dark image")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_as_a_viewer_turns_them(folder, orientation):
    path = folder.write("a.png", RGB, exif=exif(orientation))
    shown = ImageOps.exif_transpose(Image.open(path))
    assert_array_equal(read_image(path), shown)
    assert_array_equal(read_image(folder.write("a.tif", RGB, extratags=[(274, "H", 1, orientation)])), shown)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_masks_follow_a_turned_photo(folder, orientation):
    stored = (GREY > 99).astype(np.uint8)
    shown = np.asarray(
        ImageOps.exif_transpose(Image.open(folder.write("masks/2.png", stored, exif=exif(orientation))))
    )
    folder.write("masks/0.png", shown)
    folder.write("masks/1.png", stored)
    for at in range(3):
        folder.photo(f"images/{at}.jpg", exif=exif(orientation))
    assert_array_equal(folder.labels()[1], [shown] * 3)
    assert not folder.remarks()


@pytest.mark.parametrize(("orientation", "shape"), [(3, (12, 18)), (6, (12, 12))])
def test_a_turn_that_keeps_the_size_is_reported(folder, stripes, orientation, shape):
    folder.photo("images/a.jpg", shape, exif=exif(orientation))
    folder.write("masks/a.png", stripes(0, 1)[:, : shape[1]])
    assert f"a.jpg: its EXIF orientation ({orientation})" in folder.remarks()
    assert_array_equal(folder.labels()[1][0], stripes(0, 1)[:, : shape[1]])


def test_damaged_exif_data_is_passed_over(folder):
    assert_array_equal(read_image(folder.write("a.png", RGB, exif=b"Exif\0\0nonsense")), RGB)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.tif", "a.webp"])
def test_truncated_and_empty_files(folder, name):
    path = folder.photo(name, (60, 60))
    for content in (path.read_bytes()[: path.stat().st_size // 2], b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{name}: .*damaged"):
            read_image(path)


def test_a_missing_file(folder):
    with pytest.raises(InputError, match=r"a\.png: no such file"):
        read_image(folder.root / "a.png")


@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (5, {"photometric": "minisblack", "planarconfig": "contig"}),
        (2, {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": [0]}),
        (4, {"photometric": "rgb", "extrasamples": [0]}),
        (4, {"photometric": "rgb"}),
    ],
)
def test_extra_bands_are_never_dropped(folder, bands, options):
    pixels = np.random.default_rng(0).integers(1, 256, (bands, bands, bands), np.uint8)
    assert (
        inspect_sample(Sample("a", Source.of(folder.write("a.tif", pixels, **options)))).summary.count
        == bands
    )


@pytest.mark.parametrize(
    ("side", "cause"), [(11_000, "truncated"), (12_500, "150 megapixels"), (99_000, "150 megapixels")]
)
def test_the_size_limit_is_read_from_the_header(folder, side, cause):
    data = bytearray(folder.write("a.png", GREY > 99).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match=cause):
        read_image(folder.write("a.png", bytes(data)))


def test_the_digest_depends_on_the_pixels_alone(folder):
    sources = [folder.write("a.png", RGB), folder.write("b.bmp", RGB), RGB, RGB.reshape(18, 12, 3), RGB ^ 1]
    digests = [inspect_sample(Sample("x", Source.of(source))).image_digest for source in sources]
    assert digests[0] == digests[1] == digests[2] and len(set(digests)) == 3


@pytest.mark.parametrize(
    ("shape", "working"),
    [((1, 1), (200, 200)), ((3, 4000), (1, 640)), ((1000, 750), (640, 480)), ((20, 40), (100, 200))],
)
def test_working_shapes(shape, working):
    image = working_image(read_image(np.full(shape, 77, np.uint8)), 640)
    assert_array_equal(image, np.full((*working, 3), 77))
    assert_array_equal(working_labels(np.full(shape, 3, np.int16), 640), np.full(working, 3))


def test_thin_scribbles_survive_the_working_size():
    labels = np.full((400, 400), VOID, np.int16)
    labels[11], labels[301, 100:200] = 0, 1
    expected = np.full((40, 40), VOID)
    expected[1], expected[30, 10:20] = 0, 1
    assert_array_equal(working_labels(labels, 40), expected)


def test_detail_that_would_vanish_is_reported(folder):
    cracks, scribbles = np.zeros((400, 400), np.uint8), np.full((400, 400), 255, np.uint8)
    cracks[11], scribbles[11], scribbles[301] = 1, 0, 1
    [remark] = folder.pairs(cracks, scribbles).check(size=40).remarks
    assert "0.png: most of class 1" in str(remark) and "40 pixels" in str(remark)
    assert not folder.remarks(size=400)


def test_memory_stays_within_a_few_copies_of_the_photo(folder):
    mask = np.zeros((1000, 1500, 3), np.uint8)
    mask[200:700, 300:900], mask[800:] = (200, 0, 0), (0, 200, 0)
    folder.write("images/a.jpg", mask)
    folder.write("masks/a.png", mask)
    tracemalloc.start()
    encoding, [labels] = folder.labels()
    overlay(read_image(open_dataset(folder.root)[0].image), labels, encoding)
    encode_mask(read_labels(open_dataset(folder.root)[0], encoding), encoding)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * labels.size
