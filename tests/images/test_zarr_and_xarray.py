"""Zarr groups with several images, and arrays that xarray wrote or holds."""

import numpy as np
import pyproj
import pytest
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from pottics_dask import Segmenter
from pottics_dask.errors import InputError
from pottics_dask.images.opening import list_image_names, list_images, open_image

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:variable .* multiple fill")
PLANES = np.random.default_rng(0).integers(1, 200, (3, 12, 17), np.uint8)
SIGNAL = np.where(PLANES[0] < 30, np.nan, PLANES[0] / 4)


def write_ngff(group, values, **transforms):
    group.create_array("0", data=values)
    changes = [{"type": name, name: numbers} for name, numbers in transforms.items()]
    datasets = [{"path": "0", "coordinateTransformations": changes}]
    group.attrs["multiscales"] = [{"axes": [{"name": "y"}, {"name": "x"}], "datasets": datasets}]


def test_fields_of_a_plate_are_images(tmp_path):
    path, fields = tmp_path / "a.zarr", {"A/1": ["0", "1"], "A/10": ["0"]}
    plate = zarr.open_group(
        path, zarr_format=2, attributes={"plate": {"wells": [{"path": w} for w in fields]}}
    )
    planes = iter(PLANES)
    for well, names in fields.items():
        group = plate.create_group(well, attributes={"well": {"images": [{"path": name} for name in names]}})
        for name in names:
            write_ngff(group.create_group(name), next(planes))
    assert list_image_names(path) == ("A_1_0", "A_1_1", "A_10_0")
    assert [entry.path for entry in list_images(path)] == ["A/1/0", "A/1/1", "A/10/0"]
    assert_array_equal(
        [open_image(path, image_name=n).read()[..., 0] for n in list_image_names(path)], PLANES
    )


def test_series_of_bioformats2raw_are_images_in_numeric_order(tmp_path):
    root = zarr.open_group(tmp_path / "a.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    root.create_group("OME")
    for name, plane in zip(("0", "2", "10"), PLANES, strict=True):
        write_ngff(root.create_group(name), plane, scale=[0.5, 0.25], translation=[100, 250])
    assert list_image_names(tmp_path / "a.zarr") == ("0", "2", "10")
    image = open_image(tmp_path / "a.zarr", image_name="10")
    assert_array_equal(image.read()[..., 0], PLANES[2])
    assert (image.pixel_size, image.unitless_transform) == (None, {"Y": (0.5, 100), "X": (0.25, 250)})


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"_FillValue": -9999.0},
        {"_FillValue": None, "missing_value": -1.0},
        {"_FillValue": 0, "dtype": "int16", "scale_factor": 0.25, "add_offset": -10.0},
        {"_FillValue": -1, "dtype": "int8", "_Unsigned": "true", "scale_factor": 0.25},
    ],
)
def test_values_are_decoded_as_xarray_decodes_them(tmp_path, zarr_format, encoding):
    path, dataset = tmp_path / "a.zarr", xarray.Dataset({"signal": (("y", "x"), SIGNAL)})
    dataset.signal.encoding = encoding
    dataset.to_zarr(path, zarr_format=zarr_format)
    expected, stored = xarray.open_zarr(path).signal.values, xarray.open_zarr(path, mask_and_scale=False)
    for source in (path, path / "signal", zarr.open_array(path / "signal"), stored, stored.signal.compute()):
        values, valid = open_image(source).pixels()
        assert_array_equal(valid, ~np.isnan(expected))
        assert_allclose(values[valid, 0], expected[valid])


def test_every_missing_value_is_nodata():
    attributes = {"_FillValue": PLANES[0, 0, 0], "missing_value": PLANES[0, 0, 1:3]}
    array = xarray.DataArray(PLANES[0], dims=("y", "x"), attrs=attributes)
    expected = xarray.decode_cf(array.to_dataset(name="a")).a.notnull()
    assert_array_equal(open_image(array).pixels().valid, expected)


def test_variables_are_images_with_their_coordinates(tmp_path):
    coordinates = {
        "band": np.array(["red", "green", "nir"], object),
        "y": 5_000_015.0 - 30 * np.arange(12),
        "x": 300_015.0 + 30 * np.arange(17),
        "latitude": (("y", "x"), SIGNAL),
        "utm": ((), 0, {"crs_wkt": pyproj.CRS(32633).to_wkt()}),
    }
    variables = {"bands": (("band", "y", "x"), PLANES, {"grid_mapping": "utm"}), "dem": (("y", "x"), SIGNAL)}
    dataset = xarray.Dataset(variables, coordinates, {"title": "scene"})
    dataset.to_zarr(path := tmp_path / "a.zarr")
    for source in (path, dataset):
        assert list_image_names(source) == ("bands", "dem")
        image = open_image(source, image_name="bands")
        assert_array_equal(image.read(), PLANES.transpose(1, 2, 0))
        assert (image.channel_names, image.attributes["title"]) == (("red", "green", "nir"), "scene")
        with pytest.raises(InputError, match="bands, dem"):
            open_image(source)
    georeference = open_image(path / "bands").georeference
    assert (georeference.epsg, georeference.transform) == (32633, (30, 0, 300_000, 0, -30, 5_000_030))
    assert open_image(path / "dem").unitless_transform == {"Y": (-30, 5_000_015), "X": (30, 300_015)}


@pytest.mark.parametrize("is_chunked", [False, True])
def test_prediction_of_an_xarray_is_decoded_and_keeps_attributes(model_file, scenes, is_chunked):
    model, rgb = (
        Segmenter.load(model_file),
        open_image(min(scenes.rglob("images/**/*.png"))).read().astype(np.float32),
    )
    stored = ((rgb + 100) * 2).astype(np.int16)
    stored[:10], stored[10:20], rgb[:20] = -1, -2, np.nan
    attributes = {
        "scale_factor": 0.5,
        "add_offset": -100,
        "_FillValue": -1,
        "missing_value": -2,
        "crs": "EPSG:4326",
    }
    array = xarray.DataArray(stored, {"x": np.arange(rgb.shape[1]) * 2}, ("y", "x", "band"), attrs=attributes)
    mask = model.predict((array.chunk(40) if is_chunked else array).to_dataset(name="scene"))
    assert_array_equal(mask, model.predict(rgb))
    assert_array_equal(mask.x, array.x)
    assert mask.attrs == {"crs": "EPSG:4326", "nodata": model.nodata_}
