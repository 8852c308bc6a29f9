"""Print the kernels and signatures that a first run needs, so that its workers can share the compiling.

python jobs/list_kernels.py > kernels.txt && mv kernels.txt pottics_dask/

Those of a prediction with the CRF come first, as training needs them too. Then come training's others.
"""

import multiprocessing
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.targetconfig import ConfigStack

from pottics_dask import Segmenter, jit
from pottics_dask.demo import write_scenes

OPTIONS = {"workers": 0, "verbose": False}


def train(folder: Path) -> None:
    write_scenes(folder, train=8, test=1, size=(96, 128))
    segmenter = Segmenter(store=folder / "store", effort="quick", pixel_network="always", **OPTIONS)
    segmenter.fit(folder).save(folder / "model")


def predict(folder: Path) -> None:
    segmenter = Segmenter.load(folder / "model", store=folder / "other", **OPTIONS)
    segmenter.write_masks(folder / "images/test", folder / "out", method="crf")


def needed(work: Callable[[Path], None], folder: Path) -> list[str]:
    """The kernels that Python calls in a new process, in order."""
    entries, load = [], jit._Cache.load_overload

    def noting(cache: Any, signature: Any, context: Any) -> Any:
        if ConfigStack.top_or_none() is None:
            entries.append(jit.entry(cache.function, signature))
        return load(cache, signature, context)

    jit._Cache.load_overload, jit._Cache._work_ahead = noting, lambda *_: None
    work(folder)
    return entries


if __name__ == "__main__":
    pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as scratch, pool:
        trained, predicted = (pool.apply(needed, (work, Path(scratch))) for work in (train, predict))
    print(*dict.fromkeys(predicted + trained), sep="\n")
