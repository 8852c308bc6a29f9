import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from pottics_dask.proposals import bitsets
from pottics_dask.proposals.components import nested_components
from pottics_dask.proposals.mincut import parametric_cuts
from pottics_dask.proposals.seeds import FAMILIES, LAMBDAS, capacities, unary_terms

HARD = 10**7


def random_edges(rng, size):
    pairs = np.sort(rng.integers(size, size=(rng.integers(1, 4 * size), 2)), axis=1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0).astype(np.int32)


def scipy_cut(edges, costs, pull):
    """The largest optimal foreground: all that cannot reach the sink once the flow is maximal."""
    size = len(pull)
    source, sink = size, size + 1
    capacity = np.zeros((size + 2, size + 2), np.int32)
    capacity[edges[:, 0], edges[:, 1]] = capacity[edges[:, 1], edges[:, 0]] = costs
    capacity[source, :size], capacity[:size, sink] = np.clip(pull, 0, HARD), np.clip(-pull, 0, HARD)
    flow = maximum_flow(sparse.csr_array(capacity), source, sink).flow.toarray()
    background = breadth_first_order(sparse.csr_array((capacity > flow).T), sink, return_predecessors=False)
    return ~np.isin(np.arange(size), background)


@pytest.mark.parametrize("seed", range(40))
def test_cuts_equal_scipys_for_every_lambda_and_nest(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 120)
    edges = random_edges(rng, size)
    costs = rng.integers(0, rng.choice([3, 30]), len(edges))
    pulls = rng.integers(-40, 40, (2, size)).astype(float)
    pulls[1, rng.random(size) < 0.1], pulls[1, rng.random(size) < 0.2] = np.inf, -np.inf
    slopes = rng.integers(0, 4, (2, size))
    lambdas = np.sort(rng.choice(np.arange(-25, 25), rng.integers(1, 22), replace=False))

    steps = parametric_cuts(edges, costs, pulls, slopes, lambdas)

    for step, pull, slope in zip(steps, pulls, slopes, strict=True):
        expected = np.array([scipy_cut(edges, costs, pull + value * slope) for value in lambdas])
        assert (expected[:-1] <= expected[1:]).all()
        np.testing.assert_array_equal(step <= np.arange(len(lambdas))[:, None], expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_photos_problems_are_solved_as_by_scipy(analysed, family):
    """Real capacities are not integers, so scipy solves a rounded problem and the energies are compared."""
    graph = next(level.graph for level in analysed[1].levels if level.graph.size <= family.regions)
    costs = capacities(graph.lengths, graph.edge_sums[:, -1] / graph.lengths)
    pulls, slopes = unary_terms(graph, family)
    middle = len(pulls) // 2
    step = parametric_cuts(graph.edges, costs, pulls, slopes, LAMBDAS)[middle]

    assert len(np.unique(step)) > 3
    assert (np.isposinf(pulls).sum(axis=1) == 1).all()
    for index, value in enumerate(LAMBDAS):
        pull = pulls[middle] + value * slopes[middle]
        ours, theirs = (
            costs @ np.not_equal(*cut[graph.edges.T]) - np.clip(pull, -1e3, 1e3) @ cut
            for cut in (step <= index, scipy_cut(graph.edges, np.round(1e4 * costs), np.round(1e4 * pull)))
        )
        assert ours == pytest.approx(theirs, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_each_component_of_each_cut_comes_once(seed):
    rng = np.random.default_rng(seed)
    size, limit = 90, 6
    edges, steps = random_edges(rng, size), rng.integers(0, limit + 1, size).astype(np.uint8)
    expected = set()
    for step in range(limit):
        inner = edges[(steps[edges] <= step).all(axis=1)]
        _, pieces = connected_components(sparse.coo_array((np.ones(len(inner)), inner.T), shape=(size, size)))
        expected |= {tuple(np.flatnonzero(pieces == piece)) for piece in pieces[steps <= step]}

    singletons = bitsets.pack(np.arange(size), np.arange(size), size, size)
    found = bitsets.unpack(nested_components(edges, steps, limit, singletons), size)

    assert sorted(tuple(np.flatnonzero(row)) for row in found) == sorted(expected)
