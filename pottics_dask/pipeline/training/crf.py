"""Store each training image's regions, load them as shards on the workers, and train the CRF on those."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pottics_dask import crf
from pottics_dask.config.stages import CrfSettings, EvidenceSettings
from pottics_dask.crf.training.auto_context import AutoContexts, Drawn, train_auto_context
from pottics_dask.crf.training.shards import LabelledRegions, Shard
from pottics_dask.crf.training.trainer import TrainedCrf, Trainer
from pottics_dask.execution.workers import Handle, Workers, on_one_thread
from pottics_dask.pipeline.training.examples import Example
from pottics_dask.pipeline.training.held_out import HeldOut
from pottics_dask.pipeline.working_image import partition_key
from pottics_dask.store import Key, Store

_VERSION = 3  # of what is learned from the regions
_SHARD = 500  # images at most, which bounds what must be reloaded at once when a worker is lost
_BASELINE_IMAGES = 1000  # that the baselines are tuned on; keeping their data adds half to a shard's size

Load = Callable[[Example], LabelledRegions]


@dataclasses.dataclass(frozen=True)
class _Answer:
    total: np.ndarray


def train_crf(
    examples: Sequence[Example], unaries_key: Key, held_out: HeldOut, workers: Workers
) -> TrainedCrf:
    """Train on the examples' held-out unaries, which `unaries_key` stands for."""
    run, settings = held_out.run, CrfSettings.of(held_out.run.config)
    key = Key.of(
        "training-regions",
        crf.VERSION,
        unaries_key,
        partition_key(run.config, run.proposer),
        EvidenceSettings.of(run.config),
        len(settings.potts) > 1,
        run.found.digest(example.sample for example in examples),
        [(example.image_digest, example.labels_digest, example.fold) for example in examples],
    )

    def train() -> TrainedCrf:
        load = workers.share(functools.partial(_stored_regions, held_out, key, len(settings.potts) > 1))
        for _ in workers.map("regions", _store_regions, examples, load):
            pass
        # Our unaries of a fold's images never saw a class that only this fold has. Learning would ban it.
        return fit_crf(
            examples, load, settings, workers, run.store, key, least_folds=1 + bool(held_out.unaries)
        )

    return run.store.cached("crf", (_VERSION, key, settings), TrainedCrf, lambda: on_one_thread(train))


def fit_crf(
    examples: Sequence[Example],
    load: Load | Handle,
    settings: CrfSettings,
    workers: Workers,
    store: Store,
    key: Key | None = None,
    least_folds: int = 1,
) -> TrainedCrf:
    """Fit auto-context and then the weights, to the regions that `load` gives and that `key` stands for.

    A class has weights to learn only if it occurs in `least_folds` folds or more.
    """
    folds, counts = np.array([e.fold for e in examples]), np.array([e.pixels for e in examples])
    pixels = np.zeros((folds.max() + 1, counts.shape[1]), np.int64)
    np.add.at(pixels, folds, counts)
    learnable, seed = np.count_nonzero(pixels, axis=0) >= least_folds, settings.seed

    def draw(count: int, rates: np.ndarray) -> list[Drawn]:
        return list(workers.map("auto-context", _draw_cues, examples[:count], load, rates, seed))

    mending = AutoContexts(())
    if settings.auto_context:
        fit = functools.partial(train_auto_context, folds, counts * learnable, draw, seed)
        mending = store.cached("auto-context", (_VERSION, key, seed), AutoContexts, fit)

    count = workers.shards(len(examples), _SHARD)
    ends = [len(examples) * part // count for part in range(count + 1)]
    last = examples[:_BASELINE_IMAGES][-1].index  # their order is a hash, so these are a random draw
    unit_ids, unit_indices = np.unique([example.unit for example in examples], return_inverse=True)
    renumbered = [
        dataclasses.replace(e, unit=int(unit)) for e, unit in zip(examples, unit_indices, strict=True)
    ]
    parts = [renumbered[a:b] for a, b in itertools.pairwise(ends)]
    shards = workers.spread(_load_shard, parts, load, last, mending, settings)

    def ask(question: Callable[..., Any], *arguments: Any) -> list[Any]:
        return workers.gather([workers.submit(question, shard, *arguments) for shard in shards])

    def checkpoint(question: Any, answer: Callable[[], np.ndarray]) -> np.ndarray:
        inputs = _VERSION, key, settings.auto_context, settings.links, seed, question
        return store.cached("crf-checkpoint", inputs, _Answer, lambda: _Answer(answer())).total

    trainer = Trainer(
        ask, np.bincount(folds), len(unit_ids), pixels, learnable, settings, checkpoint, workers.progress.say
    )
    return trainer.train(mending)


def _stored_regions(held_out: HeldOut, key: Key, neighbours: bool, example: Example) -> LabelledRegions:
    def compute() -> LabelledRegions:
        image, labels = held_out.segmentation(example), example.labels(held_out.run)
        return LabelledRegions.of(*image.regions, labels, image.proposals.superpixels if neighbours else None)

    return held_out.run.store.cached(key.stage, (key, example.index), LabelledRegions, compute)


def _store_regions(example: Example, load: Load) -> None:
    load(example)


def _draw_cues(example: Example, load: Load, rates: np.ndarray, seed: int) -> Drawn:
    return load(example).draw_cues(rates, example.rng(seed))


def _load_shard(
    examples: Sequence[Example], load: Load, last_pooled: int, mending: AutoContexts, settings: CrfSettings
) -> Shard:
    by_area, seed = settings.links == "area", settings.seed
    graphs = (
        load(e).graph(mending.held_out(e.fold), by_area, e.index <= last_pooled, e.fold, e.unit, e.rng(seed))
        for e in examples
    )
    return Shard(tuple(graphs))
