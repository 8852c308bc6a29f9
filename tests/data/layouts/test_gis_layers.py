"""Shapefiles, GeoPackages and GeoJSON as GDAL writes them, compared with GDAL's own rasterisation."""

import json
import shutil
import struct
import zipfile

import fsspec
import numpy as np
import pyogrio.raw
import pytest
import rasterio
from numpy.testing import assert_array_equal
from rasterio.features import rasterize
from rasterio.warp import transform_geom

from pottics_dask.data import Encoding, Label, open_dataset
from pottics_dask.data.layouts.vector.classes import alias_class_codes
from pottics_dask.data.layouts.vector.wkb import decode_wkb
from pottics_dask.errors import InputError
from pottics_dask.images import open_image

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")

UTM = "EPSG:32633"
CUSTOM_UTM = "+proj=utm +zone=33 +ellps=intl +towgs84=-87,-98,-121 +units=m"
TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
SHAPE = (20, 30)


def write_scene(path, crs=UTM, transform=TRANSFORM):
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", *SHAPE[::-1], 1, crs, transform, "uint8") as file:
        file.write(np.random.default_rng(0).integers(1, 256, (1, *SHAPE), np.uint8))


def make_box(left, top, right, bottom):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return {"type": "Polygon", "coordinates": [[TRANSFORM @ corner for corner in corners]]}


def make_boxes(count):
    return [make_box(3 * index, 2, 3 * index + 2, 6) for index in range(count)]


def write_layer(path, geometries, crs=UTM, layer=None, **columns):
    """Write GeoJSON `geometries` with the driver that the suffix of `path` selects."""
    features = [{"type": "Feature", "properties": {}, "geometry": geometry} for geometry in geometries]
    document = json.dumps({"type": "FeatureCollection", "features": features})
    metadata, _, wkb, _ = pyogrio.raw.read(document.encode())
    arrays = [np.array(values, object if isinstance(values[0], str) else None) for values in columns.values()]
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"geometry_type": metadata["geometry_type"], "crs": crs, "layer": layer}
    pyogrio.raw.write(str(path), wkb, arrays, list(columns), **options)
    return path


def get_class_values(dataset):
    return dict(zip(dataset.table.names, dataset.table.values.tolist(), strict=True))


@pytest.mark.parametrize(
    ("suffix", "layer_crs", "image_crs"),
    [
        (".shp", UTM, UTM),
        (".shp", "EPSG:4326", UTM),
        (".shp", None, UTM),
        (".gpkg", "EPSG:3035", CUSTOM_UTM),
        (".gpkg", CUSTOM_UTM, UTM),
        (".gpkg", None, UTM),
        (".geojson", UTM, CUSTOM_UTM),
        (".geojson", "EPSG:25833+5783", "EPSG:32633+5773"),
    ],
)
def test_polygons_match_gdal_in_any_crs(folder, named, suffix, layer_crs, image_crs):
    transform = TRANSFORM @ rasterio.Affine.rotation(10)
    write_scene(folder.root / "scene.tif", image_crs, transform)
    parts = [
        make_box(1.2, 1.3, 14.4, 17.1)["coordinates"] + make_box(4.1, 4.2, 9.3, 9.4)["coordinates"][::-1],
        make_box(20.3, 6.1, 40.2, 12.4)["coordinates"],
    ]
    geometry = {"type": "MultiPolygon", "coordinates": parts}
    reprojected = transform_geom(image_crs, layer_crs or image_crs, geometry)
    write_layer(folder.root / f"training{suffix}", [reprojected], layer_crs, label=["forêt"])
    assert_array_equal(named()[0] == "forêt", rasterize([geometry], SHAPE, transform=transform))


def test_points_with_heights_label_their_pixels(folder, named):
    write_scene(folder.root / "scene.tif")
    positions = [(0, 0), (7.9, 3.1), (29.5, 19.5), (30, 5), (-1, 5)]
    points = [{"type": "Point", "coordinates": (*(TRANSFORM @ xy), 120.0)} for xy in positions]
    write_layer(folder.root / "plots.shp", points, label=["oak", "ash", "oak", "oak", "oak"])
    assert np.argwhere(named()[0] != "").tolist() == [[0, 0], [3, 7], [19, 29]]
    assert named()[0][3, 7] == "ash"
    assert "2 of 5 shapes are outside" in folder.remarks()


@pytest.mark.parametrize(
    "form", ["directory", "file", "zip", "zip in directory", "options", "bucket", "archive"]
)
def test_shapefile_is_found_in_each_location(folder, named, tmp_path, form):
    write_scene(folder.root / "scene.tif")
    directory = tmp_path / "elsewhere" if form in ("zip", "zip in directory", "options") else folder.root
    path = write_layer(directory / "training.shp", make_boxes(1), label=["pond"])
    if form.startswith("zip"):
        path = shutil.make_archive(folder.root / "training", "zip", tmp_path, "elsewhere")
    if form in ("file", "zip"):
        dataset = open_dataset(path)
    elif form == "options":
        dataset = open_dataset(images=folder.root / "*.tif", masks=path)
    elif form == "bucket":
        fsspec.filesystem("memory").put(str(folder.root), f"/{tmp_path.name}", recursive=True)
        dataset = open_dataset(f"memory://{tmp_path.name}/training.shp")
    elif form == "archive":
        dataset = open_dataset(shutil.make_archive(tmp_path / "all", "zip", folder.root))
    else:
        dataset = open_dataset(folder.root)
    assert dataset.layout == "Shapefile"
    assert_array_equal(named(dataset)[0] == "pond", rasterize(make_boxes(1), SHAPE, transform=TRANSFORM))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"label": ["wood", "lake", "wood"], "id": [5, 2, 5]}, {"lake": 2, "wood": 5}),
        ({"label": ["wood", "lake"], "lc_code": [5.0, 2.0]}, {"lake": 2, "wood": 5}),
        ({"label": ["wood", "lake"], "id": [50, 20]}, {"lake": 20, "wood": 50}),
        ({"crop": ["rye", "oat", "rye"], "nr": [9, 4, 9]}, {"oat": 4, "rye": 9}),
        ({"name": ["wood", "lake"], "class_id": [5, 2]}, {"lake": 2, "wood": 5}),
        ({"label": ["wood", "lake"], "code": [0, 1]}, {"wood": 0, "lake": 1, "background": 2}),
        # Row numbers, measurements, constants and inconsistent codes are not class codes.
        ({"label": ["wood", "lake"], "id": [1, 2], "area": [800, 30]}, {"lake": 1, "wood": 2}),
        ({"label": ["wood", "wood"], "year": [2020, 2020]}, {"wood": 1}),
        ({"label": ["wood", "lake", "wood"], "code": [5, 2, 6]}, {"lake": 1, "wood": 2}),
    ],
)
def test_class_values_are_the_codes_of_the_layer(folder, columns, expected):
    write_scene(folder.root / "scene.tif")
    write_layer(folder.root / "training.gpkg", make_boxes(len(next(iter(columns.values())))), **columns)
    assert get_class_values(open_dataset(folder.root)) == {"background": 0, **expected}


@pytest.mark.parametrize("headings", [("crop", "owner"), ("label", "category")])
def test_ambiguous_column_must_be_selected(folder, headings):
    write_scene(folder.root / "scene.tif")
    columns = dict(zip(headings, (["rye", "oat", "rye"], ["Ada", "Ada", "Bo"]), strict=True))
    write_layer(folder.root / "fields.shp", make_boxes(3), **columns)
    with pytest.raises(InputError, match=rf"\({'; '.join(headings)}\).*--class-column"):
        open_dataset(folder.root)
    assert open_dataset(folder.root, class_column=headings[1].upper()).table.names[1:] == ("Ada", "Bo")
    with pytest.raises(InputError, match=f"'soil'.*{headings[0]}"):
        open_dataset(folder.root, class_column="soil")


def test_geopackage_layer_must_be_selected(folder):
    write_scene(folder.root / "scene.tif")
    for name, box in zip(("lake", "wood", "parcels"), make_boxes(3), strict=True):
        write_layer(folder.root / "project.gpkg", [box], layer=name)
    with pytest.raises(InputError, match=r"lake; wood; parcels.*--layer"):
        open_dataset(folder.root)
    assert open_dataset(folder.root, layer="wood").table.names == ("background", "wood")
    assert open_dataset(folder.root, layer=["wood", "lake"]).table.names == ("background", "lake", "wood")
    with pytest.raises(InputError, match=r"no layer 'road'.*lake"):
        open_dataset(folder.root, layer=["wood", "road"])


def test_reference_points_beside_polygons_are_not_merged(folder):
    write_scene(folder.root / "scene.tif")
    write_layer(folder.root / "areas.shp", make_boxes(1), label=["wood"])
    write_layer(
        folder.root / "plots.shp", [{"type": "Point", "coordinates": TRANSFORM @ (9, 9)}], label=["oak"]
    )
    with pytest.raises(InputError, match=r"points \(plots\).*\(areas\)"):
        open_dataset(folder.root)
    assert open_dataset(folder.root, layer="areas").table.names == ("background", "wood")


def test_geojson_export_takes_precedence_over_its_shapefile(folder):
    write_scene(folder.root / "scene.tif")
    write_layer(folder.root / "old.shp", make_boxes(1), label=["wood"])
    write_layer(folder.root / "new.geojson", make_boxes(1), label=["lake"])
    assert open_dataset(folder.root).table.names == ("background", "lake")
    assert "old.shp" in folder.remarks()


def test_layer_options_are_refused_for_masks(folder, stripes):
    with pytest.raises(InputError, match="apply to vector labels"):
        open_dataset(folder.pairs(stripes(0, 1)).root, class_column="label")


@pytest.mark.parametrize(
    ("name", "keep_bytes", "cause"),
    [
        ("a.dbf", None, "a.dbf is missing"),
        ("a.shx", None, "a.shx is missing"),
        ("a.shp", 0, "not valid Shapefile"),
        ("a.shp", 300, "not valid Shapefile"),
        ("a.dbf", 150, "not valid Shapefile"),
        ("a.dbf", 10, "not valid Shapefile"),
        ("a.prj", 30, "not valid Shapefile"),
        ("a.prj", 2, "not valid Shapefile"),
        ("a.gpkg", 5000, "not valid GeoPackage"),
    ],
)
def test_damaged_files_are_errors(folder, name, keep_bytes, cause):
    write_scene(folder.root / "scene.tif")
    write_layer(folder.root / ("a.gpkg" if name == "a.gpkg" else "a.shp"), make_boxes(3), label=["wood"] * 3)
    path = folder.root / name
    path.unlink() if keep_bytes is None else path.write_bytes(path.read_bytes()[:keep_bytes])
    assert cause in folder.errors()


@pytest.mark.parametrize(
    ("crs", "coordinates", "cause"),
    [
        (UTM, [[0, 0], [1, 0], [1, 1]], "malformed"),
        ("EPSG:0", make_box(0, 0, 4, 4)["coordinates"], "'EPSG:0' is unknown"),
    ],
)
def test_geojson_that_gdal_would_misread_is_an_error(folder, crs, coordinates, cause):
    write_scene(folder.root / "scene.tif")
    geometries = [make_box(5, 5, 9, 9), {"type": "Polygon", "coordinates": coordinates}]
    features = [{"type": "Feature", "properties": {}, "geometry": geometry} for geometry in geometries]
    crs_member = {"type": "name", "properties": {"name": crs}}
    folder.write(
        "a.geojson", json.dumps({"type": "FeatureCollection", "crs": crs_member, "features": features})
    )
    assert cause in folder.errors()


def test_band_files_beside_a_zipped_layer_are_joined(folder, tmp_path):
    for band in ("B2", "B3"):
        write_scene(folder.root / f"scene_{band}.tif")
    write_layer(tmp_path / "layer/training.shp", make_boxes(1), label=["pond"])
    path = shutil.make_archive(folder.root / "training", "zip", tmp_path / "layer")
    [sample] = open_dataset(path, join="scene_{band}.tif")
    assert open_image(sample.image).channel_names == ("B2", "B3")
    assert sample.labels is not None


def test_unrelated_zip_is_not_a_layer(folder):
    write_scene(folder.root / "scene.tif")
    with zipfile.ZipFile(folder.root / "notes.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    with pytest.raises(InputError, match="no labelled dataset found"):
        open_dataset(folder.root)


@pytest.mark.parametrize(
    ("model_names", "columns", "expected"),
    [
        (("lake", "wood"), {"class_id": [5, 2]}, {"2": 0, "5": 1}),
        (("2", "5"), {"label": ["wood", "lake"], "code": [5, 2]}, {"lake": 0, "wood": 1}),
        (("lake", "wood"), {"label": ["town", "lake"], "code": [5, 2]}, {"lake": 0, "town": None}),
    ],
)
def test_codes_match_classes_only_where_a_name_is_absent(folder, model_names, columns, expected):
    write_scene(folder.root / "scene.tif")
    dataset = open_dataset(write_layer(folder.root / "plots.shp", make_boxes(2), **columns))
    model = Encoding.of(Label(value, name=name) for value, name in zip((2, 5), model_names, strict=True))
    indices = alias_class_codes(model, dataset).lookup([Label(name=name) for name in expected])
    assert indices == list(expected.values())


def test_big_endian_wkb_is_decoded():
    line = b"\0" + struct.pack(">2I4d", 2, 2, 1, 2, 3, 4)
    geometry = decode_wkb(b"\1" + struct.pack("<2I", 7, 1) + line)
    assert geometry["geometries"][0]["coordinates"].tolist() == [[1, 2], [3, 4]]
