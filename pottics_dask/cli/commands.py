"""One function per command. Each returns the exit status, and imports only what it needs."""

import dataclasses
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pottics_dask.config import DEFAULT_STORE, Config, read_settings
from pottics_dask.data import Dataset, contact_sheet, open_dataset, open_inputs
from pottics_dask.data.join_review import JOIN_REMARK
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.execution.resources import Resources
from pottics_dask.io import files
from pottics_dask.io.source import redact
from pottics_dask.pipeline.prediction.destinations import barred, refuse, refuse_inputs
from pottics_dask.store.stamps import read_stamp

if TYPE_CHECKING:
    from pottics_dask.pipeline.prediction.batch import Outcome
    from pottics_dask.segmenter import Segmenter


def demo(arguments: Namespace) -> int:
    from pottics_dask.demo import write_scenes
    from pottics_dask.segmenter import Segmenter

    folder = Path(arguments.folder)
    write_scenes(folder / "scenes", wires=True)
    print(
        f"Wrote synthetic scenes, cut from scikit-image's sample pictures, to {folder / 'scenes'}.",
        flush=True,
    )
    dataset = open_dataset(folder / "scenes")
    arguments.store = arguments.store or folder / DEFAULT_STORE
    segmenter = Segmenter(effort="quick", **_options(arguments)).fit(dataset)
    segmenter.save(folder / "demo.pottics")
    result = segmenter.evaluate(dataset, report=folder / "report.html")
    print(f"\nScores on unseen synthetic scenes:\n{result}\n", flush=True)
    outcome = segmenter.write_masks(dataset.testing(), folder / "predictions", extras=["overlays"])
    print(
        f"The model is {folder / 'demo.pottics'}. See the overlays in {folder / 'predictions' / 'overlays'}."
    )
    print(f"For scores and pictures on one page, open {folder / 'report.html'} in a browser.")
    return int(bool(outcome.failed))


def check(arguments: Namespace) -> int:
    from pottics_dask.pipeline import checking

    dataset, config = _dataset(arguments), _config(arguments)
    _require_destinations(arguments, dataset, ["json", "sheet"], [])
    with _resources(arguments).start(dataset, decoding=True) as workers:
        verdict, _ = checking.check(dataset, config.size, workers, channels=config.channels)
    _report(verdict.summary(), verdict.to_json(), arguments.json)
    if arguments.sheet and verdict.encoding:
        files.write(files.absolute(arguments.sheet), contact_sheet(verdict.usable, verdict.encoding))
    return 2 if verdict.errors else 0


def train(arguments: Namespace) -> int:
    from pottics_dask.segmenter import Segmenter

    segmenter = Segmenter(**dataclasses.asdict(_config(arguments)), **_options(arguments))
    dataset = _dataset(arguments)
    _require_destinations(arguments, dataset, ["model"], ["config"])
    segmenter.fit(
        dataset, holdout=arguments.holdout, skip_bad=arguments.skip_bad, labels_from=arguments.labels_from
    )
    segmenter.save(arguments.model)
    print(f"Wrote {redact(arguments.model)}.")
    learned = segmenter.model_.learned
    print(f"The model is {segmenter.model_.parts}.")
    if segmenter.validation_ is None:
        why = "that takes labelled images from at least two groups, or two different images"
        print(f"No score: {learned.validation if learned.pixels else why}.")
    else:
        print(f"Score, {learned.validation}: {segmenter.validation_}.")
    return int(bool(segmenter.skipped_))


def predict(arguments: Namespace) -> int:
    segmenter = _load(arguments)
    inputs = _list_inputs(arguments, segmenter.model_.channel_names)
    outcome = segmenter.write_masks(
        inputs,
        arguments.out,
        method=arguments.method,
        extras=arguments.extras or (),
        overwrite=arguments.overwrite,
        scale=arguments.scale,
        format=arguments.format,
    )
    return _conclude(outcome, inputs, arguments.out)


def evaluate(arguments: Namespace) -> int:
    segmenter = _load(arguments)
    dataset = _dataset(arguments)
    _require_destinations(arguments, dataset, ["json", "report"], ["model"])
    result = segmenter.evaluate(
        dataset,
        baselines=arguments.baselines,
        methods=arguments.method or (),
        report=arguments.report,
        skip_bad=arguments.skip_bad,
    )
    _report(str(result), result.to_json(), arguments.json)
    return int(bool(result.skipped))


def suggest(arguments: Namespace) -> int:
    segmenter = _load(arguments)
    inputs = _list_inputs(arguments, segmenter.model_.channel_names)
    _require_destinations(arguments, inputs, ["json"], ["model"])
    places = segmenter.suggest(inputs, arguments.count, skip_bad=arguments.skip_bad)
    for reason in places.skipped:
        print(f"pottics: skipped: {reason}", file=sys.stderr)
    record = {"suggestions": [place.to_json() for place in places], "skipped": places.skipped}
    _report("\n".join(map(str, places)), record, arguments.json)
    return int(bool(places.skipped))


def plot(arguments: Namespace) -> int:
    from pottics_dask.pipeline.evaluation.figures import NAMES, save_figure

    segmenter, dataset, out = _load(arguments), _dataset(arguments), files.absolute(arguments.out)
    paths = {name: f"{out}/{name}.png" for name in NAMES}
    files.require_writable(out, folder=True)
    refuse(barred({path: read_stamp(path) for path in paths.values()}, dataset, arguments.overwrite))
    for name, figure in segmenter.plot(dataset, topic=arguments.topic).items():
        save_figure(figure, paths[name])
        print(f"Wrote {redact(arguments.out)}/{name}.png.")
    return 0


def propose(arguments: Namespace) -> int:
    from pottics_dask.pipeline.prediction import outputs as prediction

    inputs = _list_inputs(arguments)
    outcome = prediction.propose(
        inputs, arguments.out, _config(arguments), _resources(arguments), overwrite=arguments.overwrite
    )
    return _conclude(outcome, inputs, arguments.out)


def _list_inputs(arguments: Namespace, channel_names: tuple[str, ...] = ()) -> Dataset:
    from pottics_dask.pipeline.prediction.ledger import Ledger

    output_directory = getattr(arguments, "out", None)
    inputs = open_inputs(
        arguments.inputs,
        arguments.split,
        join=arguments.join,
        channel_names=channel_names,
        header_cache=Ledger(files.absolute(output_directory)).header_cache if output_directory else None,
    )
    return inputs.with_axes(arguments.axes)


def _dataset(arguments: Namespace) -> Dataset:
    options = _given(arguments, "images", "masks", "ignore", "read_as", "axes", "groups", "weak_labels")
    options |= _given(arguments, "class_column", "layer", "join")
    options |= _given(arguments, "empty_as", "exact_rectangles")
    return open_dataset(arguments.dataset, arguments.split, **options)


def _config(arguments: Namespace) -> Config:
    settings = read_settings(arguments.config) if getattr(arguments, "config", None) else {}
    settings |= _given(arguments, "size", "channels", "features", "rejection", "backbone", "refit_proposals")
    settings |= _given(arguments, "effort", "scale", "pixel_network")
    return Config.preset(getattr(arguments, "preset", None) or "default", **settings).checked()


def _options(arguments: Namespace) -> dict[str, Any]:
    given = _given(arguments, "store", "workers", "scheduler", "unaries", "proposals")
    return {"store": DEFAULT_STORE, "verbose": not arguments.quiet, **given}


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of the options that this command has and the user set."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _resources(arguments: Namespace) -> Resources:
    return Resources(**_options(arguments))


def _load(arguments: Namespace) -> "Segmenter":
    from pottics_dask.segmenter import Segmenter

    return Segmenter.load(arguments.model, backbone=arguments.backbone, **_options(arguments))


def _require_destinations(
    arguments: Namespace, dataset: Dataset, outputs: list[str], inputs: list[str]
) -> None:
    """Refuse, before any work, outputs that cannot be written or that would replace another named file."""
    given = _given(arguments, *outputs, *inputs)
    places = {name: files.absolute(path) for name, path in given.items() if path != "-"}
    destinations = [places[name] for name in outputs if name in places]
    for destination in destinations:
        if list(places.values()).count(destination) > 1:
            raise InputError(f"{destination}: is named twice, and would be overwritten. Give another name.")
        files.require_writable(destination)
    refuse_inputs(destinations, dataset)


def _report(text: str, record: dict[str, Any], destination: str | None) -> None:
    print(json.dumps(record) if destination == "-" else text)
    if destination and destination != "-":
        files.write(files.absolute(destination), json.dumps(record).encode())


def _conclude(outcome: "Outcome", inputs: Dataset, out: str) -> int:
    for reason in outcome.failed.values():
        print(f"pottics: failed: {reason}", file=sys.stderr)
    for remark in inputs.remarks:
        if outcome.failed and remark.kind == JOIN_REMARK:
            print(f"pottics: note: {remark}", file=sys.stderr)
    if outcome.labels:
        print(f"pottics: passed over as labels: {listed(outcome.labels)}", file=sys.stderr)
    print(f"{redact(out)}: {outcome}.")
    return int(bool(outcome.failed))
