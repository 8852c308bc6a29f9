"""A trained model, and its file."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from pottics_dask import crf, network, proposals, unaries
from pottics_dask.config import METHODS, Config
from pottics_dask.config.stages import StageSettings
from pottics_dask.crf import Crf
from pottics_dask.crf.cues import cue_count
from pottics_dask.data import Encoding
from pottics_dask.errors import InputError
from pottics_dask.evaluation import Scores
from pottics_dask.features import Features, features_class
from pottics_dask.images.scaling import Scaling
from pottics_dask.io.source import redact
from pottics_dask.pipeline.migration import migrate, released_digest
from pottics_dask.proposals.weights import shipped_weights
from pottics_dask.quality import QualityReference
from pottics_dask.store import digest
from pottics_dask.store.model_file import read_model, write_model
from pottics_dask.store.schema import check_shapes, from_arrays, to_arrays
from pottics_dask.unaries import Scorer
from pottics_dask.unaries.pixel import PixelModel


@dataclass(frozen=True)
class Proposer:
    """`proposals.Weights` refitted to a user's masks, in the form that is stored."""

    networks: tuple[tuple[np.ndarray, ...], ...]

    @classmethod
    def of(cls, weights: proposals.Weights) -> "Proposer":
        return cls(tuple(map(tuple, vars(weights).values())))

    @property
    def shapes(self) -> list[list[tuple[int, ...]]]:
        return [[layer.shape for layer in network] for network in self.networks]

    @property
    def weights(self) -> proposals.Weights:
        return proposals.Weights(*map(list, self.networks))


@dataclass(frozen=True)
class Extent:
    """The size of a typical training image."""

    side: int  # the longest, in pixels
    pixel_size: float  # in metres, or 0 unless every image stated it
    is_window: bool = False  # whether the training images were windows cut from larger ones

    @classmethod
    def of(cls, images: Iterable[tuple[tuple[int, int], tuple[float, float] | None]]) -> "Extent":
        """From each image's shape and pixel size."""
        sides, sizes = zip(
            *((max(shape), math.sqrt(math.prod(size or (0,)))) for shape, size in images), strict=True
        )
        return cls(statistics.median_high(sides), statistics.median_high(sizes) if all(sizes) else 0.0)


def _nothing() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True)
class Learned:
    """The arrays of a model file, under the names of these fields."""

    scorer: Scorer | None = None  # None if the unaries come from outside
    crf: Crf | None = None
    outside_proposals: bool = False
    images: np.ndarray = dataclasses.field(
        default_factory=_nothing
    )  # uint64 fingerprints of those trained on
    validation: str = ""  # how `confusion` was measured
    # Zeros if there were too few images to measure it.
    confusion: Annotated[np.ndarray, "classes", "predicted"] = dataclasses.field(default_factory=_nothing)
    proposer: Proposer | None = None  # None for the shipped one
    pixels: PixelModel | None = None  # None if the CRF or mean shift answers alone
    extent: Extent | None = None  # None in format 1, whose models shrink every image
    present: np.ndarray | None = (
        None  # indices of the classes that the training images held; None in format 1
    )
    # uint64 (runs, 3): an image's fingerprint, and the start and stop of a run of its labelled pixels in
    # row-major order. An image in `images` that has no row counts as fully labelled.
    labelled_runs: np.ndarray | None = None
    quality: QualityReference | None = None  # None before format 3, and with under three training images


@dataclass(frozen=True)
class Model:
    config: Config
    encoding: Encoding
    learned: Learned

    @property
    def scores(self) -> Scores | None:
        """The cross-validated or held-out scores from training."""
        return Scores(self.encoding.names, self.learned.confusion) if self.learned.confusion.any() else None

    @functools.cached_property
    def digest(self) -> str:
        parts = self.learned.scorer, self.learned.crf, self.learned.proposer, self.learned.pixels
        return digest(self._description(), _versions(self.config), *parts, self.learned.extent)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The names of the channels that suffice as an input. Empty if the training images had none."""
        scaling = self.encoding.scaling
        if isinstance(scaling, Scaling) and (scaling.by_name or scaling.count == scaling.channels):
            return scaling.names
        return ()

    @property
    def parts(self) -> str:
        """What its own method runs, in words."""
        if pixels := self.learned.pixels:
            return str(pixels)
        part = "the CRF" if self.learned.crf else "mean shift"
        return f"{part} alone, at a longest side of {self.config.size}"

    @property
    def has_only_network(self) -> bool:
        """As a model from `paint` has."""
        return self.learned.pixels is not None and self.learned.crf is None

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that it can predict with."""
        if self.has_only_network:
            return "pottics", "pixel"
        crf = self.learned.crf
        lacking = (
            ["pottics", "crf", "rp-bias", "potts", "1t"] if crf is None else ["1t"] * (not crf.one_topic)
        )
        lacking += ["pixel"] * (self.learned.pixels is None)
        return tuple(method for method in METHODS if method not in lacking)

    @property
    def baselines(self) -> tuple[str, ...]:
        """The methods to compare its own with. With a 1t fit, they are all those of the Pottics paper."""
        paper = ("sp", "potts", "1t") if "1t" in self.methods else ()
        pixels = self.learned.pixels
        parts = () if pixels is None else ("pixel", "crf") if pixels.blend.crf_weight else ("crf",)
        return tuple(method for method in (*parts, "uo", "rp", "rp-bias", *paper) if method in self.methods)

    def uses_network(self, method: str) -> bool:
        return method in ("pottics", "pixel") and self.learned.pixels is not None

    def uses_regions(self, method: str) -> bool:
        pixels = self.learned.pixels
        is_joined = method == "pottics" and pixels is not None and pixels.blend.crf_weight > 0
        return is_joined or not self.uses_network(method)

    def features_for(self, *methods: str) -> Features | None:
        """The features, if any of these methods computes them."""
        scorer = self.learned.scorer
        return scorer.features if scorer and any(map(self.uses_regions, methods)) else None

    def require(self, methods: Iterable[str], *, unaries: bool, proposals: bool) -> None:
        """Raise InputError unless it has `methods`, and the right inputs are given from outside."""
        for method in set(methods) - set(self.methods):
            hint = " For 1t, train with one_topic = true." * (method == "1t")
            if self.has_only_network:
                hint = " It has only a pixel network. For the other methods, train a model on its labels."
            raise InputError(f"The model has no method {method!r}. It has {', '.join(self.methods)}.{hint}")
        has_own = bool(self.learned.scorer) or self.has_only_network
        if unaries and has_own:
            raise InputError("The model was trained on its own unaries. To use others, train it with them.")
        for kind, missing in (
            ("unaries", not (unaries or has_own)),
            ("proposals", self.learned.outside_proposals and not proposals),
        ):
            if missing:
                raise InputError(
                    f"The model was trained on outside {kind}. Pass --{kind} ({kind}= in Python)."
                )

    def _description(self) -> dict[str, Any]:
        return {"config": dataclasses.asdict(self.config), "encoding": self.encoding.to_json()}

    def save(self, location: str) -> None:
        # Each part's settings are rebuilt from the configuration on loading.
        arrays = {name: array for name, array in to_arrays(self.learned).items() if ".settings." not in name}
        write_model(location, self._description() | {"versions": _versions(self.config)}, arrays)

    @classmethod
    def load(cls, location: str, **settings: Any) -> "Model":
        """`settings` replace those in the file."""
        description, arrays = read_model(location)

        def supply(kind: Any, name: str) -> Any:
            if kind is Features:
                return from_arrays(features_class(config.features), arrays, name, supply)
            return kind.of(config) if isinstance(kind, type) and issubclass(kind, StageSettings) else None

        try:
            old = released_digest(description, arrays) if description["format"] == 1 and not settings else ""
            description, arrays = migrate(description, arrays)
            config = Config(**description["config"] | settings).checked()
            _require_versions(redact(location), description["versions"], _versions(config))
            encoding = Encoding.from_json(description["encoding"])
            model = cls(config, encoding, from_arrays(Learned, arrays, supply=supply))
            model._check_shapes()
            if old:
                vars(model)["digest"] = old  # as `cached_property` would keep it
            return model
        except KeyError as error:
            raise InputError(f"{redact(location)}: the model is damaged: it lacks {error}") from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{redact(location)}: the model is damaged: {error}") from None

    def _check_shapes(self) -> None:
        scorer, proposer = self.learned.scorer, self.learned.proposer
        cues = cue_count(embeddings=bool(scorer and scorer.features.are_embeddings))
        scaling, sizes = self.encoding.scaling, {"classes": len(self.encoding.names), "cues": cues}
        sizes["inputs"] = network.input_count(scaling.channels) if isinstance(scaling, Scaling) else 0
        check_shapes(self.learned, sizes)
        if proposer and proposer.shapes != Proposer.of(shipped_weights()).shapes:
            raise ValueError(f"the proposer's layers have the shapes {proposer.shapes}")


def _versions(config: Config) -> dict[str, int]:
    return {
        "features": features_class(config.features).version,
        "unaries": unaries.VERSION,
        "crf": crf.VERSION,
        "network": network.VERSION,
    }


def _require_versions(name: str, found: dict[str, int], ours: dict[str, int]) -> None:
    """Older classifiers and CRFs still apply, but no classifier can read other features than it learned."""
    for part, version in found.items():
        if version > ours.get(part, 0):
            raise InputError(
                f"{name}: the model needs version {version} of the {part}. Upgrade pottics_dask."
            )
        if part == "features" and version < ours[part]:
            raise InputError(f"{name}: the model's features are no longer computed that way. Train it again.")


def fingerprint(image_digest: str) -> int:
    """Enough of an image's digest to recognise it."""
    return int(image_digest[:16], 16)
