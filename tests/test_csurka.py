"""Csurka and Perronnin's systems and weak labels, end to end on noisy stripes of three colours."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pottics_dask import Segmenter, open_dataset

NAMES = ("background", "cat", "dog")
COLOURS = np.array([[110, 140, 110], [210, 70, 60], [60, 70, 210]])
SMALL = {
    "step": 4, "cells": (2, 4), "dimensions": 6, "words": 4, "bov_words": 16, "patches": 4000, "sigma": 3.0,
    "smallest_region": 20, "segments": 10, "topics": 3, "rounds": 1, "folds": 2,
    "pixel_network": "never", "workers": 0, "verbose": False,
}  # fmt: skip
PASSING = "Classes that pass global rejection"


def scene(seed, label):
    """A square of one class on the background."""
    rng = np.random.default_rng(seed)
    top, left = rng.integers(4, 16, 2)
    mask = np.zeros((48, 64), np.uint8)
    mask[top : top + 28, left : left + 32] = label
    return rng.normal(COLOURS[mask], 4).clip(0, 255).astype(np.uint8), mask


def scenes(seeds):
    return tuple(zip(*(scene(seed, 1 + seed % 2) for seed in seeds), strict=True))


TRAIN, TEST = scenes(range(8)), scenes(range(100, 104))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


def paper(store, **settings):
    return Segmenter.preset("csurka2008", store=store, **SMALL | settings)


def records(store):
    return {stage.name: len(list(stage.rglob("*.zip"))) for stage in (store / "v1").iterdir()}


@pytest.mark.parametrize("level", ["patch", "mask"])
@pytest.mark.parametrize("features", ["fisher", "bov"])
def test_every_system_segments_new_images(store, features, level):
    model = paper(store, features=features, level=level).fit(*TRAIN)
    assert model.evaluate(*TEST)["meanshift"].mean_iou > 0.95
    assert model.validation_.mean_iou > 0.9


def test_the_table_shares_its_stages_and_makes_no_proposals(tmp_path):
    for rejection in ("none", "gr1", "gr2"):
        for features in ("fisher", "bov"):
            assert (
                paper(tmp_path, features=features, rejection=rejection, folds=1).fit(*TRAIN).validation_
                is None
            )
    expected = {"vocabulary": 2, "context": 1, "classifiers": 4, "mean-shift": 8, "quality-reference": 6}
    assert records(tmp_path) == expected | {"runs": 0, "manifests": 0}


def test_a_saved_model_predicts_alike_and_rejects_the_absent_class(store, tmp_path):
    model = paper(store, features="bov").fit(*TRAIN)
    model.save(tmp_path / "model")
    posteriors = Segmenter.load(tmp_path / "model").predict_proba(TEST[0][0])
    assert np.array_equal(posteriors, model.predict_proba(TEST[0][0]))
    assert posteriors.sum(2) == pytest.approx(1) and not posteriors[..., 2].any()
    assert model.evaluate(*TEST).statistics[PASSING] == 2


def test_the_model_depends_on_neither_order_nor_workers_nor_what_was_stored(tmp_path):
    paper(tmp_path / "a", rejection="none").fit(*TRAIN)
    resumed = paper(tmp_path / "a").fit(*TRAIN)
    fresh = paper(tmp_path / "b", workers=2).fit(*(part[::-1] for part in TRAIN))
    assert resumed.model_.digest == fresh.model_.digest


@pytest.mark.parametrize(
    "settings", [{"rejection": "gr2"}, {"features": "bov", "classifier": "slr"}, {"level": "mask"}]
)
def test_the_crf_takes_the_papers_settings(store, settings):
    assert Segmenter(store=store, **SMALL | settings).fit(*TRAIN).evaluate(*TEST)["pottics"].mean_iou > 0.85


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    """Among the training images, cats have masks, but dogs have only boxes."""
    root = tmp_path_factory.mktemp("voc")
    for folder in (
        "JPEGImages",
        "SegmentationClass",
        "Annotations",
        "ImageSets/Segmentation",
        "ImageSets/Main",
    ):
        (root / folder).mkdir(parents=True)
    for seed in range(12):
        image, mask = scene(seed, 1 + seed % 2)
        Image.fromarray(image).save(root / f"JPEGImages/{seed}.jpg", quality=100, subsampling=0)
        if seed % 2 == 0 or seed >= 8:
            Image.fromarray(np.array([0, 8, 12], np.uint8)[mask]).save(root / f"SegmentationClass/{seed}.png")
        y, x = np.nonzero(mask)
        corners = {"xmin": x.min(), "ymin": y.min(), "xmax": x.max(), "ymax": y.max()}
        box = "".join(f"<{name}>{value + 1}</{name}>" for name, value in corners.items())
        thing = f"<object><name>{NAMES[mask.max()]}</name><bndbox>{box}</bndbox></object>"
        (root / f"Annotations/{seed}.xml").write_text(f"<annotation>{thing}</annotation>")
    lists = {
        "Segmentation/trainval": range(0, 8, 2),
        "Segmentation/test": range(8, 12),
        "Main/trainval": range(8),
    }
    for name, seeds in lists.items():
        (root / f"ImageSets/{name}.txt").write_text("".join(f"{seed}\n" for seed in seeds))
    return root


@pytest.mark.parametrize("mended", [False, True])
def test_boxes_teach_a_class_that_no_mask_holds(voc, tmp_path, monkeypatch, mended):
    monkeypatch.setattr("pottics_dask.crf.training.auto_context.FEWEST", 2 if mended else 5)
    model = Segmenter(store=tmp_path, **SMALL).fit(open_dataset(voc, "trainval", weak_labels=True))
    dog = model.model_.encoding.names.index("dog")
    assert model.model_.learned.scorer.segments.weights[:, dog].any()
    assert bool(model.model_.learned.crf.auto_context) == mended
    scores = model.evaluate(open_dataset(voc, "test"))["pottics"]
    assert scores.ious[scores.names.index("dog")] > 0.6


def test_tags_train_the_image_level_classifier_alone(tmp_path):
    rows = ["image,mask,tags"]
    for seed in range(10):
        image, mask = scene(seed, 1 + seed % 2)
        Image.fromarray(image).save(tmp_path / f"{seed}.png")
        Image.fromarray(mask).save(tmp_path / f"{seed}-mask.png")
        rows.append(f"{seed}.png,{seed}-mask.png," if seed < 2 else f"{seed}.png,,{NAMES[mask.max()]}")
    (tmp_path / "classes.csv").write_text(
        "name,value\n" + "".join(f"{name},{i}\n" for i, name in enumerate(NAMES))
    )
    (tmp_path / "list.csv").write_text("\n".join(rows))
    model = paper(tmp_path / "store").fit(open_dataset(tmp_path / "list.csv", weak_labels=True))
    result = model.evaluate(*TEST)
    assert result.statistics[PASSING] == 2 and result["meanshift"].mean_iou > 0.95


def test_the_job_prints_twelve_cells_beside_the_published_ones(voc, tmp_path, capsys):
    job = runpy.run_path(str(Path(__file__).parents[1] / "jobs/csurka.py"))
    job["table2"](voc, str(tmp_path), **{name: value for name, value in SMALL.items() if name != "verbose"})
    rows = capsys.readouterr().out.splitlines()[2:8]
    ours = [float(word) for row in rows[::2] for word in row.split()[3::3]]
    assert len(ours) == 12 and min(ours) > 80
    assert "39.4 / 25.8" in rows[5]
