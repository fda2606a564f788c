"""Puts weights that were saved from PyTorch as safetensors into a Keras model."""

import os
from pathlib import Path

import keras
import numpy as np

HUB_REPOSITORIES = {"resnet18": "timm/resnet18.tv_in1k", "resnet50": "timm/resnet50.tv_in1k"}
# A repository's files can change, and a commit's cannot.
HUB_REVISIONS = {
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
HUB_FILE = "model.safetensors"

TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
TORCH_TO_KERAS_AXES = {4: (2, 3, 1, 0), 2: (1, 0)}


def read(architecture: str, weights: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Returns the tensors of a local file, or of the hub's file for "imagenet"."""
    import safetensors.numpy

    path = _download(HUB_REPOSITORIES[architecture]) if weights == "imagenet" else Path(weights)
    path = path.expanduser()
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ValueError(
            f'`weights` must be None, "imagenet" or a safetensors file. Cannot read {path}: {error}'
        ) from error
    if "fc.bias" not in tensors:
        raise ValueError(f"`weights` must use torchvision's names. {path} has no 'fc.bias'.")
    return tensors


def _download(repository: str) -> Path:
    import huggingface_hub

    try:
        revision = HUB_REVISIONS[repository]
        return Path(huggingface_hub.hf_hub_download(repository, HUB_FILE, revision=revision))
    except Exception as error:  # the hub's client raises its own errors and its transport's
        raise ValueError(
            f"Cannot download {HUB_FILE} of {repository} from the Hugging Face hub "
            f"({type(error).__name__}). Fetch it another way, and pass its path as `weights`."
        ) from error


def assign(model: keras.Model, tensors: dict[str, np.ndarray], keep_new_head: bool) -> None:
    """Fills the model. Layer `layer1_0_conv1` takes the tensors `layer1.0.conv1.*`."""
    unused = {key for key in tensors if not key.endswith("num_batches_tracked")}
    for layer in model.layers:
        for variable in layer.weights:
            key = f"{layer.name.replace('_', '.')}.{TORCH_NAMES[variable.name]}"
            unused.discard(key)
            if keep_new_head and layer.name == "fc":
                continue
            if key not in tensors:
                raise ValueError(f"`weights` are not those of a {model.name}: {key} is missing.")
            tensor = tensors[key].transpose(TORCH_TO_KERAS_AXES.get(tensors[key].ndim))
            if tensor.shape != tuple(variable.shape):
                raise ValueError(
                    f"`weights` are not those of a {model.name}: {key} has shape {tensor.shape} "
                    f"where {tuple(variable.shape)} is needed."
                )
            variable.assign(tensor)
    if unused:
        raise ValueError(f"`weights` are not those of a {model.name}: {min(unused)} is left over.")
