"""The sizes past which an image is refused, from its header."""

import math

from pottics_dask.errors import InputError

MAX_PIXELS = 150_000_000  # held in memory at once
MAX_BYTES = 2**32  # likewise
MAX_LAZY_PIXELS = 10**12  # in all planes; a large slide has 3 * 10**10
MAX_CHANNELS = 256

TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into tiles or scale it down."


def require_fits(source: object, shape: tuple[int, ...], pixel_bytes: int = 1) -> None:
    """Refuse a height and width that are too large to hold in memory."""
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"{source}: {shape[1]} x {shape[0]} pixels is {TOO_LARGE}")
    if (size := shape[0] * shape[1] * pixel_bytes) > MAX_BYTES:
        raise InputError(
            f"{source}: {shape[1]} x {shape[0]} pixels take {size / 2**30:.1f} GiB, over the limit of "
            f"{MAX_BYTES >> 30} GiB. Cut it into tiles, or keep fewer channels."
        )


def require_small_chunks(source: object, shape: tuple[int, ...], item_bytes: int) -> None:
    """A compressed tile, strip or chunk is decoded whole, however little of it is needed."""
    if (size := math.prod(shape) * item_bytes) > MAX_BYTES // 2:
        raise InputError(
            f"{source}: is stored in pieces of {size / 2**30:.1f} GiB, over the limit of "
            f"{MAX_BYTES >> 31} GiB. Save it with smaller tiles or chunks."
        )
