"""Predict for the windows of a large image what `predict` would write there, with few frames done twice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pottics_dask.data import Sample
from pottics_dask.images import Window
from pottics_dask.images.crops import Crop
from pottics_dask.images.windows import cells, overlap, shape_of, whole, within
from pottics_dask.pipeline.evaluation.points import SamplePoints
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import OutsideIndex
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store


@dataclass(frozen=True)
class Batch:
    """One task's samples: a whole image, or nearby windows of one plane."""

    samples: Sequence[Sample]
    points: Mapping[str, SamplePoints] = field(default_factory=dict)  # reference points by sample name

    @property
    def sample(self) -> Sample:
        return self.samples[0]

    def open(self, model: Model, found: OutsideIndex, store: Store) -> Segmentation:
        image = self.sample.image
        opened = image.whole.open() if isinstance(image, Crop) else image
        return Segmentation(opened, model, store, found.of(self.sample))

    def labels(self, scene: Segmentation, methods: Sequence[str]) -> Iterator[tuple[Sample, str, np.ndarray]]:
        """Each sample's class indices by each method."""
        crops = [sample.image for sample in self.samples if isinstance(sample.image, Crop)]
        if not crops and not scene.scales.frames:
            yield from ((self.sample, method, scene.labels(method)) for method in methods)
            return
        windows = [crop.window for crop in crops] or [whole(scene.scaled.image.shape)]
        labels = {method: [np.empty(shape_of(own), np.int16) for own in windows] for method in methods}
        # Frame by frame, since only the last is kept.
        step = scene.scales.frames.step if scene.scales.frames else scene.scaled.image.shape
        for cell in cells(_around(windows), step):
            parts = {at: overlap(own, cell) for at, own in enumerate(windows)}
            if parts := {at: part for at, part in parts.items() if min(shape_of(part)) > 0}:
                box = _around(list(parts.values()))
                for method in methods:
                    found = scene.labels(method, box, crops[0].plane if crops else 0)
                    for at, part in parts.items():
                        labels[method][at][within(part, windows[at])] = found[within(part, box)]
        for at, sample in enumerate(self.samples):
            yield from ((sample, method, labels[method][at]) for method in methods)


def batches(
    samples: Sequence[Sample], model: Model, method: str, points: Mapping[str, SamplePoints]
) -> list[Batch]:
    """Windows share a task where they start in one of `predict`'s blocks."""
    together: dict[object, list[Sample]] = defaultdict(list)
    blocks: dict[str, tuple[int, int]] = {}
    for sample in samples:
        key: object = sample.name
        if isinstance(crop := sample.image, Crop):
            if sample.whole_name not in blocks:
                scene = Batch([sample]).open(model, OutsideIndex(), Store(None))
                blocks[sample.whole_name] = scene.block_shape(method)
            (height, width), (top, left) = blocks[sample.whole_name], crop.corner
            key = sample.whole_name, crop.plane, top // height, left // width
        together[key].append(sample)
    return [Batch(group, {s.name: points[s.name] for s in group if points}) for group in together.values()]


def _around(windows: Sequence[Window]) -> Window:
    rows, columns = (
        slice(min(part.start for part in parts), max(part.stop for part in parts))
        for parts in zip(*windows, strict=True)
    )
    return rows, columns
