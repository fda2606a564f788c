from pathlib import Path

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
