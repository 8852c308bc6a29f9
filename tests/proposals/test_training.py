import numpy as np
import pytest

from pottics_dask.proposals import Weights, best_overlaps, fit_weights, propose, version
from pottics_dask.proposals.network import evaluate, fit_network


@pytest.fixture(scope="module")
def refitted(make_scene):
    """Weights for which only the ellipse is an object, and others for which only the block is."""
    scenes = [make_scene(seed, (60, 80)) for seed in range(3)]
    return [fit_weights((image, objects == number) for image, objects in scenes) for number in (1, 2)]


def test_a_network_learns_soft_targets_from_unscaled_features():
    points = np.random.default_rng(0).uniform(-1, 1, (30_000, 2))
    features, targets = np.float32(points * [1000, 0.1] + [5000, -3]), np.abs(points).mean(axis=1)
    network, again = (fit_network(features, targets, (32, 16), 0.001, np.random.default_rng(0)) for _ in "ab")
    assert np.abs(evaluate(network, features) - targets).mean() < 0.05
    np.testing.assert_array_equal(evaluate(network, features), evaluate(again, features))


def test_refitting_puts_the_users_objects_first(make_scene, refitted):
    image, objects = make_scene(9, (60, 80))
    overlaps = [best_overlaps(propose(image, 1, weights), objects) for weights in refitted]
    np.testing.assert_allclose(overlaps, np.eye(2), atol=0.15)


def test_weights_survive_their_file_and_change_the_version(refitted, tmp_path):
    refitted[0].save(tmp_path / "weights.npz")
    assert version(Weights.load(tmp_path / "weights.npz")) == version(refitted[0]) != version()


def test_a_file_of_other_arrays_is_refused(tmp_path):
    np.savez(tmp_path / "other.npz", masks=np.zeros(3))
    with pytest.raises(ValueError, match=r"other\.npz: does not hold"):
        Weights.load(tmp_path / "other.npz")


def test_unusable_examples_are_refused(make_scene):
    image, objects = make_scene(0, (30, 40))
    with pytest.raises(ValueError, match="no example has an object"):
        fit_weights([(image, 0 * objects)])
    with pytest.raises(ValueError, match="object map has shape"):
        fit_weights([(image, objects.T)])
