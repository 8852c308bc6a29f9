"""The same labels give the same classes in every form of mask."""

import io

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw

from pottics_dask.data import VOID, Dataset, encode_mask, open_dataset, read_labels
from pottics_dask.errors import InputError

BLACK, RED, GREEN, BLUE, WHITE = (0, 0, 0), (200, 0, 0), (0, 200, 0), (0, 0, 200), (255, 255, 255)
CLEAR = (0, 0, 0, 0)


@pytest.fixture
def forms(paletted):
    colours = np.array([BLACK, RED, GREEN], np.uint8)
    return {
        "grey": lambda m: m,
        "16-bit": lambda m: m.astype(np.uint16),
        "grey and alpha": lambda m: Image.fromarray(m).convert("LA"),
        "grey as RGB": lambda m: Image.fromarray(m).convert("RGB"),
        "grey as palette": lambda m: Image.fromarray(m).convert("P"),
        "blank palette": lambda m: paletted(m, []),
        "palette": lambda m: paletted(m, colours),
        "RGB": lambda m: colours[m],
        "RGBA": lambda m: Image.fromarray(colours[m]).convert("RGBA"),
        "renumbered palette": lambda m: Image.fromarray(colours[m]).quantize(3, Image.Quantize.MEDIANCUT),
    }


def test_every_form_alone_gives_the_same_indices_and_reads_its_predictions_back(folder, forms, stripes):
    truth = [stripes(2, 0, 1), stripes(0, 2), stripes(1), stripes(1, 2, 2)]
    for name, form in forms.items():
        encoding, labels = folder.pairs(*map(form, truth)).labels()
        assert_array_equal(labels, truth, err_msg=name)
        assert labels[0].dtype == np.int16
        for at, mask in enumerate(labels):
            folder.write(f"masks/{at}.png", encode_mask(mask, encoding))
        assert_array_equal([read_labels(s, encoding) for s in open_dataset(folder.root)], truth, err_msg=name)


def test_forms_mix_in_one_set(folder, forms, stripes):
    del forms["renumbered palette"]
    encoding, labels = folder.pairs(*(form(stripes(2, 0, 1)) for form in forms.values())).labels()
    assert_array_equal(labels, [stripes(2, 0, 1)] * len(forms))
    assert encoding.colours == (BLACK, RED, GREEN)


@pytest.mark.parametrize("suffix", [".bmp", ".tiff", ".gif"])
def test_palette_masks_in_other_formats(folder, forms, stripes, suffix):
    encoding, labels = folder.pairs(forms["palette"](stripes(2, 0, 1)), suffix=suffix).labels()
    assert_array_equal(labels, [stripes(2, 0, 1)])
    assert encoding.colours == (BLACK, RED, GREEN)


@pytest.mark.parametrize("scale", [1, 257])
def test_16_bit_colour_masks(folder, stripes, scale):
    folder.photo("images/0.png")
    folder.write("masks/0.png", imagecodecs.png_encode(stripes(RED, BLACK, dtype=np.uint16) * scale))
    encoding, labels = folder.labels()
    assert_array_equal(labels, [stripes(1, 0)])
    assert encoding.colours == (BLACK, RED)


@pytest.mark.parametrize("on", [1, 255])
def test_one_bit_masks_mean_what_the_others_do(folder, stripes, on):
    encoding, labels = folder.pairs(stripes(0, on), stripes(1, 0) > 0, stripes(1) > 0).labels()
    assert_array_equal(labels, [stripes(0, 1), stripes(1, 0), stripes(1)])
    assert encoding.values.tolist() == [0, on]


def test_black_and_white_at_three_depths(folder, stripes):
    _, labels = folder.pairs(stripes(0, 255), stripes(0, 1) > 0, stripes(0, 65535, dtype=np.uint16)).labels()
    assert_array_equal(labels, [stripes(0, 1)] * 3)


def test_colours_of_equal_luminance_stay_apart(folder, stripes):
    mask = stripes((255, 0, 0), (0, 130, 0))
    assert len(np.unique(Image.fromarray(mask).convert("L"))) == 1
    assert_array_equal(folder.pairs(mask).labels()[1], [stripes(0, 1)])


def test_a_grey_mask_in_a_colour_set_is_a_colour(folder, stripes):
    encoding, labels = folder.pairs(stripes(BLACK, RED, WHITE), stripes(255, 0)).labels()
    assert encoding.colours == (BLACK, RED, WHITE)
    assert_array_equal(labels[1], stripes(2, 0))


@pytest.mark.parametrize("values", [(0, 1), (BLACK, (1, 1, 1))])
def test_values_beside_colours_need_a_table(folder, stripes, values):
    assert "classes.csv" in folder.pairs(stripes(*values), stripes(BLACK, RED)).errors()
    folder.write("classes.csv", "name,value,colour\nsoil,0,#000000\nleaf,1,#c80000\n")
    assert_array_equal(folder.labels()[1], [stripes(0, 1)] * 2)


def test_values_written_as_grey_follow_a_palette_whose_0_is_not_black(folder, stripes, paletted):
    folder.pairs(paletted(stripes(0, 1), [BLUE, RED]), stripes((1, 1, 1), BLACK))
    assert_array_equal(folder.labels()[1], [stripes(0, 1), stripes(1, 0)])


def test_palettes_that_disagree(folder, stripes, paletted):
    folder.pairs(paletted(stripes(0, 1), [BLACK, RED]), paletted(stripes(0, 1), [BLACK, GREEN]))
    assert "palettes disagree" in folder.errors()
    folder.write("classes.csv", "name,colour\nsoil,#000000\nrust,#c80000\nleaf,#00c800\n")
    assert_array_equal(folder.labels()[1], [stripes(0, 1), stripes(0, 2)])
    folder.write("classes.csv", "name,value\nsoil,0\nleaf,1\n")
    assert_array_equal(folder.labels()[1], [stripes(0, 1)] * 2)


def test_values_with_gaps_count_over_their_palettes(folder, stripes, paletted):
    folder.pairs(paletted(stripes(0, 5), {5: RED}), paletted(stripes(0, 5), {5: GREEN}))
    assert folder.labels()[0].values.tolist() == [0, 5]


@pytest.mark.parametrize(
    ("masks", "ignore", "values"),
    [
        ([(0, 255), (0,)], None, [0, 255]),
        ([(0, 128), (0, 255)], None, [0, 128, 255]),
        ([(0, 50, 200), (255, 0)], None, [0, 50, 200, 255]),
        ([(0, 1, 255), (0, 255)], None, [0, 1]),
        ([(0, 1), (255,)], None, [0, 1]),
        ([(0, 15, 255), (0, 7)], None, [0, 7, 15]),
        ([(1, 2, 255)], None, [1, 2]),
        ([(0, 128, 255)], ["255"], [0, 128]),
        ([(0, 1), (0, 255)], 255, [0, 1]),
        ([(0, 1, 2, 3)], "0, 3", [1, 2]),
    ],
)
def test_255_is_decided_over_the_whole_set(folder, stripes, masks, ignore, values):
    encoding, labels = folder.pairs(*(stripes(*mask) for mask in masks)).labels(ignore=ignore)
    assert encoding.values.tolist() == values
    assert_array_equal(
        labels, [stripes(*(values.index(v) if v in values else VOID for v in m), dtype=int) for m in masks]
    )


def test_void_255_in_palettes_and_voc_colours(folder, stripes, paletted):
    colours = {0: BLACK, 1: (128, 0, 0), 255: (224, 224, 192)}
    mask = paletted(stripes(0, 255, 1), colours)
    packed = paletted(stripes(0, 2, 1), [BLACK, (1, 1, 1), WHITE])
    for masks in ([mask], [mask.convert("RGB")], [mask, mask.convert("RGB"), stripes(0, 255, 1)], [packed]):
        assert_array_equal(
            folder.pairs(*masks).labels()[1][: len(masks)], [stripes(0, -1, 1, dtype=int)] * len(masks)
        )
        for path in folder.root.glob("*/*"):
            path.unlink()


def test_masks_of_1_and_masks_of_255_are_refused(folder, stripes):
    message = folder.pairs(stripes(0, 1), stripes(0, 255)).errors()
    assert all(part in message for part in ("ambiguous", "0.png", "1.png", "--ignore 255"))
    folder.write("classes.csv", "name,value\nsoil,0\nleaf,1\nleaf,255\n")
    assert_array_equal(folder.labels()[1], [stripes(0, 1)] * 2)


def test_a_table_makes_255_a_class(folder, stripes):
    folder.pairs(stripes(0, 1, 255)).write("classes.csv", "name,value\na,0\nb,1\nc,255\n")
    assert_array_equal(folder.labels()[1], [stripes(0, 1, 2)])


def test_over_255_classes(folder, stripes):
    mask = np.arange(300, dtype=np.uint16).reshape(15, 20).repeat(3, 0).repeat(3, 1)
    encoding, labels = folder.pairs(mask, stripes(0, 65535, dtype=np.uint16)).labels()
    assert_array_equal(labels[0], mask)
    assert_array_equal(labels[1], stripes(0, -1, dtype=int))
    assert_array_equal(Image.open(io.BytesIO(encode_mask(labels[0], encoding))), mask)
    assert len(set(encoding.colours)) == 300


def test_a_rare_class_a_void_mask_and_scribbles(folder, stripes):
    scribbles = np.full((40, 40), 255, np.uint8)
    for value in range(10):
        scribbles[2 + 3 * value, 5:30] = value
    result = folder.pairs(stripes(0, 1), stripes(255), scribbles).check()
    assert not result.errors
    assert result.images.tolist() == [2, 2] + [1] * 8
    assert result.pixels.tolist() == [133, 133] + [25] * 8
    assert "1.png: is wholly void" in str(result.remarks[0])


def test_negative_values_are_void(folder, stripes):
    dataset = Dataset.from_arrays([stripes(9)], [stripes(3, -100, 7, dtype=np.int64)])
    assert_array_equal(folder.labels(dataset)[1], [stripes(0, -1, 1, dtype=int)])


@pytest.mark.parametrize(
    ("masks", "ignore", "expected"),
    [
        ([(CLEAR, (*RED, 255))], None, (0, 1)),
        ([(CLEAR, (*BLACK, 255))], None, (0, 1)),
        ([((9, 9, 9, 0), (*WHITE, 128))], None, (0, 1)),
        ([(CLEAR, (*BLACK, 255), (*RED, 255))], None, (-1, 0, 1)),
        ([(CLEAR, (*RED, 255), (*BLUE, 255)), ((*BLACK, 255), (*RED, 255))], None, (0, 1, 2)),
        ([(CLEAR, (*RED, 255), (*BLUE, 255))], "transparent", (-1, 0, 1)),
    ],
)
def test_transparency(folder, stripes, masks, ignore, expected):
    _, labels = folder.pairs(*(stripes(*mask) for mask in masks)).labels(ignore=ignore)
    assert_array_equal(labels[0], stripes(*expected, dtype=int))


def test_transparency_that_could_mean_either_is_refused(folder, stripes):
    assert "--ignore transparent" in folder.pairs(stripes(CLEAR, (*RED, 255), (*BLUE, 255))).errors()
    folder.write("classes.csv", "name,colour\nsoil,transparent\nrust,#c80000\nwater,#0000c8\n")
    encoding, labels = folder.labels()
    assert_array_equal(labels, [stripes(0, 1, 2)])
    assert encoding.names == ("soil", "rust", "water")


@pytest.mark.parametrize("word", ["200,0,0", "#C80000", "(200, 0, 0)", "RUST", "1", [RED]])
def test_ignore_takes_values_colours_and_names(folder, stripes, word):
    folder.write("classes.csv", "name,value,colour\nsoil,0,#000000\nrust,1,#c80000\nleaf,2,#00c800\n")
    encoding, labels = folder.pairs(stripes(BLACK, RED, GREEN), stripes(0, 1, 2)).labels(ignore=word)
    assert encoding.names == ("soil", "leaf")
    assert_array_equal(labels, [stripes(0, -1, 1, dtype=int)] * 2)


def test_a_misspelt_ignore_is_refused(folder, stripes):
    assert "Cannot ignore 'rsut'" in folder.pairs(stripes(0, 1)).errors(ignore="rsut")


def disc(ink, size=64):
    image = Image.new("L" if isinstance(ink, int) else "RGB", (size, size))
    ImageDraw.Draw(image).circle((size / 2, size / 2), size / 3, ink)
    return image


@pytest.mark.parametrize(
    "smeared",
    [
        disc(255, 128).reduce(2),
        disc(255, 200).resize((64, 64), Image.Resampling.LANCZOS),
        disc(255, 32).resize((64, 64), Image.Resampling.BILINEAR),
        disc(255, 16).resize((64, 64), Image.Resampling.BICUBIC),
        disc(RED, 256).reduce(4),
    ],
)
def test_antialiased_masks_are_refused_and_invent_no_classes(folder, smeared):
    result = folder.pairs(disc(255 if smeared.mode == "L" else RED), smeared).check()
    assert [error.name for error in result.errors] == ["1"]
    assert "1.png: smeared" in str(result.errors[0])
    assert len(result.encoding.names) == 2


@pytest.mark.parametrize("ink", [255, RED, 3])
def test_jpeg_masks_are_refused_even_when_saved_again_as_png(folder, other, ink):
    assert "0.jpg: is a JPEG" in folder.pairs(disc(ink), suffix=".jpg").errors()
    if ink != 3:  # which leaves nothing to tell it from real class numbers
        assert "0.png: smeared" in other.pairs(Image.open(folder.root / "masks/0.jpg")).errors()


def test_an_outline_class_is_not_a_smear(folder):
    mask = disc(1)
    ImageDraw.Draw(mask).circle((32, 32), 64 / 3, outline=2)
    assert folder.pairs(mask).labels()[0].values.tolist() == [0, 1, 2]


def test_a_photo_is_no_mask(folder):
    folder.photo("images/0.png", (90, 90))
    folder.photo("masks/0.png", (90, 90))
    assert "0.png: has over 4096 different values" in folder.errors()


def test_a_grey_photo_is_no_mask_but_speckled_classes_are(folder):
    noise = np.random.default_rng(0).integers(0, 1280, (60, 60), np.uint16)
    assert "0.png: smeared" in folder.pairs((noise % 256).astype(np.uint8)).errors()
    for count in (8, 320):
        assert_array_equal(folder.pairs(noise % count).labels()[1], [noise % count])


def test_fractions_are_refused(folder, stripes):
    assert "0.tif: holds fractions" in folder.pairs(stripes(0, 0.5, dtype=np.float32), suffix=".tif").errors()


def test_a_mask_of_the_wrong_size(folder, stripes):
    encoding, _ = folder.pairs(stripes(0, 1)).labels()
    folder.write("masks/0.png", stripes(0, 1).T)
    with pytest.raises(InputError, match=r"0\.png: its size is 12 x 18, but its image is 18 x 12"):
        read_labels(open_dataset(folder.root)[0], encoding)
