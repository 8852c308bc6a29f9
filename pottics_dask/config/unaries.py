"""The settings of the unaries. docs/unaries.md explains each."""

from dataclasses import dataclass

from pottics_dask.config.fields import choice, number, text

# Each value of the setting `features`, and its class. They are named, not imported, to keep start-up quick.
FEATURES = {
    "fisher": "pottics_dask.features.fisher:FisherVectors",
    "bov": "pottics_dask.features.fisher:BagOfWords",
    "dinov2": "pottics_dask.features.backbone:BackboneTokens",
}


@dataclass(kw_only=True)
class UnaryConfig:
    step: int = number(6, 2, 64, even=True)
    cells: tuple[int, ...] = number((2, 4, 8, 16), 2, 64, even=True)
    dimensions: int = number(48, 2, 96)
    features: str = choice(*FEATURES)
    backbone: str = text("facebook/dinov2-small")
    words: int = number(64, 1, 4096)
    bov_words: int = number(1024, 1, 4096)
    assignments: int = number(1, 1, 16)
    normalisation: str = choice("root", "fisher")

    classifier: str = choice("softmax", "slr")
    level: str = choice("patch", "mask")
    sparsity: float = number(0.0, 0, 1)
    patches: int = number(300_000, 100)
    sampling: float = number(0.5, 0, 1)
    rebalance: float = number(0.0, 0, 1)
    boxed_images: int = number(5000, 1)

    stripes: int = number(0, 0, 8)
    layout: bool = choice(True, False)
    context: float = number(1.5, 0, 10)
    rejection: str = choice("none", "gr1", "gr2")
    threshold: float = number(0.5, 0, 1)
    sigma: float = number(9.0, 0.5, 100)
    alpha: float = number(0.6, 0.01, 10)

    spatial_bandwidth: float = number(7.0, 1, 64)
    colour_bandwidth: float = number(4.5, 0.1, 100)
    smallest_region: int = number(300, 1)
    unknown: float = number(0.0, 0, 1)

    @property
    def passing_threshold(self) -> float:
        """The image-level posterior below which a class is rejected."""
        return 0.0 if self.rejection == "none" else self.threshold

    @property
    def training_threshold(self) -> float | None:
        """The same for the images that a class's patch classifier learns from. None if it learns from all."""
        return self.threshold if self.rejection == "gr2" else None


CSURKA2008: dict[str, object] = {
    "method": "meanshift",
    "dimensions": 50,
    "assignments": 4,
    "normalisation": "fisher",
    "classifier": "slr",
    "sparsity": 1e-5,
    "patches": 1_000_000,
    "sampling": 0.8,
    "rebalance": 0.8,
    "stripes": 3,
    "layout": False,
    "boxed_images": 2000,
    "context": 0.0,
    "rejection": "gr2",
}
