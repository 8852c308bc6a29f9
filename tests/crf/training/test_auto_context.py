import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import log_softmax, softmax

from pottics_dask import stages
from pottics_dask.crf.training import auto_context as auto_context_training
from pottics_dask.crf.training.auto_context import train_auto_context


def trained(*trusts, folds=4, images=150):
    """From images with a cue for each of `trusts`, which is how clearly it points to the truth."""
    rng = np.random.default_rng(0)
    counts = np.tile([900, 900, 0], (images, 1))

    def draw(count, rates):
        for _ in range(count):
            labels = rng.integers(2, size=100)
            found = [trust * np.eye(3)[labels] + rng.normal(size=(100, 3)) for trust in trusts]
            yield log_softmax(found, axis=2), labels

    return train_auto_context(np.arange(images) % folds, counts, lambda *given: list(draw(*given)), 0)


def test_it_is_kept_only_where_it_helps_on_held_out_images():
    assert trained(1, 20).whole() is not None
    assert trained(20, 1).whole() is None


def test_it_needs_enough_images_and_two_folds():
    assert trained(1, 20, images=149).whole() is None
    assert trained(1, 20, folds=1).whole() is None


def test_it_follows_colour_across_a_gap(monkeypatch):
    """Each image has two colours of its own in stripes, so only like colours can outvote the noise."""
    monkeypatch.setattr(auto_context_training, "FEWEST", 2)
    rng, truth = np.random.default_rng(0), np.tile(np.arange(96) // 8 % 2, (48, 1))
    labels = [truth ^ at // 4 % 2 for at in range(16)]
    images = [np.uint8([rng.integers(80, size=3), rng.integers(170, 256, 3)])[truth] for _ in labels]
    noise = gaussian_filter(rng.normal(0, 40, (16, 48, 96, 2)), (0, 8, 4, 0))
    given = images, softmax(np.eye(2)[labels] * 2 + noise, axis=3), np.ones((16, 1, 48, 96), bool)

    def accuracy(**settings):
        learned = stages.fit_crf(*(part[:12] for part in (*given, labels)), topics=2, **settings)
        found = [stages.infer(*case, learned)[0] for case in zip(*given, strict=True)]
        return np.mean(np.equal(found[12:], labels[12:]))

    assert accuracy() > 0.97 > accuracy(auto_context=False) + 0.03
