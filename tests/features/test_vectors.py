import dataclasses

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from pottics_dask.features.descriptors import grid
from pottics_dask.features.fisher import BagOfWords, FisherSettings, FisherVectors
from pottics_dask.features.vectors import assign, encode, image_vector, pooled_vectors
from pottics_dask.features.vocabulary import fit_vocabulary
from pottics_dask.unaries.segments import segment_vectors


def log_joint(x, vocabulary):
    densities = norm.logpdf(x[..., None, :], vocabulary.means, vocabulary.deviations)
    return np.log(vocabulary.weights) + densities.sum(-1)


def projected(descriptors, vocabulary):
    return (descriptors.astype(float) - vocabulary.centre) @ vocabulary.basis


def signed_root(vectors):
    return np.sign(vectors) * np.sqrt(abs(vectors) / abs(vectors).sum(-1, keepdims=True).clip(1e-30))


def test_a_bag_of_words_is_equation_1_without_the_negligible_words(descriptors, vocabularies, dense):
    bags = dense(encode(descriptors, vocabularies[2:], "bov", 12))[..., 0]
    for bag, kind, vocabulary in zip(bags, descriptors, vocabularies[2:], strict=True):
        gamma = softmax(log_joint(projected(kind, vocabulary), vocabulary), axis=-1)
        gamma[gamma < 0.05 * gamma.max(-1, keepdims=True)] = 0
        assert bag == pytest.approx(gamma / gamma.sum(-1, keepdims=True), abs=1e-3)
        assert np.count_nonzero(bag, axis=-1).max() > 1


def test_only_so_many_words_are_assigned():
    patches, words, gamma = assign(np.log(np.array([[1, 4, 2, 3], [99, 1, 1, 1]], np.float32)), 2)
    assert (patches.tolist(), words.tolist()) == ([0, 0, 1], [1, 3, 0])
    assert gamma == pytest.approx([4 / 7, 3 / 7, 1])


def test_more_assignments_than_words_are_harmless():
    _, words, gamma = assign(np.zeros((1, 2), np.float32), 4)
    assert (words.tolist(), gamma.tolist()) == ([0, 1], [0.5, 0.5])


def test_a_fisher_vector_is_the_whitened_gradient_of_the_log_likelihood(
    descriptors, vocabularies, dense, monkeypatch
):
    monkeypatch.setattr("pottics_dask.features.vectors._NEGLIGIBLE", 0)
    vectors = dense(encode(descriptors, vocabularies[:2], "fisher", 4))
    for found, kind, vocabulary in zip(vectors, descriptors, vocabularies[:2], strict=True):
        x, sigma = projected(kind, vocabulary), vocabulary.deviations.astype(float)
        for part, (name, information) in enumerate({"means": 1, "deviations": 2}.items()):
            for word, d in np.ndindex(sigma.shape):
                step = np.zeros(sigma.shape)
                step[word, d] = 1e-5 * sigma[word, d]
                moved = (
                    dataclasses.replace(vocabulary, **{name: getattr(vocabulary, name) + s})
                    for s in (step, -step)
                )
                above, below = (logsumexp(log_joint(x, mixture), axis=-1) for mixture in moved)
                gradient = (above - below) / (2 * step[word, d])
                whitened = gradient / np.sqrt(information * vocabulary.weights[word] / sigma[word, d] ** 2)
                assert found[:, :, word, part * sigma.shape[1] + d] == pytest.approx(whitened, abs=5e-3)


@pytest.mark.parametrize("assignments", [1, 3])
def test_root_normalisation_gives_each_patch_unit_length(descriptors, vocabularies, dense, assignments):
    root, fisher, gamma = (
        dense(encode(descriptors, vocabularies[:2], form, assignments)) for form in ("root", "fisher", "bov")
    )
    assert root == pytest.approx(signed_root(fisher) * np.sqrt(gamma), abs=1e-4)
    assert np.square(root).sum((3, 4)) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("form", ["root", "bov"])
def test_pooling_sums_each_masks_patches(encoded, dense, form):
    vectors = encoded(form, 2)
    owners = np.random.default_rng(0).integers(4, size=vectors.shape[1])
    members = np.array([[1, 0, 0, 0, 0], [1, 1, 0, 1, 0], [0, 0, 0, 0, 1]], bool)  # the last holds no patch
    sums = np.einsum("mp,kspwd->mkwd", members[:, owners], dense(vectors)).reshape(3, 2, -1)
    expected = signed_root(sums).reshape(3, -1) / np.sqrt(2)
    assert pooled_vectors(vectors, owners, members) == pytest.approx(expected, abs=1e-3)


def test_the_image_vector_is_fishers_under_a_bag_of_words_too(descriptors, vocabularies, config, encoded):
    settings = FisherSettings.of(config)
    bag = BagOfWords(settings, vocabularies[2:], FisherVectors(settings, vocabularies[:2]))
    assert bag.encode(descriptors).shape[2] == bag.shape.words == config.bov_words
    assert np.array_equal(image_vector(bag.for_images.encode(descriptors), 0), image_vector(encoded(), 0))


def test_stripes_follow_the_whole_image_from_the_top(encoded):
    vectors = encoded()  # 9 rows of 11 points
    thirds = pooled_vectors(vectors, np.arange(99) // 33, np.eye(3, dtype=bool))
    assert 2 * image_vector(vectors, 3) == pytest.approx(
        np.append(image_vector(vectors, 0), thirds), abs=1e-5
    )


def test_a_segments_vector_ends_with_where_it_lies(image, encoded, config):
    regions = np.zeros(image.shape[:2], np.int32)
    regions[19:] = 1
    vectors = encoded()
    top, whole = segment_vectors(vectors, regions, np.array([[True, False], [True, True]]), config.step)
    assert whole[:-36] == pytest.approx(image_vector(vectors, 0), abs=1e-5)
    assert top[-36:-18].all() and not top[-18:].any()
    assert np.square(top[-36:] / 0.7).sum() == pytest.approx(np.mean(grid(37, config.step) < 19))


def test_the_vocabulary_finds_clusters():
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 10, (3, 8))
    sample = np.repeat(centres, [200, 400, 400], axis=0) + rng.normal(size=(1000, 8))
    vocabulary = fit_vocabulary(sample, 2, 3, 0)
    words = vocabulary.log_joint(vocabulary.project(centres)).argmax(1)
    assert vocabulary.weights[words] == pytest.approx([0.2, 0.4, 0.4], abs=0.01)


def test_flat_images_give_a_usable_vocabulary():
    vocabulary = fit_vocabulary(np.zeros((3, 96), np.float32), 4, 8, 0)
    assert np.isfinite(vocabulary.log_joint(vocabulary.project(np.ones((1, 96), np.float32)))).all()
