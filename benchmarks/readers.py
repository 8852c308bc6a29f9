"""CPU time and memory of listing, checking and reading data, in one process.

python benchmarks/readers.py [--weak-labels] [DATASET ...] [--counts N ...]
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw

from pottics_dask import data
from pottics_dask.data.shapes.drawing import Drawing, Shape
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.io.source import TIMESTAMP_RESOLUTION


def check(path: Path, title: str, weak_labels: bool = False) -> None:
    start = time.process_time()
    dataset = data.open_dataset(path, weak_labels=weak_labels)
    listed = time.process_time()
    result = data.survey(dataset, map(data.inspect_sample, dataset))
    print(
        f"{title}, {dataset.layout}: {len(dataset)} images, {len(result.errors)} errors; "
        f"listing {listed - start:.2f} s, checking {time.process_time() - listed:.2f} s"
    )


LAYOUTS = {  # where an image and its labels go
    "folders": ("images/{}.png", "masks/{}.png"),
    "manifest": ("a/{}.png", "b/{}.png"),
    "Cityscapes": ("leftImg8bit/train/x/{}_leftImg8bit.png", "gtFine/train/x/{}_gtFine_labelIds.png"),
    "nnU-Net": ("imagesTr/x{}_0000.png", "labelsTr/x{}.png"),
    "LabelMe": ("{}.png", "{}.json"),
    "GeoJSON": ("{}.png", "{}.geojson"),
    "YOLO": ("images/{}.png", "labels/{}.txt"),
    "COCO": ("images/{}.png", "instances.json"),
    "CVAT": ("images/{}.png", "annotations.xml"),
}
CORNERS = [[0, 0], [7, 0], [7, 7]]


def own_file(layout: str, image: str) -> str | None:
    """The text of one image's shapes, in the layouts that have a file for each."""
    shape = {"label": "thing", "shape_type": "polygon", "points": CORNERS}
    geometry = {"type": "Polygon", "coordinates": [CORNERS]}
    return {
        "LabelMe": json.dumps({"imagePath": image, "imageHeight": 8, "imageWidth": 8, "shapes": [shape]}),
        "GeoJSON": json.dumps({"type": "Feature", "geometry": geometry, "properties": {"class": "thing"}}),
        "YOLO": " ".join(map(str, [0, *np.ravel(CORNERS) / 8])),
    }.get(layout)


def shared_file(layout: str, pairs: list[list[str]]) -> tuple[str, str] | None:
    """The name and text of the file that describes the whole set."""
    numbers = range(len(pairs))
    if layout == "COCO":
        outline = np.ravel(CORNERS).tolist()
        document = {
            "images": [{"id": at, "file_name": f"{at}.png", "height": 8, "width": 8} for at in numbers],
            "annotations": [{"image_id": at, "category_id": 1, "segmentation": [outline]} for at in numbers],
            "categories": [{"id": 1, "name": "thing"}],
        }
        return "instances.json", json.dumps(document)
    if layout == "CVAT":
        polygon = '<polygon label="thing" points="0,0;7,0;7,7"/>'
        images = "".join(f'<image name="{at}.png" width="8" height="8">{polygon}</image>' for at in numbers)
        return "annotations.xml", f"<annotations>{images}</annotations>"
    return {
        "manifest": ("manifest.csv", "\n".join(map(",".join, [("image", "mask"), *pairs]))),
        "nnU-Net": ("dataset.json", json.dumps({"labels": {"background": 7, "thing": 8}})),
        "YOLO": ("data.yaml", "names: [thing]"),
    }.get(layout)


def write_small(root: Path, count: int, layout: str) -> None:
    """Images so small that the cost per file is all there is."""
    rng = np.random.default_rng(0)
    pairs = [[pattern.format(at) for pattern in LAYOUTS[layout]] for at in range(count)]
    for name in pairs[0]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for image, labels in pairs:
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(root / image)
        if labels.endswith(".png"):
            Image.fromarray(7 + np.tri(8, dtype=np.uint8)).save(root / labels)
        elif text := own_file(layout, image):
            (root / labels).write_text(text)
    if shared := shared_file(layout, pairs):
        (root / shared[0]).write_text(shared[1])


def time_listing(root: Path, count: int) -> None:
    """List plain TIFFs and OME-TIFFs of two scenes, without and with the cache that `predict` keeps."""
    plane = np.zeros((64, 64), np.uint8)
    for scene_count in (1, 2):
        (directory := root / str(scene_count)).mkdir(parents=True)
        for index in range(count):
            with tifffile.TiffWriter(directory / f"image_{index}.tif", ome=scene_count > 1) as writer:
                for _ in range(scene_count):
                    writer.write(plane)
        time.sleep(TIMESTAMP_RESOLUTION)  # newer files are not cached
        start = time.process_time()
        cache = data.open_inputs([directory]).header_cache
        middle = time.process_time()
        data.open_inputs([directory], header_cache=cache)
        print(
            f"{count} TIFFs of {scene_count} scenes: first listing {middle - start:.2f} s, "
            f"next listing {time.process_time() - middle:.2f} s"
        )


def draw_windows(count: int) -> None:
    """Cells scattered over a slide of 10 gigapixels, of which only windows are drawn."""
    rng, turns = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = 12 * np.column_stack([np.cos(turns), np.sin(turns)])
    cells = [Shape("cell", Polygons.of(centre + circle)) for centre in rng.uniform(0, 1e5, (count, 2))]
    drawing, start = Drawing(cells, (100_000, 100_000), "background"), time.process_time()
    for top, left in rng.integers(0, 98_000, (100, 2)):
        drawing.draw(slice(top, top + 1024), slice(left, left + 1024))
    print(f"100 windows of 1024 x 1024 among {count} cells: {time.process_time() - start:.2f} s")


def write_large(root: Path) -> None:
    root.mkdir()
    picture = Image.new("RGB", (6000, 4000))
    ImageDraw.Draw(picture).circle((2000, 2000), 1500, "red")
    ImageDraw.Draw(picture).circle((4500, 2000), 900, "blue")
    picture.save(root / "a.jpg")
    picture.save(root / "a_mask.png")


def read_large(root: Path) -> None:
    start = time.process_time()
    dataset = data.open_dataset(root)
    encoding = data.survey(dataset, map(data.inspect_sample, dataset)).encoding
    assert encoding is not None
    checked = time.process_time()
    image, labels = data.read_image(dataset[0].image), data.read_labels(dataset[0], encoding)
    data.working_image(image)
    data.working_labels(labels)
    read = time.process_time()
    data.encode_mask(labels, encoding)
    data.overlay(image, labels, encoding)
    print(
        f"24 megapixels: checking {checked - start:.2f} s, reading and shrinking {read - checked:.2f} s, "
        f"mask and overlay {time.process_time() - read:.2f} s; "
        f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )


def apart(function: Callable[[Path], None], root: Path) -> None:
    """In a process of its own, so that its peak memory is its own."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=(root,))
    process.start()
    process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", type=Path)
    parser.add_argument("--weak-labels", action="store_true")
    parser.add_argument("--counts", nargs="+", type=int, default=[1000, 10_000], help="tiny images a set")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        apart(write_large, Path(scratch, "large"))
        apart(read_large, Path(scratch, "large"))
        time_listing(Path(scratch, "listing"), max(arguments.counts) // 2)
        for layout in LAYOUTS:
            for count in arguments.counts:
                write_small(root := Path(scratch, f"{layout}{count}"), count, layout)
                check(root, "8 x 8 pixels")
    draw_windows(10 * max(arguments.counts))
    for path in arguments.datasets:
        check(path, path.name, arguments.weak_labels)


if __name__ == "__main__":
    main()
