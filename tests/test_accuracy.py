import pytest

from pottics_dask import Segmenter, open_dataset


@pytest.mark.slow
def test_msrc_accuracy_floor(real_data, tmp_path):
    train, validation = (open_dataset(real_data / "msrc21", split) for split in ("train", "validation"))
    segmenter = Segmenter(store=tmp_path, patches=60_000, pixel_network="never", verbose=False).fit(train)
    result = segmenter.evaluate(validation, baselines=True)
    print(result)
    assert segmenter.model_.learned.crf.auto_context
    assert result["pottics"].pixel_accuracy > 0.82
    assert result["pottics"].class_accuracy > 0.72
    assert result["pottics"].mean_iou > result["rp-bias"].mean_iou


@pytest.mark.slow
def test_vessel_accuracy_floor(real_data, tmp_path):
    images = open_dataset(real_data / "science/drive/train")
    segmenter = Segmenter(store=tmp_path, effort="quick", verbose=False).fit(images[:14])
    result = segmenter.evaluate(images[14:], baselines=True)
    print(result)
    assert segmenter.model_.parts == "the pixel network at scale 1, alone"
    assert result["pottics"].mean_iou > 0.78
    assert result["crf"].mean_iou < 0.65
