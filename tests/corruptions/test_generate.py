"""What `corrupt` promises for every corruption."""

import numpy as np
import pytest
from scipy import ndimage

from tf_freqrobust.corruptions import NAMES, SEVERITIES, corrupt, generate, tables

pytestmark = pytest.mark.once

FIXED = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}


def pictures(count, height, width, channels=3):
    noise = np.random.default_rng(0).normal(size=(count, height, width, channels))
    smooth = ndimage.gaussian_filter(noise, (0, 2, 2, 1))
    return (128 + 50 * smooth / np.sqrt(np.mean(smooth**2))).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(31, 33, 3), (28, 28, 1), (121, 130, 3)])
def test_an_image_depends_on_its_index_and_not_on_its_batch(name, shape, monkeypatch):
    images = pictures(7, *shape)
    untouched = images.copy()
    whole = corrupt(images, name, 4, seed=3)
    parts = [corrupt(images[i : i + 3], name, 4, seed=3, first_index=i) for i in (0, 3, 6)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    monkeypatch.setattr(generate, "_VALUES_PER_CHUNK", 1)
    np.testing.assert_array_equal(corrupt(images, name, 4, seed=3, threads=3), whole)
    np.testing.assert_array_equal(images, untouched)


@pytest.mark.parametrize("name", NAMES)
def test_seed_and_index_change_exactly_the_random_corruptions(name):
    twins = pictures(1, 32, 32).repeat(2, axis=0)
    first, second = corrupt(twins, name, 5)
    assert np.array_equal(first, second) == (name in FIXED)
    assert np.array_equal(first, corrupt(twins, name, 5, seed=1)[0]) == (name in FIXED)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [32, 64, 224])
def test_every_case_changes_the_image_and_the_last_more_than_the_first(name, size):
    images = pictures(512 // size, size, size)
    changes = [corrupt(images, name, s) - images.astype(float) for s in SEVERITIES]
    # Frost brightens and dims at once, so its even part says nothing about its severity.
    changes = [c.std(axis=(1, 2)).mean() if name == "frost" else abs(c).mean() for c in changes]
    assert min(changes) > 0.2
    # The benchmark's mild elastic settings move the whole picture, and its harsh ones distort it.
    assert changes[-1] > changes[0] or name == "elastic_transform"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 3), (8, 40, 1), (70, 50, 3), (3, 2, 3)])
@pytest.mark.filterwarnings("error")
def test_odd_shapes_and_black_and_white_images(name, shape):
    images = np.stack([np.zeros(shape), np.ones(shape)])
    corrupted = corrupt(images, name, 5)
    assert corrupted.shape == images.shape and corrupted.dtype == np.float32
    assert corrupted.min() >= 0 and corrupted.max() <= 1


@pytest.mark.parametrize("name", [name for name in NAMES if "noise" not in name])
def test_grey_is_treated_like_the_same_picture_in_rgb(name):
    grey = pictures(3, 40, 32, 1)
    rgb = corrupt(grey.repeat(3, axis=-1), name, 3) @ np.array([[0.299], [0.587], [0.114]])
    assert np.abs(corrupt(grey, name, 3) - rgb).mean() < 0.5


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 255), (-1, 1)])
def test_value_ranges_give_the_same_picture(low, high):
    pixels = pictures(2, 32, 32)
    corrupted = corrupt(low + pixels / 255 * (high - low), "snow", 2, value_range=(low, high))
    expected = low + corrupt(pixels, "snow", 2) / 255 * (high - low)
    np.testing.assert_allclose(corrupted, expected, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_memory_layout_does_not_matter(name):
    turned = np.asfortranarray(pictures(2, 32, 36))[:, :, ::-1] / 255
    np.testing.assert_array_equal(corrupt(turned, name, 3), corrupt(turned.copy(), name, 3))


@pytest.mark.parametrize(("shape", "std"), [((28, 90), 0.06), ((64, 64), 0.08), ((300, 200), 0.12)])
def test_the_table_follows_the_shorter_side(shape, std):
    assert corrupt(np.full((8, *shape, 3), 0.5), "gaussian_noise", 2).std() == pytest.approx(
        std, rel=0.02
    )


def test_both_spellings_are_accepted():
    assert tables.checked_selection(["elastic", "frosted_glass_blur", "glass_blur"], [5, 1, 5]) == (
        ("glass_blur", "elastic_transform"),
        (1, 5),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "rain"}, "one of gaussian_noise"),
        ({"severity": 0}, "severity must be"),
        ({"severity": 2.5}, "severity must be"),
        ({"seed": -1}, "`seed`"),
        ({"first_index": 0.5}, "`first_index`"),
        ({"threads": 0}, "`threads`"),
        ({"images": np.zeros((8, 8, 3))}, "missing axis"),
        ({"images": np.zeros((0, 8, 8, 3))}, "empty"),
        ({"images": np.zeros((1, 8, 8, 4))}, "1 or 3 channels"),
        ({"images": np.full((1, 8, 8, 3), 200.0)}, "value_range"),
        ({"images": np.full((1, 8, 8, 3), np.nan)}, "finite"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        corrupt(**{"images": np.zeros((1, 8, 8, 3)), "name": "fog", "severity": 1} | change)
