"""Train the pixel network, and choose its scale and its share in the model on held-out pixels.

1. A short trial at each scale. If the best is far behind the CRF and adds little to it, that is the end.
2. The best trial trains on, beside one rival. The better of them chooses the blend and gives the score.
3. It trains on again, with the held-out pixels too.

Gradients are too small and too frequent to send between workers. So copies of the network train apart for
a round, and are then averaged. Their number is a setting's, so the model is the same on any cluster.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pottics_dask import network
from pottics_dask.config.stages import NetworkSettings
from pottics_dask.execution.workers import Handle, Workers
from pottics_dask.network import Lesson, Network, Tile
from pottics_dask.network.crops import Jitter
from pottics_dask.pipeline.training.held_out import HeldOut
from pottics_dask.pipeline.training.pixel_data import PixelData, Probe, TilePlan, draw_probes, pooled
from pottics_dask.store import Key
from pottics_dask.unaries.pixel import Blend, HeldOutPixels, PixelModel, as_fraction, fit_blend

_VERSION = 2  # of `PixelResult`

Tiles = list[list[dict[float, list[Tile]]]]  # by partition, image and scale


@dataclass(frozen=True)
class Effort:
    """Budgets are in TFLOP rather than seconds, so that a slow machine trains the same model."""

    trial: float  # of one scale, at most
    trials: float  # of all together, at most
    validated: float
    final: float
    scales: int  # tried, at most
    copies: int = 2
    tile_values: int = 3 * 2**25  # of one scale
    held_out_area: float = 8e6  # pixels


_EFFORTS = {
    "quick": Effort(0.3, 0.6, 0, 0.6, scales=2, tile_values=2**24, held_out_area=2e6),
    "normal": Effort(1.2, 4.8, 7, 13, scales=6),
    "thorough": Effort(6, 24, 60, 150, scales=6, copies=4, held_out_area=32e6),
}
# A few thousand labelled pixels are soon learned by heart.
_STROKE_EFFORTS = {
    "quick": Effort(0.25, 0.5, 0, 0.4, scales=2),
    "normal": Effort(0.3, 0.6, 0, 0.6, scales=2),
    "thorough": Effort(0.6, 2.4, 0, 1.6, scales=4, copies=4),
}
# Most micrographs have no up or down. Street scenes do, and so do maps, by their shadows.
MASK_LESSONS = (
    Lesson("varied crops", jitter=Jitter(warped=0.4, pasted=0.4, gain=(0.2, 0.08), offset=(0.3, 0.12))),
    Lesson("upright crops", jitter=Jitter(upright=True)),
)
STROKE_LESSON = Lesson("strokes", side=64, decay=0.1, dice=0, shallow=0.5, jitter=Jitter(warped=0.5))
_FULL_AREA = 2e6  # pixels; a smaller set gets a smaller budget
_LEAST_SIDE = 128  # of a typical image, at the coarsest scale
_LEAST = 1e11  # operations, for each copy at each stage
_LONG = 3000  # steps
_ROUND = 150  # steps
_CHECKPOINT = 4  # rounds

# Margins of mean IoU. Scores on strokes are noisier, and miss the outlines that a fine scale gets right.
_FINER = {False: 0.005, True: 0.08}  # by which each coarser scale must win, as fine ones learn more slowly
_JOINING = 0.005  # that a second part must add, for the time that it takes to predict
_CLOSE = 0.015  # a coarser trial with a smaller lead must prove it in the longer run
_UPRIGHT = 0.01  # by which upright crops must win, as they are learned sooner and then by heart
_PROMISING = 0.02  # that a trial must add to the CRF, unless it comes near the CRF alone
_NEAR = 0.8
_SMALL_GAIN = f"no more than {100 * _JOINING:g} points"


@dataclass(frozen=True)
class PixelResult:
    model: PixelModel | None  # None if the CRF does as well alone
    confusion: np.ndarray  # (classes, classes + 1) on the held-out pixels; zeros unless those are of masks
    reason: str  # why the model has these parts
    trial: PixelModel | None  # the best short trial, unless the CRF has a higher held-out score


@dataclass(frozen=True)
class _Candidate:
    network: Network
    scale: float
    lesson: Lesson

    def __str__(self) -> str:
        return f"scale {as_fraction(self.scale)}" + " upright" * self.lesson.jitter.upright

    @property
    def views(self) -> int:
        """A coarse scale spends some of the time that it saves on turned copies."""
        return 1 if self.scale > 0.5 or self.lesson.jitter.upright else 2 if self.scale > 0.25 else 4


@dataclass(frozen=True)
class _Comparison:
    """Mean IoU on the held-out pixels that the CRF predicts too."""

    crf: float
    unbalanced: float  # of the network, before its class bias is fitted
    network: float
    joined: float | None  # None if the CRF may not join the network
    network_blend: Blend
    blend: Blend  # with the CRF, if that gains `_JOINING`

    @property
    def best(self) -> float:
        return self.joined if self.joined is not None and self.blend.crf_weight else self.network


@dataclass(frozen=True)
class _Networks:
    networks: tuple[Network, ...]


def train_pixels(data: PixelData, crf_key: Key, held_out: HeldOut, workers: Workers) -> PixelResult:
    """`crf_key` covers all that decides the CRF's held-out posteriors."""
    trainer, config = _Trainer(data, held_out, workers), held_out.run.config
    inputs = _VERSION, trainer.key, crf_key, config.pixel_network
    return held_out.run.store.cached("pixel-model", inputs, PixelResult, trainer.train)


class _Trainer:
    def __init__(self, data: PixelData, held_out: HeldOut, workers: Workers) -> None:
        self.data, self.held_out, self.workers, self.run = data, held_out, workers, held_out.run
        self.settings, self.strokes = NetworkSettings.of(self.run.config), data.has_only_strokes
        self.effort = (_STROKE_EFFORTS if self.strokes else _EFFORTS)[self.settings.effort]
        self.lessons = (STROKE_LESSON,) if self.strokes else MASK_LESSONS
        self.can_score = bool(data.held_counts.any())
        self.budget = 1e12 * min(math.sqrt(data.area / _FULL_AREA), 1)
        self.key = Key.of(
            "pixel-network", network.VERSION, self.settings, self.run.encoding.to_json(), data.key
        )
        # The CRF of a single image has seen its held-out blocks, and on strokes it may find one class only.
        self.is_crf_fair = len({image.example.fold for image in data.images}) > 1
        self.is_optional = self.is_crf_fair and not self.strokes and self.run.config.pixel_network == "auto"

    def train(self) -> PixelResult:
        confusion = np.zeros((self.run.classes, self.run.classes + 1), np.int64)
        shared = self.run.scaling.channels, self.run.classes, self.settings.seed
        firsts = self.workers.gather(
            [self.workers.submit(_first, self._tiles, s, *shared) for s in self._scales]
        )
        trials = [
            _Candidate(net, scale, self.lessons[0]) for net, scale in zip(firsts, self._scales, strict=True)
        ]
        trials = self._train("scales", trials, min(self.effort.trials, self.effort.trial * len(trials)), 1)
        best, blend = trials[0], Blend(np.zeros(self.run.classes, np.float32))
        trial: PixelModel | None = self._make_model(best, blend)
        reason = "too little is labelled to compare it with the CRF"
        if self.can_score:
            best, scores, ious = self._best(trials)
            result = self._compare(scores)
            is_crf_better = self.is_crf_fair and result.crf >= result.network
            trial = None if is_crf_better else self._make_model(best, result.network_blend)
            is_promising = result.unbalanced > _NEAR * result.crf or result.best > result.crf + _PROMISING
            if (is_promising or not self.is_optional) and self.effort.validated:
                rivals = self._rivals(trials, ious, self._scales.index(best.scale))
                rivals = self._train(
                    "network", rivals, self.effort.validated, self.effort.copies // len(rivals)
                )
                best, scores, _ = self._best(rivals)
                result = self._compare(scores)
            self._log_comparison(result)
            if self.is_optional and not is_promising:
                reason = f"a trial of the network reaches under {_NEAR:.0%} of its score, and adds under "
                return PixelResult(None, confusion, f"{reason}{100 * _PROMISING:g} points to it", trial)
            if self.is_optional and result.best <= result.crf + _JOINING:
                return PixelResult(None, confusion, f"the network adds {_SMALL_GAIN}", trial)
            blend, reason = result.blend, self._explain_network(result)
            if not self.strokes:
                confusion[:, :-1] = self._pixels.confusion(self._pixels.blended(scores, blend))
        (best,) = self._train(
            "final network", [best], self.effort.final, self.effort.copies, use_held_out=True
        )
        return PixelResult(self._make_model(best, blend), confusion, reason, trial)

    def _make_model(self, candidate: _Candidate, blend: Blend) -> PixelModel:
        return PixelModel(candidate.network, candidate.scale, candidate.views, self.data.pixel_size, blend)

    def _explain_network(self, result: _Comparison) -> str:
        """Return why the model has a network, with or without the CRF."""
        if not self.is_crf_fair:
            return "with one image or group, the CRF trains on all pixels and has no held-out score"
        if result.joined is None:
            return "strokes always get a network, and the CRF joins it only if it scores higher alone"
        if result.best <= result.crf + _JOINING:
            return "strokes always get a network" if self.strokes else 'pixel_network is "always"'
        if result.blend.crf_weight:
            return "together they score higher than either alone"
        return f"it scores higher than the CRF, and joining the CRF adds {_SMALL_GAIN}"

    @functools.cached_property
    def _scales(self) -> tuple[float, ...]:
        """From the images' own down by halves, or by quarters where the effort allows too few for that."""
        if self.settings.scale or not self.can_score:
            return (self.settings.scale or 1.0,)
        halvings = max(0, int(math.log2(self.data.side / _LEAST_SIDE)))
        step = 2 if halvings >= self.effort.scales else 1
        return tuple(0.5**n for n in range(0, halvings + 1, step))[: self.effort.scales]

    @functools.cached_property
    def _tiles(self) -> list[Handle]:
        data = self.data
        plan = TilePlan(
            self._scales, data.pixel_size, data.counts, data.resampled_area, self.effort.tile_values
        )
        return self.workers.keep("tiles", plan.tiles, data.images, self.run)

    @functools.cached_property
    def _probes(self) -> list[Probe]:
        return draw_probes(self.data, self.effort.held_out_area, self.held_out, self.workers)

    @functools.cached_property
    def _pixels(self) -> HeldOutPixels:
        return pooled(self._probes)

    def _rivals(self, trials: Sequence[_Candidate], ious: Sequence[float], best: int) -> list[_Candidate]:
        """What trains on: the best trial and the next finer one if that was close, or else each lesson."""
        if best and ious[best] < ious[best - 1] + _CLOSE:
            return [trials[best - 1], trials[best]]
        return [replace(trials[best], lesson=lesson) for lesson in self.lessons]

    def _best(self, candidates: Sequence[_Candidate]) -> tuple[_Candidate, np.ndarray, list[float]]:
        """The winner on the held-out pixels, its scores of those, and every candidate's mean IoU."""
        shared = [(c.network, c.scale, c.views) for c in candidates], self.data.pixel_size, self.run
        scores = np.concatenate(
            list(self.workers.map("scoring", Probe.scores, self._probes, *shared)), axis=1
        )
        ious = [self._pixels.mean_iou(own) for own in scores]
        self._say(dict(zip(map(str, candidates), ious, strict=True)))
        margins = [
            _UPRIGHT * c.lesson.jitter.upright - _FINER[self.strokes] * math.log2(c.scale) for c in candidates
        ]
        best = int(np.argmax(np.subtract(ious, margins)))
        return candidates[best], scores[best], ious

    def _compare(self, scores: np.ndarray) -> _Comparison:
        """Fit the network's `scores` with and without the CRF, and score each alternative."""
        compared = pooled([probe for probe in self._probes if probe.has_crf])
        has_crf = np.concatenate([np.full(probe.places.shape[1], probe.has_crf) for probe in self._probes])

        def score_blend(blend: Blend) -> float:
            return compared.mean_iou(compared.blended(scores[has_crf], blend))

        crf, unbalanced = compared.mean_iou(compared.posteriors), compared.mean_iou(scores[has_crf])
        blend = network_blend = fit_blend(self._pixels, scores, self.data.shares, with_crf=False)
        network_iou, joined_iou = score_blend(network_blend), None
        # Strokes reward any smoothing, so there the CRF must be the better part to join.
        if self.is_crf_fair and (not self.strokes or crf > unbalanced):
            joined_blend = fit_blend(self._pixels, scores, self.data.shares, with_crf=True)
            joined_iou = score_blend(joined_blend)
            blend = joined_blend if joined_iou > network_iou + _JOINING else network_blend
        return _Comparison(crf, unbalanced, network_iou, joined_iou, network_blend, blend)

    def _log_comparison(self, result: _Comparison) -> None:
        ious = {
            "CRF": result.crf if self.is_crf_fair else None,
            "network": result.network,
            "blend": result.joined,
        }
        if result.network_blend.bias.any():
            ious = {name.replace("network", "network with a class bias"): iou for name, iou in ious.items()}
        scope = "" if all(probe.has_crf for probe in self._probes) else " of whole images"
        self._say({name: iou for name, iou in ious.items() if iou is not None}, scope)

    def _say(self, ious: dict[str, float], scope: str = "") -> None:
        listed = ", ".join(f"{name}: {100 * iou:.1f}" for name, iou in ious.items())
        measure = "agreement with held-out strokes" if self.strokes else "held-out mean IoU"
        self.workers.progress.say(f"{measure}{scope} by {listed}")

    def _train(
        self,
        stage: str,
        candidates: Sequence[_Candidate],
        budget: float,
        copies: int,
        use_held_out: bool = False,
    ) -> list[_Candidate]:
        """Train the candidates side by side, as `copies` each, on `budget` TFLOP in all."""
        first, workers = candidates[0], self.workers
        operations = max(budget * self.budget / (len(candidates) * copies), _LEAST)
        steps = operations / first.lesson.operations(first.network)
        # A long run takes fewer and larger steps, which spend less on the optimiser.
        batch = first.lesson.batch * (larger := 1 + (steps > _LONG))
        rates = network.learning_rates(math.ceil(steps / larger))
        rates *= (larger * copies) ** 0.75  # averaging cancels noise, as a larger batch does
        rounds = list(enumerate(np.array_split(rates, math.ceil(len(rates) / _ROUND))))
        shared = self._tiles, self.run.scaling.channels, (self.settings.seed, len(stage)), use_held_out
        # Each copy has a worker of its own. Left to Dask, all would go where most of the tiles are.
        seats = workers.spread(int, [copy for _ in candidates for copy in range(copies)])

        def advanced(nets: tuple[Network, ...], some: list[tuple[int, np.ndarray]]) -> _Networks:
            for number, part in some:
                each = [
                    _Candidate(net, c.scale, replace(c.lesson, batch=batch))
                    for c, net in zip(candidates, nets, strict=True)
                    for _ in range(copies)
                ]
                pairs = zip(seats, each, strict=True)
                found = workers.gather(
                    [workers.submit(_round, *pair, number, part, *shared) for pair in pairs]
                )
                nets = tuple(Network.mean(found[at : at + copies]) for at in range(0, len(found), copies))
            return _Networks(nets)

        nets = tuple(candidate.network for candidate in candidates)
        inputs = self.key, stage, [(candidate.scale, candidate.lesson.name) for candidate in candidates]
        with workers.progress.track(stage, len(rates)) as advance:
            for start in range(0, len(rounds), _CHECKPOINT):
                some = rounds[start : start + _CHECKPOINT]
                compute = functools.partial(advanced, nets, some)
                nets = self.run.store.cached("pixel-network", (*inputs, start), _Networks, compute).networks
                advance(sum(len(part) for _, part in some))
        return [replace(candidate, network=net) for candidate, net in zip(candidates, nets, strict=True)]


def _at(tiles: Tiles, scale: float) -> list[Tile]:
    return [tile for partition in tiles for image in partition for tile in image[scale]]


def _first(tiles: Tiles, scale: float, channels: int, classes: int, seed: int) -> Network:
    return network.first_network(_at(tiles, scale), channels, classes, seed)


def _round(
    copy: int,
    candidate: _Candidate,
    number: int,
    rates: np.ndarray,
    tiles: Tiles,
    channels: int,
    seed: tuple[int, ...],
    use_held_out: bool,
) -> Network:
    own, seed = _at(tiles, candidate.scale), (*seed, number, copy)
    return network.train(candidate.network, own, channels, candidate.lesson, rates, use_held_out, seed)
