"""Strategies, and the same results on one device, two replicas and two workers."""

import json
import types

import numpy as np
import pytest

import tf_freqrobust as fr
from tests.training import linear, programs, replicas
from tf_freqrobust import backend


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)


@pytest.mark.skipif(backend.has_accelerator(), reason="needs a host without accelerators")
def test_only_auto_settles_for_the_cpu():
    assert fr.distribute.strategy("auto").num_replicas_in_sync == 1
    for name in ("mirrored", "multi_worker", "tpu"):
        with pytest.raises(ValueError, match=f'"{name}" is not available'):
            fr.distribute.strategy(name)
    with pytest.raises(ValueError, match="one of auto, mirrored"):
        fr.distribute.strategy("gpu")


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("jobs", "task", "shard"),
    [
        ({"worker": 2}, ("worker", 0), (0, 2)),
        ({"worker": 2}, ("worker", 1), (1, 2)),
        ({"chief": 1, "worker": 2}, ("chief", 0), (0, 3)),
        ({"chief": 1, "worker": 2}, ("worker", 0), (1, 3)),
    ],
)
def test_there_is_one_chief(monkeypatch, jobs, task, shard):
    cluster = {job: ["never contacted"] * count for job, count in jobs.items()}
    config = {"cluster": cluster, "task": {"type": task[0], "index": task[1]}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert fr.distribute.shard() == shard
    assert fr.distribute.is_chief() == (shard[0] == 0)


@pytest.mark.tensorflow
def test_a_broken_tf_config_is_named(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{worker")
    with pytest.raises(ValueError, match="TF_CONFIG must be a JSON object"):
        fr.distribute.strategy("auto")


@pytest.mark.tensorflow
def test_a_tpu_on_another_host_is_refused_before_training(tmp_path):
    import tensorflow as tf

    class Resolver(tf.distribute.cluster_resolver.TPUClusterResolver):
        def __init__(self):
            """Looks nothing up."""

        def master(self):
            return "never contacted"

    remote = types.SimpleNamespace(cluster_resolver=Resolver(), num_replicas_in_sync=8)
    with pytest.raises(ValueError, match="TPU's own host"):
        programs.train(tmp_path, programs.RECIPE, strategy=remote)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    return replicas.comparable(
        fr.distribute.engine.current_strategy(), tmp_path_factory.mktemp("one")
    )


@pytest.fixture(
    scope="module", params=["mirrored", pytest.param("multi_worker", marks=pytest.mark.tensorflow)]
)
def two_replicas(request, tmp_path_factory):
    """What each worker found."""
    directory = tmp_path_factory.mktemp(request.param)
    workers = 2 if request.param == "multi_worker" else 1
    programs.run("replicas", request.param, directory, logs=directory, workers=workers)
    return [dict(np.load(directory / f"{index}.npz")) for index in range(workers)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *replicas.TRAINERS,
        "one_short_batch",
        "clipped",
        "muon",
        "adaptive_steps",
        "overflow",
        "run",
        "run_weights",
        "occlusion",
    ],
)
def test_weights_and_logs_are_those_of_one_device(one_device, two_replicas, name):
    for found in two_replicas:
        assert np.isfinite(found[name]).all()
        np.testing.assert_allclose(found[name], one_device[name], atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_verdicts_are_those_of_one_device(one_device, two_replicas):
    assert len(one_device["verdicts"]) == 17 and 0 < one_device["verdicts"].sum() < 17
    for found in two_replicas:
        np.testing.assert_array_equal(found["verdicts"], one_device["verdicts"])


@pytest.mark.slow
@pytest.mark.parametrize("name", replicas.NOISES)
def test_replicas_draw_different_noise(two_replicas, name):
    first, second = np.split(two_replicas[0][f"noise_{name}"], 2)
    assert np.abs(first - second).max() > 1e-3


@pytest.mark.slow
def test_an_empty_replica_leaves_batch_norm_finite(two_replicas):
    assert np.isfinite(two_replicas[0]["batch_norm"]).all()


@pytest.mark.slow
def test_the_replicas_are_one_model(two_replicas):
    statistics = np.concatenate([found["statistics"] for found in two_replicas])
    assert len(statistics) == 2 and statistics[0].any()
    np.testing.assert_array_equal(*statistics)
    if len(two_replicas) == 1:
        np.testing.assert_allclose(*two_replicas[0]["either_order"], atol=1e-6)


@pytest.mark.slow
def test_stock_fit_works_under_the_strategy(two_replicas):
    start, images, labels = linear.first_weights(), replicas.IMAGES[:8], replicas.LABELS[:8]
    gradient = images.reshape(8, -1).T @ linear.errors(start, images, labels) / 8
    np.testing.assert_allclose(two_replicas[0]["stock_fit"], start[0] - 0.01 * gradient, atol=1e-6)
