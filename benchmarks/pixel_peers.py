"""The pixel classifiers that scientists use today: a bank of filters, and a random forest.

    python benchmarks/pixel_peers.py forest|ilastik TEST TRAIN... [--shrink 2]

Each folder has `images/` and `masks/`. It prints a line of JSON for each TRAIN. `forest` is scikit-image's
gallery example. `ilastik` is that program's recipe on its own library, and needs a Python with vigra:
`micromamba create -p PEERS -c conda-forge vigra scikit-learn pillow tifffile`. It imports nothing of ours.
"""

import argparse
import io
import json
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

VOID = 255
TRAINING_AREA = 10e6  # pixels whose features are computed to draw the training pixels from
SCORED = 11  # every so many pixels


def forest_features(image):
    from skimage.feature import multiscale_basic_features

    return multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=-1, workers=1)


def ilastik_features(image):
    from vigra import filters

    planes = []
    for channel in np.moveaxis(image, 2, 0).copy():
        planes.append(filters.gaussianSmoothing(channel, 0.3))
        for sigma in (0.7, 1, 1.6, 3.5, 5, 10):
            smooth = filters.gaussianSmoothing(channel, sigma)
            planes += [
                smooth,
                filters.laplacianOfGaussian(channel, sigma),
                filters.gaussianGradientMagnitude(channel, sigma),
                smooth - filters.gaussianSmoothing(channel, 0.66 * sigma),
                filters.structureTensorEigenvalues(channel, sigma, sigma / 2),
                filters.hessianOfGaussianEigenvalues(channel, sigma),
            ]
    return np.dstack([np.asarray(plane) for plane in planes])


PEERS = {  # the features, the training pixels, and the forest
    "forest": (forest_features, 100_000, {"n_estimators": 50, "max_depth": 20}),
    "ilastik": (ilastik_features, 20_000, {"n_estimators": 100}),
}


def read(path, shrink):
    image = np.atleast_3d(tifffile.imread(path) if path.suffix == ".tif" else np.asarray(Image.open(path)))
    image = image.astype(np.float32)
    if shrink > 1:
        image = np.dstack([Image.fromarray(plane).reduce(shrink) for plane in np.moveaxis(image, 2, 0)])
    return image


def pairs(folder, shrink):
    """Each image's path, and its mask at the reduced size."""
    for path in sorted((folder / "images").iterdir()):
        yield path, np.asarray(Image.open(folder / "masks" / f"{path.stem}.png"))[::shrink, ::shrink]


def fit(folder, features, pixels, settings, shrink):
    rng, every = np.random.default_rng(0), list(pairs(folder, shrink))
    share = min(1, TRAINING_AREA / sum(mask.size for _, mask in every))
    chosen = [every[at] for at in np.linspace(0, len(every) - 1, round(share * len(every))).astype(int)]
    rate, rows, labels = pixels / sum(np.count_nonzero(mask != VOID) for _, mask in chosen), [], []
    for path, mask in chosen:
        drawn = (mask != VOID) & (rng.random(mask.shape) < rate)
        rows.append(features(read(path, shrink))[drawn])
        labels.append(mask[drawn])
    return RandomForestClassifier(**settings, random_state=0).fit(np.vstack(rows), np.concatenate(labels))


def seconds_per_megapixel(forest, path, features, shrink):
    """From file to file."""
    start = time.process_time()
    rows = features(read(path, shrink))
    labels = forest.predict(rows.reshape(-1, rows.shape[2])).reshape(rows.shape[:2])
    Image.fromarray(labels).save(io.BytesIO(), "PNG")
    return (time.process_time() - start) / (labels.size * shrink**2 / 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("test", type=Path)
    parser.add_argument("train", type=Path, nargs="+")
    parser.add_argument("--shrink", type=int, default=1)
    arguments = parser.parse_args()
    (features, pixels, settings), shrink, forests, seconds = PEERS[arguments.peer], arguments.shrink, [], []
    for folder in arguments.train:
        start = time.process_time()
        forests.append(fit(folder, features, pixels, settings, shrink))
        seconds.append(time.process_time() - start)
    confusions = np.zeros((len(forests), VOID + 1, VOID + 1))
    for path, mask in pairs(arguments.test, shrink):
        rows = features(read(path, shrink)).reshape(mask.size, -1)[::SCORED]
        for confusion, forest in zip(confusions, forests, strict=True):
            np.add.at(confusion, (mask.ravel()[::SCORED], forest.predict(rows)), 1)
    speed = seconds_per_megapixel(forests[0], path, features, shrink)
    for confusion, training in zip(confusions[:, :VOID, :VOID], seconds, strict=True):
        right, unions = confusion.diagonal(), confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
        mean_iou = np.mean(right[unions > 0] / unions[unions > 0])
        print(json.dumps({"mean_iou": mean_iou, "cpu_seconds": training, "seconds_per_megapixel": speed}))


if __name__ == "__main__":
    main()
