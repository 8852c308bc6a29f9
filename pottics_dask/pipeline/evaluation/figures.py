"""Choose the images for the Pottics paper's figures, and draw them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.figure import Figure

from pottics_dask import data, regions
from pottics_dask.display.pictures import highlight
from pottics_dask.errors import InputError
from pottics_dask.evaluation import plots
from pottics_dask.execution.resources import Resources
from pottics_dask.pipeline.evaluation.explaining import segment_topics
from pottics_dask.pipeline.evaluation.scoring import evaluate
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import Outside
from pottics_dask.pipeline.prediction.answers import open_segmentation
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store.stamps import write_png

NAMES = ("proposals", "gains", "losses", "topic", "weights")
_ROWS = 4
_SEARCHED = 32  # images in which a topic is looked for, those that gain most first


@dataclass
class _Case:
    title: str
    scene: Segmentation
    truth: np.ndarray  # at the working size

    @cached_property
    def maps(self) -> dict[str, np.ndarray]:
        """Of the image as one frame, as its segments and topics are."""
        crf = self.scene.decide("crf")
        return {"uo": self.scene.unary.labels(), "pottics": crf.labels[crf.regions], "labels": self.truth}


def draw_figures(
    model: Model, dataset: data.Dataset, resources: Resources, outside: Outside, topic: int | None = None
) -> dict[str, Figure]:
    """By name. `topic` is by default the one whose segments cover the most corrected pixels."""
    if topic is not None and not 0 <= topic < model.config.topics:
        raise InputError(f"There is no topic {topic}. The model has topics 0 to {model.config.topics - 1}.")
    result = evaluate(model, dataset, resources, outside, ["crf", "uo"])
    encoding = result.encoding
    assert model.learned.crf is not None
    weights, scored = model.learned.crf.weights, result.accuracies
    gains = {name: accuracy - scored["uo"][name] for name, accuracy in scored["crf"].items()}
    ranked = sorted((s for s in dataset.testing() if s.name in gains), key=lambda s: -gains[s.name])
    if not ranked:
        raise InputError("The figures need flat images of a photo's size. For others, use evaluate --report.")
    found = outside.find(ranked)

    def case(sample: data.Sample) -> _Case:
        scene = open_segmentation(sample, model, found.of(sample), resources.records)
        _ = scene.unary, scene.proposals
        scene.full = scene.image  # nothing else needs the photo, and many large ones would fill the memory
        del scene.scaled
        truth = data.working_labels(data.read_labels(sample, encoding), model.config.size)
        return _Case(f"{sample.name}: {100 * gains[sample.name]:+.1f} points", scene, truth)

    best, worst = [case(s) for s in ranked[:_SEARCHED]], [case(s) for s in ranked[::-1][:_ROWS]]
    topics = [segment_topics(case.scene) for case in best]
    return {
        "proposals": _proposals(best[0], encoding),
        "gains": _compare(best[:_ROWS], [{case.title: case.scene.image} for case in best], encoding),
        "losses": _compare(worst, [{case.title: case.scene.image} for case in worst], encoding),
        "topic": _topic(best, topics, topic, encoding),
        "weights": plots.weights_figure(weights.pairwise, model.encoding.names),
    }


def save_figure(figure: Figure, location: str) -> None:
    figure.savefig(buffer := io.BytesIO(), format="png")
    write_png(location, buffer.getvalue(), "figure")


def _proposals(case: _Case, encoding: data.Encoding) -> Figure:
    superpixels, members = case.scene.proposals.superpixels, case.scene.proposals.members
    intersections = regions.intersect(members)[0][superpixels]
    masks = [member[superpixels] for member in members[:9]]
    return plots.proposals_figure(case.scene.image, case.truth, masks, intersections, encoding)


def _compare(cases: Sequence[_Case], firsts: Sequence[plots.Panels], encoding: data.Encoding) -> Figure:
    rows = [
        {
            **first,
            **{
                title: data.overlay(case.scene.image, labels, encoding) for title, labels in case.maps.items()
            },
        }
        for case, first in zip(cases, firsts, strict=False)
    ]
    shown = np.unique(np.concatenate([np.unique(labels) for case in cases for labels in case.maps.values()]))
    return plots.comparison_figure(rows, shown[shown >= 0].tolist(), encoding)


def _topic(
    cases: Sequence[_Case], topics: Sequence[np.ndarray], topic: int | None, encoding: data.Encoding
) -> Figure:
    """The images in which the segments of one topic cover the most corrected pixels."""
    corrected = np.zeros((len(cases), cases[0].scene.config.topics))
    commonest = np.bincount(
        np.concatenate([case.truth[case.truth >= 0] for case in cases]), minlength=1
    ).argmax()
    for row, case, chosen in zip(corrected, cases, topics, strict=True):
        partition, maps = case.scene.proposals, case.maps
        mended = (maps["pottics"] == case.truth) & (maps["uo"] != case.truth)
        mended &= case.truth != commonest  # a background topic would always win
        counts = np.bincount(partition.superpixels[mended], minlength=partition.members.shape[1]) + 1e-3
        np.maximum.at(row, chosen, partition.members @ counts)
    topic = int(np.sqrt(corrected).sum(0).argmax()) if topic is None else topic
    order = np.argsort(-corrected[:, topic], kind="stable")[
        : np.clip(np.count_nonzero(corrected[:, topic]), 1, _ROWS)
    ]
    firsts = []
    for at in order:
        scene, own = cases[at].scene, topics[at] == topic
        covered = scene.proposals.members[own].any(0)[scene.proposals.superpixels]
        firsts.append({f"{own.sum()} segments of topic {topic}": highlight(scene.image, covered)})
    return _compare([cases[at] for at in order], firsts, encoding)
