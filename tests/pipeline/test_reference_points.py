"""From a scene and a Shapefile to a map and its accuracy assessment."""

import json
import struct
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import rasterio
from numpy.testing import assert_array_equal

from pottics_dask import Segmenter
from pottics_dask.data import open_dataset
from pottics_dask.images import rasters

CRS = "EPSG:32633"
TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
SIZE = 64
NAMES = {2: "water", 5: "forest <&>"}
TRAINING_BOXES = [(5, 4, 20, 20, 36), (2, 40, 20, 56, 36)]  # the code, left, top, right and bottom
NODATA_ROWS = 4


def write_scene(path, left=0, right=SIZE):
    values = np.random.default_rng(0).integers(20, 60, (3, SIZE, SIZE), np.uint8)
    values[:, :, SIZE // 2 :] += 150
    values[:, :NODATA_ROWS] = 0
    transform = TRANSFORM @ rasterio.Affine.translation(left, 0)
    with rasterio.open(path, "w", "GTiff", right - left, SIZE, 3, CRS, transform, "uint8", nodata=0) as file:
        file.write(values[..., left:right])
    return path


def write_layer(path, geometry_type, geometries, codes):
    columns = [np.array([NAMES[code] for code in codes], object), np.int32(codes)]
    options = {"geometry_type": geometry_type, "crs": CRS}
    pyogrio.raw.write(str(path), np.array(geometries, object), columns, ["label", "code"], **options)
    return path


def write_points(path, points):
    """`points` are (code, column, row)."""
    geometries = [struct.pack("<BI2d", 1, 1, *(TRANSFORM @ (x + 0.5, y + 0.5))) for _, x, y in points]
    return write_layer(path, "Point", geometries, [code for code, *_ in points])


def encode_box(left, top, right, bottom):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return struct.pack("<B3I10d", 1, 3, 1, 5, *(value for xy in corners for value in TRANSFORM @ xy))


@pytest.fixture(scope="module")
def scene_path(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene") / "scene.tif")


@pytest.fixture(scope="module")
def segmenter(scene_path, quick):
    boxes, codes = [encode_box(*box[1:]) for box in TRAINING_BOXES], [box[0] for box in TRAINING_BOXES]
    layer_path = write_layer(scene_path.with_name("training.shp"), "Polygon", boxes, codes)
    directory = scene_path.parent
    trained = Segmenter(store=directory / "store", workers=0, **quick)
    trained.fit(open_dataset(layer_path, ignore="background")).save(directory / "model")
    return Segmenter.load(directory / "model", store=directory / "store", workers=0, verbose=False)


@pytest.fixture
def points():
    """Random points with random classes, two more in one pixel, and one outside the scene."""
    rng = np.random.default_rng(1)
    random_points = np.column_stack([rng.choice(list(NAMES), 80), rng.integers(0, SIZE, (80, 2))]).tolist()
    return [*random_points, [5, 9, 50], [2, 9, 50], [5, 70, 9]]


def list_valid_points(points):
    return [(code, x, y) for code, x, y in points if x < SIZE and y >= NODATA_ROWS]


def test_assessment_counts_each_point_of_the_written_map(segmenter, scene_path, points, tmp_path):
    dataset = open_dataset(images=scene_path, masks=write_points(tmp_path / "plots.gpkg", points))
    result = segmenter.evaluate(dataset, report=tmp_path / "report.html")
    segmenter.write_masks(scene_path, tmp_path / "maps")
    with rasterio.open(tmp_path / "maps/scene.tif") as file:
        class_map = file.read(1)
    valid_points, expected = list_valid_points(points), np.zeros((2, 2), int)
    for code, x, y in valid_points:
        expected[list(NAMES).index(code), list(NAMES).index(class_map[y, x])] += 1

    assessment = result.assessments["pottics"]
    assert_array_equal(assessment.confusion[:, :2], expected)
    assert assessment.excluded_points == len(points) - 1 - len(valid_points)
    assert assessment.training_points == sum(
        left <= x < right and top <= y < bottom
        for _, x, y in valid_points
        for _, left, top, right, bottom in TRAINING_BOXES
    )
    assert result.trained_on == ()
    record = json.loads(json.dumps(result.to_json()))["methods"]["pottics"]["accuracy_assessment"]
    assert record["overall_accuracy"]["value"] == np.trace(expected) / len(valid_points)
    page = (tmp_path / "report.html").read_text()
    for text in (str(assessment.classes[0].users_accuracy), assessment.estimator, assessment.sampling):
        assert text in str(result) and text in page
    assert NAMES[5] not in page


def test_training_labels_are_reported_as_trained_on(segmenter, scene_path, tmp_path):
    path = write_points(tmp_path / "plots.shp", [(5, 4, 20), (2, 55, 35), (2, 56, 35)])
    result = segmenter.evaluate(open_dataset(images=scene_path, masks=path))
    assert result.trained_on == ("scene",)
    assert result.assessments["pottics"].training_points == 2
    result = segmenter.evaluate(open_dataset(scene_path.with_name("training.shp"), ignore="background"))
    assert result.trained_on == ("scene",)
    assert not result.assessments


def test_scene_of_a_model_without_recorded_pixels_counts_as_trained_on(
    segmenter, scene_path, points, tmp_path
):
    older = Segmenter(**segmenter.get_params())
    older.model_ = replace(segmenter.model_, learned=replace(segmenter.model_.learned, labelled_runs=None))
    dataset = open_dataset(images=scene_path, masks=write_points(tmp_path / "plots.shp", points))
    assert older.evaluate(dataset).trained_on == ("scene",)


def test_point_in_overlapping_tiles_counts_once(segmenter, points, tmp_path):
    write_scene(tmp_path / "west.tif", 0, 48)
    write_scene(tmp_path / "east.tif", 16, SIZE)
    result = segmenter.evaluate(write_points(tmp_path / "plots.shp", points))
    assert result.assessments["pottics"].points == len(list_valid_points(points))


def test_windows_of_a_large_scene_give_the_same_assessment(
    segmenter, scene_path, points, tmp_path, monkeypatch
):
    dataset = open_dataset(images=scene_path, masks=write_points(tmp_path / "plots.shp", points))
    expected = segmenter.evaluate(dataset).assessments["pottics"]
    monkeypatch.setattr(rasters, "_LARGE", 32 * 32)
    monkeypatch.setattr(rasters, "_SIDES", (32,))
    result = segmenter.evaluate(dataset)
    assert len(result.windows) == 4
    assert_array_equal(result.assessments["pottics"].confusion, expected.confusion)
