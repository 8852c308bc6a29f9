"""What a worker is asked to write for one image, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from pottics_dask.data import Source
from pottics_dask.images import Window
from pottics_dask.io.listing import status
from pottics_dask.pipeline.outside import OutsideInputs
from pottics_dask.pipeline.prediction.drafts import Block
from pottics_dask.pipeline.prediction.input_versions import InputVersion
from pottics_dask.pipeline.prediction.planning import Paths
from pottics_dask.pipeline.quality import ImageQuality
from pottics_dask.store.stamps import read_stamp


@dataclass(frozen=True)
class Task:
    """One image's outputs to write. Each must appear whole, with the `stamp`, or not at all."""

    image: Source
    given: OutsideInputs
    paths: Paths
    stamp: str
    every: Paths  # those that are up to date too
    name: str
    input_version: InputVersion
    is_large: bool
    needs_quality: bool
    output_tags: dict[str, str]  # of the outputs that existed when the plan was made, by path

    @property
    def verifies_mask(self) -> bool:
        """Whether the mask exists but is predicted again, for its quality.

        If the prediction differs, because an earlier release had a fault, all outputs are replaced.
        """
        return self.needs_quality and "mask" not in self.paths

    def read_changed_stamp(self, path: str) -> str | None:
        """Return the output's stamp, or None without reading it if it is unchanged since the plan."""
        current = status(path)
        is_unchanged = current is None or (current.tag and current.tag == self.output_tags.get(path))
        return None if is_unchanged else read_stamp(path)


@dataclass(frozen=True)
class WriteResult:
    """The outputs that were written, and the quality if the task needed it."""

    paths: Paths
    quality: ImageQuality | None = None


class Windows(Protocol):
    """Outputs that are written a window at a time, by any workers, and then published by one."""

    @property
    def due(self) -> Sequence[Block]: ...

    def write(self, plane: int, window: Window) -> None: ...

    def publish(self) -> WriteResult: ...

    def discard(self) -> None: ...


@dataclass(frozen=True)
class Begun:
    """What `OutputSpec.write` gives."""

    result: WriteResult | None = None  # None until `windows` is published
    windows: Windows | None = None
    note: str = ""  # for the user
