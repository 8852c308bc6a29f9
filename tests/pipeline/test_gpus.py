"""With stand-in devices: "cpu:0" and "cpu:1" are names that PyTorch takes for the CPU."""

from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from distributed import Client, get_worker

from pottics_dask import Segmenter, open_dataset
from pottics_dask.features import checkpoints, devices
from pottics_dask.features.backbone import BackboneSettings, BackboneTokens

pytestmark = pytest.mark.slow


@pytest.fixture
def backbone(tmp_path):
    import transformers

    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=4, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "backbone")
    return str(tmp_path / "backbone")


@pytest.fixture
def passes(monkeypatch):
    """The worker and the size of each batch, by device. The devices have memory for three images."""
    import torch

    seen, run = defaultdict(list), BackboneTokens._run

    def limited(self, checkpoint, batch, device):
        if device != "cpu" and len(batch) > 3:
            raise torch.OutOfMemoryError
        seen[device].append((get_worker().address, len(batch)))
        return run(self, checkpoint, batch, device)

    monkeypatch.setattr(BackboneTokens, "_run", limited)
    monkeypatch.setattr(devices, "visible", lambda: {"first": "cpu:0", "second": "cpu:1"})
    monkeypatch.setattr(devices, "default", lambda: "cpu")
    monkeypatch.setattr("pottics_dask.pipeline.gpus._BATCH", 4)
    return seen


def test_one_worker_has_each_device_and_the_others_find_its_tokens(scenes, quick, backbone, passes, tmp_path):
    options = {"n_workers": 3, "threads_per_worker": 1, "host": "127.0.0.1", "protocol": "tcp"}
    with Client(processes=False, dashboard_address="127.0.0.1:0", **options) as client:
        segmenter = Segmenter(store=tmp_path / "store", features="dinov2", backbone=backbone, **quick)
        segmenter.fit(scenes, client=client)
        assert passes.keys() == {"cpu:0", "cpu:1"}
        first, second = ({worker for worker, _ in own} for own in passes.values())
        assert len(first) == len(second) == 1 and first != second
        assert sum(size for own in passes.values() for _, size in own) == len(open_dataset(scenes, "train"))
        tests, write = open_dataset(scenes, "test"), partial(segmenter.write_masks, out=tmp_path / "out")
        for index, work in enumerate((segmenter.evaluate, segmenter.predict, write)):
            passes.clear()
            segmenter.store = tmp_path / f"store {index}"
            work(tests, client=client)
            assert [size for _, size in passes.pop("cpu:0")] == [2, 2] and not passes
        segmenter.evaluate(tests, client=client)
        assert not passes


def test_an_image_that_fits_no_device_runs_on_the_cpu(caplog):
    import torch

    def run(batch, device):
        if device != "cpu" and "large" in batch:
            raise torch.OutOfMemoryError
        return [(name, device) for name in batch]

    found = devices.within_memory(run, ["a", "b", "large", "c"], "cuda:0")
    assert found == [("a", "cuda:0"), ("b", "cuda:0"), ("large", "cpu"), ("c", "cuda:0")]
    assert "too little free memory" in caplog.text


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_batch_gives_each_images_own_tokens_of_two_layers(backbone, monkeypatch, bfloat16):
    import torch

    monkeypatch.setattr(devices, "has_bfloat16", lambda device: bfloat16)
    monkeypatch.setattr(devices, "_QUERIES", 20)
    features, network = (
        BackboneTokens._inspect(BackboneSettings(backbone, 64, 6)),
        checkpoints.load(backbone).network,
    )
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(height, 112, 3), dtype=np.uint8) for height in (112, 112, 56)]
    for image, tokens in zip(images, features.tokens(images, "cpu"), strict=True):
        with torch.inference_mode():
            found = network(torch.tensor(features._pixels(image, 14))[None], output_hidden_states=True)
            expected = torch.cat([network.layernorm(found.hidden_states[at][0, 1:]) for at in (3, 4)], 1)
        assert tokens.values.shape == (len(image) // 14, 8, 32)
        assert np.allclose(tokens.values.reshape(-1, 32), expected, atol=0.1 if bfloat16 else 0.003)
    assert features.precision == ("bfloat16" if bfloat16 else None)
