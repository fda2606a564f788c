"""Planning, reuse, shards and merging, with a stand-in for the work of a cell."""

import json
import re
import threading
import time

import numpy as np
import pytest

import tf_freqrobust as fr
from tf_freqrobust.experiments import main
from tf_freqrobust.experiments.studies import catalogue, cells, store, worker

pytestmark = pytest.mark.once
RESULT = fr.results.Result.from_counts(1, 1, name="clean", title="Clean", quantity="accuracy")


@pytest.fixture
def ran(monkeypatch):
    """The cells that were run. Each gives an accuracy that tells its training's flags."""
    log = []

    def run(self, cell):
        model = cells.model_of(cell)
        assert model is cell or self._store.has(model)
        log.append(cell)
        time.sleep(0.01)
        right = 10 * ("drop_band" not in model.flags) + ("32" in model.flags.get("drop_band", ""))
        fields = {"name": "clean", "title": "Clean", "quantity": "accuracy"}
        fr.results.Result.from_counts(right, 10, **fields).save(self._store.folder(cell))

    monkeypatch.setattr(worker.Worker, "run", run)
    return log


def study(folder, *arguments, name="frequency_drop", scale="smoke"):
    return main.main(["study", name, f"--scale={scale}", f"--output_dir={folder}", *arguments])


def names(some):
    return sorted(cell.name for cell in some)


def test_a_study_draws_its_cells_and_records_their_cost(tmp_path, ran):
    assert study(tmp_path) == 0
    grid = fr.results.load(tmp_path)["frequency_drop.sample.accuracy"]
    assert grid.axes == (("dropped band", ("0-31", "32-63")), ("drop rate", (0.0, 0.9)))
    np.testing.assert_allclose(grid.values, [[1, 0], [1, 0.1]])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "data:image/png" in page and "6 cells took" in page
    record = json.loads((tmp_path / "cells" / ran[0].name / "cell.json").read_text())
    assert re.search("cores? of", record["hardware"]) and record["hardware"] in page
    assert record["seconds"] >= 0 and record["settings"]["flags"]["method"] == "standard"


def test_finished_cells_are_reused_also_by_another_study(tmp_path, ran):
    study(tmp_path, "--shard=0/1")
    first = names(ran)
    assert len(first) == len(set(first)) == 6
    study(tmp_path, "--shard=0/1")
    assert names(ran) == first
    study(tmp_path, "--shard=0/1", name="band_limited")
    assert [cell.measure for cell in ran[6:]] == ["bands", "bands"]


def test_a_dry_run_lists_the_cells_and_needs_no_data(tmp_path, ran, capsys):
    assert study(tmp_path / "new", "--dry_run", "--datasets=tiny_imagenet", scale="paper") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[-1] == "74 cells, 37 of them trainings. Already done: 0."
    assert sum("--drop_rate" in line and line.startswith("to do") for line in lines) == 36
    assert not ran and not (tmp_path / "new").exists()


def test_shards_merge_into_the_result_of_one_run(tmp_path, ran, capsys):
    study(tmp_path / "whole")
    whole = names(ran)
    ran.clear()
    for index in range(2):
        assert study(tmp_path / str(index), f"--shard={index}/2") == 0
    assert names(ran) == whole
    assert study(tmp_path / "merged", f"--merge={tmp_path / '0'}") == 1
    assert "2 of the 6 cells are finished in none" in capsys.readouterr().err
    assert study(tmp_path / "merged", f"--merge={tmp_path / '0'},{tmp_path / '1'}") == 0
    (merged,), (single,) = (fr.results.load(tmp_path / n).values() for n in ("merged", "whole"))
    np.testing.assert_array_equal(merged.values, single.values)
    assert names(ran) == whole


def test_workers_that_share_a_directory_run_each_cell_once_and_in_order(tmp_path):
    from tf_freqrobust.experiments.studies.scales import SCALES

    figures = catalogue.figures("lambda_tradeoff", SCALES["small"][0])
    needed, log = cells.with_trainings(figures[0].cells.values()), []

    def work():
        shared = store.Store(tmp_path)
        for cell in shared.claims(needed, lambda _: False):
            log.append((cell, cell is cells.model_of(cell) or shared.has(cell.model)))
            time.sleep(0.005)
            RESULT.save(shared.folder(cell))
            shared.finish(cell, inputs={}, seconds=0, hardware="")

    workers = [threading.Thread(target=work) for _ in range(5)]
    for thread in workers:
        thread.start()
    for thread in workers:
        thread.join()
    assert names(cell for cell, _ in log) == names(needed)
    assert all(was_ready for _, was_ready in log)


def test_a_failed_cell_stops_only_what_needs_it(tmp_path, ran, monkeypatch, capsys):
    run = worker.Worker.run

    def fail_in_low_band(self, cell):
        if cells.model_of(cell).flags.get("drop_band") == "0-31":
            raise ValueError("The weights became NaN.")
        run(self, cell)

    with monkeypatch.context() as patch:
        patch.setattr(worker.Worker, "run", fail_in_low_band)
        assert study(tmp_path) == 1
    assert len(ran) == 4 and "became NaN" in capsys.readouterr().err
    assert not (tmp_path / "report.html").exists()
    assert study(tmp_path, "--shard=0/1") == 0 and len(ran) == 6


def test_cells_of_other_data_are_never_mixed(tmp_path, ran, rng, capsys):
    images, labels = rng.integers(256, size=(20, 8, 8), dtype="uint8"), np.arange(20) % 10
    np.savez(tmp_path / "other.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    other = f"--data={tmp_path / 'other.npz'}"
    study(tmp_path / "a", "--shard=0/2")
    assert study(tmp_path / "b", "--shard=1/2", other) == 0
    assert study(tmp_path / "a", other) == 1
    assert study(tmp_path / "b", "--shard=1/2") == 1
    assert study(tmp_path / "c", f"--merge={tmp_path / 'a'},{tmp_path / 'b'}") == 1
    assert capsys.readouterr().err.count("was made from other test images (sample") == 3
    assert len(ran) == 6 and not (tmp_path / "c" / "cells").exists()


def test_data_without_splits_is_refused(tmp_path, ran, capsys):
    np.savez(tmp_path / "all.npz", images=np.zeros((10, 8, 8), "uint8"), labels=np.arange(10))
    assert study(tmp_path / "out", f"--data=sample={tmp_path / 'all.npz'}") == 1
    assert "tested on their training images" in capsys.readouterr().err and not ran


@pytest.mark.parametrize(
    ("arguments", "options", "said"),
    [
        ([], {"name": "lambda"}, "Name some studies: all, noise_gradients"),
        (["--shard=2/2"], {}, "I from 0 to N - 1"),
        (["--shard=0/2", "--merge=a"], {}, "not both"),
        (["--datasets=cifar10"], {}, "--datasets must be some of sample"),
        (["--data=cifar=a"], {}, "'cifar' is not one of"),
        (["--datasets=imagenet"], {"scale": "small"}, "has nothing on imagenet"),
        (["--datasets=tiny_imagenet"], {"scale": "paper"}, "--data=tiny_imagenet=PATH"),
    ],
)
def test_mistakes_are_named_before_any_work(tmp_path, ran, capsys, arguments, options, said):
    assert study(tmp_path, *arguments, **options) != 0
    assert said in capsys.readouterr().err and not ran


def test_another_runs_report_is_not_replaced(tmp_path, ran):
    (tmp_path / "report.html").write_text("mine")
    assert study(tmp_path) == 1
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_cell_whose_result_is_gone_is_run_again(tmp_path, ran):
    study(tmp_path, "--shard=0/1")
    (tmp_path / "cells" / ran[-1].name / "results/clean.npz").unlink()
    assert study(tmp_path, "--shard=0/1") == 0
    assert names(ran[6:]) == [ran[5].name]
