"""Files that contain several images, and files whose headers refer to other files."""

import gzip
import json
import shlex
import uuid

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
import zarr

from pottics_dask.data import file_headers, open_dataset, open_inputs
from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.io.source import Source

NAMES = ("tip", "base", "middle")  # not in alphabetical order


def make_plane(value, size=16):
    return np.full((size, size), value, np.uint8)


def write_scenes(path, planes, names=NAMES):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, ome=True) as writer:
        for index, plane in enumerate(planes):
            writer.write(plane, metadata={"axes": "YX"} | ({"Name": names[index]} if names else {}))


def write_ngff(path, values, scale=1.0):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("0", data=values)
    datasets = [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [scale, scale]}]}]
    axes = [{"name": name, "type": "space"} for name in "yx"]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    return group


def write_labelled_ngff(path, image, masks, scale=1.0):
    write_ngff(path, image).create_group("labels").attrs["labels"] = list(masks)
    for name, mask in masks.items():
        write_ngff(path / "labels" / name, mask, scale)


def write_plate(path, label_names):
    plate, wells = zarr.open_group(path, mode="w", zarr_format=2), ("A/1", "B/2")
    plate.attrs["plate"] = {"version": "0.4", "wells": [{"path": well} for well in wells]}
    for index, well in enumerate(wells):
        plate.create_group(well).attrs["well"] = {"version": "0.4", "images": [{"path": "0"}]}
        write_labelled_ngff(
            path / well / "0", make_plane(10 + index), dict.fromkeys(label_names, make_plane(index))
        )


def read_pairs(dataset):
    """Return the first value of each sample's image and mask, by name."""
    assert not dataset.problems
    return {
        sample.name: tuple(
            source and int(open_image(source).read()[0, 0, 0])
            for source in (sample.image, sample.labels and sample.labels.source)
        )
        for sample in dataset
    }


SCENES = [make_plane(10 + index) for index in range(3)]
MASKS = [make_plane(index) for index in range(3)]
EXPECTED_PAIRS = {f"x_{name}": (10 + index, index) for index, name in enumerate(NAMES)}


@pytest.mark.parametrize("name", ["masks/x_{}.png", "masks/x/{}.png", "masks/{}.png", "masks/x_{}_mask.png"])
def test_each_scene_is_paired_with_its_own_mask_file(folder, name):
    write_scenes(folder.root / "images/x.ome.tif", SCENES)
    for scene, mask in zip(NAMES, MASKS, strict=True):
        folder.write(name.format(scene), mask)
    assert read_pairs(open_dataset(folder.root)) == EXPECTED_PAIRS
    assert {sample.name for sample in open_inputs(folder.root)} == EXPECTED_PAIRS.keys()


@pytest.mark.parametrize(("names", "step"), [(None, 1), (NAMES[::-1], -1)])
@pytest.mark.parametrize(("image", "mask"), [("images/x", "masks/x"), ("x", "x_mask")])
def test_scenes_of_a_mask_file_are_paired_by_name_or_else_in_order(folder, image, mask, names, step):
    write_scenes(folder.root / f"{image}.ome.tif", SCENES)
    write_scenes(folder.root / f"{mask}.ome.tif", MASKS[::step], names)
    assert read_pairs(open_dataset(folder.root)) == EXPECTED_PAIRS
    assert (
        read_pairs(open_dataset(folder.root, images=f"{image}.ome.tif", masks=f"{mask}.ome.tif"))
        == EXPECTED_PAIRS
    )
    assert len(open_inputs(folder.root)) == 3
    manifest = folder.write("pairs.csv", f"image,mask\n{image}.ome.tif,{mask}.ome.tif\n")
    assert read_pairs(open_dataset(manifest)) == EXPECTED_PAIRS


def test_masks_that_fit_no_single_scene_are_errors(folder):
    write_scenes(folder.root / "images/x.ome.tif", SCENES, None)
    write_scenes(folder.root / "masks/x.ome.tif", MASKS[:2], None)
    write_scenes(folder.root / "images/y.ome.tif", SCENES)
    folder.write("masks/y.png", MASKS[0])
    dataset = open_dataset(folder.root)
    assert [problem.kind for problem in dataset.problems] == ["unpaired mask"] * 3
    assert not any(sample.labels for sample in dataset)


def test_mask_named_after_the_file_labels_the_only_scene_of_its_size(folder):
    write_scenes(folder.root / "images/x.ome.tif", [make_plane(10), make_plane(11, 64)])
    folder.write("masks/x.png", make_plane(1, 64))
    assert read_pairs(open_dataset(folder.root)) == {"x_tip": (10, None), "x_base": (11, 1)}


def test_split_list_names_a_whole_file_or_one_scene(folder):
    for name in "xy":
        write_scenes(folder.root / f"images/{name}.ome.tif", SCENES)
        write_scenes(folder.root / f"masks/{name}.ome.tif", MASKS)
    folder.write("train.txt", "x.ome.tif")
    folder.write("test.txt", "y_tip")
    assert open_dataset(folder.root).splits == {"train": EXPECTED_PAIRS.keys(), "test": {"y_tip"}}


def test_shapes_name_a_scene_as_qupath_does(folder):
    write_scenes(folder.root / "x.ome.tif", SCENES)
    geometry = {"type": "Polygon", "coordinates": [[[0, 0], [8, 0], [8, 8], [0, 0]]]}
    layer = json.dumps({"type": "Feature", "geometry": geometry, "properties": {"class": "cell"}})
    folder.write("x.ome.tif - base.geojson", layer)
    folder.write("x.geojson", layer)
    dataset = open_dataset(folder.root)
    assert [sample.name for sample in dataset if sample.labels] == ["x_base"]
    assert "x.geojson: belongs to no image" in dataset.problems[0].message


def test_manifest_selects_scenes_by_a_column(folder):
    write_scenes(folder.root / "x.ome.tif", SCENES)
    for index, mask in enumerate(MASKS):
        folder.write(f"{index}.png", mask)
    rows = "image,scene,mask,split\nx.ome.tif,tip,0.png,train\nx.ome.tif,Base,1.png,test\n"
    dataset = open_dataset(folder.write("manifest.csv", rows))
    assert read_pairs(dataset) == {"x_tip": (10, 0), "x_base": (11, 1)}
    assert dataset.splits == {"train": {"x_tip"}, "test": {"x_base"}}
    unknown, absent = open_dataset(
        folder.write("manifest.csv", rows + "x.ome.tif,top,2.png,\nx.ome.tif,,2.png,")
    ).problems
    assert "has no scene 'top'" in unknown.message
    assert "`scene` column" in absent.message


def test_each_field_of_a_plate_has_its_own_name_labels_and_digest(tmp_path):
    write_plate(plate := tmp_path / "plate.zarr", ["cells"])
    expected = {"plate_A_1_0": (10, 0), "plate_B_2_0": (11, 1)}
    assert read_pairs(open_dataset(tmp_path)) == read_pairs(open_dataset(plate)) == expected
    assert [sample.name for sample in open_inputs([plate / "A/1/0", plate / "B/2/0"])] == list(expected)
    assert read_pairs(open_dataset(plate / "B/2/0")) == {"plate_B_2_0": (11, 1)}
    digests = [sample.image.digest() for sample in open_inputs(plate)]
    write_ngff(plate / "B/2/0", make_plane(99))
    assert [sample.image.digest() in digests for sample in open_inputs(plate)] == [True, False]


def test_proposed_command_selects_one_of_a_plates_label_sets(tmp_path):
    write_plate(tmp_path / "plate.zarr", ["cells", "nuclei"])
    with pytest.raises(InputError, match="several sets of labels") as error:
        open_dataset(tmp_path)
    *_, images, _, masks = shlex.split(str(error.value).splitlines()[-1])
    assert read_pairs(open_dataset(images=images, masks=masks)) == {
        "plate_A_1_0": (10, 0),
        "plate_B_2_0": (11, 1),
    }


def test_coarse_labels_of_bioformats2raw_are_upsampled(tmp_path):
    zarr.open_group(tmp_path / "x.zarr", mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    coarse = np.arange(64, dtype=np.uint8).reshape(8, 8)
    write_labelled_ngff(tmp_path / "x.zarr/0", make_plane(5, 15), {"cells": coarse}, scale=2.0)
    labels = open_image(open_dataset(tmp_path)[0].labels.source)
    expected = coarse.repeat(2, 0).repeat(2, 1)[:15, :15]
    assert np.array_equal(labels.read()[..., 0], expected)
    assert np.array_equal(labels.read(np.s_[3:8, 5:6])[..., 0], expected[3:8, 5:6])
    write_ngff(tmp_path / "x.zarr/0/labels/cells", coarse)  # a part of the image, at its own scale
    assert open_image(open_dataset(tmp_path)[0].labels.source).shape == (8, 8)


def test_files_of_one_ome_tiff_are_one_image(folder):
    files = [(f"scene_C{index}.ome.tif", uuid.UUID(int=index + 1).urn) for index in range(2)]
    elements = (
        '<Channel ID="Channel:0:0" SamplesPerPixel="1"/><Channel ID="Channel:0:1" SamplesPerPixel="1"/>'
    )
    for index, (name, urn) in enumerate(files):
        reference = f'<UUID FileName="{name}">{urn}</UUID>'
        elements += f'<TiffData FirstC="{index}" IFD="0" PlaneCount="1">{reference}</TiffData>'
    for index, (name, urn) in enumerate(files):
        description = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="{urn}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
            f'SizeX="16" SizeY="16" SizeC="2" SizeZ="1" SizeT="1">{elements}</Pixels></Image></OME>'
        )
        folder.write(name, make_plane(index), description=description, metadata=None)
    for inputs in (folder.root, [folder.root / name for name, _ in files]):
        [sample] = open_inputs(inputs)
        assert (sample.name, len(sample.image.files)) == ("scene", 2)
        assert open_image(sample.image).read()[0, 0].tolist() == [0, 1]


def write_dicom(path, series_number, z):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, f"1.2.{series_number}"
    dataset.ImagePositionPatient, dataset.ImageOrientationPatient = [0, 0, z], [1, 0, 0, 0, 1, 0]
    dataset.set_pixel_data(make_plane(z), "MONOCHROME2", 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_dicom_series_is_one_volume_unless_its_slices_have_masks(folder, suffix):
    for patient, z in np.ndindex(2, 3):
        write_dicom(folder.root / f"images/p{patient}/IM{2 - z}{suffix}", patient, z)
    for patient in range(2):
        folder.write(f"masks/p{patient}.tif", np.stack(MASKS), imagej=True, metadata={"axes": "ZYX"})
    for options in ({}, {"images": "images", "masks": "masks"}):
        assert read_pairs(open_dataset(folder.root, **options)) == {"p0": (0, 0), "p1": (0, 0)}
    assert [open_image(sample.image).stack for sample in open_inputs(folder.root)] == [{"Z": 3}] * 2
    manifest = folder.write("lists/pairs.csv", "image,mask\n../images/p0,../masks/p0.tif\n")
    assert [open_image(sample.image).stack for sample in open_dataset(manifest)] == [{"Z": 3}]
    for patient in range(2):
        (folder.root / f"masks/p{patient}.tif").unlink()
        folder.write(f"masks/p{patient}/IM0.png", MASKS[1])
    assert read_pairs(open_dataset(folder.root))["p1/IM0"] == (2, 1)


def test_every_image_like_file_is_listed_and_sidecars_are_not(folder):
    for name in (
        "a.nii.gz",
        "b.mrc",
        "c.h5",
        "d.nrrd",
        "e.npy",
        "f.tif",
        "f.npy",
        "f.tif.ovr",
        "f.tif.aux.xml",
        "f.tfw",
    ):
        folder.write(name, gzip.compress(b"damaged"))
    folder.write("run1", "notes")
    folder.write("tile.tif", make_plane(7))
    source = '<SimpleSource><SourceFilename relativeToVRT="1">tile.tif</SourceFilename></SimpleSource>'
    band = f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand>'
    folder.write("mosaic.vrt", f'<VRTDataset rasterXSize="16" rasterYSize="16">{band}</VRTDataset>')
    *damaged, mosaic = open_inputs(folder.root)
    assert [sample.name for sample in (*damaged, mosaic)] == [*"abcdef", "mosaic"]
    assert [file.path.name for file in mosaic.image.files] == ["mosaic.vrt", "tile.tif"]
    for sample in damaged:
        with pytest.raises(InputError, match=sample.image.path.name):
            open_image(sample.image)
    folder.write("tile_mask.png", MASKS[1])  # the tiles are labelled, so they are the images
    assert [sample.name for sample in open_dataset(folder.root) if sample.name not in "abcdef"] == ["tile"]


def test_unchanged_files_are_not_opened_again(folder, monkeypatch):
    monkeypatch.setattr(file_headers, "TIMESTAMP_RESOLUTION", -1)
    write_scenes(folder.root / "x.ome.tif", SCENES)
    for index in range(3):
        folder.write(f"plain_{index}.tif", make_plane(index))
    first = open_inputs(folder.root)
    write_scenes(folder.root / "plain_2.tif", SCENES[:2])
    opened, open_file = set(), Source._open_local
    monkeypatch.setattr(
        Source, "_open_local", lambda self, path: opened.add(path.name) or open_file(self, path)
    )
    second = open_inputs(folder.root, header_cache=json.loads(json.dumps(first.header_cache)))
    assert (len(first), len(second), opened) == (6, 7, {"plain_2.tif"})


@pytest.mark.parametrize("suffix", [".tif", ".nii.gz"])
def test_nnunet_volumes_have_a_file_for_each_channel(folder, suffix):
    volume = np.arange(3 * 8 * 4, dtype=np.uint8).reshape(3, 8, 4)
    settings = {"labels": {"background": 0, "cell": 1}, "channel_names": {"0": "a", "1": "b"}}
    folder.write("dataset.json", json.dumps(settings))
    for name, values in (
        ("imagesTr/x_0000", volume),
        ("imagesTr/x_0001", volume + 100),
        ("labelsTr/x", volume % 2),
    ):
        folder.write(f"{name[:10]}.json", '{"spacing": [2, 1, 1]}')
        if suffix == ".tif":
            folder.write(name + suffix, values, photometric="minisblack")
        else:
            nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), folder.root / (name + suffix))
    for [sample] in (open_dataset(folder.root), open_inputs(folder.root / "imagesTr")):
        image = open_image(sample.image)
        assert (sample.name, image.stack) == ("x", {"Z": 3})
        assert np.array_equal(image.read(plane=2), np.dstack([volume[2], volume[2] + 100]))
