import csv
import io
import json

import numpy as np
import pytest
import rasterio.features
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage.measure import label, regionprops

from pottics_dask.data import VOID, Encoding, Label, encode_mask, open_dataset, read_labels
from pottics_dask.data.outputs import csv_lines
from pottics_dask.images import open_image
from pottics_dask.pipeline.measurements.object_table import object_rows
from pottics_dask.pipeline.measurements.polygons import geojson
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask

ENCODING = Encoding.of([Label(0, name="background"), Label(7, name="=cell"), Label(9, name='<b>"é",')])
CLASSES = np.zeros((20, 30), np.int16)
CLASSES[2:12, 3:13], CLASSES[5:9, 6:10], CLASSES[6:8, 7:9] = 1, 0, 2  # a ring, with an island in its hole
CLASSES[12, 13], CLASSES[15:, 22:] = 1, 2
PICTURE = np.random.default_rng(0).integers(1, 256, (20, 30, 3), np.uint8)


def predicted(image, classes=CLASSES):
    file = open_image(ENCODING.values[classes].astype(np.uint8), "ZYX"[-classes.ndim :])
    return PredictedMask(file, open_image(image), ENCODING)


def table(mask):
    return list(csv.DictReader(io.StringIO(b"".join(csv_lines(object_rows(mask, "-a"))).decode("utf-8-sig"))))


def write_map(path, epsg=32633):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, epsg)
    tags = [(33550, "d", 3, (2, 3, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (34735, "H", 12, keys)]
    tifffile.imwrite(path, PICTURE, extratags=tags)


@pytest.mark.parametrize(
    "labels",
    [
        [Label(0), Label(255)],
        [Label(3), Label(700)],
        [Label(colour=(at % 256, at // 256, 9)) for at in range(300)],
    ],
    ids=["palette", "16 bits", "colours"],
)
def test_every_kind_of_mask_reads_back_as_its_classes(labels, tmp_path):
    encoding, classes = Encoding.of(labels), np.array([[0, 1, VOID, len(labels) - 1]] * 5, np.int16)
    (tmp_path / "a.png").write_bytes(encode_mask(classes, encoding, nodata=True))
    file = open_image(tmp_path / "a.png")
    assert_array_equal(PredictedMask(file, file, encoding).classes(np.s_[:, :]), classes)


def test_a_stack_is_measured_by_plane_in_micrometres(tmp_path):
    stack = np.random.default_rng(0).integers(4096, size=(2, 2, 20, 30), dtype=np.uint16)
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "Channel": {"Name": ["dapi", "gfp"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata={"axes": "ZCYX", **sizes})
    classes = np.stack([CLASSES, CLASSES[::-1]])
    rows = table(predicted(tmp_path / "a.ome.tif", classes))
    assert [row["z"] + row["object"] for row in rows] == ["01", "02", "03", "11", "12", "13"]
    assert [(row["image"], row["class"], row["unit"]) for row in rows[:2]] == [
        ("'-a", "'=cell", "um"),
        ("'-a", '<b>"é",', "um"),
    ]
    expected = [
        [r.area, *np.add(r.centroid, (0.25, 0.125)), *np.multiply(r.bbox, (0.5, 0.25) * 2), *r.intensity_mean]
        for own, plane in zip(classes, stack, strict=True)
        for r in regionprops(label(own), plane.transpose(1, 2, 0), spacing=(0.5, 0.25))
    ]
    columns = "area", "y", "x", "top", "left", "bottom", "right", "mean_dapi", "mean_gfp"
    assert_allclose([[float(row[column]) for column in columns] for row in rows], expected)
    features = json.loads("".join(geojson(predicted(tmp_path / "a.ome.tif", classes))))["features"]
    assert [feature["geometry"]["plane"]["z"] for feature in features] == [0, 0, 0, 1, 1, 1]


def test_a_map_is_measured_in_metres_and_its_own_coordinates(tmp_path):
    write_map(tmp_path / "a.tif")
    row = table(predicted(tmp_path / "a.tif"))[1]
    assert [row[key] for key in ("unit", "x", "map_x", "map_y")] == ["m", "16", "500016", "3999979"]
    assert float(row["area"]) == pytest.approx(24 / 0.9996**2)  # UTM's scale at its central meridian


@pytest.mark.parametrize("kind", ["photo", "map", "map without a code"])
def test_polygons_open_as_a_dataset_with_the_same_labels(kind, tmp_path):
    if kind == "photo":
        Image.fromarray(PICTURE).save(tmp_path / "a.tif")
    else:
        write_map(tmp_path / "a.tif", 32633 if kind == "map" else 32767)
    (tmp_path / "a.geojson").write_text("".join(geojson(predicted(tmp_path / "a.tif"))))
    assert_array_equal(read_labels(open_dataset(tmp_path)[0], ENCODING), CLASSES)


def test_gdal_draws_the_polygons_on_the_maps_own_pixels(tmp_path):
    write_map(tmp_path / "a.tif")
    found = json.loads("".join(geojson(predicted(tmp_path / "a.tif"))))
    shapes = [(f["geometry"], ENCODING.names.index(f["properties"]["class"])) for f in found["features"]]
    with rasterio.open(tmp_path / "a.tif") as image:
        assert rasterio.CRS.from_user_input(found["crs"]["properties"]["name"]) == image.crs
        assert_array_equal(
            rasterio.features.rasterize(shapes, image.shape, transform=image.transform), CLASSES
        )
