"""A model knows the images that it was trained on."""

import dataclasses
import zipfile

import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tests.training import programs
from tf_freqrobust.training import exposure

pytestmark = pytest.mark.once


@pytest.fixture
def images(rng):
    return rng.integers(0, 256, (41, 8, 8, 1), dtype="uint8")


def stored(file, images):
    file.parent.mkdir(exist_ok=True)
    np.savez(file, images=images, labels=np.arange(len(images)) % 2)
    return fr.data.load(file, image_size=4 + len(file.name))


def measured(data, trainings):
    part = exposure.unseen_part(data, trainings)
    return part.rows.tolist(), exposure.notes(part, trainings)


@pytest.mark.parametrize("release", ["now", "0.1.0"])
def test_training_data_is_known_by_its_contents_and_then_by_its_place(tmp_path, images, release):
    training, validation = stored(tmp_path / "a.npz", images[:40]).split()
    record, model = exposure.record(training, validation), keras.Sequential()
    if release == "0.1.0":
        record = {key: record[key] for key in ("digest", "part", "held_out", "validation_digest")}
        record |= {"path": str((tmp_path / "a.npz").resolve()), "split": None}
    fr.models.set_training_data(model, [record])
    trainings = exposure.trainings_of(keras.Sequential([model]))
    assert str(tmp_path) not in str(trainings)
    copy = stored(tmp_path / "copy.npz", images[:40])
    assert measured(copy, trainings) == (validation.rows.tolist(), [exposure.CHOSE_EPOCH])
    assert measured(stored(tmp_path / "other/a.npz", images[1:]), trainings) == ([*range(40)], [])
    changed = stored(tmp_path / "a.npz", images)
    assert measured(changed, trainings) == ([*range(41)], [exposure.CHANGED])


def test_no_trained_image_is_ever_measured_without_a_note(tmp_path, images, rng):
    data = stored(tmp_path / "a.npz", images)
    for _ in range(50):
        rows, asked = rng.permutation(41), rng.permutation(41)[: rng.integers(1, 20)]
        training, validation = data.take(rows[:20]), data.take(rows[20:25])
        kept, notes = measured(data.take(asked), [exposure.record(training, validation)])
        unseen = set(asked) - set(rows[:20])
        assert set(kept) == (unseen or set(asked))
        assert (exposure.TRAINED_ON in notes) == (not unseen)
        assert (exposure.CHOSE_EPOCH in notes) == bool(unseen & set(rows[20:25]))
    renumbered = exposure.record(*data.subset(20).cached().split())
    assert measured(data, [renumbered])[1] == [exposure.TRAINED_ON]


def test_train_records_its_data_without_a_path_and_assess_reads_that(tmp_path):
    images, labels = programs.source().arrays()
    np.savez(tmp_path / "private.npz", images=images, labels=labels)
    data = fr.data.load(tmp_path / "private.npz")
    recipe = dataclasses.replace(programs.RECIPE, method="standard", epochs=1)
    outcome = programs.train(tmp_path / "run", recipe, data, augment=None)
    with zipfile.ZipFile(outcome.model_path) as archive:
        assert not any(b"private" in archive.read(name) for name in archive.namelist())
    model = fr.models.load(outcome.model_path)
    (result,) = fr.assess(model, data, recipe.threat, ["clean"], allow_chance=True).values()
    assert (result.count, result.notes) == (len(outcome.validation), (exposure.CHOSE_EPOCH,))
