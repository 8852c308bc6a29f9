"""The settings of the CRF and its learner."""

from dataclasses import dataclass

from pottics_dask.config.fields import choice, number


@dataclass(kw_only=True)
class CrfConfig:
    segments: int = number(100, 0, 1000)
    regions: str = choice("cut", "superpixels", "intersections")
    links: str = choice("area", "unit")
    topics: int = number(50, 1, 1000)
    first_topics: str = choice("kmeans", "random")
    segment_unaries: bool = choice(True, False)
    refit_proposals: bool = choice(False, True)
    context_unaries: bool = choice(True, False)
    auto_context: bool = choice(True, False)
    edges: bool = choice(True, False)
    class_bias: bool = choice(True, False)
    start: str = choice("calibrated", "zero")

    loss: str = choice("ramp", "hinge")
    measure: str = choice("iou", "hamming")
    loss_scale: tuple[float, ...] = number((2.0, 6.0), 1e-6)
    c: tuple[float, ...] = number((0.01, 0.05, 0.25), 1e-12)
    rounds: int = number(10, 1)
    iterations: int = number(100, 1)
    tolerance: float = number(0.003, 0, 1)

    potts: tuple[float, ...] = number((0.5,), 0, 1000)
    one_topic: bool = choice(False, True)

    @property
    def has_edges(self) -> bool:
        """The boundary model rates the borders of superpixels, which intersections do not keep."""
        return self.edges and self.regions != "intersections"

    @property
    def only_intersections(self) -> bool:
        return self.regions == "intersections"


POTTICS2012: dict[str, object] = {
    "pixel_network": "never",
    "regions": "intersections",
    "links": "unit",
    "first_topics": "random",
    "segment_unaries": False,
    "class_bias": False,
    "context_unaries": False,
    "auto_context": False,
    "edges": False,
    "start": "zero",
    "loss": "hinge",
    "measure": "hamming",
    "loss_scale": (1.0,),
    "c": (1e-7,),
    "one_topic": True,
}
