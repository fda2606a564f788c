"""The same weights as a PyTorch module, so that PyTorch peers run on our models."""

import collections
import copy
import timeit
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from keras import layers
from torch import nn
from torch.nn import functional

_ACTIVATIONS = {
    "linear": nn.Identity,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
}
_TRIAL_VALUES = 100_000
_fastest_layouts: dict[Any, torch.memory_format] = {}


class _Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.forward = function


class _Affine(nn.Module):
    def __init__(self, scale: Any, offset: Any) -> None:
        super().__init__()
        self.register_buffer("scale", _tensor(np.reshape(scale, (-1, 1, 1))))
        self.register_buffer("offset", _tensor(np.reshape(offset, (-1, 1, 1))))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images * self.scale + self.offset


class Port(nn.Module):
    """A Sequential or Functional model of stock layers, on (batch, channels, height, width)."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        config = model.get_config()
        steps = [layer for layer in model.layers if not isinstance(layer, layers.InputLayer)]
        self.steps = nn.ModuleList(_ported(layer) for layer in steps)
        if isinstance(model, keras.Sequential):
            self.sources = [[index] for index in range(len(steps))]
        else:
            places = {layer.name: index + 1 for index, layer in enumerate(steps)}
            inputs = {entry["name"]: entry["inbound_nodes"] for entry in config["layers"]}
            self.sources = [
                [places.get(name, 0) for name in _producers(inputs[layer.name][0]["args"][0])]
                for layer in steps
            ]
        self.last_use = {
            source: index for index, sources in enumerate(self.sources) for source in sources
        }
        self._spare_copies()
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        values = {0: images}
        for index, (step, sources) in enumerate(zip(self.steps, self.sources, strict=True)):
            values[index + 1] = step(*(values[source] for source in sources))
            for source in sources:
                if self.last_use[source] == index:
                    del values[source]
        return values[len(self.steps)]

    def _spare_copies(self) -> None:
        """Pads inside convolutions and poolings, and rectifies in place, as torchvision does."""
        uses = collections.Counter(source for sources in self.sources for source in sources)
        for step, (source, *_) in zip(self.steps, self.sources, strict=True):
            if source == 0 or uses[source] > 1:
                continue
            before = self.steps[source - 1]
            first = step[0] if isinstance(step, nn.Sequential) else step
            if isinstance(step, nn.ReLU):
                step.inplace = isinstance(before, nn.BatchNorm2d) or before.forward is torch.add
            elif (
                isinstance(before, nn.ZeroPad2d)
                and len(set(before.padding)) == 1
                and isinstance(first, nn.Conv2d | nn.MaxPool2d)
                and not np.any(first.padding)
            ):
                first.padding, self.steps[source - 1] = before.padding[:2], nn.Identity()


class Tuned(nn.Module):
    """A port in a memory layout and a precision of its own. It takes and returns float32."""

    def __init__(self, port: Port, layout: torch.memory_format, precision: str) -> None:
        super().__init__()
        self.port, self.layout, self.precision = port.to(memory_format=layout), layout, precision
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, self.precision == "bfloat16"):
            return self.port(images.to(memory_format=self.layout)).float()


def channels_first(images: np.ndarray) -> torch.Tensor:
    return _tensor(images.transpose(0, 3, 1, 2))


def checked_port(model: keras.Model, images: np.ndarray, device: str = "cpu") -> Port:
    """The port, once it is seen to give the model's logits on these images."""
    port = Port(model)
    with torch.no_grad():
        theirs = port(channels_first(images)).numpy()
    ours = keras.ops.convert_to_numpy(model(images, training=False))
    np.testing.assert_allclose(theirs, ours, atol=5e-3 * np.abs(ours).max())
    return port.to(device)


def tuned_port(
    model: keras.Model, images: np.ndarray, precision: str = "float32", device: str = "cpu"
) -> Tuned:
    """The checked port, in whichever layout gives the faster gradient on some of these images."""
    images = images[: max(2, _TRIAL_VALUES // images[0].size)]
    port, inputs = checked_port(model, images[:8], device), channels_first(images).to(device)

    def seconds(layout: torch.memory_format) -> float:
        trial = Tuned(copy.deepcopy(port), layout, precision).requires_grad_(False)

        def gradient() -> None:
            torch.autograd.grad(trial(inputs.requires_grad_()).sum(), inputs)[0].cpu()

        return min(timeit.repeat(gradient, number=1, repeat=4))

    key = model.count_params(), images.shape[1:], precision, device
    if key not in _fastest_layouts:
        _fastest_layouts[key] = min((torch.channels_last, torch.contiguous_format), key=seconds)
    return Tuned(port, _fastest_layouts[key], precision)


def _producers(argument: Any) -> list[str]:
    tensors = argument if isinstance(argument, list) else [argument]
    return [tensor["config"]["keras_history"][0] for tensor in tensors]


def _tensor(array: Any) -> torch.Tensor:
    # Contiguous, since a transposed view would slow the peer down.
    return torch.tensor(np.array(array, "float32", order="C"))


def _loaded(module: nn.Module, layer: keras.Layer, order: tuple[int, ...]) -> nn.Module:
    module.weight = nn.Parameter(_tensor(layer.kernel.numpy().transpose(order)))
    module.bias = nn.Parameter(_tensor(layer.bias.numpy())) if layer.use_bias else None
    return module


def _then_activation(layer: keras.Layer, *modules: nn.Module) -> nn.Module:
    return nn.Sequential(*modules, _ACTIVATIONS[layer.activation.__name__]())


def _convolution(layer: layers.Conv2D) -> nn.Module:
    pads = [(0, 0), (0, 0)]
    if layer.padding == "same":
        sides = zip(layer.input.shape[1:3], layer.kernel_size, layer.strides, strict=True)
        totals = [max(size - (side % stride or stride), 0) for side, size, stride in sides]
        pads = [(total // 2, total - total // 2) for total in totals]
    even = all(before == after for before, after in pads)
    convolution = nn.Conv2d(
        layer.input.shape[-1],
        layer.filters,
        layer.kernel_size,
        layer.strides,
        padding=(pads[0][0], pads[1][0]) if even else 0,
        groups=layer.groups,
    )
    padding = [] if even else [nn.ZeroPad2d((*pads[1], *pads[0]))]
    return _then_activation(layer, *padding, _loaded(convolution, layer, (3, 2, 0, 1)))


def _batch_norm(layer: layers.BatchNormalization) -> nn.Module:
    kind = nn.BatchNorm2d if len(layer.input.shape) == 4 else nn.BatchNorm1d
    module = kind(layer.input.shape[-1], layer.epsilon, 1 - layer.momentum)
    names = ("weight", "bias", "running_mean", "running_var")
    module.load_state_dict(dict(zip(names, map(_tensor, layer.get_weights()), strict=True)))
    return module


def _ported(layer: keras.Layer) -> nn.Module:
    match layer:
        case layers.Conv2D():
            return _convolution(layer)
        case layers.Dense():
            return _then_activation(layer, _loaded(nn.Linear(*layer.kernel.shape), layer, (1, 0)))
        case layers.BatchNormalization():
            return _batch_norm(layer)
        case layers.ReLU():
            return nn.ReLU()
        case layers.Activation():
            return _then_activation(layer)
        case layers.Rescaling():
            return _Affine(layer.scale, layer.offset)
        case layers.ZeroPadding2D():
            return nn.ZeroPad2d((*layer.padding[1], *layer.padding[0]))
        case layers.MaxPooling2D() if layer.padding == "valid":
            return nn.MaxPool2d(layer.pool_size, layer.strides)
        case layers.GlobalAveragePooling2D():
            return _Function(lambda x: functional.adaptive_avg_pool2d(x, 1).flatten(1))
        case layers.Flatten():
            return _Function(lambda x: x.permute(0, 2, 3, 1).flatten(1))
        case layers.Add():
            return _Function(torch.add)
    raise ValueError(f"There is no port of {type(layer).__name__} ({layer.name}).")
