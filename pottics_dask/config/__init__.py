"""The settings, their ranges, and the papers' presets."""

import dataclasses
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pottics_dask.config import fields
from pottics_dask.config.crf import POTTICS2012, CrfConfig
from pottics_dask.config.unaries import CSURKA2008, UnaryConfig
from pottics_dask.errors import InputError

METHODS = ("pottics", "pixel", "crf", "uo", "rp", "rp-bias", "sp", "potts", "1t", "meanshift")
PRESETS: dict[str, dict[str, Any]] = {"default": {}, "csurka2008": CSURKA2008, "pottics2012": POTTICS2012}
DEFAULT_STORE = ".pottics"
_QUICK: dict[str, Any] = {  # a CRF that trains in a few seconds
    "size": 256,
    "words": 16,
    "dimensions": 24,
    "patches": 30_000,
    "segment_unaries": False,
    "topics": 10,
    "c": (0.01,),
    "loss_scale": (2.0,),
}


@dataclass(kw_only=True)
class Config(CrfConfig, UnaryConfig):
    """Every setting that changes what is learned, as keywords. docs/settings.md explains each.

    Examples
    --------
    >>> Config(topics=25).topics, Config.preset("csurka2008").method
    (25, 'meanshift')
    """

    method: str = fields.choice("pottics", "meanshift")
    size: int = fields.number(640, 16, 4096)
    channels: str = fields.words()
    seed: int = fields.number(0, 0, 2**32 - 1)
    folds: int = fields.number(4, 1, 20)
    pixel_network: str = fields.choice("auto", "always", "never")
    effort: str = fields.choice("normal", "quick", "thorough")
    scale: float = fields.number(0.0, 0, 4)

    @property
    def has_crf(self) -> bool:
        return self.method == "pottics"

    @property
    def has_segment_classifier(self) -> bool:
        return self.has_crf and self.segment_unaries

    @classmethod
    def preset(cls, name: str, **settings: Any) -> Self:
        """Start from a paper's settings.

        Parameters
        ----------
        name : {"default", "csurka2008", "pottics2012"}
            The preset.
        **settings
            Keywords that replace the preset's.

        Returns
        -------
        Config or Segmenter
            An object of the class that it is called on.
        """
        if name not in PRESETS:
            raise InputError(f"There is no preset {name!r}. The presets are {', '.join(PRESETS)}.")
        return cls(**PRESETS[name] | settings)

    def at_effort(self) -> "Config":
        """The settings to train with. A quick effort also lowers some of those left at their defaults."""
        lowered = {
            name: value for name, value in _QUICK.items() if getattr(self, name) == getattr(Config, name)
        }
        return dataclasses.replace(self, **lowered) if self.effort == "quick" else self

    def checked(self) -> "Config":
        """A plain copy of these settings. Raises InputError for one that is out of range."""
        config = Config(
            **{f.name: fields.checked(f, getattr(self, f.name)) for f in dataclasses.fields(Config)}
        )
        if config.has_crf and config.folds == 1:
            raise InputError(
                "The setting 'folds' is 1, but the CRF trains on held-out folds. Give 2 or more."
            )
        if config.features == "dinov2" and (config.classifier, config.level) != ("softmax", "patch"):
            raise InputError("The features 'dinov2' need classifier = 'softmax' and level = 'patch'.")
        if config.features != "dinov2" and config.backbone != Config.backbone:
            raise InputError("A backbone is given, but not used. Pass --features dinov2 as well.")
        if config.scale and not (config.has_crf and config.pixel_network != "never"):
            raise InputError("A scale is given, but only the pixel network has one. Give a size instead.")
        return config


def read_settings(path: str | Path) -> dict[str, Any]:
    """The settings in a TOML file, as keywords for `Config` or `Segmenter`."""
    known = {field.name: field for field in dataclasses.fields(Config)}
    try:
        settings = tomllib.loads(Path(path).read_text("utf-8-sig"))
        if unknown := [name for name in settings if name not in known]:
            hint = fields.hint(unknown[0], known, "settings")
            raise InputError(f"There is no setting {unknown[0]!r}. {hint}")
        return {name: fields.checked(known[name], value) for name, value in settings.items()}
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None
