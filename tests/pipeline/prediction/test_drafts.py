"""Large images under changing inputs, concurrent runs and damaged drafts."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from pottics_dask.images import open_image
from pottics_dask.pipeline.prediction import containers
from pottics_dask.pipeline.prediction.containers import WindowedOutputs
from pottics_dask.store.stamps import read_stamp


@pytest.fixture
def segmenter(create_segmenter, large_image):
    segmenter = create_segmenter()
    zarr.create_array("a.zarr", data=large_image, chunks=(48, 256, 3))
    return segmenter


@pytest.fixture
def after_block(monkeypatch):
    """Return a function that schedules callbacks by block count. It returns the list of written blocks."""

    def schedule(callbacks):
        blocks, write = [], WindowedOutputs.write

        def write_then_call(outputs, *block):
            write(outputs, *block)
            blocks.append(block)
            callbacks.get(len(blocks), lambda: None)()

        monkeypatch.setattr(WindowedOutputs, "write", write_then_call)
        return blocks

    return schedule


def assert_mask_is_right(segmenter, image, path="out/a.zarr"):
    assert (open_image(path).read()[..., 0] == segmenter.predict(image)).mean() >= 0.9999


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("ending", ["run ends", "run is killed", "restored during run"])
def test_blocks_of_changed_input_are_never_published(segmenter, large_image, after_block, ending):
    def write_input(values):
        zarr.open_array("a.zarr")[:] = values

    callbacks = {"run is killed": interrupt, "restored during run": lambda: write_input(large_image)}
    after_block({1: lambda: write_input(100), 2: callbacks.get(ending, lambda: None)})
    with contextlib.suppress(KeyboardInterrupt):
        assert "changed while" in segmenter.write_masks("a.zarr", "out").failed["a"]
        assert not list(Path(".pottics").glob("v1/drafts/*"))
    assert not Path("out/a.zarr").exists()
    write_input(large_image)
    assert segmenter.write_masks("a.zarr", "out").written == ("a",)
    assert_mask_is_right(segmenter, large_image)


def test_swapped_parent_directory_fails_at_next_block(segmenter, large_image, after_block):
    shutil.copytree("a.zarr", "first/a.zarr")
    zarr.create_array("second/a.zarr", data=large_image[::-1], chunks=(48, 256, 3))
    Path("current").symlink_to("first")
    blocks = after_block({1: lambda: (Path("current").unlink(), Path("current").symlink_to("second"))})
    assert (list(segmenter.write_masks("current", "out").failed), len(blocks)) == (["a"], 1)


def test_changed_input_without_tags_is_not_published(segmenter, large_image, after_block, tmp_path):
    array = zarr.create_array(url := f"memory://{tmp_path.name}/a.zarr", data=large_image)
    after_block({1: lambda: array.__setitem__(slice(None), 100)})
    assert list(segmenter.write_masks(url, "out").failed) == ["a"]
    array[:] = large_image
    segmenter.write_masks(url, "out")
    assert_mask_is_right(segmenter, large_image)


@pytest.mark.parametrize("extras", [[], ["confidence"]])
def test_two_runs_on_one_image_both_finish(segmenter, large_image, after_block, read_table, extras):
    outcomes = []
    blocks = after_block({1: lambda: outcomes.append(segmenter.write_masks("a.zarr", "out"))})
    outcomes.append(segmenter.write_masks("a.zarr", "out", extras=extras))
    assert ([outcome.written for outcome in outcomes], len(blocks)) == ([("a",)] * 2, 3 + 2)
    assert_mask_is_right(segmenter, large_image)
    assert read_table("quality.csv")["a"]["confidence"] and not list(Path(".pottics").glob("v1/drafts/*"))


@pytest.mark.parametrize("pattern", ["*.zarr/c/0/0", "*.statistics/c/0/0"])
def test_damaged_block_is_computed_again(segmenter, large_image, after_block, pattern):
    blocks = after_block({3: lambda: next(Path(".pottics/v1/drafts").glob(pattern)).write_bytes(b"damaged")})
    assert (segmenter.write_masks("a.zarr", "out").written, len(blocks)) == (("a",), 4)
    assert_mask_is_right(segmenter, large_image)


def test_resumed_image_has_same_quality(segmenter, after_block):
    segmenter.write_masks("a.zarr", "expected")
    blocks = after_block({2: interrupt})
    with pytest.raises(KeyboardInterrupt):
        segmenter.write_masks("a.zarr", "out")
    for _ in range(2):  # the second time as after a kill between publishing and saving the ledger
        segmenter.write_masks("a.zarr", "out")
        assert (Path("out/quality.csv").read_bytes(), len(blocks)) == (
            Path("expected/quality.csv").read_bytes(),
            3,
        )
        for name in ("quality.csv", ".pottics-ledger"):
            Path("out", name).unlink()


def test_wrong_unassessed_mask_is_replaced(segmenter, large_image):
    segmenter.write_masks("a.zarr", "expected")
    wrong_layer = containers.mask_layer(
        np.zeros((48, 1152), np.uint8), segmenter.model_.encoding, nodata=False
    )
    containers.write_layer("out/a.zarr", wrong_layer, open_image("a.zarr"), read_stamp("expected/a.zarr"))
    assert segmenter.write_masks("a.zarr", "out").written == ("a",)
    assert_mask_is_right(segmenter, large_image)
