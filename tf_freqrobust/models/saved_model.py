"""TensorFlow's SavedModel folders, by themselves or behind a `TFSMLayer`. Each is a program."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_freqrobust import adapters
from tf_freqrobust.backend import Tensor
from tf_freqrobust.backend.host import call_on_host
from tf_freqrobust.models import exported, formats

# Operations with state that cannot reach beyond the model, by the start of their names.
_HARMLESS_STATEFUL_OPS = (
    *("Assert", "Assign", "Case", "DisableCopyOnRead", "If", "Random", "ReadVariableOp"),
    *("ResourceGather", "RestoreV2", "StatefulPartitionedCall", "VarHandleOp"),
    *("VarIsInitializedOp", "While", "XlaCallModule"),
)
# TensorFlow marks these as stateless, but they read files, write to URLs or call Python.
_HARMFUL_STATELESS_OPS = ("Debug", "ImmutableConst", "MatchingFiles", "PyFunc", "ReadFile")
_CHECKPOINT_WRITERS = ("SaveV2", "MergeV2Checkpoints")


def load(folder: Path) -> keras.Model:
    """The default signature as a model with gradients. On JAX, TensorFlow runs it on the side."""
    try:
        import tensorflow as tf
    except ImportError as error:
        raise ValueError("a SavedModel needs TensorFlow: `pip install tensorflow`.") from error

    program = _Program(tf.saved_model.load(str(folder)))
    is_native = keras.backend.backend() == "tensorflow"
    return exported.as_model(
        adapters.TracedFunction(program if is_native else program.from_jax, supports_jit=False),
        folder,
        tuple(program.input.shape[1:]),
        program.input.dtype.name,
        parameters=sum(file.stat().st_size for file in folder.glob("variables/*")) // 4,
    )


class _Program:
    """A signature that takes a batch of any size."""

    def __init__(self, loaded: Any) -> None:
        import tensorflow as tf

        self._loaded = loaded  # It owns the variables.
        names = list(loaded.signatures)
        if "serving_default" not in names and len(names) != 1:
            raise ValueError(
                f"it has the signatures {names}. Export it with one named 'serving_default'."
            )
        self._signature = loaded.signatures[names[0] if len(names) == 1 else "serving_default"]
        inputs = self._signature.structured_input_signature[1]
        adapters.check_one_input([spec.shape for spec in inputs.values()])
        ((self._input_name, self.input),) = inputs.items()
        if not self.input.dtype.is_numeric or self.input.shape.rank is None:
            raise ValueError(
                f"it takes {self.input.dtype.name} of shape {self.input.shape}. Export it with a "
                "signature that takes pixels, shaped (batch, height, width, channels)."
            )
        # Serving models often return class names too, which are not needed.
        self._outputs = {
            name: tf.TensorSpec(tensor.shape, tensor.dtype)
            for name, tensor in self._signature.structured_outputs.items()
            if tensor.dtype.is_floating
        }

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        import tensorflow as tf

        images = tf.cast(images, self.input.dtype)
        size = self.input.shape[0]
        if size is None:
            return self._run(images)
        count = tf.shape(images)[0]
        rows = tf.range(count + -count % size) % count
        batches = tf.gather(images, tf.reshape(rows, (-1, size)))
        results = tf.map_fn(self._run, batches, fn_output_signature=self._outputs)
        return {
            name: tf.reshape(result, (-1, *result.shape[2:]))[:count]
            for name, result in results.items()
        }

    def _run(self, batch: Tensor) -> dict[str, Tensor]:
        outputs = self._signature(**{self._input_name: batch})
        return {name: outputs[name] for name in self._outputs}

    def from_jax(self, images: Tensor) -> dict[str, Tensor]:
        """The same for JAX's arrays, with TensorFlow's gradient."""
        import jax

        examples = {name: np.empty((1, *spec.shape[1:])) for name, spec in self._outputs.items()}

        def forward(batch: Tensor) -> dict[str, Tensor]:
            return call_on_host(self, [batch], examples)

        def backward(batch: Tensor, upstream: dict[str, Tensor]) -> tuple[Tensor]:
            arrays = [batch, *(upstream[name] for name in self._outputs)]
            return (call_on_host(self._gradient, arrays, np.empty((1, *batch.shape[1:]))),)

        if not self.input.dtype.is_floating:
            return forward(images)
        differentiable = jax.custom_vjp(forward)
        differentiable.defvjp(lambda batch: (forward(batch), batch), backward)
        return differentiable(images)

    def _gradient(self, images: np.ndarray, *upstream: np.ndarray) -> Tensor:
        import tensorflow as tf

        watched = tf.constant(images)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            outputs = [tf.cast(output, "float32") for output in self(watched).values()]
        try:
            gradient = tape.gradient(outputs, watched, list(map(tf.constant, upstream)), "zero")
        except LookupError:  # An operation without a registered gradient.
            gradient = tf.zeros_like(watched)
        return tf.convert_to_tensor(gradient)


def folder_of_layer(config: dict[str, Any], file: Path) -> Path:
    """The SavedModel that a `TFSMLayer` in `file` names: beside the file, or where it was."""
    named = Path(config["filepath"])
    for folder in (file.parent / named, named, file.parent / named.name):
        if (folder / formats.SAVED_MODEL_GRAPH).is_file():
            return folder
    raise ValueError(
        f"its TFSMLayer runs the SavedModel {named}, which is not there. Put it beside the file."
    )


def restore_layer(config: dict[str, Any], file: Path) -> keras.Layer:
    """A `TFSMLayer` of `file`. Keras' safe mode refuses them all, as their programs may do harm."""
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Keras runs its TFSMLayer only with KERAS_BACKEND=tensorflow.")
    folder = folder_of_layer(config, file)
    if effects := _side_effects(folder):
        raise ValueError(
            f"its TFSMLayer runs the SavedModel {folder}, which does more than compute: it holds "
            f"{', '.join(sorted(effects))}. If you trust it, load the file yourself with "
            "`keras.saving.load_model(path, safe_mode=False)` and pass the model to the library."
        )
    return keras.layers.TFSMLayer(**config | {"filepath": str(folder)})


def _side_effects(folder: Path) -> set[str]:
    """The operations of a SavedModel that could write files, print or reach the network."""
    import tensorflow as tf
    from tensorflow.core.protobuf import saved_model_pb2

    saved = saved_model_pb2.SavedModel.FromString((folder / formats.SAVED_MODEL_GRAPH).read_bytes())
    names = set()
    for graph in saved.meta_graphs:
        if not graph.HasField("object_graph_def"):
            return {"a graph of TensorFlow 1"}
        functions = graph.graph_def.library.function
        names |= {node.op for node in graph.graph_def.node}
        for function in functions:
            operations = {node.op for node in function.node_def}
            # Every SavedModel has a function that writes its checkpoint, and that nothing calls.
            if operations.intersection(_CHECKPOINT_WRITERS):
                callers = [graph.object_graph_def, *graph.graph_def.library.gradient]
                callers += [other for other in functions if other is not function]
                name = function.signature.name.encode()
                if not any(name in caller.SerializeToString() for caller in callers):
                    operations -= set(_CHECKPOINT_WRITERS)
            names |= operations
    registry = tf.Graph()
    return {
        name
        for name in names
        if name.startswith(_HARMFUL_STATELESS_OPS)
        or (
            registry.op_def_for_type(name).is_stateful
            and not name.startswith(_HARMLESS_STATEFUL_OPS)
        )
    }
