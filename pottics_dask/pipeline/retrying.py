"""Log a run over a labelled dataset, and start it again without the images that fail in it."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pottics_dask.data import DataProblem, Dataset
from pottics_dask.data.inputs import place_of
from pottics_dask.errors import ImageError, InputError
from pottics_dask.pipeline.checking import FAILED, SKIP_HINT
from pottics_dask.store import runs

P = ParamSpec("P")
T = TypeVar("T")


def logged_and_retried(function: Callable[P, T]) -> Callable[P, T]:
    """Log a function's runs under its name. It must take `dataset`, `resources` and `skip_bad`.

    Some faults of an image show only in a late stage. With `skip_bad`, the work then starts again without
    that image, from what the store holds.
    """

    @functools.wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        call = inspect.signature(function).bind(*arguments, **keywords)
        given = call.arguments
        with runs.logged(given["resources"].records.location, function.__name__, _place(given["dataset"])):
            while True:
                try:
                    return function(*call.args, **call.kwargs)
                except ImageError as error:
                    problems = given["dataset"].problems
                    new = [DataProblem(name, FAILED, why) for name, why in error.failed.items()]
                    if not given.get("skip_bad") or set(new) <= set(problems):
                        raise InputError(f"{error}\n{SKIP_HINT}") from None
                    given["dataset"] = dataclasses.replace(given["dataset"], problems=(*problems, *new))

    return run


def _place(dataset: Dataset) -> str:
    """The folder that holds all its images."""
    common = os.path.commonprefix([place_of(sample.image) for sample in dataset])  # noqa: RUF071
    return common.rpartition("/")[0] or "arrays"
