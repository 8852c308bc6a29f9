from dataclasses import replace

import numpy as np
import pytest
import tifffile
import zarr

from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.images.windows import cells, whole
from pottics_dask.pipeline import segmentation
from pottics_dask.pipeline.scales import Frames
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store


def scene(image, model, scale=None):
    return Segmentation(image, model, Store(None), scale=scale)


def calibrated(path, image, microns):
    tifffile.imwrite(path, image, resolution=(1e4 / microns,) * 2, resolutionunit="CENTIMETER")
    return path


@pytest.mark.parametrize(("scale", "crf_weight"), [(1, 0), (0.5, 0), (0.7, 0), (1, 0.1)])
def test_windows_join_into_the_whole(with_network, mosaic, scale, crf_weight):
    image = mosaic[:, :200] if crf_weight else np.tile(mosaic, (4, 2, 1))
    it = scene(image, with_network(scale, crf_weight))
    expected, joined = it.labels("pottics"), np.full(image.shape[:2], -5)
    for window in cells(whole(image.shape), (301, 123)):
        joined[window] = it.labels("pottics", window)
    assert len(np.unique(expected)) > 1
    assert (joined == expected).mean() >= 0.9999
    corner = np.s_[20:90, 100:150]
    assert (it.probabilities("pottics", corner).argmax(2) == expected[corner]).mean() > 0.999


def test_each_plane_is_segmented_as_if_alone(crf_model, mosaic):
    planes = np.stack([mosaic[:72, :96], mosaic[:72, 96:192]])
    stack = scene(open_image(planes, "ZYXC"), crf_model)
    for at, plane in enumerate(planes):
        assert np.array_equal(stack.labels("pottics", plane=at), scene(plane, crf_model).labels("pottics"))


def test_every_cell_lies_in_a_frame_of_full_size():
    rng = np.random.default_rng(0)
    for _ in range(50):
        shape = tuple(rng.integers(1, 900, 2).tolist())
        frames = Frames.of(shape, rng.uniform(40, 400), 1)
        for cell in cells(whole(shape), frames.step):
            for part, seen, size, full in zip(cell, frames.around(cell), frames.size, shape, strict=True):
                assert 0 <= seen.start <= part.start < part.stop <= seen.stop == seen.start + size <= full


def test_without_a_network_a_photo_is_shrunk_and_a_zarr_is_cut(crf_model, mosaic):
    assert scene(mosaic, crf_model).scales.frames is None
    cut = scene(zarr.array(mosaic), crf_model).scales
    assert cut.frames.size == (96, 96)
    assert "in windows of their size, 96 pixels" in cut.note
    assert scene(zarr.array(mosaic[:, :288]), crf_model).scales.frames is None
    assert scene(mosaic, crf_model, 0.5).scales.frames.size == (144, 192)
    released = replace(crf_model, learned=replace(crf_model.learned, extent=None))
    assert scene(zarr.array(mosaic), released).scales.frames is None


def test_a_stated_pixel_size_corrects_the_scale(with_network, mosaic, tmp_path):
    model = with_network(0.5, pixel_size=1e-6)
    finer = calibrated(tmp_path / "a.tif", mosaic, 0.5)
    assert scene(finer, model).scales.network == pytest.approx(0.25)
    assert scene(finer, model).scales.frames.size == (144, 192)
    assert scene(finer, model, 1).scales.network == 1
    for dpi in (72, 96, 180, 300):
        assert scene(calibrated(tmp_path / "b.tif", mosaic, 25400 / dpi), model).scales.network == 0.5
    with pytest.raises(InputError, match=r"50 times.*--scale"):
        scene(calibrated(tmp_path / "c.tif", mosaic, 50), model)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_slabs_of_inputs_leave_no_seams(with_network, mosaic, monkeypatch, scale):
    model, image = with_network(), np.tile(mosaic, (3, 1, 1))
    whole = scene(image, model, scale).probabilities("pixel")
    monkeypatch.setattr("pottics_dask.pipeline.pixel_scores._SLAB", 1)
    monkeypatch.setattr("pottics_dask.pipeline.pixel_scores._LEAST_ROWS", 50)
    np.testing.assert_allclose(scene(image, model, scale).probabilities("pixel"), whole, atol=1e-5)


@pytest.mark.parametrize(
    ("window", "changed_pixel", "is_skipped"),
    [
        (np.s_[300:900, 300:900], None, True),
        (np.s_[300:900, 300:900], (600, 600), False),
        (np.s_[300:900, 300:900], (280, 600), False),  # outside the window, but within the network's halo
        (np.s_[0:600, 300:900], None, False),  # the network reads zero padding at the image's edge
    ],
)
def test_skipping_uniform_windows_changes_no_result(
    with_network, monkeypatch, window, changed_pixel, is_skipped
):
    model, image = with_network(), np.full((1200, 1200, 3), 228, np.uint8)
    if changed_pixel:
        image[changed_pixel] += 1
    assert segmentation.is_uniform(scene(image, model).scaled, window, 1, 0) == is_skipped
    actual = scene(image, model).probabilities("pottics", window)
    monkeypatch.setattr(segmentation, "is_uniform", lambda *arguments: False)
    np.testing.assert_allclose(actual, scene(image, model).probabilities("pottics", window), atol=1e-6)


def test_only_equal_frames_share_a_result(crf_model):
    image = np.full((96, 480, 3), 228, np.uint8)
    image[40:60, 400:420] += 6
    segmented = scene(zarr.array(image), crf_model)
    frames = [frame for *_, frame in segmented._frames(segmented.scaled, whole(image.shape), 0)]
    assert frames[0] is frames[1]
    assert frames[0] is not frames[-1]
    assert frames[-1].full.max() == 234
