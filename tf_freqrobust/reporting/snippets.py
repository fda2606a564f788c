"""Commands and code that a reader can paste, made from how a result was measured."""

import shlex
from pathlib import PurePath
from typing import Any

from tf_freqrobust.results import Result

Flags = dict[str, str | None]
"""Values by name. None is a flag without a value, such as --skip_broken."""

# How the model and the data are read. `train` takes these too.
_SHARED_FLAGS = (
    *("value_range", "mean", "std", "preprocess", "output", "import_module", "image_size"),
    *("channels", "resize", "interpolation", "class_names", "skip_broken", "data_dir", "download"),
    *("file_column", "label_column", "image_dir", "allow_outside", "norm"),
)
_ATTACK_FLAGS = ("attack", "effort", "attack_steps", "restarts")
_BAND_FLAGS = ("band", "gradient_band", "mix_lambda", "unequal")
_TRAINABLE = (".keras", ".h5", ".hdf5")


class Shell:
    """Follows up on a `freqrobust evaluate` command. New runs go into folders inside its own."""

    def __init__(self, result: Result) -> None:
        self._result, self._flags = result, _flags(result.provenance["command"])
        self._folder = PurePath(self._flags.get("output_dir") or ".")
        self._flags.pop("fail_under", None)

    def measure_fully(self) -> str:
        """Robust accuracy by Triage, with every frequency allowed."""
        return self._attack_again("triage", *_ATTACK_FLAGS, *_BAND_FLAGS)

    def measure_all_images(self) -> str:
        return self._attack_again("all_images", samples="all")

    def lend_gradient(self) -> str:
        return self._attack_again("surrogate", *_ATTACK_FLAGS, surrogate="FLOAT_MODEL.keras")

    def harden(self) -> str:
        return self._train("hardened", "adversarial")

    def train_with_apr(self) -> str:
        return self._train("apr", "corruptions", method="standard", augment="apr_sp")

    @property
    def before_training(self) -> str:
        """What the reader must know of the command that trains."""
        sentences = []
        if not _is_trainable(self._flags.get("model")):
            sentences.append(
                "An exported model cannot be trained, so train the Keras file that it was made"
                " from, and export that again."
            )
        if not self._training_data:
            sentences.append(
                "This data has no training part, so the command trains on most of it and is"
                " measured on the rest. If you have training images, give them to train as --data."
            )
        return " ".join(sentences)

    @property
    def _training_data(self) -> str | None:
        data = self._result.provenance.get("data")
        has_splits = isinstance(data, dict) and data.get("split")
        return self._flags["data"] if has_splits else self._result.provenance.get("training_data")

    def _attack_again(self, folder: str, *dropped: str, **changes: str) -> str:
        dropped += ("measures", "samples", "ood_data", "corrupted_data", "epsilons")
        return self._evaluate(self._folder / folder, *dropped, measures="adversarial", **changes)

    def _evaluate(self, folder: PurePath, *dropped: str, **changes: str) -> str:
        kept = {name: value for name, value in self._flags.items() if name not in dropped}
        return _line("evaluate", kept | changes | {"output_dir": str(folder)})

    def _train(self, name: str, measure: str, **settings: str) -> str:
        """Trains, measures the new model as the old one was measured, and compares the two."""
        folder, data = self._folder / name, self._training_data or self._flags["data"]
        files = (self._flags.get(flag) for flag in ("model", "surrogate"))
        model = next(filter(_is_trainable, files), "KERAS_MODEL.keras")
        flags: Flags = {"model": model, "data": data, "epsilon": _epsilon(self._result, "/")}
        if data != self._flags["data"]:
            flags["test_data"] = self._flags["data"]
        flags |= {flag: self._flags[flag] for flag in _SHARED_FLAGS if flag in self._flags}
        if model != self._flags.get("model"):
            return _line("train", flags | settings | {"output_dir": str(folder)})
        # A random sample of the held-out images would share too few with this run's to pair them.
        sample = {} if self._training_data else {"measures": measure, "samples": "all"}
        dropped = ("surrogate", "ood_data", "epsilons") if sample else ("surrogate",)
        trained = str(folder / "model.keras")
        compared = {"labels": f"original,{name}", "output_dir": str(folder / "comparison")}
        return "\n".join(
            [
                _line("train", flags | settings | {"output_dir": str(folder)}),
                self._evaluate(folder / "evaluate", *dropped, model=trained, **sample),
                _line("report", compared, str(self._folder), str(folder / "evaluate")),
            ]
        )


class Python:
    """Follows up on a call in which the model was `model` and the images were `data`."""

    before_training = "Here training_data is your training set as (images, labels)."

    def __init__(self, result: Result) -> None:
        threat = result.provenance["threat"]
        low, high = threat.get("value_range", (0, 1))
        self._range = "" if (low, high) == (0, 1) else f", value_range=({low:g}, {high:g})"
        self._threat = (
            f'threat = fr.Threat("{threat["norm"]}", {_epsilon(result, " / ")}{self._range})'
        )

    def measure_fully(self) -> str:
        return f"{self._threat}\nprint(fr.evaluate(model, data, threat))"

    def measure_all_images(self) -> str:
        return f'{self._threat}\nfr.assess(model, data, threat, "adversarial", samples="all")'

    def lend_gradient(self) -> str:
        return f"{self._threat}\nprint(fr.evaluate(model, data, threat, surrogate=float_model))"

    def harden(self) -> str:
        return self._compared("adversarial", "new_model = fr.harden(model, training_data, threat)")

    def train_with_apr(self) -> str:
        return self._compared(
            "corruptions",
            "new_model = keras.models.clone_model(model)",
            "new_model.set_weights(model.get_weights())",
            f'apr = fr.layers.APR("sp"{self._range})',
            "trainer = fr.StandardTrainer(new_model, threat, augment=apr)",
            'trainer.compile(optimizer="adam")',
            "trainer.fit(*training_data, epochs=10)",
        )

    def _compared(self, measure: str, *training: str) -> str:
        return "\n".join(
            [
                self._threat,
                *training,
                f'before = fr.assess(model, data, threat, "{measure}")',
                f'after = fr.assess(new_model, data, threat, "{measure}")',
                'fr.reporting.write_report({"old": before, "new": after}, "comparison.html")',
            ]
        )


def for_result(result: Result) -> Shell | Python | None:
    """None for a result of another command, or one that does not say what its threat was."""
    if not isinstance(result.provenance.get("threat"), dict):
        return None
    if not (command := result.provenance.get("command")):
        return Python(result)
    is_evaluate = command.startswith("freqrobust evaluate ")
    return Shell(result) if is_evaluate and _flags(command).keys() >= {"model", "data"} else None


def _flags(command: str) -> Flags:
    """Later flags override earlier ones. `evaluate` takes nothing but flags and their values.

    >>> _flags("freqrobust evaluate --data 'my photos' --seed=1 --skip_broken --seed=2")
    {'data': 'my photos', 'seed': '2', 'skip_broken': None}
    """
    flags: Flags = {}
    name = ""
    for word in shlex.split(command)[2:]:
        if word.startswith("-") and word.lstrip("-")[:1].isalpha():
            name, equals, value = word.lstrip("-").partition("=")
            flags[name] = value if equals else None
        else:
            flags[name] = word
    return flags


def _line(command: str, flags: dict[str, Any], *folders: str) -> str:
    words = [f"--{k}" if v is None else f"--{k}={shlex.quote(v)}" for k, v in flags.items()]
    return " ".join(["freqrobust", command, *map(shlex.quote, folders), *words])


def _epsilon(result: Result, slash: str) -> str:
    """Exactly the result's, in 255ths where that is a round number of them."""
    threat = result.provenance["threat"]
    levels = round(255 * threat["epsilon"], 2)
    is_round = threat["norm"] == "linf" and levels / 255 == threat["epsilon"]
    return f"{levels:g}{slash}255" if is_round else repr(threat["epsilon"])


def _is_trainable(model: str | None) -> bool:
    return PurePath(model or "").suffix.lower() in _TRAINABLE
