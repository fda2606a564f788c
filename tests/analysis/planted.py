"""Linear models that look at one pattern, built with SciPy alone."""

import keras
import numpy as np
from scipy import fft

SIZES = [(16, 16), (16, 24), (13, 19)]
# Cells of the 8x8 block, with their places in the JPEG standard's zigzag table.
ZIGZAG_OF = {(1, 2): 7, (4, 1): 19, (5, 6): 55}


def dct_pattern(shape, cell):
    coefficients = np.zeros(shape)
    coefficients[cell] = 1
    return fft.idctn(coefficients, norm="ortho")


def block_pattern(shape, cell):
    """The cell's basis image in every whole block."""
    tiled = np.tile(dct_pattern((8, 8), cell), (shape[0] // 8, shape[1] // 8))
    return np.pad(tiled, [(0, side % 8) for side in shape]) / np.linalg.norm(tiled)


def wave(shape, cycles):
    rows, columns = np.indices(shape)
    pattern = np.cos(2 * np.pi * (cycles[0] * rows / shape[0] + cycles[1] * columns / shape[1]))
    return pattern / np.linalg.norm(pattern)


def linear(weights, bias=0.0, activation=None):
    """`weights` is (height, width, channels, outputs)."""
    dense = keras.layers.Dense(weights.shape[-1], activation=activation)
    model = keras.Sequential([keras.Input(weights.shape[:-1]), keras.layers.Flatten(), dense])
    dense.set_weights([weights.reshape(-1, weights.shape[-1]), np.zeros(weights.shape[-1]) + bias])
    return model


def looking_at(pattern, margins=(0.1, 0.1, -0.1, -0.1)):
    """A model with the logits (-s, s), for s = <image, pattern>, and grey images with these s."""
    pattern, margins = pattern[..., None], np.asarray(margins)
    images = 0.5 + margins[:, None, None, None] * pattern
    return linear(np.stack([-pattern, pattern], -1)), (images.astype("float32"), 1 * (margins > 0))
