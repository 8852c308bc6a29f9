"""The settings of each stage.

A stage is given one of these objects and not the whole `Config`, and its key in the store hashes that object
whole. So a stage cannot read a setting that its key leaves out.
"""

import dataclasses
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class StageSettings:
    """Each field of a subclass is named after a field or a property of `Config`."""

    @classmethod
    def of(cls, config: object) -> Self:
        return cls(**{field.name: getattr(config, field.name) for field in dataclasses.fields(cls)})


@dataclass(frozen=True)
class PartitionSettings(StageSettings):
    """From proposals to superpixels and segments."""

    segments: int
    only_intersections: bool


@dataclass(frozen=True)
class ContextSettings(StageSettings):
    """What the image-level classifier reads and predicts."""

    stripes: int
    layout: bool


@dataclass(frozen=True)
class ClassifierSettings(StageSettings):
    """Sampling patches and segments, and fitting their classifiers."""

    classifier: str
    level: str
    sparsity: float
    patches: int
    sampling: float
    rebalance: float
    boxed_images: int
    has_segment_classifier: bool
    training_threshold: float | None
    folds: int
    seed: int


@dataclass(frozen=True)
class ScoringSettings(ContextSettings):
    """From the classifiers' scores to each pixel's posteriors."""

    context: float
    passing_threshold: float
    sigma: float
    alpha: float


@dataclass(frozen=True)
class EvidenceSettings(StageSettings):
    """From a unary to the CRF's regions, and what is measured of them."""

    regions: str
    has_edges: bool
    context_unaries: bool


@dataclass(frozen=True)
class CrfSettings(EvidenceSettings):
    """Learning the CRF's weights, and inference."""

    links: str
    topics: int
    first_topics: str
    segment_unaries: bool
    auto_context: bool
    class_bias: bool
    start: str
    loss: str
    measure: str
    loss_scale: tuple[float, ...]
    c: tuple[float, ...]
    rounds: int
    iterations: int
    tolerance: float
    potts: tuple[float, ...]
    one_topic: bool
    seed: int


@dataclass(frozen=True)
class NetworkSettings(StageSettings):
    """Training the pixel network."""

    effort: str
    scale: float
    seed: int


@dataclass(frozen=True)
class MeanShiftSettings(StageSettings):
    spatial_bandwidth: float
    colour_bandwidth: float
    smallest_region: int
