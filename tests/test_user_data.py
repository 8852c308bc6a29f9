"""People's own images and labels, from the files that they have to the masks that they get."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pottics_dask import Segmenter, open_dataset
from pottics_dask.cli import main
from pottics_dask.data import read_probabilities, read_segments

SMALL = {"words": 4, "dimensions": 8, "patches": 3000, "topics": 5, "segments": 30, "pixel_network": "never"}
PAINT = np.array([(110, 80, 40), (40, 190, 60), (60, 70, 220), (240, 230, 40)])
COLOURS = np.array([(0, 0, 0), (200, 0, 0), (0, 200, 0)], np.uint8)
ORIENTATION = 274


def scene(seed, second=2):
    """A photo of two squares on soil, and its classes."""
    rng = np.random.default_rng(seed)
    truth = np.zeros((48, 64), np.uint8)
    for label, left in zip(rng.permutation([1, second]), (2, 34), strict=True):
        y, x = rng.integers(2, 20), left + rng.integers(5)
        truth[y : y + 24, x : x + 24] = label
    return (PAINT[truth] + rng.integers(-12, 13, (*truth.shape, 3))).astype(np.uint8), truth


PHOTO, TRUTH = scene(99)


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def write_set(root="set", mask=lambda truth: truth, photo=lambda pixels: pixels, count=5):
    for at in range(count):
        pixels, truth = scene(at)
        save(f"{root}/images/{at}.png", photo(pixels))
        save(f"{root}/masks/{at}.png", mask(truth))


def read(path):
    return np.asarray(Image.open(path))


def paletted(truth):
    image = Image.fromarray(truth)
    image.putpalette(COLOURS.tobytes())
    return image


def turned(pixels):
    """As a camera stores a photo that was taken upright."""
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    return {"image": np.rot90(pixels), "exif": exif}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A store and settings for all tests, and a model trained on five images with index masks."""
    home = tmp_path_factory.mktemp("home")
    (home / "small.toml").write_text("\n".join(f"{key} = {value!r}" for key, value in SMALL.items()))
    segmenter = Segmenter(**SMALL, store=home / "store", workers=0, verbose=False)
    segmenter.fit(*zip(*map(scene, range(5)), strict=True)).save(home / "model")
    return home


@pytest.fixture(scope="module")
def expected(home):
    return Segmenter.load(home / "model").predict(PHOTO)


@pytest.fixture
def pottics(home, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has `model` and `new.png`, checks its status, and gives its output."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(home / "model", "model")
    save("new.png", PHOTO)

    def run(line, *more, status=0):
        words = [*line.split(), *map(str, more), "--workers", "0", "--store", str(home / "store")]
        if words[0] in ("train", "propose"):
            words += ["--config", str(home / "small.toml")]
        found = main(words)
        output = "".join(capsys.readouterr())
        assert found == status, output
        return output

    return run


@pytest.fixture
def learn(pottics):
    """Trains on `set`, and gives the predicted mask of the new photo."""

    def run(*options):
        pottics("train set --model mine", *options)
        pottics("predict mine new.png --out out")
        return Image.open("out/new.png")

    return run


def test_five_images_are_enough(pottics, expected):
    write_set()
    assert "cross-validated" in pottics("train set --model mine")
    assert_array_equal(Segmenter.load("mine").predict(PHOTO), expected)
    assert np.mean(expected == TRUTH) > 0.95
    assert "trained on" in pottics("evaluate mine set")


@pytest.mark.parametrize(
    ("values", "dtype"), [((0, 50, 200), np.uint8), ((0, 128, 255), np.uint8), ((7, 300, 9000), np.uint16)]
)
def test_predictions_carry_the_users_values(learn, expected, values, dtype):
    values = np.array(values, dtype)
    write_set(mask=values.take)
    assert_array_equal(learn(), values[expected])


def test_predictions_carry_the_users_colours(learn, expected):
    write_set(mask=COLOURS.__getitem__)
    assert_array_equal(learn().convert("RGB"), COLOURS[expected])


def test_mixed_forms_odd_names_and_litter_change_nothing(learn, expected):
    names = ["été 1", "a.b.c", "sub/x", "other/x", "=1+1"]
    for at, name in enumerate(names):
        pixels, truth = scene(at)
        forms = [paletted(truth), truth.astype(np.uint16), paletted(truth).convert("RGBA"), COLOURS[truth]]
        save(f"set/masks/{name}_mask.png", [*forms, Image.fromarray(truth).convert("LA")][at])
        suffix = [".PNG", ".bmp", ".TIF", ".webp", ".png"][at]
        save(f"set/images/{name}{suffix}", Image.fromarray(pixels).convert("RGBA"), lossless=True)
    for litter in ("images/.DS_Store", "masks/._x.png", "images/Thumbs.db"):
        Path("set", litter).write_bytes(b"\0")
    Path("set/train.txt").write_bytes("\r\n\r\n".join(names).upper().replace("/", "\\").encode("utf-8-sig"))
    assert_array_equal(learn(), expected)


@pytest.mark.parametrize("mask_is_upright", [True, False])
def test_exif_photos_train_and_predict_as_shown(learn, expected, mask_is_upright):
    write_set(mask=np.asarray if mask_is_upright else np.rot90)
    for at in range(5):
        save(f"set/images/{at}.png", **turned(scene(at)[0]))
    save("new.png", **turned(PHOTO))
    assert_array_equal(learn(), expected)


def test_12_bit_images_are_scaled_by_the_models_rule(pottics, learn):
    def grey(pixels):
        return pixels[..., 1]

    def deep(pixels):
        return grey(pixels).astype(np.uint16) << 4

    write_set(photo=grey)
    save("new.png", grey(PHOTO))
    save("dim.png", grey(PHOTO) // 8)
    shallow = np.asarray(learn()), Segmenter.load("mine").predict_proba("dim.png")
    write_set(photo=deep)
    save("new.png", deep(PHOTO))
    save("dim.png", deep(PHOTO // 8))
    assert_array_equal(learn(), shallow[0])
    assert_array_equal(Segmenter.load("mine").predict_proba("dim.png"), shallow[1])
    save("bright.png", deep(PHOTO) << 4)
    assert "clipped" in pottics("predict mine bright.png --out out", status=1)


def test_a_wholly_void_mask_changes_nothing(learn, expected):
    write_set(count=6)
    save("set/masks/5.png", np.full_like(TRUTH, 255))
    assert_array_equal(learn(), expected)


def test_scribbles(learn):
    lines = np.arange(48)[:, None] % 12 == 6
    write_set(mask=lambda truth: np.where(lines, truth, 255))
    assert np.mean(np.asarray(learn()) == TRUTH) > 0.9


def test_a_class_in_a_single_image(learn):
    write_set()
    for part, folder in zip(scene(5, second=3), ("images", "masks"), strict=True):
        save(f"set/{folder}/5.png", part)
    pixels, truth = scene(98, second=3)
    save("new.png", pixels)
    assert np.mean(np.asarray(learn())[truth == 3] == 3) > 0.8


def test_300_classes(learn):
    tiles = np.arange(60, dtype=np.uint16).reshape(6, 10).repeat(8, 0).repeat(8, 1)[:, :80]
    paint = np.random.default_rng(0).integers(0, 256, (300, 3), np.uint8)
    for at in range(5):
        save(f"set/images/{at}.png", paint[tiles + 60 * at])
        save(f"set/masks/{at}.png", tiles + 60 * at)
    save("new.png", paint[tiles + 240])
    mask = np.asarray(learn())
    assert_array_equal(Segmenter.load("mine").classes_, range(300))
    assert mask.dtype == np.uint16 and 255 < np.median(mask) < 300


def test_any_size_and_mode_gets_a_mask_and_a_bad_image_fails_alone(pottics, expected):
    soil = np.full((1, 1, 3), PAINT[0], np.uint8)
    shapes = {"dot": (1, 1), "strip": (3, 4000), "pole": (4000, 3), "flat": (48, 64)}
    for name, shape in shapes.items():
        save(f"in/{name}.png", np.tile(soil, (*shape, 1)))
    save("in/ink.tif", Image.fromarray(PHOTO).convert("CMYK"))
    save("in/x.JPG", PHOTO, quality=95)
    save("in/x.png", Image.fromarray(PHOTO).quantize())
    Path("in/cut.png").write_bytes(Path("new.png").read_bytes()[:2000])
    assert "cut.png: truncated" in pottics("predict model in --out out --overlays --confidence", status=1)
    for name, shape in shapes.items():
        assert_array_equal(read(f"out/{name}.png"), np.zeros(shape), err_msg=name)
    assert_array_equal(read("out/ink.png"), expected)
    assert all(np.mean(read(f"out/{name}.png") == TRUTH) > 0.9 for name in ("x_JPG", "x_png"))


def test_degenerate_images_may_be_trained_on(learn):
    write_set()
    for name, shape in {"dot": (1, 1), "strip": (3, 4000), "flat": (48, 64)}.items():
        save(f"set/images/{name}.png", np.full((*shape, 3), PAINT[0], np.uint8))
        save(f"set/masks/{name}.png", np.zeros(shape, np.uint8))
    assert np.mean(np.asarray(learn()) == TRUTH) > 0.9


def test_extra_outputs_agree_with_the_mask(pottics, home, expected):
    save("in/=1+1.png", PHOTO)
    pottics("predict model in --out out --overlays --confidence --probabilities --areas")
    encoding = Segmenter.load("model").model_.encoding
    probabilities = read_probabilities("out/probabilities/=1+1.npz", TRUTH.shape, encoding)
    assert_array_equal(probabilities.argmax(2), expected)
    assert_allclose(read("out/confidence/=1+1.png"), 255 * probabilities.max(2), atol=1)
    assert_allclose(
        read("out/overlays/=1+1.png"), PHOTO / 2 + np.array(encoding.colours)[expected] / 2, atol=1
    )
    rows = list(csv.reader(Path("out/areas.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["image", "0", "1", "2"], ["'=1+1", *map(str, np.bincount(expected.ravel()))]]


def test_proposals_read_back(pottics):
    pottics("propose new.png --out out")
    masks = read_segments("out/new.npz", TRUTH.shape)
    assert_array_equal(masks, np.load("out/new.npz")["masks"])
    assert max(np.mean(mask == (TRUTH == 1)) for mask in masks) > 0.97


@pytest.mark.parametrize(
    "line",
    [
        "predict model set --out set/masks --overwrite",
        "predict model set --out set/images --overwrite",
        "predict model set/images --out set/masks",
        "predict model new.png --out . --overwrite",
        "check set --sheet set/masks/0.png",
        "check set --json set/classes.txt",
        "train set --model set/images/0.png",
        "evaluate model set --json model",
    ],
)
def test_no_output_overwrites_an_input(pottics, line):
    write_set()
    Path("set/classes.txt").write_text("soil\nleaf\nwater")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "overwritten" in pottics(line, status=2)
    assert {path: path.read_bytes() for path in before} == before


def test_every_bad_file_is_reported_at_once_and_can_be_skipped(pottics, expected):
    write_set(count=10)
    Path("set/classes.csv").write_bytes("Name;Value\r\nsoil;0\r\nleaf;1\r\nwater;2\r\n".encode("utf-8-sig"))
    Path("set/images/5.png").write_bytes(Path("new.png").read_bytes()[:2000])
    save("set/masks/6.png", TRUTH[1:])
    save("set/masks/7.png", Image.fromarray(np.kron(100 * TRUTH, np.ones((2, 2), np.uint8))).resize((64, 48)))
    save("set/masks/8.png", 9 * (TRUTH > 0).astype(np.uint8))
    save("set/images/9.png", Image.new("1", (13000, 12000)))
    causes = [
        "5.png: truncated",
        "6.png: its size",
        "7.png: smeared",
        "8.png: holds value 9",
        "150 megapixels",
    ]
    for line in ("check set", "train set --model mine"):
        output = pottics(line, status=2)
        assert all(cause in output for cause in causes), output
    assert not Path("mine").exists()
    pottics("train set --model mine --skip-bad", status=1)
    assert_array_equal(Segmenter.load("mine").predict(PHOTO), expected)


@pytest.mark.parametrize(("on", "cause"), [((0, 0), "single class"), ((1, 255), "255 is ambiguous")])
def test_faults_of_the_whole_set_cannot_be_skipped(pottics, on, cause):
    write_set(count=2)
    for at, value in enumerate(on):
        save(f"set/masks/{at}.png", (TRUTH > 0) * np.uint8(value))
    assert cause in pottics("train set --model mine --skip-bad", status=2)


def test_check_counts_draws_and_remarks(pottics):
    write_set("set/train", count=2)
    write_set("set/test", count=1)
    assert "in two splits" in pottics("check set --json report.json --sheet sheet.png")
    report = json.loads(Path("report.json").read_text())
    assert [(row["images"], row["pixels"]) for row in report["classes"]] == [(3, 5760), (3, 1728), (3, 1728)]
    leaf = (PAINT[1] + report["classes"][1]["colour"]) / 2
    assert np.count_nonzero((np.abs(read("sheet.png") - leaf) <= 7).all(2)) == pytest.approx(
        3 * 75**2, rel=0.1
    )


def test_test_images_are_scored_and_never_trained_on(pottics, learn, expected):
    write_set("set/train")
    save("set/test/images/new.png", PHOTO)
    save("set/test/masks/new.png", TRUTH)
    assert_array_equal(learn(), expected)
    assert "trained on" not in pottics("evaluate mine set")


def test_a_holdout_keeps_groups_together(pottics):
    for at in range(9):
        for part, folder in zip(scene(at), ("images", "masks"), strict=True):
            save(f"set/{folder}/video{at // 3}_frame{at}.png", part)
    assert "held" in pottics("train set --model mine --holdout 0.3 --groups (.+)_frame")
    segmenter, videos = Segmenter.load("mine", workers=0, verbose=False), open_dataset("set")
    seen = [len(segmenter.evaluate(videos[at : at + 3]).trained_on) for at in (0, 3, 6)]
    assert set(seen) == {0, 3}


def test_the_models_reading_of_255_is_reused(pottics):
    write_set(mask=lambda truth: np.where(np.arange(64) < 2, 255, truth).astype(np.uint8))
    pottics("train set --model first")
    write_set(mask=lambda truth: np.array([0, 255, 255], np.uint8)[truth], count=1, root="binary")
    assert (
        np.count_nonzero(Segmenter.load("first", workers=0).evaluate("binary")["pottics"].confusion.sum(1))
        == 1
    )
    write_set(mask=np.array([0, 1, 255], np.uint8).take)
    pottics("train set --model second --labels-from first")
    second = Segmenter.load("second")
    assert second.classes_.tolist() == [0, 1, 2]
    assert np.mean(second.predict(PHOTO)[TRUTH < 2] == TRUTH[TRUTH < 2]) > 0.95


@pytest.mark.parametrize(("tool", "name"), [("coco", "person"), ("labelme", "bus"), ("cityscapes", "road")])
def test_real_exports(pottics, real_data, tool, name):
    root = real_data / "formats" / tool
    pottics("train --model mine --size 64", root)
    pottics("predict mine --out out", root)
    segmenter = Segmenter.load("mine")
    value = segmenter.classes_[segmenter.class_names_.index(name)]
    assert value == {"coco": 1, "labelme": 6, "cityscapes": 7}[tool]
    masks = [(read(f"out/{sample.name}.png"), read(sample.image.path)) for sample in open_dataset(root)]
    assert all(mask.shape == photo.shape[:2] for mask, photo in masks)
    assert any((mask == value).any() for mask, _ in masks)


@pytest.mark.slow
def test_a_24_megapixel_photo(pottics, home):
    size, pixels = (6000, 4000), Image.fromarray(PHOTO)
    write_set()
    save("set/images/large.jpg", pixels.resize(size, Image.Resampling.NEAREST))
    save("set/masks/large.png", Image.fromarray(COLOURS[TRUTH]).resize(size, Image.Resampling.NEAREST))
    save("set/masks/0.png", paletted(scene(0)[1]))
    # Fine patches, so that what is left of the error is the outlines'.
    Path("fine.toml").write_text((home / "small.toml").read_text() + "\nstep = 2\ncells = [2, 4]\nsigma = 2")
    measured = (  # through a small process, since a child's peak starts at its parent's
        "import resource, subprocess, sys;"
        "subprocess.run([sys.executable, '-m', 'pottics_dask', *sys.argv[1:]], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    for line in (
        "train set --model mine --config fine.toml",
        "predict mine set/images/large.jpg --out out --overlays --confidence --probabilities --areas",
        "evaluate mine set",
    ):
        command = [sys.executable, "-c", measured, *line.split(), "--workers", "0"]
        peak = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
        peak *= 1 if sys.platform == "darwin" else 1024
        print(f"{line.split()[0]}: {peak / 1e6:.0f} MB")
        assert peak < 1.5e9
    truth = np.asarray(Image.fromarray(TRUTH).resize(size, Image.Resampling.NEAREST))
    assert np.mean(read("out/large.png") == truth) > 0.995
