"""Starting from masks, images unlike the others, the status line, and what a painted model records."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from pottics_dask import Segmenter, open_dataset
from pottics_dask.data import VOID

TRUTH = np.repeat([[0] * 48 + [1] * 48], 64, axis=0)  # the classes of `make_photo`

pytestmark = pytest.mark.usefixtures("photo_directory")


def suggest(browser):
    browser.send("suggest")
    browser.session.live.wait()
    assert "error" not in browser.messages
    return browser.messages.pop("go")


def write_stack(path, planes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, np.array(planes, np.uint8), imagej=True, metadata={"axes": "ZYX"})


def test_masks_are_translucent_and_suggest_goes_to_their_errors(open_painter):
    shutil.copytree("photos", "old/images")
    Path("old/masks").mkdir()
    wrong = TRUTH.copy()
    wrong[44:52, 10:18] = 1
    for name, mask in zip("ab", (TRUTH, wrong), strict=True):
        Image.fromarray(mask.astype(np.uint8) * 255).save(f"old/masks/{name}.png")
    browser = open_painter(open_dataset("old"), classes=())
    alpha = np.array(Image.open(io.BytesIO(browser.encoded_pictures["strokes"])).convert("RGBA"))[..., 3]
    assert 0 < alpha.min() <= alpha.max() < 100
    assert np.unique(np.nonzero(browser.read_layer("outlines") > VOID)[1]).tolist() == [48]

    first = suggest(browser)
    left, top, right, bottom = first["box"]
    assert first["page"] == 1 and left <= 10 < 18 <= right <= 40 and 24 <= top <= 44 < 52 <= bottom
    browser.stroke(0, (2, 2), page=1)
    browser.stroke(1, (2, 2), page=1, size=1)
    browser.send("suggest")
    browser.session.live.wait()
    assert browser.messages.get("go") != first


def test_suggest_goes_to_uncertain_pixels_when_every_image_has_strokes(open_painter):
    left, _, right, _ = suggest(open_painter("photos/a.png").paint_both())["box"]
    assert left < 48 < right <= left + 32


def test_the_masks_of_stacks_are_copied(open_painter, make_photo):
    write_stack("old/images/stack.tif", [make_photo(seed)[..., 0] for seed in range(3)])
    masks = np.stack([TRUTH, 1 - TRUTH, TRUTH])
    write_stack("old/masks/stack.tif", masks * 255)
    browser = open_painter(open_dataset("old"), classes=())
    browser.stroke(VOID, (8, 8), plane=1, size=1)
    masks[1, 8, 8] = VOID
    again = open_painter(open_dataset("labels"), "new", classes=())  # a stack that paint() wrote
    for painter in (browser, again):
        assert np.array_equal([painter.read_strokes(plane=plane) for plane in range(3)], masks)


def test_the_mask_of_a_large_image_is_copied_by_window(open_painter, monkeypatch):
    monkeypatch.setattr("pottics_dask.images.rasters._LARGE", 2**16)
    mask = np.full((600, 1300), 255, np.uint8)
    mask[505:520, 640:660] = 1  # across the borders of cells and of windows
    zarr.create_array(
        "old/images/x.zarr", data=np.random.default_rng(0).integers(99, size=mask.shape, dtype="u1")
    )
    zarr.create_array("old/masks/x.zarr", data=mask)
    browser = open_painter(open_dataset("old", ignore=255), classes=())
    assert np.array_equal(browser.read_strokes(box=(0, 0, 1300, 600)) == 0, mask == 1)


@pytest.mark.parametrize("factor", [2, 20])
def test_a_brighter_image_is_shown_and_learned_from(open_painter, make_photo, factor):
    Path("deep").mkdir()
    for index in range(10):
        values = make_photo(index)[..., 0].astype(np.uint16) + 1000
        tifffile.imwrite(f"deep/{index}.tif", values * (factor if index == 1 else 1))
    browser = open_painter("deep")
    assert browser.send("open", page=1) == browser.look(page=1) == ""
    grey = browser.pictures["image"][..., 0]
    assert np.array_equal(grey > 128, TRUTH == 0) and len(np.unique(grey)) > 100
    browser.paint_both(page=1)
    assert (browser.read_layer("prediction") == TRUTH).mean() > 0.9
    model = browser.session.model
    assert (model.predict("deep/1.tif") == model.classes_[TRUTH]).mean() > 0.9


def test_an_image_with_other_channels_is_shown_and_keeps_its_strokes(open_painter, make_photo):
    bands = np.dstack([make_photo(), make_photo(1)]).astype(np.float32)[..., :5] * 1e-3
    tifffile.imwrite("photos/c.tif", bands, photometric="minisblack", planarconfig="contig")
    browser = open_painter()
    assert browser.send("open", page=2) == browser.look(page=2, channel=4) == ""
    assert len(browser.messages["page"]["channels"]) == 5 and browser.pictures["image"].std() > 30
    assert browser.stroke(0, (8, 8), page=2) == "" and browser.read_layer("strokes")[8, 8] == 0
    assert browser.messages["status"]["level"] == "warning" and "c.tif" in browser.messages["status"]["text"]
    browser.read_strokes(0)
    assert browser.messages["status"]["level"] == "ready"


def test_stretching_recovers_values_outside_the_range_of_the_image(open_painter):
    values = np.random.default_rng(0).integers(1000, 1100, (300, 400)).astype(np.uint16)
    values[:6, :6] = 30_000 + 100 * np.arange(6)
    tifffile.imwrite("spot.tif", values)
    browser = open_painter("spot.tif")
    browser.look(box=(0, 0, 6, 6), stretch=True)
    assert browser.pictures["image"][0, :, 0].tolist() == [0, 51, 102, 153, 204, 255]


def test_the_status_is_busy_from_the_reply_to_a_new_view_until_its_prediction(open_painter):
    browser = open_painter().paint_both()
    browser.session.live.wait()
    browser.history.clear()
    browser.look(page=1, request="id")
    browser.session.live.wait()
    events = [m.get("layer") or m.get("level") or m["request"] for m in browser.history]
    assert events.index("busy") < events.index("id") and events.index("prediction") < events.index("ready")
    assert events.count("ready") == 1


def test_a_stroke_of_a_class_that_was_not_added_is_refused_and_stays_reported(open_painter):
    browser = open_painter()
    browser.send("add", name="green")
    assert browser.messages["state"]["result"] == 2 and browser.stroke("green", (8, 8)) == ""
    for label in ("void", 3):
        assert browser.stroke(label, (20, 20)).startswith("Not saved")
    assert browser.look().startswith("Not saved") and browser.read_layer("strokes")[
        [8, 20], [8, 20]
    ].tolist() == [2, VOID]
    assert browser.stroke(2, (30, 30)) == ""


def test_undo_and_redo_send_the_position_of_the_stroke(open_painter):
    browser = open_painter()
    browser.stroke(0, (70, 30), (80, 40), page=1, size=3)
    for request_type in ("undo", "redo"):
        browser.send(request_type)
        assert browser.messages.pop("go") == {
            "type": "go",
            "page": 1,
            "plane": 0,
            "box": [69, 29, 82, 42],
            "reveal": True,
        }


def list_trained_on(model, labels):
    model.save("m.pottics")
    return set(Segmenter.load("m.pottics", workers=0, verbose=False).evaluate(labels).trained_on)


def test_a_model_records_the_images_and_planes_that_it_trained_on(open_painter, make_photo):
    write_stack("grey/stack.tif", [make_photo(seed)[..., 0] for seed in range(3)])
    for seed, name in enumerate("ab", 3):
        Image.fromarray(make_photo(seed)[..., 0]).save(f"grey/{name}.png")
    browser = open_painter("grey").paint_both().paint_both(page=2, plane=1)
    model = browser.session.model
    assert len(model.model_.learned.images) == 2

    further = open_painter("grey", "more", model=model).paint_both(page=1)
    browser.paint_both(page=1)
    assert list_trained_on(model, "labels") == {"a", "stack"}
    assert list_trained_on(further.session.model, "labels") == {"a", "b", "stack"}


def test_a_model_records_the_windows_of_a_large_image(open_painter, make_photo, monkeypatch):
    monkeypatch.setattr("pottics_dask.images.rasters._LARGE", 2**14)
    monkeypatch.setattr("pottics_dask.images.rasters._SIDES", (64,))
    zarr.create_array("photos/large.zarr", data=np.vstack([make_photo(seed) for seed in range(3, 6)]))
    browser = open_painter().paint_both().paint_both(page=2)
    assert list_trained_on(browser.session.model, "labels") == {"a", "large"}
