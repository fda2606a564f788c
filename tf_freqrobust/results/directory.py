"""A run's directory: whose it is, and how far the work got."""

import contextlib
import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from tf_freqrobust.errors import DirectoryInUse
from tf_freqrobust.results import storage
from tf_freqrobust.results.files import PathLike, write_atomically
from tf_freqrobust.results.result import Result
from tf_freqrobust.results.settings import Settings

FORMAT_VERSION = 1
STATE_FILE, PROGRESS_FILE = "freqrobust.json", "adversarial_progress.npz"
REPORT_FILE, SUMMARY_FILE, LOCK_FILE = "report.html", "summary.csv", ".freqrobust.lock"
JSON_FILE, EXAMPLES_FILE = "summary.json", "examples.csv"
_OUTPUTS = (REPORT_FILE, SUMMARY_FILE, JSON_FILE, EXAMPLES_FILE, PROGRESS_FILE, "results/*.npz")

# Release 0.1.0 did not list a step's files. Its other steps left one result of their own name.
_RESULTS_OF_0_1 = {
    "noise_gradients": ["noise_gradients", "noise_gradients_8x8", "noise_gradients_per_class"],
    "amplitude_phase": ["amplitude_phase", "phase_templates"],
    "galleries": ["band_gallery", "adversarial_gallery"],
    "embedding": ["spectrum_embedding"],
}
_held: set[tuple[int, Path]] = set()


@contextlib.contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """Keeps other processes and threads out of a directory. The system unlocks it after a kill."""
    key, is_new = (threading.get_ident(), path.resolve()), not path.exists()
    if key in _held:
        yield
        return
    if not is_new and not path.is_dir():
        raise ValueError(f"`output_dir` must be a folder, but {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / LOCK_FILE).acquire(timeout=wait)
    except filelock.Timeout:
        raise DirectoryInUse(
            f"Another run is using {path}. Wait until it ends, or choose another `output_dir`."
        ) from None
    with lock:
        _held.add(key)
        try:
            yield
        finally:
            _held.remove(key)
            if is_new:  # A mistake in the set-up leaves no empty folder behind.
                _remove_if_unused(path)


def _remove_if_unused(path: Path) -> None:
    with contextlib.suppress(OSError):
        if list(path.iterdir()) == [path / LOCK_FILE]:
            (path / LOCK_FILE).unlink()
            path.rmdir()


class RunDirectory:
    """Refuses a directory where this run would replace anything that it did not write itself.

    Attributes:
        writes: False on a worker that is not the chief.
        stored: The settings of the run that is resumed, or None.
        samples: How many images each measure was given, which a resumed run keeps.
        provenance: What is added to that of every result saved, such as the command.
        finished_by_0_1: The steps whose results are from before hidden gradients were repaired.
    """

    def __init__(self, path: Path, owner: str, outputs: Sequence[str], writes: bool) -> None:
        self.path, self.writes, self._owner = path, writes, owner
        self._patterns = (*_OUTPUTS, *outputs)
        self.stored: Settings | None = None
        self.samples: dict[str, Any] = {}
        self.provenance: dict[str, Any] = {}
        self.finished_by_0_1: set[str] = set()
        self._files: dict[str, list[str]] = {}
        self._settings = Settings({})
        output = self._first_output()
        if (path / STATE_FILE).exists():
            self._read_state(has_output=output is not None)
        elif output:
            raise ValueError(f"{output} could be overwritten. Choose another `output_dir`.")

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        path: PathLike,
        owner: str,
        outputs: Sequence[str] = (),
        *,
        writes: bool = True,
        wait: float = 0,
    ) -> Iterator["RunDirectory"]:
        """Locks it for `owner`, a command or function. `outputs` are patterns of further files."""
        path = Path(path).expanduser()
        with locked(path, wait) if writes else contextlib.nullcontext():
            directory = cls(path, owner, outputs, writes)
            try:
                yield directory
            except BaseException:
                if writes and not directory._first_output():
                    (path / STATE_FILE).unlink(missing_ok=True)
                raise

    def claim(self, settings: Settings) -> None:
        """Records the settings. Raises if they are not those of the run that is here."""
        if self.stored:
            self.stored.check_same(settings, self.path, as_flags=self._owner.isidentifier())
        self._settings = settings
        self.write_state()

    def finished(self, step: str) -> list[Result] | None:
        """A step's results, or None if it was never finished or one of its files is gone."""
        files = [self.path / file for file in self._files.get(step, ())]
        if step in self._files and all(file.exists() for file in files):
            return [storage.load_file(file) for file in files]
        return None

    def finish(self, step: str, results: Iterable[Result], folder: str = "") -> list[Result]:
        """Saves one step's results, so that a resumed run passes over it. Returns them as saved."""
        saved = [r.replace(provenance={**r.provenance, **self.provenance}) for r in results]
        if self.writes:
            files = [result.save(self.path / folder) for result in saved]
            self._files[step] = [file.relative_to(self.path).as_posix() for file in files]
            self.finished_by_0_1.discard(step)
            self.write_state()
        return saved

    def write_state(self) -> None:
        state = {
            "format_version": FORMAT_VERSION,
            "command": self._owner,
            "settings": self._settings.values,
            "given": self._settings.given,
            "samples": self.samples,
            "finished": self._files,
            "finished_by_0_1": sorted(self.finished_by_0_1),
        }
        if self.writes:
            with write_atomically(self.path / STATE_FILE) as draft:
                draft.write_text(json.dumps(state, indent=1), "utf-8")

    def _first_output(self) -> Path | None:
        return next((file for pattern in self._patterns for file in self.path.glob(pattern)), None)

    def _read_state(self, has_output: bool) -> None:
        state = read_record(self.path / STATE_FILE, "command", "settings", "finished")
        if state["command"] != self._owner:
            raise ValueError(
                f"{self.path} holds the output of {state['command']}, not of {self._owner}. "
                f"Choose another `output_dir`, such as {self.path / self._owner}."
            )
        if "given" not in state:  # Release 0.1.0 wrote neither, so they are the user's own.
            for file in (self.path / JSON_FILE, self.path / EXAMPLES_FILE):
                if file.exists():
                    raise ValueError(f"{file} could be overwritten. Move it, and run this again.")
        if not has_output:  # The run was killed before it wrote anything, so it may still change.
            return
        self.stored = Settings(state["settings"], state.get("given"))
        self.samples, self._files = state.get("samples", {}), state["finished"]
        self.finished_by_0_1 = set(state.get("finished_by_0_1", ()))
        if isinstance(state["finished"], list):
            self.finished_by_0_1 = set(state["finished"])
            self._files = {
                step: [f"results/{name}.npz" for name in _RESULTS_OF_0_1.get(step, [step])]
                for step in state["finished"]
            }


def read_record(file: Path, *required: str) -> dict[str, Any]:
    """A directory's JSON record, if it is whole and of our format."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        record = json.loads(file.read_bytes())
        if record["format_version"] == FORMAT_VERSION and record.keys() >= set(required):
            return record
    raise ValueError(
        f"{file} is damaged, or is not one that this release wrote. Move its folder away to start "
        "afresh, or choose another `output_dir`."
    )
