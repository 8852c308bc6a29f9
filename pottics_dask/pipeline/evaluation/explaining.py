"""Look inside a model as it labels one image."""

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.evaluation import Explanation
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation

_FAVOURED = 3  # classes of a topic, at most


def explain(scene: Segmentation) -> Explanation:
    if scene.model.has_only_network:
        raise InputError("The model has only a pixel network, so no stages to show. Train one on its labels.")
    decision = scene.decide(scene.config.method)
    members, scores, topics = np.zeros((0, len(decision.labels)), bool), np.zeros(0), np.zeros(0, int)
    if scene.model.learned.crf:
        members, topics = scene.proposals.members[:, scene.regions[1].owners], segment_topics(scene)
        ours = scene.given.proposals is None
        scores = scene.cpmc.scores[: len(members)] if ours else np.full(len(members), np.nan)
    return Explanation(
        scene.model.encoding.names,
        scene.image,
        decision.regions,
        members,
        scores,
        topics,
        favoured_classes(scene.model),
        scene.unary.dense(),
        scene.working_labels(scene.config.method),
    )


def segment_topics(scene: Segmentation) -> np.ndarray:
    topics = scene.decide("pottics").topics
    assert topics is not None
    return topics


def favoured_classes(model: Model) -> tuple[tuple[str, ...], ...]:
    """For each topic, the classes whose weight is at least halfway from its mean to its highest."""
    if model.learned.crf is None:
        return ()
    weights, names = model.learned.crf.weights.pairwise, model.encoding.names
    centred = weights - weights.mean(1, keepdims=True)
    return tuple(
        tuple(names[k] for k in np.argsort(-row)[:_FAVOURED] if row[k] > row.max() / 2) for row in centred
    )
