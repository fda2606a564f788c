"""Small stand-ins for the published sets, in their layouts.

Class k is a picture in which channel k is the brightest. In corruption number c at severity s,
the first `wrong_count(c, s)` images show the next class instead, so every case has a known error.
"""

import numpy as np
from PIL import Image

from tf_freqrobust.corruptions import NAMES, SEVERITIES

LABELS = np.arange(6) % 3
CLASSES = ("n01", "n02", "n03")


def wrong_count(name, severity):
    return (NAMES.index(name) + 2 * severity) % 7


ERRORS = np.array([[wrong_count(name, s) / len(LABELS) for s in SEVERITIES] for name in NAMES])


def case_images(name, severity):
    """The second row of each image holds its index."""
    shown = (LABELS + (np.arange(len(LABELS)) < wrong_count(name, severity))) % 3
    images = np.tile(200 * np.eye(3, dtype=np.uint8)[shown, None, None], (1, 8, 8, 1))
    images[:, 1] = np.arange(len(LABELS))[:, None, None]
    return images


def write_npy(root, names=NAMES):
    np.save(root / "labels.npy", np.tile(LABELS, 5).astype(np.uint8))
    for name in names:
        np.save(root / f"{name}.npy", np.concatenate([case_images(name, s) for s in SEVERITIES]))
    return root


def write_folders(root, names=NAMES, severities=SEVERITIES):
    for name in names:
        for severity in severities:
            for index, image in enumerate(case_images(name, severity)):
                folder = root / name / str(severity) / CLASSES[LABELS[index]]
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(folder / f"{index}.JPEG", "PNG")
    return root


def write_tfds(data_dir, dataset, split, configs):
    """Prepares `configs`, {config name: (corruption, severity)}, as TFDS would leave them."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=(8, 8, 3)),
            "label": tfds.features.ClassLabel(num_classes=3),
        }
    )
    for config, case in configs.items():
        folder = data_dir / dataset / config / "1.0.0"
        folder.mkdir(parents=True)
        with tf.io.TFRecordWriter(f"{folder}/{dataset}-{split}.tfrecord-00000-of-00001") as file:
            for image, label in zip(case_images(*case), LABELS, strict=True):
                file.write(features.serialize_example({"image": image, "label": label}))
        tfds.folder_dataset.write_metadata(
            data_dir=folder,
            features=features,
            split_infos=[tfds.core.SplitInfo(split, shard_lengths=[len(LABELS)], num_bytes=0)],
            check_data=False,
        )
