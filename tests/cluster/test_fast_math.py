"""hptrain --math fast, on CUDA or its mock. The exact run on the CPU is the oracle."""

import os

import pytest
from harness import LONG_PATIENCE, read_metrics

FLAGS = ["--steps", 4, "--seq-len", 16, "--global-batch", 2, "--lr", 0.003, "--val-samples", 0]


def train(cluster, *flags):
    """Gives the steps' lines, and the weights' hash."""
    cluster.metrics.unlink(missing_ok=True)
    command = cluster.hptrain(*FLAGS, "--precision", "bf16", *flags)
    run = cluster.start(*command, HP_CACHE_DIR=os.environ["HP_CACHE_DIR"])
    run.wait(LONG_PATIENCE)
    run.expect(0)
    *steps, last = read_metrics(cluster.metrics)
    return steps, last["weights_hash"]


def test_it_follows_the_exact_run_within_rounding_and_repeats_itself(cluster):
    fast = ["--device", os.environ["HP_TEST_DEVICE"], "--math", "fast"]
    exact_steps, exact_hash = train(cluster)
    fast_steps, fast_hash = train(cluster, *fast)
    assert len(fast_steps) == 4
    for ours, exact in zip(fast_steps, exact_steps, strict=True):
        assert ours["loss"] == pytest.approx(exact["loss"], rel=1e-3)
        assert ours["grad_norm"] == pytest.approx(exact["grad_norm"], rel=2e-2)
        assert ours["host_ops"] == 0
    assert fast_hash != exact_hash
    assert train(cluster, *fast)[1] == fast_hash
