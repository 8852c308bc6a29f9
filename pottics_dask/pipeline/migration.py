"""Bring the contents of an older model file up to the current format."""

from typing import Any

import numpy as np

from pottics_dask.features.checkpoints import IMAGENET
from pottics_dask.store import digest

_VOCABULARIES = "scorer.vocabularies."


def migrate(
    description: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Format 1 recorded no versions, and kept the arrays of every kind of features directly in the scorer."""
    if description["format"] > 1:
        return description, arrays
    features = description["config"]["features"]
    arrays = {_renamed(name, features): array for name, array in arrays.items()}
    if len(weights := arrays.pop("scorer.backbone", np.zeros(0))):
        arrays["scorer.features.digest"] = weights
        arrays["scorer.features.length"] = np.array(len(arrays["scorer.patches.hidden"]) - 1)
        arrays["scorer.features.revision"] = np.zeros(0, np.uint8)
        arrays["scorer.features.normalisation"] = IMAGENET  # whatever the checkpoint stated
    config = description["config"] | {"pixel_network": "never"}
    return description | {"config": config, "versions": {"features": 1, "unaries": 6, "crf": 3}}, arrays


def released_digest(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    """`Model.digest` as format 1 had it. Masks are stamped with it, so they stay up to date."""
    parts = (
        {name.removeprefix(part): array for name, array in arrays.items() if name.startswith(part)} or None
        for part in ("scorer.", "crf.", "proposer.")
    )
    return digest({name: description[name] for name in ("config", "encoding")}, 6, *parts)


def _renamed(name: str, features: str) -> str:
    """Format 1 listed the two vocabularies of Fisher vectors, and then the two of a bag of words."""
    if not name.startswith(_VOCABULARIES):
        return name
    index, field = name.removeprefix(_VOCABULARIES).split(".")
    owner = "fisher." if features == "bov" and int(index) < 2 else ""
    return f"scorer.features.{owner}vocabularies.{int(index) % 2}.{field}"
