import json
import re
import shlex
import tracemalloc
import warnings

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

from tests.reporting.runs import Page, attacked, bands, corruptions, ood
from tf_freqrobust import reporting, results
from tf_freqrobust.experiments import main
from tf_freqrobust.reporting import advice, examples, exports, findings, gate, overview, plots
from tf_freqrobust.reporting.runs import as_runs
from tf_freqrobust.results import AdversarialResult, Result

pytestmark = pytest.mark.once
COMMAND = "freqrobust evaluate --model 'my model.keras' --data=photos --output_dir=out"
MEASURED = {"threat": {"norm": "linf", "epsilon": 4 / 255}, "attack": "Triage(effort=1.0)"}


def evaluated(flags="", data=None, **fields):
    origin = {"command": f"{COMMAND} {flags}", "data": data or {"name": "photos", "split": "test"}}
    setting = "L-inf 0.01569 (4/255); Triage()"
    return attacked(**{"provenance": MEASURED | origin, "setting": setting} | fields)


def steps(*run):
    return advice.next_steps(as_runs(list(run)))


def parsed(line):
    _, name, *arguments = shlex.split(line)
    return main.parse(name, main.define(name), arguments)


@pytest.mark.parametrize(
    ("run", "leads"),
    [
        ([evaluated()], ["Harden the model at L-inf 4/255."]),
        ([evaluated(robust=170)], []),
        ([evaluated(robust=100)], ["Harden"]),
        ([evaluated(robust=100, provenance={**MEASURED, "recorded_trainings": 1})], []),
        ([evaluated(robust=170), corruptions()], ["If blur"]),
        ([evaluated(robust=170), corruptions().replace(baseline=0.25)], []),
        ([evaluated(robust=170, weak_attack=True)], ["Measure it with the full attack."]),
        ([evaluated("--band=0-15", restriction="in 0-15")], ["Measure it with"]),
        ([evaluated(robust=170, restriction=results.BLACK_BOX_ONLY)], ["Give the attack"]),
        ([evaluated(population=900)], ["Harden", "Measure all 900 images."]),
        ([evaluated(at_chance=True), corruptions()], ["Check the set-up"]),
        ([bands(provenance=evaluated().provenance)], ["Measure robust accuracy."]),
    ],
)
def test_steps_follow_from_the_results_and_their_commands_parse(run, leads):
    found = steps(*run)
    assert all(step.lead.startswith(lead) for step, lead in zip(found, leads, strict=True))
    for line in "".join(f"{step.code}\n" for step in found if step.code).splitlines():
        flags = parsed(line).flags
        assert flags.output_dir.startswith("out/") and "--band" not in line


def test_hardening_keeps_how_the_model_and_the_data_are_read():
    (step,) = steps(evaluated("--value_range=0,255 --skip_broken --fail_under=0.9 --seed=3"))
    train, evaluate, report = map(parsed, step.code.splitlines())
    assert train.pick("model", "data", "epsilon", "value_range", "skip_broken") == {
        **{"model": "my model.keras", "data": "photos", "epsilon": 4 / 255},
        **{"value_range": [0, 255], "skip_broken": True},
    }
    expected = {"model": "out/hardened/model.keras", "seed": 3, "fail_under": None}
    assert evaluate.pick(*expected) == expected
    assert report.arguments == ["out", evaluate.flags.output_dir]


def test_advice_says_when_it_would_train_on_the_measured_images_or_an_exported_model():
    (step,) = steps(evaluated(data={"name": "photos", "split": None}))
    assert "no training part" in step.detail
    (step,) = steps(evaluated("--model=small.tflite --surrogate=float.keras"))
    assert "export that again" in step.detail and parsed(step.code).flags.model == "float.keras"


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"robust": 10}, "is not robust to changes of this size."),
        ({"robust": 100}, "only partly robust to changes of this size."),
        ({"robust": 170}, "withstand changes of this size."),
        ({"robust": 170, "weak_attack": True}, "may overstate robustness."),
        ({"robust": 170, "restriction": "in 0-15"}, "overstates robustness."),
        ({"robust": 170, "notes": ["Its outputs are flat."]}, "before you rely on this figure."),
        ({"robust": 170, "at_chance": True}, "say nothing of robustness."),
    ],
)
def test_the_verdict_speaks_for_a_model_only_after_a_sound_measurement(fields, ending):
    assert overview.verdict(as_runs(evaluated(**fields))).detail.endswith(ending)


@pytest.mark.parametrize("words", ["in 0-15", results.BLACK_BOX_ONLY, results.GRADIENT_HIDDEN])
def test_a_restricted_figure_never_passes_and_is_no_robust_accuracy_for_programs(words):
    runs = as_runs(attacked(robust=170, restriction=words))
    verdict = gate.judge(runs[""], 0)
    summary = json.loads(exports.summary_json(runs, verdict))
    assert not summary["gate"]["passed"] and words in summary["gate"]["reason"]
    assert (summary["robust_accuracy"], summary["accuracy_under_attack"]) == (None, 0.85)
    assert summary["restriction"] == words and words in summary["heading"]
    assert exports.examples_csv(runs).count(words) == 200


def test_the_gate_passes_an_equal_figure_of_a_sound_measurement_only():
    def passes(fail_under, saw_images=False, **fields):
        return gate.judge({"adversarial": attacked(**fields)}, fail_under, saw_images).passed

    assert passes(0.3) and not passes(0.301)
    assert not any(passes(0, **{name: True}) for name in ("at_chance", "weak_attack", "saw_images"))
    assert not gate.judge({"bands": bands()}, 0).passed


def test_the_most_fragile_images_and_the_most_confused_classes():
    result = AdversarialResult(
        labels=[0, 0, 0, 1, 1, 0],
        correct=[1, 1, 1, 1, 0, 1],
        robust=[0, 0, 1, 0, 0, 0],
        attacked_as=[1, 1, 0, 2, 0, 2],
        confidence=[0.9, 0.6, 0.5, 0.7, 0.1, 0.8],
        files=list("abcdef"),
        class_names=["cat", "dog", "fox"],
    )
    assert examples.fragile(result).rows[1:] == [
        ["b", "cat", "dog", "60.0%"],
        ["d", "dog", "fox", "70.0%"],
        ["f", "cat", "fox", "80.0%"],
        ["a", "cat", "dog", "90.0%"],
    ]
    assert examples.confusions(result).rows[1] == ["cat", "dog", "2", "50.0%"]


def test_the_page_reads_one_way_up_without_reprs_and_warns_only_of_warnings(tmp_path):
    harmless, grave = "It ends in softmax.", "Triage() found flat outputs."
    evaluated(notes=[harmless, grave], information=[harmless]).save(tmp_path)
    runs = as_runs([*results.load(tmp_path).values(), corruptions(), ood()])
    assert findings.cautions(runs) == ["Robust accuracy: Triage found flat outputs."]
    assert [tile.value for tile in overview.tiles(runs[""])] == ["90.0%", "30.0%", "71.2%", "81.0%"]
    text = Page(reporting.write_report(runs, tmp_path / "r.html").read_text("utf-8")).text
    assert text.index(harmless) > text.index("Provenance: how")
    assert not re.search(r"\(\)|\[\d|\bNone\b|\bTrue\b|0\.01569", text)


def test_the_public_summary_keeps_the_exact_setting():
    assert str(reporting.summary(evaluated())).endswith("0.01569 (4/255); Triage(); 200 images.")


def test_epsilon_is_in_255ths_on_the_axis_and_in_the_table():
    axes = [("epsilon", [2 / 255, 4 / 255, 8 / 255])]
    fields = {"name": "epsilon_curve", "title": "", "quantity": "accuracy", "axes": axes}
    curve = Result.from_counts([9, 5, 1], 10, provenance=MEASURED, **fields)
    ticks = curve.plot().axes[0].get_xticklabels()
    assert {tick.get_text(): tick.get_position()[0] for tick in ticks}["2/255"] == 2 / 255
    assert "2/255" in str(curve) and "0.007843" not in str(curve)
    assert "/255" not in str(curve.replace(provenance={"threat": {"norm": "l2", "epsilon": 1}}))
    pyplot.close("all")


def gallery(side, names):
    shape = (len(names), 9)
    return Result(
        name="band_gallery",
        title="Pictures",
        quantity="probability",
        values=np.zeros(shape),
        axes=[("true class", names), ("view", list("abcdefghi"))],
        count=len(names),
        arrays={
            "images": np.zeros((*shape, side, side, 3), "uint8"),
            "predictions": np.full(shape, names[-1]),
            "correct": np.zeros(shape, bool),
        },
    )


def test_names_that_the_font_lacks_are_numbered_and_have_a_key(tmp_path):
    result = gallery(8, ["猫", "café", "狗"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        page = reporting.write_report(result, tmp_path / "r.html").read_text("utf-8")
    assert "#1 is 猫, #2 is 狗" in page
    with pytest.warns(UserWarning, match="#1 is 猫") as caught:
        figure = result.plot()
        figure.draw_without_rendering()
    assert len(caught) == 1
    assert {"#1", "café", "#2"} <= {text.get_text() for text in figure.findobj(Text)}
    pyplot.close("all")


def test_drawing_large_pictures_takes_less_memory_than_one_copy_of_them_as_floats():
    result = gallery(1024, ["cat", "dog"])
    tracemalloc.start()
    plots.embedded({"": result})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * result.arrays["images"].size
