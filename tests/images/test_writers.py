import json
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_allclose, assert_array_equal

from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.images.writers import Layer, read_tiff_stamp, read_zarr_stamp, write_tiff, write_zarr

CLASSES = {
    "names": ("soil", "mäis & <weed>"),
    "values": (0, 7),
    "colours": ((10, 20, 30), (0, 200, 0)),
    "nodata": 255,
}
WRITERS = [("a.tif", write_tiff, read_tiff_stamp), ("a.zarr", write_zarr, read_zarr_stamp)]


def labels(*shape):
    coarse = np.random.default_rng(0).choice(
        np.uint8([0, 7, 255]), (*shape[:-2], *(-(-n // 8) for n in shape[-2:]))
    )
    return coarse.repeat(8, -2).repeat(8, -1)[..., : shape[-2], : shape[-1]]


def stack(tmp_path, kind, shape=(2, 3, 40, 600)):
    metadata = {
        "imagej": {"unit": "um", "spacing": 3, "finterval": 60},
        "ome": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3, "TimeIncrement": 60},
    }[kind]
    options = {
        "resolution": (2, 4),
        "metadata": metadata | {"axes": "TZYX"},
        "photometric": "minisblack",
        kind: True,
    }
    tifffile.imwrite(tmp_path / "input.tif", np.zeros(shape, np.uint8), **options)
    return open_image(tmp_path / "input.tif")


@pytest.mark.parametrize("crs", ["EPSG:32615", "+proj=laea +lat_0=41.5 +lon_0=7.25 +ellps=GRS80"])
def test_geotiff_against_rasterio(tmp_path, crs):
    rasterio = pytest.importorskip("rasterio")
    transform = rasterio.Affine(30, 2 * ("laea" in crs), 462405, 0, -30, 1741815)
    rasterio.open(tmp_path / "input.tif", "w", "GTiff", 1201, 700, 1, crs, transform, "uint8").close()
    like, mask = open_image(tmp_path / "input.tif"), labels(700, 1201)
    write_tiff(str(tmp_path / "a.tif"), Layer(da.from_array(mask, 300), **CLASSES), like, "stamp")
    with rasterio.open(tmp_path / "a.tif") as file, rasterio.open(tmp_path / "input.tif") as original:
        assert (file.crs, file.transform, file.nodata) == (original.crs, transform, 255)
        assert (file.overviews(1), file.block_shapes, file.compression.name) == (
            [2, 4],
            [(512, 512)],
            "deflate",
        )
        assert (file.colormap(1)[7], file.tags(1)["CLASS_7"]) == ((0, 200, 0, 255), CLASSES["names"][1])
        assert_array_equal(file.read(1), mask)
        assert (file.read(1, out_shape=(175, 300))[:, :100] == mask[2::4, 2:400:4]).mean() > 0.99
    maps = np.dstack([mask == 0, mask == 7]).astype(np.float16)
    maps[mask == 255] = np.nan
    write_tiff(str(tmp_path / "b.tif"), Layer(maps, CLASSES["names"], nodata=np.nan), like)
    with rasterio.open(tmp_path / "b.tif") as file:
        assert (file.descriptions, file.transform) == (CLASSES["names"], transform) and np.isnan(file.nodata)
        assert_array_equal(file.read().transpose(1, 2, 0), maps)
        assert_allclose(file.read(out_shape=(2, 350, 600), masked=True).sum(0).compressed(), 1, atol=1e-5)
    assert open_image(tmp_path / "b.tif").channel_names == CLASSES["names"]


@pytest.mark.parametrize(
    ("kind", "name", "write"), [(kind, *way[:2]) for kind in ("imagej", "ome") for way in WRITERS]
)
def test_a_stack_comes_back_as_one_with_its_calibration(tmp_path, kind, name, write):
    like, mask = stack(tmp_path, kind), labels(2, 3, 40, 600)
    maps = np.stack([mask == 0, mask == 7], -1).astype(np.float32)
    for layer in (Layer(zarr.array(mask), **CLASSES), Layer(maps, CLASSES["names"])):
        write(str(tmp_path / name), layer, like)
        written = open_image(tmp_path / name)
        assert written.container == (like.container if name == "a.tif" else "ome-zarr")
        assert (written.stack, written.nodata) == (like.stack, layer.nodata)
        assert written.spacing == pytest.approx(like.spacing)
        assert len(written.levels) == 1 + (written.container != "imagej")
        planes = [written.read(plane=at) for at in range(6)]
        assert_array_equal(np.reshape(planes, layer.array.shape), layer.array)
    assert written.channel_names == CLASSES["names"]
    assert {path.name for path in tmp_path.iterdir()} == {"input.tif", name}


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_against_ngff_zarr(tmp_path, version):
    ngff = pytest.importorskip("ngff_zarr")
    like, mask = stack(tmp_path, "ome"), labels(2, 3, 40, 600)
    write_zarr(str(tmp_path / "a.zarr"), Layer(mask, **CLASSES), like, version=version)
    full, half = ngff.from_ngff_zarr(str(tmp_path / "a.zarr"), validate=True).images
    assert (full.scale, half.scale["x"]) == ({"t": 60, "z": 3, "y": 0.25, "x": 0.5}, 1)
    assert_array_equal(full.data, mask)
    assert_array_equal(half.data, mask[..., ::2, ::2])
    attributes = dict(zarr.open(tmp_path / "a.zarr", mode="r").attrs)
    ngff.validate(attributes, version, "label")
    assert '{"label-value": 7, "rgba": [0, 200, 0, 255]}' in json.dumps(attributes)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(("name", "write", "read_stamp"), WRITERS)
def test_a_failure_leaves_the_old_output(tmp_path, remote, name, write, read_stamp):
    def failing(block, block_id=None):
        return 1 // (1 - block_id[1]) * block

    location, mask = f"{'memory://' * remote}{tmp_path.as_posix()}/{name}", labels(20, 3000)
    assert read_stamp(location) is None
    for stamp, array in (("first", np.full_like(mask, 7)), ("second", mask * (np.arange(3000) < 900))):
        write(location, Layer(array, **CLASSES), open_image(mask), stamp)
    broken = da.from_array(mask, (20, 2500)).map_blocks(failing, meta=mask[:0])
    with pytest.raises(ZeroDivisionError):
        write(location, Layer(broken, **CLASSES), open_image(mask), "third")
    assert read_stamp(location) == "second" and len(list(tmp_path.iterdir())) == (not remote)
    assert_array_equal(open_image(location).read()[..., 0], array)


def test_half_an_upload_does_not_open(tmp_path, monkeypatch):
    url, mask = f"memory://{tmp_path.name}/a.zarr", labels(20, 600)
    write_zarr(url, Layer(mask, **CLASSES), open_image(mask), "old")
    monkeypatch.setattr(MemoryFileSystem, "put_file", lambda *_: open(tmp_path))  # noqa: PTH123, SIM115
    with pytest.raises(OSError, match=r"a\.zarr"):
        write_zarr(url, Layer(mask, **CLASSES), open_image(mask), "new")
    assert read_zarr_stamp(url) is None
    with pytest.raises(InputError):
        open_image(url)


def test_an_edit_takes_the_stamp_away(tmp_path):
    mask = labels(64, 64)
    for name, write, _ in WRITERS:
        write(str(tmp_path / name), Layer(mask, **CLASSES), open_image(mask), "ours")
    zarr.open(tmp_path / "a.zarr/0", mode="r+")[:30] = 7
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags[42113].overwrite("254")
    assert [read_stamp(str(tmp_path / name)) for name, _, read_stamp in WRITERS] == ["", ""]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "write"), [way[:2] for way in WRITERS])
def test_the_array_is_never_held_whole(tmp_path, name, write):
    mask = da.full((9000, 12_000), 7, dtype=np.uint8, chunks=2048)
    tracemalloc.start()
    write(str(tmp_path / name), Layer(mask, **CLASSES), open_image(mask))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mask.size / 2
    assert open_image(tmp_path / name).read(scale=0.01).tolist() == [[[7]] * 120] * 90
