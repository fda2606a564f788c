"""Writes a Keras model in TensorFlow's serving formats, whichever backend Keras runs on."""

import numpy as np
import tensorflow as tf

WEIGHTS = np.random.default_rng(1).normal(size=(30, 4)).astype("float32")


def linear_saved_model(folder, *, batch=None, dtype="float32", outputs=None, effect=None):
    """Scores are `pixels @ WEIGHTS`, for images of 5x6x1."""
    module = tf.Module()
    module.kernel = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[tf.TensorSpec((batch, 5, 6, 1), dtype)], autograph=False)
    def serve(images):
        if effect:
            effect()
        scores = tf.reshape(tf.cast(images, "float32"), (batch or -1, 30)) @ module.kernel
        return outputs(scores) if outputs else scores

    module.serve = serve
    tf.saved_model.save(module, str(folder), {"serving_default": serve})
    return folder


def to_tflite(folder, path, calibration=None, dtype=tf.int8):
    """In float32, or wholly in 8 bits if images to calibrate it on are given."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image[None]] for image in calibration)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = dtype
    path.write_bytes(converter.convert())
    return path
