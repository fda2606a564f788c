import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import tf_freqrobust as fr
from tests.reporting.runs import Page
from tf_freqrobust.reporting import advice
from tf_freqrobust.reporting.runs import as_runs

pytestmark = pytest.mark.once
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def photos(freqrobust, colours):
    """The colours as files in photos/train and photos/test. Returns each test file's lead."""
    with np.load(colours / "data.npz") as data:
        images, labels = data["images"], data["labels"]
    leads = {}
    for index, lead in enumerate(np.load(colours / "leads.npy")):
        name = f"{['=a', 'b <i>', 'c猫'][labels[index]]}/{index}.png"
        file = Path("photos", "test" if index < 60 else "train", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(file)
        leads[f"test/{name}"] = lead
    shutil.copy(colours / "model.keras", "model.keras")
    return leads


def read(folder):
    with Path(folder, "examples.csv").open(encoding="utf-8", newline="") as file:
        return json.loads(Path(folder, "summary.json").read_text()), list(csv.DictReader(file))


def commands(script):
    lines = (line.strip() for line in script.replace("\\\n", " ").splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("freqrobust ")]


def test_the_documented_job_gates_a_model_and_names_what_regressed(freqrobust, photos, tmp_path):
    job = re.search(r"```yaml\n(.*?)```", (DOCS / "ci.md").read_text("utf-8"), re.DOTALL)[1]
    gate, *comparison = commands(job)
    shutil.copy("model.keras", "released.keras")
    assert "The gate passed" in freqrobust(*gate).out
    shutil.rmtree("reports")

    # The first and the last class lose 40 grey levels of their lead over the second.
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    worse = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    worse.set_weights([np.eye(3), np.array([-40, 0, -40]) / 255])
    worse.save("model.keras")
    robust = {
        name: lead - (-40 if "/b " in name else 40) > 8 for name, lead in list(photos.items())[:60]
    }
    failed = freqrobust(*gate, "--fail_under=0.6", "--value_range=0,1", status=3)
    assert "is below 60%" in failed.err and "The gate failed" in Path(
        "reports/new/report.html"
    ).read_text("utf-8")
    for command in comparison:
        freqrobust(*command)

    summary, rows = read("reports/new")
    decided = {name for name, lead in photos.items() if lead not in (8, 48)}  # The others tie.
    assert all(
        row["robust"] == str(int(robust[row["file"]])) for row in rows if row["file"] in decided
    )
    assert summary["robust_accuracy"] == np.mean([int(row["robust"]) for row in rows])
    assert summary["clean_accuracy"] == np.mean([row["label"] == row["predicted"] for row in rows])
    (found,) = read("reports/comparison")[0]["comparisons"]
    lost = {name for name in robust if photos[name] > 8 and not robust[name]}
    assert set(found["under_attack"]["regressed"]) & decided == lost & decided
    for file in Path("reports").rglob("*.*"):
        assert str(tmp_path).encode() not in file.read_bytes(), file


def test_a_random_subset_keeps_its_names_and_they_stay_text(freqrobust, photos):
    flags = ["--model=model.keras", "--data=photos/test", "--epsilon=10.25/255", "--samples=20"]
    freqrobust("evaluate", *flags, "--measures=adversarial,galleries", "--output_dir=out")
    _, rows = read("out")
    assert len(rows) == 20 and any(row["file"].startswith("'=a/") for row in rows)
    for row in rows:
        assert (photos["test/" + row["file"].lstrip("'")] > 20.5) == int(row["robust"])
        assert (row["attacked_as"] == row["label"]) == int(row["robust"])
    results = fr.results.load("out")
    weakest = min(results["adversarial"].names, key=lambda name: photos[f"test/{name}"])
    shown = results["adversarial_gallery"].arrays["files"][0]
    assert photos[f"test/{shown}"] == photos[f"test/{weakest}"]
    page = Page(Path("out/report.html").read_text("utf-8"))
    assert shown in page.text and "i" not in page.tags
    assert "train --model=model.keras --data=photos/train --epsilon=10.25/255" in page.text


def test_the_gate_may_change_on_a_finished_run_and_rows_name_arrays(freqrobust, colours):
    flags = [f"--model={colours / 'model.keras'}", f"--data={colours / 'data.npz'}"]
    flags += ["--measures=adversarial", "--epsilon=10.25/255", "--samples=30", "--output_dir=out"]
    assert "such as 0.3" in freqrobust("evaluate", *flags, "--fail_under=30", status=1).err
    freqrobust("evaluate", *flags, "--fail_under=1", status=3)
    assert "Measuring" not in freqrobust("evaluate", *flags, "--fail_under=0.1").out
    summary, rows = read("out")
    assert summary["gate"]["passed"] and (summary["images"], summary["drawn_from"]) == (30, 90)
    leads = np.load(colours / "leads.npy")
    assert all((leads[int(row["file"])] > 20.5) == int(row["robust"]) for row in rows)
    for more in (["--band=0-15"], [f"--data={colours / 'rotated.npz'}", "--allow_chance"]):
        freqrobust("evaluate", *flags, *more, "--fail_under=0", "--output_dir=other", status=3)
        assert read("other")[0]["robust_accuracy"] is None
        shutil.rmtree("other")


def test_a_weak_attack_is_confirmed_by_triage_before_it_passes(colours, tmp_path):
    with np.load(colours / "data.npz") as data:
        images, labels = data["images"] / 255, data["labels"]
    model, threat = keras.models.load_model(colours / "model.keras"), fr.Threat("linf", 10.25 / 255)
    feeble = fr.attacks.FGSM(relative_step=0.01)
    with pytest.raises(fr.errors.GateFailed, match="is below 90%"):
        fr.assess(
            model,
            (images, labels),
            threat,
            "adversarial",
            "all",
            tmp_path,
            attack=feeble,
            fail_under=0.9,
        )
    assert fr.results.load(tmp_path)["adversarial"].robust_accuracy == 1
    assert read(tmp_path)[0]["robust_accuracy"] == np.mean(np.load(colours / "leads.npy") > 20.5)


def test_a_softmax_is_information_and_a_missing_gradient_a_warning(colours):
    with np.load(colours / "data.npz") as data:
        data = data["images"][:6], data["labels"][:6]
    threat = fr.Threat("linf", 0.01, value_range=(0, 255))
    result = fr.evaluate(keras.models.load_model(colours / "bytes.keras"), data, threat)
    assert "softmax" in result.information[0] and not result.warnings
    quick = fr.attacks.Square(queries=2)
    result = fr.evaluate(lambda images: np.asarray(images).mean(axis=(1, 2)), data, threat, quick)
    assert "black-box" in result.warnings[0]


def test_a_users_file_in_a_directory_of_0_1_is_not_overwritten(tmp_path):
    shutil.copytree(Path(__file__).with_name("stored_0_1") / "evaluated", tmp_path / "old")
    (tmp_path / "old/examples.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"examples\.csv could be overwritten"):
        fr.results.directory.RunDirectory(tmp_path / "old", "evaluate", (), writes=True)


@pytest.mark.slow
def test_the_advice_runs_when_pasted_into_a_shell_or_into_python(freqrobust, photos):
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    model.set_weights([50 * np.eye(3), np.zeros(3)])
    model.save("model.keras")
    flags = ["--model=model.keras", "--data=photos", "--epsilon=16/255", "--samples=30"]
    freqrobust("evaluate", *flags, "--measures=adversarial,corruptions", "--output_dir=my run")
    results = fr.results.load("my run")
    results["corruptions"] = results["corruptions"].replace(baseline=-1)  # So that APR is advised.
    shell = advice.next_steps(as_runs(results))
    assert len(shell) == 3
    for command in commands("\n".join(step.code for step in shell)):
        freqrobust(*command)
    assert read("my run/hardened/comparison")[0]["comparisons"][0]["images"] == 30

    in_python = {
        n: r.replace(provenance={**r.provenance, "command": None}) for n, r in results.items()
    }
    names = {"fr": fr, "keras": keras, "model": model, "data": fr.data.load("photos")}
    names["training_data"] = fr.data.load("photos", "train").arrays()
    for step in advice.next_steps(as_runs(in_python)):
        exec(step.code, names)
    assert Path("comparison.html").exists()
