import dataclasses
import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array

from pottics_dask import Config, crf
from pottics_dask.crf.calibration import Calibration
from pottics_dask.crf.graph import BETWEEN_PLACES
from pottics_dask.crf.loss import hamming_costs, iou_costs, region_losses
from pottics_dask.crf.objective import Objective
from pottics_dask.crf.potentials import joint_feature
from pottics_dask.crf.start import first_weights

from .graphs import evidence, random_evidence

SEEDS = range(8)


def random_graph(rng, regions=30, segments=6, classes=4, weighted=True, edges=True):
    return crf.CrfGraph.of(random_evidence(rng, regions, segments, classes, edges), weighted)


def random_weights(rng, classes=4, topics=3):
    shapes = 1, 1, 3, 2, classes, (36, classes), (topics, classes), (topics, 2 * classes + 1)
    weights = crf.CrfWeights(*(2 * rng.normal(size=shape) for shape in shapes))
    return weights.like(dataclasses.replace(weights, edges=abs(weights.edges)).vector())


def plain_score(graph, weights, labels, topics):
    score = sum(weights.topic[h] @ graph.segment_features[s] for s, h in enumerate(topics))
    for (r, t), border in zip(graph.edges, graph.borders.T, strict=True):
        score -= weights.edges @ border * (labels[r] != labels[t])
    for r, y in enumerate(labels):
        at_places = weights.position[:, y] + weights.context @ graph.context[:, :, y]
        score += graph.areas[r] * (BETWEEN_PLACES[graph.centres[r]] @ at_places)
        score += graph.areas[r] * (weights.unary[0] * graph.unary[r, y] + weights.bias[y])
        for s, h in enumerate(topics):
            if graph.members[graph.intersection[r], s]:
                pull = weights.pairwise[h, y] + weights.vote[0] * graph.segment_scores[s, y]
                score += graph.region_links[r] * graph.segment_links[s] * pull
    return float(score)


def close(value):
    return pytest.approx(value, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_weights_times_joint_feature_is_the_score(seed, weighted):
    rng = np.random.default_rng(seed)
    graph, weights = random_graph(rng, weighted=weighted), random_weights(rng)
    labels, topics = rng.integers(4, size=30).astype(np.int16), rng.integers(3, size=6)
    assert weights.vector() @ joint_feature(graph, labels, topics, 3) == close(
        plain_score(graph, weights, labels, topics)
    )


@pytest.mark.parametrize("segments", [0, 6])
@pytest.mark.parametrize("seed", SEEDS)
def test_reported_score_is_weights_times_joint_feature_plus_loss(seed, segments):
    rng = np.random.default_rng(seed)
    graph, weights = random_graph(rng, segments=segments), random_weights(rng)
    loss = rng.random((30, 4), np.float32) / 10
    found = crf.Inference(graph, weights, loss).icm()
    feature = joint_feature(graph, found.labels, found.topics, 3)
    assert found.score == close(weights.vector() @ feature + loss[np.arange(30), found.labels].sum())


def test_icm_never_lowers_the_score():
    lengths = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        graph, weights = random_graph(rng, segments=12, weighted=False), random_weights(rng, topics=8)
        inference, start = crf.Inference(graph, weights), rng.integers(4, size=30).astype(np.int16)
        scores = [plain_score(graph, weights, step.labels, step.topics) for step in inference.sweeps(start)]
        assert (np.diff(scores) > -1e-3).all()
        lengths.append(len(scores))
    assert max(lengths) > 2


@pytest.mark.parametrize("seed", SEEDS)
def test_icm_finds_the_optimum_when_there_is_one_topic(seed):
    rng = np.random.default_rng(seed)
    graph, weights = random_graph(rng, 5, 3, 3, edges=False), random_weights(rng, 3, topics=1)
    best = max(
        plain_score(graph, weights, labels, [0] * 3) for labels in itertools.product(range(3), repeat=5)
    )
    assert crf.Inference(graph, weights).icm().score == close(best)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_half_step_is_exact_without_edges(seed):
    rng = np.random.default_rng(seed)
    graph, weights = random_graph(rng, 4, 3, 3, edges=False), random_weights(rng, 3)
    inference, labels = crf.Inference(graph, weights), rng.integers(3, size=4).astype(np.int16)
    topics = max(itertools.product(range(3), repeat=3), key=lambda h: plain_score(graph, weights, labels, h))
    assert tuple(inference.best_topics(labels)) == topics
    best = max(itertools.product(range(3), repeat=4), key=lambda y: plain_score(graph, weights, y, topics))
    assert tuple(inference.best_labels(np.array(topics))[0]) == best


@pytest.mark.parametrize("seed", SEEDS)
def test_the_likeliest_class_of_a_region_is_its_label(seed):
    rng = np.random.default_rng(seed)
    inference = crf.Inference(random_graph(rng), random_weights(rng))
    found = inference.icm()
    assert inference.conditionals(found).argmax(1).tolist() == found.labels.tolist()


def test_a_covered_region_shares_out_exactly_its_area():
    graph = random_graph(np.random.default_rng(0))
    covered = graph.members[graph.intersection].any(1)
    links = graph.region_links * graph.links().sum(1)[graph.intersection]
    assert links == pytest.approx(graph.areas * covered, rel=1e-5)


def test_the_hamming_loss_counts_wrong_pixels_and_skips_void():
    costs = hamming_costs(np.array([True, True, False]))
    assert region_losses(csr_array([[3, 1, 5], [0, 0, 0]]), costs).tolist() == [[1, 3, 4], [0, 0, 0]]


def test_iou_costs_are_the_slope_of_the_sum_of_ious():
    confusion = np.array([[9000, 300, 50], [200, 700, 10], [80, 20, 100]]) * 1000

    def total(confusion):
        return (np.diag(confusion) / (confusion.sum(0) + confusion.sum(1) - np.diag(confusion))).sum()

    falls = np.zeros((3, 3))
    for true, called in itertools.product(range(3), repeat=2):
        falls[true, called] = total(confusion) - total(
            confusion + np.outer(np.eye(3)[true], np.eye(3)[called] - np.eye(3)[true])
        )
    costs = iou_costs(confusion, np.ones(3, bool))
    assert costs / costs.sum() == pytest.approx(falls / falls.sum(), rel=1e-3)
    assert confusion.sum(1) @ costs.sum(1) / 2 == pytest.approx(confusion.sum())


@pytest.mark.parametrize("ramp", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_most_violated_labelling_beats_the_target(seed, ramp):
    rng = np.random.default_rng(seed)
    graph, weights = random_graph(rng, edges=not ramp), random_weights(rng, topics=1 if ramp else 3)
    truth = csr_array(np.eye(5, 4, dtype=int)[rng.integers(5, size=30)])  # the fifth row is void
    objective = Objective.of(graph, region_losses(truth, hamming_costs(np.ones(4)) / 30), truth, ramp, 0)
    target, violated = (
        objective.measure(search, weights) for search in (Objective.impute, Objective.most_violated)
    )
    assert len(objective.losses) == (30 if ramp else truth.sum())
    assert ramp or target[-1] == 0
    assert (violated - target) @ np.append(weights.vector(), 1) > -1e-4


def test_topics_mend_a_region_that_disagrees_with_its_segment():
    unary = np.log([[0.9, 0.1]] * 3 + [[0.4, 0.6]] + [[0.1, 0.9]] * 4)
    members = np.repeat(np.eye(2, dtype=bool), 4, axis=1)
    graph = crf.CrfGraph.of(evidence(unary, members))
    assert labels_of(graph, coupling=2) == [0] * 4 + [1] * 4
    assert labels_of(graph)[3] == 1


def labels_of(graph, **recipe):
    start = first_weights(np.eye(2), Calibration.none(2), crf.Recipe(1, 1, **recipe), Config())
    return crf.Inference(graph, start).icm().labels.tolist()


@pytest.mark.parametrize(("boundary", "expected"), [(0.0, [0] * 6), (0.9, [0, 0, 1, 1, 0, 0])])
def test_edges_smooth_a_patch_away_unless_a_boundary_surrounds_it(boundary, expected):
    found = evidence(
        np.log([[0.9, 0.1]] * 2 + [[0.3, 0.7]] * 2 + [[0.9, 0.1]] * 2),
        np.zeros((0, 6)),
        edges=np.c_[0:5, 1:6],
        lengths=np.ones(5),
        boundary=np.array([0, boundary, 0, boundary, 0]),
    )
    assert labels_of(crf.CrfGraph.of(found), smoothing=1) == expected


def test_pooling_the_pieces_gives_their_superpixel():
    found = evidence(
        np.log([[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]]),
        [[1, 1]],
        pixels=np.array([3, 1, 2]),
        owners=np.array([0, 0, 1]),
    )
    assert np.exp(found.pooled()) == pytest.approx(np.array([[0.7, 0.3], [0.5, 0.5]]))
