import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image

from pottics_dask import InputError, Segmenter, crf, open_dataset
from pottics_dask.crf.training import averaging
from pottics_dask.crf.training.choosing import climb
from pottics_dask.crf.training.shards import Shard
from pottics_dask.crf.training.trainer import Trainer
from pottics_dask.execution.workers import on_one_thread
from pottics_dask.pipeline.training import train
from pottics_dask.pipeline.training.examples import deal_folds
from pottics_dask.pipeline.training.proposals import objects


@pytest.fixture
def refit(scenes, quick, model_file, tmp_path):
    """Train on a copy of the scenes, with a copy of their store. Gives the stages that gained records."""
    shutil.copytree(scenes, tmp_path / "scenes")
    store = shutil.copytree(model_file.parent / "store", tmp_path / "store")

    def refit(**settings):
        before = set(store.rglob("*.zip"))
        Segmenter(store=store, workers=0, **quick | settings).fit(tmp_path / "scenes").save(
            tmp_path / "model"
        )
        return {path.parent.parent.name for path in set(store.rglob("*.zip")) - before} - {"crf-checkpoint"}

    return refit


def test_a_second_run_reuses_every_record_under_any_names(refit, model_file, tmp_path):
    for path in list((tmp_path / "scenes").rglob("train_*.png")):
        path.rename(path.with_stem(path.stem[::-1]))
    assert refit() == set()
    assert (tmp_path / "model").read_bytes() == model_file.read_bytes()


def test_a_corrected_mask_redoes_no_proposals(refit, model_file, tmp_path):
    path = tmp_path / "scenes/masks/train/train_000.png"
    Image.fromarray(np.array(Image.open(path))[:, ::-1]).save(path)
    assert refit() == {
        "context",
        "classifiers",
        "training-regions",
        "auto-context",
        "crf",
        "quality-reference",
    }
    assert (tmp_path / "model").read_bytes() != model_file.read_bytes()


def test_an_interrupted_crf_resumes_from_its_checkpoints(refit, model_file, tmp_path, monkeypatch):
    shutil.rmtree(tmp_path / "store/v1/crf")

    def constraint(*_):
        raise AssertionError("inference ran again")

    monkeypatch.setattr(Shard, "constraint", constraint)
    assert refit() == {"crf"}
    assert (tmp_path / "model").read_bytes() == model_file.read_bytes()


def test_refitted_proposals_are_saved_and_used(refit, model_file, scenes, tmp_path):
    assert {"proposer", "proposals"} <= refit(refit_proposals=True)
    sample = open_dataset(scenes, "test")[0]
    refitted, shipped = (
        Segmenter.load(path, store=tmp_path / "store", verbose=False)
        for path in (tmp_path / "model", model_file)
    )
    assert not np.array_equal(*(model.explain(sample.image).scores for model in (refitted, shipped)))
    assert refitted.evaluate(scenes)["pottics"].pixel_accuracy > 0.75


def test_objects_are_the_connected_parts_of_classes():
    labels = np.array([[1, 0, 1, 1, 2, 2, 2, -1]]).repeat(20, 0)
    labels[0, 1] = 3  # a speck
    assert objects(labels, 0)[:2].tolist() == [[3, -1, 2, 2, 1, 1, 1, -1], [3, 0, 2, 2, 1, 1, 1, -1]]


def test_settings_climb_to_the_best_and_stay_where_nothing_is_gained():
    ladders = [("c", (1, 2, 3, 4)), ("balance", (-2, -1, 0, 1)), ("coupling", (0, 1))]
    found = climb(
        crf.Recipe(1, 1), ladders, lambda r: -abs(r.c - 3) - abs(r.balance + 2) + 1e-5 * r.coupling, 1e-3
    )
    assert found == crf.Recipe(3, 1, balance=-2)


def test_a_perfect_unary_stays_perfect_down_to_a_pole_one_pixel_wide(quick, tmp_path):
    rng = np.random.default_rng(0)
    images, masks = rng.integers(256, size=(6, 96, 96, 3), dtype=np.uint8), np.zeros((6, 96, 96), np.uint8)
    for mask in masks:
        mask[:, rng.integers(5, 90)] = 1
    truth = {
        image.tobytes(): 0.01 + 0.98 * np.eye(2)[mask] for image, mask in zip(images, masks, strict=True)
    }
    segmenter = Segmenter(store=tmp_path, workers=0, unaries=lambda image: truth[image.tobytes()], **quick)
    result = segmenter.fit(images, masks).evaluate(images, masks, methods=["pottics", "rp"])
    assert result["pottics"].mean_iou == 1
    assert result["rp"].mean_iou < 0.7


def test_noise_gets_no_better_score_than_chance(quick, tmp_path):
    """With 64 words the classifiers can learn these masks by heart; only leaked unaries would show it."""
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(12, 12, 12, 3), dtype=np.uint8).repeat(6, 1).repeat(6, 2)
    masks = rng.integers(2, size=(12, 3, 3), dtype=np.uint8).repeat(24, 1).repeat(24, 2)
    segmenter = Segmenter(store=tmp_path, workers=0, **quick | {"words": 64}).fit(images, masks)
    assert segmenter.evaluate(images, masks, methods=["uo"])["uo"].pixel_accuracy > 0.8
    assert segmenter.validation_.pixel_accuracy < 0.6


def test_on_a_tie_the_unary_is_not_calibrated(scenes, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(averaging, "UNIT_COUNTS", range(0))
    monkeypatch.setattr(Trainer, "_score", lambda *_, **__: 0.5)
    segmenter = Segmenter(store=tmp_path, workers=0, **quick).fit(scenes)
    assert not segmenter.model_.learned.crf.recipe.calibrated


def test_one_image_trains_but_gets_no_score(scenes, quick, tmp_path):
    one = open_dataset(scenes, "train")[:1]
    segmenter = Segmenter(store=tmp_path, workers=0, **quick).fit(one)
    assert segmenter.validation_ is None
    assert segmenter.evaluate(one)["pottics"].pixel_accuracy > 0.85


def test_folds_spread_each_class():
    present = np.zeros((40, 3), bool)
    present[:, 0], present[:4, 1], present[2:10, 2] = True, True, True
    folds = deal_folds(present, 4, 0)
    assert [np.bincount(folds[column]).tolist() for column in present.T] == [[10] * 4, [1] * 4, [2] * 4]


@pytest.mark.parametrize(
    "settings", [{"topics": 0}, {"step": 5}, {"cells": []}, {"loss": "l2"}, {"c": "1"}, {"folds": 1}]
)
def test_a_bad_setting_is_named(settings, scenes):
    with pytest.raises(InputError, match=f"'{next(iter(settings))}'"):
        Segmenter(**settings).fit(scenes)


def test_baselines_tuned_on_a_few_images_depend_on_no_sharding(scenes, quick, tmp_path, monkeypatch):
    def fit(name):
        settings = quick | {"potts": (0.01, 0.5)}
        return Segmenter(store=tmp_path / name, workers=0, **settings).fit(scenes).model_.learned.crf

    on_all = fit("all")
    monkeypatch.setattr("pottics_dask.pipeline.training.crf._BASELINE_IMAGES", 3)
    on_few = fit("few")
    monkeypatch.setattr("pottics_dask.pipeline.training.crf._SHARD", 2)  # most then have no such image
    sharded = fit("sharded")
    assert (on_few.bias.tolist(), on_few.potts) == (sharded.bias.tolist(), sharded.potts)
    assert not np.array_equal(on_few.bias, on_all.bias)
    assert np.array_equal(on_few.weights.vector(), on_all.weights.vector())


def test_auto_context_trains_the_same_on_two_workers_as_on_none(scenes, quick, tmp_path, monkeypatch):
    monkeypatch.setattr("pottics_dask.crf.training.auto_context.FEWEST", 2)  # only the driver reads it
    for workers in 0, 2:
        segmenter = Segmenter(store=tmp_path / f"store{workers}", workers=workers, **quick).fit(scenes)
        assert segmenter.model_.learned.crf.auto_context
        segmenter.save(tmp_path / str(workers))
    assert (tmp_path / "0").read_bytes() == (tmp_path / "2").read_bytes()


def test_held_out_segmentations_are_those_that_the_printed_score_counts(scenes, quick, tmp_path, monkeypatch):
    monkeypatch.setattr("pottics_dask.crf.training.auto_context.FEWEST", 2)
    calls, train_crf = [], train.train_crf
    monkeypatch.setattr(
        train, "train_crf", lambda *given: calls.append((given, train_crf(*given))) or calls[0][1]
    )
    Segmenter(store=tmp_path, workers=0, **quick).fit(scenes)
    (examples, _, held_out, _), trained = calls[0]
    held_out, confusion = dataclasses.replace(held_out, crfs=trained.without_fold), np.zeros((7, 7), int)
    for example in examples:
        image = held_out.segmentation(example)
        found = on_one_thread(image.decide, "pottics").labels[image.regions[0]]
        np.add.at(confusion, (example.labels(held_out.run), found), 1)
    assert np.array_equal(confusion, trained.confusion)
