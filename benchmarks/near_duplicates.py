"""Measure the grouping of near-duplicates: its cost, its errors, and its effect on the printed score.

python benchmarks/near_duplicates.py cost --images 100000
python benchmarks/near_duplicates.py recall DATASET...
python benchmarks/near_duplicates.py leak DATASET --images 6
"""

import argparse
import io
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from unittest import mock

import numpy as np
from PIL import Image

from pottics_dask import Dataset, Segmenter, open_dataset
from pottics_dask.data.checks import near_duplicates
from pottics_dask.data.duplicates.search import find_near_duplicates
from pottics_dask.data.duplicates.signatures import SIGNATURE_SIZE, compute_signature
from pottics_dask.images import Pixels, open_image

GAINS = 0.35, 0.5, 0.7, 1.0, 1.4, 2.0
COPY_INTERVAL = 20  # in `cost`, one image in so many is a copy


def measure_cost(arguments: argparse.Namespace) -> None:
    """Group synthetic signatures with the spectrum of photos, some of which are turned and noisy copies."""
    rng, signatures = np.random.default_rng(0), {}
    frequencies = np.arange(SIGNATURE_SIZE)
    cosines = np.cos(np.pi * np.outer(frequencies + 0.5, frequencies) / SIGNATURE_SIZE)
    amplitudes = 1 / np.maximum(np.hypot(frequencies[:, None], frequencies), 1) ** 1.3
    scene = np.zeros(amplitudes.shape)
    for index in range(arguments.images):
        if index % COPY_INTERVAL == 1:
            scene = np.rot90(scene) + rng.normal(0, 0.05 * scene.std(), scene.shape)
        else:
            scene = cosines @ (amplitudes * rng.normal(size=scene.shape)) @ cosines.T
        signatures[f"{index:07}"] = (255 * (scene - scene.min()) / np.ptp(scene)).astype(np.uint8).tobytes()
    start, start_memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    groups = find_near_duplicates(signatures)
    seconds, memory = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    true_count = sum(len(g) == 2 and int(g[1]) % COPY_INTERVAL == int(g[1]) - int(g[0]) == 1 for g in groups)
    print(
        f"{len(signatures)} images: {seconds:.1f} CPU s, {len(signatures) * SIGNATURE_SIZE**2 / 1e6:.0f} MB "
        f"of signatures, and {(memory - start_memory) / 1e3:.0f} MB more; found {true_count} of "
        f"{len(signatures) // COPY_INTERVAL} copies, and {len(groups) - true_count} other groups"
    )


def expose(image: np.ndarray, gain: float, rng: np.random.Generator, noise: float = 2) -> np.ndarray:
    noisy = np.float32(gain) * image + np.float32(noise) * rng.standard_normal(image.shape, np.float32)
    return noisy.clip(0, 255).astype(np.uint8)


def make_copies(image: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    height, width = image.shape[:2]
    yield "gain 0.25", expose(image, 0.25, rng)
    yield "gain 1.6", expose(image, 1.6, rng)
    yield "half clipped", expose(image, 255 / max(np.median(image), 20), rng)
    yield "noise 15", expose(image, 1, rng, noise=15)
    Image.fromarray(image.squeeze()).reduce(2).save(file := io.BytesIO(), "JPEG", quality=40)
    yield "half-size JPEG", np.atleast_3d(Image.open(file))
    yield "shifted 5%", image[height // 20 :, width // 20 :]
    yield "cropped 10%", image[height // 20 : -height // 20, width // 20 : -width // 20]
    yield "turned", np.rot90(image)


def read_8_bits(sample_image: object) -> np.ndarray:
    values = open_image(sample_image).pixels().values[..., :3]
    if values.dtype == np.uint8:
        return values
    return (values * (255 / np.percentile(values, 99.5))).clip(0, 255).astype(np.uint8)


def measure_recall(arguments: argparse.Namespace) -> None:
    """List the groups of each training set. Then add one kind of copy of a few of its images at a time."""
    rng, totals, planted_count = np.random.default_rng(0), Counter[str](), 0
    for path in arguments.datasets:
        dataset = open_dataset(path).training()
        signatures = {s.name: compute_signature(Pixels(read_8_bits(s.image), None)) for s in dataset}
        groups = find_near_duplicates(signatures)
        print(f"{path}: {len(dataset)} images, {len(groups)} groups: {groups}")
        copies: dict[str, dict[str, bytes]] = {}
        originals = [dataset[int(index)] for index in rng.permutation(len(dataset))[: arguments.images]]
        for sample in originals:
            for kind, copy in make_copies(read_8_bits(sample.image), rng):
                copies.setdefault(kind, {})[f"{sample.name} copy"] = compute_signature(Pixels(copy, None))
        counts = {
            kind: sum(f"{name} copy" in g for g in find_near_duplicates(signatures | added) for name in g)
            for kind, added in copies.items()
        }
        print(f"  of {len(originals)} copies, found {counts}", flush=True)
        totals.update(counts)
        planted_count += len(originals)
    print(f"In all, of {planted_count}: {dict(totals)}")


def measure_leak(arguments: argparse.Namespace) -> None:
    """Train the CRF on the centres of a few images at six exposures, and score it on other images."""
    dataset, rng = open_dataset(arguments.datasets[0]).training(), np.random.default_rng(0)
    images, masks = [], []
    for index in rng.permutation(len(dataset))[: 3 * arguments.images]:
        sample = dataset[int(index)]
        image, labels = read_8_bits(sample.image), np.asarray(Image.open(sample.labels.source.location))
        centre = tuple(slice(max(0, size // 2 - 96), size // 2 + 96) for size in labels.shape)
        images += [expose(image[centre], gain, rng) for gain in GAINS]
        masks += [labels[centre]] * len(GAINS)
    count = len(GAINS) * arguments.images
    with tempfile.TemporaryDirectory() as store:
        segmenter = Segmenter(effort="quick", pixel_network="never", store=store, workers=0, verbose=False)
        for title, find_groups in ("without groups", lambda _: []), ("with groups", find_near_duplicates):
            with mock.patch.object(near_duplicates, "find_near_duplicates", find_groups):
                segmenter.fit(Dataset.from_arrays(images[:count], masks[:count], ignore=255))
            actual = segmenter.score(images[count:], masks[count:])
            print(f"{title}: prints {segmenter.validation_.mean_iou:.1%}, scores {actual:.1%}", flush=True)


def main() -> None:
    measurements = {"cost": measure_cost, "recall": measure_recall, "leak": measure_leak}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("datasets", nargs="*")
    parser.add_argument("--images", type=int, default=10, help="to synthesise, or to make copies of")
    arguments = parser.parse_args()
    measurements[arguments.measurement](arguments)


if __name__ == "__main__":
    main()
