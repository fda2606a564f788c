"""The models and images that the rows run on, from flags."""

import dataclasses
import functools
import math
from typing import Any, TypeVar

import keras
import numpy as np
from absl import flags

import tf_freqrobust as fr

ROBUST = flags.DEFINE_string("robust_model", None, "A robust small CNN, as a .keras file.")
UNDEFENDED = flags.DEFINE_string("undefended_model", None, "An undefended small CNN.")
SMALL_TEST = flags.DEFINE_string("small_test", "sample", "1,000 test images for the small CNNs.")
SMALL_TRAIN = flags.DEFINE_string("small_train", "sample", "Training images of 28 px.")
RESNET = flags.DEFINE_string("resnet", "imagenet", "The pretrained ResNet-18, or its .keras file.")
IMAGENET = flags.DEFINE_string("imagenet", None, "Class folders of ImageNet's validation images.")
CIFAR10 = flags.DEFINE_string("cifar10", None, "Training images of 32 px.")
BFLOAT16 = flags.DEFINE_bool("bfloat16", True, "False leaves it out, for a CPU that lacks it.")
SMOKE = flags.DEFINE_bool("smoke", False, "Tiny models and sizes: only checks that the rows run.")

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Subject:
    """A model and its images."""

    title: str
    model: keras.Model
    images: np.ndarray
    labels: np.ndarray
    large: bool
    """Whether it is worth timing in bfloat16 too."""

    @property
    def data(self) -> tuple[np.ndarray, np.ndarray]:
        return self.images, self.labels

    @property
    def peer_batch_size(self) -> int:
        return 16 if self.large else 500

    @property
    def precisions(self) -> tuple[str, ...]:
        return precisions() if self.large else ("float32",)

    @property
    def flops(self) -> int:
        """Of the convolutions and dense layers, for one image."""
        return sum(
            2 * math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:-1])
            for layer in self.model.layers
            if hasattr(layer, "kernel")
        )

    def variants(self, attack: fr.attacks.PGD) -> dict[str, fr.attacks.PGD]:
        """The attack of each side of ours, by the precision of its gradients."""
        return {p: dataclasses.replace(attack, gradient_dtype=p) for p in self.precisions}

    def copy(self, precision: str = "float32") -> keras.Model:
        """The same weights in a model for which nothing has been traced."""

        def clone(layer: keras.Layer) -> keras.Layer:
            config = layer.get_config()
            is_end = layer is self.model.layers[-1] or isinstance(layer, keras.layers.Rescaling)
            if precision == "bfloat16" and not is_end:
                config["dtype"] = "mixed_bfloat16"
            return type(layer).from_config(config)

        model = keras.models.clone_model(self.model, clone_function=clone)
        model.set_weights(self.model.get_weights())
        return model

    def __str__(self) -> str:
        return f"{self.title}, {len(self.images):,} images of {self.images.shape[1]} px"


def sized(full: T, smoke: T) -> T:
    return smoke if SMOKE.value else full


def precisions() -> tuple[str, ...]:
    return ("float32", "bfloat16") if BFLOAT16.value else ("float32",)


def named(peer: str, precision: str) -> str:
    return peer if precision == "float32" else f"{peer}, {precision}"


def small_cnn(count: int, robust: bool = True) -> Subject:
    model = _model(_given(ROBUST if robust else UNDEFENDED))
    data = _source(SMALL_TEST.value, "test").subset(sized(count, 8)).arrays()
    return Subject(f"{'robust' if robust else 'undefended'} small CNN", model, *data, large=False)


def pretrained_resnet(count: int) -> Subject:
    source = _source(_given(IMAGENET), "test", image_size=sized(224, 32), resize="imagenet")
    images, labels = source.subset(sized(count, 2)).arrays()
    if SMOKE.value:
        model = _stand_in()
        return Subject("stand-in", model, images, np.argmax(model(images), axis=1), large=True)
    return Subject("ResNet-18", _model(RESNET.value), images, labels, large=True)


def untrained(large: bool, count: int) -> Subject:
    source = _source(_given(CIFAR10 if large else SMALL_TRAIN), "train")
    keras.utils.set_random_seed(0)
    if large:
        title, model = sized("ResNet-18", "stand-in"), sized(fr.models.resnet18, _stand_in)()
    else:
        title, model = "small CNN", fr.models.small_cnn(source.image_shape)
    return Subject(title, model, *source.subset(count).arrays(), large=large)


def _stand_in() -> keras.Model:
    keras.utils.set_random_seed(0)
    return fr.models.wide_resnet(width=4, depth=10)


def _given(flag: flags.FlagHolder) -> str:
    if flag.value is None:
        raise ValueError(f"This row needs --{flag.name}.")
    return flag.value


@functools.cache
def _model(path: str) -> keras.Model:
    return fr.models.resnet18(weights=path) if path == "imagenet" else fr.models.load(path)


@functools.cache
def _source(name: str, split: str, **options: Any) -> fr.data.Source:
    return fr.data.load(name, split, **options)
