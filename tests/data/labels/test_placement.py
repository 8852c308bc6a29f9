"""Georeferenced label rasters, compared with GDAL's warping of the whole file."""

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from rasterio.warp import calculate_default_transform, reproject

from pottics_dask.data import VOID, open_dataset
from pottics_dask.data.labels.windows import draw_windows, places_of
from pottics_dask.images import open_image, rasters, warping

UTM = "EPSG:32633"
TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
SHAPE = (24, 32)
OUTSIDE = 99


def write_raster(path, values, transform=TRANSFORM, crs=UTM, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], 1, crs, transform, values.dtype, **options
    ) as file:
        file.write(values, 1)


def write_tile(path, column=0):
    values = np.random.default_rng(column).integers(1, 256, SHAPE, np.uint8)
    write_raster(path, values, TRANSFORM @ rasterio.Affine.translation(column, 0))


def generate_classes(shape, block_size=4):
    blocks = np.random.default_rng(0).integers(0, 3, [-(-length // block_size) for length in shape], np.uint8)
    return np.kron(blocks, np.ones((block_size, block_size), np.uint8))[: shape[0], : shape[1]]


def warp_with_gdal(path):
    expected = np.full(SHAPE, OUTSIDE, np.uint8)
    with rasterio.open(path) as file:
        options = {"dst_transform": TRANSFORM, "dst_crs": UTM, "init_dest_nodata": False}
        reproject(rasterio.band(file, 1), expected, **options)
    return expected


def read_values(folder, **options):
    encoding, masks = folder.labels(read_as="classes", **options)
    return [np.where(mask == VOID, OUTSIDE, encoding.values[mask]) for mask in masks]


def get_mask_grid(name):
    if name == "geographic":
        bounds = rasterio.transform.array_bounds(*SHAPE, TRANSFORM @ rasterio.Affine.translation(5, 2))
        transform, width, height = calculate_default_transform(UTM, "EPSG:4326", *SHAPE[::-1], *bounds)
        return transform, "EPSG:4326", (height, width)
    change, shape = {
        "shifted": (rasterio.Affine.translation(3, -2), SHAPE),
        "finer": (rasterio.Affine.translation(-1.1, 2.1) @ rasterio.Affine.scale(1 / 3), (60, 90)),
        "coarser": (rasterio.Affine.scale(3), (8, 9)),
        "south-up": (rasterio.Affine.translation(0, 24) @ rasterio.Affine.scale(1, -1), SHAPE),
    }[name]
    return TRANSFORM @ change, UTM, shape


@pytest.mark.parametrize("grid_name", ["shifted", "finer", "coarser", "south-up", "geographic"])
def test_mask_matches_gdal_whole_and_by_window(folder, monkeypatch, grid_name):
    transform, crs, shape = get_mask_grid(grid_name)
    write_tile(folder.root / "images/a.tif")
    write_raster(folder.root / "masks/a.tif", generate_classes(shape, shape[0] // 3), transform, crs)
    expected = warp_with_gdal(folder.root / "masks/a.tif")
    assert_array_equal(read_values(folder), [expected])

    monkeypatch.setattr(rasters, "_LARGE", 1)
    monkeypatch.setattr(warping, "_MAX_SOURCE_PIXELS", 600)
    [sample] = open_dataset(folder.root)
    image = open_image(sample.image)
    windows = places_of(image, 10)
    for window, mask in zip(windows, draw_windows(sample.labels, image, windows), strict=True):
        values = np.array([OUTSIDE if label.value is None else label.value for label in mask.labels])
        assert_array_equal(values[mask.codes], expected[window.window])


def test_one_raster_labels_the_tiles_that_it_overlaps(folder):
    for index in range(4):
        write_tile(folder.root / f"images/tile{index}.tif", 32 * index)
    classes = generate_classes((24, 96))
    write_raster(folder.root / "masks/landcover.tif", classes)
    corrected = np.ones(SHAPE, np.uint8)
    write_raster(folder.root / "masks/tile1.tif", corrected, TRANSFORM @ rasterio.Affine.translation(32, 0))
    assert_array_equal(read_values(folder), [classes[:, :32], corrected, classes[:, 64:]])
    assert "tile3.tif: has no labels" in folder.remarks(read_as="classes")


def test_nodata_of_a_warped_mask_is_void(folder):
    write_tile(folder.root / "images/a.tif")
    classes = generate_classes(SHAPE).astype(np.float32)
    classes[:4] = -9999
    write_raster(
        folder.root / "masks/a.tif", classes, TRANSFORM @ rasterio.Affine.translation(4, 0), nodata=-9999
    )
    expected = np.full(SHAPE, OUTSIDE)
    expected[4:, 4:] = classes[4:, :-4]
    assert_array_equal(read_values(folder), [expected])


def test_object_mask_is_warped(folder):
    write_tile(folder.root / "images/a.tif")
    objects = np.zeros(SHAPE, np.uint32)
    objects[2:6, 2:6] = 70_000
    write_raster(folder.root / "masks/a.tif", objects, TRANSFORM @ rasterio.Affine.translation(3, 0))
    [mask] = folder.labels(read_as="objects")[1]
    assert (mask[:, :3] == VOID).all()
    assert_array_equal(mask[:, 3:], objects[:, :-3] > 0)


def test_mask_without_overlap_is_an_error(folder):
    write_tile(folder.root / "images/a.tif")
    write_raster(
        folder.root / "masks/a.tif", generate_classes(SHAPE), TRANSFORM @ rasterio.Affine.translation(32, 0)
    )
    assert "a.tif: does not overlap its image" in folder.errors()


def test_two_covering_rasters_are_an_error(folder):
    for index in range(2):
        write_tile(folder.root / f"images/tile{index}.tif", 32 * index)
    for name in ("corine", "worldcover"):
        write_raster(folder.root / f"masks/{name}.tif", generate_classes((24, 64)))
    assert "covered by 2 label rasters" in folder.errors()
