"""An image of any size and any channels, of which only the header has been read."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.appearance import Appearance, is_transparency, orient, over_white
from pottics_dask.images.axes import CHANNELS, PLANES
from pottics_dask.images.decoding import Decoding
from pottics_dask.images.geo import Georeference
from pottics_dask.images.limits import require_fits
from pottics_dask.images.resampling import area_taps, averaged, centre_taps
from pottics_dask.images.windows import Window
from pottics_dask.io.source import Source

_PIECE = 2**23  # values that are resampled at a time
_SAMPLED_WHOLE = 2**24  # values
_PATCH, _PATCHES = 128, 6  # a larger image is sampled in a grid of so many patches a side


class Level(Protocol):
    """One resolution of a stored array. It is indexed with a slice for every axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, index: tuple[slice, ...], /) -> np.ndarray: ...


class Pixels(NamedTuple):
    """`values` is (h, w, channels). `valid` is bool (h, w), or None if all pixels hold data."""

    values: np.ndarray
    valid: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False)
class LazyImage:
    """What `open_image` returns. It pickles as its source, and is opened again on the other side.

    Attributes
    ----------
    source : Source
    container : str
        "photo" (Pillow's formats), "tiff", "imagej", "ome-tiff", "slide", "zarr", "ome-zarr", "array",
        "nifti", "mrc", "dicom", "hdf5", "nd2", "lif", "czi", "jpeg2000", or "gdal" (other GIS formats).
    axes : str
        A letter for each axis of the stored array, such as "ZCYX".
    channel_names : tuple of str
        One for each channel, or none.
    spacing : mapping
        The step along "X", "Y" and "Z" in metres and along "T" in seconds, where the file states it.
    nodata : float or None
        The stored number that marks a missing value.
    channel_nodata : tuple of float or None
        Replaces `nodata`, with one item for each channel, if the channels' numbers differ.
    decoding : Decoding or None
        The file's scale and offset, which `read` and `pixels` apply.
    unitless_transform : mapping
        The scale and translation along each axis, such as "X", whose coordinates have no known unit.
    attributes : mapping
        The attributes of an xarray, or of a plain Zarr or HDF5 array.
    georeference : Georeference or None
    appearance : Appearance
        How a viewer turns the stored numbers into a picture.
    """

    source: Source
    container: str
    arrays: Sequence[Level]  # the pyramid, largest first
    axes: str
    channel_names: tuple[str, ...] = ()
    spacing: Mapping[str, float] = field(default_factory=dict)
    nodata: float | None = None
    georeference: Georeference | None = None
    appearance: Appearance = field(default_factory=Appearance)
    masks: Sequence[Level] = ()  # a GeoTIFF's own (Y, X) mask of valid pixels, for each of `arrays`
    origin: Mapping[str, float] = field(default_factory=dict)  # OME-Zarr's translation, in `spacing`'s units
    channel_nodata: tuple[float | None, ...] = ()
    decoding: Decoding | None = None
    unitless_transform: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    reopen: tuple[Callable[..., "LazyImage"], tuple[Any, ...]] | None = None

    def __reduce__(self) -> Any:
        return self.reopen

    def __repr__(self) -> str:
        return f"LazyImage({str(self.source)!r}, {self.axes} {self.arrays[0].shape}, {self.dtype})"

    @cached_property
    def levels(self) -> tuple[tuple[int, int], ...]:
        """The height and width of each level of the pyramid, as a viewer shows it."""
        y, x = map(self.axes.index, "XY" if self.appearance.orientation > 4 else "YX")
        return tuple((array.shape[y], array.shape[x]) for array in self.arrays)

    @property
    def shape(self) -> tuple[int, int]:
        return self.levels[0]

    @property
    def dtype(self) -> np.dtype:
        """The type that `read` returns: a float type if there is a `decoding`."""
        return self.decoding.get_dtype(self.stored_dtype) if self.decoding else self.stored_dtype

    @property
    def stored_dtype(self) -> np.dtype:
        stored = self.arrays[0].dtype
        return np.dtype(np.uint8) if stored.kind == "b" else stored.newbyteorder("=")

    @property
    def channels(self) -> int:
        """How many `read` gives. Alpha is not a channel."""
        return 3 if self.appearance.inks else math.prod(self._lengths(CHANNELS).values()) - self.has_alpha

    @property
    def shown_channels(self) -> int:
        """How many `pixels` gives: three for the one of an image in indexed colour."""
        return 3 if self.appearance.is_indexed else self.channels

    @property
    def has_alpha(self) -> bool:
        return "A" in self.axes

    @property
    def stack(self) -> dict[str, int]:
        """The lengths of the axes "T" and "Z", in the file's order. Empty for a flat image."""
        return {axis: length for axis, length in self._lengths(PLANES).items() if length > 1}

    @property
    def planes(self) -> int:
        """Planes are numbered through `stack`, its last axis fastest."""
        return math.prod(self.stack.values())

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """A pixel's height and width in metres, if the file states them."""
        if not {"Y", "X"} <= self.spacing.keys():
            return None
        y, x = self.spacing["Y"], self.spacing["X"]
        return (x, y) if self.appearance.orientation > 4 else (y, x)

    @property
    def may_lack_data(self) -> bool:
        marked = self.nodata is not None or self.masks or (self.has_alpha and self.georeference)
        return bool(marked or self.channel_nodata) or self.dtype.kind == "f"

    @property
    def is_small(self) -> bool:
        """Whether it is one plane, which costs little more to read whole than to sample."""
        fits = self.container == "photo" or math.prod(self.shape) * self.channels <= _SAMPLED_WHOLE
        return fits and self.planes == 1

    def without_decoding(self) -> "LazyImage":
        """Return the same image with its stored numbers: no scale or offset is applied."""
        if self.decoding is None:
            return self
        reopen = self.reopen and (_reopen_without_decoding, (self.source, self.reopen))
        return replace(self, decoding=None, reopen=reopen)

    def shape_at(self, scale: float) -> tuple[int, int]:
        return max(1, round(self.shape[0] * scale)), max(1, round(self.shape[1] * scale))

    def read(
        self, window: Window | None = None, scale: float = 1.0, plane: int = 0, *, nearest: bool = False
    ) -> np.ndarray:
        """Read the values of a window. With a `decoding` they are decoded, and NaN at nodata.

        Parameters
        ----------
        window : (slice, slice), optional
            Rows and columns of the image at `scale`, whose size is `shape_at(scale)`. What lies past
            its end is left off. Windows join into exactly what one read gives.
        scale : float
            Below 1, each pixel is the mean of the valid pixels in its area, rounded for an integer type.
        plane : int
        nearest : bool
            Take the pixel at the centre instead of a mean, as labels need. Indexed colours always do.

        Returns
        -------
        ndarray of `dtype`, (h, w, channels)
            It may share memory with the image, and is then not to be changed.
        """
        if nearest or self.appearance.is_indexed:
            return self._resampled(self._stored, window, scale, plane, True).values
        values, valid = self._resampled(self._stored, window, scale, plane, False)
        if self.shape_at(scale) == self.shape:
            return values
        if valid is not None:
            values[~valid] = self._fill
        return (values if self.dtype.kind == "f" else np.rint(values)).astype(self.dtype, copy=False)

    def pixels(
        self,
        window: Window | None = None,
        scale: float = 1.0,
        plane: int = 0,
        channels: Sequence[int] | None = None,
    ) -> Pixels:
        """As `read`, but with `appearance` and alpha applied, and with the mask of valid pixels.

        `channels` picks some, counted from 0. At another scale than 1 the values are unrounded floats.
        """

        def shown(level: int, window: Window, plane: int) -> Pixels:
            return self._shown(level, window, plane, channels)

        return self._resampled(shown, window, scale, plane, False)

    def sample_windows(self) -> Iterator[tuple[Window, int]]:
        """Windows and planes that stand for the image at a bounded cost: all of it, unless it is large."""
        planes = np.unique(np.linspace(0, self.planes - 1, 5).round().astype(int)).tolist()
        if self.is_small or math.prod(self.shape) * self.channels * len(planes) <= _SAMPLED_WHOLE:
            yield from ((np.s_[:, :], plane) for plane in planes)
            return
        tops, lefts = (
            np.unique((np.arange(_PATCHES) + 0.5) * side / _PATCHES // _PATCH).astype(int) * _PATCH
            for side in self.shape
        )
        for at, (top, left) in enumerate((top, left) for top in tops.tolist() for left in lefts.tolist()):
            yield np.s_[top : top + _PATCH, left : left + _PATCH], planes[at % len(planes)]

    def is_last_band_alpha(self) -> bool:
        """Return whether a band that the file tags as alpha is not a mistagged one, such as infrared."""
        if not self.georeference:
            return is_transparency(self.sample_of_last_band())
        if self.channels not in (1, 3):  # no writer tags such a band by default
            return True
        band = self.sample_of_last_band()
        is_8_bit = band.min() >= 0 and band.max() == 255  # as GDAL writes alpha in float and 32-bit bands
        return is_transparency(band.astype(np.uint8) if is_8_bit else band)

    def sample_of_last_band(self) -> np.ndarray:
        return np.concatenate([self.bands(*place)[..., -1].ravel() for place in self.sample_windows()])

    def bands(self, window: Window | None = None, plane: int = 0) -> np.ndarray:
        """Read the stored numbers at full size, with alpha as a last band if there is one."""
        return self._bands(0, self._within(window, self.shape), plane)

    @property
    def _fill(self) -> float:
        if self.nodata is not None and not self.decoding:
            return self.nodata
        return math.nan if self.dtype.kind == "f" else 0

    def _lengths(self, axes: str) -> dict[str, int]:
        return {axis: n for axis, n in zip(self.axes, self.arrays[0].shape, strict=True) if axis in axes}

    def _within(self, window: Window | None, shape: tuple[int, int]) -> Window:
        parts = window or np.s_[:, :]
        rows, columns = (slice(*part.indices(side)[:2]) for part, side in zip(parts, shape, strict=True))
        size = rows.stop - rows.start, columns.stop - columns.start
        if min(size) < 1 or any((part.start or 0) < 0 or part.step not in (None, 1) for part in parts):
            raise ValueError(f"{window} is no window of an image of shape {shape}")
        require_fits(self.source, size, self.channels * self.dtype.itemsize)
        return rows, columns

    def _resampled(
        self,
        read: Callable[[int, Window, int], Pixels],
        window: Window | None,
        scale: float,
        plane: int,
        nearest: bool,
    ) -> Pixels:
        shape = self.shape_at(scale)
        rows, columns = window = self._within(window, shape)
        if shape == self.shape:
            return read(0, window, plane)
        # A level may be a pixel short, as writers round down. It may also have blended labels.
        fine = [at for at, (h, w) in enumerate(self.levels) if h + 1 >= shape[0] and w + 1 >= shape[1]]
        level = 0 if nearest else max(fine, default=0)
        height, width = self.levels[level]
        taps = centre_taps if nearest else area_taps
        side = max(1, int(math.sqrt(_PIECE / self.channels) * min(shape[0] / height, shape[1] / width, 1)))
        size = rows.stop - rows.start, columns.stop - columns.start
        result, all_valid = None, np.ones(size, bool)
        for top in range(rows.start, rows.stop, side):
            down = taps(slice(top, min(top + side, rows.stop)), height, shape[0])
            for left in range(columns.start, columns.stop, side):
                across = taps(slice(left, min(left + side, columns.stop)), width, shape[1])
                values, valid = read(level, (down.span, across.span), plane)
                if nearest:
                    values, valid = values[down.indices[0]][:, across.indices[0]], None
                else:
                    values, valid = averaged(values, valid, down, across)
                if result is None:
                    result = np.empty((*size, values.shape[2]), values.dtype)
                y, x = top - rows.start, left - columns.start
                result[y : y + side, x : x + side] = values
                if valid is not None:
                    all_valid[y : y + side, x : x + side] = valid
        assert result is not None
        return Pixels(result, None if all_valid.all() else all_valid)

    def _stored(self, level: int, window: Window, plane: int) -> Pixels:
        bands = self._bands(level, window, plane)
        return Pixels(self._decode(bands[..., : self.channels]), self._valid(level, window, bands))

    def _shown(self, level: int, window: Window, plane: int, channels: Sequence[int] | None) -> Pixels:
        bands = self._bands(level, window, plane)
        is_all = channels is None or list(channels) == list(range(self.shown_channels))
        picked = slice(None) if is_all else list(channels or ())
        valid = self._valid(level, window, bands, slice(None) if self.appearance.is_indexed else picked)
        values, alpha = self.appearance.shown(self._decode(bands[..., : self.channels]))
        if self.has_alpha and not self.georeference and self.alpha_varies:
            alpha = bands[..., -1]
        return Pixels((values if alpha is None else over_white(values, alpha))[..., picked], valid)

    def _decode(self, stored: np.ndarray) -> np.ndarray:
        if not self.decoding:
            return stored
        scales, offsets = map(self._match_channels, (self.decoding.scales, self.decoding.offsets))
        values = Decoding(scales, offsets).decode(stored)
        if (is_nodata := self._find_nodata(stored)) is not None:
            values[is_nodata] = np.nan
        return values

    @cached_property
    def alpha_varies(self) -> bool:
        """A constant alpha says nothing about any pixel, and some writers leave it all 0."""
        alpha = self.sample_of_last_band()
        return bool(alpha.min() < alpha.max() or (not self.is_small and alpha.any()))

    def _match_channels(self, band_items: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return one item for all channels or one for each, without that of an alpha band."""
        if len(band_items) not in (1, self.channels, self.channels + self.has_alpha):
            raise InputError(
                f"{self.source}: its {len(band_items)} bands differ in scale, offset or nodata, so they must "
                f"be channels, but the axes are {self.axes}. Omit --axes."
            )
        return band_items[: self.channels]

    def _find_nodata(self, stored: np.ndarray) -> np.ndarray | None:
        """Return which numbers of `stored`, (h, w, channels), are missing, or None if none is.

        Valid pixels contain 0, or any 8-bit number, in some channels. As in GDAL's dataset mask, such a
        nodata number counts only where every channel contains its own.
        """
        numbers = self._match_channels(self.channel_nodata or (self.nodata,))
        if self.channel_nodata:
            is_nodata = np.zeros(stored.shape, bool)
            for channel, number in enumerate(numbers):
                if number is not None:
                    is_nodata[..., channel] = stored[..., channel] == stored.dtype.type(number)
        elif self.nodata is None:
            return None
        else:
            is_nodata = stored == stored.dtype.type(self.nodata)
        if not is_nodata.any():
            return None
        is_ambiguous = np.array([number == 0 or stored.dtype.itemsize == 1 for number in numbers])
        if not is_ambiguous.any():
            return is_nodata
        is_empty = _in_all(is_nodata)[..., None]
        if is_ambiguous.all():
            return np.broadcast_to(is_empty, stored.shape)
        return is_nodata & (is_empty | ~is_ambiguous)

    def _valid(
        self, level: int, window: Window, bands: np.ndarray, channels: slice | list[int] = slice(None)
    ) -> np.ndarray | None:
        """Return which pixels of the stored `bands` have data in all of `channels`, or None if all do."""
        stored, tests = bands[..., : self.channels], []
        if stored.dtype.kind == "f" and not (finite := np.isfinite(stored[..., channels])).all():
            tests.append(_in_all(finite))
        if (is_nodata := self._find_nodata(stored)) is not None:
            tests.append(_in_all(~is_nodata[..., channels]))
        if self.has_alpha and self.georeference:  # on a map, alpha marks where there is no data
            tests.append(bands[..., -1] > 0)
        if self.masks:
            mask = self.masks[level][self._unturned(level, window)]
            tests.append(orient(mask, self.appearance.orientation) > 0)
        if not tests or (valid := np.logical_and.reduce(tests)).all():
            return None
        return valid

    def _unturned(self, level: int, window: Window) -> Window:
        """Where a window of the picture lies in the stored array."""
        orientation = self.appearance.orientation
        flips = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
        rows, columns = (
            slice(side - part.stop, side - part.start) if flip else part
            for part, side, flip in zip(window, self.levels[level], flips, strict=True)
        )
        return (columns, rows) if orientation > 4 else (rows, columns)

    def index(self, level: int, window: Window, plane: int) -> tuple[slice, ...]:
        """Where a window of a level lies in its stored array."""
        if not 0 <= plane < self.planes:
            raise ValueError(f"{self!r} has no plane {plane}")
        index = dict(zip("YX", self._unturned(level, window), strict=True))
        for axis, length in reversed(self.stack.items()):
            plane, at = divmod(plane, length)
            index[axis] = slice(at, at + 1)
        lengths = zip(self.axes, self.arrays[level].shape, strict=True)
        return tuple(index.get(axis, slice(0, length)) for axis, length in lengths)

    def _bands(self, level: int, window: Window, plane: int) -> np.ndarray:
        block = self.arrays[level][self.index(level, window, plane)]
        block = np.moveaxis(block, (self.axes.index("Y"), self.axes.index("X")), (0, 1))
        block = block.reshape(*block.shape[:2], -1).astype(self.stored_dtype, copy=False)
        return orient(self.appearance.without_inks(block), self.appearance.orientation)


def _reopen_without_decoding(
    _source: Source, reopen: tuple[Callable[..., LazyImage], tuple[Any, ...]]
) -> LazyImage:
    """`_source` is unused here, but `crops.Whole` expects the source as the first argument of `reopen`."""
    return reopen[0](*reopen[1]).without_decoding()


def _in_all(flags: np.ndarray) -> np.ndarray:
    """`flags.all(axis=2)`, which NumPy does slowly for a few channels."""
    if flags.shape[2] > 16:
        return np.logical_and.reduce(flags, axis=2)
    return reduce(np.logical_and, np.moveaxis(flags, 2, 0))
