import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from pottics_dask import Dataset, Segmenter
from pottics_dask.cli import main


@pytest.fixture
def pottics(deployment, capsys):
    """Run a command with no cluster, in the folder of `deployment`. Gives its status, output and errors."""
    return lambda command: (main([*command.split(), "--workers", "0"]), *capsys.readouterr())


def test_train_gives_the_model_that_python_gives_and_reports_as_it_goes(pottics):
    status, out, err = pottics("train scenes --model new --config quick.toml")
    assert status == 0
    assert Path("new").read_bytes() == Path("model").read_bytes()
    assert "cross-validated on 12 images" in out
    assert all(text in err for text in ("proposals: 12/12", "round 1: objective", "CRF stopped: converged"))


def test_evaluate_scores_the_masks_that_predict_writes(pottics):
    assert pottics("predict model scenes --split test --out out")[0] == 0
    status, out, _ = pottics("evaluate model scenes --baselines --json scores.json")
    pairs = [
        (np.array(Image.open(path)), np.array(Image.open(f"scenes/masks/test/{path.name}")))
        for path in Path("out").rglob("*.png")
    ]
    accuracy = np.mean([ours == theirs for ours, theirs in pairs])
    methods = json.loads(Path("scores.json").read_text())["methods"]
    assert (status, len(pairs), list(methods)) == (0, 4, ["pottics", "uo", "rp", "rp-bias"])
    assert methods["pottics"]["pixel_accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.8
    assert f"{100 * accuracy:.1f}" in next(line for line in out.splitlines() if line.startswith("pixel"))
    assert "trained on" not in out
    assert "trained on 12 of them" in pottics("evaluate model scenes --split train")[1]


@pytest.mark.parametrize("method", ["pottics", "uo", "rp", "rp-bias", "sp", "potts", "meanshift"])
def test_files_and_arrays_agree(pottics, method):
    image = "scenes/images/test/test_001.png"
    assert pottics(f"predict model {image} --out out --method {method} --probabilities")[0] == 0
    segmenter, mask = Segmenter.load("model"), np.array(Image.open("out/test_001.png"))
    assert (segmenter.predict(np.array(Image.open(image)), method=method) == mask).all()
    probabilities = segmenter.predict_proba(image, method=method)
    assert (segmenter.classes_[probabilities.argmax(2)] == mask).all()
    assert np.abs(np.load("out/probabilities/test_001.npz")["probabilities"] - probabilities).max() < 1e-3


def test_predict_redoes_only_what_is_stale(pottics):
    command = "predict model scenes/images/test --out out"
    assert "4 written, 0 up to date" in pottics(command)[1]
    assert "0 written, 4 up to date" in pottics(command)[1]
    shutil.copy("scenes/images/test/test_001.png", "scenes/images/test/test_000.png")
    Path("out/test_002.png").write_bytes(Path("out/test_002.png").read_bytes()[:-30])
    assert "2 written, 2 up to date" in pottics(command)[1]
    assert Path("out/test_000.png").read_bytes() == Path("out/test_001.png").read_bytes()
    assert "4 written" in pottics(f"{command} --method rp")[1]


def test_outputs_inside_the_input_folder_do_not_become_inputs(pottics):
    for expected in ("4 written, 0 up to date", "0 written, 4 up to date"):
        assert expected in pottics("predict model scenes/images/test --out scenes/images/test/out")[1]
    assert (
        "4 written" in pottics("predict model scenes/images/test --out scenes/images/test/out --method rp")[1]
    )


def test_predictions_that_became_a_datasets_masks_are_inputs(pottics):
    shutil.copytree("scenes/images/test", "new/images")
    assert pottics("predict model new/images --out new/masks")[0] == 0
    status, _, err = pottics("predict model new --out new/masks --method rp")
    assert status == 2
    assert "is an input" in err


def test_a_bad_image_fails_alone(pottics):
    Path("scenes/images/test/test_001.png").write_bytes(b"not an image")
    status, out, err = pottics("predict model scenes/images/test --out out")
    assert (status, len(list(Path("out").glob("*.png")))) == (1, 3)
    assert "test_001.png" in err
    assert "1 failed" in out


@pytest.mark.parametrize(
    "command",
    [
        "predict model scenes/images/test --out scenes/masks/test",
        "predict model scenes/images/test --out scenes/images/test --overwrite",
        "predict model scenes --out scenes/masks --overwrite",
        "train scenes --model scenes/classes.csv",
        "evaluate model scenes --json scenes/classes.csv",
        "evaluate model scenes --json model",
        "train scenes --model quick.toml --config quick.toml",
        "check scenes --sheet quick.toml --json quick.toml",
        "predict model scenes --out . --areas",
    ],
)
def test_the_users_files_are_never_overwritten(pottics, command):
    def contents():
        return {path: path.read_bytes() for path in [Path("model"), *Path().rglob("*.*")] if path.is_file()}

    Path("areas.csv").write_text("my,own\n")
    before = contents()
    status, _, err = pottics(command)
    assert (status, contents()) == (2, before)
    assert "overwritten" in err


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train nowhere --model new", "nowhere: no such folder"),
        ("train scenes --model scenes", "scenes: is a folder"),
        ("train scenes --model model/new", "not a writable folder"),
        ("train scenes --model new --split tset", "tset"),
        ("train scenes --model new --holdout 20", "between 0 and 1"),
        ("train scenes --model new --config none.toml", "none.toml"),
        ("train scenes --model nosuch://new", "nosuch://new"),
        ("train scenes --model zip://new::new.zip", "cannot be written"),
        ("predict none scenes --out out", "none: cannot read the model"),
        ("predict quick.toml scenes --out out", "quick.toml: not a model"),
        ("predict model scenes --out out --method 1t", "no method '1t'"),
        ("predict model scenes --out out --store model", "model: is not a folder"),
    ],
)
def test_a_mistake_gets_a_message(pottics, command, named):
    status, out, err = pottics(command)
    assert (status, out) == (2, "")
    assert named in err


def test_a_misspelt_setting_is_named(pottics):
    Path("typo.toml").write_bytes(b"\xef\xbb\xbftopcis = 3\r\n")
    assert (
        "no setting 'topcis'. Did you mean 'topics'?"
        in pottics("train scenes --model new --config typo.toml")[2]
    )


def test_bad_files_stop_training_before_any_work_unless_skipped(pottics):
    Path("scenes/images/train/train_003.png").write_bytes(b"")
    Image.new("L", (5, 5)).save("scenes/masks/train/train_007.png")
    status, _, err = pottics("train scenes --model new --config quick.toml")
    assert (status, Path("new").exists(), list(Path().rglob("*.zip"))) == (2, False, [])
    assert all(text in err for text in ("train_003.png", "train_007.png", "--skip-bad"))
    status, out, _ = pottics("train scenes --model new --config quick.toml --skip-bad")
    assert (status, Path("new").exists()) == (1, True)
    assert "on 10 images" in out


def test_propose_writes_ranked_masks_at_full_size(pottics):
    assert pottics("propose scenes/images/test/test_000.png --out out --size 48")[0] == 0
    masks, scores = np.load("out/test_000.npz").values()
    assert (masks.dtype, masks.shape) == (bool, (len(scores), 72, 96))
    assert 10 < len(scores) <= 100
    assert (np.diff(scores) <= 0).all()


def test_a_file_name_that_is_not_unicode_is_drawn_and_printed(pottics):
    for path in list(Path("scenes").glob("*/test/*.png")):
        path.rename(path.with_stem(path.stem + os.fsdecode(b"\xe9")))
    assert pottics("plot model scenes --out figures")[0] == 0
    next(Path("scenes/images/test").glob("test_000*")).write_bytes(b"no image")
    status, out, _ = pottics("check scenes")
    assert (status, "test_000\\udce9.png" in out) == (2, True)


def test_plot_draws_the_papers_figures(pottics):
    for _ in range(2):
        assert pottics("plot model scenes --out figures")[0] == 0
    drawn = {path.stem: np.array(Image.open(path).convert("L")).std() for path in Path("figures").iterdir()}
    assert sorted(drawn) == ["gains", "losses", "proposals", "topic", "weights"]
    assert min(drawn.values()) > 20


def test_plot_takes_images_that_predict_cuts_into_frames(with_network, mosaic, tmp_path):
    segmenter = Segmenter(store=tmp_path, workers=0, verbose=False)
    segmenter.model_ = with_network(crf_weight=1)
    mask = segmenter.predict(mosaic, method="crf")
    assert len(segmenter.plot(Dataset.from_arrays([mosaic], [np.asarray(mask)]))) == 5


def test_check_gives_one_answer_on_threads_and_without(pottics, capsys):
    status, out, _ = pottics("check scenes")
    assert (main(["check", "scenes"]), capsys.readouterr().out) == (status, out)
    assert "16 usable" in out


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from pottics_dask.cli.arguments import parser; parser(); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("module", "unneeded"),
    [("segmenter", ["zarr", "tifffile", "scipy.spatial"]), ("pipeline.prediction.export", ["numba"])],
)
def test_commands_on_photos_import_only_what_they_need(module, unneeded):
    code = f"import sys, pottics_dask.{module}; print(sys.modules.keys() & {unneeded})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_corrected_prediction_is_kept_even_with_its_stamp(pottics):
    command = "predict model scenes/images/test/test_000.png --out out"
    pottics(command)
    mask, text = Image.open("out/test_000.png"), PngImagePlugin.PngInfo()
    text.add_text("pottics", mask.info["pottics"])
    mask.transpose(Image.Transpose.FLIP_TOP_BOTTOM).save("out/test_000.png", pnginfo=text)
    assert "edited since" in pottics(f"{command} --method rp")[2]
    assert "1 written" in pottics(f"{command} --method rp --overwrite")[1]


def test_areas_leave_out_unknown_regions(pottics):
    Path("unsure.toml").write_text(Path("quick.toml").read_text() + "unknown = 0.9")
    pottics("train scenes --model unsure --config unsure.toml")
    assert (
        pottics("predict unsure scenes/images/test/test_000.png --out out --areas --method meanshift")[0] == 0
    )
    labels = Segmenter.load("unsure").predict("scenes/images/test/test_000.png", method="meanshift")
    assert (labels == -1).any()
    areas = np.loadtxt("out/areas.csv", int, delimiter=",", skiprows=1, usecols=range(1, 8))
    assert areas.tolist() == np.bincount(labels[labels >= 0], minlength=7).tolist()
