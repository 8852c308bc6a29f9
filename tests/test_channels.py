"""Images of many channels, from files to masks."""

import csv

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from pottics_dask import Segmenter
from pottics_dask.cli import main
from pottics_dask.errors import InputError

NODATA = -9999


def scene(seed):
    """Five int16 channels, of which only the last shows the classes, and a strip without data."""
    random = np.random.default_rng(seed)
    mask = np.zeros((64, 80), np.uint8)
    mask[:, random.integers(25, 55) :] = 1
    mask = np.ascontiguousarray(mask[:, :: 1 - seed % 2 * 2])
    image = random.normal(-300, 40, (5, 64, 80)).astype(np.int16)
    image[4] += 900 * mask.astype(np.int16)
    image[:, :12] = NODATA
    return image, mask


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, image, photometric="minisblack", extratags=[(42113, "s", 0, str(NODATA))])


def test_bands_and_nodata_from_files_to_areas(tmp_path, monkeypatch, capsys, quick):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set/masks").mkdir(parents=True)
    for seed in range(6):
        image, mask = scene(seed)
        save(tmp_path / f"set/images/{seed}.tif", image)
        Image.fromarray(mask).save(f"set/masks/{seed}.png")
    (tmp_path / "quick.toml").write_text(
        "".join(f"{k} = {v!r}\n" for k, v in quick.items() if k != "verbose")
    )
    train = ["train", "set", "--model", "m", "--config", "quick.toml", "--workers", "0"]
    assert main(train) == 2 and "Give --axes" in capsys.readouterr().err
    assert main([*train, "--axes", "CYX", "--channels", "5,2"]) == 0
    assert main(["evaluate", "m", "set", "--workers", "0", "--report", "report.html"]) == 0

    image, mask = scene(7)
    save(tmp_path / "new/good.tif", image)
    save(tmp_path / "new/bad.tif", image[:3].transpose(1, 2, 0))
    extras = ["--areas", "--overlays", "--confidence", "--probabilities"]
    assert main(["predict", "m", "new", "--out", "out", "--workers", "0", *extras]) == 1
    assert "bad.tif: has 3 channels, but the model's training images have 5" in capsys.readouterr().err
    written, model = Image.open("out/good.png"), Segmenter.load("m")
    labels = np.asarray(written)
    assert written.info["transparency"] == model.nodata_ == 255
    assert (labels[:12] == 255).all() and (labels[12:] == mask[12:]).mean() > 0.95
    assert_array_equal(model.predict("new/good.tif"), labels)
    assert not np.load("out/probabilities/good.npz")["probabilities"][:12].any()
    _, [_, *areas] = csv.reader((tmp_path / "out/areas.csv").read_text("utf-8-sig").splitlines())
    assert list(map(int, areas)) == np.bincount(labels[12:].ravel()).tolist()


def test_arrays_with_nan(tmp_path, quick):
    images, masks = zip(*map(scene, range(5)), strict=True)
    images = [np.where(image == NODATA, np.nan, image) for image in images]
    model = Segmenter(store=tmp_path, workers=0, **quick).fit(images[1:], masks[1:])
    labels = model.predict(images[0])
    assert (labels[:12] == model.nodata_).all() and (labels[12:] == masks[0][12:]).mean() > 0.9
    assert_array_equal(model.predict(images[0].transpose(1, 2, 0).astype(np.float32)), labels)
    with pytest.raises(InputError, match=r"no single channel '6'"):
        model.set_params(channels=[1, 6]).fit(images, masks)


@pytest.mark.parametrize(
    "paint", [lambda m: 255 * m, lambda m: m > 0, lambda m: np.dstack([255 * m, 255 * m, 255 * m])]
)
def test_nodata_beside_black_and_white_masks(tmp_path, quick, paint):
    images, masks = zip(*map(scene, range(3)), strict=True)
    images = [np.where(image[4] == NODATA, np.nan, image[4]) for image in images]
    model = Segmenter(store=tmp_path, workers=0, **quick).fit(images, map(paint, masks))
    tifffile.imwrite(tmp_path / "a.tif", images[0])
    model.write_masks(tmp_path / "a.tif", tmp_path / "out", extras=["areas"])
    labels = np.asarray(Image.open(tmp_path / "out/a.png"))
    assert model.nodata_ not in model.classes_ and (labels[:12] == model.nodata_).all()
    areas = (tmp_path / "out/areas.csv").read_text().split()[1]
    assert areas == "a," + ",".join(str((labels == value).sum()) for value in model.classes_)


def test_opaque_rgba_arrays_train_a_model_of_rgb(tmp_path, quick):
    images, masks = zip(*map(scene, range(3)), strict=True)
    photos = [(image[2:].transpose(1, 2, 0) // 8 + 80).astype(np.uint8) for image in images]
    with_alpha = [np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)]) for photo in photos]
    models = [Segmenter(store=tmp_path, workers=0, **quick).fit(x, masks) for x in (photos, with_alpha)]
    assert models[0].model_.digest == models[1].model_.digest
