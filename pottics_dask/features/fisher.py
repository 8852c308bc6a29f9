"""Fisher vectors and bags of words of SIFT and colour descriptors (Csurka and Perronnin, section 2.1)."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pottics_dask.config import Config
from pottics_dask.config.stages import StageSettings
from pottics_dask.features.descriptors import describe
from pottics_dask.features.protocol import Cache, Descriptors, Features, TrainingImages
from pottics_dask.features.vectors import PatchVectors, VectorShape, encode
from pottics_dask.features.vocabulary import Vocabulary, fit_vocabulary

_IMAGES = 128  # that a vocabulary is fitted to, at most
_PATCHES = 30_000  # of each kind, from all those images together


@dataclass(frozen=True)
class VocabularySettings(StageSettings):
    step: int
    cells: tuple[int, ...]
    dimensions: int
    words: int
    seed: int


@dataclass(frozen=True)
class FisherSettings(StageSettings):
    step: int
    cells: tuple[int, ...]
    assignments: int
    normalisation: str


@dataclass(frozen=True)
class FisherVectors(Features):
    settings: FisherSettings
    vocabularies: tuple[Vocabulary, ...]  # for SIFT and for colour

    version = 1

    @classmethod
    def fit(cls, config: Config, images: TrainingImages) -> Self:
        return cls(FisherSettings.of(config), _train(VocabularySettings.of(config), images))

    def describe(self, image: np.ndarray, cache: Cache) -> Descriptors:
        return describe(image, self.settings.step, self.settings.cells)

    def encode(self, descriptors: Descriptors) -> PatchVectors:
        return encode(descriptors, self.vocabularies, self.settings.normalisation, self.settings.assignments)

    @property
    def shape(self) -> VectorShape:
        words, dimensions = self.vocabularies[0].means.shape
        return VectorShape(len(self.vocabularies), len(self.settings.cells), words, 2 * dimensions)


@dataclass(frozen=True)
class BagOfWords(Features):
    """Patches and segments are bags of words. Whole images keep Fisher vectors, as in the paper."""

    settings: FisherSettings
    vocabularies: tuple[Vocabulary, ...]
    fisher: FisherVectors

    version = FisherVectors.version

    @classmethod
    def fit(cls, config: Config, images: TrainingImages) -> Self:
        fisher = FisherVectors.fit(config, images)
        large = dataclasses.replace(VocabularySettings.of(config), words=config.bov_words)
        return cls(fisher.settings, _train(large, images), fisher)

    def describe(self, image: np.ndarray, cache: Cache) -> Descriptors:
        return self.fisher.describe(image, cache)

    def encode(self, descriptors: Descriptors) -> PatchVectors:
        return encode(descriptors, self.vocabularies, "bov", self.settings.assignments)

    @property
    def shape(self) -> VectorShape:
        return self.fisher.shape._replace(words=len(self.vocabularies[0].means), length=1)

    @property
    def for_images(self) -> Features:
        return self.fisher


def draw_descriptors(
    image: np.ndarray, rng: np.random.Generator, images: int, settings: VocabularySettings
) -> list[np.ndarray]:
    """One image's share of the vocabularies' sample: (patches, length) for each kind of descriptor."""
    flat = [kind.reshape(-1, kind.shape[2]) for kind in describe(image, settings.step, settings.cells)]
    drawn = rng.permutation(len(flat[0]))[: math.ceil(_PATCHES / images)]
    return [kind[drawn] for kind in flat]


@dataclass(frozen=True)
class _Vocabularies:
    kinds: tuple[Vocabulary, ...]


def _train(settings: VocabularySettings, images: TrainingImages) -> tuple[Vocabulary, ...]:
    digests = images.digests[:_IMAGES]

    def train() -> _Vocabularies:
        drawn = images.map("descriptors", draw_descriptors, len(digests), len(digests), settings)
        samples = map(np.concatenate, zip(*drawn, strict=True))
        shared = settings.dimensions, settings.words, settings.seed
        return _Vocabularies(tuple(images.collect("vocabularies", fit_vocabulary, samples, *shared)))

    return images.cached("vocabulary", (FisherVectors.version, settings, digests), _Vocabularies, train).kinds
