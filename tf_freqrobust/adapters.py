"""Whatever a user calls a model, as a layer from channels-last images to one tensor of scores."""

import concurrent.futures
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.backend.host import call_on_host

Shape = tuple[int | None, ...]


def adapt(model: Any, image_shape: Shape, output: str | None = None) -> keras.Layer:
    """A layer that takes batches of channels-last images and returns `model`'s class scores.

    It is `model` itself if that does so already. Otherwise it is a functional model around
    `model`, with the same weights and the same input dtype. No pixel's value is changed, except by
    the preprocessor that a KerasHub task's `predict` would apply.

    Args:
        model: A Keras model or layer, or a function of a batch of images.
        image_shape: (height, width, channels), with `None` for what is left open.
        output: The name of the output that holds the scores, where several could.

    >>> flat = keras.Sequential([keras.Input((784,)), keras.layers.Dense(10)])
    >>> adapt(flat, (28, 28, 1)).input_shape
    (None, 28, 28, 1)
    """
    image_shape = tuple(image_shape)
    if not isinstance(model, keras.Layer):
        model = _function_as_layer(model, image_shape)
    dtype = model.inputs[0].dtype if _is_wired(model) else "float32"
    images = x = keras.Input(image_shape, dtype=dtype, name="images")
    if (preprocessor := hub_preprocessor(model)) is not None:
        x = preprocessor(x)
    x = _in_layout_of(model, x)
    if x is images and output is None and _returns_one_tensor(model, images):
        return model
    scores = _class_scores(model, model(x), output)
    return keras.Model(images, scores, name=f"{model.name}_adapted")


def hub_preprocessor(model: keras.Layer) -> keras.Layer | None:
    """What a KerasHub task applies in `predict` and `fit`, and leaves out when it is called."""
    return getattr(model, "preprocessor", None) if hasattr(model, "preprocess_samples") else None


def input_shape(model: keras.Layer) -> Shape | None:
    """The shape of one example as the model takes it, or `None` if the model does not say."""
    if _is_wired(model):
        shapes = [tuple(tensor.shape) for tensor in model.inputs]
    else:  # A subclassed model knows only what it was built on.
        built_on = (model.get_build_config() or {}).get("input_shape")
        if not built_on:
            return None
        shapes = []
        keras.tree.map_shape_structure(lambda shape: shapes.append(tuple(shape)), built_on)
    check_one_input(shapes)
    return shapes[0][1:]


def check_one_input(shapes: list[Shape]) -> None:
    """Refuses a model whose inputs have these shapes, unless there is just one."""
    if len(shapes) != 1:
        raise ValueError(
            f"The model takes {len(shapes)} inputs, of shapes {', '.join(map(str, shapes))}, but "
            "only a batch of images can be measured. Hold the others fixed in a model or a "
            "function that takes the images alone, such as `lambda images: model([images, "
            "keras.ops.tile(other[None], [keras.ops.shape(images)[0], 1])])`."
        )


def is_channels_first(shape: Shape) -> bool:
    """Whether an example of this shape is (channels, height, width)."""
    return len(shape) == 3 and shape[0] in (1, 3) and (shape[2] is None or shape[2] > 4)


def _is_wired(model: keras.Layer) -> bool:
    return bool(getattr(model, "inputs", None))


def _in_layout_of(model: keras.Layer, images: Tensor) -> Any:
    """Symbolic images with the axes that the model takes, in its list or dict if it has one."""
    shape, (height, width, channels) = input_shape(model), images.shape[1:]
    if shape is None:
        return images
    if len(shape) == 1 and shape[0] is not None:
        if None not in images.shape[1:] and math.prod(images.shape[1:]) != shape[0]:
            raise ValueError(
                f"The model takes {shape[0]} values for each image, but these images have "
                f"{height}x{width}x{channels}. Load them with another `image_size` or `channels`."
            )
        x = keras.ops.reshape(images, (-1, shape[0]))
    elif len(shape) == 2:
        _check_fit((*shape, 1), images.shape[1:], fixed_size=_is_wired(model))
        x = keras.ops.squeeze(images, axis=-1)
    elif is_channels_first(shape) and not _fits(shape, images.shape[1:]):
        _check_fit((*shape[1:], shape[0]), images.shape[1:], fixed_size=_is_wired(model))
        x = keras.layers.Permute((3, 1, 2), dtype=images.dtype)(images)
    elif len(shape) == 3:
        if _is_wired(model):
            _check_fit(shape, images.shape[1:], fixed_size=True)
        x = images
    else:
        raise ValueError(
            f"The model takes examples of shape {shape}, which are not images. Wrap it in a model "
            "or a function that takes a batch of shape (count, height, width, channels)."
        )
    return keras.tree.pack_sequence_as(model.input, [x]) if isinstance(model, keras.Function) else x


def _fits(wanted: Shape, found: Shape) -> bool:
    return all(None in pair or pair[0] == pair[1] for pair in zip(wanted, found, strict=True))


def _check_fit(wanted: Shape, found: Shape, fixed_size: bool) -> None:
    """A subclassed model may well take another size than the one that it was built on."""
    fixes = []
    if fixed_size and not _fits(wanted[:2], found[:2]):
        fixes.append("Resize the images, or load them with `image_size`.")
    if not _fits(wanted[2:], found[2:]):
        if (wanted[2], found[2]) == (3, 1):
            fixes.append(
                "They are grey and the model takes RGB. Load them with `channels=3`, or pass "
                "`np.repeat(images, 3, axis=-1)`."
            )
        elif (wanted[2], found[2]) == (1, 3):
            fixes.append("They are RGB and the model takes grey. Load them with `channels=1`.")
        else:
            fixes.append(f"Give it images with {wanted[2]} channels.")
    if fixes:
        raise ValueError(
            f"The model takes images of shape {wanted}, but these are {found}. {' '.join(fixes)}"
        )


def _returns_one_tensor(model: keras.Layer, images: Tensor) -> bool:
    if _is_wired(model):
        return not keras.tree.is_nested(model.compute_output_spec(images))
    if None in images.shape[1:]:
        return not model.built or not keras.tree.is_nested(model(images))
    # A subclass may hold code that cannot be called on symbolic tensors.
    blank = np.zeros((2, *images.shape[1:]), "float32")
    if not model.built:
        model(blank, training=False)
    with keras.StatelessScope():
        return not keras.tree.is_nested(model(blank, training=False))


def _class_scores(model: keras.Layer, outputs: Any, wanted: str | None) -> Tensor:
    """The output of that name, or else the only one that can hold class scores."""
    named = _by_name(model, outputs)
    listing = ", ".join(f"{name!r} of shape {tensor.shape}" for name, tensor in named.items())
    if wanted is not None:
        if wanted not in named:
            raise ValueError(f"The model has no output named {wanted!r}. It returns {listing}.")
        return named[wanted]
    candidates = [tensor for tensor in named.values() if len(named) == 1 or _can_be_scores(tensor)]
    if not candidates:
        raise ValueError(
            f"The model must return class scores of shape (batch, classes). It returns {listing}."
        )
    if len(candidates) > 1:
        raise ValueError(
            f"The model returns {listing}. Name the one that holds the class scores: "
            "`fr.models.with_preprocessing(model, output=NAME)`, or --output=NAME."
        )
    return candidates[0]


def _by_name(model: keras.Layer, outputs: Any) -> dict[str, Tensor]:
    """Outputs by their keys in a dict, else by their layers' names, else by their positions."""
    paths, tensors = zip(*keras.tree.flatten_with_path(outputs), strict=True)
    names = ["/".join(map(str, path)) or "0" for path in paths]
    layer_names = getattr(model, "output_names", ())
    if not isinstance(outputs, dict) and len(set(layer_names)) == len(tensors):
        names = list(layer_names)
    return {name: tensor for name, tensor in zip(names, tensors, strict=True) if tensor is not None}


def _can_be_scores(tensor: Tensor) -> bool:
    return len(tensor.shape) in (1, 2) and "float" in tensor.dtype


class TracedFunction(keras.Layer):
    """A function in the backend's own operations, which is compiled and differentiated."""

    def __init__(self, function: Callable[[Tensor], Any], supports_jit: bool = True) -> None:
        super().__init__(dtype="float32")
        self.supports_jit = supports_jit
        self.function = function

    def call(self, images: Tensor) -> Any:
        return self.function(images)


class HostFunction(keras.Layer):
    """A function of NumPy arrays. It has no gradient, and XLA cannot compile it on TensorFlow.

    Args:
        function: Takes a batch, and returns an array or a nest of them.
        examples: What it returned for some batch.
    """

    def __init__(self, function: Callable[[np.ndarray], Any], examples: Any) -> None:
        super().__init__(dtype="float32")
        self.supports_jit = False
        self.function = function
        # Keras would swap the lists and dicts of a plain attribute for its own kinds.
        self._call_on_host = functools.partial(call_on_host, examples=examples)

    def call(self, images: Tensor) -> Any:
        layer = weakref.proxy(self)  # JAX's caches keep a callback for good.
        return self._call_on_host(lambda batch: layer.function(batch), [images])


def _function_as_layer(function: Any, image_shape: Shape) -> keras.Layer:
    if not callable(function):
        raise ValueError(
            f"`model` must be a Keras model or a function of a batch of images, got "
            f"{type(function).__name__}. Load a file with `fr.models.load`."
        )
    sides = [side for side in image_shape if side is not None]
    if len(sides) < len(image_shape):
        raise ValueError(f"A function needs the images' whole `image_shape`. Got {image_shape}.")
    images = np.random.default_rng(0).random((2, *sides), np.float32)
    if _can_be_traced(function, images):
        return TracedFunction(function)
    try:
        examples = keras.tree.map_structure(np.asarray, _rows_as_array(function(images.copy())))
    except Exception as error:  # The user's code may raise anything.
        raise ValueError(
            f"`model` must take a float32 batch of images, but on one of shape {images.shape} it "
            f"raised {type(error).__name__}: {error}"
        ) from error
    for example in keras.tree.flatten(examples):
        if example.shape[:1] != (len(images),) or example.dtype.kind != "f":
            raise ValueError(
                "`model` must return float scores of shape (batch, classes). For 2 images it "
                f"returned {example.dtype} of shape {example.shape}."
            )

    def in_own_thread(batch: np.ndarray) -> Any:
        # Keras' scopes belong to a thread. In a stateless one, `predict` on JAX loses its weights.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return _rows_as_array(thread.submit(function, batch).result())

    return HostFunction(in_own_thread, examples)


def _rows_as_array(result: Any) -> Any:
    """A list of lists of numbers is one array, and not a nest of outputs."""
    is_numbers = isinstance(result, list) and all(map(np.isscalar, keras.tree.flatten(result)))
    return np.asarray(result) if is_numbers else result


def _can_be_traced(function: Callable[[Any], Any], images: np.ndarray) -> bool:
    """Whether the function can be compiled, and would then still be the same function."""

    def flat(outputs: Any) -> np.ndarray:
        arrays = map(keras.ops.convert_to_numpy, keras.tree.flatten(outputs))
        return np.concatenate([array.ravel() for array in arrays])

    def is_repeatable(call: Callable[[Tensor], Any]) -> bool:
        first, second = (flat(call(keras.ops.convert_to_tensor(images))) for _ in range(2))
        return np.allclose(first, second, rtol=1e-5, atol=0, equal_nan=True)

    try:
        # `predict` returns NumPy arrays. Tracing it on JAX would destroy its model's weights.
        outputs = function(keras.ops.convert_to_tensor(images))
        if not all(map(keras.ops.is_tensor, keras.tree.flatten(outputs))):
            return False
        # Tracing turns NumPy's random numbers into constants.
        return not is_repeatable(backend.compiled(lambda x: function(x))) or is_repeatable(function)
    except Exception:  # Each library refuses a symbolic tensor in its own way.
        return False
