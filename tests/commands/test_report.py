from pathlib import Path

import numpy as np
import pytest

import tf_freqrobust as fr

pytestmark = pytest.mark.once


def store(folder, robust):
    fr.results.AdversarialResult(labels=[0, 1], correct=[1, 1], robust=robust).save(folder)


def test_runs_are_compared_without_keras_and_can_be_compared_again(launch, freqrobust):
    store("a/run", [0, 0])
    store("b/run", [1, 0])
    out, err = launch(
        "report", "b/run", "a/run", "--output_dir=both", without=["keras"]
    ).communicate()
    assert not err
    assert [line.split() for line in out.splitlines()[2:4]] == [
        ["b/run", "100.0%", "50.0%"],
        ["a/run", "100.0%", "0.0%"],
    ]
    assert fr.results.load("both")["b_run.adversarial"].robust_accuracy == 0.5

    store("c", [1, 1])
    freqrobust("report", "both", "c", "--labels=old,<b>", "--output_dir=all")
    rows = Path("all/summary.csv").read_text().splitlines()[1:4]
    assert [row.split(",")[0] for row in rows] == ["old/b/run", "old/a/run", "<b>"]
    assert "&lt;b&gt;" in Path("all/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name each run"),
        ("a a", "Name each run"),
        ("a absent", "absent has none"),
        ("a --labels=x,y", "1 different names"),
        ("a --output_dir=a", "could be overwritten"),
        ("a --output_dir=a/results/adversarial.npz", "is a file"),
    ],
)
def test_wrong_input_ends_in_a_message(freqrobust, arguments, message):
    store("a", [1, 0])
    assert message in freqrobust("report", "--output_dir=out", *arguments.split(), status=1).err


def test_a_winner_is_named_only_on_the_same_data(freqrobust, tmp_path):
    images = np.arange(2 * 64, dtype="uint8").reshape(2, 8, 8, 1)
    np.savez("d.npz", x_train=images, y_train=[0, 1], x_test=images + 1, y_test=[0, 1])
    sources = {
        "test": fr.data.load("d.npz"),
        "respelled": fr.data.load(tmp_path / "d.npz", image_size=8),
        "train": fr.data.load("d.npz", "train"),
        "resized": fr.data.load("d.npz", image_size=4),
    }
    for name, source in sources.items():
        verdicts = {"labels": [0] * 50, "correct": [1] * 50, "robust": [name == "test"] * 50}
        fr.results.AdversarialResult(**verdicts, provenance={"data": source.provenance}).save(name)
    for other in ("respelled", "train", "resized"):
        out = freqrobust("report", "test", other, f"--output_dir=with_{other}").out
        page = Path(f"with_{other}/report.html").read_text("utf-8")
        assert ("test has the highest" in page) == (other == "respelled")
        assert ("test: d.npz (test split)" in out) == (other != "respelled")
