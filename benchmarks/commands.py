"""Time every command and Python call that takes a trained model, each from an empty store.

python benchmarks/commands.py MODEL SET

SET has `train/` and `test/`, each with `images/` and `masks/`. pipeline.py and science.py time training.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from timing import run_command

from pottics_dask import Segmenter

MEASUREMENTS = "--areas", "--objects", "--polygons", "--per-class"
PICTURES = "--overlays", "--confidence", "--probabilities"


def commands(model: Path, train: Path, test: Path, first: Path, folder: Path) -> None:
    images = test / "images"
    job = f'model = "{model}"\nreprocess = {{ source = "{images}", out = "job", settle = 0 }}'
    (folder / "job.toml").write_text(job)
    for title, *arguments in (
        ("check", "check", train),
        ("predict, one image", "predict", model, first, "--out", "one"),
        ("predict", "predict", model, images, "--out", "masks"),
        ("predict, pictures", "predict", model, images, "--out", "pictures", *PICTURES),
        ("predict, measurements", "predict", model, images, "--out", "tables", *MEASUREMENTS),
        ("evaluate", "evaluate", model, test),
        ("evaluate --report", "evaluate", model, test, "--report", "report.html"),
        ("suggest", "suggest", model, images, "--count", 3),
        ("plot", "plot", model, test, "--out", "figures"),
        ("propose", "propose", images, "--out", "segments"),
        ("reprocess", "reprocess", "job.toml"),
        ("status", "status"),
        ("export", "export", "job", "--out", "labels.zarr"),
        ("gc", "gc"),
    ):
        if title not in ("status", "export", "gc"):
            shutil.rmtree(folder / ".pottics", ignore_errors=True)
        print(f"==> {title}: {run_command(*arguments, folder=folder)}", flush=True)


def calls(model: Path, first: Path, folder: Path) -> None:
    """On one image. The second call of each is timed, as the first loads kernels."""
    segmenter = Segmenter.load(model, verbose=False)
    for name in ("predict", "predict_proba", "explain"):
        for run in range(2):
            segmenter.store, start = folder / f"{name}-{run}", time.perf_counter()
            getattr(segmenter, name)(first)
        print(f"==> {name}(): {time.perf_counter() - start:.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "set"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    given = parser.parse_args()
    first = min((given.set / "test/images").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        commands(given.model, given.set / "train", given.set / "test", first, Path(folder))
        calls(given.model, first, Path(folder))


if __name__ == "__main__":
    main()
