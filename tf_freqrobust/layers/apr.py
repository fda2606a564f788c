"""Amplitude-phase recombination as an augmentation layer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.backend.static_batch import with_static_batch
from tf_freqrobust.frequency import fourier
from tf_freqrobust.frequency.blocks import as_images
from tf_freqrobust.layers import operations
from tf_freqrobust.layers.base import RandomLayer, check_probability, register
from tf_freqrobust.layers.value_range import check_value_range, range_of


@register
class APR(RandomLayer):
    """In training, gives each image another Fourier amplitude, and keeps its phase and label.

    Chen et al., 2021, "Amplitude-Phase Recombination: Rethinking Robustness of Convolutional
    Neural Networks in Frequency Domain". The defaults are the paper's CIFAR recipe.

    Args:
        mode: "p" takes the amplitude from a partner in the batch. "s" applies one of nine
            operations, and half the time recombines that view with a second operation of it.
            "sp" is "s", then "p".
        value_range: The images' range. The result is clipped to it.
        pair_probability: The chance that a batch gets "p". The paper uses 0.5 on ImageNet.
        single_probability: The chance that an image gets "s".
        across_channels: Whether the transform spans the channels too, as in the authors' code.
        crop_padding: If positive, a random crop with this much black padding and a random flip
            come after "s" and before "p". That is the paper's order on CIFAR, with 4.
        seed: Makes the sequence of draws repeatable.

    >>> images = np.random.default_rng(0).random((4, 16, 16, 3), dtype="float32")
    >>> layer = APR("sp", seed=0)
    >>> np.allclose(layer(images), images), np.allclose(layer(images, training=True), images)
    (True, False)
    """

    def __init__(
        self,
        mode: str = "sp",
        value_range: tuple[float, float] = (0, 1),
        pair_probability: float = 0.6,
        single_probability: float = 1.0,
        across_channels: bool = True,
        crop_padding: int = 0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        if mode not in ("p", "s", "sp"):
            raise ValueError(f"`mode` must be 'p', 's' or 'sp', got {mode!r}.")
        if not isinstance(crop_padding, int | np.integer) or crop_padding < 0:
            raise ValueError(f"`crop_padding` must be 0 or more pixels, got {crop_padding!r}.")
        self.mode = mode
        self.value_range = check_value_range(value_range)
        self.pair_probability = check_probability(pair_probability, "pair_probability")
        self.single_probability = check_probability(single_probability, "single_probability")
        self.across_channels = bool(across_channels)
        self.crop_padding = int(crop_padding)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.halves(images)[1] if training else as_images(images)

    def halves(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The clean and the augmented half of a training batch, from one draw.

        In mode "sp" the clean half has been through "s", as in the paper.
        """
        return with_static_batch(self._halves, as_images(images))

    def _halves(self, images: Tensor) -> tuple[Tensor, Tensor]:
        low, high = range_of(images, self.value_range)
        clean = augmented = (images - low) * (1 / (high - low))
        if "s" in self.mode:
            augmented = self._single(augmented)
        if self.crop_padding:
            augmented = self._crop(augmented)
        if "p" in self.mode:
            clean, augmented = augmented, self._pair(augmented)
        # The reshape restores what a graph knew about the input's shape.
        clean, augmented = (ops.reshape(half, ops.shape(images)) for half in (clean, augmented))
        return low + (high - low) * clean, low + (high - low) * augmented

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "mode": self.mode,
            "value_range": self.value_range,
            "pair_probability": self.pair_probability,
            "single_probability": self.single_probability,
            "across_channels": self.across_channels,
            "crop_padding": self.crop_padding,
        }

    def _pair(self, images: Tensor) -> Tensor:
        partners = self._permutation(ops.shape(images)[0])
        return ops.cond(
            self._uniform() < self.pair_probability,
            lambda: ops.clip(fourier.swap_amplitudes(images, partners, self.across_channels), 0, 1),
            lambda: images,
        )

    def _crop(self, images: Tensor) -> Tensor:
        draws = self._uniform(3, ops.shape(images)[0])
        shifts = ops.floor(draws * (2 * self.crop_padding + 1)) - self.crop_padding
        return operations.crop_and_flip(images, shifts[0], shifts[1], draws[2] < 0.5)

    def _single(self, images: Tensor) -> Tensor:
        views = self._deal(self._operate(images), [lambda view: view, self._mix_with_second_view])
        if self.single_probability == 1:
            return views
        chosen = self._uniform(ops.shape(images)[0], 1, 1, 1) < self.single_probability
        return ops.where(chosen, views, images)

    def _mix_with_second_view(self, first: Tensor) -> Tensor:
        count = ops.shape(first)[0]
        both = ops.concatenate([first, self._operate(first)])
        rows = ops.arange(count)
        offset = ops.cast(self._uniform(count) < 0.5, "int32") * count
        mixed = fourier.recombine(
            amplitude=ops.take(both, rows + offset, axis=0),
            phase=ops.take(both, rows + count - offset, axis=0),
            across_channels=self.across_channels,
        )
        return ops.clip(mixed, 0, 1)

    def _operate(self, images: Tensor) -> Tensor:
        def at_random_levels(operation: Callable[..., Tensor], hand: Tensor) -> Tensor:
            low, high = operations.LEVELS
            draws = 2 * self._uniform(ops.shape(hand)[0]) - 1
            return operation(hand, ops.where(draws < 0, -low, low) + (high - low) * draws)

        players = [functools.partial(at_random_levels, each) for each in operations.OPERATIONS]
        return self._deal(images, players)

    def _deal(self, images: Tensor, players: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        """Sends each image through one of the functions, all equally likely.

        The images are dealt like cards into hands of equal size, padded with repeats. So shapes
        are static, and yet no function is computed on the whole batch.
        """
        count = ops.shape(images)[0]
        hand_size = (count + len(players) - 1) // len(players)
        deck = self._permutation(hand_size * len(players))
        hands = ops.reshape(deck % ops.maximum(count, 1), (len(players), hand_size))
        played = [play(ops.take(images, hands[seat], axis=0)) for seat, play in enumerate(players)]
        return ops.take(ops.concatenate(played), ops.argsort(deck)[:count], axis=0)

    def _permutation(self, count: Any) -> Tensor:
        return ops.argsort(self._uniform(count))
