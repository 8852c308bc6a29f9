import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from pottics_dask import Config, Dataset, InputError, Segmenter, open_dataset
from pottics_dask.cli import main
from pottics_dask.data import VOID
from pottics_dask.images import open_image
from pottics_dask.painting import views
from pottics_dask.painting.brush import cell_window, covered
from pottics_dask.painting.session import Session
from pottics_dask.pipeline import suggestion

TRUTH = np.repeat([[0] * 48 + [1] * 48], 64, axis=0)  # the classes of `make_photo`

pytestmark = pytest.mark.usefixtures("photo_directory")


@pytest.mark.parametrize("seed", range(6))
def test_the_brush_covers_the_pixels_near_its_path(seed):
    rng, shape = np.random.default_rng(seed), (540, 530)
    points, size = rng.integers(470, 560, (seed % 3 + 1, 2)), int(rng.choice([1, 5, 27]))
    found = np.zeros(shape, bool)
    for cell, mask in covered(points.tolist(), size, shape, 0).items():
        found[cell_window(cell, shape)] = mask
    path = np.concatenate(
        [np.linspace(a, b, 600) for a, b in zip(points, [*points[1:], points[-1]], strict=True)]
    )
    y, x = np.ogrid[450:540, 450:530]
    distance = np.hypot(x[..., None] - path[:, 0], y[..., None] - path[:, 1]).min(2)
    assert not found[:450].any() and not found[:, :450].any()
    assert (
        found[450:, 450:][distance <= size / 2].all()
        and not found[450:, 450:][distance > size / 2 + 0.15].any()
    )


def test_the_model_predicts_what_is_shown_and_survives_saving(open_painter, make_photo):
    browser = open_painter().paint_both()
    shown = browser.read_layer("prediction")
    assert (shown == TRUTH).mean() > 0.9
    doubts = browser.pictures["uncertainty"]
    assert doubts[:, 44:52].mean() > doubts[:, 10:30].mean() + 1
    browser.session.model.save("m.pottics")
    model = Segmenter.load("m.pottics", workers=0, verbose=False)
    assert model.class_names_ == ("red", "blue")
    assert np.array_equal(model.predict("photos/a.png"), model.classes_[shown])
    assert model.write_masks("photos", "out", extras=["overlays", "confidence"]).written == ("a", "b")
    assert model.evaluate("labels", report="report.html")["pottics"].mean_iou > 0.95
    sent = pickle.loads(pickle.dumps(browser.session.model))  # as to a cluster's worker
    assert np.array_equal(sent.predict(make_photo()), model.classes_[shown])
    with pytest.raises(InputError, match=r"no method 'crf'\. It has pottics, pixel"):
        model.predict(make_photo(), method="crf")
    with pytest.raises(InputError, match="has only a pixel network"):
        model.explain(make_photo())


def test_strokes_are_a_dataset_that_trains_and_opens_again(quick, open_painter, read_saved):
    browser = open_painter().paint_both()
    browser.stroke(1, (60, 30), (90, 30), page=1)
    browser.stroke(0, (6, 30), (30, 30), page=1)
    encoding, masks = read_saved()
    assert encoding.names == ("red", "blue") and (masks[0] == VOID).mean() > 0.8
    assert np.array_equal(masks[0], browser.read_layer("strokes"))
    assert Segmenter(workers=0, **quick).fit("labels").class_names_ == ("red", "blue")
    again = open_painter()
    assert (
        np.array_equal(again.read_layer("strokes"), masks[0])
        and (again.read_layer("prediction") == TRUTH).mean() > 0.9
    )
    assert "opened again" in browser.stroke(0, (20, 5))  # the older widget would undo the newer one's work
    assert np.array_equal(read_saved()[1][0], masks[0])


def test_undo_redo_and_the_eraser(open_painter, read_saved):
    browser = open_painter().paint_both()
    both = browser.read_layer("strokes")
    browser.stroke(VOID, (8, 8), size=9)
    assert both[8, 8] == 0 and browser.read_layer("strokes")[8, 8] == VOID
    browser.send("undo")
    assert np.array_equal(browser.read_layer("strokes"), both)
    browser.send("undo")
    assert browser.read_layer("strokes").max() == 0 and browser.read_layer("prediction") is None
    with pytest.raises(InputError, match="two classes"):
        _ = browser.session.model
    browser.send("redo")
    assert np.array_equal(read_saved()[1][0], both) and browser.messages["state"]["redo"]


def test_classes_are_added_and_renamed_and_kept(open_painter, read_saved):
    browser = open_painter().paint_both()
    browser.send("add", name='=1,"é"')
    browser.send("rename", index=0, name="<b>x</b>")
    assert "already" in browser.send("add", name="Blue") and "without a class" in browser.send(
        "add", name="void"
    )
    browser.stroke(2, (48, 30))
    names = ("<b>x</b>", "blue", '=1,"é"')
    assert read_saved()[0].names == browser.session.model.class_names_ == tuple(open_painter().names) == names
    assert open_painter(classes=["green"], model=browser.session.model).names == [*names, "green"]


def test_a_stroke_that_cannot_be_saved_is_reported_and_not_shown(tmp_path, open_painter):
    browser = open_painter()
    (tmp_path / "labels/masks").write_text("in the way")
    assert browser.stroke(0, (8, 8)).startswith("Not saved")
    browser.look()
    assert browser.read_layer("strokes").max() == VOID


def test_existing_masks_and_a_model_are_a_start_and_stay_as_they_were(tmp_path, contents, open_painter):
    shutil.copytree("photos", "old/images")
    (tmp_path / "old/masks").mkdir()
    Image.fromarray(TRUTH.astype(np.uint8) * 255).save("old/masks/a.png")
    before = contents("old")
    with pytest.raises(InputError, match="did not write"):
        open_painter("old/images", "old")
    browser = open_painter(open_dataset("old"), classes=())
    assert np.array_equal(browser.read_layer("strokes"), TRUTH)
    browser.stroke(VOID, (8, 8))
    model = browser.session.model
    assert model.classes_.tolist() == [0, 255] and contents("old") == before
    assert open_painter(open_dataset("old"), classes=()).read_layer("strokes")[8, 8] == VOID

    further = open_painter(labels="more", classes=(), model=model)
    assert np.array_equal(model.classes_[further.read_layer("prediction")], model.predict("photos/a.png"))
    further.stroke(0, (8, 8), (8, 50))  # of one class, which must not make it forget the other
    assert (further.read_layer("prediction") == TRUTH).mean() > 0.9
    further.stroke(1, (88, 8), (88, 50))
    assert model.score("more") > 0.9


def test_arrays_are_saved_with_their_strokes_and_moved_images_keep_theirs(
    open_painter, make_photo, read_saved
):
    strokes = open_painter([make_photo()], "arrays").paint_both().read_layer("strokes")
    assert np.array_equal(read_saved("arrays")[1][0], strokes)
    assert open_painter([make_photo(1)], "arrays").read_layer("strokes").max() == VOID
    open_painter().paint_both().session.live.wait()
    shutil.move("photos", "moved")
    assert np.array_equal(open_painter("moved").read_layer("strokes"), strokes)
    assert np.array_equal(read_saved()[1][0], strokes)


def test_a_gigapixel_image_costs_only_what_is_shown_and_painted(tmp_path, open_painter, make_photo):
    slide = zarr.create_array("slide.zarr", shape=(40_000, 40_000), chunks=(512, 512), dtype="u1")
    texture = np.tile(make_photo()[..., 0], (10, 11))
    slide[19_936:20_576, 19_952:21_008] = texture
    for window, _ in open_image(slide).sample_windows():  # from which the scaling is learned
        slide[window] = texture[:128, :128]
    box = (20_432, 20_000, 20_528, 20_064)
    browser = open_painter("slide.zarr")
    assert browser.messages["page"]["leastZoom"] > 0.3
    browser.look(box=box)
    browser.stroke(0, (20_440, 20_008), (20_470, 20_056))
    browser.stroke(1, (20_520, 20_008), (20_490, 20_056))
    assert (browser.read_layer("prediction") == TRUTH).mean() > 0.85
    assert len(list(tmp_path.glob("labels/masks/slide.zarr/c/*/*"))) == 2
    again = open_painter("slide.zarr")
    again.look(box=box)
    assert (
        np.array_equal(again.read_layer("strokes"), browser.read_layer("strokes"))
        and again.read_layer("strokes").max() == 1
    )


@pytest.mark.parametrize(("dtype", "levels"), [(np.uint8, 1), (np.uint16, 2)])
def test_a_speck_of_tissue_on_a_blank_slide_is_not_clipped(dtype, levels, monkeypatch):
    monkeypatch.setattr("pottics_dask.images.lazy._SAMPLED_WHOLE", 2**18)
    slide = np.random.default_rng(0).integers(240, 243, (2048, 2048, 3)).astype(dtype)
    tissue = np.repeat([40, 120], 240)[:, None] * (1 if dtype == np.uint8 else 40)
    slide[:120, :480] = tissue  # where no sampled patch lies
    with tifffile.TiffWriter("slide.tif", ome=True) as writer:
        for level in range(levels):
            own = {"subfiletype": 1} if level else {"subifds": levels - 1 or None}
            writer.write(slide[:: 8**level, :: 8**level], tile=(128, 128), photometric="rgb", **own)
    seen = Session("slide.tif", "labels").pages[0].scaled.standardised(np.s_[:1, :480]).values[0]
    assert np.abs(seen[0] - seen[-1]).min() > 1 and np.abs(seen).max() <= 16


def test_retrain_reads_the_strokes(quick, open_painter):
    browser = open_painter().paint_both()
    browser.stroke(0, (8, 8), (40, 56), page=1)
    browser.stroke(1, (88, 8), (56, 56), page=1)
    browser.session.live.wait()
    settings = "\n".join(
        f"{name} = {json.dumps(value)}" for name, value in quick.items() if name in vars(Config())
    )
    Path("job.toml").write_text(
        f'model = "m"\nworkers = 0\n[retrain]\nlabels = "labels"\n[retrain.settings]\n{settings}'
    )
    assert main(["retrain", "job.toml"]) == 0
    assert list(Segmenter.load("m").class_names_) == ["red", "blue"]


def test_planes_channels_and_contrast(open_painter, make_photo, count_checked_pixels):
    stack = np.stack([make_photo(seed).transpose(2, 0, 1)[::2] for seed in range(3)]).astype(np.uint16) * 9
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    browser = open_painter("stack.tif")
    browser.stroke(1, (70, 30), plane=2)
    assert browser.read_layer("strokes").max() == VOID
    assert zarr.open_array("labels/masks/stack.zarr")[:, 30, 70].tolist() == [0, 0, 2]
    browser = open_painter("stack.tif")
    browser.look(plane=2, channel=1, contrast=(0.45, 0.55))
    assert browser.read_layer("strokes")[30, 70] == 1
    assert np.array_equal(browser.pictures["image"], np.dstack([255 * TRUTH] * 3))
    browser.stroke(0, (20, 30), plane=1)
    assert count_checked_pixels() == [21, 21]


def test_a_view_from_afar_keeps_thin_strokes_and_its_parts_join(open_painter):
    browser = open_painter()
    browser.stroke(1, (41, 9), size=1)
    browser.look(box=(13, 5, 200, 200), zoom=0.25)
    assert np.argwhere(browser.read_layer("strokes") == 1).tolist() == [[1, 7]]
    view, values = browser.session.live.view, np.arange(64 * 96).reshape(64, 96)
    assert view == views.View(0, 0, np.s_[4:64, 12:96], 4)
    own, shown = view.picks(np.s_[9:30, 14:96])
    assert np.array_equal(values[9:30, 14:96][own], values[view.window][::4, ::4][shown])


def test_the_button_suggests_an_image_without_strokes(open_painter, make_photo):
    browser = open_painter(Dataset.from_arrays([make_photo(), make_photo(1)])).paint_both()
    browser.send("suggest")
    browser.session.live.wait()
    assert browser.messages["go"] == {"type": "go", "page": 1, "plane": 0, "box": [0, 0, 96, 64]}


def test_a_large_image_is_suggested_by_window(monkeypatch, open_painter, make_photo):
    model = open_painter().paint_both().session.model
    monkeypatch.setattr(suggestion, "_WHOLE", 64)
    monkeypatch.setattr(suggestion, "_SIDE", 64)
    image = np.tile(make_photo()[:, :32], (2, 6, 1))
    image[64:, 128:] = np.random.default_rng(0).integers(60, size=(64, 64, 3)) + np.array([100, 40, 100])
    assert model.suggest(Dataset.from_arrays([image]), 1)[0].window == np.s_[64:128, 128:192]
