"""Files written by each released format must keep opening. Never regenerate them: add a new version."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pottics_dask import Segmenter
from pottics_dask.pipeline import working_image

FORMATS = Path(__file__).parent / "formats"
FEATURES = FORMATS / "v1-features"


def assert_same(found, expected):
    """Another CPU rounds otherwise, which may tip a pixel or two where classes tie."""
    assert found.shape == expected.shape
    assert np.count_nonzero(found != expected) <= 2


@pytest.mark.parametrize(
    "model", sorted(FORMATS.glob("v?/*.model")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_model_predicts_as_it_did(model):
    expected = np.array(Image.open(model.with_suffix(".png")))
    assert len(np.unique(expected)) > 1
    assert_same(Segmenter.load(model).predict(model.parent / "scene.png"), expected)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.slow] * (path.stem == "dinov2"))
        for path in sorted(FEATURES.glob("*.model"))
    ],
)
def test_a_format_1_model_of_any_kind_gives_its_masks_by_every_method(name, tmp_path):
    inputs, scene = runpy.run_path(FEATURES / "inputs.py"), np.array(Image.open(FEATURES / "scene.png"))
    image = inputs["INPUTS"].get(name, np.asarray)(scene)
    outside = {"unaries": inputs["colour_probabilities"](scene), "proposals": inputs["boxes"](scene)}
    given = {name: outside[name]} if name in outside else {}
    Segmenter.load(FEATURES / f"{name}.model").save(tmp_path / "migrated")
    migrated = Segmenter.load(tmp_path / "migrated")
    with np.load(FEATURES / f"{name}.npz") as masks:
        assert set(masks) <= set(migrated.model_.methods)
        for method, expected in masks.items():
            assert_same(migrated.predict(image, method=method, **given), expected)


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("default", "5b007f71e71a78f214477f3a1d7c160ecb5d4c00"),
        ("unaries", "3f9b132d6128a2897e5e4ec7dacf084862a5ec8a"),
        ("refit_proposals", "a902890e93470b47cc9bfdd3c954b8c6515c6983"),
        ("dinov2", "e46ed103feb57381dc99d7c45970968353d976d7"),
    ],
)
def test_a_format_1_model_keeps_the_digest_that_its_masks_are_stamped_with(name, digest):
    assert Segmenter.load(FEATURES / f"{name}.model").model_.digest == digest


def test_a_released_store_is_reused(tmp_path, monkeypatch):
    folder, store = FORMATS / "v1", shutil.copytree(FORMATS / "v1/store", tmp_path / "store")
    monkeypatch.delattr(working_image, "propose")
    outcome = Segmenter.load(folder / "default.model", store=store).write_masks(
        folder / "scene.png", tmp_path
    )
    assert outcome.written == ("scene",)
