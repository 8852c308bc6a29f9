"""Which container an image's outputs take."""

import math

from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.images.limits import MAX_PIXELS
from pottics_dask.io.source import Source

FORMATS = {"png": ".png", "tiff": ".tif", "zarr": ".zarr"}
VOLUME_FORMATS = {"nifti": ".nii.gz", "mrc": ".mrc"}  # only for labels, of an input in the same container
MASK_SUFFIXES = FORMATS | VOLUME_FORMATS
PER_CLASS = "per-class"  # the folder of the masks of single classes
_PHOTOS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp")
_LARGE = 2**24  # pixels


def form_of(source: Source, channels: int | None) -> tuple[str, int]:
    """The format that suits an image, and its pixels in all planes. A photo is not opened, and counts 0."""
    if source.file_name.lower().endswith(_PHOTOS) and len(source.files) == 1:  # no world file, and no stack
        return "png", 0
    image = open_image(source, channels=channels)
    pixels = math.prod(image.shape) * image.planes
    if image.container in ("zarr", "ome-zarr"):
        return "zarr", pixels
    if image.container in VOLUME_FORMATS:
        return image.container, pixels
    is_slide = image.container == "slide" or len(image.levels) > 1
    return "tiff" if image.georeference or image.stack or is_slide or pixels > MAX_PIXELS else "png", pixels


def get_suffix(kind: str, form: str) -> str:
    """Return the suffix of an output of type `kind`, for an image whose mask has the format `form`."""
    if form in VOLUME_FORMATS and kind in ("overlays", "confidence", "probabilities"):
        return FORMATS["tiff"]
    return ".npz" if (kind, form) == ("probabilities", "png") else MASK_SUFFIXES[form]


def require_format(name: str | None) -> None:
    if name is not None and name not in FORMATS:
        raise InputError(f"The format is {name!r}. Give one of {', '.join(FORMATS)}.")


def is_large(pixels: int) -> bool:
    """Such an image is never held whole, and its windows are tasks of their own."""
    return pixels > _LARGE
