"""Pixel sizes, empty planes, palettes, interpolation, volumes and nodata are read right or asked about."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

from pottics_dask.data import Dataset, open_dataset
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Workers
from pottics_dask.pipeline.checking import check

CLASS_COLOURS = np.array([(100, 100, 100), (160, 130, 70), (60, 160, 60)])
VOC_PALETTE = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)])
CUSTOM_PALETTE = np.array([(0, 0, 0), (250, 20, 20), (20, 20, 250)])
SWAP = np.array([0, 2, 1], np.uint8)


def draw_discs(seed, values=(1, 2, 1, 2), size=64):
    rng, (y, x) = np.random.default_rng(seed), np.indices((size, size)) * 64 / size
    mask = np.zeros((size, size), np.uint8)
    for centre, value in zip([(16, 16), (16, 48), (48, 48), (48, 16)], values, strict=True):
        centre_y, centre_x = centre + rng.uniform(-3, 3, 2)
        mask[np.hypot(y - centre_y, x - centre_x) < rng.uniform(7, 11)] = value
    return mask


def render_image(mask, seed=0):
    return (CLASS_COLOURS[mask] + np.random.default_rng(seed).integers(-20, 21, (*mask.shape, 3))).astype(
        "u1"
    )


def run_check(dataset, model=None):
    return check(dataset, 640, Workers(Progress(False)), model, None if model else "")[0]


def get_error_kinds(report):
    return [error.kind for error in report.errors]


def write_calibrated(directory, *micrometres):
    for index, size in enumerate(micrometres):
        mask = draw_discs(index)
        tags = {"resolution": (1e4 / size,) * 2, "resolutionunit": "CENTIMETER"} if size else {}
        directory.write(f"images/{index}.tif", render_image(mask), **tags)
        directory.write(f"masks/{index}.png", mask)


@pytest.mark.parametrize("outlier", [127, 0.002])
def test_an_outlying_pixel_size_is_refused_by_name(folder, outlier):
    write_calibrated(folder, 0.5, outlier, 0.5, 0.6)
    report = folder.check()
    assert [(error.name, error.kind) for error in report.errors] == [("1", "pixel size")]
    assert [sample.name for sample in report.usable] == ["0", "2", "3"]


def test_two_equal_groups_of_pixel_sizes_cannot_be_skipped(folder):
    write_calibrated(folder, 0.5, 127, 0.5, 127)
    [error] = folder.check().errors
    assert error.name is None and "0.tif (0.5 µm)" in error.message and "2.tif" in error.message


def test_pixel_sizes_within_the_limit_are_reported(folder):
    write_calibrated(folder, 0.5, 0.5, 2)
    assert "rescaled to the median" in folder.remarks()
    write_calibrated(folder, 0.5, None, 2)
    assert "state none" in folder.remarks()


def test_scoring_asks_about_empty_planes():
    masks = np.zeros((6, 64, 64), np.uint8)
    masks[[1, 4]] = draw_discs(0), draw_discs(1)

    def check_stack(model=None, **options):
        return run_check(Dataset.from_arrays([render_image(masks)], [masks], axes="ZYXC", **options), model)

    training = check_stack()
    assert not training.errors and len(training.usable) == 2
    assert get_error_kinds(check_stack(training.encoding)) == ["empty planes"]
    for options, plane_count in [
        ({"empty_as": "background"}, 6),
        ({"read_as": "classes"}, 6),
        ({"empty_as": "unlabelled"}, 2),
        ({"ignore": 0}, 2),
    ]:
        report = check_stack(training.encoding, **options)
        assert not report.errors and len(report.usable) == plane_count
    object_model = check_stack(read_as="objects").encoding
    assert get_error_kinds(check_stack(object_model)) == ["empty planes"]
    assert len(check_stack(object_model, read_as="classes").usable) == 6


@pytest.mark.parametrize(("radii", "plane_count"), [((4, 9, 11, 9, 5), 12), ((10, 9, 11, 9, 10), 5)])
def test_empty_planes_beyond_the_ends_of_an_object_are_background(radii, plane_count):
    masks = np.zeros((12, 32, 32), np.uint8)
    masks[3:8] = np.hypot(*(np.indices((32, 32)) - 16)) < np.reshape(radii, (-1, 1, 1))
    report = run_check(Dataset.from_arrays([render_image(masks)], [masks], axes="ZYXC"))
    assert not report.errors and len(report.usable) == plane_count


@pytest.fixture
def write_renumbered(folder, paletted):
    def write_masks(palette, other_palette, count=2):
        """Write six masks. The last `count` have classes 1 and 2 swapped in both indices and palette."""
        masks = [draw_discs(index) for index in range(6)]
        for index, mask in enumerate(masks):
            folder.write(f"images/{index}.png", render_image(mask, index))
            original = mask if other_palette is None else paletted(mask, other_palette)
            renumbered = paletted(SWAP[mask], palette[SWAP])
            folder.write(f"masks/{index}.png", renumbered if index >= 6 - count else original)
        return masks

    return write_masks


@pytest.mark.parametrize("table", ["", "soil\ncrop\nweed"])
@pytest.mark.parametrize(
    "palettes", [(VOC_PALETTE, None), (VOC_PALETTE, VOC_PALETTE), (CUSTOM_PALETTE, CUSTOM_PALETTE)]
)
def test_renumbered_palettes_are_read_by_colour(folder, write_renumbered, palettes, table):
    masks = write_renumbered(*palettes)
    if table:
        folder.write("classes.txt", table)
    assert_array_equal(folder.labels()[1], masks)


@pytest.mark.parametrize("count", [2, 6])
def test_a_model_of_plain_masks_reads_renumbered_palettes(folder, write_renumbered, count):
    masks = write_renumbered(VOC_PALETTE, None, 0)
    model, _ = folder.labels()
    write_renumbered(VOC_PALETTE, None, count)
    assert f"{count} masks have renumbered palettes" in folder.remarks(model=model)
    assert_array_equal(folder.labels(model=model)[1], masks)


def test_a_renumbered_custom_palette_beside_plain_masks_is_a_question(folder, write_renumbered, paletted):
    masks = write_renumbered(CUSTOM_PALETTE, None)
    assert get_error_kinds(folder.check()) == ["ambiguous labels"]
    assert_array_equal(folder.labels(read_as="classes")[1][5], SWAP[masks[5]])
    table = folder.write("classes.csv", "name,value,colour\nsoil,0,#000000\ncrop,1,#fa1414\nweed,2,#1414fa")
    assert_array_equal(folder.labels()[1], masks)
    table.unlink()
    for index in (4, 5):
        folder.write(f"masks/{index}.png", paletted(masks[index], CUSTOM_PALETTE))
    assert_array_equal(folder.labels()[1], masks)


def test_renumbered_tiff_colour_tables_are_a_question(folder):
    for index, order in enumerate([np.arange(3, dtype=np.uint8), SWAP]):
        colour_table = np.zeros((3, 256), np.uint16)
        colour_table[:, :3] = CUSTOM_PALETTE[order].T * 257
        folder.write(f"images/{index}.png", render_image(draw_discs(index)))
        folder.write(f"masks/{index}.tif", order[draw_discs(index)], colormap=colour_table)
    assert get_error_kinds(folder.check()) == ["ambiguous labels"]
    assert not folder.errors(read_as="classes")


@pytest.mark.parametrize("size", [24, 96, 256])
@pytest.mark.parametrize("values", [(2, 2, 2, 2), (1, 2, 1, 2)])
def test_interpolated_masks_are_a_question(folder, size, values):
    def check_resized(resampling, **options):
        originals = [Image.fromarray(draw_discs(seed, values, size)) for seed in range(3)]
        masks = [np.asarray(mask.resize((64, 64), resampling)) for mask in originals]
        return folder.check(Dataset.from_arrays(list(map(render_image, masks)), masks, **options))

    assert get_error_kinds(check_resized(Image.BILINEAR)) == ["interpolated mask"]
    assert not check_resized(Image.BILINEAR, read_as="classes").errors
    assert not check_resized(Image.BILINEAR, ignore=1).errors
    assert not check_resized(Image.NEAREST).errors
    # A table confirms a class of rims, but not rims of a class that also has regions.
    assert bool(check_resized(Image.BILINEAR, class_names=["a", "b", "c"]).errors) == (1 in values)


def test_a_thick_ring_is_a_class(folder):
    cells = draw_discs(0) > 0
    mask = cells.astype(np.uint8) + ndimage.binary_erosion(cells, iterations=6)
    assert not folder.check(Dataset.from_arrays([render_image(mask)], [mask])).errors


def check_edgeless_volume(mask):
    """Check `mask` on a smooth random volume, which has no edge at any outline."""
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=mask.shape), 3).astype(np.float32)
    return get_error_kinds(run_check(Dataset.from_arrays([image], [mask.astype(np.uint8)], axes="ZYX")))


def test_a_structure_traced_through_a_stack_is_not_strokes():
    z, y, x = np.indices((24, 48, 48))
    is_inside = ((z - 12) / 11) ** 2 + ((y - 24) / 16) ** 2 + ((x - 18 - z / 2) / 6) ** 2 < 1
    assert not check_edgeless_volume(is_inside * (1 + (y > 24)))


@pytest.mark.parametrize("brush", ["flat", "copied", "spherical"])
def test_strokes_in_a_stack_are_a_question(brush):
    rng, mask = np.random.default_rng(0), np.zeros((24, 48, 48), np.uint8)
    for plane in {"flat": range(24), "copied": [0], "spherical": [5, 17]}[brush]:
        for value in (1, 2):
            row = 20 * value - 12 + rng.integers(10)
            mask[plane, row : row + (1 if brush == "spherical" else 3), 8:40] = value
    if brush == "copied":
        mask[:] = mask[0]
    if brush == "spherical":
        distances, indices = ndimage.distance_transform_edt(mask == 0, return_indices=True)
        mask = mask[tuple(indices)] * (distances < 3.5)
    assert "strokes or classes" in check_edgeless_volume(mask)


@pytest.mark.parametrize("table", ["", "soil\ncrop\nweed"])
def test_a_class_in_the_nodata_of_one_band_is_explained(folder, table):
    mask = draw_discs(0, (1, 1, 2, 1))
    image = render_image(mask).astype(np.uint16)[..., [0, 1, 2, 0, 1]].astype(np.float32)
    image[32:, 32:, 3] = np.nan
    folder.write("images/0.tif", image, photometric="minisblack", planarconfig="contig")
    folder.write("masks/0.png", mask)
    if table:
        folder.write("classes.txt", table)
    [remark] = run_check(open_dataset(folder.root)).remarks
    assert remark.kind == "class in nodata" and "no data in channel 4" in remark.message
