"""`.tflite` files, run by LiteRT."""

import threading
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_freqrobust import adapters
from tf_freqrobust.models import exported

TensorDetails = dict[str, Any]


def load(file: Path) -> keras.Model:
    """A model without a gradient. Quantised inputs and outputs are real numbers outside it."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise ValueError("a .tflite file needs LiteRT: `pip install ai-edge-litert`.") from error

    program = _Program(Interpreter(model_content=file.read_bytes()))
    details = program.input
    examples = program(np.zeros(details["shape"], "float32"))
    scale, zero_point = details["quantization"]
    model = exported.as_model(
        adapters.HostFunction(program, examples),
        file,
        exported.open_sides(details["shape_signature"][1:]),
        "float32" if scale else np.dtype(details["dtype"]).name,
        parameters=file.stat().st_size // (1 if program.is_quantised else 4),
    )
    if scale:
        limits = np.iinfo(details["dtype"])
        model.calibrated_range = tuple(
            scale * (end - zero_point) for end in (limits.min, limits.max)
        )
    return model


class _Program:
    """Runs any number of images at the file's own batch size, which its graph may have built in."""

    def __init__(self, interpreter: Any) -> None:
        self._interpreter = interpreter
        self._lock = threading.Lock()  # Replicas call at the same time.
        inputs = interpreter.get_input_details()
        adapters.check_one_input([exported.open_sides(each["shape_signature"]) for each in inputs])
        self.input: TensorDetails = inputs[0]
        self.is_quantised = any(t["quantization"][0] for t in interpreter.get_tensor_details())
        self._outputs = {each["name"]: each for each in interpreter.get_output_details()}
        if len(interpreter.get_signature_list()) > 0:
            # Only a signature has the names that the model's author gave.
            first = next(iter(interpreter.get_signature_list()))
            named = interpreter.get_signature_runner(first).get_output_details()
            if {t["index"] for t in named.values()} == {t["index"] for t in self._outputs.values()}:
                self._outputs = named
        self._shape: tuple[int, ...] | None = None

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        size = self.input["shape"][0]
        padded = np.resize(images, (len(images) + -len(images) % size, *images.shape[1:]))
        batches = _quantise(padded, self.input).reshape(-1, size, *images.shape[1:])
        with self._lock:
            results = [self._invoke(batch) for batch in batches]
        return {
            name: _dequantise(np.concatenate([result[name] for result in results]), details)[
                : len(images)
            ]
            for name, details in self._outputs.items()
        }

    def _invoke(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        interpreter = self._interpreter
        if batch.shape != self._shape:
            interpreter.resize_tensor_input(self.input["index"], batch.shape, strict=True)
            interpreter.allocate_tensors()
            self._shape = batch.shape
        interpreter.set_tensor(self.input["index"], batch)
        interpreter.invoke()
        return {name: interpreter.get_tensor(t["index"]) for name, t in self._outputs.items()}


def _quantise(values: np.ndarray, details: TensorDetails) -> np.ndarray:
    scale, zero_point = details["quantization"]
    if scale:
        limits = np.iinfo(details["dtype"])
        values = np.clip(np.round(values / scale) + zero_point, limits.min, limits.max)
    return values.astype(details["dtype"])


def _dequantise(values: np.ndarray, details: TensorDetails) -> np.ndarray:
    scale, zero_point = details["quantization"]
    return (values.astype("float32") - zero_point) * scale if scale else values
