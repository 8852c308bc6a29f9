"""How this folder was written, by release 0.1.0 (commit f1a051c). Never run it with later code."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from pottics_dask import Segmenter, open_dataset
from pottics_dask.demo import write_scenes
from pottics_dask.pipeline import auto_context_training

TINY = {"words": 2, "dimensions": 4, "patches": 4000, "topics": 6, "segments": 20, "size": 96}
TINY |= {"workers": 0, "verbose": False}


def read(folder):
    return [np.array(Image.open(path)) for path in sorted(folder.iterdir())]


def main(out, scratch):
    auto_context_training.FEWEST = 2
    scenes = write_scenes(scratch / "scenes", train=12, test=1, size=(120, 90))
    images, masks = read(scenes / "images/train"), read(scenes / "masks/train")
    (scene,) = read(scenes / "images/test")
    Image.fromarray(scene).save(out / "scene.png")
    sys.path.insert(0, str(Path(__file__).parent))
    from inputs import INPUTS, boxes, colour_probabilities

    def keep(name, model, image=scene, **outside):
        model.save(out / f"{name}.model")
        answers = {method: model.predict(image, method=method, **outside) for method in model.model_.methods}
        np.savez_compressed(out / f"{name}.npz", **answers)
        print(name, {method: len(np.unique(mask)) for method, mask in answers.items()}, flush=True)

    def new(preset="default", **settings):
        return Segmenter.preset(preset, store=scratch / "store", **TINY | settings)

    keep("default", new(one_topic=True, potts=(0.2, 0.5)).fit(scenes))
    keep("csurka2008", new("csurka2008").fit(scenes))
    keep("csurka2008-mask-level", new("csurka2008", level="mask", features="bov", bov_words=16).fit(scenes))
    keep("pottics2012", new("pottics2012").fit(scenes))
    keep("bov", new(features="bov", bov_words=16).fit(scenes))
    keep("refit_proposals", new(refit_proposals=True).fit(scenes))
    keep("unaries", new(unaries=colour_probabilities).fit(scenes))
    (scratch / "proposals/train").mkdir(parents=True)
    for sample in open_dataset(scenes, "train"):
        np.save(scratch / "proposals" / f"{sample.name}.npy", boxes(scene))
    keep("proposals", new(proposals=scratch / "proposals").fit(scenes), proposals=boxes(scene))
    for name, convert in INPUTS.items():
        keep(name, new().fit(list(map(convert, images)), masks), convert(scene))
    keep("dinov2", new(features="dinov2").fit(scenes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
