"""The scale at which a model sees an image, and the frames that the CRF cuts it into."""

import math
from dataclasses import dataclass

from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage, Window
from pottics_dask.images.limits import MAX_PIXELS
from pottics_dask.images.photos import working_shape
from pottics_dask.pipeline.model import Extent, Model
from pottics_dask.unaries.pixel import as_fraction, scale_for

_LARGER = 3  # times the training images' side, past which a model with no network works in frames
_LARGER_JOINED = 1.5  # likewise beside a network, which sees the image at its own scale anyway
_MARGIN = 0.05  # of a frame, on each side, that is left to its neighbour
_LONGEST = 4096  # side of a frame, in the image's pixels
_LEAST = 32  # likewise
_SCALES = 1 / 256, 8


@dataclass(frozen=True)
class Frames:
    """Windows of one `size` that overlap. Each labels the cell of a grid that lies in its middle."""

    shape: tuple[int, int]  # of the image
    size: tuple[int, int]
    step: tuple[int, int]  # the size of a cell
    working: tuple[int, int]  # the size that a frame is brought to

    @classmethod
    def of(cls, shape: tuple[int, int], side: float, scale: float) -> "Frames":
        side = min(max(round(side), _LEAST), _LONGEST)
        counts = [1 if n <= side else math.ceil(n / (side * (1 - 2 * _MARGIN))) for n in shape]
        height, width = min(shape[0], side), min(shape[1], side)
        step = math.ceil(shape[0] / counts[0]), math.ceil(shape[1] / counts[1])
        working = max(1, round(height * scale)), max(1, round(width * scale))
        return cls(shape, (height, width), step, working)

    def around(self, window: Window) -> Window:
        """What the frames of all the cells that a window touches cover."""

        def start(at: int, axis: int) -> int:
            step, size = self.step[axis], self.size[axis]
            return min(max(at // step * step - (size - step) // 2, 0), self.shape[axis] - size)

        rows, columns = (
            slice(start(part.start, axis), start(part.stop - 1, axis) + self.size[axis])
            for axis, part in enumerate(window)
        )
        return rows, columns


@dataclass(frozen=True)
class Scales:
    network: float | None  # None without a network
    frames: Frames | None  # None if the methods that label regions shrink the whole image
    note: str = ""  # what the user should hear of it

    @classmethod
    def of(cls, model: Model, image: LazyImage, scale: float | None = None) -> "Scales":
        """`scale` overrides the network's, or that of the frames of a model with no network."""
        pixels, extent, network = model.learned.pixels, model.learned.extent, None
        require_scale(scale)
        # How many of the training images' pixels one of this image's spans.
        ratio = scale_for(1, extent.pixel_size, image.pixel_size) if extent else 1
        if pixels:
            network = scale or pixels.scale_for(image.pixel_size)
            ratio = network / pixels.scale
        usual = extent.side if extent else model.config.size
        working = max(working_shape((usual, usual), model.config.size))
        if scale and not pixels:
            side, is_cut = working / scale, True
        else:
            side = usual / ratio
            is_cut = extent is not None and _is_far_larger(image, side, extent, pixels is not None)
        frames = Frames.of(image.shape, side, working / side) if is_cut else None
        depth_note = _describe_depth_change(model, image)
        if scale:
            return cls(network, frames, depth_note)
        notes = []
        if ratio != 1 and (pixels or frames):
            notes.append(f"its stated pixel size is {ratio:.3g} times the training images'")
            if not 1 / 64 <= ratio <= _SCALES[1]:
                raise InputError(f"{image.source}: {notes[0]}. Correct it, or give the --scale to work at.")
            notes[0] += f", so the scale is {as_fraction(float(f'{network or working / side:.3g}'))}"
        if frames and not pixels:
            notes.append(
                f"it is far larger than the training images, so it is segmented in windows of their size, "
                f"{max(frames.size)} pixels"
            )
        scale_note = f"{image.source}: {'; '.join(notes)}. --scale overrides this." * bool(notes)
        return cls(network, frames, f"{scale_note} {depth_note}".strip())


def _describe_depth_change(model: Model, image: LazyImage) -> str:
    """Return a note if the release that trained `model` read other numbers from files like `image`."""
    bits, is_current = image.appearance.bits or 0, getattr(model.encoding.scaling, "is_decoded", False)
    if is_current or image.container != "jpeg2000" or not 8 < bits < 16:
        return ""
    return (
        f"{image.source}: the release that trained this model multiplied the values of {bits}-bit JPEG 2000 "
        f"by {2 ** (16 - bits)}. If the model was trained on such files, train it again."
    )


def require_scale(scale: float | None) -> None:
    if scale is not None and not _SCALES[0] <= scale <= _SCALES[1]:
        raise InputError(f"The scale is {scale}. Give a factor from 1/256 to {_SCALES[1]}, such as 0.5.")


def _is_far_larger(image: LazyImage, side: float, extent: Extent, has_network: bool) -> bool:
    times = max(image.shape) / side
    if extent.is_window or math.prod(image.shape) > MAX_PIXELS:
        return times > 1
    return times > _LARGER_JOINED if has_network else times > _LARGER and not _is_from_camera(image)


def _is_from_camera(image: LazyImage) -> bool:
    """Whether it may be a photo, whose frame means more than the size of its pixels."""
    is_chunked = hasattr(image.source.location, "chunks")
    is_plain = image.container in ("photo", "tiff", "array") and not (image.georeference or is_chunked)
    return is_plain and len(image.levels) == 1
