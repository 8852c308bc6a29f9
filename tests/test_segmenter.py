import dask.array
import dask.bag
import fsspec
import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.utils.validation import check_is_fitted

from pottics_dask import InputError, Segmenter, open_dataset
from pottics_dask.pipeline import working_image as photo


@pytest.mark.parametrize("mode", ["P", "CMYK", "L", "RGBA"])
def test_a_pillow_image_is_read_as_its_file_is(mode, scenes, model_file, tmp_path):
    Image.open(scenes / "images/test/test_000.png").convert(mode).save(tmp_path / "photo.tif")
    segmenter = Segmenter.load(model_file)
    assert np.array_equal(
        segmenter.predict(Image.open(tmp_path / "photo.tif")), segmenter.predict(tmp_path / "photo.tif")
    )


def test_files_in_memory_are_never_left_to_workers(scenes, model_file, tmp_path):
    out = f"memory://{tmp_path.name}"
    with pytest.raises(InputError, match="memory://"):
        Segmenter.load(model_file, store=tmp_path, workers=2).write_masks(scenes, out)
    Segmenter.load(model_file, store=tmp_path).write_masks(scenes, out, extras="areas")
    assert len(fsspec.filesystem("memory").find(out)) == 21  # with the ledger, two tables and their stamps


def test_a_clone_has_the_settings_but_is_untrained(model_file):
    copy = clone(Segmenter.load(model_file).set_params(topics=9))
    assert (copy.topics, copy.words) == (9, 4)
    with pytest.raises(InputError, match="not trained"):
        copy.predict(np.zeros((4, 4, 3), np.uint8))


def test_the_papers_preset_learns_from_few_images(scenes, quick, tmp_path):
    segmenter = Segmenter.preset("pottics2012", store=tmp_path, workers=0, one_topic=False, **quick).fit(
        scenes
    )
    result = segmenter.evaluate(scenes, methods=["pottics", "rp"])
    assert result["pottics"].mean_iou > max(0.63, result["rp"].mean_iou - 0.03)


@pytest.fixture(scope="module")
def arrays(scenes):
    """The training images and masks."""
    return [
        [np.array(Image.open(p)) for p in sorted(scenes.glob(f"{k}/train/*"))] for k in ("images", "masks")
    ]


def test_it_follows_scikit_learns_conventions(model_file):
    with pytest.raises(NotFittedError):
        check_is_fitted(Segmenter())
    with pytest.raises(NotFittedError):
        Segmenter().score([], [])
    with pytest.raises(ValueError, match="'topix'"):
        Segmenter().set_params(topix=3)
    check_is_fitted(Segmenter.load(model_file))
    assert not hasattr(Segmenter(), "classes_")
    assert (
        repr(Segmenter(topics=3, store="s3://me:secret@bucket")) == "Segmenter(topics=3, store='s3://bucket')"
    )


def test_a_grid_search_redoes_only_what_its_settings_change(arrays, quick, tmp_path, monkeypatch):
    proposed, propose = [], photo.propose
    monkeypatch.setattr(
        photo, "propose", lambda *given, **named: proposed.append(1) or propose(*given, **named)
    )
    images, masks = (part[:8] for part in arrays)
    segmenter = Segmenter(store=tmp_path, workers=0, **quick)
    search = GridSearchCV(segmenter, {"topics": [2, 4]}, cv=2, refit=False, error_score="raise").fit(
        images, masks
    )
    assert len(proposed) == len(images)
    assert len(list(tmp_path.glob("*/vocabulary/*/*"))) == 2  # one for each fold
    alone = segmenter.set_params(topics=4).fit(images[4:], masks[4:]).evaluate(images[:4], masks[:4])
    assert search.cv_results_["split0_test_score"][1] == alone["pottics"].mean_iou > 0.2


def test_scikit_learns_folds_of_a_dataset_keep_its_classes_and_are_used_whole(scenes):
    dataset = open_dataset(scenes, ignore="cat")
    _, fold = train_test_split(dataset, test_size=14, shuffle=False)
    assert (fold.table, fold.ignore) == (dataset.table, ("cat",))
    assert list(fold.training()) == list(fold.testing()) == list(dataset)[2:]


@pytest.mark.parametrize("call", ["predict", "predict_proba"])
def test_batches_give_what_single_images_do(call, arrays, scenes, model_file, tmp_path):
    predict, images = getattr(Segmenter.load(model_file, store=tmp_path), call), arrays[0][:3]
    expected = np.stack([predict(image) for image in images])
    assert np.array_equal(predict(images[0].tolist()), expected[0])
    stack = predict(dask.array.from_array(np.stack(images), chunks=(2, 40, 50, 1)))
    assert (stack.shape, stack.dtype, stack.chunks[0]) == (expected.shape, expected.dtype, (2, 1))
    lazy = dask.compute(stack, predict(dask.bag.from_sequence(images)), scheduler="sync")
    dataset = open_dataset(scenes, split="train")[:3]
    for batch in (
        *lazy,
        predict(images),
        predict(np.stack(images)),
        predict(dataset),
        predict(list(dataset)),
    ):
        assert np.array_equal(batch, expected)


def test_a_bag_reads_nothing_until_it_is_computed(model_file):
    bag = Segmenter.load(model_file).predict(dask.bag.from_sequence(["missing.png"]))
    with pytest.raises(InputError, match=r"missing\.png"):
        bag.compute(scheduler="sync")


def test_an_explanation_agrees_with_the_predictions(arrays, model_file):
    segmenter, image = Segmenter.load(model_file), arrays[0][0]
    it = segmenter.explain(image)
    assert np.array_equal(segmenter.classes_[it.labels], segmenter.predict(image))
    assert np.array_equal(segmenter.classes_[it.unary_labels], segmenter.predict(image, method="uo"))
    assert it.segments.shape == (len(it.scores), *image.shape[:2]) == (len(it.topics), *it.regions.shape)
    assert (np.diff(it.scores) <= 0).all()
    assert sum(it.changes().values()) == pytest.approx(it.changed.mean())
    # A segment's topic favours what the segment was found to be.
    commonest = [it.names[np.bincount(it.labels[segment]).argmax()] for segment in it.segments]
    assert (
        np.mean([name in it.favours[topic] for name, topic in zip(commonest, it.topics, strict=True)]) > 0.5
    )
