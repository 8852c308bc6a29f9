"""Strokes stay with their image's content, and a failed call changes nothing."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from pottics_dask import InputError, open_dataset
from pottics_dask.data import VOID, image_identity
from pottics_dask.images import open_image
from pottics_dask.painting import matching
from pottics_dask.painting.importing import MaskImport

RELEASED = Path(__file__).with_name("e862bb3")

pytestmark = pytest.mark.usefixtures("photo_directory")


def read_manifest(directory="labels"):
    with Path(directory, "painted-manifest.csv").open(newline="") as file:
        return [(row["image"], row["mask"]) for row in csv.DictReader(file)]


def paint_dot(browser, x, page=0, plane=0):
    """Paint one pixel of the first class. One class alone starts no training."""
    assert browser.stroke(0, (x, 10), page=page, plane=plane, size=1) == ""
    browser.session.live.wait()
    return browser


def find_dots(browser, page=0, **view):
    return np.nonzero(browser.read_strokes(page, **view) > VOID)[1].tolist()


def test_an_image_of_the_same_name_gets_no_strokes_and_overwrites_none(open_painter, make_photo):
    paint_dot(open_painter(), 5)
    first_mask = Path("labels/masks/a.png").read_bytes()
    shutil.move("photos", "renamed")
    Path("day2").mkdir()
    Image.fromarray(make_photo(7)).save("day2/a.png")

    browser = open_painter("day2")
    assert find_dots(browser) == [] and browser.messages["strokes"]["related"] is None
    paint_dot(browser, 9)

    assert read_manifest() == [("../photos/a.png", "masks/a.png"), ("../day2/a.png", "masks/a_2.png")]
    assert Path("labels/masks/a.png").read_bytes() == first_mask
    assert find_dots(open_painter("renamed")) == [5] and find_dots(open_painter("day2")) == [9]
    assert read_manifest()[0] == ("../renamed/a.png", "masks/a.png")


def swap_photos():
    for source, target in ("ac", "ba", "cb"):
        Path(f"photos/{source}.png").rename(f"photos/{target}.png")


def convert_photo():
    Image.open("photos/a.png").save("photos/z.tif")
    Path("photos/a.png").unlink()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda: Path("photos/a.png").rename("photos/z.png"), "z.png"),
        (swap_photos, "b.png"),
        (convert_photo, "z.tif"),
    ],
    ids=["renamed", "swapped", "converted"],
)
def test_strokes_follow_the_content(open_painter, change, name):
    paint_dot(paint_dot(open_painter(), 5), 9, page=1)
    change()
    browser = open_painter()
    assert (find_dots(browser, 0), find_dots(browser, 1)) == ([9], [5])
    assert (f"../photos/{name}", "masks/a.png") in read_manifest() and len(read_manifest()) == 2
    assert not open_dataset("labels").problems


def test_a_moved_labels_directory_is_repaired_without_showing_each_image(open_painter, monkeypatch):
    monkeypatch.setattr(matching, "_MAX_SEARCH_COUNT", 0)
    paint_dot(open_painter(), 9, page=1)
    shutil.move("labels", "project/labels")
    open_painter(labels="project/labels")
    assert read_manifest("project/labels") == [("../../photos/b.png", "masks/b.png")]


def test_a_copy_shows_the_strokes_unless_the_original_is_listed_too(open_painter):
    paint_dot(open_painter(), 5)
    shutil.copytree("photos", "copy")
    assert find_dots(open_painter("copy")) == [5]
    assert read_manifest() == [("../photos/a.png", "masks/a.png")]
    shutil.copy("photos/a.png", "photos/c.png")
    browser = paint_dot(open_painter(), 9, page=2)
    assert (find_dots(browser, 0), find_dots(browser, 2)) == ([5], [9])


def test_a_replaced_image_is_not_trained_on_and_its_strokes_are_kept(open_painter, make_photo):
    paint_dot(paint_dot(open_painter(), 5), 7, page=1)
    Image.fromarray(make_photo(7)).save("photos/a.png")
    dataset = open_dataset("labels")
    assert len(dataset) == 1 and [(p.name, p.kind) for p in dataset.problems] == [
        ("masks/a.png", "changed image")
    ]

    browser = open_painter()
    assert find_dots(browser) == [] and browser.messages["strokes"]["related"] == "masks/a.png"
    browser.send("reuse", page=0)
    assert find_dots(paint_dot(browser, 9)) == [5, 9] and browser.messages["strokes"]["related"] is None
    dataset = open_dataset("labels")
    assert len(dataset) == 2 and not dataset.problems
    assert [remark.kind for remark in dataset.remarks] == ["detached mask"]

    Image.fromarray(make_photo(0)).save("photos/a.png")
    assert find_dots(open_painter()) == [5]
    assert sorted(read_manifest()) == [("../photos/a.png", "masks/a.png"), ("../photos/b.png", "masks/b.png")]


def test_strokes_follow_an_archived_image_whose_path_is_reused(open_painter, make_photo):
    paint_dot(open_painter(), 5)
    shutil.copytree("photos", "archive")
    Image.fromarray(make_photo(7)).save("photos/a.png")
    assert find_dots(open_painter("archive")) == [5]
    assert read_manifest() == [("../archive/a.png", "masks/a.png")]


def test_an_image_that_is_replaced_or_moved_while_it_is_shown(open_painter, make_photo):
    browser = paint_dot(open_painter(), 5)
    Image.fromarray(make_photo(7)).save("photos/a.png")
    paint_dot(browser, 6)  # on the previous content, which is still on the screen
    assert find_dots(browser) == []
    browser.send("undo")
    shutil.move("photos", "moved")
    paint_dot(browser, 9)
    assert find_dots(open_painter("moved")) == [9]
    assert find_dots(open_painter([make_photo(0)])) == [5, 6]


def test_large_images_that_differ_only_under_the_strokes_are_distinguished(open_painter, monkeypatch):
    monkeypatch.setattr("pottics_dask.images.lazy._SAMPLED_WHOLE", 2**16)
    monkeypatch.setattr(image_identity, "MAX_HASHED_VALUES", 2**16)
    for day in (1, 2):
        slide = zarr.create_array(f"day{day}/slide.zarr", shape=(6000, 6000), chunks=(2000, 2000), dtype="u1")
        slide[:64, :96] = day  # outside the sampled windows
    paint_dot(open_painter("day1"), 5)
    shutil.move("day1", "renamed")
    assert find_dots(open_painter("day2")) == [] and find_dots(open_painter("renamed")) == [5]


def test_files_that_the_manifest_does_not_list_and_outside_edits_are_not_overwritten(open_painter):
    browser = paint_dot(open_painter(), 5)
    with Image.open("labels/masks/a.png") as mask:
        mask.load()
    mask.putpixel((7, 10), 1)
    for name in "ab":
        mask.save(f"labels/masks/{name}.png")
    unlisted = Path("labels/masks/b.png").read_bytes()
    assert find_dots(paint_dot(browser, 9)) == [5, 7, 9]
    assert find_dots(paint_dot(browser, 3, page=1), 1) == [3]
    assert Path("labels/masks/b.png").read_bytes() == unlisted


def test_axes_are_stored(open_painter, make_photo, count_checked_pixels):
    np.save("stack.npy", np.stack([make_photo(seed)[..., 0] for seed in range(5)]))
    browser = paint_dot(open_painter("stack.npy", axes="ZYX"), 5, plane=2)
    browser.stroke(1, (70, 10), plane=2, size=1)
    assert count_checked_pixels() == [1, 1]
    assert find_dots(open_painter("stack.npy", axes="CYX")) == []
    assert find_dots(open_painter("stack.npy"), plane=2) == [5, 70]


def write_scenes(make_photo):
    with tifffile.TiffWriter("scans/scenes.ome.tif", ome=True) as writer:
        for seed, name in enumerate(["left", "right"]):
            writer.write(make_photo(seed), photometric="rgb", metadata={"Name": name})


def write_channel_files(make_photo):
    for seed, name in enumerate("ab"):
        for channel in range(3):
            tifffile.imwrite(f"scans/{name}_w{channel}.tif", make_photo(seed)[..., channel])


@pytest.mark.parametrize(
    ("write_files", "join"), [(write_scenes, None), (write_channel_files, "*_w{channel}.tif")]
)
def test_scenes_and_joined_files_are_stored_and_follow_their_content(
    open_painter, make_photo, read_saved, write_files, join
):
    Path("scans").mkdir()
    write_files(make_photo)
    paint_dot(paint_dot(open_painter("scans", join=join), 5), 9, page=1).stroke(1, (70, 10), size=1)
    shutil.move("scans", "moved")
    browser = open_painter("moved", join=join)
    assert (find_dots(browser, 0), find_dots(browser, 1)) == ([5, 70], [9])
    assert [np.nonzero(mask > VOID)[1].tolist() for mask in read_saved()[1]] == [[5, 70], [9]]
    for seed, sample in enumerate(open_dataset("labels")):
        assert np.array_equal(open_image(sample.image).read(), make_photo(seed))
    assert find_dots(open_painter(open_dataset("labels")), 1) == [9] and len(read_manifest()) == 2


def test_a_directory_of_the_previous_release_opens_whole_and_then_follows_its_images(
    open_painter, count_checked_pixels
):
    shutil.copytree(RELEASED, "project")
    pixel_counts, rows = count_checked_pixels("project/labels"), read_manifest("project/labels")
    array = np.load(next(Path("project/labels/images").iterdir()))
    browser = open_painter([array], "project/labels", ["bright", "dark"])
    assert browser.names == ["light", "dark"] and browser.read_strokes()[[6, 16], [7, 24]].tolist() == [0, 1]
    assert read_manifest("project/labels") == rows

    shutil.move("project/images", "moved")
    browser = open_painter("moved", "project/labels", ())
    assert browser.read_strokes(0)[[4, 14], [7, 24]].tolist() == [0, 1]
    assert browser.read_strokes(1, plane=1)[[5, 15], [7, 24]].tolist() == [0, 1]
    assert count_checked_pixels("project/labels") == pixel_counts == [81, 99]


def test_strokes_of_the_previous_release_are_only_offered_to_an_image_of_the_same_name(open_painter):
    shutil.copytree(RELEASED, "project")
    shutil.move("project/images", "moved")
    rows = read_manifest("project/labels")
    browser = open_painter("moved/photo.png", "project/labels", ())
    assert find_dots(browser) == [] and browser.messages["strokes"]["related"] == "masks/photo.png"
    assert read_manifest("project/labels") == rows
    browser.send("reuse", page=0)
    assert browser.read_strokes()[[4, 14], [7, 24]].tolist() == [0, 1]
    assert read_manifest("project/labels") == [*rows[1:], ("../../moved/photo.png", "masks/photo_2.png")]


@pytest.mark.parametrize(
    "arguments",
    [{"images": "typo"}, {"images": "broken.png"}, {"classes": ["green", "void"]}, {"channels": "9"}],
    ids=str,
)
def test_a_failed_call_changes_nothing(open_painter, contents, arguments):
    Path("broken.png").write_text("no image")
    browser = paint_dot(open_painter(), 5)
    expected = contents("labels")
    for labels in ("labels", "new"):
        with pytest.raises(InputError):
            open_painter(labels=labels, **arguments)
    assert contents("labels") == expected and not Path("new").exists()
    assert find_dots(paint_dot(browser, 9)) == [5, 9]


def test_an_interrupted_copy_of_masks_is_rolled_back(open_painter, contents, monkeypatch):
    shutil.copytree("photos", "old/images")
    Path("old/masks").mkdir()
    tifffile.imwrite("old/masks/b.tif", np.repeat([[0, 255]], 64, 0).repeat(48, 1).astype(np.uint8))
    browser = paint_dot(open_painter(), 5)
    expected, copy_masks = contents("labels"), MaskImport.copy_masks

    def copy_and_interrupt(*arguments):
        copy_masks(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(MaskImport, "copy_masks", copy_and_interrupt)
    for labels in ("labels", "new"):
        with pytest.raises(KeyboardInterrupt):
            open_painter(open_dataset("old"), labels)
    assert contents("labels") == expected and not Path("new").exists()
    assert find_dots(paint_dot(browser, 9)) == [5, 9]


def test_a_superseded_widget_stays_read_only(open_painter):
    browser = open_painter()
    open_painter()
    assert "opened again" in browser.look() and browser.messages["state"]["readOnly"]
    assert browser.stroke(0, (5, 5)).startswith("Not saved") and browser.look().startswith("Not saved")
    assert read_manifest() == []
