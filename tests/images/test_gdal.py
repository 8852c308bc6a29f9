"""GIS rasters, with rasterio as the oracle."""

import pickle
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import imagecodecs
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, Resampling
from rasterio.rpc import RPC
from rasterio.vrt import WarpedVRT

from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.images.crops import Whole
from pottics_dask.images.writers import Layer, write_tiff
from pottics_dask.io.sidecars import attach_sidecars
from pottics_dask.io.source import Source

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.random.default_rng(0).integers(1, 200, (3, 70, 90), np.uint8)
VALID = np.tri(70, 90, 20, dtype=bool)
TRANSFORM = rasterio.Affine(30, 0, 500_000, 0, -30, 5_000_000)
WORLD_FILE = "30\n0\n0\n-30\n500015\n4999985\n"
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 32}
LOSSLESS_JP2 = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}
WINDOW = np.s_[13:52, 31:88]
COEFFICIENTS = {f"{axis}_{part}_coeff": [1.5] * 20 for axis in ("line", "samp") for part in ("num", "den")}
NORMALISATION = {
    f"{name}_{part}": 7.25 for name in ("height", "lat", "long", "line", "samp") for part in ("off", "scale")
}
RPCS = RPC(**COEFFICIENTS, **NORMALISATION)


def write_raster(path, bands=BANDS, attributes=None, **options):
    profile = dict(zip(("count", "height", "width"), bands.shape, strict=True), dtype=bands.dtype)
    profile |= {"driver": "GTiff", "crs": "EPSG:32633", "transform": TRANSFORM, **options}
    with rasterio.open(path, "w", **profile) as dataset:
        for name, value in (attributes or {}).items():
            setattr(dataset, name, value)
        dataset.write(bands)
    return path


def write_vrt(path, source_names, band_xml=("", "", ""), band_type="Byte"):
    """Write a VRT with one band for each of `source_names`."""
    bands = "".join(
        f'<VRTRasterBand dataType="{band_type}" band="{number}">{extra}<SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{escape(name)}</SourceFilename><SourceBand>1</SourceBand>'
        "</SimpleSource></VRTRasterBand>"
        for number, (name, extra) in enumerate(zip(source_names, band_xml, strict=False), 1)
    )
    header = "<SRS>EPSG:32633</SRS><GeoTransform>500000,30,0,5000000,0,-30</GeoTransform>"
    path.write_text(f'<VRTDataset rasterXSize="90" rasterYSize="70">{header}{bands}</VRTDataset>')
    return path


def upload_directory(directory):
    """Copy the files of `directory` to fsspec's memory, and return the URL of the copy."""
    for path in directory.iterdir():
        MemoryFileSystem().pipe_file(f"/{directory.name}/{path.name}", path.read_bytes())
    return f"memory://{directory.name}"


def read_validity(image, **options):
    valid = image.pixels(**options).valid
    return np.ones(image.shape, bool) if valid is None else valid


def assert_matches_rasterio(image, path):
    with rasterio.open(path) as dataset:
        expected = dataset.read().transpose(1, 2, 0)
        assert_array_equal(image.bands(), expected, strict=True)
        assert_array_equal(image.bands(WINDOW), expected[WINDOW])
        assert_array_equal(read_validity(image), dataset.dataset_mask() > 0)
        assert image.georeference.transform == dataset.transform[:6]
        assert rasterio.CRS.from_wkt(image.georeference.crs) == dataset.crs


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("a.tif", "u1", {}),
        ("a.tif", "i2", {"interleave": "band", "endianness": "big"}),
        ("a.tif", "u1", {"compress": "jpeg", "photometric": "minisblack", **TILED}),
        ("a.tif", "u1", {"compress": "jpeg", "interleave": "band", **TILED}),
        ("a.tif", "u1", {"compress": "jpeg", "photometric": "ycbcr", **TILED}),
        ("a.tif", "u2", {"nbits": 12, "compress": "zstd"}),
        ("a.tif", "f4", {"driver": "COG", "compress": "deflate", "predictor": 3}),
        ("a.jp2", "u2", {"nbits": 15, "gmljp2": "NO", **LOSSLESS_JP2}),
        ("a.jp2", "u1", {"geojp2": "NO", **LOSSLESS_JP2}),
        ("a.img", "i2", {"driver": "HFA", "compressed": "YES"}),
        ("a.img", "f4", {"driver": "ENVI"}),
        ("a.dat", "u2", {"driver": "ENVI", "interleave": "bil"}),
        ("a", "i2", {"driver": "ENVI", "interleave": "bip"}),
        ("a.bil", "u2", {"driver": "EHdr"}),
    ],
)
def test_formats_are_read_as_gdal_reads_them(tmp_path, name, dtype, options):
    path = write_raster(tmp_path / name, BANDS.astype(dtype), **options)
    for location in (path, f"{upload_directory(tmp_path)}/{name}"):
        image = open_image(location)
        assert_matches_rasterio(image, path)
        assert (image.georeference.epsg, image.pixel_size) == (32633, (30, 30))


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.nan, {"nodata": np.nan, "compress": "lerc"}),
        (np.finfo("f4").min, {"nodata": float(np.finfo("f4").min), "sparse_ok": True, **TILED}),
        (np.finfo("f4").min, {"nodata": -3.4e38}),
        (-9999.001, {"nodata": -9999}),
        (0, {"nodata": 0}),
    ],
)
def test_float_nodata_is_gdals_mask(tmp_path, stored, options):
    path = write_raster(tmp_path / "a.tif", np.where(VALID, BANDS, stored).astype("f4"), **options)
    with rasterio.open(path) as dataset:
        assert_array_equal(dataset.dataset_mask() > 0, VALID)
    assert_array_equal(read_validity(open_image(path)), VALID)


@pytest.mark.parametrize(
    ("dtype", "band_count", "opaque"), [("u1", 5, 255), ("u2", 2, 65535), ("f4", 3, 255), ("i2", 1, 32767)]
)
def test_alpha_marks_nodata_after_any_number_of_bands(tmp_path, dtype, band_count, opaque):
    bands = np.stack([*[BANDS[0]] * band_count, VALID * opaque]).astype(dtype)
    roles = [ColorInterp.gray, *[ColorInterp.undefined] * (band_count - 1), ColorInterp.alpha]
    image = open_image(write_raster(tmp_path / "a.tif", bands, {"colorinterp": roles}))
    assert image.channels == band_count
    assert_array_equal(read_validity(image), VALID)


def test_an_infrared_band_that_gdal_tags_as_alpha_is_a_channel(tmp_path):
    assert open_image(write_raster(tmp_path / "a.tif", BANDS[[0, 1, 2, 0]])).channels == 4


def test_scale_offset_and_names_are_per_band(tmp_path):
    stored = np.where(VALID, BANDS, np.int16(-9999))
    scales, offsets, names = (1e-4, 2.0, 1.0), (-0.1, 0.0, 5.0), ("red", "nir", "höhe")
    attributes = {"scales": scales, "offsets": offsets, "descriptions": names}
    image = open_image(write_raster(tmp_path / "a.tif", stored, attributes, nodata=-9999))
    expected = np.where(VALID[..., None], stored.transpose(1, 2, 0) * scales + offsets, np.nan)
    assert (image.dtype, image.channel_names) == (np.float32, names)
    assert_allclose(image.read(), expected, rtol=1e-6)
    assert_allclose(image.pixels(channels=[2, 0]).values, expected[..., [2, 0]], rtol=1e-6)
    assert_allclose(image.read(scale=0.5)[-1, 0], expected[-2:, :2].mean(axis=(0, 1)), rtol=1e-6)
    assert_allclose(open_image(Whole.of(image).crop(WINDOW)).read(), expected[WINDOW], rtol=1e-6)
    assert_array_equal(read_validity(image), VALID)
    undecoded = pickle.loads(pickle.dumps(image.without_decoding()))
    assert_array_equal(undecoded.read(), stored.transpose(1, 2, 0), strict=True)
    with pytest.raises(InputError, match="3 bands differ"):
        open_image(image.source, "YXZ").read()


@pytest.mark.parametrize(("band_count", "bit_count"), [(1, 15), (1, 16), (3, 16), (3, 8), (5, 8)])
@pytest.mark.parametrize("codec", ["jp2", "j2k"])
def test_plain_jpeg_2000_has_its_stored_values(tmp_path, band_count, bit_count, codec):
    values = np.dstack([BANDS[0]] * band_count).astype("u2" if bit_count > 8 else "u1")
    data = imagecodecs.jpeg2k_encode(values, codecformat=codec, bitspersample=bit_count, planar=False)
    (path := tmp_path / f"a.{codec}").write_bytes(data)
    image = open_image(path)
    assert (image.georeference, len(image.levels)) == (None, 1)
    assert_array_equal(image.read(), values, strict=True)


@pytest.mark.parametrize(
    ("name", "world_name"), [("a.tif", "a.tfw"), ("a.TIF", "a.TFW"), ("a.png", "a.pgw"), ("a.jpg", "a.wld")]
)
def test_a_world_file_and_a_prj_georeference_a_picture(tmp_path, name, world_name):
    Image.fromarray(BANDS.transpose(1, 2, 0)).save(tmp_path / name)
    expected = open_image(tmp_path / name).read()
    (tmp_path / world_name).write_text(WORLD_FILE)
    assert open_image(tmp_path / name).pixel_size is None
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    for source in (tmp_path / name, *attach_sidecars([Source(f"{upload_directory(tmp_path)}/{name}")])):
        image = open_image(source)
        assert (image.georeference.transform, image.georeference.epsg) == (TRANSFORM[:6], 32633)
        assert image.pixel_size == (30, 30)
        assert_array_equal(image.read(), expected)


@pytest.mark.parametrize(("option", "name"), [("rpctxt", "a_RPC.TXT"), ("rpb", "a.RPB")])
def test_rpcs_are_read_from_a_sidecar(tmp_path, option, name):
    options = {"crs": None, "transform": None, "rpcs": RPCS, "profile": "BASELINE", option: "YES"}
    path = write_raster(tmp_path / "a.tif", **options)
    assert (tmp_path / name).exists()
    with rasterio.open(path) as dataset:
        assert RPC.from_gdal(open_image(path).georeference.rpcs) == dataset.rpcs


@pytest.mark.parametrize("name", ["a.tfw", "a.prj", "a.tif.aux.xml"])
def test_a_damaged_sidecar_is_named(tmp_path, name):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[0])
    (tmp_path / "a.tfw").write_text(WORLD_FILE)
    (tmp_path / name).write_text("30\n0\n")
    with pytest.raises(InputError, match=name):
        open_image(tmp_path / "a.tif")


def test_external_overviews_masks_and_metadata_are_read(tmp_path):
    path = write_raster(tmp_path / "a.tif", profile="BASELINE", attributes={"scales": (2, 2, 2)})
    options = {"GDAL_TIFF_INTERNAL_MASK": False, "TIFF_USE_OVR": True}
    with rasterio.Env(**options), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(VALID)
        dataset.build_overviews([2], Resampling.nearest)
    endings = ".aux.xml", ".msk", ".msk.ovr", ".ovr"
    assert sorted(file.name for file in tmp_path.iterdir())[1:] == [f"a.tif{end}" for end in endings]
    with rasterio.open(path, overview_level=0) as overview:
        expected, expected_valid = overview.read().transpose(1, 2, 0), overview.dataset_mask() > 0
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in tmp_path.glob("a.*"):
            archive.write(file, f"scenes/{file.name}")
    for location in (path, f"{upload_directory(tmp_path)}/a.tif", f"zip://scenes/a.tif::{tmp_path}/all.zip"):
        image = open_image(location)
        assert_matches_rasterio(image, path)
        values, valid = image.pixels(scale=0.5)
        assert_array_equal(valid, expected_valid)
        assert_array_equal(values[valid], 2.0 * expected[valid])


def test_a_vrt_joins_files_with_nodata_for_each_band(tmp_path):
    bands = BANDS.astype(np.int16)
    bands[0, ~VALID], bands[1, :5], bands[2, :, :5] = -9999, -1, -1
    write_raster(tmp_path / "b 1&.tif", bands[:1])
    write_raster(tmp_path / "b2.img", bands[1:2], driver="ENVI")
    rasterio.shutil.copy(write_raster(tmp_path / "b3.tif", bands[2:]), tmp_path / "b3.vrt", driver="VRT")
    nodata = [f"<NoDataValue>{value}</NoDataValue>" for value in (-9999, -1)]
    path = write_vrt(tmp_path / "a.vrt", ["b 1&.tif", "b2.img", "b3.vrt"], [*nodata, ""], "Int16")
    with rasterio.open(path) as dataset:
        masks = dataset.read_masks() > 0
    for location in (path, f"{upload_directory(tmp_path)}/a.vrt"):
        image = open_image(location)
        assert_array_equal(image.read(), bands.transpose(1, 2, 0))
        assert_array_equal(read_validity(image), masks.all(axis=0))
        assert_array_equal(read_validity(image, channels=[1, 2]), masks[1])
    (tmp_path / "b3.tif").unlink()
    with pytest.raises(InputError, match=r"b3\.tif: no such file"):
        open_image(path).read()


def test_a_warped_vrt_is_read(tmp_path):
    path = write_raster(tmp_path / "a.tif", nodata=0)
    with rasterio.open(path) as dataset, WarpedVRT(dataset, crs="EPSG:3857") as warped:
        rasterio.shutil.copy(warped, tmp_path / "a.vrt", driver="VRT")
    assert_matches_rasterio(open_image(tmp_path / "a.vrt"), tmp_path / "a.vrt")


def test_a_vrt_that_includes_itself_is_an_error(tmp_path):
    path = write_vrt(tmp_path / "a.vrt", ["a.vrt"])
    assert attach_sidecars([Source.of(path)])[0].companions == ()
    with pytest.raises(InputError, match=r"a\.vrt"):
        open_image(path).read()


@pytest.fixture
def server():
    """Yield the URL of a loopback server, and the list of paths that it was asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http_server.server_port}", paths
        http_server.shutdown()


def test_a_raster_cannot_make_gdal_contact_a_host(tmp_path, server):
    url, requested_paths = server
    service = f'<GDAL_WMS><Service name="TiledWMS"><ServerUrl>{url}/</ServerUrl></Service></GDAL_WMS>'
    (tmp_path / "service.tif").write_text(service)
    write_vrt(tmp_path / "inner.vrt", [f"/vsicurl/{url}/b.tif"])
    remote_names = [f"{prefix}{url}/b.tif" for prefix in ("", "/vsicurl/", "/vsizip//vsicurl/", "WMS:")]
    for name in (*remote_names, service, "service.tif", "inner.vrt"):
        with pytest.raises(InputError, match=r"may only name files|describes a web service"):
            open_image(write_vrt(tmp_path / "a.vrt", [name])).read()
    path = write_raster(tmp_path / "a.tif")
    (tmp_path / "a.tif.ovr").write_text(service)
    with pytest.raises(InputError, match="describes a web service"):
        open_image(path)
    (tmp_path / "a.tif.ovr").unlink()
    for name in remote_names:
        with rasterio.open(path, "r+") as dataset:
            dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=name)
        assert len(open_image(path).levels) == 1
    assert requested_paths == []


def test_a_vrt_in_a_bucket_names_only_that_bucket(tmp_path):
    path = write_raster(tmp_path / "b.tif")
    for name in (str(path), "../other/b.tif", "memory://other/b.tif"):
        write_vrt(tmp_path / "a.vrt", [name])
        with pytest.raises(InputError, match="may only name files"):
            open_image(f"{upload_directory(tmp_path)}/a.vrt")
    write_vrt(tmp_path / "a.vrt", [f"memory://{tmp_path.name}/b.tif"])
    assert_array_equal(open_image(f"{upload_directory(tmp_path)}/a.vrt").read()[..., 0], BANDS[0])


def test_a_vrt_cannot_run_python(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    write_raster(tmp_path / "b.tif")
    function = "<PixelFunctionType>os.getcwd</PixelFunctionType>"
    function += "<pixelFUNCTIONlanguage>Python</pixelFUNCTIONlanguage>"
    with pytest.raises(InputError, match="pixel function in Python"):
        open_image(write_vrt(tmp_path / "a.vrt", ["b.tif"], [function]))


@pytest.mark.parametrize("other_image_count", [0, 20], ids=["queried", "listed"])
def test_sidecars_and_vrt_sources_are_part_of_the_digest(tmp_path, other_image_count):
    def compute_digests():
        names = ["a.vrt", "b.tif", "c.tif", *(f"{index}.png" for index in range(other_image_count))]
        return [source.digest() for source in attach_sidecars(Source.of(tmp_path / n) for n in names)[:3]]

    write_vrt(tmp_path / "a.vrt", [write_raster(tmp_path / "b.tif").name])
    plain_digest = Source.of(write_raster(tmp_path / "c.tif")).digest()
    (tmp_path / "c.prj").write_text("of a shapefile")
    history = [compute_digests()]
    for text in (WORLD_FILE, WORLD_FILE.replace("15", "45")):
        (tmp_path / "b.tfw").write_text(text)
        history.append(compute_digests())
    write_raster(tmp_path / "b.tif", BANDS + 1)
    vrt_digests, tiff_digests, other_digests = map(set, zip(*history, compute_digests(), strict=True))
    assert (len(vrt_digests), len(tiff_digests), other_digests) == (4, 4, {plain_digest})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"driver": "COG", "blocksize": 128, "compress": "deflate"}),
        ("a.tif", {"tiled": True}),
        ("a.tif", {}),
        ("a.img", {"driver": "HFA"}),
        ("a.img", {"driver": "ENVI"}),
    ],
)
def test_a_window_of_a_url_fetches_less_than_twice_its_bytes(tmp_path, monkeypatch, name, options):
    bands = np.random.default_rng(0).integers(0, 2**16, (2, 1024, 1536), np.uint16)
    write_raster(tmp_path / name, bands, **options)
    url, replies, cat_file = f"{upload_directory(tmp_path)}/{name}", [], MemoryFileSystem.cat_file
    monkeypatch.setattr(
        MemoryFileSystem, "cat_file", lambda *a, **k: replies.append(cat_file(*a, **k)) or replies[-1]
    )
    expected = bands[:, 256:512, 512:768].transpose(1, 2, 0)
    assert_array_equal(open_image(url).read(np.s_[256:512, 512:768]), expected)
    assert expected.nbytes < sum(map(len, replies)) < 2 * expected.nbytes


def test_a_failed_request_is_not_reported_as_damage(tmp_path, monkeypatch):
    write_raster(tmp_path / "a.tif", np.tile(BANDS, (1, 8, 8)), tiled=True)
    image = open_image(f"{upload_directory(tmp_path)}/a.tif")
    monkeypatch.setattr(MemoryFileSystem, "cat_ranges", lambda *_: [ConnectionError("connection reset")])
    with pytest.raises(InputError, match=r"cannot be read.*connection reset"):
        image.read()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.tif", {"compress": "deflate", **TILED}),
        ("a.jp2", LOSSLESS_JP2),
        ("a.img", {"driver": "ENVI"}),
        ("a.img", {"driver": "HFA"}),
    ],
)
def test_a_truncated_file_is_an_error(tmp_path, name, options):
    path = write_raster(tmp_path / name, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="truncated or damaged"):
        open_image(path).read()


def test_threads_can_share_an_image(tmp_path):
    image = open_image(write_raster(tmp_path / "a.tif", compress="deflate", **TILED))
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda row: image.read(np.s_[row : row + 1, :]), range(70)))
    assert_array_equal(np.concatenate(rows), BANDS.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"crs": "EPSG:2263+6360", "transform": rasterio.Affine(3, 1, 1e6, 1, -3, 2e5)}),
        ("a.tif", {"crs": "+proj=utm +zone=33 +ellps=intl +towgs84=-87,-98,-121 +units=m"}),
        ("a.tif", {"crs": None}),
        (
            "a.tif",
            {"transform": None, "gcps": [GroundControlPoint(k, k * k, 5e5 + k, 4e6, 9) for k in range(3)]},
        ),
        ("a.tif", {"transform": None, "crs": None, "rpcs": RPCS}),
        ("a.jp2", LOSSLESS_JP2),
        ("a.img", {"driver": "HFA", "crs": "ESRI:54009"}),
    ],
)
def test_a_mask_has_the_georeference_of_its_image(tmp_path, name, options):
    def read_georeference(path):
        with rasterio.open(path) as dataset:
            points, points_crs = dataset.gcps
            coordinates = [(point.row, point.col, point.x, point.y, point.z) for point in points]
            return dataset.crs, dataset.transform, coordinates, points and points_crs, dataset.rpcs

    path, layer = write_raster(tmp_path / name, **options), Layer(BANDS[0] % 2, values=[0, 1], nodata=255)
    write_tiff(str(tmp_path / "mask.tif"), layer, open_image(path))
    assert read_georeference(tmp_path / "mask.tif") == read_georeference(path)
    with rasterio.open(tmp_path / "mask.tif") as mask:
        assert mask.nodata == 255
        assert_array_equal(mask.read(1), layer.array)


def test_a_georeferenced_stack_keeps_its_planes_and_position(tmp_path):
    with tifffile.TiffFile(write_raster(tmp_path / "a.tif")) as tiff:
        tags = [tag.astuple() for tag in tiff.pages.first.tags if tag.code > 30000]
    tifffile.imwrite(tmp_path / "stack.tif", BANDS, imagej=True, metadata={"axes": "TYX"}, extratags=tags)
    image = open_image(tmp_path / "stack.tif")
    write_tiff(str(tmp_path / "mask.tif"), Layer(BANDS % 2, ["a\x01b", "c"], [0, 1]), image)
    for stack in (image, open_image(tmp_path / "mask.tif")):
        assert (stack.stack, stack.pixel_size) == ({"T": 3}, (30, 30))
        assert stack.georeference.transform == TRANSFORM[:6]


def test_control_characters_in_names_leave_valid_xml(tmp_path):
    layer = Layer(BANDS[0] % 2, ["a\x01b", "c"], [0, 1])
    write_tiff(str(tmp_path / "plain.tif"), layer, open_image(BANDS[0]))
    with tifffile.TiffFile(tmp_path / "plain.tif") as tiff:
        assert "a\ufffdb" in ElementTree.fromstring(tiff.ome_metadata).itertext()
    write_tiff(str(tmp_path / "map.tif"), layer, open_image(write_raster(tmp_path / "a.tif")))
    with rasterio.open(tmp_path / "map.tif") as mask:
        assert mask.tags(1)["CLASS_0"] == "a\ufffdb"


def test_plain_images_do_not_import_rasterio(tmp_path):
    Image.fromarray(BANDS[0]).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", BANDS[0])
    write_tiff(str(tmp_path / "b.tif"), Layer(BANDS[0], nodata=255), open_image(BANDS[0]))
    code = (
        "import sys; from pottics_dask.images import open_image; "
        "[open_image(path).read() for path in sys.argv[1:]]; "
        "print({'rasterio', 'pyproj'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *tmp_path.iterdir()], text=True)
    assert output.strip() == "set()"
