"""What Keras' own augmentation layers need in order to work inside a compiled step."""

import functools

import keras
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.backend import Tensor
from tf_freqrobust.layers.base import register

_WARPS = (
    *(keras.layers.RandomCrop, keras.layers.RandomPerspective, keras.layers.RandomRotation),
    *(keras.layers.RandomShear, keras.layers.RandomTranslation, keras.layers.RandomZoom),
)
_BLENDS = (keras.layers.AugMix, keras.layers.CutMix, keras.layers.MixUp)


def declare_xla_support(layer: keras.Layer) -> keras.Layer:
    """Corrects `supports_jit` in the layer and all inside it, from which `compile` decides on XLA.

    On TensorFlow, XLA has no kernel for the gamma distribution behind the blends. On JAX the warps
    do compile, and their refusal would leave the whole training step uncompiled.
    """
    on_jax = keras.backend.backend() == "jax"
    for each in shortcuts.all_layers(layer):
        if isinstance(each, (*_WARPS, *_BLENDS, keras.layers.RandAugment)):
            each.supports_jit = on_jax
    return layer


@register
class AugMix(keras.layers.AugMix):
    """Keras' AugMix with alpha 1, without the operations that resemble the test corruptions.

    Keras 3.13 picks the operations in Python, so a compiled step would repeat one choice for the
    whole run. Here the graph picks them, in a loop, which also compiles far faster.
    """

    def call(self, images: Tensor, training: bool = True) -> Tensor:
        if not training:
            return images
        seed = backend.next_seed(self.generator)
        draws = backend.uniform((self.num_chains, 2 + 2 * self.chain_depth), seed)
        # Normalised exponential draws follow Dirichlet(1, ..., 1), and Beta(1, 1) is uniform.
        weights = 1e-12 - ops.log1p(-draws[:, -1])
        weights, kept = weights / ops.sum(weights), draws[0, -2]

        def add_chain(chain: Tensor, mixed: Tensor) -> Tensor:
            def operate(step: Tensor, view: Tensor) -> Tensor:
                salt = ops.cast(draws[chain, 2 * step] * 2**16, "int32")
                with backend.inference_scope(self, view, salt):  # Fresh draws inside a JAX loop.
                    return self._operate(view, draws[chain, 2 * step + 1])

            view = backend.loop(0, self.chain_depth, operate, images)
            return mixed + (1 - kept) * weights[chain] * view

        return ops.clip(
            backend.loop(0, self.num_chains, add_chain, kept * images), *self.value_range
        )

    def _operate(self, images: Tensor, draw: Tensor) -> Tensor:
        layers = (
            *(self.random_shear, self.random_translation, self.random_rotation),
            *(self.random_posterization, self.solarization, self.auto_contrast, self.equalization),
        )
        branches = [
            functools.partial(
                layer.transform_images, transformation=layer.get_random_transformation(images)
            )
            for layer in layers
        ]
        choice = ops.cast(draw * (len(branches) + 1), "int32")
        view = ops.switch(choice, [*branches, lambda view: view], images)
        return ops.reshape(view, ops.shape(images))
