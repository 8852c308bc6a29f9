"""Choose the CRF's settings by held-out score, one at a time. A ladder is a setting's ordered values."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.start import Recipe

Ladder = tuple[str, Sequence[Any]]

BALANCES = -1, -0.75, -0.5, -0.3, -0.15, 0, 0.15, 0.3, 0.5


def first_recipe(settings: CrfSettings) -> Recipe:
    """The search's start, and the choice where there are too few images to search."""
    recipe = Recipe(settings.c[0], settings.loss_scale[0])
    if settings.start == "zero":
        return recipe
    return dataclasses.replace(recipe, smoothing=0.01 * settings.has_edges, coupling=0.1)


def choose_start(settings: CrfSettings, score: Callable[[Recipe], float], worth: float) -> Recipe:
    """The settings of the starting weights, which can be scored without learning.

    The best balance depends on the edges, so the search runs without them too. They must then win.
    """
    if settings.start == "zero":
        return first_recipe(settings)
    without_edges, with_edges = (
        # On a tie the unary stays as it is.
        climb(dataclasses.replace(first_recipe(own), calibrated=0.0), _start_ladders(own), score, worth)
        for own in (dataclasses.replace(settings, has_edges=False), settings)
    )
    return with_edges if score(with_edges) >= score(without_edges) + worth else without_edges


def _start_ladders(settings: CrfSettings) -> list[Ladder]:
    balance: list[Ladder] = [("balance", BALANCES)] if settings.class_bias else []
    return [("calibrated", (0.0, 1.0)), *balance, *list_smoothing_ladders(settings), *balance]


def list_smoothing_ladders(settings: CrfSettings) -> list[Ladder]:
    """Return the ladders of the edges and of the topics' coupling."""
    ladders = [
        ("smoothing", (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)) if settings.has_edges else None,
        ("within", (0, 0.2, 1)) if settings.has_edges and settings.regions == "cut" else None,
        ("coupling", (0.1, 0.5, 1, 2, 4)) if settings.first_topics == "kmeans" else None,
    ]
    return [ladder for ladder in ladders if ladder]


def learning_ladders(settings: CrfSettings) -> list[Ladder]:
    return [("c", settings.c), ("loss_scale", settings.loss_scale)]


def climb(
    recipe: Recipe, ladders: Sequence[Ladder], score: Callable[[Recipe], float], worth: float
) -> Recipe:
    """Move up each ladder, or else down, while a step gains at least `worth`. Cache `score`."""
    for name, values in ladders:
        at = values.index(getattr(recipe, name))
        for onward in values[at + 1 :], values[:at][::-1]:
            before = recipe
            for value in onward:
                tried = dataclasses.replace(recipe, **{name: value})
                if score(tried) < score(recipe) + worth:
                    break
                recipe = tried
            if recipe != before:
                break
    return recipe
