"""Each setting must redo the stages that read it, and no others."""

import dataclasses
import shutil

import pytest

from pottics_dask import Config, Segmenter, open_dataset

CRF = {"crf"}
REGIONS = CRF | {"training-regions", "auto-context"}
CLASSIFIERS = REGIONS | {"classifiers"}
CONTEXT = REGIONS | {"context"}
VECTORS = CLASSIFIERS | CONTEXT
VOCABULARY = VECTORS | {"vocabulary"}

BASE = {
    "words": 2,
    "bov_words": 8,
    "dimensions": 4,
    "cells": (2,),
    "patches": 500,
    "topics": 2,
    "segments": 8,
    "size": 64,
    "folds": 2,
    "c": 0.01,
    "loss_scale": 2,
    "rounds": 1,
    "iterations": 2,
    "pixel_network": "never",
}
PIXELS = {"pixel-network", "pixel-model"}
WITH_PIXELS = {"pixel_network": "auto", "effort": "quick", "segment_unaries": False}
CHANGES = [
    ("size", 48, VOCABULARY | {"proposals"}),
    ("channels", [2], VOCABULARY | {"proposals"}),
    ("seed", 1, VOCABULARY),
    ("folds", 3, CLASSIFIERS),
    ("method", "meanshift", {"classifiers", "mean-shift"}),
    ("step", 8, VOCABULARY),
    ("cells", (4,), VOCABULARY),
    ("dimensions", 5, VOCABULARY),
    ("words", 3, VOCABULARY),
    ("features", "bov", CLASSIFIERS | {"vocabulary"}),
    ("assignments", 2, VECTORS),
    ("normalisation", "fisher", VECTORS),
    ("classifier", "slr", CLASSIFIERS),
    ("level", "mask", CLASSIFIERS),
    ("sparsity", 1e-5, CLASSIFIERS),
    ("patches", 400, CLASSIFIERS),
    ("sampling", 0.8, CLASSIFIERS),
    ("rebalance", 0.5, CLASSIFIERS),
    ("boxed_images", 9, CLASSIFIERS),
    ("stripes", 2, CONTEXT),
    ("layout", False, CONTEXT),
    ("context", 1, REGIONS),
    ("rejection", "gr1", REGIONS),
    ("rejection", "gr2", CLASSIFIERS),
    ("sigma", 5, REGIONS),
    ("alpha", 1, REGIONS),
    ("segments", 5, CLASSIFIERS),
    ("regions", "superpixels", REGIONS),
    ("regions", "intersections", CLASSIFIERS),
    ("refit_proposals", True, CLASSIFIERS | {"proposer", "proposals"}),
    ("segment_unaries", False, CLASSIFIERS),
    ("context_unaries", False, REGIONS),
    ("edges", False, REGIONS),
    ("potts", (0.2,), CRF),
    ("potts", (0.2, 0.5), REGIONS),
    ("links", "unit", CRF),
    ("topics", 3, CRF),
    ("first_topics", "random", CRF),
    ("auto_context", False, CRF),
    ("class_bias", False, CRF),
    ("start", "zero", CRF),
    ("loss", "hinge", CRF),
    ("measure", "hamming", CRF),
    ("loss_scale", 3, CRF),
    ("c", 0.02, CRF),
    ("rounds", 2, CRF),
    ("iterations", 3, CRF),
    ("tolerance", 0.1, CRF),
    ("one_topic", True, CRF),
    # Nothing in the default model reads these.
    ("bov_words", 9, set()),
    ("threshold", 0.3, set()),
    ("spatial_bandwidth", 5, set()),
    ("colour_bandwidth", 5, set()),
    ("smallest_region", 50, set()),
    ("unknown", 0.5, set()),
]
CHANGES_UNDER = [
    (WITH_PIXELS, "pixel_network", "always", {"pixel-model"}),
    (WITH_PIXELS, "effort", "normal", PIXELS),
    (WITH_PIXELS, "scale", 0.5, PIXELS),
    (WITH_PIXELS, "topics", 3, CRF | {"pixel-model"}),
    ({"features": "bov"}, "bov_words", 9, CLASSIFIERS | {"vocabulary"}),
    ({"rejection": "gr1"}, "threshold", 0.3, REGIONS),
    ({"rejection": "gr2"}, "threshold", 0.3, CLASSIFIERS),
    ({"rejection": "gr2"}, "stripes", 2, VECTORS),
    ({"method": "meanshift"}, "spatial_bandwidth", 5, {"mean-shift"}),
    ({"method": "meanshift"}, "colour_bandwidth", 5, {"mean-shift"}),
    ({"method": "meanshift"}, "smallest_region", 50, {"mean-shift"}),
]


def train(scenes, store, count=3, **settings):
    """Return the stages that gained records, but the quality reference, which follows any change of model."""
    before, images = set(store.rglob("*.zip")), open_dataset(scenes, "train")[:count]
    Segmenter(store=store, workers=0, verbose=False, **BASE | settings).fit(images)
    return {path.parent.parent.name for path in set(store.rglob("*.zip")) - before} - {
        "crf-checkpoint",
        "quality-reference",
    }


@pytest.fixture(scope="module")
def trained(scenes, tmp_path_factory):
    train(scenes, store := tmp_path_factory.mktemp("store"))
    return store


def test_every_setting_is_tried():
    tried = {name for name, *_ in CHANGES} | {name for _, name, *_ in CHANGES_UNDER} | {"backbone"}
    assert tried == {field.name for field in dataclasses.fields(Config)}


@pytest.mark.parametrize(
    ("under", "name", "value", "stages"),
    [({}, *row) for row in CHANGES]
    + [
        pytest.param(*row, marks=[pytest.mark.slow] if row[0] is WITH_PIXELS else []) for row in CHANGES_UNDER
    ],
)
def test_a_setting_redoes_exactly_its_stages(scenes, trained, tmp_path, under, name, value, stages):
    store = shutil.copytree(trained, tmp_path / "store")
    if under:
        train(scenes, store, **under)
    assert train(scenes, store, **under | {name: value}) == stages


@pytest.mark.slow
def test_a_backbones_weights_and_the_seed_count_but_not_its_place(scenes, tmp_path):
    import transformers

    settings = transformers.Dinov2Config(hidden_size=12, num_hidden_layers=1, num_attention_heads=2)
    for name in "first", "other":
        transformers.Dinov2Model(settings).save_pretrained(tmp_path / name)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")

    def redone(name, **settings):
        """With one image, so that the seed cannot move the folds."""
        return train(scenes, tmp_path / "store", 1, features="dinov2", backbone=tmp_path / name, **settings)

    redone("first")
    assert redone("copy") == set()
    assert redone("first", seed=1) == CLASSIFIERS
    assert redone("other") == VECTORS | {"tokens"}
