"""Keys name a result by everything that went into it, so that a stored result is never stale."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from pottics_dask.store.schema import to_arrays


@dataclass(frozen=True)
class Key:
    stage: str
    digest: str

    @classmethod
    def of(cls, stage: str, *inputs: Any) -> "Key":
        """`inputs` are the algorithm's version, its parameters, and the content or keys upstream."""
        return cls(stage, digest(stage, *inputs))


def digest(*values: Any) -> str:
    """A hash of JSON values, arrays and dataclasses of them."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_plain).encode()).hexdigest()[:40]


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.ravel().view(np.uint8).data).hexdigest()]
    return to_arrays(value)
