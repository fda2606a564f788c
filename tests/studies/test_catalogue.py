import hashlib

import numpy as np
import pytest

import tf_freqrobust as fr
from tf_freqrobust.experiments import main, setups, study, train
from tf_freqrobust.experiments.studies import catalogue, cells
from tf_freqrobust.experiments.studies.scales import SCALES
from tf_freqrobust.reporting import grids

pytestmark = pytest.mark.once
# Stored cells are found by their names.
NAMES_IN_0_1 = {"smoke": "6c6c01427401", "small": "376f6930d701", "paper": "ac2369d897ca"}


def cells_of(name, scale, data=None):
    chosen = [setup for setup in SCALES[scale] if data in (None, setup.name)]
    figures = [figure for setup in chosen for figure in catalogue.figures(name, setup)]
    return cells.with_trainings(cell for figure in figures for cell in figure.cells.values())


def trainings(name, scale, data=None):
    return [cell for cell in cells_of(name, scale, data) if isinstance(cell, cells.Training)]


@pytest.mark.parametrize("scale", SCALES)
def test_every_cell_is_one_that_train_and_the_library_accept(scale):
    every = cells.with_trainings(c for name in catalogue.STUDIES for c in cells_of(name, scale))
    for cell in every:
        if isinstance(cell, cells.Training):
            flags = [f"--{name}={value}" for name, value in cell.flags.items()]
            call = main.parse("train", main.define("train"), ["--data=x", "--output_dir=x", *flags])
            train.check_combination(call)
            assert setups.recipe(cell.values) == setups.recipe(call.pick(*call.flags))
        else:
            assert cell.measure in fr.assessment.MEASURES
    names = " ".join(sorted(cell.name for cell in every))
    assert hashlib.sha256(names.encode()).hexdigest()[:12] == NAMES_IN_0_1[scale]
    shards = [cells.shard(every, index, 7) for index in range(7)]
    assert sorted(c.name for shard in shards for c in shard) == sorted(c.name for c in every)
    assert all(len(cells.with_trainings(shard)) == len(shard) for shard in shards)


def test_the_help_names_every_study():
    assert all(name in study.__doc__ for name in catalogue.STUDIES)


def test_paper_scale_has_the_papers_grids_and_settings():
    by_band = trainings("band_training", "paper", "cifar10")
    assert len({training.flags.get("gradient_band") for training in by_band} - {None}) == 4 + 64
    assert not any("band" in training.flags for training in by_band)
    assert len(trainings("lambda_tradeoff", "paper", "cifar10")) == (10 + 1) * 3
    assert len(trainings("apr", "paper", "cifar10")) == 4 * 10
    recipes = {
        data: setups.recipe(trainings(name, "paper", data)[-1].values)
        for data, name in {"cifar10": "vulnerability", "imagenet": "unequal_epsilon"}.items()
    }
    cifar, imagenet = recipes.values()
    assert (cifar.method, cifar.epochs, cifar.milestones) == ("pgd", 350, (150, 250))
    assert (imagenet.method, imagenet.epochs, imagenet.replays) == ("free", 25, 4)
    assert (cifar.threat.epsilon, imagenet.threat.epsilon) == pytest.approx((8 / 255, 4 / 255))
    data = {cell.data.name for cell in trainings("noise_gradients", "paper")}
    assert data == {"cifar10", "cifar100", "tiny_imagenet", "imagenet", "mnist", "fashion_mnist"}


@pytest.mark.parametrize("scale", ["small", "paper"])
def test_the_tradeoff_has_three_seeds_and_is_measured_without_a_band(scale):
    seeds = {training.flags.get("seed", "0") for training in trainings("lambda_tradeoff", scale)}
    assert seeds == {"0", "1", "2"}
    measured = [c for c in cells_of("lambda_tradeoff", scale) if isinstance(c, cells.Measurement)]
    assert {(c.measure, *sorted(c.options)) for c in measured} == {
        ("adversarial", "attack", "epsilon")
    }


def test_a_stack_keeps_intervals_and_never_hides_a_restriction():
    def part(right, **fields):
        fields |= {"name": "a", "title": "A", "quantity": "accuracy", "axes": [("band", [0, 1])]}
        return fr.results.Result.from_counts(right, 10, **fields)

    parts = {("p",): part([1, 2], restriction="low"), ("q",): part([3, 4], restriction="low")}
    stacked = grids.stack(parts, ["model"], "matrix", "Grid")
    np.testing.assert_array_equal(stacked.interval[1], parts["q",].interval)
    assert stacked.heading == "Grid (restricted: low)"
    np.testing.assert_allclose(grids.VIEWS["error"](parts["p",]).interval, part([9, 8]).interval)
    with pytest.raises(ValueError, match="differ in restriction"):
        grids.stack(parts | {("r",): part([5, 6])}, ["model"], "matrix", "Grid")


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    assert main.main(["study", "all", "--scale=smoke", f"--output_dir={folder}", "--debug"]) == 0
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", catalogue.STUDIES)
def test_every_study_runs_at_smoke_scale(smoke, name):
    page, saved = (smoke / f"{name}.html").read_text("utf-8"), fr.results.load(smoke)
    assert "data:image/png" in page
    for figure in catalogue.figures(name, SCALES["smoke"][0]):
        assert figure.title.replace("'", "&#39;") in page
        results = [r for key, r in saved.items() if key.startswith(f"{name}.sample.{figure.name}")]
        assert results and all(np.isfinite(result.values).all() for result in results)


@pytest.mark.slow
def test_a_cell_measures_its_own_model_though_models_share_compiled_code(smoke):
    data = fr.data.load("sample").select_classes([0, 1, 2, 7])
    images, labels = data.arrays()
    (figure,) = catalogue.figures("frequency_drop", SCALES["smoke"][0])
    expected = [
        np.mean(np.argmax(model(images), axis=1) == labels)
        for cell in figure.cells.values()
        for model in [fr.models.load(smoke / "cells" / cell.model.name / "last.keras")]
    ]
    grid = fr.results.load(smoke)["frequency_drop.sample.accuracy"]
    np.testing.assert_allclose(grid.values.ravel(), expected)
    assert len(set(expected)) > 1 and min(expected) > 0.5


@pytest.mark.slow
def test_the_imagenet_model_and_folder_come_from_flags(tmp_path, rng):
    import keras
    from PIL import Image

    for name in ("cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        pixels = rng.integers(256, size=(40, 50, 3), dtype="uint8")
        Image.fromarray(pixels).save(tmp_path / "photos" / name / "a.png")
    head = keras.layers.Dense(2)
    model = keras.Sequential([keras.Input((224, 224, 3)), keras.layers.Flatten(), head])
    model.save(tmp_path / "model.keras")
    arguments = ["study", "band_limited", "--scale=small", "--datasets=imagenet"]
    arguments += [f"--data={tmp_path / 'photos'}", f"--weights={tmp_path / 'model.keras'}"]
    arguments += [f"--output_dir={tmp_path / 'out'}"]
    assert main.main(arguments) == 0
    accuracy = fr.results.load(tmp_path / "out")["band_limited.imagenet.accuracy"]
    assert accuracy.values.shape == (2, 4) and accuracy.count == 2 and accuracy.restriction

    head.kernel.assign(-head.kernel)
    model.save(tmp_path / "model.keras")
    assert main.main(arguments) == 1
