import dataclasses
import json

import numpy as np
import pytest

from pottics_dask import InputError
from pottics_dask.features import checkpoints
from pottics_dask.features.backbone import BackboneSettings, BackboneTokens
from pottics_dask.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    """A tiny network with SwiGLU layers, whose tensors transformers 5 splits on loading."""
    import transformers

    settings = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "use_swiglu_ffn": True}
    transformers.Dinov2Model(transformers.Dinov2Config(**settings)).save_pretrained(tmp_path)
    return tmp_path


def features(folder):
    return BackboneTokens._inspect(BackboneSettings(str(folder), 64, 6))


@pytest.mark.parametrize(
    "stated",
    [
        {"image_mean": [0.1, 0.5, 0.9], "image_std": [0.5, 0.2, 0.1]},
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": [99, 99, 99], "image_std": [50, 50, 50]},
    ],
)
def test_pixels_are_normalised_as_the_checkpoints_own_processor_does(folder, stated):
    import transformers

    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    image = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    processor = transformers.BitImageProcessor.from_pretrained(folder, do_resize=False, do_center_crop=False)
    found, seen = dataclasses.replace(features(folder), precision=None), []
    checkpoints.load(str(folder)).network.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    found.describe(image, Store(None))
    assert np.allclose(seen[0][0], processor(image)["pixel_values"][0], atol=1e-4)


def test_a_checkpoint_that_would_leave_random_weights_is_refused(folder):
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    save_file({f"teacher.{name}": tensor.clone() for name, tensor in tensors.items()}, folder / "renamed")
    (folder / "renamed").replace(folder / "model.safetensors")
    with pytest.raises(InputError, match="usual names"):
        features(folder)


def test_the_digest_is_of_the_files_and_that_of_format_1_is_accepted_too(folder, image):
    from safetensors.torch import load_file

    found, loaded = features(folder), checkpoints.load(str(folder))
    assert found.digest == checkpoints._digest(load_file(folder / "model.safetensors").values())
    older = dataclasses.replace(found, digest=checkpoints._digest(loaded.network.state_dict().values()))
    assert np.array_equal(older.describe(image, Store(None)), found.describe(image, Store(None)))


def test_a_model_asks_the_hub_for_the_revision_that_it_was_trained_on(folder, image, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, revision, **_: asked.append(revision) or folder
    )
    found = features("lab/network")
    checkpoints._latest.clear()  # as in another process
    found.describe(image, Store(None))
    assert asked == [None, folder.name]
