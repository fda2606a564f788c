import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tf_freqrobust as fr
from tf_freqrobust.assessment import cost, measures

pytestmark = pytest.mark.once


@pytest.fixture
def evaluate(freqrobust, colours):
    def run(*arguments, status=0):
        usual = [f"--model={colours / 'model.keras'}", f"--data={colours / 'data.npz'}"]
        usual += ["--output_dir=out", "--measures=adversarial", "--attack=fgsm"]
        return freqrobust("evaluate", *usual, *arguments, status=status)

    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_robust_accuracy_is_the_closed_form_and_the_command_repeats_it(freqrobust, colours):
    Path("my flags").write_text("# The threat.\n--epsilon=10.25/255\n")
    files = [f"--model={colours / 'model.keras'}", f"--data={colours / 'data.npz'}"]
    freqrobust(
        "evaluate", *files, "--flagfile=my flags", "--measures=adversarial", "--output_dir=a"
    )
    result = fr.results.load("a")["adversarial"]
    np.testing.assert_array_equal(result.robust, np.load(colours / "leads.npy") > 20.5)
    assert "Triage" in result.setting and result.heading == "Robust accuracy"
    assert "--epsilon=10.25/255" in Path("a/report.html").read_text("utf-8")

    Path("my flags").unlink()
    freqrobust(*shlex.split(result.provenance["command"])[1:], "--output_dir=b")
    np.testing.assert_array_equal(fr.results.load("b")["adversarial"].robust, result.robust)


def test_a_subset_and_a_restriction_are_named(evaluate):
    out = evaluate("--samples=20", "--gradient_band=0-15").out
    assert "20 at random" in out and "a random subset of 20 of 90 images" in out
    assert "restricted" in out and "Robust accuracy" not in out


def test_corruptions_and_unknown_classes(evaluate, colours):
    evaluate(
        "--measures=corruptions,ood", f"--ood_data={colours / 'grey.npz'}", "--samples=ood=all,6"
    )
    results = fr.results.load("out")
    assert results.keys() == {"corruptions", "ood"}
    assert (results["corruptions"].values.shape, results["corruptions"].count) == ((15, 5), 6)
    assert (results["ood"].count, results["ood"].values[0, 0]) == (90, 1.0)


def test_published_corruptions_are_read(evaluate, colours):
    with np.load(colours / "data.npz") as data:
        images, labels = data["images"][:6], data["labels"][:6]
    Path("c").mkdir()
    np.save("c/labels.npy", np.tile(labels, 5))
    for name in fr.corruptions.NAMES:
        np.save(f"c/{name}.npy", np.concatenate([images] * 4 + [np.roll(images, 1, axis=-1)]))
    evaluate("--measures=corruptions", "--corrupted_data=c")
    result = fr.results.load("out")["corruptions"]
    assert result.provenance["origin"] == "published"
    np.testing.assert_array_equal(result.values, [[0, 0, 0, 0, 1]] * 15)

    np.save("c/fog.npy", np.concatenate([images] * 5))
    flags = ["--measures=corruptions", "--corrupted_data=c"]
    assert "--corrupted_data's hash was" in evaluate(*flags, status=1).err
    Path("c/fog.npy").unlink()
    message = evaluate(*flags, "--output_dir=new", status=1).err
    assert "no fog.npy" in message and "severities" not in message and not Path("new").exists()


def test_chance_stops_it_and_the_mended_command_may_use_the_same_folder(evaluate, colours):
    on_bytes = f"--model={colours / 'bytes.keras'}"
    assert "Add --value_range=0,255" in evaluate(on_bytes, "--measures=occlusion", status=1).err
    message = evaluate(on_bytes, "--value_range=0,1", "--measures=occlusion", status=1).err
    assert "chance" in message and "--value_range" in message and "--allow_chance" in message
    assert not Path("out").exists()
    evaluate(on_bytes, "--value_range=0,255", "--epsilon=10.25/255")
    robust = fr.results.load("out")["adversarial"].robust
    np.testing.assert_array_equal(robust, np.load(colours / "leads.npy") > 20.5)


def test_chance_can_be_allowed(evaluate, colours):
    evaluate(f"--data={colours / 'rotated.npz'}", "--allow_chance")
    assert fr.results.load("out")["adversarial"].clean_accuracy == 0


def test_finished_measures_are_kept_and_other_runs_are_refused(evaluate, colours, monkeypatch):
    shutil.copy(colours / "model.keras", "mine.keras")
    shutil.copy(colours / "data.npz", "mine.npz")
    same = ["--model=mine.keras", "--data=mine.npz", "--measures=adversarial,occlusion"]

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(fr.analysis, "occlusion", interrupt)
        assert "resume" in evaluate(*same, status=130).err
    before = contents("out")

    assert "--epsilon was unset and is now 0.1" in evaluate(*same, "--epsilon=0.1", status=1).err
    for mine, other in [("mine.keras", "bytes.keras"), ("mine.npz", "rotated.npz")]:
        Path(mine).rename("aside")
        shutil.copy(colours / other, mine)
        assert "hash was" in evaluate(*same, "--allow_chance", status=1).err
        Path("aside").replace(mine)
    assert contents("out") == before

    out = evaluate(*same, "--batch_size=7").out
    assert "Already done: adversarial" in out and "Measuring adversarial" not in out
    assert fr.results.load("out").keys() == {"adversarial", "occlusion"}


@pytest.mark.parametrize("name", ["report.html", "results/mine.npz", "freqrobust.json"])
def test_a_users_file_is_never_overwritten(evaluate, name):
    Path("out/results").mkdir(parents=True)
    Path("out", name).write_text("mine")
    assert name in evaluate(status=1).err
    assert contents("out") == {Path("out", name): b"mine"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model=absent.keras", "does not exist"),
        ("--data=./absent", "does not exist"),
        ("--data=sample", "10 classes"),
        ("--epsilon=8", "8/255"),
        ("--band=60-70", "0 to 63"),
        ("--bands=0-15;x", "0 to 63"),
        ("--measures=ood", "needs --ood_data"),
        ("--ood_data=sample", "Add it to --measures"),
        ("--samples=bands=5", "not among --measures"),
        ("--effort=2", "not a setting of --attack=fgsm"),
        ("--mean=128", "value_range"),
        ("--strategy=multi_worker", "not available"),
        ("--mix_lambda=0.3 --unequal=low", "Give only one"),
        ("--measures=grad_cam", "feature map"),
    ],
)
def test_wrong_input_ends_in_a_message(evaluate, flag, message):
    assert message in evaluate(*flag.split(), status=1).err


def test_a_folder_and_its_broken_file(evaluate, colours):
    with np.load(colours / "data.npz") as data:
        for index, (image, label) in enumerate(
            zip(data["images"][:9], data["labels"], strict=False)
        ):
            folder = Path("photos", ["red", "green", "blue"][label])
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).resize((20 + index, 30)).save(folder / f"{index}.png")
    Path("photos/red/cut.jpg").write_bytes(b"\xff\xd8")
    Path("names.txt").write_text("red\ngreen\nblue\n")
    flags = ["--data=photos", "--class_names=names.txt"]
    assert "cut.jpg" in evaluate(*flags, status=1).err
    assert "cut.jpg" in evaluate(*flags, "--skip_broken").out
    result = fr.results.load("out")["adversarial"]
    assert (result.count, result.clean_accuracy) == (9, 1.0)


def test_by_default_a_dear_model_gets_fewer_measures_and_says_so(freqrobust, colours, monkeypatch):
    monkeypatch.setattr(cost, "estimate", lambda *_: cost.Cost(forward_pass=100.0, copy=0.0))
    files = [f"--model={colours / 'model.keras'}", f"--data={colours / 'data.npz'}"]
    out = freqrobust("evaluate", *files, "--attack=fgsm", "--output_dir=out").out
    assert "Not measured: bands: It is too slow for this model" in out
    (result,) = fr.results.load("out").values()
    assert result.count == measures.MEASURES["adversarial"].least
    assert "vulnerability: It is too slow" in Path("out/report.html").read_text("utf-8")


def test_one_class_for_every_image_stops_it_however_common_that_class(evaluate, colours):
    with np.load(colours / "data.npz") as data:
        rows = (data["labels"] == 0) | (np.arange(90) < 12)
        np.savez("skewed.npz", images=data["images"][rows], labels=data["labels"][rows])
    flags = [f"--model={colours / 'bytes.keras'}", "--data=skewed.npz"]
    assert "the same class" in evaluate(*flags, status=1).err
    assert "no better than guessing" in evaluate(*flags, "--allow_chance").out
    assert "no better than guessing" in Path("out/summary.csv").read_text()


def test_changed_unknown_images_and_modules_are_refused(evaluate):
    images = np.full((40, 16, 16, 3), 90, "uint8")
    np.savez("ood.npz", images=images)
    Path("my_layers_of_ood.py").write_text("A = 1")
    flags = ["--measures=ood", "--ood_data=ood.npz", "--import_module=my_layers_of_ood.py"]
    evaluate(*flags)
    images[1, 0, 0, 0] = 0
    np.savez("ood.npz", images=images)
    Path("my_layers_of_ood.py").write_text("A = 2")
    message = evaluate(*flags, status=1).err
    assert "--ood_data's hash was" in message and "--import_module's hash was" in message


def test_a_measure_that_does_not_apply_is_left_out_or_refused_early(evaluate, colours, monkeypatch):
    with np.load(colours / "data.npz") as data:
        np.savez("reds.npz", images=data["images"][:15:3], labels=data["labels"][:15:3])
    asked = evaluate("--data=reds.npz", "--measures=adversarial,amplitude_phase", status=1)
    assert "only one" in asked.err and not Path("out").exists()
    for name in measures.MEASURES.keys() - {"adversarial", "amplitude_phase"}:
        monkeypatch.setitem(measures.MEASURES, name, measures.Measure(lambda _: []))
    assert "Not measured: amplitude_phase" in evaluate("--data=reds.npz", "--measures=all").out


def test_finished_measures_are_published_before_a_failure(evaluate):
    evaluate("--measures=adversarial,grad_cam", status=1)
    assert "Robust accuracy" in Path("out/report.html").read_text("utf-8")


def test_a_mix_of_all_frequencies_has_no_share_in_band(evaluate):
    assert "in the band" not in evaluate("--mix_lambda=0.3").out
    assert fr.results.load("out")["adversarial"].in_band_energy is None
