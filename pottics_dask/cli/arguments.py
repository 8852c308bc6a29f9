"""The commands' arguments and help."""

from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

from pottics_dask import __version__
from pottics_dask.config import DEFAULT_STORE, METHODS, PRESETS, Config
from pottics_dask.config.unaries import FEATURES

Arguments = dict[str, dict[str, Any]]  # the keywords of `add_argument`, by name


def _value(metavar: str | None, help: str, **keywords: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **keywords}


def _choice(choices: Iterable[str], help: str, **keywords: Any) -> dict[str, Any]:
    return {"choices": choices, "help": help, **keywords}


def _switch(help: str, **keywords: Any) -> dict[str, Any]:
    return {"action": "store_true", "help": help, **keywords}


_MODEL = {"model": _value("MODEL", "a file written by `pottics train`")}
_SPLIT = {"--split": _value("S", "comma-separated split names, or list files")}
_AXES = {
    "--axes": _value(None, "the images' axes in order, such as CYX, where files do not name them"),
    "--join": _value(
        "PATTERN",
        "the files of one image, such as '*_w{channel}.tif' or 'slice{z}.png', or none; may be repeated",
        action="append",
    ),
}
_INPUTS = {"inputs": _value("INPUT", "an image, a folder, a URL or a dataset", nargs="+")} | _SPLIT | _AXES
_WHERE = "where the {0} are, in any other layout; may be a pattern such as 'Tile */{0}'"
_DATASET = {
    "dataset": _value("[DATASET]", "a folder with images/ and masks/, or a labelling tool's export"),
    "--images": _value("DIR", _WHERE.format("images"), nargs="+", action="extend"),
    "--masks": _value("DIR", _WHERE.format("masks"), nargs="+", action="extend"),
    "--read-as": _choice(
        ["classes", "objects", "separate-objects"],
        "what mask values stand for; separate-objects also learns the borders between objects",
    ),
    "--class-column": _value("NAME", "the attribute of a GIS layer that contains the class"),
    "--layer": _value(
        "NAME", "a layer to read from a GeoPackage or directory; may be repeated", action="append"
    ),
    "--empty-as": _choice(
        ["background", "unlabelled"], "how to read an image or a plane that has no annotation"
    ),
    "--exact-rectangles": _switch("read rectangles as true outlines, not as bounding boxes"),
    **_SPLIT,
    **_AXES,
    "--ignore": _value(
        "VALUE", "a mask value, colour or class name that is void; may be repeated", action="append"
    ),
}
_WEAK = {"--weak-labels": _switch("also use images that have only boxes or tags")}
_SKIP = {"--skip-bad": _switch("go on without unusable files")}
_CHANNELS = {
    "--channels": _value("LIST", "the channels to use, by name or by number from 1: 1,2,5 or red,nir")
}
_SUGGEST = {"--count": _value("N", "how many (default: %(default)s)", type=int, default=10)}
_SIZE = {
    "--size": _value(
        "PIXELS", f"the longest side at which images are worked on (default: {Config.size})", type=int
    )
}
_SETTINGS = {"--config": _value("FILE.toml", "settings other than the defaults")} | _SIZE
_OUTSIDE = {
    "--backbone": _value(
        "NAME_OR_DIR", f"the network of --features dinov2 (default: the model's, or {Config.backbone})"
    ),
    "--unaries": _value("DIR", "another program's class probabilities, a file per image"),
    "--proposals": _value("DIR", "another program's segments, a file per image"),
}
_OUT = {
    "--out": _value("DIR", "the folder to write to", required=True),
    "--overwrite": _switch("replace files that pottics did not write, and other images' outputs"),
}
_JSON = {"--json": _value("FILE", "also write the result as JSON; - prints only that")}
_QUIET = {"--quiet": _switch("show no progress")}

_DEMO = {"folder": _value("DIR", "where to write (default: demo)", nargs="?", default="demo")}
_CHECK = {"--sheet": _value("FILE.png", "draw a contact sheet of the labels over the images")}
_TRAIN = {
    "--model": _value("FILE", "the model file to write", required=True),
    "--preset": _choice(PRESETS, "a paper's settings, under --config and the other options"),
    "--features": _choice(list(FEATURES), "Fisher vectors (default), a bag of words, or a frozen network's"),
    "--effort": _choice(
        ["quick", "normal", "thorough"],
        "how long the pixel network trains: seconds, a few minutes (default), or ten times that",
    ),
    "--scale": _value(
        "FACTOR",
        "the pixel network's scale, such as 0.5; by default it is chosen on held-out images",
        type=float,
    ),
    "--pixel-network": _choice(
        ["auto", "always", "never"],
        "whether the model has one; by default, where it helps on held-out images",
    ),
    "--refit-proposals": _switch("fit the boundary model and the ranker to these masks", default=None),
    "--rejection": _choice(["none", "gr1", "gr2"], "skip the classes that an image is unlikely to hold"),
    "--holdout": _value(
        "FRACTION",
        "leave out this share of the images and score on them, instead of cross-validating",
        type=float,
    ),
    "--groups": _value(
        "REGEX", "images whose names give the same match, such as '(.+)_frame', never score each other"
    ),
    "--labels-from": _value("MODEL", "read mask values and colours as this earlier model did"),
}
_EXTRAS = {
    "overlays": "each mask over its image, in DIR/overlays",
    "confidence": "the probability of each pixel's class, in DIR/confidence",
    "probabilities": "every class's probability, in DIR/probabilities",
    "instances": "each object under a number of its own, in DIR/instances",
    "areas": "each image's pixels per class, in DIR/areas.csv, and any physical areas beside it",
    "objects": "each connected object's size, place and mean intensities, in DIR/objects",
    "polygons": "each object's outline as GeoJSON for QuPath or QGIS, in DIR/polygons",
    "per-class": "a black and white mask for each class, in DIR/per-class",
}
_PREDICT = {
    "--method": _choice(METHODS, "default: the model's own"),
    "--scale": _value("FACTOR", "the scale to work at, such as 0.5, in place of the model's own", type=float),
    "--format": _choice(
        ["png", "tiff", "zarr"], "default: tiff for maps, slides and stacks, zarr for Zarr, else png"
    ),
} | {
    f"--{extra}": _switch(f"also write {what}", dest="extras", action="append_const", const=extra)
    for extra, what in _EXTRAS.items()
}
_EVALUATE = {
    "--report": _value("FILE.html", "also write one page of scores and pictures, with the baselines"),
    "--baselines": _switch("also score uo, rp and rp-bias"),
    "--method": _choice(METHODS, "score this, not the model's own method; may be repeated", action="append"),
}
_PLOT = {"--topic": _value("N", "the topic whose effect to show", type=int)}

_JOB = {"job": _value("JOB.toml", "the job file; see docs/operations.md")} | _QUIET
_DRY_RUN = {"--dry-run": _switch("say what would be done, and change nothing")}
_STORE = {"--store": _value("PATH_OR_URL", "default: %(default)s", default=DEFAULT_STORE)}
_STATUS = {
    "--runs": _value("N", "runs to show (default: %(default)s)", type=int, default=10),
    "--json": _switch("print JSON"),
}
_GC = {
    "--keep": _value("N", "finished runs to keep of each job (default: %(default)s)", type=int, default=2),
    "--days": _value("D", "keep no run that ended more than D days ago", type=float),
}
_EXPORT = {
    "masks": _value("DIR", "a folder of masks, as predict and reprocess write"),
    "--out": _value("LABELS.zarr", "the path or URL to write", required=True),
    "--stale": _switch("include the masks that the last run found stale"),
}

# Each is the function of its name in commands.py, and also takes the options of `_add_resources`.
_COMMANDS: dict[str, tuple[str, Arguments]] = {
    "demo": ("train and score on synthetic scenes, with no download", _DEMO),
    "check": (
        "report a dataset's layout, classes and problems",
        _DATASET | _WEAK | _CHECK | _CHANNELS | _SIZE | _JSON,
    ),
    "train": (
        "train a model on labelled images",
        _DATASET | _WEAK | _TRAIN | _CHANNELS | _SETTINGS | _OUTSIDE | _SKIP,
    ),
    "predict": ("write a mask for each image", _MODEL | _INPUTS | _OUT | _PREDICT | _OUTSIDE),
    "evaluate": (
        "score a model on labelled images",
        _MODEL | _DATASET | _EVALUATE | _JSON | _OUTSIDE | _SKIP,
    ),
    "suggest": (
        "list the images or windows most worth labelling next",
        _MODEL | _INPUTS | _SUGGEST | _JSON | _SKIP | {"--backbone": _OUTSIDE["--backbone"]},
    ),
    "plot": ("draw proposals, gains, losses and topics", _MODEL | _DATASET | _OUT | _PLOT | _OUTSIDE),
    "propose": ("write ranked figure-ground segments for each image", _INPUTS | _OUT | _SETTINGS),
}
# Each is the function of its name in operations.py.
_OPERATIONS: dict[str, tuple[str, Arguments]] = {
    "reprocess": ("segment what is new or changed, as a job file says", _JOB | _DRY_RUN),
    "retrain": ("train on the current labels, and serve the model if it is no worse", _JOB),
    "status": ("say what a store holds and how the last runs went", _STORE | _STATUS),
    "gc": ("free what no kept run needs", _STORE | _GC | _DRY_RUN),
    "export": ("write a folder of masks as Zarr", _EXPORT),
}


def parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="pottics", description="Train a semantic segmenter on your own labelled images, and run it."
    )
    root.add_argument("--version", action="version", version=f"pottics {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, arguments) in (_COMMANDS | _OPERATIONS).items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(module="commands" if name in _COMMANDS else "operations")
        for argument, keywords in arguments.items():
            action = command.add_argument(argument, **keywords)
            if argument == "dataset":  # with nargs="?", it could not follow an option that follows MODEL
                action.required = False
        if name in _COMMANDS:
            _add_resources(command)
    return root


def _add_resources(command: ArgumentParser) -> None:
    group = command.add_argument_group("resources")
    group.add_argument(
        "--store", metavar="PATH_OR_URL", help=f"where finished work is kept (default: {DEFAULT_STORE})"
    )
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="local processes (default: one for each core, as memory allows; 0 works in this one)",
    )
    where.add_argument("--scheduler", metavar="ADDRESS_OR_FILE", help="a running Dask cluster to use instead")
    group.add_argument("--quiet", **_QUIET["--quiet"])
