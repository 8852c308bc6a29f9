"""How well quality.csv finds planted changes, and what it costs.

    python benchmarks/quality.py MODEL SPLIT_DIRECTORY --foreign IMAGE_DIRECTORY [--max-images N]

SPLIT_DIRECTORY has `images/` and `masks/`. Each image is segmented unchanged and with each change of
`CHANGES`. The change "foreign" replaces it with an image of IMAGE_DIRECTORY, such as an electron micrograph.
A change is harmful if it lowers the mean IoU by over 20 points. A refused image is harmed and flagged.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from threadpoolctl import threadpool_limits

from pottics_dask import InputError
from pottics_dask.images import open_image
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.quality import ImageQuality, assess_quality
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store

MAX_HARMLESS_DROP = 0.2
VOID_VALUE = 255


def shift_colours(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mix each channel with the next, and apply a gain to each, as another stain or sensor would."""
    mixed = 0.6 * values + 0.4 * np.roll(values, 1, axis=2)
    return mixed * rng.permutation(np.linspace(0.7, 1.2, values.shape[2]))


def zero_channel(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values * (np.arange(values.shape[2]) != rng.integers(values.shape[2]))


CHANGES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "blur 2": lambda values, rng: ndimage.gaussian_filter(values, (2, 2, 0)),
    "blur 5": lambda values, rng: ndimage.gaussian_filter(values, (5, 5, 0)),
    "noise": lambda values, rng: values + rng.normal(0, 0.7 * values.std(), values.shape),
    "darker": lambda values, rng: values * 0.5,
    "brighter": lambda values, rng: values * 1.6,
    "low contrast": lambda values, rng: 0.3 * values + 0.7 * values.mean((0, 1)),
    "inverted": lambda values, rng: values.max() + values.min() - values,
    "blank": lambda values, rng: np.quantile(values, 0.95) + rng.normal(0, 1, values.shape),
    "standardised": lambda values, rng: (values - values.mean((0, 1))) / (values.std((0, 1)) + 1e-6),
    "restained": shift_colours,
    "reversed channels": lambda values, rng: values[..., ::-1],
    "grey": lambda values, rng: np.broadcast_to(values.mean(2, keepdims=True), values.shape),
    "zero channel": zero_channel,
}
COLOUR_CHANGES = "restained", "reversed channels", "grey", "zero channel"


def generate_variants(
    image: np.ndarray, foreign_path: Path, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each change, and `image` with that change."""
    values = image.astype(np.float32)
    foreign = np.asarray(Image.open(foreign_path).convert("L"), np.float32)
    foreign = np.pad(foreign, [(0, size) for size in image.shape[:2]], "reflect")
    foreign = foreign[: image.shape[0], : image.shape[1], None] * np.ones(image.shape[2], np.float32)
    yield "unchanged", image
    for name, change in (CHANGES | {"foreign": lambda values, rng: foreign / 255 * values.max()}).items():
        if name in COLOUR_CHANGES and (image == image[..., :1]).all():
            continue
        changed = change(values, rng)
        if name != "standardised":
            limits = np.iinfo(image.dtype)
            changed = np.rint(changed).clip(limits.min, limits.max).astype(image.dtype)
        yield name, changed


def compute_mean_iou(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the mean IoU over the classes in `expected`."""
    is_labelled = expected != VOID_VALUE
    expected, actual = expected[is_labelled], actual[is_labelled]
    pairs = ((expected == value, actual == value) for value in np.unique(expected))
    return float(np.mean([(first & second).sum() / (first | second).sum() for first, second in pairs]))


def segment(image: object, model: Model, *, assess: bool = True) -> tuple[np.ndarray, ImageQuality | None]:
    scene = Segmentation(image, model, Store(None))
    labels = np.empty(scene.scaled.image.shape, np.int16)
    recorder = scene.create_recorder() if assess else None
    for piece in scene.pieces(model.config.method, recorder=recorder):
        labels[piece.window] = piece.labels
    quality = assess_quality(model, [recorder.finish()]) if recorder else None
    return model.encoding.values[labels], quality


def measure_cost(paths: list[Path], model: Model) -> float:
    """Return the CPU time that assessing adds, as a fraction of the time from file to labels."""
    seconds = np.full((2, len(paths)), np.inf)
    for _, index, assess in np.ndindex(5, len(paths), 2):
        start = time.process_time()
        segment(paths[index], model, assess=bool(assess))
        seconds[assess, index] = min(seconds[assess, index], time.process_time() - start)
    return seconds[1].sum() / seconds[0].sum() - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("split_directory", type=Path)
    parser.add_argument("--foreign", type=Path, required=True)
    parser.add_argument("--max-images", type=int)
    arguments = parser.parse_args()
    model, rng = Model.load(arguments.model), np.random.default_rng(0)
    paths = sorted((arguments.split_directory / "images").iterdir())[: arguments.max_images]
    foreign_paths = sorted(arguments.foreign.iterdir())
    counts: dict[str, Counter[str]] = {}
    for index, path in enumerate(paths):
        mask = np.asarray(Image.open(arguments.split_directory / "masks" / f"{path.stem}.png"))
        foreign_path = foreign_paths[index % len(foreign_paths)]
        for name, image in generate_variants(open_image(path).read(), foreign_path, rng):
            try:
                labels, quality = segment(image, model)
                iou, is_flagged = compute_mean_iou(mask, labels), quality.flagged
            except InputError:
                iou, is_flagged = -1.0, True
            if name == "unchanged":
                unchanged_iou = iou
            outcome = "harmed" if unchanged_iou - iou > MAX_HARMLESS_DROP else "unharmed"
            counts.setdefault(name, Counter()).update({outcome: 1, f"{outcome} flagged": is_flagged})
    changed = [count for name, count in counts.items() if name != "unchanged"]
    counts["all changes"] = sum(changed, Counter())
    counts["all but refusals"] = counts["all changes"] - counts["standardised"]
    for name, count in counts.items():
        cells = (f"{count[f'{key} flagged']:4} of {count[key]:4} {key}" for key in ("harmed", "unharmed"))
        print(f"{name:18} flagged: {', '.join(cells)}")
    print(f"cost: {100 * measure_cost(paths[:8], model):.1f}% of a prediction")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
