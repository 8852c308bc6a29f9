"""Accuracy and speed on scientific images, beside a random forest and ilastik's recipe.

    python benchmarks/science.py SETS [NAME...] [--runs normal quick strokes forest ilastik] [--python PEERS]

SETS has a folder for each set, with `{train,test}/{images,masks}`; see docs/benchmark-data.md. A set may
have `strokes/` too. Each training starts from an empty store. With `--validate`, every third training image
is scored instead of the test images, which is how settings are to be chosen. A second of `--features` shares
the first's store, and so its pixel networks: its training time does not count.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from calibration import reliability
from PIL import Image
from threadpoolctl import threadpool_limits
from timing import run_command, segment, timed

from pottics_dask import Segmenter, open_dataset

RUNS = ("normal", "quick", "thorough", "strokes", "forest", "ilastik")
HALVED = ("dubai", "cwfid")  # for the peers, which do better so and cannot choose it themselves


def mask_of(image: Path) -> Path:
    return image.parent.parent / "masks" / f"{image.stem}.png"


def copied(images: list[Path], folder: Path) -> Path:
    for kind, files in (("images", images), ("masks", map(mask_of, images))):
        (folder / kind).mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, folder / kind / file.name)
    return folder


def ours(train: Path, test: Path, scratch: Path, effort: str, features: str, calibration: bool) -> str:
    options = "--effort", effort, "--features", features
    cost = run_command("train", train, "--model", "model", *options, folder=scratch)
    segmenter = Segmenter.load(scratch / "model", store=scratch / ".pottics", verbose=False)
    scores, model = segmenter.evaluate(test)["pottics"], segmenter.model_
    images = sorted((test / "images").iterdir())[:6]
    with threadpool_limits(1):
        seconds = [timed(segment, image, model)[0] for image in [images[0], *images]][1:]
    megapixels = sum(np.prod(Image.open(mask_of(image)).size) for image in images) / 1e6
    pixels, confidence, correct = (
        reliability(segmenter, open_dataset(test)) if calibration else np.zeros((3, 1))
    )
    printed = f"{100 * model.scores.mean_iou:.1f}" if model.scores else "none"
    return (
        f"mean IoU {100 * scores.mean_iou:.1f} (printed {printed}); trained in {cost}; "
        f"{sum(seconds) / megapixels:.3f} s a megapixel; {model.parts}"
    ) + (f"; calibration error {abs(confidence - correct).sum() / pixels.sum():.3f}" if calibration else "")


def peer(name: str, python: str, trains: list[Path], test: Path, shrink: int) -> str:
    command = [python, Path(__file__).with_name("pixel_peers.py"), name, test, *trains, f"--shrink={shrink}"]
    masks, *strokes = map(json.loads, subprocess.check_output(command).splitlines())
    return (
        f"mean IoU {100 * masks['mean_iou']:.1f}; trained in {masks['cpu_seconds']:.0f} CPU s; "
        f"{masks['seconds_per_megapixel']:.2f} s a megapixel"
    ) + "".join(f"; with strokes {100 * found['mean_iou']:.1f}" for found in strokes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["normal", "quick", "strokes", "forest"])
    parser.add_argument("--features", nargs="+", default=["fisher"])
    parser.add_argument("--python", help="with vigra, for ilastik's recipe")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--calibration", action="store_true", help="measure its error too")
    arguments = parser.parse_args()
    for name in arguments.names or sorted(path.name for path in arguments.sets.iterdir()):
        train, test, painted = (
            (arguments.sets / name / part).resolve() for part in ("train", "test", "strokes")
        )
        with tempfile.TemporaryDirectory() as folder:
            scratch, images = Path(folder), sorted((train / "images").iterdir())
            if arguments.validate:
                seen = {path.name for path in painted.glob("images/*")}
                test = copied([path for path in images[1::3] if path.name not in seen], scratch / "test")
                train = copied([path for path in images if path not in images[1::3]], scratch / "train")
            for run in arguments.runs:
                if run in ("forest", "ilastik"):
                    python = arguments.python if run == "ilastik" else sys.executable
                    result = peer(
                        run, python, [train, *[painted] * painted.exists()], test, 1 + (name in HALVED)
                    )
                    print(f"{name}, {run}: {result}", flush=True)
                elif run != "strokes" or painted.exists():
                    labels, effort = (painted, "normal") if run == "strokes" else (train, run)
                    shutil.rmtree(scratch / ".pottics", ignore_errors=True)
                    for features in arguments.features:
                        result = ours(labels, test, scratch, effort, features, arguments.calibration)
                        print(f"{name}, {run}, {features}: {result}", flush=True)


if __name__ == "__main__":
    main()
