"""What a model learns about its images' numbers, so that every later image is scaled alike."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.channels import counted, find_moved_name, find_names, find_names_but_one
from pottics_dask.images.summary import KINDS, Kind, Summary, pooled

_FAR = 8  # spreads from the mean, at which values are clipped if they are also outside the trimmed range
_MAX_CONVERSION_ERROR = (
    2.5  # spreads between the training mean and the median of an image with a guessed gain
)
_MAX_NORMALISED_VALUE = 16  # fractions and z-scores stay below this; sensor counts seldom do


@dataclass(frozen=True)
class Scaling:
    """The channels that a model reads, and their statistics over its training images.

    Attributes
    ----------
    count : int
        How many channels a file must have.
    places : tuple of int
        Those that are used, counted from 0. All the tuples below have one entry for each.
    names : tuple of str
        Empty if the files had none.
    by_name : bool
        Whether the user picked them by name, so that a file may have any others beside them.
    kind : str
        Most training images held "8-bit" numbers, other whole "counts", "fractions" of 1, or other "floats".
    white : int or None
        The full scale of their numbers: 1, 255, 1023 and so on. None if they have no evident one.
    mean, spread : tuple of float
        These standardise a channel.
    low, high : tuple of float
        These are black and white in the composite.
    is_decoded : bool
        Whether a file's scale and offset are applied. Models of format 2 were trained on stored numbers.
    """

    count: int
    places: tuple[int, ...]
    names: tuple[str, ...]
    by_name: bool
    kind: Kind
    white: int | None
    mean: tuple[float, ...]
    spread: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_decoded: bool = True

    @property
    def channels(self) -> int:
        return len(self.places)

    @property
    def is_photo(self) -> bool:
        """Photos show as they are, and a grey one may stand for one in colour, or the reverse."""
        is_plain = self.places in ((0,), (0, 1, 2)) and self.count == self.channels and not self.names
        return is_plain and self.white in (1, 255) and (set(self.low), set(self.high)) == ({0}, {self.white})

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest standardised value of each channel."""
        low, high = (np.subtract(end, self.mean) / self.spread for end in (self.low, self.high))
        return low.clip(-4 * _FAR, -_FAR), high.clip(_FAR, 4 * _FAR)

    def locate(self, source: object, count: int, names: tuple[str, ...]) -> tuple[int, ...]:
        """The places of the model's channels in a file that has `count` channels with these `names`."""
        places = find_names(self.names, names)
        if places and (self.by_name or count == self.count):
            return places
        if self.by_name and names:
            raise InputError(
                f"{source}: has the channels {', '.join(names)}, but the model reads {', '.join(self.names)}."
            )
        if count == self.count:
            moved_name = find_moved_name(self.names, self.places, names)
            if moved_name is None:
                return self.places
            if places := find_names_but_one(self.names, names):
                return places
            raise InputError(
                f"{source}: has the channels {', '.join(names)}, but the model reads "
                f"{', '.join(self.names)}. {moved_name} is at another index, and the other names do not "
                "match. Give the channels the model's names, or save them in its order."
            )
        if self.is_photo and count in (1, 3):
            return tuple(range(count))
        raise InputError(
            f"{source}: has {counted(count)}, but the model's training images have {self.count}. "
            "Give the same channels in the same order, and --axes if they lie along another axis."
        )

    def gain(self, source: object, summary: Summary) -> float:
        """The factor that brings an image to the training images' numbers.

        It is 1, except between the usual ways of writing one picture: in 8 bits, in 16, and from 0 to 1.
        """
        if self.white is None:
            return 1.0
        if summary.kind == "8-bit":
            return self.white / 255
        if self.kind == "8-bit" and summary.is_float and summary.peak <= 1:
            return 255.0
        if summary.kind == "fractions":
            return float(self.white if self.kind in ("8-bit", "counts") else 1)
        if summary.kind == "floats" or self.kind in ("counts", "floats") or summary.peak <= 1:
            return 1.0
        if 255 < summary.peak < 2**14:
            trained = "8-bit images" if self.kind == "8-bit" else "values from 0 to 1"
            raise InputError(
                f"{source}: its values reach {summary.peak:g}, but the model is for {trained}, and nothing "
                "says which value is white here. Export all images alike."
            )
        return self.white / (255 if summary.peak <= 255 else 65535)

    def require_in_range(self, source: object, summary: Summary, gain: float) -> None:
        """Raise InputError if an image's values, times `gain`, are in another unit than the model's."""
        if not summary.pixels.all():
            return
        low, high = np.array(self.low), np.array(self.high)
        is_bright = gain * summary.quantile(0.75) > high + 3 * (high - low)
        is_dark = gain * summary.quantile(0.95) < low - 3 * (high - low)
        if (is_bright | is_dark).all():
            consequence = "would be clipped"
        elif self._is_other_unit(summary, gain):
            consequence = "seem to be in another unit"
        else:
            return
        raise InputError(
            f"{source}: its values ({summary.kind}) reach {summary.peak:g}, far from the model's "
            f"({self.kind}) {low.min():g} to {high.max():g}, and {consequence}. Export it as the training "
            "images were, or train with images like this one."
        )

    def _is_other_unit(self, summary: Summary, gain: float) -> bool:
        """Return whether the values are too small for the model's unit. A blank or dark image is not."""
        if (summary.quantiles[0] == summary.quantiles[-1]).all():
            return False
        if gain != 1:
            # A sensor's full scale is inferred from the training images, so the conversion is a guess.
            errors = np.abs(gain * summary.quantile(0.5) - self.mean) / self.spread
            return self.kind == "counts" and errors.min() > _MAX_CONVERSION_ERROR
        magnitude, model_peak = np.abs(summary.quantiles[2:-2]).max(), max(self.high)
        if summary.kind == "8-bit" and self.kind != "8-bit" and model_peak > 2 * 255:
            return True
        is_small = magnitude < min(_MAX_NORMALISED_VALUE, model_peak / _MAX_NORMALISED_VALUE)
        if is_small and summary.kind in ("fractions", "floats") and summary.kind != self.kind:
            return True
        return bool(4 * magnitude < min(self.low))

    def describe(self) -> str:
        labels = self.names or [str(place + 1) for place in self.places]
        ranges = [
            f"{n} ({low:g} to {high:g})" for n, low, high in zip(labels, self.low, self.high, strict=True)
        ]
        return f"Channels: {', '.join(ranges[:12])}" + f" and {len(ranges) - 12} more" * (len(ranges) > 12)

    def to_json(self) -> dict[str, Any]:
        values = asdict(self)
        if not self.is_decoded:
            del values["is_decoded"]  # as in format 2, so that those models keep their digests
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Scaling":
        data = {"is_decoded": False, **data}
        values = {key: data[key] for key in cls.__dataclass_fields__}
        scaling = cls(**{key: tuple(v) if isinstance(v, list) else v for key, v in values.items()})  # type: ignore[arg-type]
        is_sound = set(scaling.places) <= set(range(scaling.count)) and min(scaling.spread, default=0) > 0
        if {len(values[key]) for key in ("mean", "spread", "low", "high")} != {
            scaling.channels
        } or not is_sound:
            raise KeyError("the scaling of some channels")
        return scaling


def learn_scaling(summaries: Mapping[Any, Summary]) -> tuple[Scaling, dict[Any, str]]:
    """The scaling of a set of images, and why some do not fit it. The keys name the images in messages."""
    usual = _usual(list(summaries.values()))
    form = usual[0]
    draft = _fitted(form, [(_aligned(form, summary), 1.0) for summary in usual])
    if draft.is_photo and any(summary.count == 3 for summary in summaries.values()):
        form = replace(form, count=3, places=(0, 1, 2))
    fitting, refused = {}, {}
    for source, summary in summaries.items():
        try:
            draft.locate(source, summary.count, summary.names)
            aligned, gain = _aligned(form, summary), draft.gain(source, summary)
            if _may_be_other_unit(aligned, draft):
                draft.require_in_range(source, aligned, gain)  # before its values can widen the range
            fitting[source] = aligned, gain
        except InputError as error:
            refused[source] = str(error)
    scaling = replace(_fitted(form, list(fitting.values())), white=draft.white)  # which the gains rest on
    for source, (summary, gain) in fitting.items():
        try:
            scaling.require_in_range(source, summary, gain)
        except InputError as error:
            refused[source] = str(error)
    return scaling, refused


def _may_be_other_unit(summary: Summary, scaling: Scaling) -> bool:
    """Return whether an image has another kind of number. Large floats are counts, as in a resampled MRI."""
    are_large = min(summary.peak, max(scaling.high)) >= _MAX_NORMALISED_VALUE
    are_counts = are_large and {summary.kind, scaling.kind} == {"counts", "floats"}
    return summary.kind != scaling.kind and not are_counts


def _usual(summaries: list[Summary]) -> list[Summary]:
    """Those with the commonest channels and kind of number, the commonest names and places first."""
    forms = Counter((s.count, s.kind) for s in summaries)
    form = min(forms, key=lambda form: (-forms[form], KINDS.index(form[1]), -form[0]))
    namings = Counter((s.names, s.places) for s in summaries)
    usual = [s for s in summaries if (s.count, s.kind) == form]
    return sorted(usual, key=lambda s: (-namings[s.names, s.places], not s.names, s.names, s.places))


def _aligned(form: Summary, summary: Summary) -> Summary:
    """With its channels in the order of another's. A grey image's one serves for all."""
    in_turn = (at % len(summary.places) for at in range(len(form.places)))
    order = list(
        find_names(form.names, summary.names) or find_names_but_one(form.names, summary.names) or in_turn
    )
    return replace(summary, quantiles=summary.quantiles[:, order], pixels=summary.pixels[order])


def _fitted(form: Summary, gains: list[tuple[Summary, float]]) -> Scaling:
    low, high, mean, spread = pooled([s.quantiles * gain for s, gain in gains], [s.pixels for s, _ in gains])
    white = _white(form, low.min(), high.max())
    fills_it = white and (form.kind == "8-bit" or white / 4 < high.max() - low.min() < 1.2 * white)
    if fills_it and len(low) in (1, 3):  # a picture, which keeps its colours
        low, high = np.zeros_like(low), np.full_like(high, white)
    else:
        # On a coarse grid, so that a few more images seldom change the composite and its cached stages.
        step = 2.0 ** np.floor(np.log2((high - low) / 16))
        low, high = np.floor(low / step) * step, np.ceil(high / step) * step
    means, stds, lows, highs = (tuple(row.astype(np.float32).tolist()) for row in (mean, spread, low, high))
    return Scaling(
        form.count, form.places, form.names, form.by_name, form.kind, white, means, stds, lows, highs
    )


def _white(form: Summary, low: float, high: float) -> int | None:
    if form.kind in ("8-bit", "fractions"):
        return 255 if form.kind == "8-bit" else 1
    return white_level(math.ceil(high)) if low >= 0 and high <= 65535 and form.count in (1, 3) else None


def white_level(peak: int) -> int:
    """Full scale of the least sensor depth that holds `peak`."""
    return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits)
