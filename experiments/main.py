"""`freqrobust COMMAND`: parses the command's flags, runs it, and words its errors."""

import importlib.util
import logging
import os
import platform
import re
import shlex
import signal
import sys
import textwrap
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from absl import flags

import tf_freqrobust as fr

from . import demo, evaluate, options, report, study, train

COMMANDS = {"demo": demo, "train": train, "evaluate": evaluate, "report": report, "study": study}
FAILED, MISUSED, BELOW_GATE, INTERRUPTED = 1, 2, 3, 130
_WIDTH, _MOST_ERROR_LINES = 100, 10


def run() -> NoReturn:
    """The console script."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    status = main(sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    """Python drops a Ctrl-C that arrives while an object is freed, so it is sent until it ends."""
    again = threading.Timer(1, signal.raise_signal, [signal.SIGINT])
    again.daemon = True
    again.start()
    raise KeyboardInterrupt


def main(arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    name, *rest = arguments or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in ("--version", "help", *options.HELP):
        print(fr.__version__ if name == "--version" else _overview())
        return 0
    if name not in COMMANDS:
        print(f"freqrobust: {name!r} is not a command: {', '.join(COMMANDS)}.", file=sys.stderr)
        return MISUSED

    command, values = COMMANDS[name], define(name)
    if set(rest) & set(options.HELP):
        print(_help(command, values))
        return 0
    try:
        call = parse(name, values, rest)
    except (flags.Error, UnicodeError) as error:
        _complain(name, f"{error}\nSee: freqrobust {name} --help", values)
        return MISUSED

    try:
        if command is not report:
            _import_keras(quietly=not values.debug)
        command.run(call)
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        return INTERRUPTED
    except fr.errors.GateFailed as error:
        _complain(name, str(error), values)
        return BELOW_GATE
    except Exception as error:  # A user's model can raise anything.
        if values.debug:
            raise
        is_worded = isinstance(error, ValueError | OSError | ImportError)
        other = f"Unexpected {type(error).__name__} (--debug shows where): {error}"
        _complain(name, str(error) if is_worded else other, values)
        return FAILED
    return 0


def define(name: str) -> flags.FlagValues:
    """The flags of one command, not yet parsed."""
    values = flags.FlagValues()
    values.set_gnu_getopt()
    COMMANDS[name].define(options.Definer(values))
    options.Definer(values).boolean("debug", "Show tracebacks and the backend's own messages.")
    return values


def parse(name: str, values: flags.FlagValues, arguments: Sequence[str]) -> options.Call:
    """Fills in the flags from the command line, its flag files and its recipe."""
    expanded = _with_flag_files(arguments)
    positional = values(["freqrobust", *expanded])[1:]
    typed = frozenset(flag for flag in values if values[flag].present)
    if "recipe" in values and values.recipe:
        # The recipe goes first, so that the user's flags override it wherever they stand.
        recipe = f"--flagfile={train.RECIPES[values.recipe]}"
        values(["freqrobust", recipe, *expanded])
    if positional and name not in ("report", "study"):
        raise flags.Error(f"Expected only flags such as --name=value, but got {positional[0]!r}.")
    if missing := [flag for flag in COMMANDS[name].REQUIRED if not values[flag].value]:
        raise flags.Error(f"Missing {' and '.join(f'--{flag}' for flag in missing)}.")
    line = shlex.join(["freqrobust", name, *expanded])
    return options.Call(name, values, positional, line, typed)


def _with_flag_files(arguments: Sequence[str], within: Sequence[Path] = ()) -> list[str]:
    """The arguments, with each --flagfile replaced by its lines."""
    expanded, remaining = [], iter(arguments)
    for argument in remaining:
        flag, equals, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
            continue
        file = Path(name if equals else next(remaining, "")).expanduser()
        if not file.is_file() or file in within:
            raise flags.Error(f"The flag file {file} does not exist, or includes itself.")
        lines = (line.strip() for line in file.read_text("utf-8-sig").splitlines())
        kept = (line for line in lines if line and not line.startswith(("#", "//")))
        unquoted = [re.sub(r"""^([^=]+=)(["'])(.*)\2$""", r"\1\3", line) for line in kept]
        expanded += _with_flag_files(unquoted, [*within, file])
    return expanded


def _import_keras(quietly: bool) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        os.environ.setdefault("KERAS_BACKEND", "jax")
    if platform.machine() == "x86_64":  # TensorFlow picks oneDNN only on the newest CPUs.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if not quietly:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for logger in ("absl", "tensorflow"):
        logging.getLogger(logger).addFilter(lambda record: record.levelno >= logging.ERROR)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # As it loads, TensorFlow writes to the descriptor itself, whatever the log level.
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        importlib.import_module("keras")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _complain(name: str, message: str, values: flags.FlagValues) -> None:
    # The library names its arguments in backticks, and the flags share their names.
    message = re.sub(
        r"`(\w+)`", lambda word: f"--{word[1]}" if word[1] in values else word[0], message
    )
    plain = re.sub(r"\x1b\[\d+m|ERROR:: ", "", f"freqrobust {name}: {message}")
    lines = [line[:1000] for line in plain.splitlines() if line.strip()]
    print(*lines[:_MOST_ERROR_LINES], sep="\n", file=sys.stderr)


def _overview() -> str:
    rows = [
        f"  {name:10}{str(module.__doc__).splitlines()[0]}" for name, module in COMMANDS.items()
    ]
    closing = "freqrobust COMMAND --help lists a command's flags."
    return "\n".join(
        [str(fr.__doc__), "", "Usage: freqrobust COMMAND [FLAGS]", "", *rows, "", closing]
    )


def _help(command: ModuleType, values: flags.FlagValues) -> str:
    lines = [str(command.__doc__), "Flags:"]
    for flag in (values[name] for name in values):
        shown = flag.default_unparsed not in (None, "") and not flag.boolean
        lines.append(f"  --{flag.name}={flag.default_unparsed}" if shown else f"  --{flag.name}")
        lines += textwrap.wrap(flag.help, _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)
    lines += [
        "  --flagfile",
        "      A file of flags, one a line. Later flags override earlier ones.",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    run()
