"""The flags that name a model and its data. `inputs` reads them."""

from pathlib import Path

from .options import Definer, chosen, parts, whole

# The library's own lists need Keras. A test holds these to them.
MODELS = (
    *("small_cnn", "resnet18", "preact_resnet18", "resnet50", "wide_resnet", "resnext29", "vgg16"),
    *("all_conv_net", "densenet"),
)
PREPROCESSING = (
    *("resnet", "resnet50", "vgg16", "vgg19", "resnet_v2", "inception_v3", "inception_resnet_v2"),
    *("xception", "mobilenet", "mobilenet_v2", "nasnet", "efficientnet", "efficientnet_v2"),
    *("mobilenet_v3", "convnext", "densenet", "torchvision"),
)
PREPROCESSING_FLAGS = ("value_range", "mean", "std", "preprocess")
MODEL_FILE_FLAGS = (*PREPROCESSING_FLAGS, "output", "import_module")
RESIZE_METHODS = ("crop", "imagenet", "stretch", "keras")
CSV_FLAGS = ("file_column", "label_column", "image_dir", "allow_outside")


def define_for_evaluation(add: Definer) -> None:
    add.text("model", "A .keras, .h5 or .tflite file, or a SavedModel folder. Required.")
    add.text("surrogate", "A model file that gives the attacks their gradients. --model judges.")
    _define_model_file(add)
    _define_data(add)
    add.text("split", "Which part of the data, if it has parts.", "test")
    add.text("ood_data", "For ood: any source of images that belong to none of the classes.")
    add.text(
        "corrupted_data",
        "For corruptions: a published set (CIFAR-10-C files, ImageNet-C folders, "
        "cifar10_corrupted). Default: corruptions of --data are generated.",
    )


def define_for_training(add: Definer) -> None:
    _define_data(add)
    add.text("validation_data", "Chooses the best epoch. Default: a part of --data is held out.")
    add.number("validation_size", "That part, as a count or a share. Default: 0.1, at most 1000.")
    add.text("test_data", "For the final measurement. Default: the test split of --data.")
    add.parsed(
        "model",
        _network_or_file,
        None,
        f"One of {', '.join(MODELS)}; or a .keras or .h5 file to train further. Default: "
        "small_cnn for images of up to 64 px on a CPU, and else resnet18.",
    )
    _define_model_file(add)


def is_file(model: str | None) -> bool:
    """Whether `train --model` names a file, and not a network."""
    return bool(model) and model not in MODELS


def _network_or_file(name: str) -> str:
    is_path = Path(name).suffix or Path(name).name != name or Path(name, "saved_model.pb").exists()
    return name if is_path else chosen(name, [*MODELS, "FILE.keras"])


def _define_data(add: Definer) -> None:
    add.text(
        "data",
        "sample (embedded Fashion-MNIST), a folder of class folders, a CSV of file names and "
        "labels, an .npz with images and labels, or a TFDS name. Required.",
    )
    add.parsed(
        "image_size", _size, None, "224, or HEIGHTxWIDTH. Default: the model's or the data's."
    )
    add.count("channels", "1 or 3. Default: the model's or the data's.")
    add.choice(
        "resize",
        RESIZE_METHODS,
        "How images of another size are fitted. Default: as a model from `train` was trained; "
        "imagenet (256, then the central 224) for 1,000 classes or with --crop=resized_crop; keras "
        "(as image_dataset_from_directory) for any other model file; and else crop.",
    )
    add.choice("interpolation", ("bilinear", "bicubic"), "For resizing.", "bilinear")
    add.text("class_names", "A text file of the model's classes, one a line in label order.")
    add.boolean("skip_broken", "Leave out unreadable image files, where the default is to stop.")
    add.text("data_dir", "Where TFDS keeps its data.")
    add.boolean("download", "Let TFDS download a data set that is not on disk.")
    add.text("file_column", "The heading of a CSV's file names, if they are not found unaided.")
    add.text("label_column", "The heading of a CSV's labels, if they are not found unaided.")
    add.text("image_dir", "The folder that holds a CSV's images. Default: the CSV's own.")
    add.boolean("allow_outside", "Let a CSV's file names lead out of that folder.")


def _define_model_file(add: Definer) -> None:
    add.numbers(
        "value_range",
        "The pixel range that the model file expects, such as 0,255. Default: what it declares, "
        "or else 0,1.",
    )
    add.numbers("mean", "Subtracted from pixels in that range: one number, or one a channel.")
    add.numbers("std", "What pixels are then divided by.")
    add.choice("preprocess", PREPROCESSING, "In place of those three, a keras.applications family.")
    add.text("output", "The name of its output that holds the class scores, if it has several.")
    add.parsed("import_module", parts, "", "Modules or .py files that define its custom layers.")


def _size(text: str) -> tuple[int, int]:
    sides = [whole(side) for side in parts(text.lower().replace("x", ","))]
    if len(sides) not in (1, 2):
        raise ValueError("expected one number, or HEIGHTxWIDTH.")
    return sides[0], sides[-1]
