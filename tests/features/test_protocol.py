from dataclasses import dataclass

import numpy as np

from pottics_dask import Segmenter, features
from pottics_dask.config.stages import StageSettings
from pottics_dask.config.unaries import FEATURES
from pottics_dask.features.descriptors import grid
from pottics_dask.features.vectors import PatchVectors, VectorShape


@dataclass(frozen=True)
class ColourSettings(StageSettings):
    step: int


@dataclass(frozen=True)
class Colours(features.Features):
    """The colour at each grid point, less the training images' mean."""

    settings: ColourSettings
    mean: np.ndarray

    version = 1
    shape = VectorShape(kinds=1, scales=1, words=1, length=3)

    @classmethod
    def fit(cls, config, images):
        means = images.map("colours", lambda image, rng: image.mean((0, 1)), len(images.digests))
        return cls(ColourSettings.of(config), np.mean(list(means), axis=0))

    def describe(self, image, cache):
        points = image[np.ix_(*(grid(length, self.settings.step) for length in image.shape[:2]))]
        return (((points - self.mean) / 64).reshape(1, -1, 3).astype(np.float32),)

    def encode(self, descriptors):
        return PatchVectors.dense(descriptors)


def test_new_features_need_only_a_class_and_its_name(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "Colours", Colours, raising=False)
    monkeypatch.setitem(FEATURES, "bov", "pottics_dask.features:Colours")
    masks = np.random.default_rng(0).integers(2, size=(6, 3, 3), dtype=np.uint8).repeat(32, 1).repeat(32, 2)
    images = np.uint8([[200, 40, 40], [40, 40, 200]])[masks]
    Segmenter(features="bov", store=tmp_path, workers=0, **quick).fit(images[:5], masks[:5]).save(
        tmp_path / "model"
    )
    loaded = Segmenter.load(tmp_path / "model")
    assert isinstance(loaded.model_.learned.scorer.features, Colours)
    assert (loaded.predict(images[5]) == masks[5]).mean() > 0.97
