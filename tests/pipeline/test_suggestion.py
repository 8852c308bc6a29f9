import json
from pathlib import Path

import numpy as np
import pytest

from pottics_dask import InputError, Segmenter
from pottics_dask.pipeline import suggestion
from pottics_dask.pipeline.suggestion import Candidate, Suggestion, choose, uncertainty


def candidate(name, doubt, look, is_labelled=False):
    place = Suggestion(name, name, 0, np.s_[0:1, 0:1], doubt)
    return Candidate(place, np.ones(2), np.array([look]), np.array([look]), is_labelled)


def test_uncertainty_is_one_less_the_gap_between_the_two_likeliest():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(4), (5, 6)).astype(np.float32)
    ranked = np.sort(probabilities)
    assert np.allclose(uncertainty(probabilities), 1 - ranked[..., -1] + ranked[..., -2], atol=1e-6)


def test_the_choices_are_uncertain_and_unlike_each_other():
    found = [
        candidate("a", 0.9, 0),
        candidate("twin", 0.89, 0),
        candidate("b", 0.5, 5),
        candidate("sure", 0.01, 9),
    ]
    assert [place.suggestion.name for place in choose(found, 2)] == ["a", "b"]
    assert len(choose(found, 9)) == 4 and choose([], 3) == []


def test_places_like_a_labelled_one_wait_and_labelled_ones_come_last():
    found = [candidate("done", 0.9, 0, True), candidate("twin", 0.9, 0.1), candidate("new", 0.3, 5)]
    assert [place.suggestion.name for place in choose(found, 3)] == ["new", "twin", "done"]


def test_the_training_images_are_known_among_the_inputs(scenes, quick, tmp_path):
    model = Segmenter(store=tmp_path, workers=0, **quick).fit(scenes)
    names = [place.name for place in model.suggest([scenes / "images/train", scenes / "images/test"], 5)]
    assert [name.partition("_")[0] for name in names] == ["test"] * 4 + ["train"]


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (33, 50)])
def test_texture_tells_rough_from_smooth_at_any_size(shape):
    noise = np.random.default_rng(0).normal(size=shape)
    rough, smooth = suggestion._texture(noise), suggestion._texture(noise / 10)
    assert np.isfinite(rough).all() and (rough - smooth).max() == pytest.approx(
        np.log(10) * (noise.size > 1), abs=0.01
    )


def test_only_the_most_uncertain_are_held(monkeypatch):
    monkeypatch.setattr(suggestion, "MOST", 3)
    assert {p.suggestion.name for p in choose((candidate(str(n), n / 100, n) for n in range(100)), 5)} == {
        "97",
        "98",
        "99",
    }


def test_the_command_and_its_twin_agree_and_name_bad_files(deployment, pottics):
    status, out, _ = pottics("suggest model photos --count 2 --json - --quiet")
    model = Segmenter.load("model", workers=0, verbose=False)
    places = model.suggest("photos", 2)
    assert status == 0 and json.loads(out)["suggestions"] == [place.to_json() for place in places]
    assert len({place.name for place in places}) == 2 and places[0].window == np.s_[0:72, 0:96]
    doubt = uncertainty(model.predict_proba(places[0].image)).mean()
    assert places[0].uncertainty == pytest.approx(doubt, abs=1e-4)

    Path("photos/bad.png").write_bytes(b"no image")
    status, _, err = pottics("suggest model photos --count 2")
    assert status == 2 and "bad.png" in err and "--skip-bad" in err
    status, out, err = pottics("suggest model photos --count 2 --skip-bad")
    assert status == 1 and out.splitlines() == list(map(str, places)) and "bad.png" in err
    with pytest.raises(InputError, match="count is 0"):
        model.suggest("photos", 0)
