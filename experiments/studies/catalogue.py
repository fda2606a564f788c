"""The studies. Each takes one data set's `Setup`, and yields its figures with their cells.

A study's docstring is what its report says of it: the source, and the claim that is tested.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .cells import Measurement, Pretrained, Training, measured
from .figures import Figure, Grid, Panels
from .scales import Apr, Setup

Model = Training | Pretrained
Cells = Mapping[tuple[Any, ...], Measurement]
_HELD = {"gradient_band": "gradient held (the paper)", "band": "perturbation held"}
_METHOD_NAMES = {
    **{"cutout": "Cutout", "mixup": "Mixup", "cutmix": "CutMix", "augmix": "AugMix"},
    **{"apr_p": "APR-P", "apr_s": "APR-S", "apr_sp": "APR-SP", "randaugment": "RandAugment"},
}


def noise_gradients(s: Setup) -> Iterator[Figure]:
    """Maiya et al., Fig. 1a and A.8-A.15. The frequencies that an attack uses depend on the data
    set, and hardly on the network, the image size, the norm, the attack or the class. Adversarial
    training concentrates them at the low end.
    """

    def spectra(models: Mapping[str, Model], images: int | None = s.images, **changes: Any) -> Any:
        options = {"epsilon": s.epsilon, "steps": s.steps} | changes
        return {k: measured(m, "noise_gradients", images, **options) for k, m in models.items()}

    both = _both(s)
    yield Panels("training", "Fig. 1a: noise gradients", spectra(both), "noise_gradients")
    if isinstance(s.normal, Training):
        title = "Fig. A.12-A.14: by class"
        yield Panels("classes", title, spectra(both), "noise_gradients_per_class")
    if s.only_gradients:
        return
    l2 = spectra({"normal": s.normal}, norm="l2", epsilon="1")
    yield Panels("l2", "Fig. A.8: under an L2 attack", l2, "noise_gradients")
    if s.autoattack_images != 0:
        cells = spectra(both, s.autoattack_images, attack="autoattack", steps=None)
        yield Panels("autoattack", "Fig. A.11: under AutoAttack", cells, "noise_gradients")
    trained = {"normal": s.scratch or s.normal, "adversarial": s.adversarial}
    bases = [(label, model) for label, model in trained.items() if isinstance(model, Training)]
    models = {f"{flags['model']}, {k}": m.but(**flags) for flags in s.networks for k, m in bases}
    yield Panels("networks", "Fig. A.9: other networks", spectra(models), "noise_gradients")
    shrunk = functools.partial(dataclasses.replace, s.normal.data, interpolation="bicubic")
    models = {
        f"{size} px, {label}": Training(shrunk(image_size=size), model.flags)
        for size in s.sizes
        for label, model in bases
    }
    yield Panels("sizes", "Fig. A.15: smaller images", spectra(models), "noise_gradients")


def vulnerability(s: Setup) -> Iterator[Figure]:
    """Maiya et al., Fig. 2, A.7 and A.16. On CIFAR-10 a normal model is weakest at high frequencies
    and an adversarially trained one at low frequencies. On ImageNet and Tiny ImageNet the two have
    the same trend, and both rely most on low frequencies.
    """
    both = _both(s)
    cells = {label: _by_frequency(s, model) for label, model in both.items()}
    yield Panels("frequencies", "Fig. 2: accuracy under attack at each frequency", cells)
    if (images := s.autoattack_images) != 0:
        options = {"attack": "autoattack", "steps": None}
        cells = {
            f"{label}, epsilon {_band_epsilon(s, model)}": _by_band(s, model, images, **options)
            for label, model in both.items()
        }
        yield Panels("bands", "Fig. A.7: accuracy under AutoAttack in each band", cells)
    cells = {label: measured(model, "occlusion", s.images) for label, model in both.items()}
    yield Panels("occlusion", "Fig. A.16: occlusion scores", cells)


def frequency_drop(s: Setup) -> Iterator[Figure]:
    """Maiya et al., Fig. 3. Dropping frequencies in training lowers clean accuracy: the more so the
    higher the rate, and most of all in the band 0-15.
    """
    normal = s.scratch or s.normal
    if isinstance(normal, Training) and s.drop_rates:
        cells = {
            (band, rate): _clean(normal.but(drop_band=band, drop_rate=rate) if rate else normal)
            for band in s.bands
            for rate in (0.0, *s.drop_rates)
        }
        title = "Fig. 3: clean accuracy after frequency-drop training"
        yield Grid("accuracy", title, "curves", ["dropped band", "drop rate"], cells)


def band_training(s: Setup) -> Iterator[Figure]:
    """Maiya et al., Fig. 4. A model trained against one band or frequency resists attacks in it,
    low ones included. Training at middle and high frequencies protects a wider range.
    """
    if s.adversarial is None:
        return
    trained = ["trained in"]
    by_band = {(band,): s.adversarial.but(gradient_band=band) for band in s.bands}
    cells: Cells = {band: _by_band(s, model, s.images) for band, model in by_band.items()}
    yield Grid("bands", "Fig. 4: trained in one band, attacked in each", "matrix", trained, cells)
    cells = {k: _robust(s, m) for k, m in {**by_band, ("all",): s.adversarial}.items()}
    yield Grid("robust", "The same models with every frequency allowed", "table", trained, cells)
    singles = {(index,): s.adversarial.but(gradient_band=index) for index in s.frequencies}
    cells = {index: _by_frequency(s, model) for index, model in singles.items()}
    title = "Fig. 4: trained at one frequency, attacked at each"
    yield Grid("frequencies", title, "matrix", trained, cells)
    cells = {index: _clean(model) for index, model in singles.items()}
    yield Grid("clean", "Fig. 4: clean accuracy of those models", "curves", trained, cells)


def unequal_epsilon(s: Setup) -> Iterator[Figure]:
    """Maiya et al., Fig. 5. Favouring low frequencies comes closest to plain adversarial training
    in robustness. Favouring high ones gives better clean accuracy, except on CIFAR-10.
    """
    if s.free is None:
        return
    models = {(f"{end} favoured",): s.free.but(unequal=end) for end in ("low", "high")}
    models[("plain Free",)] = s.free
    title = "Fig. 5: validation accuracy during training"
    yield Grid("curves", title, "curves", ["training"], models, view="validation")
    cells = {label: _robust(s, model) for label, model in models.items()}
    yield Grid("final", "The trained models on test images", "table", ["training"], cells)


def lambda_tradeoff(s: Setup) -> Iterator[Figure]:
    """Maiya et al., Fig. 6. Lambda, the weight of low frequencies, trades clean accuracy for
    robustness. Here robustness is measured with every frequency allowed.
    """
    if s.free is None:
        return
    cells = {
        (label, seed): _robust(s, s.free.but(mix_lambda=mix, seed=seed or None))
        for label, mix in {**{str(mix): mix for mix in s.lambdas}, "plain Free": None}.items()
        for seed in s.seeds
    }
    title = "Fig. 6: clean and robust accuracy by lambda"
    yield Grid("tradeoff", title, "tradeoff", ["lambda", "seed"], cells)


def apr(s: Setup) -> Iterator[Figure]:
    """Chen et al., supplement, Tables 1-2 and Fig. 1 and 4-6. APR-SP lowers clean and corruption
    error, detects unknown classes better, resists waves of most frequencies, and keeps its
    attention on the object. Amplitude spectra set corrupted and adversarial images apart at middle
    and high frequencies, and unknown classes at none. RandAugment stands in for AutoAugment.
    """
    if (a := s.apr) is None:
        return
    axes = ["method", "network"]
    table = {
        (label, model.network): model
        for flags, methods in a.table
        for label, model in _augmented(s, a.standard.but(**flags), methods).items()
    }
    cells: Cells = {labels: _clean(model) for labels, model in table.items()}
    yield Grid("clean", "Table 1: clean error", "table", axes, cells, view="error")
    cells = {
        labels: measured(model, "corruptions", s.sweep_images, corrupted=a.corrupted)
        for labels, model in table.items()
    }
    yield Grid("corruptions", "Mean corruption error", "table", axes, cells, view="mean")
    detectors = _augmented(s, Training(a.known or a.standard.data, a.standard.flags), a.methods)
    cells = {(k,): measured(m, "ood", None, unknown=a.unknown) for k, m in detectors.items()}
    title = "Table 2: detection of unknown classes"
    yield Grid("ood", title, "table", ["method"], cells, view="first score")
    yield from _apr_pictures(s, a, detectors["standard"])


def _apr_pictures(s: Setup, a: Apr, detector: Training) -> Iterator[Figure]:
    models = _augmented(s, a.standard, a.methods)
    if a.wave_size:
        images = s.sweep_images or 1000
        waves = {"wave_size": a.wave_size, "max_frequency": 16}
        maps = {k: measured(m, "fourier_heatmap", images, **waves) for k, m in models.items()}
        yield Panels("heatmaps", "Fig. 4: Fourier heat maps", maps)
        options = {"epsilon": s.epsilon, "steps": s.steps, "unknown": a.unknown}
        cell = measured(detector, "embedding", min(images, 200), **options)
        yield Panels("tsne", "Fig. 1: t-SNE of amplitude spectra", {"standard": cell})
    for method in (a.methods[0], a.methods[-1]):
        label = _METHOD_NAMES.get(method, method)
        cell = measured(models[label], "grad_cam", 5)
        yield Panels(f"grad_cam_{method}", f"Fig. 5-6: Grad-CAM, {label}", {label: cell})


def band_limited(s: Setup) -> Iterator[Figure]:
    """Ours. The paper holds the gradient to a band, and the sign then spreads energy outside it.
    Does its ranking of the bands hold when the perturbation itself stays in the band?
    """
    cells = {(name,): _by_band(s, s.normal, s.images, restrict=way) for way, name in _HELD.items()}
    held = "gradient or perturbation held to one band at a time"
    title = "The normal model's accuracy under attack in each band"
    yield Panels("bands", title, {name: cell for (name,), cell in cells.items()})
    yield Grid("accuracy", "The same in numbers", "table", ["attack"], cells, restriction=held)
    title = "The share of the perturbations' energy that lay in the band"
    yield Grid("shares", title, "table", ["attack"], cells, "in-band share", held)


STUDIES: Mapping[str, Callable[[Setup], Iterator[Figure]]] = {
    study.__name__: study
    for study in (
        *(noise_gradients, vulnerability, frequency_drop, band_training, unequal_epsilon),
        *(lambda_tradeoff, apr, band_limited),
    )
}


def figures(study: str, setup: Setup) -> list[Figure]:
    """The study's figures on one data set."""
    if setup.only_gradients and STUDIES[study] is not noise_gradients:
        return []
    return [figure for figure in STUDIES[study](setup) if figure.cells]


def _both(s: Setup) -> dict[str, Model]:
    return {"normal": s.normal} | ({"adversarial": s.adversarial} if s.adversarial else {})


def _augmented(s: Setup, standard: Training, methods: Any) -> dict[str, Training]:
    def training(method: str) -> Training:
        if method != "adversarial":
            return standard.but(augment=None if method == "standard" else method)
        assert s.adversarial is not None
        attack = ("method", "attack_steps", "relative_step")
        return standard.but(**{flag: s.adversarial.flags.get(flag) for flag in attack})

    return {_METHOD_NAMES.get(method, method): training(method) for method in methods}


def _clean(model: Model) -> Measurement:
    return measured(model, "clean", None)


def _robust(s: Setup, model: Model) -> Measurement:
    return measured(model, "adversarial", s.images, epsilon=s.epsilon, attack="triage")


def _by_frequency(s: Setup, model: Model) -> Measurement:
    options = {"epsilon": s.epsilon, "steps": s.steps, "restrict": "gradient_band"}
    return measured(model, "vulnerability", s.sweep_images, **options)


def _band_epsilon(s: Setup, model: Model) -> str | None:
    return s.smaller_epsilon if model is s.normal else s.epsilon


def _by_band(s: Setup, model: Model, images: int | None, **changes: Any) -> Measurement:
    epsilon = _band_epsilon(s, model)
    options = {"epsilon": epsilon, "steps": s.steps, "restrict": "gradient_band", "bands": s.bands}
    return measured(model, "bands", images, **options | changes)
