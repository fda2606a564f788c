import numpy as np
import pytest

from tests.reporting.runs import attacked, bands, corruptions, history, ood
from tf_freqrobust import results
from tf_freqrobust.reporting import findings, overview, summary
from tf_freqrobust.reporting.runs import as_runs

pytestmark = pytest.mark.once


def finding(result):
    (found,) = overview.describe({result.name: result})
    return found


def test_accuracies_come_with_their_intervals_and_sample():
    lead, detail = finding(attacked(population=10_000))
    assert lead == "An attack takes accuracy from 90.0% to 30.0%."
    assert "30.0% (95% interval 24.1% to 36.7%)" in detail
    assert "a random subset of 200 of 10,000 images" in detail


@pytest.mark.parametrize(
    ("survivors", "count", "lead"),
    [
        ((120, 70, 160, 170), 200, "The weakest band is 16-31."),
        ((12, 7, 16, 17), 20, "No band stands out as the weakest."),
        ((70, 72, 160, 170), 200, "The weakest bands are 0-15 and 16-31."),
        ((100, 100, 100, 100), 200, "No band stands out as the weakest."),
        ((0, 0, 0, 0), 200, "Every band reads 0%."),
    ],
)
def test_a_weakest_band_is_named_only_where_intervals_separate(survivors, count, lead):
    assert finding(bands(survivors, count)).lead == lead


def test_a_single_weakest_band_is_named_exactly_when_its_interval_stands_clear(rng):
    for survivors in rng.integers(1, 60, (200, 4)):
        result = bands(survivors, 60)
        low, high = result.interval.T
        clear = [i for i in range(4) if high[i] < np.delete(low, i).min()]
        named = [
            i
            for i, band in enumerate(result.axes[0].labels)
            if f"is {band}." in finding(result).lead
        ]
        assert named == clear


def test_weak_frequencies_are_joined_into_ranges():
    survivors = np.full(64, 150)
    survivors[[1, 2, 3, 9]] = 10
    result = bands(survivors, name="v", kind="vulnerability", axes=[("frequency", range(64))])
    assert finding(result).lead == "The weakest frequencies are 1-3 and 9."


def test_the_worst_corruptions_come_first():
    lead, detail = finding(corruptions())
    assert lead == "Corruptions take accuracy from 95.0% to 71.2%."
    assert "shot noise (40.0%), snow (65.0%) and fog (85.0%)" in detail


def test_ood_and_history():
    assert "AUROC of 81.0%" in finding(ood()).lead
    assert finding(history()).lead == "The best epoch of training was 2 of 3."
    assert "80.0% clean and 50.0% robust" in finding(history()).detail


def test_a_band_attack_that_beats_the_full_one_is_a_caution():
    (caution,) = findings.cautions(as_runs([attacked(robust=150), bands()]))
    assert "75.0% is too high" in caution and "35.0%" in caution
    assert not findings.cautions(as_runs([attacked(robust=60), bands()]))
    larger = bands(provenance={"threat": {"norm": "linf", "epsilon": 0.3}})
    assert not findings.cautions(as_runs([attacked(robust=150), larger]))


@pytest.mark.parametrize(
    ("other", "lead"),
    [
        (attacked(robust=140), "b has the highest robust accuracy."),
        (attacked(robust=65), "No run clearly leads in robust accuracy."),
        (
            attacked(robust=140, setting="L-inf 0.01, Triage"),
            "The runs' robust accuracy was measured under different settings.",
        ),
    ],
)
def test_a_run_leads_only_on_equal_terms_and_beyond_chance(other, lead):
    assert overview.verdict(as_runs({"a": attacked(), "b": other})).lead == lead


def test_the_summary_has_a_row_for_each_run_and_marks_restricted_attacks():
    table = summary({"a": [attacked(), bands(), corruptions()], "b": [attacked(170, 100), ood()]})
    starred = ["0-15*", "16-31*", "32-47*", "48-63*"]
    assert table.rows == [
        ["run", "clean", *starred, "robust", "corruption error", "OOD AUROC"],
        ["a", "90.0%", "35.0%", "60.0%", "80.0%", "85.0%", "30.0%", "28.7%", "n/a"],
        ["b", "85.0%", "n/a", "n/a", "n/a", "n/a", "50.0%", "n/a", "81.0%"],
    ]
    for words in (str(table), table.to_csv()):
        assert "perturbation in each band" in words and "overstates" in words


def test_the_summary_keeps_a_restricted_run_out_of_the_robust_column():
    table = summary({"a": attacked(), "b": attacked(robust=150, restriction="gradient in band 5")})
    assert table.rows[0] == ["run", "clean", "restricted*", "robust"]
    assert table.rows[2] == ["b", "90.0%", "75.0%", "n/a"]
    assert "gradient in band 5" in str(table)


def test_the_folder_of_a_comparison_opens_as_its_runs():
    runs = {"b": attacked(robust=150), "a": attacked()}
    packed = [
        result.replace(
            name=f"{label}.adversarial",
            provenance={"run": {"label": label, "place": place, "result": "adversarial"}},
        )
        for place, (label, result) in enumerate(runs.items())
    ]
    assert summary(packed[::-1]).rows == summary(runs).rows


@pytest.mark.parametrize("words", [results.BLACK_BOX_ONLY, results.GRADIENT_HIDDEN])
def test_a_figure_found_without_gradients_is_headed_so_and_never_called_robust(words):
    weak, other = attacked(robust=150, restriction=words), attacked(restriction=words)
    run, table = {"adversarial": weak}, summary({"a": attacked(), "b": weak})
    assert table.rows[0] == ["run", "clean", f"{words}*", "robust"]
    assert table.rows[2] == ["b", "90.0%", "75.0%", "n/a"]
    tile, leader = overview.tiles(run)[1], overview.verdict(as_runs({"a": weak, "b": other}))
    shown = [finding(weak), leader, (tile.name, tile.details[0]), [table.notes[-1]] * 2]
    for heading, detail in shown:
        assert words in heading.lower() and "overstates robustness" in detail
        assert not {"restricted", "frequencies"} & set(f"{heading} {detail}".split())
