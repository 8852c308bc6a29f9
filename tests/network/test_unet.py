import numpy as np
import pytest
from scipy import ndimage
from scipy.special import log_softmax, softmax

from pottics_dask.network import (
    CONTRAST_REACH,
    REACH,
    Network,
    class_scores,
    layers,
    likeliest,
    network_inputs,
    score_bands,
)
from pottics_dask.network.loss import Loss
from pottics_dask.network.optimiser import orthogonalised
from pottics_dask.network.unet import LEVELS, STRIDE, Passes


def random_network(inputs, classes, seed=0):
    rng = np.random.default_rng(seed)
    network = Network.random(rng.uniform(0.5, 2, inputs), classes, rng)
    return network.with_weights([w if w.ndim > 1 else rng.normal(0, 0.1, w.shape) for w in network.weights])


def by_output(filters):
    """(outputs, inputs, 3, 3), as other libraries hold them."""
    return np.moveaxis(filters, 4, 1).reshape(-1, *filters.shape[1:4])


def plain_scores(network, inputs, depth=LEVELS):
    def layer(own, x):
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1)
        )
        return np.maximum(np.tensordot(windows, by_output(own.filters), ((2, 3, 4), (1, 2, 3))) + own.bias, 0)

    def level(at, x):
        x = layer(network.down[at], x)
        if at < depth - 1:
            pooled = x.reshape(len(x) // 2, 2, -1, 2, x.shape[2]).max((1, 3))
            x = x + level(at + 1, pooled).repeat(2, 0).repeat(2, 1)
        return layer(network.up[at], x)

    return level(0, inputs.astype(float) * network.gains) @ network.head.T + network.offsets


def passes_over(network, inputs, errors, depth):
    """The scores, and the gradient of their product with `errors`."""
    side, sums = len(inputs), network.with_weights([0 * w for w in network.weights])
    passes = Passes(inputs.shape[2], side)
    layers.fill(inputs, network.gains, 0, passes.inputs)
    scores = passes.forward(network, depth).reshape(-1, side + 2, side + 2)[:, 1:-1, 1:-1]
    framed = np.pad(np.moveaxis(errors, 2, 0), ((0, 0), (1, 1), (1, 1))).reshape(len(scores), -1)
    passes.backward(network, network.transposed(), np.ascontiguousarray(framed), sums)
    return np.moveaxis(scores, 0, 2), sums.weights


@pytest.mark.parametrize(("shape", "classes"), [((1, 1, 1), 2), ((70, 131, 6), 3), ((96, 64, 19), 21)])
def test_scores_are_the_plain_formulas(shape, classes):
    network, inputs = random_network(shape[2], classes), np.random.default_rng(1).normal(size=shape)
    padded = np.pad(inputs, [(0, max(-side % STRIDE, 64 - side)) for side in shape[:2]] + [(0, 0)])
    scores = class_scores(network, inputs)
    np.testing.assert_allclose(scores, plain_scores(network, padded)[: shape[0], : shape[1]], atol=2e-4)
    assert np.array_equal(likeliest(scores), scores.argmax(2))


@pytest.mark.parametrize("views", [2, 4])
def test_views_are_the_mean_over_turned_images(views):
    network, inputs = random_network(2, 3), np.random.default_rng(1).normal(size=(64, 80, 2))
    turned = [np.rot90(class_scores(network, np.rot90(inputs, k)), -k) for k in range(0, 4, 4 // views)]
    np.testing.assert_allclose(class_scores(network, inputs, views), np.mean(turned, axis=0), atol=1e-4)


def test_no_score_depends_on_an_input_beyond_the_reach():
    network, inputs = random_network(1, 2), np.random.default_rng(1).normal(size=(64, 256, 1))
    before = class_scores(network, inputs)
    for column in range(112, 128):
        changed = inputs.copy()
        changed[:, column] = 1000
        moved = np.flatnonzero((class_scores(network, changed) != before).any((0, 2)))
        assert (
            112 - REACH <= moved.min() < column - REACH // 2 < column + REACH // 2 < moved.max() < 128 + REACH
        )


@pytest.mark.parametrize("shape", [(1, 300), (17, 2100), (100, 700), (1200, 20)])
@pytest.mark.parametrize("views", [1, 4])
def test_bands_and_slabs_leave_no_trace(shape, views, monkeypatch):
    rng = np.random.default_rng(3)
    network, inputs = random_network(3, 2), rng.standard_normal((*shape, 3), np.float32)
    slabs = [slab for slab in np.split(inputs, np.sort(rng.integers(shape[0], size=5))) if len(slab)]
    monkeypatch.setattr(np, "empty", lambda shape, dtype=float: np.full(shape, np.nan, dtype))
    bands = list(score_bands(network, slabs, shape, views))
    assert [row for rows, _ in bands for row in range(rows.start, rows.stop)] == list(range(shape[0]))
    monkeypatch.undo()
    monkeypatch.setattr("pottics_dask.network.inference._BAND", 10**9)
    assert np.array_equal(np.vstack([scores for _, scores in bands]), class_scores(network, inputs, views))


def test_the_first_scores_come_before_the_last_rows_are_read():
    slabs = iter(np.zeros((100, 16, 2048, 1), np.float32))
    next(score_bands(random_network(1, 2), slabs, (1600, 2048)))
    assert len(list(slabs)) > 85


@pytest.mark.parametrize("depth", [1, 3, LEVELS])
def test_gradients_match_finite_differences(depth):
    rng, network = np.random.default_rng(2), random_network(3, 2)
    inputs, errors = (
        rng.standard_normal((64, 64, 3), np.float32),
        rng.standard_normal((64, 64, 2), np.float32),
    )
    scores, gradients = passes_over(network, inputs, errors, depth)
    np.testing.assert_allclose(scores, plain_scores(network, inputs, depth), atol=2e-4)
    directions = [rng.normal(size=w.shape) for w in network.weights]
    moved = [
        network.with_weights([w + step * d for w, d in zip(network.weights, directions, strict=True)])
        for step in (1e-6, -1e-6)
    ]
    measured = np.sum(
        (plain_scores(moved[0], inputs, depth) - plain_scores(moved[1], inputs, depth)) * errors
    )
    expected = sum(
        np.sum(g * (a - b)) for g, a, b in zip(gradients, *(m.weights for m in moved), strict=True)
    )
    assert measured == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "classes", "depth"), [(1, 2, LEVELS), (6, 5, LEVELS), (37, 3, 2)])
def test_values_and_gradients_are_pytorchs(channels, classes, depth):
    import torch
    from torch.nn import functional

    rng, network = np.random.default_rng(3), random_network(channels, classes)
    inputs, errors = (rng.standard_normal((96, 96, count), np.float32) for count in (channels, classes))
    inputs[:40] = 0  # equal pixels compete in pooling
    scores, gradients = passes_over(network, inputs, errors, depth)
    weights = [torch.tensor(by_output(w) if w.ndim == 5 else w, requires_grad=True) for w in network.weights]

    def level(at, x):
        x = functional.conv2d(x, *weights[2 * at : 2 * at + 2], padding=1).relu()
        if at < depth - 1:
            x = x + functional.interpolate(level(at + 1, functional.max_pool2d(x, 2)), scale_factor=2)
        return functional.conv2d(x, *weights[2 * (LEVELS + at) :][:2], padding=1).relu()

    last = level(0, torch.tensor(inputs * network.gains).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    expected = functional.linear(last, *weights[-2:])
    expected.backward(torch.tensor(errors))
    np.testing.assert_allclose(scores, expected.detach(), atol=1e-4)
    for ours, weight in zip(gradients, weights, strict=True):
        theirs = np.zeros(weight.shape) if weight.grad is None else weight.grad.numpy()
        difference = (by_output(ours) if ours.ndim == 5 else ours) - theirs
        assert np.linalg.norm(difference) <= 0.005 * np.linalg.norm(theirs)


@pytest.mark.parametrize("shape", [(1, 1, 1), (90, 7, 2), (50, 70, 8)])
def test_contrast_is_the_difference_from_the_mean_of_the_valid_pixels_around(shape):
    rng = np.random.default_rng(0)
    valid = rng.random(shape[:2]) < 0.7
    valid[0, 0] = True
    values = rng.standard_normal(shape, np.float32) * valid[..., None]
    sums, counts = (
        ndimage.uniform_filter(part.astype(float), 2 * CONTRAST_REACH + 1, mode="constant", axes=(0, 1))
        for part in (values, valid[..., None])
    )
    expected = np.dstack([values, (values - sums / counts) * valid[..., None]])
    np.testing.assert_allclose(network_inputs(values, valid), expected, atol=1e-5)


def test_the_loss_is_cross_entropy_plus_dice():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(3, 4000)), rng.integers(-1, 3, 4000).astype(np.int16)

    def loss(scores):
        own, truth = scores[:, labels >= 0], np.eye(3)[labels[labels >= 0]].T
        found = softmax(own, axis=0)
        dice = 2 * (found * truth).sum(1) / (found + truth).sum(1)
        return -(log_softmax(own, axis=0) * truth).sum(0).mean() - 2 * dice.mean()

    gradient = Loss(3, dice=2).gradient(scores.astype(np.float32), labels)
    for direction in (gradient / np.abs(gradient).max(), np.eye(3)[:, [0] * 4000] * (labels == 0)):
        measured = (loss(scores + 1e-5 * direction) - loss(scores - 1e-5 * direction)) / 2e-5
        assert np.sum(gradient * direction) == pytest.approx(measured, rel=0.002)
    assert not gradient[:, labels < 0].any()


def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values():
    matrix = np.random.default_rng(0).standard_normal((144, 16), np.float32) * np.geomspace(
        1, 30, 16, dtype="f"
    )
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=0.01)
    assert 0.65 < np.diag(values).min() < np.diag(values).max() < 1.25
    assert not orthogonalised(0 * matrix).any()
