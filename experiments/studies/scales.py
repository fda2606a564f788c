"""The data sets, recipes, grids and sample sizes of each scale."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from .. import train
from .cells import Data, Pretrained, Settings, Training

SOURCES = {
    **{name: name for name in ("sample", "fashion_mnist", "mnist", "cifar10", "cifar100")},
    "imagenet": "imagenet2012",
    "cifar10_c": "cifar10_corrupted",
    "tiny_imagenet": None,
    "imagenet_o": None,
}
"""Where each data set is read from, unless --data says otherwise. TFDS lacks the last two."""

AUGMENTATIONS = ("standard", "cutout", "mixup", "cutmix", "randaugment", "adversarial", "augmix")
APR = ("standard", "apr_p", "apr_s", "apr_sp")
_ALL_METHODS = (*AUGMENTATIONS, *APR[1:])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Apr:
    """The APR study on one data set.

    Attributes:
        standard: The training that each augmentation is added to.
        methods: Those of the detection, the heat maps and Grad-CAM.
        table: For the tables of errors: each network's flags and methods.
        unknown: Images of classes that the models never saw.
        known: If `unknown` is held out of the same set, the rest of it, to train detectors on.
        corrupted: A published set. By default, corruptions are generated.
        wave_size: The L2 norm of the heat maps' waves. None leaves out the heat maps and t-SNE.
    """

    standard: Training
    methods: Sequence[str] = APR
    table: Sequence[tuple[Settings, Sequence[str]]] = ()
    unknown: Data
    known: Data | None = None
    corrupted: Data | None = None
    wave_size: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    """One data set at one scale. A study leaves out the figures whose models or grids are empty.

    Attributes:
        epsilon: The L-inf budget, as the flag spells it.
        smaller_epsilon: For bands on the normal model, which reads 0% at `epsilon`.
        normal, adversarial, free: The three ways of training that the frequency paper compares.
        scratch: The normal training of variants, where `normal` is pretrained.
        networks, sizes: Other networks' flags and other image sizes, for the noise gradients.
        only_gradients: The paper uses this data set for noise gradients alone.
        images, sweep_images, autoattack_images: Test images for a measure, for a sweep over many
            frequencies or corruptions, and for AutoAttack. None is all of them; 0 leaves it out.
        steps: Of each PGD that measures.
    """

    title: str
    epsilon: str
    smaller_epsilon: str | None = None
    normal: Training | Pretrained
    adversarial: Training | None = None
    free: Training | None = None
    scratch: Training | None = None
    networks: Sequence[Settings] = ()
    sizes: Sequence[int] = ()
    only_gradients: bool = False
    bands: Sequence[str] = ("0-15", "16-31", "32-47", "48-63")
    drop_rates: Sequence[float] = ()
    frequencies: Sequence[int] = ()
    lambdas: Sequence[float] = ()
    seeds: Sequence[int] = (0, 1, 2)
    apr: Apr | None = None
    images: int | None = None
    sweep_images: int | None = None
    autoattack_images: int | None = None
    steps: int = 10

    @property
    def name(self) -> str:
        return self.normal.data.name


def _recipe(data: Data, name: str, **changes: Any) -> Training:
    """A recipe of `freqrobust train`, on `data`."""
    lines = train.RECIPES[name].read_text("utf-8").splitlines()
    parts = (line.removeprefix("--").partition("=") for line in lines if line.startswith("--"))
    flags = {flag: value or "true" for flag, _, value in parts}
    return Training(data, flags).but(data=None, image_size=None, **changes)


def _on_fashion(data: Data, replays: int, steps: int, **flags: Any) -> dict[str, Any]:
    normal = Training(data, {}).but(
        model="small_cnn", method="standard", epsilon="0.1", optimizer="adam", **flags
    )
    return {
        "epsilon": "0.1",
        "smaller_epsilon": "0.025",
        "normal": normal,
        "adversarial": normal.but(method="pgd", attack_steps=steps, relative_step=2 / steps),
        "free": normal.but(method="free", replays=replays),
    }


def _smoke() -> list[Setup]:
    data = Data("sample", channels=1, training_images=1100, classes=(0, 1, 2, 7))
    models = _on_fashion(
        data, 2, 2, width=4, epochs=2, batch_size=32, validation_size=32, validation_steps=2
    )
    methods = ("standard", "apr_p")
    apr = Apr(
        standard=models["normal"],
        methods=methods,
        table=[({}, methods)],
        unknown=dataclasses.replace(data, classes=(8, 9)),
        wave_size=4.0,
    )
    setup = Setup(
        title="four classes of the embedded sample",
        **models,
        bands=("0-31", "32-63"),
        drop_rates=(0.9,),
        frequencies=(0,),
        lambdas=(0.3,),
        seeds=(0,),
        apr=apr,
        images=32,
        sweep_images=16,
        autoattack_images=2,
        steps=2,
    )
    return [setup]


def _small() -> list[Setup]:
    data = Data("fashion_mnist", channels=1, training_images=20_512)
    models = _on_fashion(data, 4, 5, epochs=8, validation_size=512, validation_steps=10)
    pair = ("standard", "apr_sp")
    apr = Apr(
        standard=models["normal"],
        table=[
            ({}, _ALL_METHODS),
            ({"model": "all_conv_net", "width": 12}, pair),
            ({"model": "resnet18", "width": 8}, pair),
        ],
        # Shirt, sneaker, bag and pullover are held out: three have a known class close by.
        known=dataclasses.replace(data, classes=(0, 1, 3, 4, 5, 9)),
        unknown=dataclasses.replace(data, classes=(2, 6, 7, 8)),
        wave_size=4.0,
    )
    fashion = Setup(
        title="Fashion-MNIST",
        **models,
        networks=[{"model": "resnet18", "width": 8}, {"model": "vgg16", "width": 8}],
        sizes=(16,),
        drop_rates=(0.3, 0.6, 0.9),
        frequencies=(0, 1, 4, 12, 24, 39, 51, 63),
        lambdas=(0.1, 0.3, 0.5, 0.7, 0.9),
        apr=apr,
        images=2000,
        sweep_images=500,
        autoattack_images=200,
    )
    imagenet = Setup(
        title="ImageNet",
        epsilon="4/255",
        smaller_epsilon="0.5/255",
        normal=Pretrained(_IMAGENET),
        images=150,
        sweep_images=24,
        autoattack_images=0,
    )
    return [fashion, imagenet]


_IMAGENET = Data("imagenet", 224, resize="imagenet")
# The paper gives the number of its rates and lambdas, not their values.
_PAPER_GRIDS: dict[str, Any] = {
    "networks": [{"model": "vgg16"}],
    "drop_rates": [tenths / 10 for tenths in range(1, 10)],
    "frequencies": range(64),
    "lambdas": [tenths / 10 for tenths in range(10)],
}


def _trained(data: Data, family: str, methods: str = "standard pgd free", **changes: Any) -> Any:
    trainings = (_recipe(data, f"frequency_{family}_{m}", **changes) for m in methods.split())
    return dict(zip(("normal", "adversarial", "free"), trainings, strict=False))


def _paper() -> list[Setup]:
    cifar10, tiny = Data("cifar10"), Data("tiny_imagenet", 64)
    networks = ("all_conv_net", "densenet", "wide_resnet", "resnext29")
    cifar_apr = Apr(
        standard=_recipe(cifar10, "apr_cifar10", augment=None, model="wide_resnet"),
        table=[({"model": network}, _ALL_METHODS) for network in networks],
        unknown=Data("cifar100"),
        corrupted=Data("cifar10_c"),
        wave_size=15.0,
    )
    imagenet_apr = Apr(
        standard=_recipe(_IMAGENET, "apr_imagenet", augment=None),
        methods=("standard", "apr_sp"),
        unknown=dataclasses.replace(_IMAGENET, name="imagenet_o"),
    )
    imagenet = _trained(_IMAGENET, "imagenet", "standard free free")
    imagenet |= {"scratch": imagenet["normal"], "normal": Pretrained(_IMAGENET)}
    large: dict[str, Any] = {"epsilon": "4/255", "smaller_epsilon": "1/255", **_PAPER_GRIDS}
    # For the last two the paper gives no settings: these are CIFAR-10's, with the usual epsilon.
    others = [("CIFAR-100", "cifar100", "8/255", "crop_flip"), ("MNIST", "mnist", "0.3", None)]
    others += [("Fashion-MNIST", "fashion_mnist", "0.1", None)]
    return [
        Setup(
            title="CIFAR-10",
            epsilon="8/255",
            smaller_epsilon="2/255",
            **_trained(cifar10, "cifar10"),
            **_PAPER_GRIDS,
            apr=cifar_apr,
        ),
        Setup(title="Tiny ImageNet", **_trained(tiny, "tiny_imagenet"), sizes=(32,), **large),
        Setup(title="ImageNet", **imagenet, sizes=(32, 64), apr=imagenet_apr, **large),
        *(
            Setup(
                title=title,
                epsilon=epsilon,
                only_gradients=True,
                **_trained(
                    Data(name, channels=None if crop else 1),
                    "cifar10",
                    "standard pgd",
                    epsilon=epsilon,
                    crop=crop,
                ),
            )
            for title, name, epsilon, crop in others
        ),
    ]


SCALES: Mapping[str, Sequence[Setup]] = {"smoke": _smoke(), "small": _small(), "paper": _paper()}
