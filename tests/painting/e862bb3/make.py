"""Wrote the files beside it, with release e862bb3 on PYTHONPATH. Never run it with a later version."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from pottics_dask import Dataset
from pottics_dask.painting.session import Session

DIRECTORY = Path(__file__).parent


def make_image(seed, plane_count=None):
    shape = (24, 32) if plane_count is None else (plane_count, 24, 32)
    noise = np.random.default_rng(seed).integers(40, size=shape)
    return (noise + np.repeat([180, 30], 16)).astype(np.uint8)


if __name__ == "__main__":
    (DIRECTORY / "images").mkdir()
    Image.fromarray(make_image(0)).save(DIRECTORY / "images/photo.png")
    tifffile.imwrite(DIRECTORY / "images/stack.tif", make_image(1, 2), imagej=True, metadata={"axes": "ZYX"})
    images = [DIRECTORY / "images/photo.png", DIRECTORY / "images/stack.tif", make_image(2)]
    dataset = Dataset.from_arrays(images, names=["photo", "stack", "array"])
    session = Session(dataset, DIRECTORY / "labels", ["bright", "dark"])
    session.handle({"type": "rename", "index": 0, "name": "light"})
    for page, plane in enumerate([0, 1, 0]):
        session.stroke(page, plane, [(4, 4 + page), (10, 4 + page)], 3, 0)
        session.stroke(page, plane, [(20, 14 + page), (28, 14 + page)], 3, 1)
