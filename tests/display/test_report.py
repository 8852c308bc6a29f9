import dataclasses
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from pottics_dask import Dataset, Evaluation, InputError, Scores, Segmenter, open_dataset
from pottics_dask.data import Encoding, Label
from pottics_dask.display import charts, pages
from pottics_dask.evaluation.gallery import Case, Cutout, Gallery, Topic
from pottics_dask.pipeline.evaluation import gallery

HOSTILE = ["<b>x</b>", '"><script>document.title="run"</script>', "$\\frac$ & 猫"]
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
HISTORY = [[1, 0.9, 0.5, 2], [1, 0.7, 0.1, 3], [2, 0.6, 0.01, 3]]  # round, objective, gap, constraints


def with_history(model, rows):
    crf = dataclasses.replace(model.learned.crf, history=np.array(rows))
    return dataclasses.replace(model, learned=dataclasses.replace(model.learned, crf=crf))


@pytest.fixture(scope="module")
def renamed(scenes, model_file, tmp_path_factory):
    """The model and its test images, with names that are markup."""
    segmenter = Segmenter.load(model_file, store=tmp_path_factory.mktemp("store"), workers=0, verbose=False)
    names = [*HOSTILE, *segmenter.class_names_[len(HOSTILE) :]]
    encoding = Encoding.of(Label(value, name=name) for value, name in enumerate(names))
    segmenter.model_ = dataclasses.replace(with_history(segmenter.model_, HISTORY), encoding=encoding)
    images, masks = (sorted(scenes.glob(f"{kind}/*/*"))[:8] for kind in ("images", "masks"))
    return segmenter, Dataset.from_arrays(images, masks, class_names=names)


@pytest.fixture(scope="module")
def page():
    from playwright.sync_api import sync_playwright

    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert browser, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=browser, args=[*QUIET.split(), "--disable-sync"]
        ).new_page()


@pytest.mark.slow
def test_a_browser_shows_the_whole_report_from_one_file(renamed, page, tmp_path):
    segmenter, dataset = renamed
    result = segmenter.evaluate(dataset, report=tmp_path / "out.html")
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto((tmp_path / "out.html").as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert messages == []
    assert page.locator("b, script").count() == 0
    assert page.locator(".classes tbody th").all_inner_texts()[:3] == HOSTILE
    assert page.locator(".matrix thead th").all_inner_texts()[1:4] == HOSTILE
    assert "<b>x</b>" in page.locator(".tag").all_inner_texts()
    assert "<b>x</b>" in page.locator(".legend > span").all_inner_texts()
    assert "trained on 4 of these" in page.locator(".warning").inner_text()

    assert list(result.methods) == ["pottics", "uo", "rp", "rp-bias"]
    shown = page.locator(".summary td:last-child").all_inner_texts()
    assert shown == [f"{100 * scores.mean_iou:.1f}" for scores in result.methods.values()]
    bars = page.locator(".classes td:nth-child(4) .bar").evaluate_all(
        "bars => bars.map(bar => bar.firstChild.offsetWidth / bar.offsetWidth)"
    )
    assert bars == pytest.approx(np.nan_to_num(result["pottics"].ious), abs=0.01)
    assert page.locator(".case").count() == 8
    assert page.locator(".topic").count() == segmenter.topics
    assert page.locator(".cutouts img").count() >= segmenter.topics
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("polyline").last.evaluate("line => line.points.length") == len(HISTORY)
    assert page.locator("circle").last.is_visible()

    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text_in_every_view(renamed, tmp_path):
    segmenter, dataset = renamed
    image = next(s.image for s in dataset if (segmenter.predict(s) == 0).mean() > 0.1)
    result = segmenter.evaluate(dataset, report=tmp_path / "out.html")
    views = [
        it._repr_html_() for it in (segmenter, result, segmenter.predict(image), segmenter.explain(image))
    ]
    for html in (*views, dataset._repr_html_(), (tmp_path / "out.html").read_text("utf-8")):
        assert "&lt;b&gt;x&lt;/b&gt;" in html
        assert "<b>" not in html
        assert "<script" not in html


def test_the_worst_image_is_the_one_with_wrong_labels(scenes, model_file, tmp_path):
    images = sorted(scenes.glob("images/test/*"))
    masks = [np.array(Image.open(path)) for path in sorted(scenes.glob("masks/test/*"))]
    masks[2], masks[3] = (masks[2] + 1) % 7, np.full_like(masks[3], 255)
    dataset = Dataset.from_arrays(images, masks, names=["a", "b", "wrong", "void"], ignore=255)
    Segmenter.load(model_file, store=tmp_path).evaluate(dataset, report=tmp_path / "out.html")
    best, worst = (tmp_path / "out.html").read_text("utf-8").split("Worst images")
    assert ["<h3>a " in best, "<h3>b " in best, "<h3>wrong " in worst] == [True] * 3
    assert "<h3>void " not in best + worst


def test_a_model_without_a_crf_has_a_report_and_an_explanation(scenes, quick, tmp_path):
    segmenter = Segmenter(method="meanshift", unknown=0.9, store=tmp_path, workers=0, folds=1, **quick)
    dataset = open_dataset(scenes)
    segmenter.fit(dataset.training()[:4]).evaluate(dataset, report=tmp_path / "out.html")
    html = (tmp_path / "out.html").read_text("utf-8")
    assert ["(other or unknown)" in html, "Best images" in html, "Topics" in html] == [True, True, False]
    assert "What voting changed" in segmenter.explain(dataset[0])._repr_html_()
    assert "unknown" in segmenter.predict(dataset[0])._repr_html_()
    assert "Classes:" in segmenter._repr_html_()


def test_a_report_never_replaces_an_input(scenes, model_file, tmp_path):
    with pytest.raises(InputError, match="is an input"):
        Segmenter.load(model_file, store=tmp_path).evaluate(scenes, report=scenes / "classes.csv")


def test_the_largest_report_is_under_10_mb(model_file):
    """Pictures of noise, as many as a report takes, for 5,000 images, 1,000 classes and 1,000 topics."""
    rng = np.random.default_rng(0)
    names = tuple(f"{k} {'<' * 500}" for k in range(1000))
    images = [f"{k} {'long' * 100}" for k in range(5000)]
    scores = Scores(names, rng.integers(1, 99, (1000, 1001)) + 10_000 * np.eye(1000, 1001, dtype=int))
    result = Evaluation(
        dict.fromkeys(["pottics", "uo", "rp", "rp-bias"], scores),
        Encoding.of(Label(k, name=name) for k, name in enumerate(names)),
        {},
        {"pottics": dict.fromkeys(images, 0.5)},
        dict.fromkeys(images, np.ones(1)),
        trained_on=tuple(images),
        skipped=tuple(images),
    )
    noise, side = rng.integers(256, size=(320, 320, 3), dtype=np.uint8), gallery._CUTOUT_SIDE
    cases = (Case(images[0], noise, *rng.integers(3, size=(2, 320, 320))),) * gallery._CASES
    cutout = Cutout(images[0], noise[:side, :side], np.ones((side, side), bool))
    covers = dict.fromkeys(names[:3], 0.3)
    topics = tuple(Topic(k, names[:3], 9, covers, (cutout,) * (k < gallery._CUTOUTS)) for k in range(1000))
    model = Segmenter.load(model_file).model_
    html = pages.render("report", it=result, gallery=Gallery(cases, cases, topics, 200), model=model)
    assert 2e6 < len(html.encode()) < 10e6


def test_a_confusion_matrix_of_many_classes_keeps_the_commonest():
    confusion = np.diag(np.arange(100)) + np.eye(100, k=-50, dtype=int)
    matrix = charts.confusion_matrix(tuple(map(str, range(100))), confusion)
    assert (matrix.rows[0], matrix.rows[-1], matrix.omitted) == ("60", "99", 60)
    assert matrix.shares.sum(1) == pytest.approx(1)
    assert matrix.shares[-1, -2:] == pytest.approx([0.99, 0.01])


def test_a_class_that_is_in_no_label_is_explained():
    def html(confusion):
        scores = Scores(("a", "b"), np.array(confusion))
        encoding = Encoding.of([Label(0, name="a"), Label(1, name="b")])
        return Evaluation({"uo": scores}, encoding, {}, {"uo": {"image": 0.5}}, {})._repr_html_()

    assert "in no label" in html([[1, 1, 0], [0, 0, 0]])
    assert "in no label" not in html([[1, 1, 0], [0, 1, 0]])


def test_one_cutting_plane_gives_numbers_and_no_chart(model_file):
    segmenter = Segmenter.load(model_file)
    segmenter.model_ = with_history(segmenter.model_, HISTORY[:1])
    html = segmenter._repr_html_()
    assert ["objective was 0.9," in html, "gap of 0.5 " in html, "<svg" in html] == [True, True, False]


def test_a_flat_curve_is_finite():
    curve = charts.training_curve(np.array([[1, 0.0, 0.0, 1]] * 2))
    assert np.isfinite(curve.objective + curve.bound).all()


def test_close_levels_of_a_curve_are_told_apart():
    curve = charts.training_curve(np.array([[1, 0.11577, 0.00014, 1], [1, 0.11576, 0.0001, 2]]))
    assert [text for _, text in curve.down] == ["0.1156", "0.11565", "0.1157", "0.11575", "0.1158"]
