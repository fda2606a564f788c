import json

import numpy as np
import pytest
from PIL import Image

from tf_freqrobust.data import Source
from tf_freqrobust.data.resizing import Resizing

pytestmark = pytest.mark.once


@pytest.fixture
def source():
    """200 images in class order, each filled with its own index."""
    images = np.arange(200, dtype=np.uint8)[:, None, None, None] * np.ones((4, 4, 1), np.uint8)
    return Source.from_arrays(images, np.arange(200) // 50, class_names=list("abcd"))


def indices_of(part):
    indices = part.pixels()[:, 0, 0, 0]
    np.testing.assert_array_equal(part.labels, indices // 50)
    return indices.tolist()


def test_a_subset_is_random_seeded_nested_and_recorded(source):
    chosen = indices_of(source.subset(40, seed=1))
    assert len(set(chosen)) == 40
    assert {index // 50 for index in chosen} == {0, 1, 2, 3}
    assert indices_of(source.subset(10, seed=1)) == chosen[:10]
    assert indices_of(source.subset(40, seed=2)) != chosen
    twice = source.subset(40, seed=1).subset(np.int64(5), seed=3)
    assert json.loads(json.dumps(twice.provenance))["subset"] == {"count": 5, "of": 200, "seed": 3}
    assert source.subset(200) is source.subset(None) is source


@pytest.mark.parametrize("validation", [0.1, 20])
def test_validation_is_disjoint_from_training_and_balanced(source, validation):
    training, held_out = source.split(validation, seed=1)
    assert sorted(indices_of(training) + indices_of(held_out)) == list(range(200))
    assert np.bincount(held_out.labels).tolist() == [5] * 4
    assert indices_of(held_out) == indices_of(source.split(validation, seed=1)[1])
    assert set(indices_of(held_out)) != set(indices_of(source.split(validation, seed=2)[1]))
    assert held_out.provenance["part"]["name"] == "validation"


@pytest.mark.parametrize("validation", [0, 200, -1, 2.5, 0.999, float("nan")])
def test_a_split_must_leave_images_on_both_sides(source, validation):
    with pytest.raises(ValueError, match="`validation`"):
        source.split(validation)


def test_the_fingerprint_follows_the_content_and_not_the_name(source):
    pixels, labels = source.pixels(), source.labels
    assert Source.from_arrays(pixels, labels, name="moved").fingerprint() == source.fingerprint()
    for other in (Source.from_arrays(pixels + 1, labels), Source.from_arrays(pixels, 3 - labels)):
        assert other.fingerprint() != source.fingerprint()


def test_selected_classes_are_renumbered(source):
    part = source.select_classes([3, 1])
    assert part.class_names == ("d", "b")
    np.testing.assert_array_equal(np.array([3, 1])[part.labels], part.pixels()[:, 0, 0, 0] // 50)
    assert len(part) == 100


def test_caching_keeps_the_images_and_their_record(rng):
    pixels = rng.integers(0, 256, (6, 9, 12, 3), dtype=np.uint8)
    resized = Source.from_arrays(pixels, np.arange(6), resizing=Resizing((4, 4), 1)).subset(4)
    cached = resized.cached()
    assert cached.pictures.shape == (4, 4, 4, 1)
    np.testing.assert_array_equal(cached.pixels(), resized.pixels())
    assert cached.provenance == resized.provenance
    assert resized.cached(max_bytes=10) is resized


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("shape", "method", "scaled", "top", "left"),
    [
        ((375, 500), "imagenet", (256, 341), 16, 58),
        ((500, 333), "imagenet", (384, 256), 80, 16),
        ((90, 100), "crop", (224, 248), 0, 12),
        ((375, 500), "stretch", (224, 224), 0, 0),
    ],
)
def test_resizing_equals_a_resize_and_then_a_crop(
    rng, interpolation, shape, method, scaled, top, left
):
    # Pillow rounds and clips between its two passes, whose order depends on the shapes.
    picture = rng.integers(40, 216, (*shape, 3), dtype=np.uint8)
    whole = Image.fromarray(picture).resize(scaled[::-1], Image.Resampling[interpolation.upper()])
    expected = np.asarray(whole)[top : top + 224, left : left + 224].astype(int)
    resized = Resizing((224, 224), None, method, interpolation).apply(picture)
    assert abs(resized - expected).max() <= 2
    assert abs((resized - expected).mean()) < 0.01


def test_any_picture_reaches_any_size_inside_the_range(rng):
    for _ in range(200):
        shape, size = rng.integers(1, 40, (2, 2)).tolist()
        stored, channels = rng.choice([1, 3], 2).tolist()
        method = rng.choice(["crop", "imagenet", "stretch"])
        picture = rng.integers(0, 2, (*shape, stored)).astype(np.float32)
        image = Resizing(tuple(size), channels, method, "bicubic").apply(picture)
        assert (image.shape, image.dtype) == ((*size, channels), np.float32)
        assert 0 <= image.min() <= image.max() <= 1


def test_colour_becomes_grey_as_in_pillow(rng):
    picture = rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(picture).convert("L")).astype(int)
    assert abs(Resizing(channels=1).apply(picture)[..., 0] - expected).max() <= 1
