import io
import tracemalloc

import numpy as np
import pytest
from matplotlib.path import Path
from PIL import Image, ImageDraw

from pottics_dask.data.shapes import polygons
from pottics_dask.data.shapes.bitmaps import Patch, RunLengths, Sketch
from pottics_dask.data.shapes.drawing import Drawing, Shape
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.shapes.spans import Bounds
from pottics_dask.data.shapes.strokes import Stroke

SIZE = (70, 53)


def inside(geometry, *window):
    mask = Drawing([Shape("x", geometry)], SIZE, "rest").draw(*window)
    return np.array([label.name == "x" for label in mask.labels])[mask.codes]


def run_lengths(flat):
    return np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=flat.size)


def examples(rng):
    """A geometry of each kind, with its pixels by a plain method."""
    outline, hole = rng.uniform(-15, 80, (2, 5, 2))
    centres = np.indices(SIZE)[::-1].reshape(2, -1).T + 0.5
    even_odd = Path(outline).contains_points(centres) ^ Path(hole).contains_points(centres)
    yield Polygons([[outline, hole]], snapped=False), even_odd.reshape(SIZE)
    yield Polygons.of(outline, hole), inside(Polygons.of(outline)) | inside(Polygons.of(hole))
    noise = np.repeat(rng.random(53) < 0.5, 70).reshape(SIZE) ^ (rng.random(SIZE) < 0.01)
    yield RunLengths(run_lengths(noise.T.ravel()), Bounds(0, 0, 53, 70), by_columns=True), noise
    shifted = np.pad(noise, ((9, 0), (4, 0)))[:70, :53]
    yield RunLengths(run_lengths(noise.ravel()), Bounds(4, 9, 57, 79), by_columns=False), shifted
    Image.fromarray(noise).save(file := io.BytesIO(), "PNG")
    yield Patch(file.getvalue(), 4, 9), shifted
    step = rng.choice([-1, 0, 1], 2)
    ray = np.zeros((200, 200), bool)
    ray[30 + step[1] * np.arange(28), 40 + step[0] * np.arange(28)] = True
    yield Stroke(np.array([(40.7, 30.2), (40.1, 30.9) + 27 * step])), ray[:70, :53]
    corners = np.sort(outline[:2], axis=0)
    for figure, points, options in (
        ("polygon", outline, {}),
        ("rectangle", corners, {}),
        ("ellipse", corners, {}),
        ("line", outline, {"width": 10}),
    ):
        canvas = Image.new("1", SIZE[::-1])
        getattr(ImageDraw.Draw(canvas), figure)(points.ravel().tolist(), fill=1, **options)
        yield Sketch(figure, points, **options), np.asarray(canvas)


@pytest.mark.parametrize("seed", range(20))
def test_every_kind_of_shape_whole_and_in_a_window(seed, monkeypatch):
    monkeypatch.setattr(polygons, "_BATCH", 20)
    rng = np.random.default_rng(seed)
    for geometry, expected in examples(rng):
        window = tuple(slice(*np.sort(rng.choice(side + 1, 2, replace=False))) for side in SIZE)
        slack = 3 if isinstance(geometry, Sketch) else 0  # Pillow's rounding depends a little on the origin
        assert (inside(geometry) != expected).sum() <= slack, geometry
        assert (inside(geometry, *window) != expected[window]).sum() <= slack, geometry


def test_a_window_of_a_huge_image_takes_little_memory():
    shapes = [
        Shape("tissue", Polygons.of([0, 0, 400_000, 0, 0, 400_000])),
        Shape("cell", Polygons.rectangle(199_900, 199_900, 199_910, 199_910)),
    ]
    tracemalloc.start()
    mask = Drawing(shapes, (400_000, 400_000), "glass").draw(*[slice(199_900, 200_100)] * 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [label.name for label in mask.labels] == ["glass", "tissue", "cell"]
    assert mask.counts == (20_100, 19_800, 100) and peak < 2e6


def test_only_shapes_under_another_class_are_hidden():
    boxes = [
        ("a", 1, 1, 3, 3),
        ("b", 1, 1, 3, 3),
        ("c", 8, 8, 12, 12),
        ("d", 90, 0, 99, 9),
        ("b", 0, 0, 10, 10),
    ]
    assert Drawing([Shape.of_box(*box) for box in boxes], SIZE, "rest").draw().hidden == ("a",)
