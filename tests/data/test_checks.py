import numpy as np
import pytest

from tf_freqrobust.data import checks

pytestmark = pytest.mark.once

IMAGES = np.linspace(0, 1, 2 * 8 * 8 * 3, dtype=np.float32).reshape(2, 8, 8, 3)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ((IMAGES * 255).astype(np.uint8), "from 0 to 255. Divide them by 255"),
        (IMAGES * 255, r"value_range=\(0, 255\)"),
        ((IMAGES - 0.5) / 0.25, "from -2 to 2. If they are standardised"),
        (IMAGES * 1.01, "to 1.01. Clip"),
        (np.where(IMAGES > 0.9, np.nan, IMAGES), "NaN"),
        (np.where(IMAGES > 0.9, np.inf, IMAGES), "infinity"),
        (IMAGES.transpose(0, 3, 1, 2), "channels last"),
        (IMAGES[..., 0], "Add the missing axis"),
        (IMAGES.reshape(2, -1), r"images\.reshape\(-1, height, width, channels\)"),
        (IMAGES * 261.6 - 4.1, "from -4.1 to 257.5. Divide them by 255"),
        (IMAGES * 1.02 - 0.01, r"images\.clip\(0, 1\)"),
        (IMAGES[:0], "empty"),
        ([], "empty"),
        (IMAGES.astype(str), "real numbers"),
    ],
)
def test_unfit_images_are_refused_with_the_fix(images, message):
    with pytest.raises(ValueError, match=message):
        checks.check_images(images)


@pytest.mark.parametrize("shape", [(1, 8, 40, 1), (2, 3, 3, 3), (1, 1, 1, 1), (1, 8, 8, 13)])
def test_unusual_shapes_pass_without_a_copy(shape):
    images = np.ones(shape, np.float16)
    assert checks.check_images(images) is images


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float64])
def test_every_spelling_of_labels_gives_the_same_indices(dtype):
    labels = np.array([2, 0, 1, 2])
    for spelling in (labels, labels[:, None], np.eye(3)[labels]):
        indices = checks.class_indices(spelling.astype(dtype), classes=3)
        assert indices.dtype == np.int32
        assert indices.tolist() == [2, 0, 1, 2]


def test_boolean_smoothed_and_narrow_labels():
    assert checks.class_indices([[0, 1], [1, 0]], classes=3).tolist() == [1, 0]
    assert checks.class_indices([True, False]).tolist() == [1, 0]
    assert checks.class_indices([[0.05, 0.9, 0.05]]).tolist() == [1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], "from 0 to 2. Got 3 at position 1"),
        ([-1], "Got -1"),
        ([0.5], "Got 0.5"),
        ([np.nan], "Got nan"),
        ([2**32], "from 0 to 2"),
        ([1, 2, 3], "count from 1, subtract 1"),
        ([[0, 0, 0], [1, 1, 0]], r"Row 1 marks 2, as multi-label.*labels\[:, k\]"),
        ([[0, 0, 0]], "one-hot"),
        ([[1, 0, 0, 0]], "than the 3 classes. Got 4"),
        ([[0.5, 0.5, 0]], "one-hot"),
        (["cat"], "class list"),
        (1, "shape"),
    ],
)
def test_unfit_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        checks.class_indices(labels, classes=3)
