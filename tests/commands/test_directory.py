"""The run directory: its lock, what it notices, and what release 0.1.0 left in it."""

import dataclasses
import json
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tf_freqrobust as fr
from tests.training import programs
from tf_freqrobust.assessment import cost
from tf_freqrobust.experiments import inputs, main, options
from tf_freqrobust.results.directory import locked
from tf_freqrobust.results.settings import Settings

pytestmark = pytest.mark.once

STORED = Path(__file__).with_name("stored_0_1")
EVALUATE = ["evaluate", "--model=colours.keras", "--epsilon=10.25/255", "--attack=fgsm"]
FEW = [*EVALUATE, "--data=few.npz", "--measures=adversarial,occlusion,amplitude_phase"]
NEW = [*EVALUATE, "--data=few.npz", "--measures=adversarial", "--output_dir=out"]


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def later_defaults(monkeypatch):
    """Makes this a later release, with other defaults for --resize and --seed."""

    def change():
        monkeypatch.setattr(inputs, "DEFAULT_RESIZE", "stretch")
        monkeypatch.setattr(options, "define_seed", lambda add: add.count("seed", "Seed.", 5))

    return change


@pytest.mark.parametrize(
    "command",
    [NEW[:-1], ["train", "--data=few.npz"], ["demo"], ["report", "evaluated"]],
    ids=lambda command: command[0],
)
def test_a_second_command_is_refused_before_the_first_has_written_anything(
    freqrobust, monkeypatch, command
):
    second = []

    def start_second(*_, **__):
        monkeypatch.setattr(fr.models, "load", None)
        thread = threading.Thread(
            target=lambda: second.append(main.main([*command, "--output_dir=out"]))
        )
        thread.start()
        thread.join()
        raise KeyboardInterrupt

    monkeypatch.setattr(fr.models, "load", start_second)
    assert "Another run is using out" in freqrobust(*NEW, status=130).err
    assert second == [1] and not Path("out").exists()


def test_the_lock_holds_against_other_processes_and_against_python(launch, tmp_path):
    refusals = []

    def from_python():
        for start in (
            lambda: programs.train(tmp_path / "out", programs.RECIPE),
            lambda: fr.assess(None, None, programs.RECIPE.threat, output_dir=tmp_path / "out"),
        ):
            with pytest.raises(fr.errors.DirectoryInUse) as refusal:
                start()
            refusals.append(refusal)

    with locked(tmp_path / "out"):
        process = launch("report", "evaluated", "--output_dir=out")
        assert "Another run is using" in process.communicate()[1] and process.returncode == 1
        thread = threading.Thread(target=from_python)
        thread.start()
        thread.join()
    assert len(refusals) == 2


def test_a_changed_image_of_the_same_size_is_noticed_in_a_large_folder(freqrobust):
    for index in range(1030):
        folder = Path("photos", str(index % 3))
        folder.mkdir(parents=True, exist_ok=True)
        colour = tuple(200 * np.eye(3, dtype=int)[index % 3])
        Image.new("RGB", (8, 8), colour).save(folder / f"{index:04}.bmp")
    command = [*NEW, "--data=photos", "--samples=10"]
    freqrobust(*command)
    digest = fr.data.load("photos").provenance["digest"]
    Image.new("RGB", (8, 8)).save("photos/0/0003.bmp")
    assert fr.data.load("photos").provenance["digest"] == digest  # The quick digest misses it.
    assert "--data's full hash was" in freqrobust(*command, status=1).err


def test_a_cut_result_is_named_and_a_deleted_one_is_measured_again(freqrobust):
    freqrobust(*NEW)
    file, expected = Path("out/results/adversarial.npz"), fr.results.load("out")
    file.write_bytes(file.read_bytes()[:300])
    message = freqrobust(*NEW, status=1).err
    assert str(file) in message and "Delete it" in message
    file.unlink()
    assert "Measuring adversarial" in freqrobust(*NEW).out
    assert str(fr.results.load("out")) == str(expected)


def test_a_run_resumes_with_its_own_defaults_but_never_with_a_flag_that_was_dropped(
    freqrobust, later_defaults, monkeypatch
):
    freqrobust(*NEW, "--band=0-15")
    expected = fr.results.load("out")["adversarial"]
    Path("out/results/adversarial.npz").unlink()
    later_defaults()
    monkeypatch.setattr(cost, "estimate", lambda *_: cost.Cost(100.0, 0.0))
    smaller = dataclasses.replace(fr.assessment.MEASURES["adversarial"], least=5)
    monkeypatch.setitem(fr.assessment.MEASURES, "adversarial", smaller)
    assert "--band was 0-15 and is now unset" in freqrobust(*NEW, status=1).err
    assert "--seed was 0 and is now 5" in freqrobust(*NEW, "--band=0-15", "--seed=5", status=1).err
    freqrobust(*NEW, "--band=0-15")
    assert fr.results.load("out")["adversarial"].provenance == expected.provenance


def test_a_zero_that_a_user_of_0_1_gave_is_not_taken_for_a_default():
    given = {"mix_lambda": 0.0, "weight_decay": 0.0, "keep_clean": False, "epochs": 3}
    defaults = {"seed": 0, "band": None, "nesterov": False, "milestones": [], "replays": 8}
    assert Settings(given | defaults, given=None).defaults(given | defaults) == defaults


def test_nothing_stored_by_0_1_holds_an_absolute_path():
    for file in (path for path in STORED.rglob("*.*") if path.suffix not in (".py", ".pyc")):
        contents = [file.read_bytes()]
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                contents = [archive.read(name) for name in archive.namelist()]
        texts = (text.replace(b"\0", b"") for text in contents)  # NumPy's text is UTF-32.
        assert not any(mark in text for text in texts for mark in (b"/tmp/", b"/home/", b"/root/"))


def test_an_evaluation_of_0_1_opens_and_measures_again_only_what_is_gone(
    freqrobust, later_defaults
):
    expected = fr.results.load("evaluated")
    assert expected["adversarial"].robust_accuracy == 22 / 30
    later_defaults()
    command = [*FEW, "--output_dir=evaluated"]
    refusal = freqrobust(*command, "--surrogate=colours.keras", status=1).err
    assert "--surrogate was unset" in refusal
    for _ in range(2):
        Path("evaluated/results/phase_templates.npz").unlink()
        assert "Already done: adversarial, occlusion." in freqrobust(*command).out
    again = fr.results.load("evaluated")["phase_templates"]
    np.testing.assert_array_equal(again.values, expected["phase_templates"].values)


def test_what_0_1_found_of_a_model_that_hides_its_gradient_is_measured_again(freqrobust):
    command = ["evaluate", "--model=bytes.keras", "--epsilon=10.25/255", "--attack=fgsm"]
    command += ["--data=few.npz", "--measures=adversarial", "--output_dir=overstated"]
    assert fr.results.load("overstated")["adversarial"].robust_accuracy == 1
    assert "measured again" in freqrobust(*command).out
    assert fr.results.load("overstated")["adversarial"].robust_accuracy <= 23 / 30
    assert "Already done: adversarial" in freqrobust(*command).out


def test_a_killed_evaluation_of_0_1_resumes(freqrobust, later_defaults):
    later_defaults()
    flags = ["--data=many.npz", "--measures=adversarial", "--samples=all"]
    out = freqrobust(*EVALUATE, *flags, "--output_dir=killed_evaluation").out
    assert "part of adversarial" in out
    expected = np.tile(fr.results.load("evaluated")["adversarial"].robust, 70)
    resumed = fr.results.load("killed_evaluation")["adversarial"]
    np.testing.assert_array_equal(resumed.robust, expected)


@pytest.mark.tensorflow
def test_a_killed_training_of_0_1_resumes(freqrobust, later_defaults):
    later_defaults()
    before = fr.results.load("killed_training")["history"].values
    assert fr.models.class_names("killed_training/model.keras")[1] == "Trouser"
    command = "train --data=sample --width=2 --method=free --replays=2 --epsilon=0.05 --epochs=2"
    command += " --batch_size=64 --validation_size=4500 --validation_steps=2 --samples=8"
    out = freqrobust(*command.split(), "--image_size=8", "--output_dir=killed_training").out
    assert "Resuming from epoch 1" in out and "--resize=crop" in out
    after = fr.results.load("killed_training")["history"].values
    np.testing.assert_array_equal(after[:1], before)
    assert after[1, 2] > before[0, 2]  # It learns on from the stored weights.
    assert json.loads(Path("killed_training/freqrobust.json").read_text())["settings"]["seed"] == 0


def test_a_model_of_0_1_still_knows_its_training_images(freqrobust):
    flags = ["--model=killed_training/model.keras", "--data=sample", "--split=train"]
    freqrobust("evaluate", *flags, "--measures=clean", "--allow_chance", "--output_dir=out")
    assert fr.results.load("out")["clean"].count == 4500
