import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from pottics_dask import Dataset, InputError
from pottics_dask.data import holdout, inspect_sample, survey, units
from pottics_dask.data.duplicates import search
from pottics_dask.data.duplicates.signatures import compute_signature
from pottics_dask.images import Pixels

SIZE = 160
ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE]
RADII = np.hypot(ROWS - SIZE / 2, COLUMNS - SIZE / 2) / SIZE
MASK = (COLUMNS > SIZE / 2).astype(np.uint8)


def make_texture(seed):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(SIZE, SIZE)), 3)
    return 120 + 30 * values / values.std()


def make_discs(seed):
    centres = np.random.default_rng(seed).integers(30, SIZE - 40, (6, 2))
    return 100 + 60.0 * np.any([np.hypot(ROWS - y, COLUMNS - x) < 7 for y, x in centres], axis=0)


def expose(scene, gain=1.0, noise=3):
    rng = np.random.default_rng(int(gain * scene.sum()))
    return (gain * scene + rng.normal(0, noise, scene.shape)).clip(0, 255).astype(np.uint8)


def recompress(scene):
    Image.fromarray(expose(scene)).resize((100, 100)).save(file := io.BytesIO(), "JPEG", quality=40)
    return np.asarray(Image.open(file))


def find_groups(images):
    signatures = {f"{i:03}": compute_signature(Pixels(np.atleast_3d(x), None)) for i, x in enumerate(images)}
    groups = search.find_near_duplicates(signatures)
    assert search.find_near_duplicates(dict(reversed(signatures.items()))) == groups
    return [list(map(int, group)) for group in groups]


def survey_images(images, masks=None, **options):
    dataset = Dataset.from_arrays(images, masks or [MASK] * len(images), **options)
    return survey(dataset, map(inspect_sample, dataset))


COPIES = {
    "dark": lambda scene: expose(scene, 0.25),
    "half clipped": lambda scene: expose(scene, 2.1),
    "gamma": lambda scene: expose(scene**2 / 255),
    "noisy": lambda scene: expose(scene, noise=20),
    "recompressed": recompress,
    "shifted": lambda scene: expose(scene)[6:, :-6],
    "cropped": lambda scene: expose(scene)[7:-7, 7:-7],
    "flipped": lambda scene: expose(scene)[::-1],
    "turned": lambda scene: np.rot90(expose(scene)),
    "floats": lambda scene: np.where(RADII < 0.01, np.nan, scene * 1e-4).astype(np.float32),
}


@pytest.mark.parametrize("make_scene", [make_texture, make_discs])
@pytest.mark.parametrize("kind", COPIES)
def test_copy_is_grouped_with_its_original_only(make_scene, kind):
    scenes = [make_scene(seed) for seed in range(4)]
    assert find_groups([*map(expose, scenes), COPIES[kind](scenes[1])]) == [[1, 4]]


OVERLAYS = {
    "frame": lambda scene: scene * (RADII < 0.47),
    "vignette": lambda scene: scene * (1 - 1.8 * RADII**2),
    "caption": lambda scene: np.where(ROWS > 135, 250.0 * (make_texture(99) > 120), scene),
}


@pytest.mark.parametrize("make_scene", [make_texture, make_discs])
@pytest.mark.parametrize("kind", OVERLAYS)
def test_shared_overlay_does_not_group_scenes(make_scene, kind):
    scenes = [np.full((SIZE, SIZE), 100.0), *map(make_scene, range(6))]
    assert find_groups([expose(OVERLAYS[kind](scene)) for scene in scenes]) == []


def test_different_objects_on_one_background_are_not_grouped():
    assert find_groups([expose(np.where(make_discs(s) > 100, 220, make_texture(0))) for s in range(6)]) == []


def test_uniform_tiny_and_invalid_images_have_no_signature():
    for values in np.zeros((64, 64, 1)), make_texture(0)[:20, :, None], np.full((64, 64, 2), np.nan):
        assert compute_signature(Pixels(values, None)) == b""


def test_trees_and_repeated_searches_find_groups_larger_than_the_neighbour_count(monkeypatch):
    monkeypatch.setattr(search, "_LEAF_SIZE", 16)
    monkeypatch.setattr(search, "_SMALL_SET_COMPARISONS", 0)
    scenes = [make_texture(seed) for seed in range(40)]
    copies = [expose(scenes[0], 1 + index / 100)[shift:] for shift in (0, 5) for index in range(1, 6)]
    images = [*map(expose, scenes), *copies, np.rot90(expose(scenes[7], 0.5))]
    assert find_groups(images) == [[0, *range(40, 50)], [7, 50]]


def test_survey_merges_near_duplicates_with_the_users_groups():
    images = [*(expose(make_texture(seed)) for seed in range(5)), expose(make_texture(1), 0.5)]
    result = survey_images(images, names="abcdef", groups=["p1", "p1", "p2", None, "p3", "p2"])
    assert [sample.group for sample in result.usable] == ["p1", "p1", "p1", None, "p3", "p1"]
    assert result.to_json()["near_duplicates"] == [["b", "f"]]
    assert "Near-duplicates: b; f." in result.summary()


def test_single_class_images_do_not_link_groups():
    images = [expose(make_texture(0)), expose(make_texture(0), 0.5), expose(make_texture(1))]
    result = survey_images(images, [0 * MASK, 0 * MASK, MASK], groups="pqr")
    assert [sample.group for sample in result.usable] == ["p", "q", "r"]


def test_holdout_keeps_exposures_on_one_side():
    result = survey_images([expose(make_texture(seed), gain) for seed in range(6) for gain in (0.5, 1, 2)])
    training, held_out = ({int(s.name) // 3 for s in side} for side in holdout(result.usable, 0.4))
    assert held_out and not training & held_out


def test_single_scene_is_reported_and_has_no_holdout():
    result = survey_images([expose(make_texture(0), gain) for gain in (0.5, 1, 2)])
    assert len(set(units(result.usable))) == 1
    assert "All images are now in one group" in result.summary()
    with pytest.raises(InputError, match="near-duplicates"):
        holdout(result.usable, 0.3)


def test_holdout_leaves_every_class_in_training():
    samples = list(Dataset.from_arrays([MASK] * 6, [MASK] * 6))
    first = holdout(samples, 0.01)[1][0]
    classes = {sample.name: {0, 1, 2} if sample is first else {0, 1} for sample in samples}
    training, held_out = holdout(samples, 0.01, classes=classes)
    assert first in training and len(held_out) == 1
    with pytest.raises(InputError, match="a class that no other contains"):
        holdout(samples, 0.5, classes={sample.name: {index} for index, sample in enumerate(samples)})
