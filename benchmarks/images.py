"""One prediction, stage by stage, for small and huge photos and for few and many classes. CPU ms on one core.

    python benchmarks/images.py VOC2007

The models learn to tell levels of brightness apart in a few images, as only their size matters here. The huge
photos are enlarged ones.
"""

import argparse
import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from threadpoolctl import threadpool_limits
from timing import segment, timed

from pottics_dask import Segmenter
from pottics_dask.crf import AutoContext
from pottics_dask.data import encode_mask, open_dataset, read_image
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store

SIZES = (320, 240), (500, 375), (6000, 4000)
CLASSES = 2, 150
STAGES = "Decode", "Shrink", "Proposals", "Unaries", "Regions", "CRF", "Enlarge", "PNG"
PHOTOS = 5
CUES, UNITS = 19, 72  # of auto-context, with Fisher features


def toy_model(photos: list[Image.Image], classes: int, store: Path) -> tuple[float, Model]:
    small = [photo.resize(SIZES[0]) for photo in photos]
    greys = np.array([photo.convert("L").filter(ImageFilter.GaussianBlur(12)) for photo in small])
    masks = greys.ravel().argsort(kind="stable").argsort() * classes // greys.size
    segmenter = Segmenter(pixel_network="never", store=store, workers=0, verbose=False)
    seconds, _ = timed(segmenter.fit, list(map(np.array, small)), list(masks.reshape(greys.shape)))
    # So few images get no auto-context. This one costs what a learned one does, and changes nothing.
    idle = AutoContext.mean([AutoContext.plain(CUES, classes)] * UNITS)
    model = segmenter.model_
    crf = replace(model.learned.crf, auto_context=replace(idle, known=np.ones(classes, bool)))
    return seconds, replace(model, learned=replace(model.learned, crf=crf))


def stages(path: Path, model: Model) -> list[float]:
    decoding, full = timed(read_image, path)
    scene = Segmentation(full, model, Store(None))
    middle = [timed(getattr, scene, stage)[0] for stage in ("image", "proposals", "unary", "regions")]
    inference, decision = timed(scene.decide, "pottics")
    enlarging, labels = timed(scene.enlarge, decision.labels[decision.regions])
    return [decoding, *middle, inference, enlarging, timed(encode_mask, labels, model.encoding)[0]]


def methods(path: Path, model: Model) -> dict[str, float]:
    """From the unaries and the regions to the labels, under each method."""
    scene = Segmentation(read_image(path), model, Store(None))
    scene.regions  # noqa: B018  (computes them)
    return {method: timed(scene.labels, method)[0] for method in model.methods}


def auto_context(path: Path, model: Model, present: int) -> float:
    """Its time when the unary finds so many of the classes in the image."""
    evidence = Segmentation(path, model, Store(None)).regions[1]
    unary = np.zeros_like(evidence.unary)
    unary[:, present:] = -9
    return timed(model.learned.crf.auto_context.mend, replace(evidence, unary=unary))[0]


def peak_memory(path: Path, model: Model) -> int:
    """Of the arrays. Pillow's own copy of a photo is not among them."""
    tracemalloc.start()
    segment(path, model)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--split", default="test", help="default: %(default)s")
    arguments = parser.parse_args()
    samples = list(open_dataset(arguments.dataset, arguments.split))[:10]
    photos = [Image.fromarray(read_image(sample.image)) for sample in samples]
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        files = {size: [Path(folder, f"{size[0]}-{index}.jpg") for index in range(PHOTOS)] for size in SIZES}
        for size, paths in files.items():
            for photo, path in zip(photos, paths, strict=False):
                photo.resize(size).save(path, quality=92)
        trained = {classes: toy_model(photos, classes, Path(folder, str(classes))) for classes in CLASSES}
        print(
            f"| Pixels | Classes | {' | '.join(STAGES)} | All | Arrays, MB |\n{'|---' * (len(STAGES) + 4)}|"
        )
        for (width, height), paths in files.items():
            for classes, (_, model) in trained.items():
                segment(paths[0], model)  # compiles or loads the kernels
                times = 1e3 * np.median([[*(row := stages(path, model)), sum(row)] for path in paths], axis=0)
                cells = " | ".join(f"{value:.0f}" for value in (*times, peak_memory(paths[0], model) / 1e6))
                print(f"| {width} x {height} | {classes} | {cells} |", flush=True)
        for classes, (seconds, model) in trained.items():
            print(f"\n{classes} classes. Training on {len(photos)} images: {seconds:.1f} s")
            rows = [methods(path, model) for path in files[SIZES[1]]]
            medians = (f"{name} {1e3 * np.median([row[name] for row in rows]):.0f}" for name in model.methods)
            print(f"Labels of {SIZES[1]} pixels, given unaries and regions: {', '.join(medians)}")
            for present in sorted({2, min(10, classes), classes}):
                median = np.median([auto_context(path, model, present) for path in files[SIZES[1]]])
                print(f"Auto-context with {present} of them present: {1e3 * median:.1f}")


if __name__ == "__main__":
    main()
