import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import line

from pottics_dask import InputError, Segmenter, network
from pottics_dask.pipeline import working_image
from pottics_dask.pipeline.training import pixels
from pottics_dask.pipeline.training.pixel_data import are_strokes


def scratched(seed, side=96):
    """Dark lines one pixel wide, on a noisy ground whose brightness drifts by more than they differ."""
    rng, mask = np.random.default_rng(seed), np.zeros((side, side), np.uint8)
    for _ in range(side // 16):
        mask[line(*rng.integers(side, size=4))] = 1
    ground = rng.uniform(100, 170) + 400 * ndimage.gaussian_filter(rng.normal(size=mask.shape), 12)
    return (ground - 40.0 * mask + rng.normal(0, 5, mask.shape)).clip(0, 255).astype(np.uint8), mask


def line_iou(found, mask):
    return np.sum((found == 1) & (mask == 1)) / np.sum((found == 1) | (mask == 1))


@pytest.fixture(scope="module")
def fit(quick, tmp_path_factory):
    def fit(images, masks, **settings):
        own = {
            "pixel_network": "auto",
            "effort": "quick",
            "workers": 0,
            "store": tmp_path_factory.mktemp("store"),
        }
        return Segmenter(**quick | own | settings).fit(images, masks)

    return fit


@pytest.fixture(scope="module")
def lines():
    return tuple(map(list, zip(*map(scratched, range(6)), strict=True)))


@pytest.fixture(scope="module")
def segmenter(fit, lines):
    return fit(*lines)


def test_it_draws_lines_one_pixel_wide_and_says_so_truly(segmenter):
    image, mask = scratched(99, 160)
    assert segmenter.model_.parts == "the pixel network at scale 1, alone"
    assert line_iou(segmenter.predict(image), mask) > 0.9
    assert line_iou(segmenter.predict(image, method="crf"), mask) < 0.5
    assert 0.65 < segmenter.validation_.mean_iou < segmenter.score([image], [mask]) + 0.02
    probabilities = segmenter.predict_proba(image)
    np.testing.assert_allclose(probabilities.sum(2), 1, atol=1e-5)
    assert np.array_equal(probabilities.argmax(2), segmenter.predict(image))


def test_a_part_that_was_not_chosen_does_not_run(segmenter, monkeypatch):
    monkeypatch.delattr(working_image, "propose")
    assert segmenter.predict(scratched(99)[0]).any()


def test_the_other_methods_and_the_explanation_still_work(segmenter, lines, tmp_path):
    methods = ["pottics", "pixel", "crf", "uo", "rp", "rp-bias", "sp", "potts", "meanshift"]
    result = segmenter.evaluate(lines[0][:1], lines[1][:1], methods=methods, report=tmp_path / "report.html")
    assert result["pottics"].mean_iou == result["pixel"].mean_iou > 0.9
    assert all(0 < result[method].mean_iou < 0.8 for method in methods[2:])
    why = segmenter.explain(lines[0][0])
    assert np.array_equal(why.labels, segmenter.predict(lines[0][0]))
    assert len(why.topics) == len(why.segments) > 0


def test_a_blend_adds_the_crfs_log_posteriors(segmenter, tmp_path):
    image, model = scratched(99)[0], segmenter.model_
    blend = dataclasses.replace(model.learned.pixels.blend, crf_weight=2.0)
    learned = dataclasses.replace(
        model.learned, pixels=dataclasses.replace(model.learned.pixels, blend=blend)
    )
    dataclasses.replace(model, learned=learned).save(str(tmp_path / "joined"))
    joined = Segmenter.load(tmp_path / "joined")
    alone, both = (joined.predict(image, method=method) for method in ("pixel", "pottics"))
    assert np.array_equal(alone, segmenter.predict(image))
    leaning = joined.predict(image, method="crf")
    assert (both != alone).any()
    assert np.array_equal(both[both != alone], leaning[both != alone])


@pytest.mark.parametrize("name", ["gains", "down.1.filters", "up.0.bias", "head"])
def test_a_network_of_the_wrong_shape_is_refused(segmenter, tmp_path, name):
    from pottics_dask.store.model_file import read_model, write_model

    segmenter.save(tmp_path / "model")
    description, arrays = read_model(str(tmp_path / "model"))
    arrays[f"pixels.network.{name}"] = arrays[f"pixels.network.{name}"][:-1]
    write_model(
        str(tmp_path / "model"), {k: description[k] for k in ("config", "encoding", "versions")}, arrays
    )
    with pytest.raises(InputError, match="damaged"):
        Segmenter.load(tmp_path / "model")


@pytest.mark.slow
def test_workers_and_the_order_of_the_images_do_not_change_the_model(segmenter, fit, lines):
    assert fit(lines[0][::-1], lines[1][::-1], workers=2).model_.digest == segmenter.model_.digest


def test_training_goes_on_from_its_last_checkpoint(segmenter, fit, lines, tmp_path, monkeypatch):
    train, rounds = network.train, []

    def interrupted(*arguments):
        rounds.append(arguments[-2])
        if rounds == [False, True]:  # the final network's first round
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(network, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(*lines, store=tmp_path)
    assert fit(*lines, store=tmp_path).model_.digest == segmenter.model_.digest
    assert rounds.count(False) == 1


def test_strokes_on_one_image_give_a_model_and_no_score(fit):
    image, mask = scratched(0, 192)
    strokes = np.full_like(mask, 255)
    strokes[:96][mask[:96] == 1] = 1
    strokes[::24][mask[::24] == 0] = 0
    segmenter = fit([image], [strokes])
    other, truth = scratched(1, 192)
    assert line_iou(segmenter.predict(other), truth) > 0.7
    assert segmenter.validation_ is None
    assert segmenter.model_.learned.present.tolist() == [0, 1]  # which `retrain` cannot read from a score
    assert "flatter" in segmenter.model_.learned.validation


def test_one_of_many_float_channels_can_hold_the_answer(fit, lines):
    def bands(image, seed):
        values = np.random.default_rng(seed).normal(size=(*image.shape, 5)).astype(np.float32) * 1e4
        values[..., 3], values[:8] = image * 1e-3 - 20, np.nan
        return values

    segmenter = fit([bands(image, at) for at, image in enumerate(lines[0])], lines[1])
    image, mask = scratched(99)
    found = segmenter.predict(bands(image, 99))
    assert line_iou(found[8:], mask[8:]) > 0.7
    assert not np.isin(found[:8], segmenter.classes_).any()


def test_a_network_that_adds_nothing_is_dropped(fit, lines, monkeypatch):
    monkeypatch.setattr(network, "train", lambda net, *_: net)
    masks = [(np.arange(96)[:, None] > np.full(96, 30 + 8 * at)).astype(np.uint8) for at in range(6)]
    images = [image // 4 + 150 * mask for image, mask in zip(lines[0], masks, strict=True)]
    assert fit(images, masks).model_.learned.pixels is None
    assert fit(images, masks, pixel_network="always", scale=0.5).model_.learned.pixels.scale == 0.5


@pytest.mark.parametrize(
    ("ious", "best", "expected"),
    [
        ([0.80, 0.80, 0.70], 0, ["scale 1", "scale 1 upright"]),
        ([0.80, 0.81, 0.70], 1, ["scale 1", "scale 1/2"]),
        ([0.70, 0.75, 0.80], 2, ["scale 1/4", "scale 1/4 upright"]),
    ],
)
def test_a_narrow_lead_of_a_coarser_scale_is_tried_again(ious, best, expected):
    trials = [pixels._Candidate(None, 0.5**n, pixels.MASK_LESSONS[0]) for n in range(3)]
    rivals = pixels._Trainer._rivals(SimpleNamespace(lessons=pixels.MASK_LESSONS), trials, ious, best)
    assert list(map(str, rivals)) == expected


def test_strokes_are_told_from_masks():
    mask = np.zeros((200, 200), np.int16)
    mask[:, 100:] = 1
    bordered = np.where(np.abs(np.arange(200) - 100) < 3, -1, mask)
    patch, strokes = np.full_like(mask, -1), np.full_like(mask, -1)
    patch[:40, :40] = np.indices((40, 40)).sum(0) // 10 % 2
    strokes[50:53] = mask[50:53]
    assert [are_strokes(labels) for labels in (mask, bordered, patch, strokes)] == [False, False, False, True]
