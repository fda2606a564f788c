import json

import numpy as np
import pytest

from tests import linear
from tf_freqrobust import Band, BandMix, Threat


@pytest.mark.once
def test_epsilon_stays_on_the_unit_scale_and_prints_in_both():
    threat = Threat("linf", 8 / 255, value_range=(0, 255))
    assert threat.radius == pytest.approx(8)
    assert "0.03137" in str(threat)
    assert "8 on pixels in [0, 255]" in str(threat)
    assert Threat("l2", 1.5, value_range=(-1, 1)).radius == 3


@pytest.mark.once
def test_config_round_trip_and_restriction():
    threat = Threat("l2", 2, band=Band.radial(3), gradient_band=BandMix.unequal("high"))
    assert Threat.from_config(json.loads(json.dumps(threat.get_config()))) == threat
    assert "radial:3-inf" in threat.restriction
    assert threat.unrestricted() == Threat("l2", 2)
    assert threat.unrestricted().restriction is None


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": 8}, "write 8/255"),
        ({"epsilon": 1, "value_range": (0, 255)}, "whatever the `value_range`"),
        ({"epsilon": -0.1}, "0 or more"),
        ({"epsilon": float("nan")}, "0 or more"),
        ({"epsilon": "8/255"}, "must be a number"),
        ({"norm": "l1"}, "'linf' or 'l2'"),
        ({"band": BandMix.low_high(0.5)}, "goes in `gradient_band`"),
        ({"gradient_band": "0-15"}, "Band.parse"),
        ({"value_range": (1, 0)}, "low < high"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Threat(**{"norm": "linf", "epsilon": 0.1} | arguments)


@pytest.mark.parametrize("band", [None, Band.parse("16-31")])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_any_gradient_but_zero_gets_a_full_finite_step(rng, norm, band):
    scales = np.array([1, 1e-10, 1e-25, 1e30, 0, np.nan, np.inf], "float32")
    gradient = rng.normal(size=(1, 8, 8, 1)).astype("float32") * scales[:, None, None, None]
    geometry = Threat(norm, 0.5, band=band).geometry()
    delta = np.asarray(
        geometry.step(geometry.position(np.zeros_like(gradient)), gradient, 1.0).delta
    )
    np.testing.assert_allclose(linear.norms(delta, norm), [0.5] * 4 + [0] * 3, rtol=1e-5)
    np.testing.assert_allclose(delta[1:4], delta[[0, 0, 0]], atol=1e-4)


def test_a_gradient_outside_the_band_gives_no_step(rng):
    gradient = linear.band_filter(rng.normal(size=(1, 8, 8, 1)), range(32, 64)).astype("float32")
    geometry = Threat("linf", 0.1, gradient_band=Band.parse("0-15")).geometry()
    assert not np.any(geometry.direction(gradient, None).delta)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_projection_lands_in_band_and_ball_and_stays(rng, norm):
    band = Band.parse("5-30")
    geometry = Threat(norm, 0.1, band=band).geometry()
    delta = np.asarray(geometry.project(rng.normal(size=(3, 12, 9, 2)).astype("float32")))
    np.testing.assert_allclose(linear.norms(delta, norm), 0.1, rtol=1e-5)
    np.testing.assert_allclose(linear.band_filter(delta, band), delta, atol=1e-6)
    np.testing.assert_allclose(geometry.project(delta), delta, atol=1e-6)
