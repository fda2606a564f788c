import csv
import io
import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from tests.reporting.runs import Page, attacked, bands
from tf_freqrobust import reporting
from tf_freqrobust.reporting import charts, comparison, exports, findings, overview
from tf_freqrobust.reporting.pairing import Change, pair
from tf_freqrobust.reporting.runs import as_runs
from tf_freqrobust.results import AdversarialResult

pytestmark = pytest.mark.once


def verdict(**runs):
    return " ".join(overview.verdict(as_runs(runs)))


def sampled(rows, robust, **fields):
    """A random subset of 100 files, of which those in `robust` withstand the attack."""
    rows = np.array(rows)
    return AdversarialResult(
        labels=rows % 2,
        correct=rows >= 0,
        robust=np.isin(rows, robust),
        population=100,
        **{"files": [f"=pets/<{row}>.png" for row in rows], "source_rows": rows} | fields,
    )


def test_the_paired_test_is_scipys_binomial_test_on_the_images_that_differ(rng):
    for before, after in rng.random((50, 2, 40)) < rng.random((50, 2, 1)):
        fixed, differing = (after & ~before).sum(), (after != before).sum()
        expected = stats.binomtest(fixed, differing).pvalue if differing else 1
        assert Change(before, after).p_value == pytest.approx(expected)
    assert Change(before, before).p_value == 1


def test_the_interval_of_a_gain_covers_the_truth_19_times_in_20(rng):
    cells = rng.choice(4, (2000, 100), p=[0.5, 0.15, 0.05, 0.3])
    bounds = np.array([Change(row >= 2, row % 2 == 1).interval for row in cells])
    assert 0.93 < np.mean((bounds[:, 0] <= 0.1) & (bounds[:, 1] >= 0.1)) < 0.97


def test_a_gain_on_the_same_images_counts_although_the_intervals_overlap():
    old, new = attacked(robust=60), attacked(robust=70)
    assert new.interval[1, 0] < old.interval[1, 1]
    assert verdict(old=old, new=new).startswith("new has the highest robust accuracy.")
    assert "p = 0.002" in verdict(old=old, new=new)
    # Release 0.1.0 did not record which images a random subset held.
    unknown = {"old": old.replace(population=999), "new": new.replace(population=999)}
    assert verdict(**unknown).startswith("No run clearly leads")


def test_images_are_paired_by_name_whatever_their_order(tmp_path):
    old, new = sampled([5, 8, 2, 9], robust=[5, 8]), sampled([9, 2, 8, 5, 1], robust=[9, 5, 1])
    runs = as_runs({"old": old, "new": new})
    (found,) = json.loads(exports.summary_json(runs))["comparisons"]
    changed = found["under_attack"]
    assert (changed["fixed"], changed["regressed"]) == (["=pets/<9>.png"], ["=pets/<8>.png"])
    rows = csv.DictReader(io.StringIO(exports.examples_csv(runs)))
    assert [(row["run"], row["file"], row["change"]) for row in rows if row["change"]] == [
        ("new", "'=pets/<9>.png", "fixed"),
        ("new", "'=pets/<8>.png", "regressed"),
    ]
    text = Page(reporting.write_report(runs, tmp_path / "r.html").read_text("utf-8")).text
    assert "new: 1 regressed under attack file true class old new =pets/<8>.png" in text
    assert "new: 1 fixed under attack file true class old new =pets/<9>.png" in text


@pytest.mark.parametrize(
    "other",
    [
        sampled([1, 50, 51, 52], []),
        sampled([1, 2, 3, 4], [], restriction="gradient in band 5"),
        sampled([1, 2, 3, 4], [], setting="L2 1"),
        sampled([1, 2, 3, 4], [], provenance={"data": "others"}),
        sampled([1, 2, 3, 4], []).replace(labels=[0, 0, 0, 1]),
    ],
)
def test_other_images_or_attacks_are_not_paired(other):
    assert pair(sampled([1, 2, 3, 4], []), other) is None


def test_a_model_at_chance_leads_nothing():
    labels = np.arange(200) % 2
    constant = attacked().replace(correct=labels == 0, robust=labels == 0, at_chance=None)
    words = verdict(old=attacked(robust=10), broken=constant, new=attacked(robust=95))
    assert words.startswith("new has the highest robust accuracy.")
    assert words.endswith("Not ranked, as no better than guessing: broken.")
    assert verdict(broken=constant, old=attacked(robust=10)).startswith("Only old can be ranked")
    assert json.loads(exports.summary_json(as_runs(constant)))["robust_accuracy"] is None


def test_runs_that_beat_the_rest_but_not_each_other_share_the_lead():
    runs = {"a": attacked(robust=10), "b": attacked(robust=92), "c": attacked(robust=90)}
    assert comparison.leaders(runs) == ["b", "c"]
    held = attacked(robust=170, restriction="gradient in band 5")
    assert "overstates robustness: held (gradient in band 5)" in verdict(held=held, **runs)


def test_robust_is_plotted_against_clean_only_where_that_differs(tmp_path):
    runs = {"a": attacked(180, 60), "b": attacked(150, 100)}
    charts.tradeoff(figure := Figure(), runs)
    points = [line.get_xydata().tolist() for line in figure.axes[0].lines]
    assert points == [[[0.9, 0.3]], [[0.75, 0.5]]]
    for other, is_plotted in [(runs["b"], True), (attacked(180, 100), False)]:
        page = reporting.write_report(runs | {"b": other}, tmp_path / "r.html").read_text("utf-8")
        assert ("against clean accuracy" in page) == is_plotted


def test_what_several_runs_share_is_said_once():
    left_out = {"left_out": {"ood": "It needs data."}}
    runs = as_runs({name: [bands(provenance=left_out, notes=["Mind it."])] for name in "abc"})
    assert [lead for lead, _ in findings.compare(runs)] == ["The weakest band is 0-15."]
    assert findings.left_out(runs) == ["ood: It needs data."]
    assert len(findings.cautions(runs)) == 1
