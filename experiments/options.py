"""The kinds of flags, and the flags that several commands share."""

from __future__ import annotations

import contextlib
import dataclasses
import fractions
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

import tf_freqrobust as fr

if TYPE_CHECKING:
    from tf_freqrobust.results.directory import RunDirectory
    from tf_freqrobust.results.settings import Settings

HELP = ("--help", "-help", "-h", "--helpfull", "--helpshort")

# The library's own list needs Keras. A test holds this one to it.
STRATEGIES = ("auto", "mirrored", "multi_worker", "tpu")

# These change how a run is carried out, not what it finds, so a resumed run may change them.
_INCIDENTAL = {
    *("output_dir", "debug", "recipe", "strategy", "cpu_devices", "tpu_address", "tensorboard"),
    *("download", "data_dir", "allow_chance"),
}


@dataclasses.dataclass
class Call:
    """One use of a command. `line` repeats it in a shell, with flag files written out.

    `typed` names the flags that the user gave, as opposed to a recipe or a default. `inherited`
    holds the defaults of the run that is resumed, which may not be today's.
    """

    name: str
    flags: flags.FlagValues
    arguments: list[str]
    line: str
    typed: frozenset[str] = frozenset()
    inherited: dict[str, Any] = dataclasses.field(default_factory=dict)

    def pick(self, *names: str) -> dict[str, Any]:
        """These flags as keyword arguments."""
        return {name: self.flags[name].value for name in names}

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of the flags that differ from their defaults."""
        return [name for name in names if self.flags[name].value != self.flags[name].default]

    @contextlib.contextmanager
    def directory(self, outputs: Sequence[str] = (), **options: Any) -> Iterator[RunDirectory]:
        """Locks --output_dir. If a run is there, flags that neither call gave take its values."""
        from tf_freqrobust.results.directory import RunDirectory

        with RunDirectory.open(self.flags.output_dir, self.name, outputs, **options) as directory:
            directory.provenance["command"] = self.line
            if directory.stored:
                unset = [name for name in self.flags if not self.flags[name].present]
                self.inherited = directory.stored.defaults(unset)
                for name, value in self.inherited.items():
                    self.flags[name].value = value
            yield directory

    def settings(self, *left_out: str, **hashes: Any) -> Settings:
        """The flags that decide the outcome, and the hashes of the files that they name."""
        from tf_freqrobust.results.settings import Settings

        names = [name for name in self.flags if name not in {*_INCIDENTAL, *left_out}]
        given = [name for name in self.changed(names) if self.flags[name].present]
        # What was inherited needs no comparing, and stays as it was stored.
        return Settings(self.pick(*names) | self.inherited | hashes, given)


class _Parser(flags.ArgumentParser):
    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def parse(self, argument: str) -> Any:
        return self._read(argument)


class Definer:
    """Adds flags to one command."""

    def __init__(self, values: flags.FlagValues) -> None:
        self._values = values

    def parsed(self, name: str, read: Callable[[str], Any], default: Any, text: str) -> None:
        flags.DEFINE(_Parser(read), name, default, text, self._values, flags.ArgumentSerializer())

    def text(self, name: str, text: str, default: str | None = None) -> None:
        flags.DEFINE_string(name, default, text, self._values)

    def boolean(self, name: str, text: str, default: bool | None = False) -> None:
        flags.DEFINE_boolean(name, default, text, self._values)

    def count(self, name: str, text: str, default: int | None = None, least: int = 1) -> None:
        flags.DEFINE_integer(name, default, text, lower_bound=least, flag_values=self._values)

    def number(self, name: str, text: str, default: str | None = None) -> None:
        self.parsed(name, number, default, text)

    def numbers(self, name: str, text: str) -> None:
        self.parsed(name, lambda given: [number(part) for part in parts(given)], None, text)

    def choice(
        self, name: str, choices: Collection[str], text: str, default: str | None = None
    ) -> None:
        described = f"{text} One of: {', '.join(choices)}."
        self.parsed(name, lambda given: chosen(given, choices), default, described)

    def check(self, names: list[str], check: Callable[[dict[str, Any]], None]) -> None:
        """Has `check` raise `ValueError` as soon as these flags are parsed, if they disagree."""

        def passes(values: dict[str, Any]) -> bool:
            try:
                check(values)
            except ValueError as error:
                raise flags.Error(str(error)) from None
            return True

        flags.register_multi_flags_validator(names, passes, flag_values=self._values)


def number(text: str) -> float:
    """Reads a decimal or a fraction.

    >>> number("51/255"), number("5e-4")
    (0.2, 0.0005)
    """
    try:
        top, slash, bottom = text.partition("/")
        return float(fractions.Fraction(top) / fractions.Fraction(bottom if slash else 1))
    except (ValueError, ArithmeticError):
        raise ValueError("expected a number such as 0.03 or 8/255.") from None


def whole(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"expected a whole number above 0, but got {text!r}.")
    return int(text)


def parts(text: str, separator: str = ",") -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]


def chosen(text: str, choices: Collection[str]) -> str:
    if text.lower() not in choices:
        raise ValueError(f"{text!r} is not one of {', '.join(choices)}.")
    return text.lower()


def define_output(add: Definer, default: str | None = None) -> None:
    add.text(
        "output_dir", "The folder to write to. Another run's files are never replaced.", default
    )


def define_seed(add: Definer) -> None:
    add.count("seed", "Decides all that is random.", 0, least=0)


def define_threat(add: Definer) -> None:
    add.choice("norm", ("linf", "l2"), "The ball around each image.", "linf")
    add.number("epsilon", "Its radius on the [0, 1] scale. Default: 8/255 for linf, 0.5 for l2.")
    add.text("band", "Keep the perturbation in these frequencies: 0-15,40 or radial:8-16.")
    add.text("gradient_band", "Follow only this part of the gradient (the paper's DCT-PGD).")
    add.number("mix_lambda", "Weigh steps in frequencies 0-31 by this, and in 32-63 by the rest.")
    add.choice("unequal", ("low", "high"), "Unequal epsilon in four bands, favouring this end.")


def define_strategy(add: Definer) -> None:
    add.choice("strategy", STRATEGIES, "The devices and hosts to run on.", "auto")
    add.text("tpu_address", "The name or address of a TPU on another host.")
    add.count("cpu_devices", "Split the CPU into this many replicas, to try a set-up out.")


def strategy(call: Call) -> Any:
    return fr.distribute.strategy(call.flags.strategy, **call.pick("cpu_devices", "tpu_address"))
