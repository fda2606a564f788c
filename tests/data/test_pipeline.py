import itertools

import numpy as np
import pytest

from tf_freqrobust import data
from tf_freqrobust.data import augmentation
from tf_freqrobust.data.resizing import Resizing

PIXELS = np.random.default_rng(0).integers(1, 256, (26, 8, 10, 3), dtype=np.uint8)
SOURCE = data.Source.from_arrays(PIXELS, np.arange(26))
AUGMENTS = [None, *data.AUGMENTATIONS]


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        np.testing.assert_array_equal(batch[0], other[0])
        np.testing.assert_array_equal(batch[1], other[1])


def order(batches, epoch):
    return np.concatenate([labels for _, labels in batches.epoch(epoch)]).tolist()


def test_an_epoch_is_one_pass_in_a_new_order():
    batches = data.TrainingBatches(SOURCE, 8, drop_remainder=False)
    assert [len(labels) for _, labels in batches.epoch(0)] == [8, 8, 8, 2]
    assert sorted(order(batches, 0)) == sorted(order(batches, 1)) == list(range(26))
    other_seed = data.TrainingBatches(SOURCE, 8, seed=1, drop_remainder=False)
    orders = [order(source, epoch) for source in (batches, other_seed) for epoch in (0, 1)]
    assert len(set(map(tuple, orders))) == 4
    for images, labels in batches.epoch(0):
        np.testing.assert_array_equal(images, PIXELS[labels] / np.float32(255))


def test_dropping_the_remainder_drops_other_images_each_epoch():
    batches = data.TrainingBatches(SOURCE, 8)
    assert len(batches) == 3
    assert {label for epoch in range(4) for label in order(batches, epoch)} == set(range(26))


@pytest.mark.parametrize("augment", AUGMENTS)
def test_a_resumed_run_sees_the_batches_of_one_left_alone(augment):
    def batches():
        return data.TrainingBatches(SOURCE, 8, seed=3, augment=augment)

    whole = list(batches().repeat(epochs=4))
    assert_same(itertools.islice(batches().repeat(initial_epoch=2), 6), whole[6:])
    assert_same([batches().batch(3, 1)], [whole[10]])


@pytest.mark.parametrize("augment", AUGMENTS)
@pytest.mark.parametrize("workers", [2, 4])
def test_workers_together_see_the_batches_of_one_process(augment, workers):
    def epoch(shard):
        options = {"augment": augment, "shard": shard, "drop_remainder": False}
        return data.TrainingBatches(SOURCE, 8, **options).epoch(1)

    steps = zip(*(epoch((index, workers)) for index in range(workers)), strict=True)
    joined = [[np.concatenate(part) for part in zip(*step, strict=True)] for step in steps]
    assert_same(joined, epoch((0, 1)))


@pytest.mark.tensorflow
@pytest.mark.parametrize("augment", AUGMENTS)
def test_the_dataset_holds_the_same_batches_with_static_shapes(augment):
    batches = data.TrainingBatches(SOURCE, 8, augment=augment, shard=(1, 2))
    dataset = batches.dataset(initial_epoch=1, epochs=3)
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [[4, 8, 10, 3], [4]]
    assert_same(dataset.as_numpy_iterator(), batches.repeat(1, 3))
    assert_same(batches.dataset(1).take(9).as_numpy_iterator(), batches.repeat(1, 4))


@pytest.mark.parametrize(("augment", "flips"), [("crop", {1}), ("crop_flip", {1, -1})])
@pytest.mark.parametrize("value_range", [(0, 255), (-1, 1)])
def test_each_image_gets_its_own_shift_and_flip_with_black_padding(augment, flips, value_range):
    low, high = value_range
    images = (low + PIXELS / 255 * (high - low)).astype(np.float32)
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=low)
    batches = data.TrainingBatches(
        (images, np.arange(26)), 26, augment=augment, value_range=value_range
    )
    seen = set()
    for batch in batches.repeat(epochs=8):
        moves = set()
        for image, label in zip(*batch, strict=True):
            [move] = [
                (top, left, flip)
                for top, left, flip in itertools.product(range(3), range(3), (1, -1))
                if abs(image - padded[label, top : top + 8, left : left + 10][:, ::flip]).max()
                < 1e-4
            ]
            moves.add(move)
        assert len(moves) > 4
        seen |= moves
    assert seen == set(itertools.product(range(3), range(3), flips))


def test_random_boxes_cover_the_published_areas_and_ratios(rng):
    draws = rng.random((2000, augmentation.DRAWS))
    left, top, right, bottom = np.array([augmentation.random_box(d, 300, 300) for d in draws]).T
    areas, ratios = (right - left) * (bottom - top) / 300**2, (right - left) / (bottom - top)
    assert (left.min(), top.min(), right.max(), bottom.max()) == (0, 0, 300, 300)
    np.testing.assert_allclose([areas.min(), areas.max()], [0.08, 1], atol=0.03)
    np.testing.assert_allclose([ratios.min(), ratios.max()], [3 / 4, 4 / 3], atol=0.02)
    assert abs(np.log(ratios).mean()) < 0.02
    assert augmentation.random_box(draws[0], 3, 400) == (198, 0, 202, 3)


def test_resized_crops_come_from_the_whole_stored_picture():
    picture = np.zeros((1, 40, 80, 1), np.uint8)
    picture[:, :, :15] = 255  # outside the centre crop
    source = data.Source.from_arrays(picture, [0], resizing=Resizing((8, 8)))
    assert source.pixels().max() == 0
    batches = data.TrainingBatches(source, 1, augment="resized_crop")
    images = np.concatenate([images for images, _ in batches.repeat(epochs=60)])
    assert images.shape == (60, 8, 8, 1)
    assert images[:, :, 0].max() == images[:, :, -1].max() == 1


def test_augmentation_leaves_the_users_arrays_alone():
    images = PIXELS.astype(np.float32) / 255
    for augment in AUGMENTS:
        list(data.TrainingBatches((images, np.arange(26)), 13, augment=augment).epoch(0))
    np.testing.assert_array_equal(images, PIXELS / np.float32(255))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 27}, "at most the 26"),
        ({"augment": "flip"}, "`augment`"),
        ({"shard": (2, 2)}, "`shard`"),
        ({"shard": (0, 3)}, "multiple of the 3 workers"),
        ({"padding": -1}, "`padding`"),
        ({"data": (PIXELS, np.arange(26))}, "Divide them by 255"),
        ({"data": data.Source.from_arrays(PIXELS)}, "must have labels"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        data.TrainingBatches(**{"data": SOURCE, "batch_size": 8, **arguments})
