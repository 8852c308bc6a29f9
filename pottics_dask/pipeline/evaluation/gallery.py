"""Choose and cut out the report's pictures. Their number does not grow with the number of images."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pottics_dask import data, regions
from pottics_dask.evaluation import Evaluation
from pottics_dask.evaluation.gallery import Case, Cutout, Gallery, Topic
from pottics_dask.execution.workers import Workers
from pottics_dask.images.crops import Crop
from pottics_dask.images.photos import resample
from pottics_dask.pipeline.evaluation.batches import Batch
from pottics_dask.pipeline.evaluation.explaining import favoured_classes, segment_topics
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import OutsideIndex
from pottics_dask.pipeline.prediction.answers import open_segmentation
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store

_CASES = 5  # best images, and as many worst
_SEARCHED = 200  # images in which topics are counted
_EXAMPLES = 4  # of one topic
_CUTOUTS = 240  # of all topics together
_CUTOUT_SIDE = 96  # pixels
_COVERED = 3  # classes named for a topic


@dataclass(frozen=True)
class _Scenes:
    model: Model
    encoding: data.Encoding  # the model's, followed by any classes that only these images have
    found: OutsideIndex
    store: Store

    def scene(self, sample: data.Sample) -> Segmentation:
        return open_segmentation(sample, self.model, self.found.of(sample), self.store)

    def truth(self, sample: data.Sample) -> np.ndarray:
        return data.working_labels(data.read_labels(sample, self.encoding), self.model.config.size)


def collect_gallery(
    model: Model,
    result: Evaluation,
    samples: Sequence[data.Sample],
    found: OutsideIndex,
    store: Store,
    workers: Workers,
) -> Gallery:
    ious = result.overlaps
    scored = [sample for sample in samples if len(ious.get(sample.name, ()))]
    ranked = sorted(scored, key=lambda sample: ious[sample.name].mean())
    worst = ranked[: min(_CASES, len(ranked) // 2)]
    # An image of one class is easily perfect, and shows little.
    best = sorted(ranked[len(worst) :], key=lambda sample: len(ious[sample.name]) > 1)[::-1][:_CASES]
    scenes = workers.share(_Scenes(model, result.encoding, found, store))
    cases = tuple(workers.map("pictures", _case, best + worst, scenes, next(iter(result.methods))))
    count = min(len(scored), _SEARCHED) if model.learned.crf else 0
    searched = [scored[at * len(scored) // count] for at in range(count)]
    topics = (
        _topics(favoured_classes(model), result.encoding.names, searched, scenes, workers) if count else ()
    )
    return Gallery(cases[: len(best)], cases[len(best) :], topics, count)


def _case(sample: data.Sample, scenes: _Scenes, method: str) -> Case:
    scene = scenes.scene(sample)
    if not isinstance(sample.image, Crop):
        return Case(sample.name, scene.image, scenes.truth(sample), scene.working_labels(method))
    batch = Batch([sample])
    [(_, _, labels)] = batch.labels(batch.open(scenes.model, scenes.found, scenes.store), [method])
    return Case(sample.name, scene.image, scenes.truth(sample), resample(labels, scene.shape))


def _topics(
    favours: Sequence[tuple[str, ...]],
    names: Sequence[str],
    samples: Sequence[data.Sample],
    scenes: _Scenes,
    workers: Workers,
) -> tuple[Topic, ...]:
    segments = Counter(dict.fromkeys(range(len(favours)), 0))
    covers = np.zeros((len(favours), len(names)))
    firsts: dict[int, list[tuple[int, int]]] = defaultdict(list)  # a topic's best rank in each image
    for at, (topics, shares) in enumerate(workers.map("topics", _segments, samples, scenes)):
        segments.update(topics.tolist())
        np.add.at(covers, topics, shares)
        for topic, rank in zip(*np.unique(topics, return_index=True), strict=True):
            firsts[topic].append((rank, at))
    order = [topic for topic, _ in segments.most_common()]
    each = int(np.clip(_CUTOUTS // max(len(firsts), 1), 1, _EXAMPLES))
    chosen = {topic: sorted(firsts[topic])[:each] for topic in order[:_CUTOUTS]}
    cutouts = _cutouts([place for places in chosen.values() for place in places], samples, scenes, workers)
    return tuple(
        Topic(
            topic,
            favours[topic],
            segments[topic],
            _commonest(covers[topic], names),
            tuple(cutouts[place] for place in chosen.get(topic, ())),
        )
        for topic in order
    )


def _segments(sample: data.Sample, scenes: _Scenes) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's topic, and each true class's share of its labelled pixels."""
    scene = scenes.scene(sample)
    counts = regions.class_counts(
        scene.proposals.superpixels, scenes.truth(sample), len(scenes.encoding.names)
    )
    inside = scene.proposals.members.astype(np.float32) @ counts.astype(np.float32)
    return segment_topics(scene), inside / np.maximum(inside.sum(1, keepdims=True), 1)


def _commonest(amounts: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    shares = amounts / (amounts.sum() or 1)
    return {names[k]: float(shares[k]) for k in np.argsort(-shares)[:_COVERED] if shares[k] >= 0.01}


def _cutouts(
    places: Sequence[tuple[int, int]], samples: Sequence[data.Sample], scenes: _Scenes, workers: Workers
) -> dict[tuple[int, int], Cutout]:
    """By a segment's rank and its image's index. Each image is read once."""
    ranks: dict[int, list[int]] = defaultdict(list)
    for rank, at in places:
        ranks[at].append(rank)
    jobs = [(samples[at], wanted) for at, wanted in ranks.items()]
    return {
        (rank, at): cutout
        for cutouts, at in zip(workers.map("segments", _cut, jobs, scenes), ranks, strict=True)
        for rank, cutout in zip(ranks[at], cutouts, strict=True)
    }


def _cut(job: tuple[data.Sample, list[int]], scenes: _Scenes) -> list[Cutout]:
    sample, ranks = job
    scene = scenes.scene(sample)
    masks = scene.proposals.members[ranks][:, scene.proposals.superpixels]
    return [_cutout(sample.name, scene.image, mask) for mask in masks]


def _cutout(name: str, image: np.ndarray, mask: np.ndarray) -> Cutout:
    margin = max(mask.shape) // 20
    box = tuple(slice(max(at.min() - margin, 0), at.max() + margin + 1) for at in np.nonzero(mask))
    small = Image.fromarray(image[box])
    small.thumbnail((_CUTOUT_SIDE, _CUTOUT_SIDE))
    return Cutout(name, np.asarray(small), resample(mask[box], small.size[::-1]))
