"""A large image's quality as a record of the store."""

from dataclasses import dataclass

from pottics_dask.pipeline.prediction.table_rows import VERSION
from pottics_dask.pipeline.prediction.tasks import Task
from pottics_dask.pipeline.quality import ImageQuality
from pottics_dask.store import Store
from pottics_dask.store.keys import Key


@dataclass(frozen=True)
class StoredQuality:
    """Saved once the mask is written, so that no killed or concurrent run has to predict the image again.

    A small image is cheap to predict again, and gets no record.
    """

    store: Store
    key: Key

    @classmethod
    def from_task(cls, task: Task, store: Store) -> "StoredQuality":
        """The key includes the mask's path, because the record also shows that this file was verified."""
        key = Key.of("quality", VERSION, task.stamp, task.every["mask"])
        return cls(store if task.is_large else Store(None), key)

    def load(self) -> ImageQuality | None:
        """Return the stored quality, or None if there is no record."""
        return self.store.load(self.key, ImageQuality)

    def save(self, quality: ImageQuality) -> None:
        """Store `quality`, unless there is a record already."""
        self.store.remember(self.key, ImageQuality, lambda: quality)
