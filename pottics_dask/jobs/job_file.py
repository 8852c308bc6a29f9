"""The TOML file of a scheduled job. docs/operations.md explains each key."""

import dataclasses
import tomllib
import typing
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pottics_dask.config import DEFAULT_STORE, METHODS, Config, fields
from pottics_dask.data.dataset import EMPTY_READINGS, READINGS
from pottics_dask.errors import InputError
from pottics_dask.images.axes import checked_axes
from pottics_dask.io.source import Source, is_address, redact
from pottics_dask.io.text import read_text
from pottics_dask.io.tree import join

T = TypeVar("T")

_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a table",
}
_FLAGGED_POLICIES = ("never", "new", "any")


@dataclass(frozen=True)
class Reprocess:
    source: tuple[str, ...]
    out: str
    method: str | None = None
    extras: tuple[str, ...] = ()
    scale: float | None = None
    format: str | None = None
    settle: float = 60
    overwrite: bool = False
    summary: str | None = None
    exit_on_flagged: str = "never"


@dataclass(frozen=True)
class Retrain:
    labels: str | None = None
    images: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    read_as: str | None = None
    class_column: str | None = None
    layer: tuple[str, ...] = ()
    holdout: float = 0.2
    min_held_out: int = 5
    allow_lost_classes: bool = False
    groups: str | None = None
    ignore: tuple[str, ...] = ()
    weak_labels: bool = False
    exact_rectangles: bool = False
    empty_as: str | None = None
    skip_bad: bool = False
    preset: str | None = None
    settings: dict = field(default_factory=dict)
    summary: str | None = None


@dataclass(frozen=True)
class Job:
    model: str
    store: str
    workers: int | None = None
    scheduler: str | None = None
    unaries: str | None = None
    proposals: str | None = None
    axes: str | None = None
    join: tuple[str, ...] = ()
    reprocess: Reprocess | None = None
    retrain: Retrain | None = None
    file: str | None = None  # that it was read from; no key


_PLACES = {"model", "store", "scheduler", "unaries", "proposals", "source", "out", "summary"}
_PLACES |= {"labels", "images", "masks"}


def read_job(location: str) -> Job:
    """Relative paths start at the file's folder, since cron's working folder is another."""
    source = Source.of(location)
    text = read_text(source)
    try:
        table = {"store": DEFAULT_STORE} | tomllib.loads(text)
        job = _table(Job, table, "", join(str(source.location), ".."))
        if job.axes:
            checked_axes(job.axes)
        if job.workers is not None and job.scheduler:
            raise InputError("It has both 'workers' and 'scheduler'. Keep one.")
        if job.reprocess and job.reprocess.method not in (None, *METHODS):
            raise InputError(
                f"'reprocess.method' is {job.reprocess.method!r}. Give one of {', '.join(METHODS)}."
            )
        if job.reprocess and job.reprocess.exit_on_flagged not in _FLAGGED_POLICIES:
            raise InputError(
                f"'reprocess.exit_on_flagged' is {job.reprocess.exit_on_flagged!r}. "
                f"Give one of {', '.join(_FLAGGED_POLICIES)}."
            )
        if job.retrain:
            _require_labels(job.retrain)
            _refuse_unknown(
                job.retrain.settings, [f.name for f in dataclasses.fields(Config)], "retrain.settings."
            )
            Config.preset(job.retrain.preset or "default", **job.retrain.settings).checked()
    except ValueError as error:
        raise InputError(redact(f"{source}: {error}")) from None
    return dataclasses.replace(job, file=str(source))


def _require_labels(table: Retrain) -> None:
    if bool(table.images) != bool(table.masks):
        raise InputError("Give 'retrain.images' and 'retrain.masks' together.")
    if not (table.labels or table.images):
        raise InputError("The key 'retrain.labels' is missing. Give it, or 'images' and 'masks'.")
    if table.empty_as not in (None, *EMPTY_READINGS):
        raise InputError(
            f"'retrain.empty_as' is {table.empty_as!r}: expected one of {', '.join(EMPTY_READINGS)}."
        )
    if table.read_as not in (None, *READINGS):
        raise InputError(f"'retrain.read_as' is {table.read_as!r}. Give one of {', '.join(READINGS)}.")


def _keys(kind: type) -> dict[str, Any]:
    return {key: hint for key, hint in typing.get_type_hints(kind).items() if key != "file"}


def _table(kind: type[T], table: dict[str, Any], prefix: str, folder: str) -> T:
    hints = _keys(kind)
    _refuse_unknown(table, hints, prefix)
    for known in dataclasses.fields(kind):  # type: ignore[arg-type]
        if known.name not in table and known.default is known.default_factory is dataclasses.MISSING:
            raise InputError(f"The key '{prefix}{known.name}' is missing.")
    return kind(**{key: _value(hints[key], value, prefix + key, folder) for key, value in table.items()})


def _refuse_unknown(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    homes = {Job: "above the first table", Reprocess: "under [reprocess]", Retrain: "under [retrain]"}
    for key in table:
        if key not in known:
            misplaced = (f"It belongs {home}." for kind, home in homes.items() if key in _keys(kind))
            hint = next(misplaced, fields.hint(key, known, "keys"))
            raise InputError(f"There is no key {prefix + key!r}. {hint}")


def _value(hint: Any, value: Any, key: str, folder: str) -> Any:
    kind = (typing.get_args(hint) or [hint])[0]
    if typing.get_origin(hint) is tuple:
        return tuple(
            _value(kind, one, key, folder) for one in (value if isinstance(value, list) else [value])
        )
    if dataclasses.is_dataclass(kind):
        return _table(kind, _value(dict, value, key, folder), f"{key}.", folder)  # type: ignore[arg-type]
    if type(value) is int and (kind is float or key == "retrain.ignore"):
        value = kind(value)
    if type(value) is not kind or value == "":
        raise InputError(f"{key!r} is {value!r}. Give {_KINDS[kind]}.")
    if kind in (int, float) and not value >= 0:
        raise InputError(f"{key!r} is {value!r}. Give 0 or more.")
    if key.rpartition(".")[2] not in _PLACES or (key == "scheduler" and is_address(value)):
        return value
    return str(Source.of(value if value.startswith("~") else join(folder, value)).location)
