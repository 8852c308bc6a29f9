import subprocess
import sys

import numpy as np
import pytest

from pottics_dask.data import open_dataset, read_image, read_objects
from pottics_dask.proposals import best_overlaps, propose
from pottics_dask.proposals.pool import collect_pool
from pottics_dask.proposals.proposer import analyse, rank_pool
from pottics_dask.proposals.weights import shipped_weights


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 2), (1, 640), (640, 1), (3, 500), (90, 120)])
@pytest.mark.parametrize("values", [(0, 1), (255, 256), (0, 256)], ids=["black", "white", "noise"])
def test_any_image_gives_a_valid_record(shape, values):
    found = propose(np.random.default_rng(0).integers(*values, (*shape, 3), np.uint8))
    size = found.members.shape[1]
    types = [np.uint16, np.int32, np.float32, np.float32, bool, np.float32]
    assert [array.dtype for array in vars(found).values()] == types
    assert found.superpixels.shape == shape
    np.testing.assert_array_equal(np.unique(found.superpixels), np.arange(size))
    assert found.edges.shape == (len(found.lengths), 2) == (len(found.boundary), 2)
    assert found.lengths.sum() == sum(np.count_nonzero(np.diff(found.superpixels, axis=a)) for a in (0, 1))
    assert ((found.boundary >= 0) & (found.boundary <= 1)).all()
    assert len(np.unique(found.members, axis=0)) == len(found.members) == len(found.scores) <= 100
    assert found.members.any(axis=1).all()
    assert (np.diff(found.scores, prepend=1, append=0) <= 0).all()


@pytest.mark.parametrize("shape", [(60, 80), (213, 320), (900, 1200)])
def test_objects_are_found_early_at_any_size(make_scene, shape):
    image, objects = make_scene(0, shape)
    assert best_overlaps(propose(image, 10), objects).min() > 0.9


def test_min_cuts_alone_find_the_objects(make_scene):
    image, objects = make_scene(1)
    superpixels, hierarchy = analyse(image, shipped_weights())
    found = rank_pool(collect_pool(hierarchy, merged=False), hierarchy, superpixels, shipped_weights(), 10)
    assert best_overlaps(found, objects).min() > 0.9


def test_boundaries_are_strongest_on_outlines(make_scene):
    image, objects = make_scene(2)
    found = propose(image)
    owner = np.zeros(found.members.shape[1], int)
    owner[found.superpixels] = objects
    outline = np.not_equal(*owner[found.edges.T])
    assert np.median(found.boundary[outline]) > np.quantile(found.boundary[~outline], 0.95)


@pytest.mark.parametrize("count", [0, 7, 100])
def test_a_shorter_list_starts_the_longer_one_whatever_the_memory_layout(photo, count):
    image = np.asfortranarray(photo)
    image.flags.writeable = False
    short, long = propose(image, count), propose(photo, 5000)
    np.testing.assert_array_equal(short.members, long.members[:count])
    np.testing.assert_array_equal(short.scores, long.scores[:count])


@pytest.mark.parametrize(
    ("shape", "dtype"), [((8, 8), "u1"), ((8, 8, 4), "u1"), ((0, 8, 3), "u1"), ((8, 8, 3), "f4")]
)
def test_other_arrays_are_refused(shape, dtype):
    with pytest.raises(ValueError, match=r"\(H, W, 3\) uint8"):
        propose(np.zeros(shape, dtype))


def test_best_overlaps_equal_those_of_the_masks_without_void(photo):
    found = propose(photo, 20)
    objects = np.zeros(photo.shape[:2], np.int16)
    objects[10:60, 20:70], objects[70:, :50], objects[50:80, 40:45] = 7, 3, -1
    masks = [found.mask(index) & (objects >= 0) for index in range(20)]
    expected = [max((m & (objects == k)).sum() / (m | (objects == k)).sum() for m in masks) for k in (3, 7)]
    np.testing.assert_allclose(best_overlaps(found, objects), expected, rtol=1e-6)


def test_proposing_does_not_import_scikit_learn():
    program = (
        "import sys, numpy; from pottics_dask.proposals import propose;"
        "propose(numpy.zeros((9, 9, 3), 'u1')); assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_quality_on_real_images(real_data):
    samples = list(open_dataset(real_data / "voc2007", "test"))[::14]
    overlaps = [best_overlaps(propose(read_image(sample.image)), read_objects(sample)) for sample in samples]
    assert np.concatenate(overlaps).mean() > 0.59
