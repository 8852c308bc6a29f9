"""NIfTI, MRC, DICOM and HDF5, compared with the libraries that write them."""

import gzip
import io
import json
from dataclasses import replace

import h5py
import imagecodecs
import mrcfile
import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.pixels import apply_modality_lut

from pottics_dask.errors import InputError
from pottics_dask.images.containers import gzip_ranges
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.opening import list_image_names, list_images, open_image
from pottics_dask.images.writers import Layer
from pottics_dask.images.writers.volumes import encode_mrc, encode_nifti
from pottics_dask.io.source import Source

VOLUME = np.random.default_rng(0).integers(-1000, 3000, (4, 12, 17), np.int16)
MASK = (VOLUME > 1000).astype(np.uint8)
AFFINE = np.array([[0, -0.7, 0, 30], [0.5, 0, 0, -12], [0, 0, 2, 7], [0, 0, 0, 1]])


def read_volume(image):
    return np.stack([image.read(plane=plane) for plane in range(image.planes)]).squeeze()


def write_nifti(path, values, image_class=nibabel.Nifti1Image, byte_order="<"):
    image = image_class(values.T, AFFINE, image_class.header_class(endianness=byte_order), dtype=values.dtype)
    image.set_qform(AFFINE, 1)
    image.header.set_xyzt_units("micron", "msec")
    image.header.set_slope_inter(0.5, -3)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the data offset"))
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.nii", {}), ("a.nii.gz", {"byte_order": ">"}), ("a.nii.gz", {"image_class": nibabel.Nifti2Image})],
)
def test_nifti_is_read_and_its_mask_has_its_geometry(tmp_path, name, options):
    path = write_nifti(tmp_path / name, VOLUME, **options)
    image, expected = open_image(path), nibabel.load(path)
    assert_array_equal(read_volume(image), expected.get_fdata().T)
    assert_array_equal(read_volume(image.without_decoding()), VOLUME)
    assert image.spacing == pytest.approx({"X": 0.5e-6, "Y": 0.7e-6, "Z": 2e-6}, abs=1e-12)
    (tmp_path / "mask.nii.gz").write_bytes(b"".join(encode_nifti(Layer(MASK), image)))
    mask = nibabel.load(tmp_path / "mask.nii.gz")
    assert_array_equal(np.asarray(mask.dataobj), MASK.T, strict=True)
    assert_array_equal(mask.affine, expected.affine)
    assert_array_equal(mask.get_qform(), expected.get_qform())
    assert mask.header.get_xyzt_units() == ("micron", "msec")


@pytest.mark.parametrize(
    ("shape", "axes", "channel_count", "mask_shape"),
    [
        ((2, 2, 12, 17), None, 1, (2, 2, 12, 17)),
        ((2, 2, 12, 17), "CZYX", 2, (2, 12, 17)),
        ((2, 1, 2, 12, 17), None, 2, (2, 12, 17)),
        ((1, 12, 17), None, 1, (1, 12, 17)),
        ((12, 17), None, 1, (12, 17)),
    ],
)
def test_nifti_mask_has_no_channel_axis(tmp_path, shape, axes, channel_count, mask_shape):
    image = open_image(write_nifti(tmp_path / "a.nii", np.resize(VOLUME, shape)), axes)
    labels = np.resize(MASK, (*image.stack.values(), *image.shape))
    mask = nibabel.Nifti1Image.from_bytes(gzip.decompress(b"".join(encode_nifti(Layer(labels), image))))
    assert image.channels == channel_count
    assert_array_equal(np.asarray(mask.dataobj).T, labels.reshape(mask_shape), strict=True)


@pytest.mark.parametrize(("name", "compression"), [("a.mrc", None), ("a.map.gz", "gzip")])
@pytest.mark.parametrize("labels", [MASK, MASK * 255, MASK * np.uint32(70_000)])
def test_mrc_is_read_and_its_mask_has_its_geometry(tmp_path, name, compression, labels):
    with mrcfile.new(tmp_path / name, VOLUME.astype(">i2"), compression) as file:
        file.voxel_size, file.header.origin, file.header.nxstart = (10, 20, 30), (1, 2, 3), -5
        file.header.mapc, file.header.mapr = 2, 1
        file.set_extended_header(np.zeros(20, "V1"))
    image = open_image(tmp_path / name)
    assert_array_equal(read_volume(image), VOLUME)
    assert image.spacing == pytest.approx({"X": 2e-9, "Y": 1e-9, "Z": 3e-9}, abs=1e-15)
    (tmp_path / "mask.mrc").write_bytes(b"".join(encode_mrc(Layer(labels), image)))
    assert mrcfile.validate(tmp_path / "mask.mrc", io.StringIO())
    with mrcfile.open(tmp_path / "mask.mrc") as mask:
        assert_array_equal(mask.data, labels)
        assert (mask.voxel_size.item(), mask.header.origin.item()) == ((10, 20, 30), (1, 2, 3))
        assert (mask.header.nxstart, mask.header.mapc) == (-5, 2)


def test_gzip_ranges_are_read_in_any_order(tmp_path, monkeypatch):
    for name, size in (("_BLOCK_SIZE", 1000), ("_INPUT_SIZE", 70), ("_FETCH_SIZE", 300)):
        monkeypatch.setattr(gzip_ranges, name, size)
    data = VOLUME.tobytes() + bytes(9000) + VOLUME.tobytes()
    (tmp_path / "a.gz").write_bytes(gzip.compress(data[:2000]) + gzip.compress(data[2000:]) + bytes(9))
    ranges = gzip_ranges.GzipRanges(ByteRanges(Source.of(tmp_path / "a.gz")))
    extents = np.random.default_rng(0).integers(0, (len(data) + 2000, 2500), (60, 2)).tolist()
    assert ranges.read(extents) == [data[offset : offset + length] for offset, length in extents]


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mrc", "a.h5", "a.dcm"])
def test_truncated_volume_raises_input_error(tmp_path, name):
    path = tmp_path / name
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file["data"] = VOLUME[0]
    else:
        {"mrc": mrcfile.write, "dcm": write_dicom}.get(name[-3:], write_nifti)(path, VOLUME[0])
    data = path.read_bytes()
    for size in (0, 100, len(data) - 100):
        path.write_bytes(data[:size])
        with pytest.raises(InputError):
            read_volume(open_image(path))


def write_dicom(path, values, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    dataset.set_pixel_data(values, attributes.pop("PhotometricInterpretation", "MONOCHROME2"), 16)
    dataset.update({"PixelSpacing": [0.7, 0.5]} | attributes)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_dicom_series(directory, positions, slopes=(2, 2, 2, 2)):
    """The slices are sagittal, so their normal is -x. Their names have no suffix."""
    paths = [
        write_dicom(
            directory / f"IM{index}",
            VOLUME[index],
            ImagePositionPatient=[-position, 5, 9],
            ImageOrientationPatient=[0, 1, 0, 0, 0, -1],
            InstanceNumber=index,
            RescaleSlope=slope,
            RescaleIntercept=-1024,
        )
        for index, (position, slope) in enumerate(zip(positions, slopes, strict=False))
    ]
    return paths, replace(Source.of(paths[0]), companions=tuple(map(Source.of, paths[1:])))


@pytest.mark.parametrize("slopes", [(2, 2, 2, 2), (1, 0.5, 3, 2)])
def test_dicom_series_is_sorted_by_position_and_rescaled(tmp_path, slopes):
    paths, source = write_dicom_series(tmp_path, (10, -2.5, 22.5, -15), slopes)
    datasets = [pydicom.dcmread(paths[index]) for index in (3, 1, 0, 2)]
    image = open_image(source)
    assert_allclose(read_volume(image), [apply_modality_lut(d.pixel_array, d) for d in datasets])
    assert image.spacing == pytest.approx({"X": 0.5e-3, "Y": 0.7e-3, "Z": 12.5e-3})
    assert len({list_images(path)[0].series_id for path in paths} - {""}) == 1


def test_dicom_slices_at_one_position_are_time_points(tmp_path):
    image = open_image(write_dicom_series(tmp_path, (3, 3, 0, 0))[1])
    assert image.stack == {"T": 2, "Z": 2}
    assert_array_equal(read_volume(image.without_decoding()), VOLUME[[2, 0, 3, 1]])
    assert "Z" not in open_image(write_dicom_series(tmp_path, (0, 1, 3))[1]).spacing
    with pytest.raises(InputError, match="1 images at some positions and 2"):
        open_image(write_dicom_series(tmp_path, (0, 0, 3))[1])


def test_enhanced_dicom_frames_are_sorted_by_position(tmp_path):
    def create_item(**attributes):
        item = pydicom.Dataset()
        item.update(attributes)
        return [item]

    groups = [
        create_item(PlanePositionSequence=create_item(ImagePositionPatient=[0, 0, -z]))[0] for z in range(4)
    ]
    shared = create_item(
        PlaneOrientationSequence=create_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=create_item(PixelSpacing=[2, 3]),
        PixelValueTransformationSequence=create_item(RescaleSlope=2, RescaleIntercept=1),
    )
    options = {"PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": shared}
    image = open_image(write_dicom(tmp_path / "a.dcm", VOLUME, **options))
    assert_array_equal(read_volume(image), VOLUME[::-1] * 2 + 1)
    assert image.spacing == pytest.approx({"Y": 2e-3, "X": 3e-3, "Z": 1e-3})


@pytest.mark.parametrize(
    "syntax", ["JPEGLosslessSV1", "JPEGLSLossless", "RLELossless", "ExplicitVRLittleEndian"]
)
def test_large_compressed_dicom_keeps_negative_values(tmp_path, syntax):
    values = np.resize(VOLUME, (3, 100, 90))
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", values, BitsStored=13))
    if syntax == "RLELossless":
        dataset.compress(pydicom.uid.RLELossless)
    elif syntax.startswith("JPEG"):
        encode = imagecodecs.jpegls_encode if "LS" in syntax else imagecodecs.ljpeg_encode
        frames = [bytes(encode(frame)) for frame in values.astype(np.uint16) % 2**13]
        dataset.PixelData = pydicom.encaps.encapsulate(frames)
        dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", getattr(pydicom.uid, syntax)
    dataset.save_as(tmp_path / "a.dcm")
    assert_array_equal(read_volume(open_image(tmp_path / "a.dcm")), values, strict=True)


def test_radiograph_is_in_no_series_and_is_shown_with_zero_as_black(tmp_path):
    values = np.abs(VOLUME[0]).astype(np.uint16)
    path = write_dicom(tmp_path / "a.dcm", values, PhotometricInterpretation="MONOCHROME1", BitsStored=12)
    assert list_images(path)[0].series_id == ""
    assert_array_equal(open_image(path).read()[..., 0], values)
    assert_array_equal(open_image(path).pixels().values[..., 0], 4095 - values)


def test_hdf5_datasets_are_images_with_their_axes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["times"], file["names"] = np.arange(5), np.array([[b"a", b"b"]] * 2)
        ilastik = file.create_dataset("export/data", data=VOLUME.T[None], chunks=(1, 5, 5, 2), compression=1)
        ilastik.attrs["axistags"] = json.dumps({"axes": [{"key": key, "resolution": 0} for key in "txyc"]})
        file["fiji"] = VOLUME.astype(">i2")
        file["fiji"].attrs["element_size_um"] = [3, 2, 1]
        file["packed"] = VOLUME
        file["packed"].attrs.update({"scale_factor": [0.5], "_FillValue": VOLUME[0, 0, :1]})
        for dimension, label in zip(file["packed"].dims, ("time", "lat", "lon"), strict=True):
            dimension.label = label
    assert list_image_names(tmp_path / "a.h5") == ("export_data", "fiji", "packed")
    ilastik, fiji, packed = (
        open_image(tmp_path / "a.h5", image_name=n) for n in ("export_data", "fiji", "packed")
    )
    assert_array_equal(ilastik.read(np.s_[2:9, 4:]), VOLUME.transpose(1, 2, 0)[2:9, 4:])
    assert_array_equal(read_volume(fiji), VOLUME)
    assert fiji.spacing == pytest.approx({"Z": 3e-6, "Y": 2e-6, "X": 1e-6})
    assert packed.stack == {"T": 4}
    assert_array_equal(read_volume(packed), np.where(VOLUME[0, 0, 0] == VOLUME, np.nan, VOLUME / 2))


def test_virtual_hdf5_dataset_is_not_read_as_its_fill_value(tmp_path):
    layout = h5py.VirtualLayout((12, 17), "i2")
    layout[:] = h5py.VirtualSource("other.h5", "data", (12, 17))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    with pytest.raises(InputError, match="in other files"):
        open_image(tmp_path / "a.h5")
