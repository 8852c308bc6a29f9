import dataclasses

import numpy as np
import pytest
from scipy.special import log_softmax

from pottics_dask import crf
from pottics_dask.crf import auto_context, cues
from pottics_dask.crf.auto_context import fit_auto_context
from pottics_dask.crf.cues import region_cues

from .graphs import random_evidence

SEEDS = range(4)


def plain_mean(features, values, areas):
    weights = np.exp(-np.square(features[:, None] - features).sum(2) / 2) * areas
    return weights @ values / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_mean_among_alike_regions_is_the_plain_one(seed):
    rng = np.random.default_rng(seed)
    features, values = rng.normal(size=(40, 3)).astype("f"), rng.random((40, 4), "f")
    areas = 1 + rng.multinomial(360, np.full(40, 1 / 40))  # whole anchors, so that none is left out
    assert np.allclose(
        cues.among_alike(features, values, areas), plain_mean(features, values, areas), atol=1e-5
    )


def test_anchors_stand_for_many_regions():
    rng = np.random.default_rng(0)
    features, areas = rng.normal(size=(2000, 2)).astype("f"), rng.integers(1, 200, 2000)
    features[7] = 100  # like no other
    values = np.sin(features)
    found = cues.among_alike(features, values, areas)
    assert np.abs(found - plain_mean(features, values, areas)).mean() < 0.03
    assert found[7] == pytest.approx(values[7], abs=1e-5)


@pytest.mark.parametrize("edges", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_diffusion_minimises_its_cost(seed, edges):
    graph = crf.CrfGraph.of(random_evidence(np.random.default_rng(seed), edges=edges))
    values = np.exp(graph.unary).astype("f")
    found = cues.diffused(graph, values, 0.3)
    slope = graph.areas[:, None] * (found - values)
    for (r, t), weight in zip(graph.edges, graph.borders.sum(0), strict=True):
        slope[[r, t]] += 0.3 * weight * np.array([found[r] - found[t], found[t] - found[r]])
    assert np.abs(slope).max() < 1e-6


@pytest.mark.parametrize("seed", SEEDS)
def test_a_region_is_told_its_segments_best_scores(seed):
    evidence = random_evidence(np.random.default_rng(seed))
    plain = [
        evidence.segment_scores[inside].max(0, initial=0) for inside in evidence.members.T[evidence.owners]
    ]
    assert np.allclose(region_cues(evidence)[-5], plain)


@pytest.mark.parametrize("sizes", [{"segments": 0}, {"regions": 1, "segments": 1}, {"classes": 150}])
def test_cues_are_finite_on_odd_graphs(sizes):
    assert np.isfinite(region_cues(random_evidence(np.random.default_rng(0), **sizes))).all()


@pytest.mark.parametrize("classes", [2, 21, 3000])
def test_scores_follow_the_formula_and_means_are_of_scores(classes):
    rng = np.random.default_rng(0)
    found = -rng.random((5, 130, classes), "f")
    network = crf.AutoContext(
        *(rng.normal(size=size).astype("f") for size in ((7, 5), (7, classes), 7)), np.ones(classes, bool)
    )
    units = np.einsum("uc,crk->urk", network.hidden, found) + network.bias[:, None]
    scores = np.einsum("u,urk->rk", network.output, np.maximum(units, 0))
    assert np.allclose(network.scores(found), scores, atol=1e-4)
    halfway = crf.AutoContext.mean([network, crf.AutoContext.plain(5, classes)])
    assert np.allclose(halfway.scores(found), (scores + found[0]) / 2, atol=1e-4)


def test_an_unknown_class_keeps_its_posterior():
    rng = np.random.default_rng(0)
    found = region_cues(evidence := random_evidence(rng, regions=200, classes=3))
    mended = fit_auto_context(found, rng.integers(2, size=200), np.array([1, 1, 0]), rng).mend(evidence)
    assert np.allclose(mended[:, 2], log_softmax(found[0], axis=1)[:, 2], atol=1e-5)
    assert np.allclose(np.exp(mended).sum(1), 1, atol=1e-4)


def test_only_the_classes_that_may_be_present_are_worked_on(monkeypatch):
    rng, widths = np.random.default_rng(0), []
    evidence, present = random_evidence(rng, regions=200, classes=40), np.isin(np.arange(40), [3, 17, 30])
    evidence.unary[:, ~present] = -13
    found = region_cues(evidence)
    network = fit_auto_context(found, rng.choice([3, 17, 30], 200), np.ones(40), rng)
    monkeypatch.setattr(
        auto_context, "region_cues", lambda given: widths.append(given.unary.shape[1]) or region_cues(given)
    )
    expected = log_softmax(network.scores(found)[:, present], axis=1)
    assert np.allclose(log_softmax(network.mend(evidence)[:, present], axis=1), expected, atol=1e-3)
    dataclasses.replace(network, least=None).mend(evidence)  # as in a model of format 1
    assert widths == [3, 40]


def test_what_is_learned_of_some_classes_serves_another():
    """The truth is the class whose two cues agree, which no linear rule can tell."""
    rng = np.random.default_rng(0)

    def regions(labels):
        signs = rng.choice([-1, 1], (len(labels), 4))
        return np.array([signs, np.where(np.eye(4)[labels], signs, -signs)], "f")

    labels, others = rng.integers(3, size=500), np.full(50, 3)
    network = fit_auto_context(regions(labels), labels, np.ones(4), rng)
    assert log_softmax(network.scores(regions(others)), axis=1)[:, 3].min() > np.log(0.9)
