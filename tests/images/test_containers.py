import json

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.images.containers import arrays, pillow
from pottics_dask.images.photos import read_image

VALUES = np.random.default_rng(0).integers(0, 4096, (70, 90, 5), np.uint16)
PLANAR = np.ascontiguousarray(VALUES.transpose(2, 0, 1))
WINDOW = np.s_[13:52, 31:90]
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


def tiff(tmp_path, values, name="a.tif", **options):
    tifffile.imwrite(tmp_path / name, values, **options)
    return tmp_path / name


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (VALUES, {}),
        (VALUES, {"compression": "zlib"}),
        (VALUES, BANDS | {"byteorder": ">", "bigtiff": True}),
        (VALUES, BANDS | {"tile": (16, 32), "compression": "zstd", "predictor": True}),
        (VALUES, BANDS | {"rowsperstrip": 9, "compression": "lzw", "metadata": None}),
        (PLANAR, {"photometric": "minisblack", "planarconfig": "separate", "tile": (32, 32)}),
        (PLANAR, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (PLANAR, {"imagej": True, "truncate": True, "metadata": {"axes": "CYX"}}),
        (PLANAR, {"ome": True, "metadata": {"axes": "CYX"}, "compression": "zlib"}),
        (PLANAR, {"metadata": None}),
        (PLANAR, {}),
    ],
)
def test_every_layout_of_a_tiff(tmp_path, values, options):
    image = open_image(tiff(tmp_path, values, **options), channels=5)
    assert (image.shape, image.channels, image.dtype, image.planes) == ((70, 90), 5, np.uint16, 1)
    assert_array_equal(image.read(), VALUES)
    assert_array_equal(image.read(WINDOW), VALUES[WINDOW])


@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, order):
    np.save(tmp_path / "a.npy", np.asarray(VALUES, ">f4", order))
    for window in (WINDOW, np.s_[3:9, 4:7]):
        assert_array_equal(open_image(tmp_path / "a.npy").read(window), VALUES[window])
    np.save(tmp_path / "a.npy", np.full((4, 4), None))
    with pytest.raises(InputError, match=r"is no image|damaged"):
        open_image(tmp_path / "a.npy")


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_hyperstacks_keep_their_calibration_and_names(tmp_path, kind):
    values = np.arange(2 * 3 * 2 * 8 * 9, dtype=np.uint16).reshape(2, 3, 2, 8, 9)
    metadata = {
        "imagej": {"unit": "micron", "spacing": 3, "finterval": 60, "Labels": ["dapi", "gfp"] * 6},
        "ome": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}
        | {"TimeIncrement": 1, "TimeIncrementUnit": "min", "Channel": {"Name": ["dapi", "gfp"]}},
    }[kind]
    path = tiff(tmp_path, values, resolution=(2, 4), metadata=metadata | {"axes": "TZCYX"}, **{kind: True})
    image = open_image(path)
    assert (image.stack, image.channel_names) == ({"T": 2, "Z": 3}, ("dapi", "gfp"))
    assert image.spacing == pytest.approx({"X": 0.5e-6, "Y": 0.25e-6, "Z": 3e-6, "T": 60})
    assert_array_equal(image.read(plane=4), values[1, 1].transpose(1, 2, 0))


def test_slices_that_are_really_channels(tmp_path):
    path = tiff(tmp_path, PLANAR, imagej=True, metadata={"axes": "ZYX"})
    assert (open_image(path).planes, open_image(path, "CYX").channels) == (5, 5)


@pytest.mark.parametrize(("dpi", "size"), [(72, None), (96, None), (2540, (1e-5, 1e-5))])
def test_a_default_resolution_is_no_pixel_size(tmp_path, dpi, size):
    assert open_image(tiff(tmp_path, PLANAR[0], resolution=(dpi, dpi))).pixel_size == pytest.approx(size)


def test_the_smallest_level_that_is_fine_enough_is_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for at, side in enumerate((128, 64, 32)):
            place = {"subfiletype": 1} if at else {"subifds": 2}
            writer.write(np.full((side, side), at, np.uint8), tile=(16, 16), **place)
    image = open_image(tmp_path / "a.ome.tif")
    assert image.levels == ((128, 128), (64, 64), (32, 32))
    assert [image.read(scale=scale).max() for scale in (1, 0.6, 0.5, 0.3, 0.1)] == [0, 0, 1, 1, 2]
    assert image.read(scale=0.1, nearest=True).max() == 0


def test_samples_that_do_not_fill_a_byte(tmp_path):
    for bits, dtype in ((4, np.uint8), (12, np.uint16)):
        stored = (PLANAR[0] >> (12 - bits)).astype(dtype)
        packed = np.packbits(
            (stored[..., None] >> np.arange(bits)[::-1] & 1).astype(np.uint8).reshape(70, -1), 1
        )
        path = tiff(tmp_path, packed, photometric="miniswhite", metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            file.pages.first.tags["BitsPerSample"].overwrite(bits)
            file.pages.first.tags["ImageWidth"].overwrite(90)
        image = open_image(path)
        assert_array_equal(image.read(WINDOW)[..., 0], stored[WINDOW])
        assert_array_equal(image.pixels().values[..., 0], (15 - stored) * 17 if bits == 4 else 4095 - stored)


def test_floats_where_zero_is_white(tmp_path):
    path = tiff(tmp_path, np.array([[0, 0.25]], np.float32), photometric="miniswhite")
    assert open_image(path).pixels().values.ravel().tolist() == [1, 0.75]


def test_a_display_table_of_imagej_leaves_the_numbers_alone(tmp_path):
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    path = tiff(tmp_path, np.array([[3, 200]], np.uint8), imagej=True, colormap=green)
    assert open_image(path).pixels().values.tolist() == [[[3], [200]]]


@pytest.mark.parametrize(("mode", "key"), [("L", 9), ("RGB", (9, 9, 9)), ("P", 9)])
def test_a_transparent_colour_shows_white(tmp_path, mode, key):
    Image.fromarray(np.array([[9, 10]], np.uint8)).convert(mode).save(tmp_path / "a.png", transparency=key)
    assert read_image(tmp_path / "a.png").tolist() == [[[255] * 3, [10] * 3]]
    assert open_image(tmp_path / "a.png").pixels().values[0, :, 0].tolist() == [255, 10]


def test_a_band_is_alpha_only_if_the_file_says_so_and_it_looks_it(tmp_path):
    rgba = (VALUES[..., :4] >> 4).astype(np.uint8)
    assert open_image(tiff(tmp_path, rgba)).channels == 4  # tagged as alpha, as tifffile and GDAL do
    assert open_image(tiff(tmp_path, VALUES[..., :4] * (VALUES[..., :1] > 4000))).channels == 4
    rgba[..., 3] = 255 * (rgba[..., 3] > 99)
    assert open_image(tiff(tmp_path, rgba)).channels == open_image(Image.fromarray(rgba)).channels == 3
    assert open_image(rgba).channels == open_image(tiff(tmp_path, rgba), channels=4).channels == 4
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(VALUES[..., :2].copy()))
    assert open_image(tmp_path / "a.png").channels == 1


def test_a_corrupt_tile_is_named_by_its_place(tmp_path):
    path = tiff(tmp_path, PLANAR[0], tile=(32, 32), compression="zlib")
    with tifffile.TiffFile(path) as file:
        offset = file.pages.first.dataoffsets[5]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(20))
    assert_array_equal(open_image(path).read(np.s_[:32, :])[..., 0], PLANAR[0, :32])
    with pytest.raises(InputError, match=r"a\.tif: .*damaged at the tile from x 64, y 32"):
        open_image(path).read()


def test_a_corrupt_chunk_is_named_by_its_place(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=PLANAR[0], chunks=(32, 32), dimension_names=("y", "x"))
    (tmp_path / "a.zarr/c/1/2").write_bytes(b"nonsense")
    with pytest.raises(InputError, match="damaged at the chunk from y 32, x 64"):
        open_image(tmp_path / "a.zarr").read()


@pytest.mark.parametrize("options", [{"imagej": True, "truncate": True}, {"imagej": True}, {"ome": True}, {}])
def test_a_truncated_stack_is_not_taken_for_its_first_planes(tmp_path, options):
    path = tiff(tmp_path, PLANAR, metadata={"axes": "CYX"}, **options)
    path.write_bytes(path.read_bytes()[: PLANAR.nbytes // 2])
    with pytest.raises(InputError, match="damaged"):
        open_image(path).read()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.oib", "OME-TIFF"), ("a.VSI", "OME-TIFF"), ("a.nrrd", "NIfTI"), ("a.heic", "as JPEG")],
)
def test_formats_that_need_converting(tmp_path, name, cause):
    (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(InputError, match=cause) as raised:
        open_image(tmp_path / name)
    assert "damaged" not in str(raised.value)


def test_a_slip_of_ours_is_not_called_damage(tmp_path, monkeypatch):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    monkeypatch.setattr(pillow, "warnings", arrays)
    with pytest.raises(AttributeError):
        open_image(tmp_path / "a.png")


@pytest.mark.parametrize("version", [2, 3])
def test_plain_zarr(tmp_path, version):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    group.create_array("one", data=PLANAR, chunks=(2, 32, 32), attributes={"_ARRAY_DIMENSIONS": list("cyx")})
    assert_array_equal(open_image(tmp_path / "a.zarr").read(WINDOW), VALUES[WINDOW])
    group.create_array("two", data=VALUES)
    with pytest.raises(InputError, match=r"2 images \(one, two\)"):
        open_image(tmp_path / "a.zarr")
    assert_array_equal(open_image(tmp_path / "a.zarr/two").read(), VALUES)


def test_pickled_zarr_is_refused(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=PLANAR[0], zarr_format=2)
    header = tmp_path / "a.zarr/.zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(InputError, match="pickle"):
        open_image(tmp_path / "a.zarr")


@pytest.mark.parametrize("options", [{"tile": (128, 128), "compression": "zlib"}, {}])
def test_a_window_of_a_url_fetches_little_else(tmp_path, monkeypatch, options):
    values = np.random.default_rng(0).integers(0, 2**16, (1024, 1024), np.uint16)
    url, fetched, fetch = f"memory://{tmp_path.name}/a.tif", [], MemoryFileSystem.cat_file
    MemoryFileSystem().pipe_file(url, tiff(tmp_path, values, **options).read_bytes())
    monkeypatch.setattr(
        MemoryFileSystem, "cat_file", lambda *a, **k: fetched.append(fetch(*a, **k)) or fetched[-1]
    )
    window = np.s_[256:512, 128:384]
    assert_array_equal(open_image(url).read(window)[..., 0], values[window])
    assert values[window].nbytes < sum(map(len, fetched)) < 1.5 * values[window].nbytes


@pytest.mark.parametrize(
    "options",
    [
        {"driver": "COG", "blocksize": 128, "nodata": -9999},
        {"driver": "GTiff", "interleave": "band", "tiled": True, "sparse_ok": True, "nodata": -9999},
        {"driver": "GTiff", "compress": "lzw", "predictor": 2, "crs": "EPSG:2263"},
    ],
)
def test_geotiff_against_rasterio(tmp_path, options):
    rasterio = pytest.importorskip("rasterio")
    values = np.random.default_rng(0).integers(-500, 9000, (5, 300, 400), np.int16)
    values[:, :256, :256] = -9999
    place = {"crs": "EPSG:32615", "transform": rasterio.Affine(30, 0, 462405, 0, -20, 1741815)}
    with rasterio.open(
        tmp_path / "a.tif", "w", width=400, height=300, count=5, dtype="int16", **place | options
    ) as file:
        file.write(values)
        file.descriptions = tuple("abcde")
    image = open_image(tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as file:
        assert (image.nodata, image.channel_names) == (file.nodata, file.descriptions)
        assert (image.georeference.transform, image.georeference.epsg) == (
            file.transform[:6],
            file.crs.to_epsg(),
        )
        assert_allclose(image.pixel_size, np.multiply((20, 30), file.crs.linear_units_factor[1]))
        assert_array_equal(image.read(), file.read().transpose(1, 2, 0))
        valid = image.pixels().valid
        assert_array_equal(True if valid is None else valid, file.dataset_mask() > 0)
        assert len(image.levels) == 1 + len(file.overviews(1))
        if file.overviews(1):
            assert_array_equal(image.read(scale=0.5), file.read(out_shape=(5, 150, 200)).transpose(1, 2, 0))


@pytest.mark.parametrize("alpha", [False, True])
def test_the_mask_or_alpha_of_a_map_marks_nodata(tmp_path, alpha):
    rasterio = pytest.importorskip("rasterio")
    valid = np.tri(300, 400, dtype=bool)
    bands = np.stack([np.full(valid.shape, 90, np.uint8)] * 3 + [valid * np.uint8(255)])
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 60), "blocksize": 128}
    options = place | {"compress": "deflate" if alpha else "jpeg"}  # with JPEG, alpha is stored as a mask
    with rasterio.open(tmp_path / "a.tif", "w", "COG", 400, 300, 4, dtype="uint8", **options) as file:
        file.write(bands)
        file.colorinterp = [rasterio.enums.ColorInterp[name] for name in ("red", "green", "blue", "alpha")]
    image = open_image(tmp_path / "a.tif")
    assert (image.channels, len(image.levels)) == (3, 3)
    assert_allclose(image.pixel_size, (1.113, 0.557), atol=1e-3)
    assert_array_equal(image.pixels().valid, valid)
    assert abs(image.pixels(scale=0.25).valid.mean() - valid.mean()) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_against_ngff_zarr(tmp_path, version):
    ngff = pytest.importorskip("ngff_zarr")
    values = np.random.default_rng(0).integers(0, 4096, (2, 3, 64, 96), np.uint16)
    scale = {"z": 2.0, "y": 0.5, "x": 0.25}
    written = ngff.to_ngff_image(values, list("czyx"), scale, axes_units=dict.fromkeys(scale, "micrometer"))
    pyramid = ngff.to_multiscales(written, [{"z": 1, "y": 2, "x": 2}], chunks=32)
    ngff.to_ngff_zarr(str(tmp_path / "a.zarr"), pyramid, version=version)
    image = open_image(tmp_path / "a.zarr")
    assert (image.levels, image.stack) == (((64, 96), (32, 48)), {"Z": 3})
    assert image.spacing == pytest.approx({"Z": 2e-6, "Y": 0.5e-6, "X": 0.25e-6})
    for scale, level in zip((1, 0.5), ngff.from_ngff_zarr(str(tmp_path / "a.zarr")).images, strict=True):
        assert_array_equal(image.read(scale=scale, plane=1), np.asarray(level.data[:, 1]).transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("name", "shape", "channels", "planes", "width"),
    [
        ("hela-cells.tif", (512, 672), 3, 1, 5.149e-8),
        ("image_3D_calibrated.tif", (207, 207), 1, 7, 1.3e-7),
        ("imc_5ch.ome.tiff", (87, 103), 5, 1, 0),
        ("CMU-1-Small-Region.svs", (2967, 2220), 3, 1, 4.99e-7),
        ("LE70220491999322EDC01_stack.gtif", (250, 250), 8, 1, 30),
        ("RGB.byte.tif", (718, 791), 3, 1, 300.04),
    ],
)
def test_real_tiffs(real_data, name, shape, channels, planes, width):
    image = open_image(real_data / "files" / name)
    assert (image.shape, image.channels, image.planes) == (shape, channels, planes)
    assert image.spacing.get("X", 0) == pytest.approx(width, rel=1e-3)
    expected = tifffile.imread(real_data / "files" / name)
    expected = np.moveaxis(expected, 0, -1) if image.axes[0] in "CZ" else expected
    assert_array_equal(np.dstack([image.read(plane=at) for at in range(planes)]), expected)


def test_a_real_ome_zarr_and_its_labels(real_data):
    image = open_image(real_data / "files/tubhiswt4D_sub.zarr")
    labels = open_image(real_data / "files/tubhiswt4D_sub.zarr/labels/embryo")
    assert (image.pixel_size, image.channel_names, len(image.levels)) == ((1e-6, 1e-6), ("channel_0",), 3)
    assert labels.shape == image.shape and labels.read(nearest=True).any()


def mutants(data, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(data)
        for at in random.integers(4, min(len(data), 420), 2):
            changed[at] = random.choice([0, 1, 2, 3, 5, 16, 255, random.integers(256)])
        yield bytes(changed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {
            "tile": (16, 16),
            "compression": "zlib",
            "metadata": None,
            "extratags": [(33550, "d", 3, (1, 1, 0))],
        },
        {"imagej": True, "colormap": np.zeros((3, 256), np.uint16)},
        {"ome": True, "rowsperstrip": 5, "extratags": [(42113, "s", 0, "7"), (274, "H", 1, 6)]},
    ],
)
def test_a_damaged_header_gives_pixels_or_a_message(tmp_path, options):
    path, refused = tiff(tmp_path, PLANAR[0, :20, :30].astype(np.uint8), **options), 0
    for data in mutants(path.read_bytes(), 150):
        path.write_bytes(data)
        try:
            image = open_image(path)
            assert image.pixels(np.s_[:20, :30]).values.ndim == 3
        except InputError:
            refused += 1
    assert 0 < refused < 150
