import dataclasses
import re

import pytest

import tf_freqrobust as fr
from tests.project.sources import ROOT
from tf_freqrobust.experiments import evaluate, input_flags, main, options, setups, train
from tf_freqrobust.layers import augmentations

pytestmark = pytest.mark.once


def test_help_and_mistakes_are_answered_without_keras(launch):
    heavy = ["keras", "tensorflow", "jax", "numpy", "matplotlib"]
    for name in main.COMMANDS:
        out, err = launch(name, "--help", without=heavy).communicate()
        assert f"Usage: freqrobust {name}" in out and "--output_dir" in out and not err
    mistyped = launch("train", "--epoch=3", without=heavy)
    assert "Did you mean: epochs" in mistyped.communicate()[1]
    assert mistyped.returncode == main.MISUSED


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit", "is not a command"),
        ("evaluate --data=sample", "Missing --model and --output_dir"),
        ("train sample", "only flags"),
        ("train --epsilon=8/0", "such as 0.03 or 8/255"),
        ("train --epsilon=nan", "such as 0.03 or 8/255"),
        ("train --epochs=0", "epochs"),
        ("train --method=madry", "standard, pgd"),
        ("train --model=resnet19", "resnet18"),
        ("train --image_size=1x2x3", "HEIGHTxWIDTH"),
        ("train --flagfile=absent", "absent"),
        ("evaluate --measures=band", "bands"),
        ("evaluate --measures=", "bands"),
        ("evaluate --samples=-3", "above 0"),
    ],
)
def test_a_mistake_in_the_flags_is_named(freqrobust, tmp_path, arguments, message):
    assert message in freqrobust(*arguments.split(), status=main.MISUSED).err
    assert not list(tmp_path.iterdir())


def test_the_choices_are_those_of_the_library():
    assert set(input_flags.MODELS) == set(fr.models.BY_NAME)
    assert list(evaluate.MEASURES) == list(fr.assessment.MEASURES)
    assert train.METHODS == fr.training.METHODS
    assert train.PRECISIONS == fr.training.PRECISIONS
    assert set(train.SCHEDULES) == set(fr.training.SCHEDULES)
    assert set(train.CROPS) == set(fr.data.AUGMENTATIONS)
    assert set(train.AUGMENTATIONS) == set(augmentations.AUGMENTATIONS)
    assert set(input_flags.PREPROCESSING) == set(fr.models.PREPROCESSING)
    assert options.STRATEGIES == fr.distribute.STRATEGIES


def recipe_of(*arguments, model="resnet18"):
    call = main.parse("train", main.define("train"), ["--output_dir=x", *arguments])
    train.check_combination(call)
    return setups.recipe(call.pick(*call.flags) | {"model": model})


def test_every_setting_of_a_recipe_is_a_flag_with_the_same_default():
    fields = {field.name for field in dataclasses.fields(fr.training.Recipe)}
    assert fields - set(main.define("train")) == {"threat"}
    assert recipe_of("--data=x") == fr.training.Recipe(threat=fr.Threat("linf", 8 / 255))


@pytest.mark.parametrize("name", train.RECIPES)
def test_a_papers_recipe_is_valid(name):
    recipe = recipe_of(f"--recipe={name}", "--data=x")
    assert recipe.method in name or recipe.method == "standard"
    assert all(epoch < recipe.epochs for epoch in recipe.milestones)
    assert recipe == recipe_of(f"--flagfile={train.RECIPES[name]}", "--data=x")


def test_flags_override_a_recipe_wherever_they_stand():
    recipe = recipe_of("--epochs=95", "--recipe=frequency_cifar10_free", "--mix_lambda=0.3")
    assert (recipe.epochs, recipe.replays, recipe.milestones) == (95, 8, (30, 60, 90))
    assert recipe.threat == fr.Threat("linf", 8 / 255, gradient_band=fr.BandMix.low_high(0.3))


def test_what_a_recipe_sets_gives_way_to_the_users_choice():
    recipe = recipe_of("--recipe=frequency_cifar10_free", "--schedule=cosine")
    assert (recipe.schedule, recipe.milestones) == ("cosine", ())
    assert recipe_of("--recipe=frequency_imagenet_free", "--method=pgd").method == "pgd"


def test_the_manual_has_every_flag_measure_and_recipe():
    words = set(re.findall(r"[\w-]+", (ROOT / "docs" / "commands.md").read_text("utf-8")))
    flags = {f"--{flag}" for name in main.COMMANDS.keys() - {"study"} for flag in main.define(name)}
    assert not {*flags, *evaluate.MEASURES, *train.RECIPES} - words
    assert not {word for word in words if word.startswith("--") and word.strip("-")} - {
        *flags,
        *("--help", "--flagfile", "--nokeep_clean"),
    }


def test_a_flag_file_with_a_byte_order_mark_and_quotes_is_read_as_a_clean_one(tmp_path):
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    inner.write_text("# A comment.\r\n--data='my photos'\r\n", "utf-8-sig")
    outer.write_text(f'--output_dir="my runs"\n--flagfile={inner}\n--data_dir=a b\\c', "utf-8-sig")
    call = main.parse("train", main.define("train"), ["--flagfile", str(outer)])
    assert list(call.pick("output_dir", "data", "data_dir").values()) == [
        "my runs", "my photos", "a b\\c",
    ]  # fmt: skip
    inner.write_text(f"--flagfile={outer}")
    with pytest.raises(main.flags.Error, match="includes itself"):
        main.parse("train", main.define("train"), [f"--flagfile={outer}"])
