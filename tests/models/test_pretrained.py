import re

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

from tf_freqrobust import models
from tf_freqrobust.models import pretrained


def windows(x, size, stride, fill=0.0):
    """PyTorch's padding, on one channels-first image."""
    padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=fill)
    return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]


def reference_logits(tensors, image):
    """torchvision's ResNet in NumPy, as far as the tensors' names describe it."""

    def unit(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        x = np.tensordot(kernel, windows(x, kernel.shape[-1], stride), [(1, 2, 3), (0, 3, 4)])
        scale, shift, mean, variance = (
            tensors[f"{norm}.{name}"][:, None, None]
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = ((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    for block in sorted({key[:8] for key in tensors if key.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = unit(y.clip(0), f"{block}.conv{number}", f"{block}.bn{number}", step)
        if f"{block}.downsample.0.weight" in tensors:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return tensors["fc.weight"] @ x.mean(axis=(1, 2)) + tensors["fc.bias"]


@pytest.fixture(scope="module")
def tensors():
    """Random weights under the names of torchvision's ResNet-18, for five classes."""
    rng = np.random.default_rng(0)
    tensors = {"fc.weight": rng.normal(size=(5, 512)) / 20, "fc.bias": rng.normal(size=5)}

    def add(conv, norm, *shape):
        noise = rng.random(shape, np.float32) - 0.5
        tensors[f"{conv}.weight"] = noise * float(np.sqrt(12 / np.prod(shape[1:])))
        tensors[f"{norm}.num_batches_tracked"] = np.array(1)
        for name, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{name}"] = centre + rng.uniform(-0.3, 0.3, shape[0])

    add("conv1", "bn1", 64, 3, 7, 7)
    before = 64
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            add(f"{block}.conv1", f"{block}.bn1", width, before, 3, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3, 3)
            if before != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, before, 1, 1)
            before = width
    return tensors


@pytest.fixture(scope="module")
def weights_file(tensors, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    safetensors.numpy.save_file(tensors, path)
    return path


def assert_matches_reference(model, tensors, rng):
    image = rng.random((40, 50, 3), dtype=np.float32)
    logits = model.predict_on_batch(image[None])[0]
    np.testing.assert_allclose(logits, reference_logits(tensors, image), atol=1e-3)


def test_a_local_file_gives_the_network_it_describes(tensors, weights_file, rng):
    assert_matches_reference(models.resnet18((40, 50, 3), weights=weights_file), tensors, rng)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_hubs_weights_if_they_have_been_downloaded(name, rng):
    repository = pretrained.HUB_REPOSITORIES[name]
    path = huggingface_hub.try_to_load_from_cache(
        repository, pretrained.HUB_FILE, revision=pretrained.HUB_REVISIONS[repository]
    )
    if not isinstance(path, str):
        pytest.skip(f"{repository} is not in the hub's cache")
    model = models.BY_NAME[name]((None, None, 3), weights=path)
    assert_matches_reference(model, safetensors.numpy.load_file(path), rng)


@pytest.mark.once
def test_other_classes_get_a_new_head_on_the_hubs_body(tensors, weights_file, monkeypatch):
    asked = []

    def download(*name, revision):
        asked.append(name)
        assert re.fullmatch("[0-9a-f]{40}", revision)  # A commit, and no branch.
        return weights_file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    model = models.resnet18(classes=2, weights="imagenet")
    assert asked == [("timm/resnet18.tv_in1k", "model.safetensors")]
    assert (model.input_shape, model.output_shape) == ((None, 224, 224, 3), (None, 2))
    np.testing.assert_allclose(model.get_layer("bn1").beta, tensors["bn1.bias"], rtol=1e-6)


@pytest.mark.once
def test_weights_of_another_network_are_refused(tensors):
    model = models.resnet18((224, 224, 3), 5)
    missing = {key: value for key, value in tensors.items() if key != "bn1.bias"}
    for unfit, message in [
        (missing, "bn1.bias is missing"),
        (tensors | {"bn1.bias": np.zeros(3)}, r"bn1.bias has shape \(3,\)"),
        (tensors | {"layer1.2.bn1.bias": np.zeros(3)}, "layer1.2.bn1.bias is left over"),
    ]:
        with pytest.raises(ValueError, match=message):
            pretrained.assign(model, unfit, keep_new_head=False)


@pytest.mark.once
def test_weights_that_cannot_be_had(tmp_path, monkeypatch):
    def offline(*name, revision):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    (tmp_path / "model.pth").write_bytes(b"not safetensors")
    for weights, message in [
        ("imagenet", "pass its path as `weights`"),
        (tmp_path / "gone", "Cannot read"),
        (tmp_path / "model.pth", "a safetensors file"),
    ]:
        with pytest.raises(ValueError, match=message):
            models.resnet18(weights=weights)
