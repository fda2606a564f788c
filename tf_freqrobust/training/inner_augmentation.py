"""Takes a model's own augmentation layers out of its training pass, to run before the attack.

Left where they are, they would flip or rotate the perturbation, and so undo the attack.
"""

import contextlib
import dataclasses
import functools
import inspect
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.backend import Tensor
from tf_freqrobust.layers import operations

# Blocks are opened, and dropout regularises wherever it stands.
_NO_AUGMENTATION = (
    *(keras.Model, keras.layers.Pipeline),
    *(keras.layers.Dropout, keras.layers.GaussianDropout, keras.layers.AlphaDropout),
)
_TOLERANCE = 0.02  # A share of the pixel range, wide enough for bfloat16 and for whole numbers.


@dataclasses.dataclass(frozen=True, eq=False)
class _Step:
    """A layer, and the pixels that reach it, perhaps after rescaling and resizing.

    Attributes:
        black, white: Each channel's value there for the two ends of the images' range.
        size: The height and width there.
    """

    layer: keras.Layer
    black: np.ndarray
    white: np.ndarray
    size: tuple[int, int]

    def apply(self, unit_images: Tensor, training: bool) -> Tensor:
        """What the layer does to images in [0, 1]."""
        if isinstance(self.layer, keras.layers.RandomCrop):
            return self._shifted(unit_images) if training else unit_images
        span = self.white - self.black
        changed = self.layer(self.black + span * unit_images, training=training)
        return (ops.cast(changed, "float32") - self.black) / span

    def _shifted(self, images: Tensor) -> Tensor:
        """A crop would change the size, so the image moves as far as the crop's window can."""
        spare = np.maximum(0, 1 - np.divide((self.layer.height, self.layer.width), self.size))
        reach = np.float32(spare * images.shape[1:3] / 2)
        draws = backend.uniform((ops.shape(images)[0], 2), self.layer.generator.next())
        shifts = ops.round((2 * draws - 1) * reach)
        never = ops.zeros_like(draws[:, 0], "bool")
        shifted = operations.crop_and_flip(images, shifts[:, 0], shifts[:, 1], never)
        return ops.reshape(shifted, ops.shape(images))


@dataclasses.dataclass(frozen=True)
class InnerAugmentation:
    """The layers of a model that get its pixels, and change them only in training."""

    steps: tuple[_Step, ...] = ()
    value_range: tuple[float, float] = (0, 1)

    @classmethod
    def find(
        cls, model: keras.Layer, image_shape: tuple[int, ...], value_range: tuple[float, float]
    ) -> "InnerAugmentation":
        """Watches one call, so blocks, subclassed models and custom layers are all covered."""
        low, high = value_range
        random, channels = np.random.default_rng(0), image_shape[-1]
        colour = np.linspace(0.3, 0.6, channels)
        plain = np.stack([np.full(image_shape, value) for value in (0, 1, colour)])
        noise = random.random((2, *image_shape), "float32")
        probes = (low + (high - low) * plain).astype("float32")
        steps: list[_Step] = []
        for layer, seen in _inputs_of_candidates(model, probes):
            is_taken = any(layer in shortcuts.all_layers(step.layer) for step in steps)
            if is_taken or seen.ndim != 4 or (len(seen), seen.shape[-1]) != (3, channels):
                continue
            black, white, coloured = seen[:, seen.shape[1] // 2, seen.shape[2] // 2]
            # Sorted, since a model may reverse its channels.
            shares = np.sort((coloured - black) / np.where(white == black, np.nan, white - black))
            if not np.allclose(shares, colour, atol=_TOLERANCE):
                continue
            step = _Step(layer, black, white, seen.shape[1:3])
            with keras.StatelessScope():
                at_inference = ops.convert_to_numpy(step.apply(noise, training=False))
            if at_inference.shape == noise.shape and abs(at_inference - noise).max() < _TOLERANCE:
                steps.append(step)
        return cls(tuple(steps), value_range)

    def apply(self, images: Tensor) -> Tensor:
        """The images as the model would augment them, kept in their range."""
        if not self.steps:
            return images
        low, high = self.value_range
        unit_images = (images - low) / (high - low)
        for step in self.steps:
            unit_images = step.apply(unit_images, training=True)
        return ops.clip(low + (high - low) * ops.reshape(unit_images, ops.shape(images)), low, high)

    def switched_off(self) -> contextlib.AbstractContextManager[None]:
        """Inside, these layers act as at inference, even in a training pass."""
        layers = [step.layer for step in self.steps]
        return shortcuts.swapped((x, functools.partial(_at_inference, x)) for x in layers)


def _at_inference(layer: keras.Layer, inputs: Tensor, *_: Any, **__: Any) -> Tensor:
    return type(layer).call(layer, inputs, training=False)


def _inputs_of_candidates(
    model: keras.Layer, images: np.ndarray
) -> list[tuple[keras.Layer, np.ndarray]]:
    """What each weightless layer that knows of `training` gets at inference, in order."""
    seen = []

    def record(layer: keras.Layer, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # A layer that is always told to train is part of a random model, not an augmentation.
        if ops.is_tensor(inputs) and not args and not kwargs.get("training"):
            seen.append((layer, ops.convert_to_numpy(ops.cast(inputs, "float32"))))
        return type(layer).call(layer, inputs, *args, **kwargs)

    candidates = [
        layer
        for layer in shortcuts.all_layers(model)
        if not layer.weights
        and not isinstance(layer, _NO_AUGMENTATION)
        and "training" in inspect.signature(type(layer).call).parameters
    ]
    if candidates:
        recorders = [(layer, functools.partial(record, layer)) for layer in candidates]
        with shortcuts.swapped(recorders), keras.StatelessScope():
            model(ops.convert_to_tensor(images), training=False)
    return seen
