"""Made the files beside it: run in this folder, by the Python of release 0.1.0 (commit 1b0b7b2).

Never run it with a later release. The files stand for what users have stored.
"""

import subprocess
import sys

import keras
import numpy as np

KILL_AT_SECOND = """
import os, signal, sys
from tf_freqrobust.experiments import main
renames = []
def watch(event, arguments):
    if event == "os.rename" and sys.argv[1] in str(arguments[1]):
        renames.append(arguments[1])
        if len(renames) == 2:
            os.remove(arguments[0])
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
main.main(sys.argv[2:])
"""


def freqrobust(arguments, killed_at_second="nothing"):
    subprocess.run([sys.executable, "-c", KILL_AT_SECOND, killed_at_second, *arguments.split()])


if __name__ == "__main__":
    # Mostly red, green or blue images. They are not the model's shape, so resizing matters.
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    leads = rng.integers(4, 60, (30, 1)) * np.eye(3, dtype=int)[labels]
    images = (100 + leads[:, None, None] + rng.integers(0, 9, (30, 8, 12, 1))).astype("uint8")
    np.savez_compressed("few.npz", images=images, labels=labels)
    np.savez_compressed("many.npz", images=np.tile(images, (70, 1, 1, 1)), labels=[*labels] * 70)
    pool = keras.layers.GlobalAveragePooling2D()
    keras.Sequential([keras.Input((8, 8, 3)), pool]).save("colours.keras")
    pixels = keras.Input((8, 8, 3))
    untie = keras.layers.Rescaling(1, offset=[0, 0.25, 0.5])
    keras.Model(pixels, untie(pool(keras.ops.round(pixels * 255)))).save("bytes.keras")

    evaluate = "evaluate --model=colours.keras --epsilon=10.25/255 --attack=fgsm"
    measures = "--measures=adversarial,occlusion,amplitude_phase"
    freqrobust(f"{evaluate} --data=few.npz {measures} --output_dir=evaluated")
    hidden = "--model=bytes.keras --data=few.npz --measures=adversarial"
    freqrobust(f"{evaluate} {hidden} --output_dir=overstated")
    many = "--data=many.npz --measures=adversarial --samples=all"
    freqrobust(f"{evaluate} {many} --output_dir=killed_evaluation", "adversarial_progress")
    train = "train --data=sample --width=2 --method=free --replays=2 --epsilon=0.05 --epochs=2"
    train += " --batch_size=64 --validation_size=4500 --validation_steps=2 --samples=8"
    freqrobust(f"{train} --image_size=8 --output_dir=killed_training", "epoch-")
