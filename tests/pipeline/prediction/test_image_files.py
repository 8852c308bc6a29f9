"""Outputs of volumes, of files with several images, and of images with several files."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pottics_dask import InputError
from pottics_dask.cli import main
from pottics_dask.data import Source, file_headers, open_inputs
from pottics_dask.images import open_image
from pottics_dask.io import source as source_module
from pottics_dask.pipeline.prediction import ledger
from pottics_dask.pipeline.prediction.export import export


@pytest.fixture
def segmenter(create_segmenter, monkeypatch):
    for module in (ledger, source_module, file_headers):
        monkeypatch.setattr(module, "TIMESTAMP_RESOLUTION", -1)
    segmenter = create_segmenter()
    Path("in").mkdir()
    return segmenter


@pytest.fixture
def planes(mosaic):
    return np.stack([mosaic[:40, 96 * index :][:, :56] for index in range(3)])


def write_scenes(scenes):
    with tifffile.TiffWriter("in/a.ome.tif", ome=True) as writer:
        for name, image in scenes.items():
            writer.write(image, photometric="rgb", metadata={"Name": name})


def list_stale_names():
    return sorted(
        Path(path).stem
        for path, row in ledger.Ledger(str(Path("out").resolve())).outputs.items()
        if row.stale
    )


@pytest.mark.parametrize("suffix", [".nii.gz", ".mrc"])
def test_volume_gives_mask_in_same_container(segmenter, planes, read_table, suffix):
    volume, affine = planes[..., 0].copy(), np.diag([2.0, 2.0, 3.0, 1.0])
    if suffix == ".mrc":
        mrcfile = pytest.importorskip("mrcfile")
        mrcfile.write("in/a.mrc", volume.astype(np.uint16), voxel_size=1.5)
    else:
        nibabel = pytest.importorskip("nibabel")
        nibabel.save(nibabel.Nifti1Image(volume.T, affine), "in/a.nii")
    extras = ["areas", "confidence", "per-class"]
    outcome = segmenter.write_masks("in", "out", extras=extras)
    assert (outcome.written, outcome.failed) == (("a",), {})
    if suffix == ".mrc":
        with mrcfile.open("out/a.mrc") as file:
            mask = file.data.copy()
            assert file.voxel_size.x == 1.5
    else:
        mask = np.asarray((file := nibabel.load("out/a.nii.gz")).dataobj).T
        assert_allclose(file.affine, affine)
    assert_array_equal(mask, segmenter.predict(next(Path("in").iterdir())))
    assert sum(map(int, read_table("areas.csv")["a"].values())) == volume.size
    assert open_image("out/confidence/a.tif").planes == 3
    assert segmenter.write_masks("in", "out", extras=extras).up_to_date == ("a",)
    assert export(str(Path("out").resolve()), str(Path("all.zarr").resolve())).count == 1
    assert_array_equal(zarr.open_group("all.zarr", mode="r")["a"], mask)
    with Path(f"out/a{suffix}").open("ab") as edited:
        edited.write(b"\0")
    with pytest.raises(InputError, match="edited"):
        segmenter.write_masks("in", "out")


def test_scenes_have_own_outputs_and_share_one_hash(segmenter, planes, read_table, monkeypatch):
    write_scenes(dict(zip("xyz", planes, strict=True)))
    hashed_files, compute_digest = [], Source._content_digest
    monkeypatch.setattr(
        Source, "_content_digest", lambda self: hashed_files.append(self) or compute_digest(self)
    )
    names = segmenter.write_masks("in", "out").written
    assert (len(hashed_files), tuple(read_table("quality.csv"))) == (1, names)
    for name, plane in zip(names, planes, strict=True):
        assert_array_equal(Image.open(f"out/{name}.png"), segmenter.predict(plane))
    listing = open_inputs(["in"])
    assert segmenter.write_masks(listing.subset(listing.samples[:1]), "out").up_to_date == names[:1]
    assert list_stale_names() == []
    write_scenes({"x": planes[1], "y": planes[0]})
    assert (segmenter.write_masks("in", "out").written, list_stale_names()) == (names[:2], [names[2]])


def test_change_of_any_joined_file_is_detected(segmenter, planes, capsys, monkeypatch):
    segmenter.save("model")
    keys = 'model = "model"\nworkers = 0\njoin = "*_z{z}.png"'
    Path("job.toml").write_text(keys + '\n[reprocess]\nsource = "in"\nout = "out"\nsettle = 0')

    def run_job():
        assert main(["reprocess", "job.toml", "--quiet"]) == 0
        return json.loads(capsys.readouterr().out)["done"]

    for index, plane in enumerate(planes):
        Image.fromarray(plane).save(f"in/a_z{index}.png")
    assert run_job() == ["a"]
    with monkeypatch.context() as patch:
        patch.setattr(Source, "_content_digest", None)
        assert run_job() == []
    Image.fromarray(planes[0]).save("in/a_z2.png")
    assert run_job() == ["a"]
    assert_array_equal(tifffile.imread("out/a.tif")[2], segmenter.predict(planes[0]))


def test_zarr_of_xarray_keeps_crs(segmenter, planes):
    xarray = pytest.importorskip("xarray")
    coordinates = {"y": 100 - 2.0 * np.arange(40), "x": 5 + 2.0 * np.arange(56)}
    array = xarray.DataArray(
        planes[0], coordinates, ["y", "x", "band"], attrs={"crs": "EPSG:32633", "site": "A"}
    )
    array.to_dataset(name="rgb").to_zarr("in/a.zarr", zarr_format=2)
    assert not segmenter.write_masks("in", "out", scale=1).failed
    attributes = zarr.open_group("out/a.zarr", mode="r").attrs
    assert (attributes["crs"], attributes["site"]) == ("EPSG:32633", "A")
    assert attributes["transform"] == [2, 0, 4, 0, -2, 101]
