"""Linear classifiers, and what SciPy says an adversary can do to them."""

import functools

import keras
import numpy as np
import scipy.fft
import scipy.optimize

# The JPEG standard's table, typed out so that it is independent of ours.
ZIGZAG = np.array(
    [
        [0, 1, 5, 6, 14, 15, 27, 28],
        [2, 4, 7, 13, 16, 26, 29, 42],
        [3, 8, 12, 17, 25, 30, 41, 43],
        [9, 11, 18, 24, 31, 40, 44, 53],
        [10, 19, 23, 32, 39, 45, 52, 54],
        [20, 22, 33, 38, 46, 51, 55, 60],
        [21, 34, 37, 47, 50, 56, 59, 61],
        [35, 36, 48, 49, 57, 58, 62, 63],
    ]
)


def block_dct(images, size=8, transform=scipy.fft.dctn):
    out = np.empty(images.shape)
    for top in range(0, images.shape[1], size):
        for left in range(0, images.shape[2], size):
            block = np.s_[:, top : top + size, left : left + size]
            out[block] = transform(images[block].astype(float), axes=(1, 2), norm="ortho")
    return out


def frequencies(height, width):
    def along(length):
        sizes = [min(8, length - start) for start in range(0, length, 8)]
        return [round(8 * k / size) for size in sizes for k in range(size)]

    return ZIGZAG[np.ix_(along(height), along(width))]


def band_filter(images, indices):
    mask = np.isin(frequencies(*images.shape[1:3]), list(indices))[..., None]
    return block_dct(block_dct(images) * mask, transform=scipy.fft.idctn)


def linear_model(weights, bias=None, head=()):
    """`weights` is (classes, height, width, channels)."""
    dense = keras.layers.Dense(len(weights))
    model = keras.Sequential([keras.Input(weights.shape[1:]), keras.layers.Flatten(), dense, *head])
    bias = -weights.sum(axis=(1, 2, 3)) / 2 if bias is None else bias
    dense.set_weights([weights.reshape(len(weights), -1).T, bias])
    return model


def outputs(model, images):
    return keras.ops.convert_to_numpy(keras.ops.cast(model(images, training=False), "float32"))


def norms(vectors, norm):
    flat = np.reshape(vectors, (len(vectors), -1))
    return np.linalg.norm(flat, np.inf if norm == "linf" else 2, axis=1)


@functools.cache
def _basis(indices):
    unit = (np.array(indices)[:, None, None] == ZIGZAG)[..., None]
    return block_dct(unit, transform=scipy.fft.idctn).reshape(len(indices), 64)


def best_gain(gradient, norm, band=None):
    """The largest product of one image's gradient with a point of the unit threat."""
    if band is None:
        return np.linalg.norm(gradient.ravel(), 1 if norm == "linf" else 2)
    if norm == "l2":
        return np.linalg.norm(band_filter(gradient[None], band))
    height, width, channels = gradient.shape
    blocks = gradient.reshape(height // 8, 8, width // 8, 8, channels).transpose(0, 2, 4, 1, 3)
    basis = _basis(tuple(band))
    limits = {"A_ub": np.vstack([basis.T, -basis.T]), "b_ub": np.ones(128), "bounds": (None, None)}
    return -sum(scipy.optimize.linprog(-basis @ g, **limits).fun for g in blocks.reshape(-1, 64))


def breaking_epsilons(weights, logits, norm, band=None):
    """The least epsilon that changes each prediction, where the value range is not in the way."""
    classes = range(len(weights))
    gains = np.ones((len(weights), len(weights)))
    for a in classes:
        for b in classes[:a]:
            gains[a, b] = gains[b, a] = best_gain(weights[a] - weights[b], norm, band)
    labels = logits.argmax(axis=1)
    needed = (logits.max(axis=1, keepdims=True) - logits) / gains[labels]
    needed[np.arange(len(labels)), labels] = np.inf
    return needed.min(axis=1)


class Case:
    """A linear model with images that keep clear of the range's ends, labelled by the model."""

    def __init__(self, classes=4, shape=(8, 16, 1), count=48, seed=0):
        rng = np.random.default_rng(seed)
        scales = np.linspace(0.5, 2, classes)[:, None, None, None]
        self.weights = (rng.normal(size=(classes, *shape)) * scales).astype("float32")
        self.model = linear_model(self.weights)
        self.images = rng.uniform(0.3, 0.7, (count, *shape)).astype("float32")
        self.logits = outputs(self.model, self.images)
        self.labels = self.logits.argmax(axis=1)
        self.data = self.images, self.labels

    def split(self, norm="linf", band=None):
        """An epsilon that about half survive, and each example's own as a multiple of it."""
        needed = breaking_epsilons(self.weights, self.logits, norm, band)
        epsilon = float(np.median(needed))
        return epsilon, needed / epsilon
