"""The kinds of flags, and the flags that several commands share."""

import dataclasses
import fractions
from collections.abc import Callable, Collection, Iterable
from typing import Any

from absl import flags

HELP = ("--help", "-help", "-h", "--helpfull", "--helpshort")

# The library's own lists need Keras. A test holds these to them.
STRATEGIES = ("auto", "mirrored", "multi_worker", "tpu")
PREPROCESSING = (
    *("resnet", "resnet50", "vgg16", "vgg19", "resnet_v2", "inception_v3", "inception_resnet_v2"),
    *("xception", "mobilenet", "mobilenet_v2", "nasnet", "efficientnet", "efficientnet_v2"),
    *("mobilenet_v3", "convnext", "densenet", "torchvision"),
)

# These change how a run is carried out, not what it finds, so a resumed run may change them.
_INCIDENTAL = {
    *("output_dir", "debug", "recipe", "strategy", "cpu_devices", "tpu_address", "tensorboard"),
    *("download", "data_dir", "allow_chance"),
}


@dataclasses.dataclass(frozen=True)
class Call:
    """One use of a command. `line` repeats it in a shell, with flag files written out.

    `typed` names the flags that the user gave, as opposed to a recipe or a default.
    """

    name: str
    flags: flags.FlagValues
    arguments: list[str]
    line: str
    typed: frozenset[str] = frozenset()

    def pick(self, *names: str) -> dict[str, Any]:
        """These flags as keyword arguments."""
        return {name: self.flags[name].value for name in names}

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of the flags that differ from their defaults."""
        return [name for name in names if self.flags[name].value != self.flags[name].default]

    def settings(self, *left_out: str) -> dict[str, Any]:
        """The flags that decide the outcome."""
        return self.pick(*(name for name in self.flags if name not in {*_INCIDENTAL, *left_out}))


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


def _size(text: str) -> tuple[int, int]:
    sides = [whole(side) for side in parts(text.lower().replace("x", ","))]
    if len(sides) not in (1, 2):
        raise ValueError("expected one number, or HEIGHTxWIDTH.")
    return sides[0], sides[-1]


def define_output(add: Definer, default: str | None = None) -> None:
    add.text(
        "output_dir", "The folder to write to. Another run's files are never replaced.", default
    )


def define_seed(add: Definer) -> None:
    add.count("seed", "Decides all that is random.", 0, least=0)


def define_data(add: Definer) -> None:
    add.text(
        "data",
        "sample (embedded Fashion-MNIST), a folder of class folders, an .npz with images and "
        "labels, or a TFDS name. Required.",
    )
    add.parsed(
        "image_size", _size, None, "224, or HEIGHTxWIDTH. Default: the model's or the data's."
    )
    add.count("channels", "1 or 3. Default: the model's or the data's.")
    add.choice(
        "resize",
        ("crop", "imagenet", "stretch"),
        "How images of another size are fitted. Default: imagenet (256, then the central 224) for "
        "a model of 1,000 classes or with --crop=resized_crop, and else crop.",
    )
    add.choice("interpolation", ("bilinear", "bicubic"), "For resizing.", "bilinear")
    add.text("class_names", "A text file of the model's classes, one a line in label order.")
    add.boolean("skip_broken", "Leave out unreadable image files, where the default is to stop.")
    add.text("data_dir", "Where TFDS keeps its data.")
    add.boolean("download", "Let TFDS download a data set that is not on disk.")


def define_model_file(add: Definer) -> None:
    add.numbers("value_range", "The pixel range that the model file expects, such as 0,255.")
    add.numbers("mean", "Subtracted from pixels in that range: one number, or one a channel.")
    add.numbers("std", "What pixels are then divided by.")
    add.choice("preprocess", PREPROCESSING, "In place of those three, a keras.applications family.")
    add.parsed("import_module", parts, "", "Modules or .py files that define its custom layers.")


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
