import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from pottics_dask import Segmenter
from pottics_dask.images.windows import cells, whole
from pottics_dask.pipeline.quality import assess_quality
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store

CHANGES = {
    "blur": lambda image: ndimage.gaussian_filter(image, (3, 3, 0)),
    "colour": lambda image: image[..., ::-1],
    "too dark": lambda image: image - 50,
    "blank": lambda image: np.full_like(image, 240),
}


def make_scene(seed, shape=(96, 96)):
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=shape), 4) > 0.04
    image = rng.uniform(-10, 10, (*shape, 3)) + np.where(mask[..., None], [190, 120, 90], [130, 110, 70])
    return image.astype(np.uint8), mask.astype(np.uint8)


@pytest.fixture(scope="module", params=["always", "never"], ids=["network", "crf"])
def segmenter(request, quick, tmp_path_factory):
    directory = tmp_path_factory.mktemp("quality")
    options = {"store": directory / "store", "workers": 0}
    settings = quick | {"pixel_network": request.param, "effort": "quick"}
    Segmenter(**options, **settings).fit(*zip(*map(make_scene, range(12)), strict=True)).save(
        directory / "model"
    )
    return Segmenter.load(directory / "model", verbose=False, **options)


def assess(image, model, block_shape=None):
    scene, tables = Segmentation(image, model, Store(None), scale=1 if block_shape else None), []
    for window in cells(whole(image.shape), block_shape or image.shape[:2]):
        recorder = scene.create_recorder()
        list(scene.pieces("pottics", window, recorder=recorder))
        tables.append(recorder.finish())
    return assess_quality(model, tables)


def test_familiar_images_pass_with_their_mean_confidence(segmenter):
    for seed in range(20, 26):
        image, _ = make_scene(seed)
        quality = assess(image, segmenter.model_)
        assert (quality.flagged, quality.reason) == (False, "")
        assert 0 < quality.novelty < 1
        assert quality.confidence == pytest.approx(segmenter.predict_proba(image).max(2).mean(), abs=0.02)


def test_quality_csv_names_each_change_and_suggest_prefers_it(segmenter, tmp_path):
    (image_directory := tmp_path / "images").mkdir()
    for seed, (name, change) in enumerate((CHANGES | {"a": np.copy, "b": np.copy}).items(), 30):
        Image.fromarray(change(make_scene(seed)[0])).save(image_directory / f"{name}.png")
    assert set(segmenter.write_masks(image_directory, tmp_path / "out").flagged) == set(CHANGES)
    with (tmp_path / "out/quality.csv").open(encoding="utf-8-sig") as file:
        rows = {row["image"]: row for row in csv.DictReader(file)}
    assert rows["a"]["flagged"] == "false"
    for name in CHANGES:
        assert rows[name]["flagged"] == "true" and float(rows[name]["novelty"]) > 1
        assert name in rows[name]["reason"]
    assert {suggestion.name for suggestion in segmenter.suggest(image_directory, 3)} == set(CHANGES) - {
        "blank"
    }


def test_a_large_image_is_flagged_with_the_location(segmenter):
    image, model = make_scene(40, (96, 1024))[0], segmenter.model_
    image[:, :256] = 240  # glass is normal on a slide
    assert not assess(image, model, (96, 384)).flagged
    image[:, 512:768] = CHANGES["colour"](image[:, 512:768])
    assert assess(image, model, (96, 384)).reason.endswith("in 1 of 3 areas, worst at x 512-768 y 0-96")


def test_a_model_without_a_reference_reports_confidence_only(segmenter):
    model = replace(segmenter.model_, learned=replace(segmenter.model_.learned, quality=None))
    quality = assess(make_scene(20)[0], model)
    assert quality.novelty is None and not quality.flagged
    assert quality.confidence == assess(make_scene(20)[0], segmenter.model_).confidence
    assert model.digest == segmenter.model_.digest


def test_confidence_far_below_the_held_out_accuracy_is_flagged(with_network, mosaic):
    model = with_network()
    pixels = replace(model.learned.pixels, blend=replace(model.learned.pixels.blend, sharpness=0.01))
    confusion = np.eye(*model.learned.confusion.shape, dtype=int)
    learned = replace(model.learned, pixels=pixels, quality=None, confusion=confusion)
    assert assess(mosaic, replace(model, learned=learned)).reason == "low confidence"


def test_nodata_has_no_confidence(segmenter):
    quality = assess(np.full((96, 96, 3), np.nan, np.float32), segmenter.model_)
    assert (quality.confidence, quality.novelty, quality.flagged) == (None, None, False)
