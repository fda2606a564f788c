"""Times each feature through the call that users type, beside its peers on the same weights.

    python benchmarks/speed.py --output_dir=DIR --robust_model=robust.keras \\
        --undefended_model=standard.keras --small_test=test.npz --small_train=train.npz \\
        --imagenet=CLASS_FOLDERS --cifar10=cifar10_train.npz

The sides of a row take turns in one process, on a CPU and the TensorFlow backend. On two cores the
rows `triage/resnet/*` take 45 minutes; `--rows='^(?!triage/resnet)'` leaves them out. Only the
chosen rows' data is needed. `requirements.txt` lists the peers.
"""

import gc
import json
import re
import sys
import traceback
from pathlib import Path

from absl import app, flags, logging
from timings import evaluation, machine, race, sweeps, table, training, transforms, vulnerability
from timings.inputs import SMOKE

import tf_freqrobust as fr

OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Keeps finished rows, so that a run resumes.")
CHOSEN = flags.DEFINE_string("rows", "", "Runs the rows in whose names this pattern is found.")
RERUN = flags.DEFINE_bool("rerun", False, "Times the chosen rows again, even if they are finished.")
PEERS = flags.DEFINE_bool("peers", True, "False times ours alone, for profiling.")
ROUNDS = flags.DEFINE_integer("rounds", None, "Warm turns of each side. By default, the row's own.")

ROWS = {
    name: build
    for family in (machine, transforms, evaluation, vulnerability, sweeps, training)
    for name, build in family.ROWS.items()
}


def log_file() -> Path | None:
    """A file for each kind of run, so that a trial never stands in for a full row."""
    if OUTPUT_DIR.value is None:
        return None
    Path(OUTPUT_DIR.value).mkdir(parents=True, exist_ok=True)
    stem = ("smoke" if SMOKE.value else "speed") + ("" if PEERS.value else "_without_peers")
    return Path(OUTPUT_DIR.value, f"{stem}.jsonl")


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)  # ART logs every batch.
    names = [name for name in ROWS if re.search(CHOSEN.value, name)]
    if not names:
        raise app.UsageError(f"--rows matches none of: {' '.join(ROWS)}")
    log, failed = log_file(), []
    lines = log.read_text().splitlines() if log and log.exists() else []
    records = {record["name"]: record for record in map(json.loads, lines)}
    for name in names:
        try:
            row = ROWS[name]()
            if not RERUN.value and records.get(name, {}).get("work") == row.work:
                continue
            records.pop(name, None)
            print(f"{name}: {row.work}", file=sys.stderr)
            rounds = ROUNDS.value if ROUNDS.value is not None else 1 if SMOKE.value else row.rounds
            records[name] = {"name": name} | race.run(row, rounds, PEERS.value)
        except Exception:  # One broken row must not cost a long run the others.
            traceback.print_exc()
            failed.append(name)
            continue
        if log:
            with log.open("a") as file:
                print(json.dumps(records[name]), file=file)
        gc.collect()
    print(fr.distribute.hardware(), end="\n\n")
    print(table.markdown([records[name] for name in ROWS if name in records]))
    if failed:
        raise SystemExit(f"These rows failed: {' '.join(failed)}")


if __name__ == "__main__":
    app.run(main)
