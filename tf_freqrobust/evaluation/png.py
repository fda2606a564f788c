"""Adversarial images as files. Rounding to 8 bits can undo an attack, so they are judged again."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tf_freqrobust.data import checks
from tf_freqrobust.results.files import PathLike
from tf_freqrobust.runner import Model, Runner
from tf_freqrobust.threat import Threat


def save_pngs(
    model: Model,
    images: Any,
    adversarial: Any,
    labels: Any,
    threat: Threat,
    directory: PathLike,
) -> np.ndarray:
    """Writes `adversarial` as numbered PNG files, and returns which files still fool the model.

    Pixels are rounded toward the clean `images`, so that 8-bit images stay in the ball.
    """
    low, high = threat.value_range
    images, adversarial = (
        checks.check_images(x, threat.value_range) for x in (images, adversarial)
    )
    directory = Path(directory).expanduser()
    if images.shape != adversarial.shape or images.shape[3] not in (1, 3):
        raise ValueError(
            "`images` and `adversarial` must have one shape, with 1 or 3 channels. "
            f"Got {images.shape} and {adversarial.shape}."
        )
    if directory.exists() and any(directory.iterdir()):
        raise ValueError(f"{directory} is not empty. Name a new directory.")
    clean, attacked = (
        (x.astype("float32") - low) * (255 / (high - low)) for x in (images, adversarial)
    )
    moves = np.trunc(np.round(attacked - np.rint(clean), 2))
    pixels = (np.rint(clean) + moves).astype("uint8")
    runner = Runner(model, value_range=threat.value_range)
    verdicts = runner.judge(low + pixels.astype("float32") * ((high - low) / 255))
    labels = checks.check_pairs(images, labels, runner.classes)
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(pixels):
        name = f"{index:0{len(str(len(pixels)))}}.png"
        Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(directory / name)
    return ~verdicts.chose(labels)
