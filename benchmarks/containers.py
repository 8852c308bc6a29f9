"""CPU time a megapixel of reading, scaling and writing images: python benchmarks/containers.py"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from skimage import data

from pottics_dask.images import open_image, open_scaled
from pottics_dask.images.scaling import learn_scaling
from pottics_dask.images.summary import summarise
from pottics_dask.images.writers import Layer, write_tiff, write_zarr

PHOTO = np.tile(data.astronaut(), (4, 4, 1))
BANDS = np.dstack([PHOTO, PHOTO, PHOTO[..., :1]]).astype(np.int16) * 16


def milliseconds(work: Callable[[], object]) -> str:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return f"{1e9 * min(times) / PHOTO[..., 0].size:.1f}"


def reading(path: Path) -> list[str]:
    image = open_image(path)
    scaling, _ = learn_scaling({path: summarise(image, tuple(range(image.channels)))})
    return [
        milliseconds(lambda: open_image(path).read()),
        milliseconds(lambda: open_scaled(path, scaling).standardised()),
        milliseconds(lambda: open_scaled(path, scaling).standardised(scale=0.4)),
        milliseconds(lambda: open_scaled(path, scaling).rgb()),
    ]


def main(folder: Path) -> None:
    Image.fromarray(PHOTO).save(folder / "rgb.jpg")
    bands = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(folder / "7-int16.tif", BANDS, **bands)
    tifffile.imwrite(folder / "7-int16-deflate.tif", BANDS, tile=(512, 512), compression="zlib", **bands)
    tifffile.imwrite(
        folder / "2-float-nan.tif", np.where(PHOTO > 9, PHOTO, np.nan)[..., :2].astype("f4"), **bands
    )
    print(
        "| ms a megapixel, from the file | Stored | Standardised | At scale 0.4 | Composite |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for path in sorted(folder.iterdir()):
        print("|", " | ".join([path.name, *reading(path)]), "|")
    labels, like = Layer(PHOTO[..., 0] >> 6, values=range(4)), open_image(PHOTO)
    print("write_tiff:", milliseconds(lambda: write_tiff(str(folder / "out.tif"), labels, like)))
    print("write_zarr:", milliseconds(lambda: write_zarr(str(folder / "out.zarr"), labels, like)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
