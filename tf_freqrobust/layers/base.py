"""What all the layers share: float32 arithmetic, registration and seeds."""

import numbers
from typing import Any

import keras

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor

register = keras.saving.register_keras_serializable(package="tf_freqrobust")


class ImageLayer(keras.Layer):
    """A layer without weights over (batch, height, width, channels).

    It computes in float32 under any policy, since a step of bfloat16 is a whole grey level.
    """

    def __init__(self, **kwargs: Any) -> None:
        if keras.config.image_data_format() != "channels_last":
            raise ValueError(
                f"{type(self).__name__} takes (batch, height, width, channels), but Keras is set "
                "to channels_first. Call keras.config.set_image_data_format('channels_last')."
            )
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.input_spec = keras.InputSpec(ndim=4)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


class RandomLayer(ImageLayer):
    """A layer whose draws differ from call to call and from replica to replica."""

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}

    def _uniform(self, *shape: Any) -> Tensor:
        return backend.uniform(shape, backend.next_seed(self.generator))


def check_probability(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"`{name}` must be a probability from 0 to 1, got {value!r}.")
    return float(value)
