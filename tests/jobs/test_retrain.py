import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pottics_dask import Segmenter, open_dataset
from pottics_dask.evaluation import Scores
from pottics_dask.jobs import retrain
from pottics_dask.jobs.retrain import shared_ious

pytestmark = pytest.mark.usefixtures("deployment")


@pytest.fixture(autouse=True)
def retraining(deployment, model_file):
    shutil.copytree(model_file.parent / "store", ".pottics")
    with Path("job.toml").open("a") as file:
        file.write('[retrain]\nlabels = "scenes"\nmin_held_out = 4\n')


def add(text):
    Path("job.toml").write_text(Path("job.toml").read_text() + text)


def test_a_better_model_is_served_next_and_the_previous_stays(job, quick, model_file):
    Segmenter(workers=0, **quick).fit(open_dataset("scenes", "train")[:2]).save("model")
    weak = Path("model").read_bytes()
    Path("model").chmod(0o600)
    job()
    summary = job("retrain")
    assert (summary["result"], summary["held_out"]) == ("promoted", 4)
    assert summary["mean_iou"]["candidate"] > summary["mean_iou"]["serving"]
    assert Path(summary["previous"]).read_bytes() == weak
    assert {Path(path).stat().st_mode & 0o777 for path in ("model", summary["previous"])} == {0o600}
    assert len(job()["done"]) == 4
    served = Segmenter.load("model")
    assert np.array_equal(Image.open("out/test_001.png"), served.predict("photos/test_001.png"))
    colours = [
        dict(zip(s.class_names_, s.model_.encoding.colours, strict=True))
        for s in (served, Segmenter.load(model_file))
    ]
    assert colours[0] == colours[1]  # also of the classes that the weak model lacked
    assert job("retrain")["result"] == "unchanged"


def test_a_worse_model_is_not_served(job, model_file):
    paths = sorted(Path("scenes/masks/train").iterdir())
    for path, data in zip(paths, [path.read_bytes() for path in paths[::-1]], strict=True):
        path.write_bytes(data)
    assert job("retrain", status=3)["result"] == "rejected"
    assert Path("model").read_bytes() == model_file.read_bytes()


def test_a_few_held_out_images_decide_nothing_even_with_copies(job, quick):
    Segmenter(workers=0, **quick).fit(open_dataset("scenes", "train")[:2]).save("model")
    weak = Path("model").read_bytes()
    Path("job.toml").write_text(Path("job.toml").read_text().replace("min_held_out = 4", ""))
    for kind in ("images", "masks"):
        shutil.copy(f"scenes/{kind}/test/test_000.png", f"scenes/{kind}/test/copy.png")
    summary = job("retrain", status=3)
    assert summary["mean_iou"]["candidate"] > summary["mean_iou"]["serving"]
    assert (summary["result"], summary["held_out"], summary["more_to_label"]) == ("undecided", 4, 1)
    assert Path("model").read_bytes() == weak


def test_a_class_is_lost_only_if_the_job_allows_it(job, monkeypatch):
    served = Segmenter.load("model")
    gone = served.classes_[served.class_names_.index("horse")]
    for path in Path("scenes/masks").rglob("*.png"):
        mask = Image.open(path).copy()
        mask.paste(int(served.classes_[0]), mask=Image.fromarray(np.array(mask) == gone))
        mask.save(path)
    monkeypatch.setattr(retrain, "shared_ious", lambda *_: ([], [0.9, 0.8]))  # so that only the class decides
    summary = job("retrain", status=3)
    assert (summary["result"], summary["lost_classes"]) == ("rejected", ["horse"])
    add("allow_lost_classes = true\n")
    assert job("retrain")["result"] == "promoted"


def test_images_that_the_serving_model_saw_never_judge(pottics):
    for kind in ("images", "masks"):
        shutil.move(f"scenes/{kind}/test", f"new-{kind}")
    add("holdout = 0.9\n")
    status, out, err = pottics("retrain job.toml")
    assert (status, json.loads(out)["result"], "Label about 5 more" in err) == (3, "undecided", True)
    for kind in ("images", "masks"):
        shutil.copytree(f"new-{kind}", f"scenes/{kind}/train", dirs_exist_ok=True)
        shutil.copy(f"scenes/{kind}/train/train_000.png", f"scenes/{kind}/train/copy.png")
    Path("job.toml").write_text(Path("job.toml").read_text().replace("0.9", "0.999"))
    assert json.loads(pottics("retrain job.toml")[1])["held_out"] in (3, 4)


def test_new_training_images_judge_a_model_that_saw_the_test_split(pottics, quick):
    seen = open_dataset("scenes", "train,test")[list(range(10))]  # the four test images, and six others
    Segmenter(workers=0, **quick).fit(seen).save("model")
    add("holdout = 0.999\n")
    summary = json.loads(pottics("retrain job.toml")[1])
    assert summary["held_out"] == 3  # of the six new images, the others keep every class in training


def test_the_first_model_needs_no_rival(job):
    Path("model").unlink()
    add("[retrain.settings]\n" + Path("quick.toml").read_text())
    summary = job("retrain")
    assert (summary["result"], summary["previous"], list(summary["mean_iou"])) == (
        "promoted",
        None,
        ["candidate"],
    )
    assert Segmenter.load("model").words == 4


def test_a_new_class_counts_neither_for_nor_against():
    serving = Scores(("a", "b", "new"), np.array([[8, 2, 0, 0], [0, 10, 0, 0], [50, 0, 0, 0]]))
    candidate = Scores(serving.names, np.array([[8, 0, 2, 0], [0, 5, 5, 0], [0, 0, 50, 0]]))
    assert candidate.mean_iou > serving.mean_iou
    classes, ious = shared_ious([candidate, serving], 2)
    assert (classes, ious) == (["a", "b"], pytest.approx([(0.8 + 0.5) / 2, (0.8 + 10 / 12) / 2]))
