import csv
import dataclasses
import io
import json
import pathlib
import zipfile

import keras
import numpy as np
import pytest
from scipy import stats

from tf_freqrobust import results
from tf_freqrobust.results import AdversarialResult, Result, Stage

pytestmark = pytest.mark.once


def grid(**changes):
    fields = {
        "name": "corruptions",
        "title": "Error by corruption",
        "quantity": "error",
        "axes": [("corruption", ["fog", "snow"]), ("severity", [1, 3, 5])],
        "baseline": 0.1,
        "summary": {"mean error": 0.35},
        "arrays": {"names": np.array(["é", "b"]), "pixels": np.arange(4, dtype="uint8")},
        "setting": "generated",
        "notes": ["A note."],
        "provenance": {"seed": np.int64(3), "data": {"name": "x", "subset": {"of": 500}}},
    }
    return Result.from_counts([[1, 2, 3], [4, 5, 6]], 10, **fields | changes)


def verdicts(**changes):
    fields = {
        "labels": [2, 0, 0, 2, 2],
        "correct": [1, 1, 0, 1, 1],
        "robust": [1, 0, 0, 0, 1],
        "stages": [Stage("gradient", 2, 40, 5), Stage("black box", 0, 0, 1000)],
        "class_names": ["cat", "dog", "=1+1"],
        "loss": "margin",
    }
    return AdversarialResult(**fields | changes)


def assert_same(one, other):
    assert type(one) is type(other)
    for field in dataclasses.fields(one):
        np.testing.assert_equal(getattr(one, field.name), getattr(other, field.name), field.name)


def with_header(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["result.json"] = json.dumps(json.loads(members["result.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_wilson_interval_matches_scipy(rng):
    for n in [1, 2, 10, 1000]:
        for k in {0, n, *rng.integers(0, n, 3)}:
            expected = stats.binomtest(k, n).proportion_ci(method="wilson")
            np.testing.assert_allclose(results.wilson_interval(k, n), expected, atol=1e-12)


def test_no_trials_give_no_value_and_the_widest_interval():
    result = Result.from_counts(
        [0, 1], [0, 2], name="a", title="A", quantity="q", axes=[("x", ["a", "b"])]
    )
    assert np.isnan(result.values[0])
    assert result.interval[0].tolist() == [0, 1]
    assert "n/a" in str(result)


@pytest.mark.parametrize("make", [grid, verdicts])
def test_saving_keeps_every_field(make, tmp_path):
    result = make(restriction="perturbation in band 0-15")
    result.save(tmp_path / "new" / "folder")
    assert_same(results.load(tmp_path / "new" / "folder")[result.name], result)


def test_numpy_and_json_alone_read_a_result(tmp_path):
    with np.load(grid().save(tmp_path), allow_pickle=False) as stored:
        assert stored["values"][1, 2] == 0.6
        header = json.loads(stored["result.json"])
    assert header["format_version"] == results.FORMAT_VERSION
    assert header["axes"][1] == ["severity", [1, 3, 5]]
    versions = header["provenance"]["versions"]
    assert (versions["numpy"], versions["keras"]) == (np.__version__, keras.__version__)


def test_results_of_format_version_1_still_open():
    """These files are never regenerated: they stand for what users have on disk."""
    stored = results.load(pathlib.Path(__file__).parent / "stored_v1")
    versions = {"versions": {"tf_freqrobust": "0.1.0"}}
    assert_same(stored["corruptions"], grid(provenance=grid().provenance | versions))
    assert_same(
        stored["adversarial"],
        verdicts(restriction="perturbation in band 0-15", in_band_energy=0.9, provenance=versions),
    )


def test_a_newer_format_is_refused_with_the_fix(tmp_path):
    with_header(grid().save(tmp_path), format_version=results.FORMAT_VERSION + 1)
    with pytest.raises(ValueError, match=r"corruptions.npz.*format version 2.*Upgrade"):
        results.load(tmp_path)


def test_a_field_added_by_a_later_release_is_ignored(tmp_path):
    with_header(grid().save(tmp_path), added_later=1)
    assert_same(results.load(tmp_path)["corruptions"], grid())


def test_a_damaged_file_is_named(tmp_path):
    path = grid().save(tmp_path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"Cannot open the result .*corruptions.npz"):
        results.load(tmp_path)


def test_nothing_is_pickled_or_unpickled(tmp_path):
    objects = np.array([{}], dtype=object)
    with pytest.raises(ValueError, match="allow_pickle"):
        grid(arrays={"objects": objects}).save(tmp_path)
    with (
        zipfile.ZipFile(grid().save(tmp_path), "a") as archive,
        archive.open("arrays/objects.npy", "w") as member,
    ):
        np.save(member, objects)
    with pytest.raises(ValueError, match="allow_pickle"):
        results.load(tmp_path)


def test_a_folder_without_results_is_refused(tmp_path):
    np.savez(tmp_path / "data.npz", images=np.zeros(3))
    with pytest.raises(ValueError, match="has none"):
        results.load(tmp_path)


def test_a_failed_save_leaves_the_old_result_and_no_litter(tmp_path, monkeypatch):
    path = grid().save(tmp_path)

    def disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", disk_full)
    with pytest.raises(OSError, match="No space"):
        grid(title="Newer").save(tmp_path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(results.load(tmp_path)["corruptions"], grid())


def test_the_draft_of_a_killed_save_is_not_loaded(tmp_path):
    path = grid().save(tmp_path)
    with results.write_atomically(path) as draft:
        draft.write_bytes(b"half")
        assert list(results.load(tmp_path)) == ["corruptions"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "../up"}, "`name`"),
        ({"name": ".hidden"}, "`name`"),
        ({"axes": [("corruption", ["fog"]), ("severity", [1, 3, 5])]}, "`axes`"),
        ({"interval": np.zeros((2, 3))}, "`interval`"),
    ],
)
def test_bad_fields_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        grid().replace(**changes)


@pytest.mark.parametrize(
    "changes",
    [{"robust": [1, 1, 1, 1, 1]}, {"robust": [0]}, {"labels": [], "correct": [], "robust": []}],
)
def test_impossible_verdicts_are_refused(changes):
    with pytest.raises(ValueError, match="`robust`"):
        verdicts(**changes)


def test_a_result_does_not_change_with_its_inputs():
    robust = np.array([True, False, False, False, True])
    result = verdicts(robust=robust)
    robust[:] = False
    assert result.robust.sum() == 2
    with pytest.raises(ValueError, match="read-only"):
        result.robust[1] = True


def test_accuracies_overall_and_by_class():
    result = verdicts()
    assert (result.clean_accuracy, result.robust_accuracy) == (0.8, 0.4)
    assert (result.gradient_passes, result.forward_passes) == (40, 1005)
    by_class = result.per_class()
    assert by_class.axes[0].labels == ("cat", "=1+1")
    np.testing.assert_allclose(by_class.values, [[0.5, 0], [1, 2 / 3]])
    np.testing.assert_allclose(by_class.interval[1, 1], results.wilson_interval(2, 3))


def test_a_restriction_is_named_everywhere_and_never_called_robust():
    result = verdicts(restriction="gradient in band 0-15")
    for shown in (result, result.per_class()):
        for words in (str(shown), repr(shown), shown.heading, shown.to_csv()):
            assert "gradient in band 0-15" in words
            assert "robust" not in words.lower()
    assert verdicts().heading == "Robust accuracy"


def test_a_subset_says_so():
    assert "a random subset of 10 of 500 images" in str(grid())
    assert next(csv.DictReader(io.StringIO(grid().to_csv())))["random subset of"] == "500"
    assert "subset" not in str(verdicts(population=5))


def test_csv_has_a_row_for_each_value(tmp_path):
    grid().to_csv(tmp_path / "grid.csv")
    with (tmp_path / "grid.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [(row["corruption"], row["severity"], float(row["error"])) for row in rows[2:4]] == [
        ("fog", "5", 0.3),
        ("snow", "1", 0.4),
    ]
    assert float(rows[0]["high"]) == results.wilson_interval(1, 10)[1]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", " =1"])
def test_no_text_in_a_csv_is_a_formula(name):
    table = verdicts(class_names=[name, "", 'a,"b"\nc']).per_class().to_csv()
    rows = list(csv.reader(io.StringIO(table)))
    assert (rows[1][0], rows[3][0]) == (f"'{name}", 'a,"b"\nc')


def test_only_a_true_zero_or_one_prints_as_one():
    assert [grid().format(value) for value in (0, 1e-4, 0.9999, 1)] == [
        *("0.0%", "<0.1%", ">99.9%", "100.0%")
    ]


def test_a_large_result_prints_its_extremes():
    values = np.zeros((30, 40))
    values[7, 9] = 2.5
    axes = [("row", range(30)), ("column", range(40))]
    printed = str(Result(name="a", title="A", quantity="size", values=values, axes=axes, count=1))
    assert "highest: 2.5 at row 7, column 9" in printed
    assert len(printed.splitlines()) < 10


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    from tf_freqrobust.reporting import write_report

    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    result = results.AdversarialResult(labels=[0], correct=[1], robust=[0])
    result.to_csv("~/a.csv")
    written = [result.save("~/run"), write_report(results.load("~/run"), "~/a.html")]
    assert all(path.exists() for path in [*written, tmp_path / "home/a.csv"])
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
