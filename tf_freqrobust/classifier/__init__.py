"""Any Keras classifier as float32 logits with a useful gradient, for compiled code."""

from tf_freqrobust.classifier.classifier import Classifier, Prediction

__all__ = ["Classifier", "Prediction"]
