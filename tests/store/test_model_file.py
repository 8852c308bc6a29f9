import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from pottics_dask import InputError, Segmenter
from pottics_dask.pipeline import model
from pottics_dask.store.model_file import read_model

FORMAT_1 = Path(__file__).parents[1] / "formats/v1-features"


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def rewrite(model_file, path, change):
    arrays = dict(np.load(model_file))
    change(arrays)
    np.savez(path, **arrays)
    return path


def test_saving_a_loaded_model_changes_nothing(model_file, tmp_path):
    Segmenter.load(model_file).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == model_file.read_bytes()


def test_a_newer_format_is_refused(model_file, tmp_path):
    header = np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8)
    with pytest.raises(InputError, match="format 99"):
        Segmenter.load(rewrite(model_file, tmp_path / "new.npz", lambda arrays: arrays.update(header=header)))


def test_pickles_are_never_run(model_file, tmp_path):
    trap = Trap(tmp_path / "ran")
    (tmp_path / "plain").write_bytes(pickle.dumps(trap))
    inside = rewrite(
        model_file, tmp_path / "inside.npz", lambda arrays: arrays.update(images=np.array([trap]))
    )
    for path in (tmp_path / "plain", inside):
        with pytest.raises(InputError, match="not a model"):
            Segmenter.load(path)
    assert not trap.path.exists()


def test_a_damaged_model_is_refused_or_unharmed(model_file, tmp_path):
    whole, rng = model_file.read_bytes(), np.random.default_rng(0)
    expected, refused = Segmenter.load(model_file).model_.digest, 0
    # The zip's directory, at the end, has no checksum.
    for at in [*rng.integers(len(whole), size=30), *len(whole) - rng.integers(1, 2500, size=150)]:
        (tmp_path / "model").write_bytes(
            whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
        )
        try:
            assert Segmenter.load(tmp_path / "model").model_.digest == expected
        except InputError:
            refused += 1
    assert refused > 30


def shortened(path):
    """The model's arrays, once for each axis of each array, with that axis one shorter."""
    arrays = dict(np.load(path))
    for name, array in arrays.items():
        for axis in range(array.ndim * bool(array.size)):
            yield name, arrays | {name: np.delete(array, -1, axis)}


def test_any_shortened_array_is_refused(model_file, tmp_path):
    for _, arrays in itertools.islice(shortened(model_file), 1, None, 3):
        np.savez(tmp_path / "short.npz", **arrays)
        with pytest.raises(InputError, match="damaged"):
            Segmenter.load(tmp_path / "short.npz")


@pytest.mark.parametrize("kind", ["default", "csurka2008-mask-level", "refit_proposals", "dinov2"])
def test_so_is_any_that_predictions_read_in_a_format_that_lists_no_shapes(kind, monkeypatch):
    path, accepted = FORMAT_1 / f"{kind}.model", set()
    description, _ = read_model(str(path))
    for name, arrays in itertools.islice(shortened(path), 1, None):  # the first is the header
        monkeypatch.setattr(model, "read_model", lambda _, arrays=arrays: (description, arrays))
        try:
            Segmenter.load(path)
            accepted.add(name)
        except InputError as error:
            assert "damaged" in str(error)
    assert accepted <= {"images", "validation", "confusion", "crf.history", "crf.stopped", "scorer.backbone"}


@pytest.mark.parametrize(
    ("versions", "message"),
    [({"features": 0}, "Train it again"), ({"crf": 99}, "Upgrade"), ({"new": 1}, "Upgrade")],
)
def test_a_model_of_algorithms_that_this_release_lacks_is_refused(model_file, tmp_path, versions, message):
    def change(arrays):
        header = json.loads(arrays["header"].tobytes())
        header["versions"] |= versions
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)

    with pytest.raises(InputError, match=message):
        Segmenter.load(rewrite(model_file, tmp_path / "other.npz", change))
