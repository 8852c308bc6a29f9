"""Checking, training and scoring on large images and stacks. "Large" is made to mean 256 pixels here."""

import json
import re
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from pottics_dask import Segmenter
from pottics_dask.data import Dataset, holdout, open_dataset, read_labels
from pottics_dask.data.checks import cutting
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Workers
from pottics_dask.images import open_image, open_scaled, rasters
from pottics_dask.images.writers import Layer, write_zarr
from pottics_dask.pipeline.checking import check
from pottics_dask.pipeline.training.pixel_data import _blocks

SIDE = 64


@pytest.fixture(autouse=True)
def small_windows(monkeypatch, tmp_path):
    monkeypatch.setattr(rasters, "_LARGE", 200**2)
    monkeypatch.setattr(rasters, "_LARGE_PHOTO", 200**2)
    monkeypatch.setattr(rasters, "_SIDES", (SIDE,))
    monkeypatch.chdir(tmp_path)
    Path("set/images").mkdir(parents=True)
    Path("set/masks").mkdir()


def scene(shape=(256, 320), seed=0):
    """Bright squares, as class 2 on class 1."""
    y, x = np.indices(shape[-2:])
    truth = np.broadcast_to(1 + ((y // 24 + x // 24) % 2), shape).astype(np.uint8)
    return np.random.default_rng(seed).integers(60, size=shape, dtype=np.uint8) + 90 * truth, truth


def patches(truth):
    mask = np.full_like(truth, 255)
    for patch in (np.s_[10:60, 5:60], np.s_[130:190, 100:180], np.s_[200:250, 260:310]):
        mask[patch] = truth[patch]
    return mask


def tiled(path, array, **options):
    tifffile.imwrite(path, array, tile=(32, 32), compression="zlib", **options)


def checked(dataset="set", **options):
    dataset = dataset if isinstance(dataset, Dataset) else open_dataset(dataset, **options)
    return check(dataset, 64, Workers(Progress(False)), channels="")[0]


def pasted(verdict, shape):
    """The image and the class values that the windows hold, put back in their places."""
    assert not verdict.errors
    image, mask = np.zeros(shape, np.uint8), np.full(shape, 255)
    for sample in verdict.usable:
        place = (sample.image.plane, *sample.image.window)[-len(shape) :]
        image[place] = open_image(sample.image).read()[..., 0]
        mask[place] = np.append(verdict.encoding.values, 255)[read_labels(sample, verdict.encoding)]
    return image, mask


WRITERS = {
    "tif": tiled,
    "ome.tif": tiled,
    "tiff": lambda path, array: tifffile.imwrite(path, array, compression="zlib", rowsperstrip=7),
    "npy": np.save,
    "zarr": lambda path, array: zarr.create_array(path, data=array, chunks=(50, 50)),
    "png": lambda path, array: Image.fromarray(array).save(path),
}


@pytest.mark.parametrize("forms", ["tif tiff", "ome.tif png", "npy npy", "zarr zarr", "tiff npy"])
def test_the_windows_hold_all_the_labels_and_little_else(forms):
    image, truth = scene()
    for folder, form, array in zip(("images", "masks"), forms.split(), (image, patches(truth)), strict=True):
        WRITERS[form](f"set/{folder}/a.{form}", array)
    verdict = checked()
    found, mask = pasted(verdict, image.shape)
    assert (mask == patches(truth)).all() and (found == image)[mask != 255].all()
    assert [sample.name for sample in verdict.usable] == [
        "a@x0,y0",
        "a@x64,y128",
        "a@x128,y128",
        "a@x256,y192",
    ]
    assert "Images: 1 (1 usable)" in verdict.summary()
    assert "read only 4 labelled windows (20% of it)" in verdict.summary()


def test_lazy_arrays_and_ome_zarr_labels():
    image, truth = scene()
    lazy = Dataset.from_arrays([da.from_array(image, 100)], [da.from_array(patches(truth), 70)])
    assert (pasted(checked(lazy), image.shape)[1] == patches(truth)).all()
    like = open_image(image)
    write_zarr("a.zarr", Layer(image), like)
    for name in ("cells", "nuclei"):
        write_zarr(f"a.zarr/labels/{name}", Layer(patches(truth)), like)
    group = zarr.open_group("a.zarr/labels", mode="a", zarr_format=2)
    group.attrs["labels"] = ["cells"]
    assert (pasted(checked("a.zarr"), image.shape)[1] == patches(truth)).all()
    group.attrs["labels"] = ["cells", "nuclei"]
    with pytest.raises(ValueError, match=r"--masks .*a\.zarr/labels/cells"):
        checked("a.zarr")
    assert len(checked(None, images="*.zarr", masks="*.zarr/labels/nuclei").usable) == 4


def test_a_corrupt_tile_fails_its_image_only_where_it_is_read():
    image, truth = scene()
    tiled("set/masks/a.tif", patches(truth))
    for tile, errors in ((9, []), (1, ["a"])):
        tiled(path := Path("set/images/a.tif"), image)
        with tifffile.TiffFile(path) as tiff:
            offset = tiff.pages[0].dataoffsets[tile]
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(bytes(20))
        found = [error for error in checked().errors if error.name]
        assert [error.name for error in found] == errors
    assert "a.tif" in str(found[0]) and "the tile from x 32, y 0" in str(found[0])


def test_a_few_shapes_are_not_taken_for_complete_labels():
    def square(name, x, y):
        ring = [[x, y], [x + 20, y], [x + 20, y + 20], [x, y + 20], [x, y]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}

    tiled("set/images/a.tif", scene((512, 512))[0])
    features = [square("dark", 2, 2), square("bright", 122, 2)]
    Path("set/a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert [error.kind for error in checked().errors] == ["patches or classes"]
    verdict = checked(ignore="background")
    assert not verdict.errors and len(verdict.usable) == 3
    assert sum((read_labels(s, verdict.encoding) >= 0).sum() for s in verdict.usable) == 800


def test_training_takes_enough_of_a_full_mask_and_all_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(cutting, "MOST_WINDOWS", 6)
    image, truth = scene()
    truth[[5, 100], [5, 300]] = 3
    verdict = checked(Dataset.from_arrays([image], [truth], read_as="classes"))
    assert len(verdict.usable) == 6 and (pasted(verdict, image.shape)[1] == 3).sum() == 2
    assert "6 of its 20 labelled windows" in verdict.summary()


def test_a_stack_with_one_labelled_plane():
    image, truth = scene((6, 50, 60))
    mask = np.zeros_like(truth)
    mask[4] = truth[4] - 1
    tifffile.imwrite("set/images/a.tif", image, imagej=True, metadata={"axes": "ZYX"})
    np.save("set/masks/a.npy", mask)
    verdict = checked()
    assert [sample.name for sample in verdict.usable] == ["a@z4"] and "5 of its 6 planes" in verdict.summary()
    assert (pasted(verdict, image.shape)[0][4] == image[4]).all()
    assert len(checked(read_as="classes").usable) == 6
    np.save("set/masks/a.npy", mask[4])
    assert "Save the mask as a stack" in checked().summary()


def test_a_mask_may_order_z_and_t_otherwise():
    image, truth = scene((2, 3, 40, 40))
    mask = np.zeros_like(truth)
    mask[1, 0] = truth[1, 0]
    tifffile.imwrite("set/images/a.tif", image, imagej=True, metadata={"axes": "TZYX"})
    zarr.create_array("set/masks/a.zarr", data=mask.swapaxes(0, 1), dimension_names=list("ztyx"))
    assert [sample.name for sample in checked().usable] == ["a@t1,z0"]


def test_neighbouring_planes_stay_on_one_side_of_a_holdout():
    image, truth = scene((3, 256, 256))
    sides = holdout(checked(Dataset.from_arrays([image], [truth])).usable, 0.3)
    training, held = ({sample.image.corner for sample in side} for side in sides)
    assert not training & held and len(sides[1]) == 3 * len(held)
    shifted = np.where(np.indices((64, 64))[0] > 20, 0, -1)
    assert (_blocks(shifted, True) == _blocks(shifted.T, True)).all()


def test_many_large_images_are_held_out_whole_and_smaller_ones_share_their_scale():
    rng = np.random.default_rng(0)  # unrelated scenes, since near-duplicates would share a group
    masks = [
        np.kron(rng.integers(1, 3, (n, n), np.uint8), np.ones((16, 16), np.uint8)) for n in (8, *[16] * 4)
    ]
    images = [rng.integers(60, size=mask.shape, dtype=np.uint8) + 90 * mask for mask in masks]
    usable = checked(Dataset.from_arrays(images, masks)).usable
    assert len(usable) == 4 + 4 * 16 and len({sample.group for sample in usable}) == 5


def test_a_dark_window_is_scaled_as_its_image_is():
    image, truth = scene()
    image = image.astype(np.float32)
    image[:SIDE, :SIDE] /= 255
    verdict = checked(Dataset.from_arrays([image], [patches(truth)]))
    scaling, crop = verdict.encoding.scaling, verdict.usable[0].image
    assert (open_scaled(crop, scaling).rgb() == open_scaled(image, scaling).rgb(crop.window)).all()


def test_evaluate_scores_what_predict_gives(quick):
    (image, truth), (other, _) = scene(), scene(seed=1)
    model = Segmenter(workers=0, **quick).fit([image], [patches(truth)], holdout=0.3)
    assert model.model_.learned.extent.is_window
    assert re.fullmatch(r"on \d+ held-out windows? from 1 image", model.model_.learned.validation)
    mask = patches(truth)
    result = model.evaluate([other], [mask], report="report.html")
    predicted = np.asarray(model.predict(other))
    expected = [[((mask == a) & (predicted == b)).sum() for b in (1, 2)] for a in (1, 2)]
    assert result["pottics"].confusion[:, :2].tolist() == expected and result["pottics"].mean_iou > 0.7
    assert (result.images, result.trained_on) == (1, ()) and "00000@x64,y128" in Path(
        "report.html"
    ).read_text()
    assert model.evaluate([image], [mask]).trained_on == ("00000",)


def test_retrain_counts_blocks_as_held_out_images(quick, job):
    image, truth = scene((2, 256, 256))
    tiled("set/images/a.ome.tif", image, metadata={"axes": "ZYX"})
    tiled("set/masks/a.tif", np.where(np.indices(truth.shape)[1] < 128, truth, np.uint8(255)))
    settings = "".join(f"{k} = {json.dumps(v)}\n" for k, v in quick.items() if k != "verbose")
    table = f'[retrain]\nlabels = "set"\nholdout = 0.4\nmin_held_out = 2\n[retrain.settings]\n{settings}'
    Path("job.toml").write_text(f'model = "model"\nworkers = 0\n{table}')
    first, second = job("retrain"), job("retrain")
    blocks = {sample.group for sample in holdout(checked().usable, 0.4)[1]}
    assert (first["result"], second["result"]) == ("promoted", "unchanged")
    assert first["held_out"] == second["held_out"] == len(blocks) > 1


def test_held_out_images_do_not_shape_the_scaling(quick):
    pairs = [scene((40, 40), seed) for seed in range(2)]
    images = [image.astype(np.uint16) + 20 * at for at, (image, _) in enumerate(pairs)]
    model = Segmenter(workers=0, **quick).fit(images, [truth for _, truth in pairs], holdout=0.5)
    assert min(abs(model.model_.encoding.scaling.mean[0] - image.mean()) for image in images) < 3
