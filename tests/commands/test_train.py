import json
import shlex
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import tf_freqrobust as fr
from tf_freqrobust.experiments import setups
from tf_freqrobust.training import exposure

pytestmark = pytest.mark.once


@pytest.fixture
def train(freqrobust, colours):
    def run(*arguments, status=0):
        usual = [f"--data={colours / 'data.npz'}", "--output_dir=out", "--epochs=1", "--width=2"]
        usual += ["--batch_size=16", "--validation_steps=2"]
        return freqrobust("train", *usual, *arguments, status=status)

    return run


def test_a_restricted_training_is_measured_without_its_restriction(train, freqrobust):
    flags = ["--method=free", "--replays=2", "--mix_lambda=0.3", "--band=0-47"]
    out = train(*flags).out
    names = {path.name for path in Path("out").iterdir()}
    assert {"model.keras", "last.keras", "checkpoints", "history.csv", "report.html"} <= names
    results = fr.results.load("out")
    assert results["history"].provenance["recipe"]["threat"]["band"] == "0-47"
    for result in results.values():
        assert result.restriction is None
        assert result.provenance["threat"] == fr.Threat("linf", 8 / 255).get_config()
    assert results["adversarial"].count == 9  # The data has no test split.
    assert exposure.CHOSE_EPOCH in results["adversarial"].notes

    model = Path("out/model.keras").read_bytes()
    assert "--replays was 2 and is now 3" in train(*flags, "--replays=3", status=1).err
    assert Path("out/model.keras").read_bytes() == model

    suggested = [*shlex.split(out.splitlines()[-1])[1:], "--measures=adversarial", "--attack=fgsm"]
    assert "out/evaluate" in freqrobust(*suggested, "--output_dir=out", status=1).err
    shutil.copy("out/model.keras", "moved.keras")
    out = freqrobust(*suggested, "--model=moved.keras", "--allow_chance").out
    assert "only its held-out images" in out and exposure.CHOSE_EPOCH in out
    again = fr.results.load("out/evaluate")["adversarial"]
    np.testing.assert_array_equal(again.labels, results["adversarial"].labels)


def test_training_a_file_further_says_if_it_has_learned_from_the_held_out_images(
    freqrobust, colours
):
    usual = [f"--data={colours / 'data.npz'}", "--method=standard", "--epochs=1"]
    usual += ["--validation_steps=2", "--crop=resized_crop", "--epsilon=0"]
    out = freqrobust("train", *usual, "--width=2", "--output_dir=first").out
    assert "--resize=imagenet" in out.splitlines()[-1].split()  # As its own measurement had it.
    for seed, is_seen in (0, False), (1, True):  # Another seed holds other images out.
        freqrobust(
            "train", *usual, "--model=first/model.keras", f"--seed={seed}", f"--output_dir={seed}"
        )
        for result in fr.results.load(str(seed)).values():
            assert (exposure.TRAINED_ON in result.notes) == is_seen


def test_the_file_that_comes_out_replaces_the_one_that_went_in(freqrobust, colours):
    layers, data = keras.layers, np.load(colours / "data.npz")
    frozen = layers.BatchNormalization(trainable=False)
    photo = keras.Input((16, 16, 3), name="photo")
    pooled = layers.GlobalAveragePooling2D()(frozen(layers.RandomFlip()(photo)))
    model = keras.Model(photo, layers.Dense(3, "softmax", kernel_initializer="identity")(pooled))
    model.save("mine.keras")
    usual = [f"--data={colours / 'data.npz'}", "--epsilon=2/255"]
    flags = ["--model=mine.keras", "--value_range=0,255", "--mean=100", "--std=10", "--epochs=1"]
    out = freqrobust("train", *usual, *flags, "--validation_steps=2", "--output_dir=out").out
    assert "mine.keras: adaptive" in out and "2 of the model's weight tensors were frozen" in out

    new = keras.saving.load_model("out/model.keras")
    assert json.dumps(new.get_config()) == json.dumps(model.get_config())
    assert np.any(new.get_weights()[0] != 1)
    served = new.predict((data["images"] - 100.0) / 10, verbose=0)
    np.testing.assert_array_equal(served.argmax(axis=1), data["labels"])
    with zipfile.ZipFile("out/model.keras") as archive:
        assert not any(colours.name.encode() in archive.read(n) for n in archive.namelist())

    before, after = (fr.results.load(folder)["adversarial"] for folder in ("out/before", "out"))
    np.testing.assert_array_equal(before.labels, after.labels)
    assert f"Before  100.0% clean {before.robust_accuracy:6.1%} robust" in out
    assert any("may have been trained on them" in note for note in after.notes)
    flags = ["--model=out/model.keras", "--measures=clean", "--output_dir=again"]
    assert "--mean=100 --std=10 says, by its record" in freqrobust("evaluate", *usual, *flags).out
    assert fr.results.load("again")["clean"].values == 1


def test_pretrained_weights_get_the_defaults_of_fine_tuning(train, handed_over, monkeypatch):
    monkeypatch.setattr(setups, "network", lambda *_: None)
    train("--model=resnet18", "--weights=imagenet", status=130)
    recipe = handed_over["recipe"]
    assert (recipe.fine_tune, recipe.optimizer, recipe.learning_rate) == (True, "adam", 1e-3)


def test_a_broken_test_image_stops_the_command_like_any_other(train):
    for folder in ("train/a", "train/b", "test/a", "test/b"):
        Path("photos", folder).mkdir(parents=True)
        for name in ("1.png", "2.png"):
            Image.new("RGB", (8, 8)).save(Path("photos", folder, name))
    Path("photos/test/a/1.png").write_bytes(b"cut short")
    assert "test/a/1.png" in train("--data=photos", "--batch_size=2", status=1).err


@pytest.fixture
def handed_over(monkeypatch):
    """What the command asks of the library, which is then not run."""
    asked = {}

    def record(build_model, data, recipe, output_dir, *, augment, **_):
        asked.update(model=build_model(), recipe=recipe, layers=augment())
        raise KeyboardInterrupt

    monkeypatch.setattr(fr.training, "train", record)
    return asked


def test_apr_with_fgsm_rs_is_one_command(train, handed_over):
    train("--recipe=apr_fgsm_rs_cifar10", status=130)
    recipe, (layer,) = handed_over["recipe"], handed_over["layers"]
    assert (recipe.method, recipe.schedule, recipe.learning_rate) == ("fgsm_rs", "triangular", 0.2)
    assert (layer.mode, layer.pair_probability, layer.single_probability) == ("sp", 0.16, 0.9)
    assert (recipe.crop, layer.crop_padding) == (None, 2)
    assert handed_over["model"].name == "preact_resnet18"


def test_frequency_drop_follows_another_augmentation(train, handed_over):
    flags = ["--augment=randaugment", "--drop_band=48-63", "--drop_rate=0.5", "--crop=crop_flip"]
    assert "standing in for AutoAugment" in train(*flags, status=130).out
    first, drop = handed_over["layers"]
    assert (type(first).__name__, str(drop.band), drop.rate) == ("RandAugment", "48-63", 0.5)
    assert (handed_over["recipe"].crop, handed_over["recipe"].optimizer) == ("crop_flip", "adam")


@pytest.mark.parametrize("flag", ["--test_data", "--validation_data"])
def test_the_training_images_cannot_judge(train, colours, flag):
    assert "training images" in train(f"{flag}={colours / 'data.npz'}", status=1).err


def test_a_users_model_is_not_overwritten(train):
    Path("out").mkdir()
    Path("out/model.keras").write_text("mine")
    assert "model.keras" in train(status=1).err
    assert Path("out/model.keras").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method=standard --mix_lambda=0.3", "no effect"),
        ("--replays=4", "It is for free"),
        ("--mix_lambda=3", "--mix_lambda must lie between"),
        ("--drop_band=0-15", "--drop_rate"),
        ("--drop_band=0-15 --drop_rate=2", "rate"),
        ("--weights=imagenet", "resnet18"),
        ("--value_range=0,255", "FILE.keras"),
        ("--milestones=3", "piecewise"),
        ("--decay_factor=0.5", "piecewise"),
        ("--momentum=0.9", "no effect on adam"),
        ("--optimizer=adam --nesterov", "no effect on adam"),
        ("--recipe=frequency_cifar10_free --method=pgd --replays=4", "It is for free"),
        ("--test_data=sample", "classes"),
        ("--strategy=mirrored --cpu_devices=0", "cpu_devices"),
    ],
)
def test_wrong_input_ends_in_a_message(train, flags, message):
    assert message in train(*flags.split(), status=2 if "cpu_devices" in flags else 1).err


def test_a_small_training_that_learns_nothing_says_so_and_guards_its_images(freqrobust, rng):
    labels = (np.arange(50) % 5 == 0).astype(int)
    for name in ("seen.npz", "val.npz"):
        np.savez(name, images=rng.integers(100, 110, (50, 8, 8, 4), "uint8"), labels=labels)
    flags = ["--data=seen.npz", "--validation_data=val.npz", "--method=standard", "--epochs=3"]
    _, out, err = freqrobust("train", *flags, "--validation_steps=2", "--output_dir=out", status=1)
    assert "a batch holds 50" in out and "learned nothing" in err and "Best model" not in out
    assert "learned nothing" in Path("out/summary.csv").read_text()

    suggested = ["evaluate", "--model=out/model.keras", "--output_dir=out/evaluate"]
    flags = ["--data=seen.npz", "--measures=adversarial,occlusion", "--attack=fgsm"]
    assert exposure.TRAINED_ON in freqrobust(*suggested, *flags, "--allow_chance").out
    assert all(exposure.TRAINED_ON in r.notes for r in fr.results.load("out/evaluate").values())
