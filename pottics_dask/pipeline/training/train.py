"""Training, from a labelled dataset to a model."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pottics_dask import data
from pottics_dask.config import Config
from pottics_dask.data.checks.channels import learn
from pottics_dask.data.checks.cutting import are_windows
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.evaluation import confusion_entries
from pottics_dask.evaluation.image_confusions import tabulate_confusions
from pottics_dask.execution.resources import Resources
from pottics_dask.execution.workers import Workers
from pottics_dask.features import features_class
from pottics_dask.pipeline.checking import check, require_usable, tasks_in
from pottics_dask.pipeline.evaluation.scoring import score
from pottics_dask.pipeline.model import Extent, Learned, Model, fingerprint
from pottics_dask.pipeline.outside import Outside
from pottics_dask.pipeline.retrying import logged_and_retried
from pottics_dask.pipeline.training.crf import train_crf
from pottics_dask.pipeline.training.disagreements import (
    LabelDisagreement,
    compare_with_network,
    describe_disagreements,
    rank_disagreements,
)
from pottics_dask.pipeline.training.examples import (
    Example,
    TrainingRun,
    count_class_folds,
    counted,
    list_classes,
    prepare,
)
from pottics_dask.pipeline.training.held_out import HeldOut
from pottics_dask.pipeline.training.labelled_runs import collect_labelled_runs
from pottics_dask.pipeline.training.pixel_data import read_labelled_images
from pottics_dask.pipeline.training.pixel_validation import select_validation_pixels
from pottics_dask.pipeline.training.pixels import train_pixels
from pottics_dask.pipeline.training.proposals import refit_proposals
from pottics_dask.pipeline.training.quality import train_quality_reference
from pottics_dask.pipeline.training.unaries import train_unaries
from pottics_dask.store import Key, runs


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    model: Model
    skipped: list[data.DataProblem]  # the errors of the files that were skipped
    disagreements: tuple[LabelDisagreement, ...]


@dataclasses.dataclass(frozen=True)
class _Fit:
    learned: Learned
    reason: str  # why the model has these parts
    disagreements: tuple[LabelDisagreement, ...]
    predictor: str  # whose predictions the labels were compared with


@logged_and_retried
def train(
    dataset: data.Dataset,
    config: Config,
    resources: Resources,
    outside: Outside,
    *,
    holdout: float | None = None,
    skip_bad: bool = False,
    encoding: data.Encoding | None = None,
) -> TrainingResult:
    """Train a model. With an earlier model's `encoding`, the labels keep the meaning that they had for it."""
    if holdout is not None and not 0 < holdout < 1:
        raise InputError(f"The holdout is {holdout}. Give a fraction between 0 and 1, such as 0.2.")
    if outside.unaries is not None and not config.has_crf:
        raise InputError("With outside unaries and no CRF there is nothing to train. Choose another preset.")
    config, dataset, store = config.at_effort(), dataset.training(), resources.records
    has_network = config.has_crf and outside.unaries is None and config.pixel_network != "never"
    # Its copies train side by side, which is worth a cluster unless every task would carry a large array.
    is_long = has_network and config.effort != "quick"
    is_long &= all(getattr(sample.image.location, "nbytes", 0) < 2**26 for sample in dataset)
    with resources.start(dataset, tasks=max(tasks_in(dataset), 16 * is_long)) as workers:
        if outside.unaries is None:
            workers.gather([workers.submit(features_class(config.features).require, config)])
        verdict, findings = check(dataset, config.size, workers, encoding, config.channels)
        encoding = require_usable(verdict, skip_bad, workers)
        digests = {sample.name: findings[sample.name].image_digest for sample in verdict.usable}
        samples, held = verdict.usable, list[data.Sample]()
        if holdout:
            samples, held = data.holdout(samples, holdout, digests, list_classes(samples, findings, encoding))
            # The held-out images' values must not affect the scaling either.
            summaries = [(s, summary) for s in samples if (summary := findings[s.name].summary)]
            encoding = dataclasses.replace(encoding, scaling=learn(summaries)[0])
        run = TrainingRun(config, encoding, store, outside.find(verdict.usable))
        workers.progress.say(f"training on {counted(samples)} of {run.classes} classes")
        if config.refit_proposals and config.has_crf:
            run = dataclasses.replace(run, proposer=refit_proposals(samples, digests, run, workers))
        fit = _fit(samples, digests, verdict.near_duplicates, outside, run, workers, cross_validate=not held)
        labelled_runs = collect_labelled_runs(samples, findings, encoding, workers)
        learned = dataclasses.replace(fit.learned, labelled_runs=labelled_runs)
        if held:
            result = score(
                Model(config, encoding, learned), held, encoding, [config.method], run.found, store, workers
            )
            confusion = result[config.method].confusion
            learned = _with_score(learned, confusion, f"on {counted(held, 'held-out ')}", encoding)
        model = Model(config, encoding, learned)
        for line in (
            _describe_choice(model, fit.reason),
            *describe_disagreements(fit.disagreements, fit.predictor),
        ):
            workers.progress.say(line)
    runs.note(model=model.digest, images=digests, failed=list(map(str, verdict.errors)))
    return TrainingResult(model, verdict.errors, fit.disagreements)


def _describe_choice(model: Model, reason: str) -> str:
    choice = f"chose {model.parts}" + f", because {reason}" * bool(reason)
    if model.scores is None:
        return choice
    return f"{choice}. Its mean IoU is {100 * model.scores.mean_iou:.1f}, {model.learned.validation}"


def _with_score(learned: Learned, confusion: np.ndarray, validation: str, encoding: data.Encoding) -> Learned:
    """Set the score. A class without pixels in `confusion` is named in `validation`, and gets no IoU.

    Predictions of such a class move to the "unknown" column, so they remain errors of the labelled class.
    """
    class_count, scored = len(encoding.names), confusion.copy()
    unscored = np.flatnonzero(confusion.sum(1) == 0)
    if confusion[:, unscored].any():
        scored = np.pad(scored, ((0, 0), (0, class_count + 1 - scored.shape[1])))
        scored[:, -1] += scored[:, unscored].sum(1)
        scored[:, unscored] = 0
    if confusion.any() and len(unscored):
        validation += f" (too few images to score {listed([repr(encoding.names[k]) for k in unscored])})"
    return dataclasses.replace(learned, confusion=scored, validation=validation)


def _fit(
    samples: Sequence[data.Sample],
    digests: dict[str, str],
    near_duplicates: Sequence[Sequence[str]],
    outside: Outside,
    run: TrainingRun,
    workers: Workers,
    cross_validate: bool,
) -> _Fit:
    examples = prepare(samples, run, workers)
    if np.count_nonzero(np.sum([example.pixels for example in examples], axis=0)) < 2:
        raise InputError("The images left to train on hold a single class. Label more, or hold out fewer.")
    masked = [example for example in examples if example.masked]
    if run.config.has_crf and not masked:
        raise InputError("The CRF needs masks, and these images have none. Add some, or use csurka2008.")
    has_folds = len({example.fold for example in masked}) > 1
    unaries, crf, confusion = None, None, np.zeros((run.classes, run.classes + 1), np.int64)
    image_confusions, predictor = np.zeros((0, 4), np.int64), "cross-validated predictions"
    if outside.unaries is None:
        key, unaries = train_unaries(examples, run, workers)
    else:
        key = Key.of("unaries", run.encoding.to_json())
    held_out = HeldOut(run, unaries)
    if run.config.has_crf:
        trained = train_crf(masked, key, held_out, workers)
        workers.progress.say(f"CRF stopped: {trained.crf.stopped}")
        crf, confusion = trained.crf, trained.confusion
        image_confusions = trained.image_confusions if has_folds else image_confusions
        held_out = HeldOut(run, unaries, trained.without_fold)
    elif cross_validate and has_folds:
        entries = workers.map("cross-validation", _held_out_votes, masked, workers.share(held_out))
        image_confusions = tabulate_confusions(entries, run.classes + 1)
        _, labelled, predicted, counts = image_confusions.T
        np.add.at(confusion, (labelled, predicted), counts)
    if unaries:  # the unaries that score a fold were never trained on a class that only this fold has
        is_untrained = count_class_folds(examples) == 1
        confusion = confusion * ~is_untrained[:, None]
        image_confusions = image_confusions[~is_untrained[image_confusions[:, 1]]]
    validation = f"cross-validated on {counted([example.sample for example in masked])}"
    pixels, reason = None, ""
    if crf and unaries and run.config.pixel_network != "never":
        pixel_data = select_validation_pixels(
            read_labelled_images(masked, digests, run, workers), near_duplicates
        )
        chosen = train_pixels(pixel_data, Key.of("crf", key, trained), held_out, workers)
        pixels, reason = chosen.model, chosen.reason
        if pixels:
            validation, confusion = pixel_data.validation, chosen.confusion
        if pixels and chosen.trial:
            image_confusions = compare_with_network(masked, digests, chosen.trial, run, workers)
            predictor = "the network's trial, which is too short to memorise them"
    images = np.unique(np.array([fingerprint(digests[sample.name]) for sample in samples], np.uint64))
    extent = Extent.of((example.shape, example.pixel_size) for example in examples)
    learned = Learned(
        unaries.scorer if unaries else None,
        crf,
        outside.proposals is not None,
        images,
        proposer=run.proposer,
        pixels=pixels,
        extent=dataclasses.replace(extent, is_window=are_windows(samples)),
        present=np.flatnonzero(np.any([example.present for example in examples], axis=0)),
    )
    reference = train_quality_reference(
        Model(run.config, run.encoding, learned), masked or examples, run, workers
    )
    learned = dataclasses.replace(learned, quality=reference)
    names = [example.sample.name for example in masked]
    disagreements = rank_disagreements(names, image_confusions, run.encoding.names)
    return _Fit(_with_score(learned, confusion, validation, run.encoding), reason, disagreements, predictor)


def _held_out_votes(example: Example, held_out: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    run, decision = held_out.run, held_out.segmentation(example).decide("meanshift")
    return confusion_entries(example.labels(run), decision.labels[decision.regions], run.classes)
