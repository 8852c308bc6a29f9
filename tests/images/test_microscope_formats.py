"""ND2, LIF and CZI. Their libraries cannot write, so the files are packed here and read by both."""

import pickle
import struct
import sys

import czifile
import imagecodecs
import liffile
import nd2
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal

from pottics_dask.errors import InputError
from pottics_dask.images.opening import list_image_names, open_image

VALUES = np.random.default_rng(0).integers(1, 4096, (3, 2, 2, 12, 17), np.uint16)  # T or Z, position, C, Y, X
RGB = np.random.default_rng(1).integers(0, 256, (12, 17, 3), np.uint8)
WINDOW = np.s_[3:9, 5:16]


def read_planes(image, window=None):
    """Return an array of (planes, channels, rows, columns)."""
    return np.stack([image.read(window, plane=plane).transpose(2, 0, 1) for plane in range(image.planes)])


def pack_nd2_value(name, value):
    prefix = bytes([len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        body = b"".join(pack_nd2_value(*item) for item in value.items())
        size = struct.pack("<IQ", len(value), 1 + len(prefix) + 12 + len(body))
        return b"\x0b" + prefix + size + body + bytes(8 * len(value))
    if isinstance(value, str):
        return b"\x08" + prefix + f"{value}\0".encode("utf-16-le")
    type_code, number_format = {bool: (1, "?"), int: (2, "<i"), float: (6, "<d")}[type(value)]
    return bytes([type_code]) + prefix + struct.pack(number_format, value)


def pack_nd2_chunk(name, data, name_size=4072):
    return struct.pack("<IIQ", 0x0ABECEDA, name_size, len(data)) + name.ljust(name_size, b"\0") + data


def write_nd2(path, is_calibrated=True):
    attributes = {"uiWidth": 17, "uiWidthBytes": 68, "uiHeight": 12, "uiComp": 2, "uiSequenceCount": 6}
    attributes |= {"uiBpcInMemory": 16, "uiBpcSignificant": 12}
    positions = {"eType": 2, "uLoopPars": {"Points": {"a": {"dPosName": "left"}, "b": {"dPosName": "a/b"}}}}
    times = {"uiCount": 3, "dStart": 0.0, "dPeriod": 500.0, "dDuration": 0.0}
    probe = {"pFluorescentProbe": {"m_sName": "dye"}}
    planes = {"uiCount": 2, "sPlaneNew": {name: {"sDescription": name} | probe for name in ("DAPI", "GFP")}}
    picture = {"bCalibrated": is_calibrated, "dCalibration": 0.25, "sPicturePlanes": planes}
    experiment = {"eType": 1, "uLoopPars": times, "ppNextLevelEx": {"a": positions}}
    chunks = {
        b"ImageAttributesLV!": pack_nd2_value("SLxImageAttributes", attributes),
        b"ImageMetadataLV!": pack_nd2_value("SLxExperiment", experiment),
        b"ImageMetadataSeqLV|0!": pack_nd2_value("SLxPictureMetadata", picture),
    }
    for index, frame in enumerate(VALUES.reshape(6, 2, 12, 17)):
        chunks[b"ImageDataSeq|%d!" % index] = bytes(8) + frame.transpose(1, 2, 0).tobytes()
    data, chunk_map = pack_nd2_chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32), b""
    for name, chunk in chunks.items():
        chunk_map += name + struct.pack("<QQ", len(data), len(chunk))
        data += pack_nd2_chunk(name, chunk)
    chunk_map += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(data))
    path.write_bytes(data + pack_nd2_chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", chunk_map, 32))
    return path


def describe_lif_series(name, dimensions, channels):
    """`dimensions` are (id, length, stride in bytes), and `channels` (lookup table, tag, bits, offset)."""
    dimension_elements = "".join(
        f'<DimensionDescription DimID="{dimension_id}" NumberOfElements="{length}" Origin="0" Unit="m" '
        f'Length="{(length - 1) * dimension_id * 1e-6}" BytesInc="{stride}" BitInc="0"/>'
        for dimension_id, length, stride in dimensions
    )
    channel_elements = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="{bits}" NameOfMeasuredQuantity="" '
        f'Min="0" Max="255" Unit="" LUTName="{table}" IsLUTInverted="0" BytesInc="{offset}" BitInc="0"/>'
        for table, tag, bits, offset in channels
    )
    return (
        f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channel_elements}</Channels>'
        f"<Dimensions>{dimension_elements}</Dimensions></ImageDescription></Image></Data>"
        f'<Memory MemoryBlockID="{name}"/></Element>'
    )


def write_lif(path):
    """A stack with two unstitched tiles, a BGR image with padded rows, and a line scan."""
    tile_dimensions = [(1, 17, 2), (2, 12, 34), (10, 2, 816), (3, 3, 1632)]
    elements = [
        describe_lif_series("tiles", tile_dimensions, [("Green", 0, 12, 0), ("Red", 0, 12, 408)]),
        describe_lif_series("colour", [(1, 17, 3), (2, 12, 60)], [("", 3 - i, 8, i) for i in range(3)]),
        describe_lif_series("line", [(1, 17, 1)], [("Gray", 0, 8, 0)]),
    ]
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="project"><Children>{"".join(elements)}'
    xml += "</Children></Element></LMSDataContainerHeader>"
    data = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    padded = np.pad(RGB[..., ::-1], ((0, 0), (0, 3), (0, 0)))
    for name, values in (("tiles", VALUES), ("colour", padded), ("line", RGB[0, :, 0])):
        data += struct.pack("<IIBQBI", 0x70, 14 + 2 * len(name), 0x2A, values.nbytes, 0x2A, len(name))
        data += name.encode("utf-16-le") + values.tobytes()
    path.write_bytes(data)
    return path


def pack_czi_segment(name, data):
    return struct.pack("<16sqq", name, len(data), len(data)) + data


def write_czi(path, subblocks, compression=0):
    """`subblocks` are (values, start along each axis, factor by which the values are downsampled)."""
    xml = (
        b"<ImageDocument><Metadata><Information><Image><Dimensions><Channels><Channel Name='DAPI'/>"
        b"<Channel Name='GFP'/></Channels><S><Scenes><Scene Index='0' Name='P1'><Shape Name='B2'/></Scene>"
        b"</Scenes></S></Dimensions></Image></Information><Scaling><Items><Distance Id='X'><Value>2e-7"
        b"</Value></Distance><Distance Id='Y'><Value>3e-7</Value></Distance></Items></Scaling></Metadata>"
        b"</ImageDocument>"
    )
    header_size, entries = 544, b""
    body = pack_czi_segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    for values, starts, factor in subblocks:
        pixel_type, offset = 3 if values.ndim == 3 else 1, header_size + len(body)
        entry = struct.pack("<2siqii6xi", b"DV", pixel_type, offset, 0, compression, len(starts))
        for axis, start in starts.items():
            stored = {"X": values.shape[1], "Y": values.shape[0]}.get(axis, 1)
            entry += struct.pack(
                "<4siifi", axis.encode(), start, stored * factor ** (axis in "XY"), 0, stored
            )
        data = (values[..., ::-1] if values.ndim == 3 else values).tobytes()
        if compression == 6:
            low_then_high = np.frombuffer(data, np.uint8).reshape(-1, 2).T.tobytes()
            data = b"\3\1\1" + imagecodecs.zstd_encode(low_then_high)
        elif compression == 5:
            data = imagecodecs.zstd_encode(data)
        header = struct.pack("<iiq", 0, 0, len(data)) + entry.ljust(240, b"\0")
        body, entries = body + pack_czi_segment(b"ZISRAWSUBBLOCK", header + data), entries + entry
    header = struct.pack("<ii44xqq", 1, 0, header_size + len(body), header_size).ljust(512, b"\0")
    directory = pack_czi_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(subblocks)) + entries)
    path.write_bytes(pack_czi_segment(b"ZISRAWFILE", header) + body + directory)
    return path


def write_czi_scenes(path, compression=0):
    subblocks = [
        (VALUES[z, scene, channel], {"X": 500 * scene - 7, "Y": 40, "C": channel, "Z": z, "S": scene}, 1)
        for z, scene, channel in np.ndindex(3, 2, 2)
    ]
    return write_czi(path, subblocks, compression)


def test_nd2_positions_are_images(tmp_path):
    path = write_nd2(tmp_path / "a.nd2")
    assert_array_equal(nd2.imread(path), VALUES)
    assert list_image_names(path) == ("left", "a_b")
    image = open_image(path, image_name="a_b")
    assert_array_equal(read_planes(image), VALUES[:, 1])
    assert (image.stack, image.channel_names) == ({"T": 3}, ("DAPI", "GFP"))
    assert image.spacing == pytest.approx({"X": 0.25e-6, "Y": 0.25e-6, "T": 0.5})


def test_uncalibrated_nd2_has_no_pixel_size(tmp_path):
    assert open_image(write_nd2(tmp_path / "a.nd2", False), image_name="left").pixel_size is None


def test_lif_series_and_tiles_are_images(tmp_path):
    path = write_lif(tmp_path / "a.lif")
    assert list_image_names(path) == ("tiles_M0", "tiles_M1", "colour", "line")
    assert_array_equal(liffile.imread(path, "tiles"), VALUES)
    image = open_image(path, image_name="tiles_M1")
    assert_array_equal(read_planes(image), VALUES[:, 1])
    assert (image.stack, image.channel_names) == ({"Z": 3}, ("Green", "Red"))
    assert image.spacing == pytest.approx({"X": 1e-6, "Y": 2e-6, "Z": 3e-6})
    with liffile.LifFile(path) as file:
        assert file.images["colour"].shape == RGB.shape
        assert_array_equal(file.images["colour"].asarray(), RGB)
    assert_array_equal(open_image(path, image_name="colour").read(WINDOW), RGB[WINDOW])
    with pytest.raises(InputError, match="line scan"):
        open_image(path, image_name="line")


@pytest.mark.parametrize("compression", [0, 5, 6])
def test_czi_scenes_are_images(tmp_path, compression):
    path = write_czi_scenes(tmp_path / "a.czi", compression)
    assert list_image_names(path) == ("B2_P1", "S1")
    image = open_image(path, image_name="S1")
    assert_array_equal(read_planes(image), VALUES[:, 1])
    assert (image.stack, image.channel_names) == ({"Z": 3}, ("DAPI", "GFP"))
    assert (image.pixel_size, image.may_lack_data) == ((3e-7, 2e-7), False)


def test_czi_mosaic_is_assembled_with_nodata_between_tiles(tmp_path):
    tiles = [(RGB[::-1], {"X": 10, "Y": 8, "C": 0, "M": 1}, 1), (RGB, {"X": 0, "Y": 0, "C": 0, "M": 0}, 1)]
    expected = np.squeeze(czifile.imread(write_czi(tmp_path / "tiles.czi", tiles)))
    pyramid_level = (RGB[:10, :13], {"X": 0, "Y": 0, "C": 0, "M": 2}, 2)
    values, valid = open_image(write_czi(tmp_path / "a.czi", [*tiles, pyramid_level])).pixels()
    assert_array_equal(values[valid], expected[valid])
    assert_array_equal(values[8:, 10:], RGB[::-1])
    assert valid.sum() == 2 * 12 * 17 - 4 * 7


FORMATS = [
    (write_nd2, "a.nd2", "a_b", "nd2"),
    (write_lif, "a.lif", "tiles_M1", "liffile"),
    (write_czi_scenes, "a.czi", "S1", "czifile"),
]


@pytest.mark.parametrize(("write", "file_name", "image_name", "library"), FORMATS)
def test_window_is_read_from_url_after_pickling(tmp_path, write, file_name, image_name, library):
    url = f"memory://{tmp_path.name}/{file_name}"
    MemoryFileSystem().pipe_file(url, write(tmp_path / file_name).read_bytes())
    image = pickle.loads(pickle.dumps(open_image(url, image_name=image_name)))
    assert_array_equal(read_planes(image, WINDOW), VALUES[:, 1, :, *WINDOW])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("write", "file_name", "image_name", "library"), FORMATS)
def test_truncated_file_raises_input_error(tmp_path, write, file_name, image_name, library):
    path = write(tmp_path / file_name)
    data = path.read_bytes()
    for size in (0, 100, len(data) // 2, len(data) - 1500):
        path.write_bytes(data[:size])
        with pytest.raises(InputError):
            read_planes(open_image(path, image_name=image_name))


@pytest.mark.parametrize(("write", "file_name", "image_name", "library"), FORMATS)
def test_missing_library_gives_install_command(tmp_path, monkeypatch, write, file_name, image_name, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf'{library}.*pip install "\.\[formats\]"'):
        open_image(write(tmp_path / file_name), image_name=image_name)
