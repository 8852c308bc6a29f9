import json

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from rasterio.features import rasterize
from rasterio.warp import transform_geom

from pottics_dask.data import open_dataset
from pottics_dask.errors import InputError

TUMOUR, CELL, HOLE = ("Tumor", 2, 1, 15, 10), ("Immune: CD8", 3, 2, 5, 4), ("background", 8, 4, 11, 7)
EAST, NORTH = 500_000, 5_000_000


def ring(box, place=lambda x, y: [x, y]):
    _, left, top, right, bottom = box
    return [place(*p) for p in ((left, top), (right, top), (right, bottom), (left, bottom), (left, top))]


def feature(coordinates, kind="Polygon", **properties):
    return {
        "type": "Feature",
        "geometry": {"type": kind, "coordinates": coordinates},
        "properties": properties,
    }


def drawn(box, *holes):
    named = {"classification": {"names": box[0].split(": "), "color": [1, 2, 3]}} if box[0] else {}
    return feature([ring(b) for b in (box, *holes)], objectType="annotation", **named)


def layer(*features, crs=None):
    stated = {"crs": {"type": "name", "properties": {"name": f"urn:ogc:def:crs:{crs}"}}} if crs else {}
    return json.dumps({"type": "FeatureCollection", **stated, "features": features})


def utm(x, y):
    return [EAST + 10 * x, NORTH - 10 * y]


def geotiff(folder, name, column=0):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, *utm(column, 0), 0)),
        (34735, "H", 12, keys),
    ]
    return folder.photo(name, extratags=tags)


@pytest.mark.parametrize("name", ["a.geojson", "a.png.geojson", "annotations/a.json", "a_labels.geojson"])
@pytest.mark.parametrize("write", [layer, lambda *features: json.dumps(features)])
def test_qupath(folder, named, painted, name, write):
    folder.photo("a.png")
    folder.photo("b.png")
    detected = feature([ring(("", 12, 2, 14, 4))], objectType="cell")
    folder.write(name, write(drawn(CELL), drawn(TUMOUR, HOLE), detected))
    assert_array_equal(named(), [painted(TUMOUR, CELL, HOLE)])


@pytest.mark.parametrize("region", ["Region*", ""])
def test_only_a_framed_part_is_labelled(folder, named, painted, region):
    folder.photo("a.png")
    folder.write("a.geojson", layer(drawn(CELL), drawn((region, 1, 1, 9, 9))))
    assert_array_equal(named(), [painted(("background", 1, 1, 9, 9), CELL, rest="")])


def test_samples_leave_the_rest_unlabelled(folder, named, painted):
    folder.photo("a.png")
    folder.write("a.geojson", layer(drawn(CELL), drawn(HOLE)))
    assert_array_equal(named(), [painted(CELL, HOLE, rest="")])
    road = feature([[1.5, 8.5], [9.5, 8.5]], "LineString", classification={"name": "road"})
    folder.write("a.geojson", layer(drawn(CELL), road, feature([0.5, 0.5], "Point", classification="road")))
    assert_array_equal(named(), [painted(CELL, ("road", 1, 8, 10, 9), ("road", 0, 0, 1, 1), rest="")])
    assert "only lines or points" in folder.remarks()


def test_samples_inside_larger_areas_get_a_question(folder):
    from scipy.ndimage import gaussian_filter

    scene = np.repeat([60.0, 180.0], 48) + gaussian_filter(
        np.random.default_rng(0).normal(0, 20, (96, 96)), 1
    )
    folder.write("a.png", scene.astype(np.uint8))
    folder.write("a.geojson", layer(drawn(("dark", 14, 20, 32, 60)), drawn(("light", 62, 20, 80, 60))))
    assert "pass --ignore background" in folder.errors()
    assert folder.labels(ignore="background")[0].names == ("dark", "light")
    assert folder.labels(read_as="classes")[0].names == ("background", "dark", "light")
    folder.write("a.geojson", layer(drawn(("light", 48, 0, 96, 96))))
    assert not folder.errors()


def test_a_layer_for_each_class_and_none_for_a_missing_image(folder, named, painted):
    geotiff(folder, "set/scene.tif")
    for box in (("scene_wood", 0, 0, 9, 9), ("scene_pond", 2, 2, 4, 4)):
        folder.write(f"set/{box[0]}.geojson", layer(feature([ring(box, utm)])))
    assert_array_equal(named(), [painted(("scene_wood", 0, 0, 9, 9), ("scene_pond", 2, 2, 4, 4))])
    folder.write("set/scene_b.geojson", layer(drawn(CELL)))
    assert "scene_b.geojson: belongs to no image" in folder.errors()


@pytest.mark.parametrize("crs", ["EPSG::32633", None])
def test_one_layer_labels_the_maps_that_it_touches(folder, named, painted, crs):
    for at, name in enumerate("abc"):
        geotiff(folder, f"{name}.tif", 18 * at)
    field = feature([[ring(("", 10, 2, 22, 5), utm)]], "MultiPolygon", fid=1, Class="field")
    folder.write("training.geojson", layer(field, crs=crs))
    assert_array_equal(named(), [painted(("field", 10, 2, 18, 5)), painted(("field", 0, 2, 4, 5))])
    assert "c.tif: has no labels" in folder.remarks()


@pytest.mark.parametrize("crs", ["EPSG::32633", "OGC:1.3:CRS84", None, "EPSG::3857"])
def test_pixels_equal_gdal(folder, named, crs):
    transform = rasterio.Affine(10, 2, EAST, 1, -10, NORTH)
    folder.root.mkdir()
    with rasterio.open(
        folder.root / "a.tif", "w", "GTiff", 60, 40, 1, "EPSG:32633", transform, "uint8"
    ) as file:
        file.write(np.zeros((1, 40, 60), np.uint8))
    rings = [
        [utm(*p) for p in points[[*range(7), 0]]]
        for points in np.random.default_rng(0).uniform(-9, 66, (2, 7, 2))
    ]
    geometry = {"type": "Polygon", "coordinates": rings}
    moved = transform_geom(
        "EPSG:32633", "EPSG:" + crs[6:] if crs and "EPSG" in crs else "EPSG:4326", geometry
    )
    folder.write("a.geojson", layer(feature(moved["coordinates"], label="x"), crs=crs))
    assert_array_equal(named()[0] == "x", rasterize([geometry], (40, 60), transform=transform))


@pytest.mark.parametrize(
    ("properties", "classes"),
    [
        (
            [{"id": 1, "crop": "rye"}, {"id": 2, "crop": "oat"}, {"id": 3, "crop": "rye"}],
            {1: "oat", 2: "rye"},
        ),
        ([{"id": 7}, {"id": 4}, {"id": 7}], {4: "4", 7: "7"}),
        ([{"id": None, "area": 1.5}] * 3, {1: "fields"}),
        ([{"name": "x", "CLASS_ID": 3.0}] * 3, {3: "3"}),
    ],
)
def test_the_class_column(folder, properties, classes):
    geotiff(folder, "a.tif")
    features = [
        feature([ring(("", 2 * at, 0, 2 * at + 2, 3), utm)], **own) for at, own in enumerate(properties)
    ]
    encoding, _ = folder.labels(open_dataset(folder.write("fields.geojson", layer(*features))))
    assert dict(zip(encoding.values, encoding.names, strict=True)) == {0: "background", **classes}


def test_numbers_are_named_by_a_table_and_qgis_counts_plain_rows_downwards(folder, named, painted):
    folder.photo("a.png")
    folder.write("a.geojson", layer(feature([ring(TUMOUR, lambda x, y: [x, -y])], label=5), crs="EPSG::3857"))
    folder.write("classes.csv", "name,value\nTumor,5")
    assert_array_equal(named(), [painted(TUMOUR)])


def test_an_unclear_column_is_asked_for(folder):
    geotiff(folder, "a.tif")
    folder.write("a.geojson", layer(*[feature([ring(CELL, utm)], crop=c, owner=c) for c in "aab"]))
    with pytest.raises(InputError, match=r"which column holds the class \(crop; owner\)"):
        open_dataset(folder.root)


def test_refusals_name_the_cause(folder):
    for name in "ab":
        geotiff(folder, f"{name}.tif")
    folder.photo("c.png")
    folder.write("a.geojson", layer(feature([ring(CELL)]), crs="OGC:1.3:CRS84"))
    folder.write("b.geojson", layer(feature([ring(CELL)]), crs="EPSG::32633"))
    folder.write("c.geojson", layer(feature([ring(CELL, utm)]), crs="EPSG::32633"))
    folder.write("d.geojson", layer(drawn(CELL)))
    errors = folder.errors()
    for cause in (
        "shapes are in WGS 84 (CRS84), and the image is in WGS 84 / UTM zone 33N",
        "b.geojson: no shape lies",
        "no map coordinates",
        "belongs to no image",
    ):
        assert cause in errors
