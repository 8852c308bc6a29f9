"""What the timing scripts share."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from pottics_dask.data import encode_mask
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """CPU seconds, and the result."""
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def segment(photo: Any, model: Model) -> bytes:
    """A whole prediction, from an image file to a PNG, with nothing stored."""
    scene = Segmentation(photo, model, Store(None))
    return encode_mask(scene.labels(model.config.method), model.encoding)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float  # of all its processes
    driver: int  # peak resident bytes
    worker: int  # of the largest other process

    def __str__(self) -> str:
        times = f"{self.seconds:.1f} s ({self.cpu_seconds:.0f} CPU s)"
        return f"{times}, driver {self.driver / 1e6:.0f} MB, largest worker {self.worker / 1e6:.0f} MB"


def run_command(*arguments: object, folder: str | Path, **environment: str) -> Cost:
    """Run `pottics` in a folder, looking at its memory five times a second."""
    command = [sys.executable, "-m", "pottics_dask", *map(str, arguments)]
    before, driver, worker = os.times(), 0, 0
    process = psutil.Popen(command, cwd=folder, env={**os.environ, **environment})
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            driver = max(driver, process.memory_info().rss)
            worker = max([worker, *(child.memory_info().rss for child in process.children(recursive=True))])
        time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(after.elapsed - before.elapsed, cpu, driver, worker)
