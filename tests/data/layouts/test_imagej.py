"""ImageJ ROIs as labels. `roifile` writes the files, and its coordinates are the reference."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage.measure import points_in_poly

from pottics_dask.data import open_dataset, read_labels
from pottics_dask.data.labels.imagej_rois import parse_class_name
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Workers
from pottics_dask.pipeline.checking import check

roifile = pytest.importorskip("roifile")
ROI_TYPE, ImagejRoi = roifile.ROI_TYPE, roifile.ImagejRoi
SHAPE = 40, 60
POINTS = np.array([(5, 4), (40, 8), (31, 20), (44, 33), (9, 30)])


def make_polygon(points=POINTS, roitype=ROI_TYPE.POLYGON, name="0010-0020", **fields):
    roi = ImagejRoi.frompoints(points, name=name)
    for key, value in {"roitype": roitype, **fields}.items():
        setattr(roi, key, value)
    return roi


def make_rectangle(roitype=ROI_TYPE.RECT, **fields):
    return ImagejRoi(roitype=roitype, left=6, top=4, right=50, bottom=34, **fields)


def make_composite():
    rings = [[(2, 2), (30, 2), (30, 30), (2, 30)], [(9, 9), (20, 9), (9, 21)], [(40, 5), (55, 5), (50, 21)]]
    path = [n for ring in rings for n in (0, *ring[0], *(n for xy in ring[1:] for n in (1, *xy)), 4)]
    return make_rectangle(multi_coordinates=np.float32(path), shape_roi_size=len(path))


def rasterise(roi):
    """Return the pixels whose centres are inside an odd number of the ROI's rings."""
    centres = np.indices(SHAPE)[::-1].reshape(2, -1).T + 0.5
    rings = ImagejRoi.frombytes(roi.tobytes()).coordinates(multi=True)
    return (sum(points_in_poly(centres, ring) for ring in rings) % 2).reshape(SHAPE)


def write_rois(directory, name, *rois):
    path = directory.write(name, b"")
    path.unlink()
    if name.endswith(".roi"):
        rois[0].tofile(path)
    else:
        roifile.roiwrite(path, rois, name=[f"{index}" for index in range(len(rois))])


@pytest.mark.parametrize(
    ("roi", "max_difference"),
    [
        (make_polygon(), 4),  # pixel centres on an edge may be on either side
        (make_polygon(roitype=ROI_TYPE.TRACED), 4),
        (make_polygon(POINTS + np.float32(0.3), ROI_TYPE.FREEHAND), 0),
        (make_polygon(POINTS - 10), 4),
        (make_rectangle(), 0),
        (make_rectangle(ROI_TYPE.OVAL), 16),  # roifile approximates it with 32 vertices
        (make_composite(), 4),
    ],
    ids=["polygon", "traced", "subpixel", "clipped", "rectangle", "oval", "composite"],
)
def test_areas_equal_those_of_roifile(folder, roi, max_difference):
    folder.photo("a.png", SHAPE)
    write_rois(folder, "a.roi", roi)
    encoding, [labels] = folder.labels()
    assert encoding.names == ("background", "object")
    assert np.count_nonzero(labels != rasterise(roi)) <= max_difference


@pytest.mark.parametrize(
    ("roi", "area"),
    [
        (make_rectangle(rounded_rect_arc_size=20), 44 * 30 - (4 - np.pi) * 100),
        (make_rectangle(ROI_TYPE.OVAL), np.pi * 22 * 15),
        (
            make_polygon(
                np.array([(30, 5), (45, 20), (30, 35), (15, 20)]), options=roifile.ROI_OPTIONS.SPLINE_FIT
            ),
            0.97 * np.pi * 15**2,
        ),
    ],
    ids=["rounded", "oval", "spline"],
)
def test_curved_outlines_have_their_area(folder, roi, area):
    folder.photo("a.png", SHAPE)
    write_rois(folder, "a.roi", roi)
    assert folder.labels()[1][0].sum() == pytest.approx(area, rel=0.015)


@pytest.mark.parametrize(
    ("image", "archive"),
    [
        *(("a.png", name) for name in ("a_RoiSet.zip", "a.zip", "a.png.zip", "RoiSet_a.zip", "RoiSet.zip")),
        ("a.png", "a/RoiSet.zip"),
        ("images/a.png", "rois/a.zip"),
        ("set/train/a.png", "set/train/a_rois.zip"),
    ],
)
def test_archives_are_paired_with_their_images(folder, image, archive):
    folder.photo(image, SHAPE)
    write_rois(folder, archive, make_rectangle())
    encoding, [labels] = folder.labels()
    assert encoding.names == ("background", "object")
    assert_array_equal(labels, rasterise(make_rectangle()))


def test_classes_come_from_names_groups_and_files(folder, named):
    folder.photo("a.png", SHAPE)
    corners = [np.array([(x, 2), (x + 8, 2), (x, 12)]) for x in (2, 12, 22, 32)]
    rois = make_polygon(corners[0], name="cell-1"), make_polygon(corners[1], name="cell-2")
    write_rois(folder, "a_RoiSet.zip", *rois, make_polygon(corners[2], group=3, version=228))
    write_rois(folder, "a_nuclei.zip", make_polygon(corners[3]), make_polygon(roitype=ROI_TYPE.POLYLINE))
    assert named()[0][3, [3, 13, 23, 33, 43]].tolist() == ["cell", "cell", "group 3", "nuclei", "background"]
    assert [remark.kind for remark in folder.check().remarks] == ["shapes without area"]
    digest = open_dataset(folder.root)[0].labels.digest()
    write_rois(folder, "a_nuclei.zip", make_polygon())
    assert open_dataset(folder.root)[0].labels.digest() != digest


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0003-0120-0344", ""),
        ("ROI 7", ""),
        ("3f2b8c1e-8a4d-11ee-b9d1-0242ac120002", ""),
        ("Cell_12", "Cell"),
        ("0120-0344-stroma", "stroma"),
        ("class 2-1", "class 2"),
        ("cell12", "cell"),
        ("CD8-3", "CD8"),
        ("3T3", "3T3"),
        ("17", ""),
        ("android", "android"),
    ],
)
def test_counters_are_not_part_of_a_class_name(text, expected):
    assert parse_class_name(text) == expected


@pytest.mark.parametrize(
    ("fields", "plane"),
    [({"z_position": 2, "c_position": 1}, 1), ({"position": 6}, 2), ({"name": "0003-0010-0020"}, 1)],
)
def test_rois_label_the_planes_of_a_stack(folder, fields, plane):
    pixels = np.random.default_rng(0).integers(0, 255, (3, 2, *SHAPE), np.uint8)
    folder.write("a.tif", pixels, imagej=True, metadata={"axes": "ZCYX"})

    def check_stack(roi):
        write_rois(folder, "a.zip", roi)
        return check(open_dataset(folder.root), 640, Workers(Progress(False)), channels="")[0]

    report = check_stack(make_rectangle(**{"name": "cell", **fields}))
    [sample] = report.usable
    assert sample.image.plane == plane
    assert_array_equal(read_labels(sample, report.encoding), rasterise(make_rectangle()))
    assert "has no position" in str(check_stack(make_rectangle(name="cell")).errors[0])
    assert "outside the 3 planes" in str(check_stack(make_rectangle(name="a", z_position=4)).errors[0])


def test_invalid_files_fail_alone(folder):
    for name in "abcd":
        folder.photo(f"{name}.png", SHAPE)
    write_rois(folder, "a.zip", make_polygon())
    folder.write("b_RoiSet.zip", (folder.root / "a.zip").read_bytes()[:60])
    folder.write("c.roi", make_polygon().tobytes()[:70])
    write_rois(folder, "d.roi", make_polygon(roitype=ROI_TYPE.POINT))
    write_rois(folder, "e.zip", make_polygon())
    report = folder.check()
    assert [sample.name for sample in report.usable] == ["a"]
    assert sorted(error.name for error in report.errors) == ["b", "c", "d", "e.zip (labels)"]


def test_without_roifile_the_error_has_the_install_command(folder, monkeypatch):
    folder.photo("a.png", SHAPE)
    write_rois(folder, "a.zip", make_polygon())
    monkeypatch.setitem(sys.modules, "roifile", None)
    assert 'pip install ".[formats]"' in folder.errors()
