"""The flags that name a model and its data. `inputs` reads them."""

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
MODEL_FILE_FLAGS = (*PREPROCESSING_FLAGS, "import_module")


def define_for_evaluation(add: Definer) -> None:
    add.text("model", "A .keras file. It is read in safe mode. Required.")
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
        lambda name: name if name.endswith(".keras") else chosen(name, [*MODELS, "FILE.keras"]),
        None,
        f"One of {', '.join(MODELS)}; or a .keras file to train further. Default: small_cnn for "
        "images of up to 64 px on a CPU, and else resnet18.",
    )
    _define_model_file(add)


def is_file(model: str | None) -> bool:
    """Whether `train --model` names a file, and not a network."""
    return bool(model) and model not in MODELS


def _define_data(add: Definer) -> None:
    add.text(
        "data",
        "sample (embedded Fashion-MNIST), a folder of class folders, an .npz with images and "
        "labels, or a TFDS name. Required.",
    )
    add.parsed(
        "image_size", _size, None, "224, or HEIGHTxWIDTH. Default: the model's or the data's."
    )
    add.count("channels", "1 or 3. Default: the model's or the data's.")
    add.choice(
        "resize",
        ("crop", "imagenet", "stretch"),
        "How images of another size are fitted. Default: imagenet (256, then the central 224) for "
        "a model of 1,000 classes or with --crop=resized_crop, and else crop.",
    )
    add.choice("interpolation", ("bilinear", "bicubic"), "For resizing.", "bilinear")
    add.text("class_names", "A text file of the model's classes, one a line in label order.")
    add.boolean("skip_broken", "Leave out unreadable image files, where the default is to stop.")
    add.text("data_dir", "Where TFDS keeps its data.")
    add.boolean("download", "Let TFDS download a data set that is not on disk.")


def _define_model_file(add: Definer) -> None:
    add.numbers("value_range", "The pixel range that the model file expects, such as 0,255.")
    add.numbers("mean", "Subtracted from pixels in that range: one number, or one a channel.")
    add.numbers("std", "What pixels are then divided by.")
    add.choice("preprocess", PREPROCESSING, "In place of those three, a keras.applications family.")
    add.parsed("import_module", parts, "", "Modules or .py files that define its custom layers.")


def _size(text: str) -> tuple[int, int]:
    sides = [whole(side) for side in parts(text.lower().replace("x", ","))]
    if len(sides) not in (1, 2):
        raise ValueError("expected one number, or HEIGHTxWIDTH.")
    return sides[0], sides[-1]
