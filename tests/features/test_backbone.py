import sys

import numpy as np
import pytest

from pottics_dask import InputError, Segmenter, open_dataset
from pottics_dask.cli import main
from pottics_dask.features import backbone
from pottics_dask.features.descriptors import grid


def test_without_the_extra_the_option_says_how_to_install_it(scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    options = f"--features dinov2 --backbone never/loaded --workers 0 --store {tmp_path}/store"
    assert main(f"train {scenes} --model {tmp_path}/model {options}".split()) == 2
    assert 'pip install ".[dinov2]"' in capsys.readouterr().err


def test_a_backbone_that_would_not_be_used_is_refused(scenes):
    with pytest.raises(InputError, match="--features dinov2"):
        Segmenter(backbone="facebook/dinov2-base").fit(scenes)


def test_tokens_are_interpolated_at_the_grid_points():
    rows, columns = np.indices((5, 8)) + 0.5
    tokens = backbone.Tokens(np.dstack([rows * 12, columns * 9]).astype(np.float16))  # their centres
    down, across = backbone.interpolate(tokens, (60, 72), 6).T.reshape(2, 10, 12)
    assert down[:, 3] == pytest.approx(grid(60, 6).clip(6, 54), abs=1e-3)
    assert across[3] == pytest.approx(grid(72, 6).clip(4.5, 67.5), abs=1e-3)


@pytest.mark.slow
def test_the_real_backbone_learns_from_few_photos(real_data, tmp_path):
    train, validation = (open_dataset(real_data / "msrc21", split) for split in ("train", "validation"))
    segmenter = Segmenter(
        features="dinov2", size=320, pixel_network="never", store=tmp_path, workers=2, verbose=False
    )
    result = segmenter.fit(train[::4]).evaluate(validation[::2], baselines=True)
    print(result)
    assert result["pottics"].pixel_accuracy > 0.88
    assert result["pottics"].pixel_accuracy > result["uo"].pixel_accuracy - 0.01


@pytest.mark.slow
def test_a_model_takes_its_weights_from_any_folder_and_no_others(scenes, quick, tmp_path):
    import transformers

    image = open_dataset(scenes, "test")[0].image
    segmenter = Segmenter(features="dinov2", store=tmp_path / "store", workers=0, **quick).fit(scenes)
    segmenter.save(tmp_path / "model")
    network = transformers.AutoModel.from_pretrained(segmenter.backbone)
    network.save_pretrained(tmp_path / "same")
    next(network.parameters()).data += 1
    network.save_pretrained(tmp_path / "other")
    transformers.BertConfig().save_pretrained(tmp_path / "text")
    same = Segmenter.load(tmp_path / "model", backbone=tmp_path / "same")
    assert np.array_equal(same.predict(image), segmenter.predict(image))
    for folder, cause in (
        ("other", "has other weights"),
        ("text", "is a bert model"),
        ("store", "Cannot load"),
    ):
        with pytest.raises(InputError, match=cause):
            Segmenter.load(tmp_path / "model", backbone=tmp_path / folder).predict(image)
