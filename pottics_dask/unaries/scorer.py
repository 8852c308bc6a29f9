"""The trained features and classifiers that together give an image its unary."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit, softmax

from pottics_dask.config.stages import ContextSettings, ScoringSettings
from pottics_dask.features import Cache, Features, PatchVectors
from pottics_dask.features.descriptors import SIDE, grid, nearest_points
from pottics_dask.features.vectors import image_vector
from pottics_dask.unaries.classifier import PatchClassifier
from pottics_dask.unaries.context import ImageClassifier
from pottics_dask.unaries.layout import PLACES, Layout, cell_length, cell_vector
from pottics_dask.unaries.propagation import PatchUnary
from pottics_dask.unaries.segments import SegmentClassifier, segment_vectors


@dataclass(frozen=True)
class Gist:
    """What the image-level classifier predicts for one image."""

    log_posteriors: np.ndarray  # (classes,) that each class occurs in it
    codes: np.ndarray  # (components,) of its layout


@dataclass(frozen=True)
class Scorer:
    settings: ScoringSettings
    features: Features
    patches: PatchClassifier
    context: ImageClassifier
    segments: SegmentClassifier | None = None  # only the CRF reads this and the next two
    layout: Layout | None = None
    positions: Annotated[np.ndarray | None, PLACES, "classes"] = None

    def sizes(self) -> dict[str, int]:
        """The lengths of axes that the features decide. See `store.schema.check_shapes`."""
        shape, whole, settings = self.features.shape, self.features.for_images.shape, self.settings
        pooled, of_image = (each.columns(by_scale=False) * each.length for each in (shape, whole))
        sizes = {
            "image vector": (1 + settings.stripes) * of_image + settings.layout * cell_length(whole),
            "segment vector": pooled + PLACES,
        }
        if self.features.are_embeddings:
            return sizes | {"columns": 1, "embedding and bias": pooled + 1}
        return sizes | {"columns": shape.columns(by_scale=self.patches.joint), "block": shape.length}

    def unary(self, image: np.ndarray, cache: Cache, gist: Gist | None = None) -> "ScoredUnary":
        """The unary of an (H, W, 3) image. For a training image, pass its held-out `gist`."""
        settings, features, shape = self.settings, self.features, (image.shape[0], image.shape[1])
        step, descriptors = features.settings.step, features.describe(image, cache)
        vectors = features.encode(descriptors)
        if gist is None:
            whole = vectors if features.for_images is features else features.for_images.encode(descriptors)
            vector, _ = gist_vector(whole, shape, step, settings)
            codes = self.layout.codes(vector) if self.layout else np.zeros(0)
            gist = Gist(self.context.log_posteriors(vector), codes)
        passed = self.context.passing(gist.log_posteriors, settings.passing_threshold)
        logits = self.patches.scores(vectors, np.flatnonzero(passed))
        context, sigmas = (0, [step / 2]) if features.are_embeddings else (settings.context, [settings.sigma])
        # The patch classifier already knows how common each class is, so the prior is divided out.
        logits += np.float32(context) * (gist.log_posteriors - np.log(self.context.priors))[passed]
        if self.patches.joint:
            posteriors = softmax(logits, axis=2)
        else:
            posteriors = expit(logits)
            sigmas = [settings.alpha * SIDE * cell for cell in features.settings.cells]
        posteriors += np.float32(1e-12)  # denormal numbers would slow every product that follows
        on_grid = posteriors.reshape(len(sigmas), len(grid(shape[0], step)), -1, logits.shape[2])
        return ScoredUnary(on_grid, passed, shape, step, tuple(sigmas), self, vectors, gist)


@dataclass(frozen=True)
class ScoredUnary(PatchUnary):
    """A `Scorer`'s unary. It keeps the image's vectors, from which the CRF gets further evidence."""

    scorer: Scorer
    vectors: PatchVectors
    gist: Gist

    def segment_scores(self, superpixels: np.ndarray, members: np.ndarray) -> np.ndarray:
        if self.scorer.segments is None:
            return super().segment_scores(superpixels, members)
        return self.scorer.segments.scores(segment_vectors(self.vectors, superpixels, members, self.step))

    def context_maps(self) -> np.ndarray:
        scorer, maps = self.scorer, np.zeros((3, PLACES, self.classes), np.float32)
        maps[0] = self.gist.log_posteriors - np.log(scorer.context.priors)
        if scorer.layout and scorer.positions is not None:
            maps[1], maps[2] = scorer.layout.map(self.gist.codes), scorer.positions
        return maps

    def embeddings(self, y: np.ndarray, x: np.ndarray) -> np.ndarray | None:
        if not self.scorer.features.are_embeddings:
            return None
        return self.vectors.rows(nearest_points(y, x, self.shape, self.step))


def gist_vector(
    vectors: PatchVectors, shape: tuple[int, ...], step: int, settings: ContextSettings
) -> tuple[np.ndarray, int]:
    """What the image-level classifier reads, and how many of its last entries describe the image's cells."""
    cells = cell_vector(vectors, shape, step) if settings.layout else np.zeros(0, "f")
    return np.append(image_vector(vectors, settings.stripes), cells), len(cells)
