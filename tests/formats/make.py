"""Write the tiny models and store of the current format. Those of a released format must never change."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from pottics_dask import Segmenter
from pottics_dask.config import PRESETS
from pottics_dask.crf.training import auto_context as auto_context_training
from pottics_dask.demo import write_scenes
from pottics_dask.store import model_file

TINY = {"words": 4, "dimensions": 8, "patches": 4000, "topics": 6, "segments": 20, "size": 96}
TINY |= {"effort": "quick"}
WITH_EVERY_PART = {"default": {"pixel_network": "always"}}


def main() -> None:
    folder = Path(__file__).parent / f"v{model_file.FORMAT}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    auto_context_training.FEWEST = 2  # so that the default model has every part
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_scenes(scratch / "scenes", train=12, test=1, size=(96, 72))
        scene = shutil.copy(scratch / "scenes/images/test/test_000.png", folder / "scene.png")
        for preset in PRESETS:
            segmenter = Segmenter.preset(
                preset, store=scratch / "store", workers=0, **TINY | WITH_EVERY_PART.get(preset, {})
            )
            segmenter.fit(scratch / "scenes").save(folder / f"{preset}.model")
            Image.fromarray(np.asarray(segmenter.predict(scene), np.uint8)).save(folder / f"{preset}.png")
        Segmenter.load(folder / "default.model", store=folder / "store").write_masks(scene, scratch / "masks")
    for log in ("runs", "manifests"):  # they name this machine and its folders
        shutil.rmtree(*folder.glob(f"store/*/{log}"))


if __name__ == "__main__":
    main()
