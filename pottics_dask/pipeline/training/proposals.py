"""Refit the proposals' boundary model and ranker to the training masks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from skimage.measure import label

from pottics_dask import proposals
from pottics_dask.data import VOID, Sample
from pottics_dask.data.labels.encoding import REST
from pottics_dask.errors import InputError
from pottics_dask.execution.workers import Workers
from pottics_dask.pipeline.model import Proposer
from pottics_dask.pipeline.training.examples import TrainingRun
from pottics_dask.store import Key, digest

_IMAGES = 200  # one worker holds them all
_SMALLEST = 20  # pixels; a lesser speck is void
_MOST_OBJECTS = 255  # of an image, the largest first


def refit_proposals(
    samples: Sequence[Sample], digests: Mapping[str, str], run: TrainingRun, workers: Workers
) -> Proposer:
    """`digests` are the images', by name. Their order is a random draw."""
    chosen = sorted((s for s in samples if s.supervision == "mask"), key=lambda s: digests[s.name])[:_IMAGES]
    content = [digests[s.name] for s in chosen], list(workers.map("objects", _objects_digest, chosen, run))
    key = Key.of(
        "proposer", proposals.version(), content, run.config.size, run.config.seed, run.encoding.to_json()
    )
    return run.store.remember(
        key, Proposer, lambda: workers.collect("proposal weights", [(_fit, chosen, run)])[0]
    )


def objects(labels: np.ndarray, background: int | None) -> np.ndarray:
    """Number the connected parts of each class from 1. The background is 0, and void negative."""
    parts = label(np.where(labels == background, VOID, labels), background=VOID, connectivity=1)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    largest = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes >= _SMALLEST), _MOST_OBJECTS)]
    numbers = np.full(len(sizes), VOID, np.int16)
    numbers[largest] = np.arange(1, len(largest) + 1)
    return np.where((labels == background) & (labels != VOID), 0, numbers[parts])


def _objects(sample: Sample, run: TrainingRun) -> np.ndarray:
    return objects(run.labels(sample), run.encoding.lookup([REST])[0])


def _objects_digest(sample: Sample, run: TrainingRun) -> str:
    return digest(_objects(sample, run))


def _fit(samples: Sequence[Sample], run: TrainingRun) -> Proposer:
    def examples() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((run.open(sample).image, _objects(sample, run)) for sample in samples)

    try:
        return Proposer.of(proposals.fit_weights(examples(), run.config.seed))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"Cannot refit the proposals: {error}. Label more, or train without refitting."
        ) from None
