"""Segment a training image with the parts of the model that were trained without its fold."""

from dataclasses import dataclass

from pottics_dask.crf import Crf
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.pipeline.training.examples import Example, TrainingRun
from pottics_dask.pipeline.training.unaries import Unaries


@dataclass(frozen=True)
class HeldOut:
    """It holds every fold's classifiers, so send it to the workers with `Workers.share`."""

    run: TrainingRun
    unaries: Unaries | None  # None if they come from outside
    crfs: tuple[Crf, ...] = ()  # without each fold; empty until the CRF is trained

    def segmentation(self, example: Example) -> Segmentation:
        """For an example with a mask. Where there is only one fold, the parts have seen it after all."""
        scorer, gist = self.unaries.held_out(example) if self.unaries else (None, None)
        image = example.open(self.run, scorer, self.crfs[example.fold] if self.crfs else None)
        image.gist = gist
        return image
