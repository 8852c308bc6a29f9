import errno
import hashlib
import json
import os
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import zarr

from pottics_dask.images import open_image
from pottics_dask.images.writers import Layer, read_zarr_stamp, write_tiff, write_zarr
from pottics_dask.io import files
from pottics_dask.store.stamps import read_stamp, write_npz

MASK = np.tri(40, dtype=np.uint8)
LAYER = Layer(MASK, ["background", "cell"], [0, 1], [(0, 0, 0), (0, 200, 0)])


@pytest.fixture
def path(tmp_path):
    write_zarr(str(tmp_path / "a.zarr"), LAYER, open_image(MASK), "stamp")
    return tmp_path / "a.zarr"


def test_label_zero_is_transparent(path):
    colours = zarr.open_group(path, mode="r").attrs["image-label"]["colors"]
    assert [colour["rgba"] for colour in colours] == [[0, 0, 0, 0], [0, 200, 0, 255]]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("edit", ["values", "attributes", "array attributes", "new array"])
def test_any_edit_invalidates_stamp(path, version, edit):
    write_zarr(str(path), LAYER, open_image(MASK), "stamp", version)
    (path / ".DS_Store").touch()
    assert read_zarr_stamp(str(path)) == "stamp"
    group = zarr.open_group(path, mode="r+")
    if edit == "values":
        group["0"][:] = MASK * 2  # the compressed size stays the same
    elif edit == "new array":
        group.create_array("corrected", shape=(1,), dtype="uint8")
    else:
        (group if edit == "attributes" else group["0"]).attrs["checked_by"] = "me"
    assert read_zarr_stamp(str(path)) == ""


def test_edit_of_release_0_2_output_is_detected(path):
    chunk = path / "0/0/0"
    size_digest = hashlib.sha256(json.dumps([("0/0/0", chunk.stat().st_size)]).encode()).hexdigest()[:16]
    zarr.open_group(path, mode="r+").attrs["pottics"] = {"stamp": "old", "chunks": size_digest}
    assert read_zarr_stamp(str(path)) == "old"
    os.utime(chunk, (0, (path / ".zattrs").stat().st_mtime + 1))
    assert read_zarr_stamp(str(path)) == ""


def test_identical_output_is_not_replaced(path):
    inode = path.stat().st_ino
    write_zarr(str(path), LAYER, open_image(MASK), "stamp")
    assert path.stat().st_ino == inode


def test_second_upload_of_same_content_removes_nothing(tmp_path, monkeypatch):
    url, upload_file, removed_paths = f"memory://{tmp_path.name}/a.zarr", files.upload_file, []

    def upload_then_run_other(path, destination):
        upload_file(path, destination)
        with monkeypatch.context() as patch:
            patch.setattr(files, "upload_file", upload_file)
            patch.setattr(files, "remove", removed_paths.append)
            write_zarr(url, LAYER, open_image(MASK), "stamp")

    monkeypatch.setattr(files, "upload_file", upload_then_run_other)
    write_zarr(url, LAYER, open_image(MASK), "stamp")
    assert (set(removed_paths), read_zarr_stamp(url)) == ({f"{url}/pottics-unfinished"}, "stamp")


def test_entry_added_to_npz_invalidates_stamp(tmp_path):
    write_npz(location := str(tmp_path / "a.npz"), {"mask": MASK}, "stamp")
    assert read_stamp(location) == "stamp"
    with zipfile.ZipFile(location, "a") as archive:
        archive.writestr("notes.txt", "checked")
    assert read_stamp(location) == ""


@pytest.mark.parametrize("scheme", ["", "memory://"])
@pytest.mark.parametrize(("name", "write"), [("a.tif", write_tiff), ("a.zarr", write_zarr)])
def test_full_disk_error_names_output(tmp_path, monkeypatch, scheme, name, write):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zarr.Array, "__setitem__", raise_disk_full)
    with pytest.raises(OSError, match="No space") as raised:
        write(location := f"{scheme}{tmp_path.as_posix()}/{name}", LAYER, open_image(MASK))
    assert raised.value.filename.startswith(location)
    assert not list(tmp_path.iterdir())


def test_transform_without_units_is_kept(tmp_path):
    like = replace(open_image(MASK), unitless_transform={"Y": (0.65, 100.0), "X": (0.5, -250.0)})
    write_zarr(str(tmp_path / "a.zarr"), LAYER, like)
    [multiscale] = zarr.open_group(tmp_path / "a.zarr", mode="r").attrs["multiscales"]
    scale, translation = multiscale["datasets"][0]["coordinateTransformations"]
    assert (scale["scale"], translation["translation"]) == ([0.65, 0.5], [100, -250])
    assert not any("unit" in axis for axis in multiscale["axes"])


def test_attributes_are_kept_except_those_of_input_values(tmp_path):
    attributes = {"crs": "EPSG:32633", "res": np.array([10, 10]), "scale_factor": 0.1, "_FillValue": 1}
    write_zarr(
        location := str(tmp_path / "a.zarr"), LAYER, replace(open_image(MASK), attributes=attributes), "a"
    )
    group, expected = zarr.open_group(location, mode="r"), {"crs": "EPSG:32633", "res": [10, 10]}
    assert {key: group.attrs[key] for key in attributes if key in group.attrs} == expected
    assert (dict(group["0"].attrs), read_zarr_stamp(location)) == (expected, "a")
