import numpy as np
import pytest

from tests.corruptions import published_sets as sets
from tf_freqrobust import corruptions

pytestmark = pytest.mark.once


def assert_is_case(source, name, severity):
    pixels = source.pixels()
    order = pixels[:, 1, 0, 0].argsort()
    np.testing.assert_array_equal(pixels[order], sets.case_images(name, severity))
    np.testing.assert_array_equal(source.labels[order], sets.LABELS)


@pytest.mark.parametrize("write", [sets.write_npy, sets.write_folders])
def test_each_case_is_read_as_stored_under_either_spelling(tmp_path, write):
    published = corruptions.load(write(tmp_path, ["glass_blur", "fog"]), image_size=8)
    for severity in corruptions.SEVERITIES:
        assert_is_case(published.open("fog", severity), "fog", severity)
    assert_is_case(published.open("frosted_glass_blur", 2), "glass_blur", 2)
    with pytest.raises(ValueError, match="has no snow"):
        published.require([("fog", 1), ("snow", 1)])


def test_files_may_have_the_other_spelling(tmp_path):
    sets.write_npy(tmp_path, ["elastic_transform"])
    (tmp_path / "elastic_transform.npy").rename(tmp_path / "elastic.npy")
    assert_is_case(corruptions.load(tmp_path).open("elastic_transform", 4), "elastic_transform", 4)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("dataset", "split", "glass", "elastic"),
    [
        ("cifar10_corrupted", "test", "frosted_glass_blur", "elastic"),
        ("imagenet2012_corrupted", "validation", "glass_blur", "elastic_transform"),
    ],
)
def test_tfds_sets_in_their_own_spelling(tmp_path, dataset, split, glass, elastic):
    configs = {f"{glass}_3": ("glass_blur", 3), f"{elastic}_5": ("elastic_transform", 5)}
    sets.write_tfds(tmp_path, dataset, split, configs)
    published = corruptions.load(dataset, data_dir=tmp_path)
    for case in configs.values():
        assert_is_case(published.open(*case), *case)
    with pytest.raises(ValueError, match="fog_1"):
        published.require([("fog", 1)])


@pytest.mark.parametrize("write", [sets.write_npy, sets.write_folders])
def test_a_subset_takes_the_same_pictures_from_every_case(tmp_path, write):
    published = corruptions.load(write(tmp_path, ["fog", "snow"])).subset(3, seed=1)
    first, second = (published.open(*case).pixels()[:, 1] for case in [("fog", 1), ("snow", 4)])
    assert len(first) == 3
    np.testing.assert_array_equal(first, second)


def test_folder_labels_follow_the_class_list_at_the_root(tmp_path):
    sets.write_folders(tmp_path, ["fog"], [1])
    (tmp_path / "classes.txt").write_text("n03\nn00\nn02\nn01\n")
    assert corruptions.load(tmp_path).open("fog", 1).labels.tolist() == [3, 3, 2, 2, 0, 0]


@pytest.mark.parametrize("write", [sets.write_npy, sets.write_folders])
def test_a_set_with_other_classes_than_the_model_is_refused(tmp_path, write):
    with pytest.raises(ValueError, match=r"has 3 classes .*the model has 100"):
        corruptions.load(write(tmp_path, ["fog"]), classes=100).open("fog", 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.zeros((6, 8, 8, 3), np.uint8), "five severities"),
        (np.zeros((30, 8, 8, 3), np.float32), "uint8"),
        (np.array([{}] * 30), "Cannot read .*fog.npy"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, content, message):
    np.save(sets.write_npy(tmp_path, []) / "fog.npy", content)
    with pytest.raises(ValueError, match=message):
        corruptions.load(tmp_path).require([("fog", 1)])


def test_a_cut_off_download_is_named(tmp_path):
    file = sets.write_npy(tmp_path, ["fog"]) / "fog.npy"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"Cannot read .*fog\.npy"):
        corruptions.load(tmp_path).require([("fog", 1)])


def test_what_is_no_corrupted_set_is_refused(tmp_path):
    for source in (tmp_path, tmp_path / "missing", "cifar10", "cifar10_corrupted/fog_1"):
        with pytest.raises(ValueError, match="none of these"):
            corruptions.load(source)
