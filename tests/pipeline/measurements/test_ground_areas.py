"""Areas and lengths on maps, with pyproj.Geod as the oracle."""

import json
from dataclasses import replace

import numpy as np
import pyproj
import pytest
from numpy.testing import assert_allclose

from pottics_dask.data import Encoding, Label
from pottics_dask.images import Georeference, open_image
from pottics_dask.images.decoding import Decoding
from pottics_dask.measuring import connected_objects, measure
from pottics_dask.measuring.ground import GroundGrid
from pottics_dask.pipeline.measurements.areas import get_physical_rows, measure_areas
from pottics_dask.pipeline.measurements.object_table import object_rows
from pottics_dask.pipeline.measurements.polygons import geojson
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask

ENCODING = Encoding.of([Label(0, name="background"), Label(1, name="disc")])
SIZE, RADIUS = 64, 20
CENTRE_ROW, CENTRE_COLUMN = 24, 36
DISC = (np.hypot(*(np.mgrid[:SIZE, :SIZE] + 0.5 - [[[CENTRE_ROW]], [[CENTRE_COLUMN]]])) < RADIUS).astype("u1")
CUSTOM_UTM = "+proj=utm +zone=33 +ellps=intl +towgs84=-87,-98,-121 +units=m"
GRIDS = {
    "UTM": ("EPSG:32633", (30, 0, 200_000, 0, -30, 5e6)),
    "drone": ("EPSG:32633", (0.1, 0, 200_000, 0, -0.1, 5e6)),
    "feet with heights": ("EPSG:2263+6360", (3, 0, 1e6, 0, -3, 2e5)),
    "degrees": ("EPSG:4326", (0.15, 0, 10, 0, -0.15, 60)),
    "antimeridian": ("EPSG:4326", (0.01, 0, 179.7, 0, -0.01, -40)),
    "grads": ("EPSG:4807", (0.01, 0, 1, 0, -0.01, 52)),
    "Web Mercator": ("EPSG:3857", (2000, 0, 1e6, 0, -2000, 8.4e6)),
    "rotated": ("EPSG:3857", (80, 60, 1e6, 60, -80, 8.4e6)),
    "pole": ("EPSG:3031", (1000, 0, -32_000, 0, -1000, 32_000)),
    "sheared sinusoidal": ("ESRI:54008", (500, 0, 4e6, 0, -500, 5e6)),
    "custom datum": (CUSTOM_UTM, (30, 0, 200_000, 0, -30, 5e6)),
}


def create_mask(crs, transform, **fields):
    georeference = Georeference(crs and pyproj.CRS(crs).to_wkt(), transform)
    spacing = dict(zip("YX", georeference.pixel_size or (), strict=False))
    image = replace(open_image(DISC * np.uint16(2000)), georeference=georeference, spacing=spacing, **fields)
    return PredictedMask(open_image(DISC), image, ENCODING)


def measure_with_geod(crs, transform, columns, rows):
    """Return the area and perimeter of a polygon whose vertices are in pixels."""
    crs = pyproj.CRS(crs).to_2d()
    crs = crs.source_crs if crs.is_bound else crs
    points = np.reshape(transform, (2, 3)) @ [columns, rows, np.ones(len(rows))]
    angles = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform(*points)
    degrees = np.degrees(np.multiply(angles, crs.geodetic_crs.axis_info[0].unit_conversion_factor))
    area, perimeter = crs.get_geod().polygon_area_perimeter(*degrees)
    return abs(area), perimeter


def measure_pixel_outline(crs, transform, is_inside):
    """Return the area of a region with one run in each row, from an outline through every pixel corner."""
    rows = np.flatnonzero(is_inside.any(axis=1))
    lefts = [(is_inside[row].argmax(), row + edge) for row in rows for edge in (0, 1)]
    rights = [(SIZE - is_inside[row, ::-1].argmax(), row + edge) for row in rows for edge in (0, 1)]
    corners = np.array(lefts + rights[::-1] + lefts[:1], float)
    vertices = np.linspace(corners[:-1], corners[1:], SIZE, endpoint=False, axis=1).reshape(-1, 2)
    return measure_with_geod(crs, transform, *vertices.T)[0]


def read_object(mask):
    names, row = object_rows(mask, "scene")
    return dict(zip(names, row, strict=True))


@pytest.mark.parametrize(("crs", "transform"), GRIDS.values(), ids=GRIDS)
def test_areas_and_lengths_are_those_on_the_ground(crs, transform):
    mask = create_mask(crs, transform)
    disc_area = measure_pixel_outline(crs, transform, DISC > 0)
    total_area = measure_pixel_outline(crs, transform, DISC >= 0)
    [[plane, unit, *class_areas]] = get_physical_rows(measure_areas(mask))
    assert (plane, unit) == (0, "m2")
    assert_allclose(class_areas, [total_area - disc_area, disc_area], rtol=1e-4)

    row, [feature] = read_object(mask), json.loads("".join(geojson(mask)))["features"]
    assert_allclose([row["area"], feature["properties"]["area_m2"]], disc_area, rtol=1e-4)
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    circle = CENTRE_COLUMN + RADIUS * np.cos(angles), CENTRE_ROW + RADIUS * np.sin(angles)
    tolerance = 0.035 if crs == "ESRI:54008" else 0.02  # shear spaces the four Crofton directions unevenly
    assert_allclose(row["perimeter"], measure_with_geod(crs, transform, *circle)[1], rtol=tolerance)
    diameter = [CENTRE_COLUMN - RADIUS, CENTRE_COLUMN + RADIUS], [CENTRE_ROW] * 2
    assert_allclose(
        row["right"] - row["left"], measure_with_geod(crs, transform, *diameter)[1] / 2, rtol=0.011
    )


def test_a_global_raster_has_the_area_of_the_ellipsoid():
    georeference = Georeference(pyproj.CRS(4326).to_wkt(), (1, 0, -180, 0, -1, 90))
    areas = GroundGrid(georeference, (180, 360)).compute_areas(np.s_[0:180, 0:360])
    assert_allclose(areas.sum(), 510_065_621.7e6, rtol=1e-4)


def test_ground_measurements_do_not_depend_on_the_window_size():
    crs, transform = GRIDS["Web Mercator"]
    ground = GroundGrid(Georeference(pyproj.CRS(crs).to_wkt(), transform), DISC.shape)
    read = DISC.astype(np.int16).__getitem__
    small, large = (
        measure(connected_objects(read, DISC.shape, skipped=[0], side=side), read, ground=ground)
        for side in (7, SIZE)
    )
    assert_allclose([small.areas, small.perimeters], [large.areas, large.perimeters], rtol=1e-9)


@pytest.mark.parametrize(
    ("crs", "unit", "pixel_area"),
    [('LOCAL_CS["mine",UNIT["foot",0.3048]]', "m2", 0.6096**2), (None, "px", 1)],
)
def test_a_grid_without_an_ellipsoid_has_its_nominal_area(crs, unit, pixel_area):
    [row] = get_physical_rows(measure_areas(create_mask(crs, (2, 0, 100, 0, -2, 100))))
    assert row[1:] == [unit, *(pytest.approx((value == DISC).sum() * pixel_area) for value in (0, 1))]


def test_polygons_name_a_crs_without_a_code_by_its_wkt():
    layer = json.loads("".join(geojson(create_mask(*GRIDS["custom datum"]))))
    assert pyproj.CRS(layer["crs"]["properties"]["name"]) == pyproj.CRS(CUSTOM_UTM)


def test_object_means_are_decoded():
    mask = create_mask(*GRIDS["UTM"], decoding=Decoding.from_coefficients(1e-4, -0.1))
    assert read_object(mask)["mean_1"] == pytest.approx(0.1)
