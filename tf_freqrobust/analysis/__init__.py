"""Where in the spectrum a model is fragile. Each analysis returns a result that plots itself.

`data` is `(images, labels)`, a `tf.data.Dataset`, or what `fr.data.load` returns, and is streamed.
Further keyword arguments (`batch_size`, `jit_compile`, `progress`) go to the `Runner`.
Those that attack also take a `surrogate`, as `fr.evaluate` does.
"The frequency paper" is *A Frequency Perspective of Adversarial Robustness*.
"""

from tf_freqrobust.analysis.activation_maps import grad_cam
from tf_freqrobust.analysis.band_attacks import (
    band_vulnerability,
    lower_epsilon_until_informative,
    vulnerability,
)
from tf_freqrobust.analysis.embedding import spectrum_embedding
from tf_freqrobust.analysis.galleries import adversarial_gallery, band_gallery
from tf_freqrobust.analysis.gradients import noise_gradient_views, noise_gradients
from tf_freqrobust.analysis.phase import amplitude_phase_swap, phase_templates
from tf_freqrobust.analysis.sensitivity import fourier_heatmap, occlusion

__all__ = [
    "adversarial_gallery",
    "amplitude_phase_swap",
    "band_gallery",
    "band_vulnerability",
    "fourier_heatmap",
    "grad_cam",
    "lower_epsilon_until_informative",
    "noise_gradient_views",
    "noise_gradients",
    "occlusion",
    "phase_templates",
    "spectrum_embedding",
    "vulnerability",
]
