"""TIFFs with several images, images in several TIFFs, and vendor metadata."""

import json
import os
import struct

import numpy as np
import pytest
import tifffile
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal

from pottics_dask.errors import InputError
from pottics_dask.images.containers import dispatch
from pottics_dask.images.opening import list_image_names, list_images, open_image

PLANES = np.random.default_rng(0).integers(1, 256, (4, 64, 96), np.uint8)
RGB = np.ascontiguousarray(PLANES[:3].transpose(1, 2, 0))
OME_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


def write_pages(path, pages, **file_options):
    """`pages` are (values, options of `TiffWriter.write`)."""
    with tifffile.TiffWriter(path, **file_options) as writer:
        for values, options in pages:
            writer.write(values, **({"metadata": None} | options))
    return path


def write_scenes(path, scenes):
    """`scenes` are (name, values). The nth has pixels of n micrometres."""
    pages = [
        (values, {"metadata": {"Name": name, "PhysicalSizeX": size, "PhysicalSizeY": size}})
        for size, (name, values) in enumerate(scenes, 1)
    ]
    return write_pages(path, pages, ome=True)


def test_each_ome_scene_is_an_image_with_its_own_pixel_size(tmp_path):
    scenes = {"large": PLANES[0], "same width": PLANES[1, :40], "small": PLANES[2, :16, :24]}
    path = write_scenes(tmp_path / "a.ome.tif", [*scenes.items(), ("macro image", PLANES[3, :20, :20])])
    assert list_image_names(path) == ("large", "same_width", "small")
    for size, (name, expected) in enumerate(zip(list_image_names(path), scenes.values(), strict=True), 1):
        image = open_image(path, image_name=name)
        assert_array_equal(image.read()[..., 0], expected)
        assert image.pixel_size == pytest.approx((size * 1e-6,) * 2)
    for image_name in (None, "other"):
        with pytest.raises(InputError, match="large, same_width, small"):
            open_image(path, image_name=image_name)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("../a", "b:*?.tif"), ("a", "b_tif")),
        (("Well", "well"), ("Well_0", "well_1")),
        (("/", "x"), ("0", "x_1")),
    ],
)
def test_names_are_unique_and_valid_in_file_names(tmp_path, names, expected):
    assert (
        list_image_names(write_scenes(tmp_path / "a.ome.tif", zip(names, PLANES, strict=False))) == expected
    )


def test_header_is_parsed_once_for_all_scenes_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "TIMESTAMP_RESOLUTION", -1)
    path = write_scenes(tmp_path / "a.ome.tif", zip("abc", PLANES, strict=False))
    miss_count = dispatch._read_cached_file.cache_info().misses
    assert [open_image(path, image_name=name).source.image_name for name in "abc"] == list("abc")
    assert dispatch._read_cached_file.cache_info().misses == miss_count + 1
    write_scenes(path, zip("cba", PLANES, strict=False))
    os.utime(path, (1, 1))
    assert_array_equal(open_image(path, image_name="c").read()[..., 0], PLANES[0])


@pytest.mark.parametrize(("second", "image_count"), [(PLANES[1, ::4, ::4], 1), (PLANES[1, :10], 2)])
def test_only_a_thumbnail_is_left_out_of_a_plain_tiff(tmp_path, second, image_count):
    assert len(list_images(write_pages(tmp_path / "a.tif", [(PLANES[0], {}), (second, {})]))) == image_count


def write_ome_file_set(directory, image_files, has_companion=False):
    """`image_files` has, for each image, the index of each channel's file. Each file has one pyramid."""
    images = ""
    for indices in image_files:
        images += (
            f'<Image Name="image{indices[0]}"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="96" '
            f'SizeY="64" SizeC="{len(indices)}" SizeZ="1" SizeT="1" PhysicalSizeX="{indices[0] + 1}">'
            + "".join(f'<Channel Name="marker{index}" SamplesPerPixel="1"/>' for index in indices)
            + "".join(
                f'<TiffData FirstC="{channel}" IFD="0"><UUID FileName="{i}.ome.tif">urn:{i}</UUID></TiffData>'
                for channel, i in enumerate(indices)
            )
            + "</Pixels></Image>"
        )
    if has_companion:
        (directory / "a.companion.ome").write_text(f'<OME xmlns="{OME_NAMESPACE}">{images}</OME>')
        images = '<BinaryOnly MetadataFile="a.companion.ome"/>'
    for index, plane in enumerate(PLANES):
        description = f'<?xml version="1.0"?><OME xmlns="{OME_NAMESPACE}" UUID="urn:{index}">{images}</OME>'
        pages = [(plane, {"description": description, "subifds": 1}), (plane[::2, ::2], {"subfiletype": 1})]
        write_pages(directory / f"{index}.ome.tif", pages, ome=False)


@pytest.mark.parametrize("has_companion", [False, True])
def test_any_file_of_a_multi_file_image_opens_all_of_it(tmp_path, has_companion):
    write_ome_file_set(tmp_path, [(2, 0, 1), (3,)], has_companion)
    for path in tmp_path.iterdir():
        MemoryFileSystem().pipe_file(f"/{tmp_path.name}/{path.name}", path.read_bytes())
    expected = PLANES[[2, 0, 1]].transpose(1, 2, 0)
    for location in (tmp_path / "0.ome.tif", f"memory://{tmp_path.name}/1.ome.tif"):
        [entry], image = list_images(location), open_image(location)
        assert [str(file)[-9:] for file in entry.files] == ["2.ome.tif", "0.ome.tif", "1.ome.tif"]
        assert_array_equal(image.read(), expected)
        assert_array_equal(image.read(scale=0.5), expected[::2, ::2])
        assert image.channel_names == ("marker2", "marker0", "marker1")
    assert_array_equal(open_image(tmp_path / "3.ome.tif").read()[..., 0], PLANES[3])
    assert open_image(tmp_path / "3.ome.tif").spacing == pytest.approx({"X": 4e-6})
    (tmp_path / "1.ome.tif").unlink()
    with pytest.raises(InputError, match=r"1\.ome\.tif: no such file"):
        open_image(tmp_path / "0.ome.tif").read()


def test_leica_regions_are_images_without_the_overview(tmp_path):
    images = "".join(
        f'<image name="{name}"><pixels><dimension r="0" ifd="{index}"/></pixels>'
        f'<view sizeX="{width}" sizeY="{height}" offsetX="{index}" offsetY="0"/></image>'
        for index, (name, width, height) in enumerate(
            [("map", 9e6, 6e6), ("a", 24000, 16000), ("b", 5e3, 5e3)]
        )
    )
    xml = f'<?xml version="1.0"?><scn><collection sizeX="{9e6}" sizeY="{6e6}">{images}</collection></scn>'
    pages = [(RGB, {"description": xml}), (RGB[:32, :48], {}), (RGB[:20, :20], {})]
    path = write_pages(tmp_path / "a.scn", pages)
    assert list_image_names(path) == ("a", "b")
    assert_array_equal(open_image(path, image_name="b").read(), RGB[:20, :20])
    assert open_image(path, image_name="a").pixel_size == pytest.approx((0.5e-6, 0.5e-6))


def test_micromanager_positions_are_images_without_ome_xml(tmp_path):
    summary = {"MicroManagerVersion": "2", "Frames": 1, "Positions": 2, "Channels": 2, "PixelSize_um": 0.4}
    summary = json.dumps(summary | {"ChNames": ["DAPI", "GFP"]}).encode().ljust(200)
    data, index_map = bytearray(40) + summary, b""
    for index, plane in enumerate(PLANES):
        pixel_offset = len(data) + 162  # after 13 tags
        tags = {256: 96, 257: 64, 258: 8, 259: 1, 262: 1, 273: pixel_offset, 274: 1, 277: 1, 278: 64}
        tags |= {279: plane.size, 284: 1, 296: 1}
        index_map += struct.pack("<5I", index % 2, 0, 0, index // 2, len(data))
        data += struct.pack("<H", 13) + b"".join(struct.pack("<HHII", c, 4, 1, v) for c, v in tags.items())
        data += struct.pack("<HHII", 51123, 2, 8, pixel_offset + plane.size)
        data += (
            struct.pack("<I", (pixel_offset + plane.size + 8) * (index < 3)) + plane.tobytes() + b'{"a": 1}'
        )
    data[:40] = struct.pack("<2sH9I", b"II", 42, 240, 54773648, len(data), 0, 0, 0, 0, 2355492, 200)
    (tmp_path / "a.tif").write_bytes(data + struct.pack("<II", 3453623, 4) + index_map)
    assert list_image_names(tmp_path / "a.tif") == ("R0", "R1")
    image = open_image(tmp_path / "a.tif", image_name="R1")
    assert_array_equal(image.read(), PLANES[2:].transpose(1, 2, 0))
    assert (image.channel_names, image.pixel_size) == (("DAPI", "GFP"), pytest.approx((0.4e-6, 0.4e-6)))


PHILIPS = (
    '<?xml version="1.0"?><DataObject><Attribute Name="DICOM_PIXEL_SPACING">"0.0002" "0.0003"</Attribute>'
    "</DataObject>"
)
METASERIES = (
    '<MetaData><PlaneInfo><prop id="spatial-calibration-state" type="bool" value="on"/>'
    '<prop id="spatial-calibration-x" type="float" value="0.3"/>'
    '<prop id="spatial-calibration-y" type="float" value="0.2"/>'
    '<prop id="spatial-calibration-units" type="string" value="um"/></PlaneInfo></MetaData>'
)
ZEISS_SEM = "AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 2.5 nm\r\n"


@pytest.mark.parametrize(
    ("options", "micrometres"),
    [
        ({"description": "Aperio Image Library\n96x64|AppMag = 20|MPP = 0,4990|Left = 1"}, (0.499, 0.499)),
        ({"description": PHILIPS, "software": "Philips DP v1.0"}, (0.2, 0.3)),
        ({"description": METASERIES, "software": "MetaSeries"}, (0.2, 0.3)),
        ({"extratags": [(34118, "s", 0, ZEISS_SEM, True)]}, (0.0025, 0.0025)),
        ({"description": "ImageJ=1.49h\nunit=um\n", "resolution": (2000, 2000), "resolutionunit": 3}, (5, 5)),
        (
            {"description": "Aperio Image Library|MPP = ?", "resolution": (5e3, 5e3), "resolutionunit": 3},
            (2, 2),
        ),
    ],
)
def test_vendor_pixel_size(tmp_path, options, micrometres):
    image = open_image(write_pages(tmp_path / "a.tif", [(PLANES[0], options)]))
    assert np.multiply(image.pixel_size, 1e6) == pytest.approx(micrometres)


def test_qptiff_channels_are_named(tmp_path):
    elements = ["<Name>DAPI</Name>", "<Name>Cy3</Name><Biomarker>CD8</Biomarker>"]
    pages = [
        (plane, {"description": f"<QPI>{element}</QPI>", "software": "PerkinElmer-QPI"})
        for plane, element in zip(PLANES, elements, strict=False)
    ]
    image = open_image(write_pages(tmp_path / "a.qptiff", [*pages, (RGB[::4, ::4], {})]))
    assert image.channel_names == ("DAPI", "CD8")


@pytest.mark.parametrize("section", ["[Image]\r\nResolutionY=50", "[PrivateFei]\r\nDatabarHeight=14"])
def test_data_bar_of_an_electron_micrograph_is_nodata(tmp_path, section):
    header = f"[Scan]\r\nPixelWidth=5e-009\r\nPixelHeight=6e-009\r\n{section}\r\n"
    image = open_image(
        write_pages(tmp_path / "a.tif", [(PLANES[0], {"extratags": [(34682, "s", 0, header)]})])
    )
    assert image.pixel_size == (6e-9, 5e-9)
    assert_array_equal(image.pixels().valid, np.indices((64, 96))[0] < 50)


def test_missing_tiles_of_a_slide_are_nodata_at_every_level(tmp_path):
    tiles = [
        RGB[y : y + 32, x : x + 32] if (y, x) != (32, 64) else None for y in (0, 32) for x in (0, 32, 64)
    ]
    options = {"shape": RGB.shape, "dtype": "u1", "tile": (32, 32), "compression": "zlib", "subifds": 1}
    pages = [(iter(tiles), options), (RGB[::2, ::2], {"subfiletype": 1, "tile": (32, 32)})]
    image = open_image(write_pages(tmp_path / "a.tif", pages))
    expected = np.ones((64, 96), bool)
    expected[32:, 64:] = False
    assert len(image.levels) == 2
    assert_array_equal(image.pixels().valid, expected)
    assert_array_equal(image.pixels(scale=0.5).valid, expected[::2, ::2])
