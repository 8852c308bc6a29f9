"""Fit the reference with which a model judges whether new images resemble its training images."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pottics_dask import quality
from pottics_dask.execution.workers import Workers
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.quality_recorder import CONFIDENCE_COUNT, CONFIDENCE_SUM
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.pipeline.training.examples import Example, TrainingRun

_MIN_IMAGE_COUNT, _MAX_IMAGE_COUNT = 16, 256
_PIXEL_BUDGET = 32e6  # of the network's pixels
_CRF_COST = 0.5e6  # of one image, in the network's pixels


@dataclass(frozen=True)
class _Record:
    reference: quality.QualityReference | None


def train_quality_reference(
    model: Model, examples: Sequence[Example], run: TrainingRun, workers: Workers
) -> quality.QualityReference | None:
    """Segment a bounded sample of `examples` with `model`, and fit the reference to their patches."""
    pixels = model.learned.pixels
    mean_area = np.mean([math.prod(example.shape) for example in examples])
    cost = (mean_area * pixels.scale**2 if pixels else 0) + _CRF_COST * model.uses_regions(
        model.config.method
    )
    # The examples are sorted by digest, so the first are a random sample.
    examples = examples[: int(np.clip(_PIXEL_BUDGET / cost, _MIN_IMAGE_COUNT, _MAX_IMAGE_COUNT))]
    groups = [example.unit for example in examples]
    if len(set(groups)) < quality.MIN_GROUP_COUNT:  # the windows or planes of one or two images
        groups = list(range(len(examples)))

    def fit() -> _Record:
        images = list(workers.map("quality reference", _describe_cells, examples, workers.share(model), run))
        cells = list(itertools.chain.from_iterable(images))
        return _Record(
            quality.fit_reference(
                [patches for patches, _ in cells],
                np.repeat(groups, [len(image) for image in images]),
                np.array([confidence for _, confidence in cells]),
                run.classes,
            )
        )

    external = [run.found.of(example.sample).digest() for example in examples] if run.found.given else None
    inputs = quality.VERSION, model.digest, [example.image_digest for example in examples], groups, external
    return run.store.cached("quality-reference", inputs, _Record, fit).reference


def _describe_cells(example: Example, model: Model, run: TrainingRun) -> list[tuple[np.ndarray, float]]:
    """Return the patches and the mean confidence of each cell of each block that has any patch."""
    scene = Segmentation(example.sample.image, model, run.store, run.found.of(example.sample))
    recorder = scene.create_recorder(is_fitting=True)
    for _ in scene.pieces(model.config.method, recorder=recorder):
        pass
    return [
        (patches.values[patches.cell_indices == index], row[CONFIDENCE_SUM] / row[CONFIDENCE_COUNT])
        for table, patches in zip(recorder.tables, recorder.patches, strict=True)
        for index, row in enumerate(table)
        if row[CONFIDENCE_COUNT] and index in patches.cell_indices
    ]
