"""A whole run: its files, its schedules, resuming, and what it refuses."""

import csv
import dataclasses
import errno
import functools
import json
import os
import shutil

import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tests.training import linear, programs
from tf_freqrobust.training import CoupledSGD, Recipe, find_collapse, history

RECIPE = dataclasses.replace(programs.RECIPE, epochs=3)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    return directory, programs.train(directory, RECIPE)


def test_a_run_leaves_the_best_and_the_last_model_and_its_history(finished):
    directory, outcome = finished
    with (directory / "history.csv").open(newline="") as table:
        rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(table)]
    assert [row["epoch"] for row in rows] == [1, 2, 3]
    # Cosine over all replays: a third of the way after one epoch.
    assert [row["learning_rate"] for row in rows] == pytest.approx([0.1, 0.075, 0.025])
    robust = [row["val_robust_accuracy"] for row in rows]
    assert robust[outcome.best_epoch - 1] == max(robust)
    saved = fr.results.load(directory)["history"]
    np.testing.assert_allclose(saved.values[:, 1], robust)
    assert saved.count == len(outcome.validation) == 11
    assert saved.restriction is None and "mixed" not in saved.setting
    images, labels = outcome.validation.arrays()
    for path, row in [
        (outcome.model_path, rows[outcome.best_epoch - 1]),
        (outcome.last_path, rows[-1]),
    ]:
        logits = fr.models.load(path)(images)
        loss = np.mean(keras.losses.sparse_categorical_crossentropy(labels, logits, True))
        assert loss == pytest.approx(row["val_loss"], rel=1e-4)
        assert fr.models.class_names(path) == ("a", "b", "c")


@pytest.mark.slow
def test_a_full_disk_leaves_the_checkpoint_whole_and_the_run_resumes(
    finished, tmp_path, monkeypatch, capsys
):
    def sync_until_full(descriptor):
        if list(tmp_path.glob("checkpoints/.epoch-00003*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*resume"):
        patch.setattr(os, "fsync", sync_until_full)
        programs.train(tmp_path, RECIPE)
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["epoch-00002.npz"]
    (tmp_path / "last.keras").unlink()
    outcome = programs.train(tmp_path, RECIPE)
    assert "Resuming from epoch 2\nEpoch 3/3" in capsys.readouterr().out
    programs.assert_same_run(tmp_path, finished[0])
    assert outcome.best_epoch == finished[1].best_epoch


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": dataclasses.replace(RECIPE, epochs=4)}, "epochs was 3 and is now 4"),
        ({"augment": lambda: fr.layers.APR("p", pair_probability=0.1)}, "pair_probability was"),
        ({"data": programs.source(seed=1)}, "data.digest"),
        ({"settings": {"model": "other"}}, "model was None and is now 'other'"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_overwritten(finished, change, message):
    before = contents(finished[0])
    with pytest.raises(ValueError, match=message):
        programs.train(finished[0], **{"recipe": RECIPE} | change)
    assert contents(finished[0]) == before


@pytest.mark.once
def test_a_model_without_a_readable_checkpoint_is_not_overwritten(finished, tmp_path):
    directory = shutil.copytree(finished[0], tmp_path / "run")
    path = directory / "checkpoints/epoch-00003.npz"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"Cannot resume from .*epoch-00003.*train afresh"):
        programs.train(directory, RECIPE)
    np.savez(path, header=json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="format version 99"):
        programs.train(directory, RECIPE)
    path.unlink()
    with pytest.raises(ValueError, match="no checkpoint"):
        programs.train(directory, RECIPE)
    assert (directory / "model.keras").read_bytes() == finished[1].model_path.read_bytes()


@pytest.mark.once
def test_a_recipe_may_gain_a_field_and_change_a_default(finished, tmp_path, monkeypatch, capsys):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(Recipe):
        warmup: int = 0
        momentum: float = 0.5

    monkeypatch.setattr(fr.training.recipe, "Recipe", Later)
    directory = shutil.copytree(finished[0], tmp_path / "run")
    same = {name: value for name, value in vars(RECIPE).items() if name != "momentum"}
    outcome = programs.train(directory, Later(**same))
    assert "already done" in capsys.readouterr().out
    assert outcome.history.provenance["recipe"]["momentum"] == 0.9
    with pytest.raises(ValueError, match="warmup was None and is now 2"):
        programs.train(directory, Later(**same, warmup=2))


@pytest.mark.slow
def test_a_users_trainer_optimiser_and_callbacks(tmp_path):
    seen = []

    class Watch(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            seen.append((type(self.model), self.model.beta, type(self.model.optimizer)))

        def on_train_batch_end(self, batch, logs=None):
            seen.append(batch)

    # No epoch gains 2, so the second is the last, and its rate is half that of the first.
    stop = keras.callbacks.EarlyStopping("val_robust_accuracy", 2, patience=1)
    halve = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    trades = functools.partial(fr.TradesTrainer, attack=fr.attacks.PGD(steps=1))
    options = {"augment": None, "optimizer": keras.optimizers.RMSprop(0.04)}
    options |= {"trainer": functools.partial(trades, beta=2.0), "callbacks": [Watch(), stop, halve]}
    for _ in range(2):  # The second call finds the run finished.
        assert len(programs.train(tmp_path, RECIPE, **options).history.values) == 2
    assert seen[0] == (fr.TradesTrainer, 2.0, keras.optimizers.RMSprop)
    assert sorted(seen[1:]) == sorted([0, 1, 2, 3] * 2)
    with (tmp_path / "history.csv").open(newline="") as table:
        rates = [float(row["learning_rate"]) for row in csv.DictReader(table)]
    assert rates == pytest.approx([0.02, 0.01])
    with pytest.raises(ValueError, match=r"own_optimizer.*beta was '2.0' and is now '6.0'"):
        programs.train(
            tmp_path, RECIPE, augment=None, trainer=trades, optimizer=keras.optimizers.SGD
        )


@pytest.mark.once
def test_weights_that_diverge_are_not_saved(tmp_path):
    recipe = dataclasses.replace(RECIPE, method="standard", learning_rate=1e30)
    with pytest.raises(ValueError, match="NaN or infinite in epoch 1"):
        programs.train(tmp_path, recipe, augment=None)
    assert not contents(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("method", fr.training.METHODS)
def test_every_method_runs_in_float16(method, tmp_path):
    recipe = dataclasses.replace(RECIPE, method=method, epochs=1, precision="mixed_float16")
    outcome = programs.train(tmp_path, recipe, augment=None)
    assert np.isfinite(outcome.history.values).all()
    assert keras.config.dtype_policy().name == "float32"


@pytest.mark.slow
def test_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    recipe = dataclasses.replace(RECIPE, method="standard", epochs=2)
    outcome = programs.train(tmp_path, recipe, augment=None, tensorboard=True)
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    values = [event.tensor_proto.float_val[0] for event in logged.Tensors("val_robust_accuracy")]
    assert values == pytest.approx(outcome.history.values[:, 1])


@pytest.mark.once
@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "piecewise", "milestones": (1, 3)}, {19: 1, 20: 0.1, 59: 0.1, 60: 0.01}),
        ({"schedule": "piecewise"}, {39: 1, 40: 0.1, 60: 0.01}),
        ({"schedule": "triangular"}, {0: 1 / 80, 39: 79 / 80, 79: 1 / 80}),
        ({"schedule": "cosine"}, {0: 1, 40: 0.5, 80: 0}),
    ],
)
def test_schedules_count_replays(settings, rates):
    recipe = dataclasses.replace(RECIPE, epochs=4, replays=4, learning_rate=1.0, **settings)
    schedule = recipe.rate(steps_per_epoch=5)
    assert {step: float(schedule(step)) for step in rates} == pytest.approx(rates, abs=1e-6)


def test_weight_decay_goes_through_the_momentum():
    weight, expected, velocity = keras.Variable([1.0, -2.0]), np.array([1.0, -2.0]), 0
    optimizer = CoupledSGD(0.1, l2=0.5, momentum=0.9)
    for gradient in np.random.default_rng(0).normal(size=(3, 2)).astype("float32"):
        optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        velocity = 0.9 * velocity + gradient + 0.5 * expected
        expected = expected - 0.1 * velocity
    np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize(
    ("trained", "robust", "restricted", "epoch"),
    [
        ([0.4, 0.5, 0.9], [0.35, 0.42, 0.02], True, 3),
        ([0.9, 0.95], [0.01, 0.0], False, 1),
        ([0.9, 0.95], [0.01, 0.0], True, None),  # A band's training need not carry over.
        ([0.4, 0.5, 0.7], [0.35, 0.45, 0.40], False, None),  # Ordinary overfitting.
        ([0.4, 0.5, 0.1], [0.35, 0.45, 0.10], False, None),  # Too high a rate: no attack is fooled.
    ],
)
def test_collapse(trained, robust, restricted, epoch):
    found = find_collapse({"accuracy": trained, "val_robust_accuracy": robust}, restricted)
    assert found is None if epoch is None else f"in epoch {epoch}:" in found


@pytest.mark.once
@pytest.mark.parametrize(
    ("robust", "advice"),
    [
        ([0.45, 0.01, 0.02], "Use the model of epoch 1"),
        ([0.01, 0.02, 0.03], "No epoch is better, so train again"),
        ([0.30, 0.01, 0.50], "recovered, and epoch 3 is the best"),
    ],
)
def test_the_advice_after_a_collapse_can_be_followed(robust, advice):
    assert advice in find_collapse({"accuracy": [0.6, 0.9, 0.7], "val_robust_accuracy": robust})


@pytest.mark.once
def test_a_smaller_epsilon_at_the_start_is_no_collapse():
    logs = {"accuracy": [0.8, 0.6], "val_robust_accuracy": [0.05, 0.4]}
    assert find_collapse(logs) and not find_collapse(logs, ramp_epochs=1)


@pytest.mark.once
def test_after_a_collapse_the_best_epoch_is_kept_and_the_history_says_so():
    names = ("epoch", "accuracy", "val_accuracy", "val_robust_accuracy")
    rows = [(1, 0.4, 0.6, 0.3), (2, 0.5, 0.7, 0.45), (3, 0.9, 0.8, 0.0)]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    result = history.as_result(records, dataclasses.replace(RECIPE, method="fgsm_rs"), 100, {})
    assert result.provenance["best_epoch"] == 2
    assert "collapsed in epoch 3" in str(result)
    assert history.best_epoch(records, dataclasses.replace(RECIPE, method="standard")) == 3


@pytest.mark.once
@pytest.mark.parametrize(
    "setting",
    [
        {"method": "madry"},
        {"epochs": 0},
        {"learning_rate": float("nan")},
        {"momentum": 1.0},
        {"milestones": (5,)},
        {"validation_steps": 1},
        {"precision": "bfloat16"},
    ],
)
def test_bad_recipes(setting):
    with pytest.raises(ValueError, match=f"`{next(iter(setting))}`"):
        Recipe(threat=fr.Threat("linf", linear.EPSILON), **setting)
