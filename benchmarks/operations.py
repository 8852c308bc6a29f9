"""What the plumbing costs, a row at a time.

    python benchmarks/operations.py overhead MODEL IMAGES [--images 1000]
    python benchmarks/operations.py startup MODEL IMAGES
    python benchmarks/operations.py rerun [--images 5000]
    python benchmarks/operations.py soak [--images 400] [--kills 300]

The last two use a tiny model and synthetic scenes of 96 x 72 pixels, so that plumbing is most of the work.
"""

import argparse
import contextlib
import itertools
import json
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from timing import run_command, segment

from pottics_dask import Segmenter
from pottics_dask.data import open_inputs
from pottics_dask.demo import write_scenes
from pottics_dask.execution.workers import on_one_thread
from pottics_dask.pipeline.model import Model

POTTICS = [sys.executable, "-m", "pottics_dask"]
TINY = {"words": 4, "dimensions": 8, "patches": 4000, "topics": 6, "segments": 20, "size": 96}
TINY |= {"pixel_network": "never"}
JOB = 'model = "model"\nworkers = 2\n[reprocess]\nsource = "photos"\nout = "out"\nsettle = 0\n'


def median_time(folder: Path, *arguments: object) -> str:
    """Of five runs. A {} in an argument becomes the run's number."""
    costs = []
    for run in range(5):
        started, before = time.perf_counter(), sum(psutil.Process().cpu_times()[2:4])
        command = [*POTTICS, *(str(argument).format(run) for argument in arguments)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        costs.append((time.perf_counter() - started, sum(psutil.Process().cpu_times()[2:4]) - before))
    return "{:.2f} s ({:.2f} CPU s)".format(*map(statistics.median, zip(*costs, strict=True)))


def overhead(arguments: argparse.Namespace, folder: Path) -> None:
    """The bare loop does half the images before the command and half after, in case the machine drifts."""
    photos = [sample.image.path for sample in open_inputs([arguments.photos])][: arguments.images or 1000]
    (folder / "photos").mkdir()
    for photo in photos:
        shutil.copy(photo, folder / "photos")
    model = Model.load(str(arguments.model))

    def bare(part: list[Path]) -> float:
        started = time.process_time()
        for photo in part:
            (folder / f"{photo.stem}.png").write_bytes(segment(photo, model))
        return time.process_time() - started

    on_one_thread(bare, photos[:1])
    loop = on_one_thread(bare, photos[::2])
    cost = run_command("predict", arguments.model, "photos", "--out", "out", "--workers", 2, folder=folder)
    loop += on_one_thread(bare, photos[1::2])
    stored = sum(path.stat().st_size for path in folder.glob(".pottics/**/*.*"))
    print(f"==> {len(photos)} images: bare loop {loop:.1f} CPU s; predict {cost}")
    print(
        f"==> it adds {cost.cpu_seconds / loop - 1:.1%}; store {stored / len(photos) / 1e3:.0f} KB an image"
    )


def startup(arguments: argparse.Namespace, folder: Path) -> None:
    photo = open_inputs([arguments.photos])[0].image.path
    print(f"==> --help: {median_time(folder, '--help')}")
    command = "predict", arguments.model, photo, "--out", "out{0}", "--store", "store{0}"
    print(f"==> predict, one image: {median_time(folder, *command)}")


def deploy(folder: Path) -> None:
    write_scenes(folder / "scenes", train=12, test=50, size=(96, 72))
    Segmenter(store=folder / "training", workers=0, verbose=False, **TINY).fit(folder / "scenes").save(
        folder / "model"
    )
    (folder / "job.toml").write_text(JOB)
    (folder / "photos").mkdir()


def add_photos(folder: Path, numbers: range) -> None:
    """Each differs from all others, or the store would know it."""
    scenes = [np.array(Image.open(path)) for path in sorted((folder / "scenes/images/test").iterdir())]
    for number in numbers:
        scene = scenes[number % len(scenes)].copy()
        scene[0, 0] = list(number.to_bytes(3))
        Image.fromarray(scene).save(folder / f"photos/{number}.png")
    time.sleep(2)  # the times of younger files are not trusted


def rerun(arguments: argparse.Namespace, folder: Path) -> None:
    deploy(folder)
    count = arguments.images or 5000
    for numbers in (range(count // 10), range(count // 10, count)):
        add_photos(folder, numbers)
        for made in ("out", ".pottics"):
            shutil.rmtree(folder / made, ignore_errors=True)
        cost = run_command(
            "predict", "model", "photos", "--out", "out", "--workers", 2, "--quiet", folder=folder
        )
        print(f"==> predict, {numbers.stop} images: {cost}", flush=True)
    for command in (
        "predict model photos --out out",
        "reprocess job.toml",
        "status",
        "gc --dry-run",
        "export out --out labels{0}.zarr",
    ):
        print(f"==> {command.split()[0]}, nothing new: {median_time(folder, *command.split())}", flush=True)
    add_photos(folder, range(count, count + 50))
    summary = json.loads(subprocess.check_output([*POTTICS, "reprocess", "job.toml", "--quiet"], cwd=folder))
    print(f"==> 50 new images: {len(summary['done'])} done, {summary['records']}, {summary['seconds']}")


def soak(arguments: argparse.Namespace, folder: Path) -> None:
    """Each signal comes at a random moment soon after a mask has appeared, so in mid-work.

    Runs alternate between two workers and none. Starting processes is nearly all of the cost.
    """
    deploy(folder)
    add_photos(folder, range(count := arguments.images or 400))
    calm = "--out", "calm/out", "--store", "calm/.pottics", "--workers", 0
    run_command("predict", "model", "photos", *calm, "--quiet", folder=folder)

    def results(root: Path) -> dict[Path, bytes]:
        paths = [*root.glob(".pottics/**/*.zarr.zip"), *root.glob("out/*.png")]
        return {path.relative_to(root): path.read_bytes() for path in paths}

    def masks() -> int:
        return len(list(folder.glob("out/*.png")))

    expected, rng, kills, wrong, broken = results(folder / "calm"), random.Random(0), Counter(), 0, 0
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for workers in itertools.cycle([2, 0]):
        (folder / "job.toml").write_text(JOB.replace("workers = 2", f"workers = {workers}"))
        driver, stopped = psutil.Popen([*POTTICS, "reprocess", "job.toml"], **quiet), False
        while not stopped and kills.total() < arguments.kills:
            before = masks()
            while masks() == before and driver.poll() is None:
                time.sleep(0.05)
            time.sleep(rng.uniform(0, 0.05))
            if driver.poll() is not None or masks() == count:
                break  # too late to be in mid-work
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                fate = rng.choice(["worker"] * 3 * workers + ["SIGKILL", "SIGTERM", "SIGINT"])
                if stopped := fate != "worker":
                    driver.send_signal(signal.Signals[fate])
                else:
                    rng.choice([child for child in driver.children() if is_worker(child)]).kill()
                kills[fate if workers else f"{fate}, no workers"] += 1
        broken += driver.wait() != 0 and not stopped
        found = results(folder)
        wrong += sum(data != expected.get(path) for path, data in found.items())
        if kills.total() >= arguments.kills or broken:
            break
        if not stopped:  # it finished
            wrong += len(expected.keys() - found.keys())
            shutil.rmtree(folder / "out")
            shutil.rmtree(folder / ".pottics")
    summary = json.loads(subprocess.check_output([*POTTICS, "reprocess", "job.toml", "--quiet"], cwd=folder))
    same = results(folder) == expected and not summary["stale"]
    print(f"==> {dict(kills)}: {wrong} wrong files; {broken} runs failed; ends as if undisturbed: {same}")


def is_worker(process: psutil.Process) -> bool:
    return "spawn_main" in " ".join(process.cmdline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    rows = parser.add_subparsers(required=True)
    for row in (overhead, startup, rerun, soak):
        command = rows.add_parser(row.__name__)
        command.set_defaults(row=row)
        command.add_argument("--images", type=int)
        if row is soak:
            command.add_argument("--kills", type=int, default=300)
        for name in ("model", "photos") if row in (overhead, startup) else ():
            command.add_argument(name, type=lambda path: Path(path).resolve())
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.row(arguments, Path(folder))


if __name__ == "__main__":
    main()
