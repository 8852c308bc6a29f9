"""Images that span several files: bands, channels, slices and time points."""

import pickle
import re
import shlex

import numpy as np
import pytest
import rasterio

from pottics_dask.data import open_dataset, open_inputs
from pottics_dask.errors import InputError
from pottics_dask.images import open_image

SHAPE = (12, 18)
MASK = np.repeat((np.arange(18) > 8)[None], 12, axis=0).astype(np.uint8)


def make_plane(value, dtype=np.uint16):
    return (value + np.arange(12 * 18).reshape(SHAPE) % 7).astype(dtype)


def write_raster(path, values, west=500_000, offset=0.0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    transform = rasterio.Affine(30, 0, west, 0, -30, 4_000_000)
    profile = {"count": 1, "height": 12, "width": 18, "dtype": values.dtype, "crs": "EPSG:32633"}
    with rasterio.open(path, "w", driver="GTiff", transform=transform, **profile, **options) as dataset:
        dataset.write(values, 1)
        if offset:
            dataset.offsets = (offset,)


def extract_pattern(message):
    """Return the first value of --join in `message`, as a shell would parse it."""
    return shlex.split(re.search(r"--join ('[^']+'|\S+)", str(message))[1])[0]


def list_parts(dataset):
    return {sample.name: [file.path.name for file in sample.image.files] for sample in dataset}


@pytest.mark.parametrize(
    ("pattern", "names", "expected_name", "expected_channels"),
    [
        ("*_w{channel}.TIF", ["A01_s1_w1.tif", "A01_s1_w2.tif"], "A01_s1", ("w1", "w2")),
        (
            "*_B{band}_10m.tif",
            ["T_B8_10m.tif", "T_B8A_10m.tif", "T_B11_10m.tif"],
            "T_10m",
            ("B8", "B8A", "B11"),
        ),
        ("{channel}.png", ["fov1/CD3.png", "fov1/HLA-DR.png"], "fov1", ("CD3", "HLA-DR")),
        ("{band}/*.png", ["green/x.png", "red/x.png"], "x", ("green", "red")),
        ("*_w{channel}{any}.tif", ["a_w1F0E.tif", "a_w277B.tif"], "a", ("w1", "w2")),
        ("is_{band}/{band}_*.png", ["is_nir/nir_x.png", "is_red/red_x.png"], "is/x", ("nir", "red")),
    ],
)
def test_pattern_names_the_image_and_orders_its_channels(
    folder, pattern, names, expected_name, expected_channels
):
    for index, name in enumerate(names):
        folder.write(name, make_plane(100 * index))
    for inputs in ([folder.root], [folder.root / name for name in reversed(names)]):
        [sample] = open_inputs(inputs, join=pattern)
        image = pickle.loads(pickle.dumps(open_image(sample.image.loaded())))
        assert image.channel_names == expected_channels
        assert np.array_equal(image.read(), np.dstack([make_plane(100 * i) for i in range(len(names))]))
    assert open_inputs(folder.root, join=pattern)[0].name == expected_name


def test_time_points_slices_and_channels_form_one_stack(folder):
    for time, z, channel in np.ndindex(2, 11, 2):
        folder.write(f"cell_t{time}_z{z}_c{channel}.png", make_plane(1000 * time + 20 * z + 10 * channel))
    [sample] = open_inputs(folder.root, join="*_t{t}_z{z}_c{channel}.png")
    image = open_image(sample.image)
    assert (sample.name, image.stack, len(sample.image.files)) == ("cell", {"T": 2, "Z": 11}, 44)
    expected = np.dstack([make_plane(1200), make_plane(1210)])
    assert np.array_equal(image.read(np.s_[2:5, 3:9], plane=21), expected[2:5, 3:9])


def test_bands_keep_georeference_and_each_file_its_nodata_and_offset(tmp_path):
    first, second = make_plane(10, np.float32), make_plane(2000, np.uint16)
    first[0], second[1] = -99999, 0
    write_raster(tmp_path / "x_B1.tif", first, nodata=-99999)
    write_raster(tmp_path / "x_B2.tif", second, nodata=0, offset=-1000)
    image = open_image(open_inputs(tmp_path, join="*_B{band}.tif")[0].image)
    values, valid = image.pixels()
    assert np.array_equal(values[2:], np.dstack([first, second - 1000.0])[2:])
    assert valid.all(axis=1).tolist() == [False, False] + [True] * 10
    assert image.pixels(channels=[0]).valid[1:].all()
    assert (image.georeference.epsg, image.pixel_size) == (32633, (30, 30))


def test_each_date_of_a_series_is_decoded_with_its_own_offset(tmp_path):
    write_raster(tmp_path / "x_2021-06-01.tif", make_plane(500))
    write_raster(tmp_path / "x_2023-06-01.tif", make_plane(1500), offset=-1000)
    assert len(open_inputs(tmp_path)) == 2
    image = open_image(open_inputs(tmp_path, join="*_{t}.tif")[0].image)
    assert image.stack == {"T": 2}
    assert np.array_equal(image.read(plane=0), image.read(plane=1))


@pytest.mark.parametrize(
    ("pattern", "names", "cause"),
    [
        ("*_w{c}.png", "a_w1 a_w2 b_w1", "b_w1.png: has no file for channel w2"),
        ("*_z{z}.png", "a_z1 a_z2 b_z1 b_z2 b_z4", "has no file for z 3"),
        ("*_z{z}_w{c}.png", "a_z1_w1 a_z1_w2 b_z1_w1 b_z1_w2 b_z2_w2", "has no file for z 2, channel w1"),
        ("*_w{c}{any}.png", "a_w1 a_w2 b_w1 b_w1x b_w2", "has several files for channel w1"),
    ],
)
def test_image_with_a_missing_part_fails_alone(folder, pattern, names, cause):
    for name in names.split():
        folder.write(f"{name}.png", make_plane(0))
    complete, incomplete = open_inputs(folder.root, join=pattern)
    assert open_image(complete.image).shape == SHAPE
    with pytest.raises(InputError, match=cause):
        open_image(incomplete.image)


def test_parts_of_another_shape_or_extent_are_refused(folder, tmp_path):
    folder.write("z1.png", make_plane(0))
    folder.write("z2.png", make_plane(0)[:5])
    with pytest.raises(InputError, match=r"z2\.png: is 18 x 5, but .*z1\.png .* is 18 x 12"):
        open_image(open_inputs(folder.root, join="z{z}.png")[0].image).read(plane=1)
    write_raster(tmp_path / "geo/B1.tif", make_plane(0))
    write_raster(tmp_path / "geo/B2.tif", make_plane(0), west=500_060)
    with pytest.raises(InputError, match=r"B2\.tif: has another extent"):
        open_image(open_inputs(tmp_path / "geo", join="B{band}.tif")[0].image)


@pytest.mark.parametrize(
    ("pattern", "cause"), [("*.png", "invalid"), ("{x}", "invalid"), ("q{z}.png", "no image file")]
)
def test_useless_pattern_is_refused(folder, pattern, cause):
    folder.photo("a1.png")
    with pytest.raises(InputError, match=cause):
        open_inputs(folder.root, join=pattern)


def test_mask_is_never_joined_as_a_channel(folder):
    for name in ("x_red.png", "x_nir.png"):
        folder.write(name, make_plane(0))
    folder.write("x_mask.png", MASK)
    dataset = open_dataset(folder.root, join="*_{band}.png")
    assert list_parts(dataset) == {"x": ["x_nir.png", "x_red.png"]}
    assert dataset[0].labels.source.path.name == "x_mask.png"


def test_channels_are_joined_where_masks_or_a_model_name_them(folder):
    for site in ("A01_s1", "B01_s1"):
        folder.write(f"masks/{site}.tif", MASK)
        for number in (1, 2):
            folder.write(f"images/{site}_w{number}.tif", make_plane(100 * number))
    expected = {site: [f"{site}_w1.tif", f"{site}_w2.tif"] for site in ("A01_s1", "B01_s1")}
    assert list_parts(open_dataset(folder.root)) == expected
    assert extract_pattern(folder.remarks()) == "*_w{channel}.tif"
    assert list_parts(open_inputs(folder.root, channel_names=("w1", "w2"))) == expected
    separate = open_inputs(folder.root)
    assert (len(separate), extract_pattern(separate.remarks[0])) == (4, "*_w{channel}.tif")


@pytest.mark.parametrize("name", ["{stack}/{z:03}.png", "{stack}/img{z}.png", "{stack}_z{z:02}.png"])
def test_check_proposes_the_pattern_for_slices(folder, name):
    for stack in ("liver1", "liver2"):
        folder.write(f"masks/{stack}.tif", np.stack([MASK] * 5), imagej=True, metadata={"axes": "ZYX"})
        for z in range(5):
            folder.write("images/" + name.format(stack=stack, z=z), make_plane(10 * z))
    problem = open_dataset(folder.root).problems[0]
    dataset = open_dataset(folder.root, join=extract_pattern(problem))
    assert not dataset.problems
    assert [(s.name, open_image(s.image).stack, s.labels.source.path.stem) for s in dataset] == [
        (stack, {"Z": 5}, stack) for stack in ("liver1", "liver2")
    ]


def test_slices_of_masks_are_joined_too(folder, paletted):
    for z in range(3):
        folder.write(f"images/{z}.tif", make_plane(z))
        folder.write(f"masks/{z}.png", paletted(MASK * z, [(0, 0, 0), (255, 0, 0), (0, 255, 0)]))
    for options in ({}, {"images": "images", "masks": "masks"}):
        [sample] = open_dataset(folder.root, join="{z}.*", **options)
        assert np.array_equal(open_image(sample.labels.source).read(plane=2)[..., 0], 2 * MASK)


@pytest.mark.parametrize(
    "names",
    ["LC08_20230704_SR_B2 LC08_20230704_SR_B3", "red nir", "lsat7_2000_10 lsat7_2000_20", "dem slope"],
)
def test_band_files_under_one_label_raster_stop_with_a_question(tmp_path, names):
    for name in names.split():
        write_raster(tmp_path / f"images/{name}.tif", make_plane(0))
    write_raster(tmp_path / "masks/landcover.tif", MASK)
    with pytest.raises(InputError, match="bands of one image") as question:
        open_dataset(tmp_path)
    [sample] = open_dataset(tmp_path, join=extract_pattern(question.value))
    assert (open_image(sample.image).channels, sample.labels.source.path.name) == (2, "landcover.tif")
    assert len(open_dataset(tmp_path, join="none")) == 2
    assert len(open_inputs(tmp_path, channel_names=open_image(sample.image).channel_names)) == 1


def test_band_files_are_not_segmented_as_grey_scenes(tmp_path):
    for number in (1, 2):
        write_raster(tmp_path / f"bands/x_B{number}.tif", make_plane(0))
        write_raster(tmp_path / f"tiles/x_B{number}.tif", make_plane(0), west=540 * number)
        write_raster(tmp_path / f"types/x_{number}0.tif", make_plane(0, [np.int16, np.float32][number - 1]))
    for directory in ("bands", "types"):
        with pytest.raises(InputError, match="bands of one image"):
            open_inputs(tmp_path / directory)
    assert len(open_inputs(tmp_path / "tiles")) == len(open_inputs(tmp_path / "bands", join="none")) == 2


@pytest.mark.parametrize("cells", [["a_w1.png"], ["a_w1.png", "a_w2.png"], ["a.png"]])
def test_manifest_names_a_joined_image_or_any_of_its_files(folder, cells):
    for name in ("a_w1.png", "a_w2.png", "unlisted_w1.png"):
        folder.write(f"raw/{name}", make_plane(0))
    folder.write("m.png", MASK)
    manifest = folder.write("manifest.csv", "image,mask\n" + "".join(f"raw/{cell},m.png\n" for cell in cells))
    assert list_parts(open_dataset(manifest, join="*_w{channel}.png")) == {"a": ["a_w1.png", "a_w2.png"]}
