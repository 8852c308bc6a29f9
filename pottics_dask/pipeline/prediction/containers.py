"""Results in any container but PNG: made a window at a time in drafts, and published when all are there."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pottics_dask.data import Encoding, overlay
from pottics_dask.data.outputs import mask_labels
from pottics_dask.images import LazyImage, Window, writers
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.scaled import ScaledImage
from pottics_dask.images.windows import within
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.prediction.drafts import Block, Draft, MissingBlockError, StatisticsDraft
from pottics_dask.pipeline.prediction.forms import VOLUME_FORMATS
from pottics_dask.pipeline.prediction.stored_quality import StoredQuality
from pottics_dask.pipeline.prediction.tasks import Task, WriteResult
from pottics_dask.pipeline.quality import assess_quality
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store, digest, layout, usage
from pottics_dask.store.stamps import write_with_sidecar

KINDS = ("mask", "overlays", "confidence", "probabilities")
_PRIMARIES = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
_MAX_REPAIR_COUNT = 2  # of drafts that lose blocks while they are published


@dataclass(frozen=True)
class WindowedOutputs:
    """One image's outputs, as a `tasks.Windows`.

    Runs on the same version of the input share the drafts. The first to publish removes them; any other then
    uses the published outputs, and computes again only the blocks that it still lacks.
    """

    task: Task
    scaled: ScaledImage | Format1Image
    model: Model
    method: str
    scale: float | None
    drafts: dict[str, Draft]
    statistics: StatisticsDraft | None  # None unless the task needs the quality
    stored_quality: StoredQuality
    finish: Callable[[Task], None]  # writes whatever else is due, once these are there
    due: tuple[Block, ...] = ()

    @classmethod
    def begin(
        cls,
        task: Task,
        scene: Segmentation,
        method: str,
        scale: float | None,
        stored_quality: StoredQuality,
        finish: Callable[[Task], None],
    ) -> "WindowedOutputs":
        image, encoding = scene.scaled.image, scene.model.encoding
        paths, version_key = (
            task.every if task.verifies_mask else task.paths,
            task.input_version.create_draft_key(),
        )
        block = scene.block_shape(method, "probabilities" in paths)
        grid = tuple(image.stack.values()), image.shape, block
        forms = {
            "mask": ((), mask_values(encoding).dtype),
            "overlays": ((3,), np.dtype(np.uint8)),
            "confidence": ((), np.dtype(np.uint8)),
            "probabilities": ((len(encoding.names),), np.dtype(np.float16)),
        }

        def get_location(name: str, suffix: str) -> str:
            key = digest(name, task.stamp, block, version_key)
            return posixpath.join(str(scene.store.location), layout.draft(key, suffix))

        drafts = {
            kind: Draft(get_location(path, "zarr"), *grid, *forms[kind])
            for kind, path in paths.items()
            if kind in KINDS
        }
        statistics = StatisticsDraft(get_location(stored_quality.key.digest, "statistics"), *grid)
        outputs = cls(
            task,
            scene.scaled,
            scene.model,
            method,
            scale,
            drafts,
            statistics if task.needs_quality else None,
            stored_quality,
            finish,
        )
        return replace(outputs, due=outputs._list_missing_blocks())

    def write(self, plane: int, window: Window) -> None:
        scene, encoding = (
            Segmentation(self.scaled, self.model, Store(None), self.task.given, self.scale),
            self.model.encoding,
        )
        chunks, values = (
            {kind: draft.new_chunk() for kind, draft in self.drafts.items()},
            mask_values(encoding),
        )
        probabilities = bool(chunks.keys() & {"confidence", "probabilities"})
        recorder = scene.create_recorder() if self.statistics else None
        with usage.timed("inference"):
            for piece in scene.pieces(
                self.method, window, plane, probabilities=probabilities, recorder=recorder
            ):
                part = within(piece.window, window)
                if "mask" in chunks:
                    chunks["mask"][part] = piece.looked_up(values)
                if "overlays" in chunks:
                    chunks["overlays"][part] = overlay(
                        scene.picture(piece.window, plane), piece.labels, encoding
                    )
                if "confidence" in chunks:
                    chunks["confidence"][part] = piece.confidence
                if "probabilities" in chunks:
                    chunks["probabilities"][part] = piece.probabilities
        self.task.input_version.require_unchanged(shallow=True)
        for kind, chunk in chunks.items():
            self.drafts[kind].write(plane, window, chunk)
        if self.statistics and recorder:
            self.statistics.write(plane, window, recorder.finish())

    def publish(self) -> WriteResult:
        for remaining_count in range(_MAX_REPAIR_COUNT, -1, -1):
            unpublished = self._exclude_published()
            try:
                result = unpublished._publish_drafts()
                break
            except MissingBlockError:
                if not remaining_count:
                    raise
            unpublished = self._exclude_published()
            for block in unpublished._list_missing_blocks():
                unpublished.write(*block)
            self.task.input_version.require_unchanged()
        self.discard()
        self.finish(replace(self.task, paths=result.paths))
        return result

    def discard(self) -> None:
        for draft in self._list_drafts():
            draft.remove()

    def _list_drafts(self) -> list[Draft | StatisticsDraft]:
        return [*self.drafts.values(), *filter(None, [self.statistics])]

    def _list_missing_blocks(self) -> tuple[Block, ...]:
        blocks = (block for draft in self._list_drafts() for block in draft.begin())
        return tuple({(plane, w[0].start, w[1].start): (plane, w) for plane, w in blocks}.values())

    def _exclude_published(self) -> "WindowedOutputs":
        """Return a copy without the drafts whose results a concurrent run has published."""
        statistics = None if self.stored_quality.load() else self.statistics
        if statistics and self.task.verifies_mask:
            return self
        drafts = {
            kind: self.drafts[kind]
            for kind, path in self.task.paths.items()
            if kind in self.drafts and self.task.read_changed_stamp(path) != self.task.stamp
        }
        return replace(self, drafts=drafts, statistics=statistics)

    def _publish_drafts(self) -> WriteResult:
        task, image, encoding = self.task, self.scaled.image, self.model.encoding
        quality = assess_quality(self.model, self.statistics.read_all()) if self.statistics else None
        paths = task.every if quality and task.verifies_mask and not self._matches_mask() else task.paths
        # The mask comes last: until it is replaced, a later run can see that it differs.
        for kind in sorted(self.drafts.keys() & paths.keys(), key=KINDS.index, reverse=True):
            draft = self.drafts[kind]
            layer = {
                "mask": mask_layer(draft, encoding, nodata=image.may_lack_data or self.method == "meanshift"),
                "overlays": writers.Layer(draft, list(_PRIMARIES), colours=list(_PRIMARIES.values())),
                "confidence": writers.Layer(draft, ["confidence"]),
                "probabilities": writers.Layer(draft, encoding.names),
            }[kind]
            write_layer(paths[kind], layer, image, task.stamp)
        if quality:
            self.stored_quality.save(quality)
        return WriteResult(paths, quality or self.stored_quality.load())

    def _matches_mask(self) -> bool:
        """Return whether the mask's draft equals the existing mask."""
        draft, values = self.drafts["mask"], mask_values(self.model.encoding)
        mask = PredictedMask.open(self.task.every["mask"], self.scaled.image, self.model.encoding)
        return matches_grid(mask.file, self.scaled.image) and all(
            np.array_equal(values[mask.classes(window, plane)], draft.read(plane, window))
            for plane, window in draft.list_blocks()
        )


def matches_grid(first: LazyImage, second: LazyImage) -> bool:
    """Return whether two images have the same size and the same planes."""
    return (first.shape, first.stack) == (second.shape, second.stack)


def mask_values(encoding: Encoding) -> np.ndarray:
    """The value of each class index and last of VOID, in the narrowest integer type."""
    values = np.array([label.value for label in mask_labels(encoding)])
    return values.astype(np.int32 if values.min() < 0 else np.min_scalar_type(values.max()))


def mask_layer(array: Any, encoding: Encoding, *, nodata: bool) -> "writers.Layer":
    """`array` holds `mask_values`."""
    *values, void = mask_values(encoding).tolist()
    colours: Any = [label.colour for label in mask_labels(encoding)[:-1]]
    return writers.Layer(array, encoding.names, values, colours, void if nodata else None)


def write_layer(path: str, layer: "writers.Layer", like: LazyImage, stamp: str) -> None:
    """Write `layer` in the container that the suffix of `path` names."""
    if path.endswith(VOLUME_FORMATS["nifti"]):
        write_with_sidecar(path, writers.encode_nifti(layer, like), stamp)
    elif path.endswith(VOLUME_FORMATS["mrc"]):
        write_with_sidecar(path, writers.encode_mrc(layer, like), stamp)
    else:
        (writers.write_zarr if path.endswith(".zarr") else writers.write_tiff)(path, layer, like, stamp)
