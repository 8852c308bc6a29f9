import numpy as np
import pytest

from pottics_dask.data import Sample, Source
from pottics_dask.pipeline.training.examples import Example
from pottics_dask.pipeline.training.pixel_data import LabelledImage
from pottics_dask.pipeline.training.pixel_validation import select_validation_pixels


def make_image(index, rare_counts=(0, 0, 0, 0), unit=None, labels_digest=None):
    """Two common classes, and a third with `rare_counts` pixels in the blocks of each pattern."""
    block_counts = np.array([[100, 100, count] for count in rare_counts])
    counts, unit = block_counts.sum(0), index if unit is None else unit
    sample = Sample(str(index), Source("unread.png"))
    example = Example(sample, "", "", counts, counts > 0, True, index=index, unit=unit, fold=unit % 4)
    digests = str(index), labels_digest or str(index)
    return LabelledImage(example, digests, (32, 32), None, counts, block_counts, False, False)


def list_held_out(data):
    return {index: image.held_out for index, image in enumerate(data.images) if image.held_out != "none"}


def test_first_fold_is_held_out_if_it_is_representative():
    data = select_validation_pixels([make_image(index, (5, 5, 5, 5)) for index in range(8)], ())
    assert list_held_out(data) == {0: "whole", 4: "whole"}


@pytest.mark.parametrize(
    ("rare_index", "expected"), [(0, {0: "blocks", 4: "whole"}), (1, {0: "whole", 1: "blocks", 4: "whole"})]
)
def test_only_image_of_a_class_is_split_into_blocks(rare_index, expected):
    images = [make_image(index, (5 * (index == rare_index),) * 4) for index in range(8)]
    data = select_validation_pixels(images, ())
    assert list_held_out(data) == expected
    assert (data.training_counts[2], data.held_counts[2]) == (15, 5)


def test_another_fold_is_held_out_if_the_first_has_only_the_rare_class_image():
    images = [make_image(0, (5, 5, 5, 5)), *(make_image(index) for index in (1, 2, 3, 5))]
    assert list_held_out(select_validation_pixels(images, ())) == {0: "blocks", 1: "whole", 4: "whole"}


@pytest.mark.parametrize(
    ("rare_counts", "expected"),
    [((90, 10, 0, 0), (90, 10)), ((0, 0, 30, 70), (70, 30)), ((9, 0, 0, 0), (9, 0))],
)
def test_block_pattern_leaves_a_small_class_in_training(rare_counts, expected):
    data = select_validation_pixels([make_image(0, rare_counts), make_image(1)], ())
    assert (data.training_counts[2], data.held_counts[2]) == expected


def test_class_that_fills_the_blocks_of_the_chosen_pattern_is_never_held_out():
    image = make_image(0)
    block_counts = np.hstack([image.block_counts[:, :2], 9 * np.eye(4, dtype=int)])
    image = LabelledImage(
        image.example, image.digests, (32, 32), None, block_counts.sum(0), block_counts, False, False
    )
    data = select_validation_pixels([image], ())
    assert data.training_counts[2:].tolist() == [9, 9, 9, 9]
    labels = np.full((32, 32), 2)
    assert not data.images[0].held(labels).any()
    assert data.images[0].held(0 * labels).mean() == 0.25


def test_unaligned_copy_is_kept_from_the_trials():
    images = [make_image(index, unit=0, labels_digest=digest) for index, digest in enumerate("baa")]
    data = select_validation_pixels(images, [("0", "1", "2")])
    assert list_held_out(data) == {0: "whole", 1: "blocks", 2: "blocks"}
    assert data.held_counts.tolist() == [200, 200, 0]
