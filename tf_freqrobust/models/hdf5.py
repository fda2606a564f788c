"""`.h5` files. Most were saved by Keras 2, in words that Keras 3 no longer reads by itself."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import h5py
import keras

Config = dict[str, Any]

# Arguments that Keras 2 stored although they had no effect, or that only choose a generator.
_UNUSED_KERNEL = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_DROPPED_ARGUMENTS = {
    "DepthwiseConv2D": _UNUSED_KERNEL,
    "SeparableConv2D": _UNUSED_KERNEL,
    "Conv2DTranspose": ("groups",),
}
# Keras 2's arithmetic with a number, as the arguments of a `Rescaling`.
_AS_RESCALING = {
    "math.truediv": lambda number: {"scale": 1 / number, "offset": 0},
    "math.multiply": lambda number: {"scale": number, "offset": 0},
    "math.subtract": lambda number: {"scale": 1, "offset": -number},
    "__operators__.add": lambda number: {"scale": 1, "offset": number},
}


def load(file: Path, custom_objects: dict[str, object]) -> keras.Model:
    """Loads a copy of the file in safe mode, with its description brought up to date."""
    with h5py.File(file, "r") as contents:
        if "model_config" not in contents.attrs:
            raise ValueError(
                "it holds weights but no model. Build the model, call `load_weights`, and then "
                '`model.save("model.keras")`.'
            )
        _check_self_contained(contents)
        config = json.loads(contents.attrs["model_config"])
        is_keras_2 = contents.attrs.get("keras_version", "2")[:1] in ("2", b"2")

    # Keras 3 writes arithmetic on tensors, as in `preprocess_input`, but cannot find it again.
    x = keras.Input((1,))
    steps = keras.Function(x, ((x + 1) * 2 - 1) / 2).operations[1:]
    operations = {f"{type(step).__name__}Operation": type(step) for step in steps}
    for layer in _layers(config):
        if is_keras_2:
            _upgrade(layer)
        elif f"{layer['class_name']}Operation" in operations and "trainable" not in layer["config"]:
            layer["class_name"] += "Operation"  # Layers have some of the same names.

    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(file, Path(folder, "model.h5"))
        with h5py.File(copy, "r+") as contents:
            contents.attrs["model_config"] = json.dumps(config)
        return keras.saving.load_model(
            copy, custom_objects | operations, compile=False, safe_mode=True
        )


def _check_self_contained(contents: h5py.File) -> None:
    """Keras 3.13 would follow an entry to another file, and read that into the weights."""

    def name_if_external(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = contents[name]
        is_external = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if is_external else None

    if external := contents.visititems_links(name_if_external):
        raise ValueError(f"its entry {external!r} points to data outside the file.")


def _inner_layers(layer: Config) -> list[Config]:
    is_model = layer["class_name"] in ("Functional", "Model", "Sequential")
    return layer["config"]["layers"] if is_model else []


def _layers(layer: Config) -> list[Config]:
    return [layer, *(each for inner in _inner_layers(layer) for each in _layers(inner))]


def _upgrade(layer: Config) -> None:
    """Rewrites one layer of Keras 2 in place."""
    arguments = layer["config"]
    layer.pop("module", None)  # Without one, Keras reads the layer by its rules for old files.
    for name in ("rng_type", *_DROPPED_ARGUMENTS.get(layer["class_name"], ())):
        arguments.pop(name, None)
    if layer["class_name"] in ("TFOpLambda", "SlicingOpLambda"):
        _arithmetic_to_rescaling(layer)
    if "output_layers" in arguments:
        _upgrade_wiring(arguments)


def _upgrade_wiring(model: Config) -> None:
    """Rewrites a functional model's references to tensors. Each is [layer, call, output]."""
    arguments = _references([layer["inbound_nodes"] for layer in model["layers"]])
    outputs = _references(model["output_layers"])
    for nested in filter(_inner_layers, model["layers"]):
        # Keras 2 counted a nested model's own graph, if it had one, as its first call.
        uses = [tensor for tensor in arguments + outputs if tensor[0] == nested["name"]]
        first_call = min(tensor[1] for tensor in uses)
        for tensor in uses:
            tensor[1] -= first_call
    # Keras 3 still counts it among the outputs, for a functional model.
    classes = {layer["name"]: layer["class_name"] for layer in model["layers"]}
    for tensor in outputs:
        if classes[tensor[0]] in ("Functional", "Model"):
            tensor[1] += 1
    # Keras 2 took a list of one tensor for the tensor.
    for ends in ("input_layers", "output_layers"):
        if isinstance(model[ends], list) and len(model[ends]) == 1:
            model[ends] = model[ends][0]


def _references(nest: Any) -> list[list[Any]]:
    match nest:
        case [str(), int(), int(), *_]:
            return [nest]
        case dict():
            return _references(list(nest.values()))
        case list():
            return [reference for item in nest for reference in _references(item)]
    return []


def _arithmetic_to_rescaling(layer: Config) -> None:
    function = layer["config"]["function"]
    match layer["inbound_nodes"]:
        case [[str(source), int(call), int(output), {"y": int(number) | float(number)}]] if (
            function in _AS_RESCALING
        ):
            layer["class_name"] = "Rescaling"
            layer["config"] = {"name": layer["name"], **_AS_RESCALING[function](number)}
            layer["inbound_nodes"] = [[[source, call, output, {}]]]
        case _:
            raise ValueError(
                f"it calls tf.{function}, which only Keras 2 can restore. Make it a SavedModel: "
                '`tf_keras.models.load_model(path).save("folder")`, after `pip install tf_keras`.'
            )
