"""The examples do what their comments say."""

import os
import re

import pytest
from harness import BUILD

CNN = BUILD / "examples/fashion_cnn"


def test_the_cnn_with_batch_norm_has_the_same_bits_on_any_number_of_workers(cluster):
    outputs = {cluster.launch(workers, CNN, 5, 250).expect(0).out for workers in (1, 2, 3)}
    assert len(outputs) == 1
    assert "weights" in outputs.pop()


@pytest.mark.skipif(bool(os.environ.get("SANITIZERS")), reason="it would take many minutes")
def test_the_cnn_passes_88_percent_on_two_workers(cluster):
    run = cluster.launch(2, CNN)
    assert run.popen.wait(500) == 0
    assert float(re.search(r"test accuracy (\S+)%", run.out)[1]) > 88


def test_the_penalized_critic_finds_the_distance_between_the_clouds(cluster):
    out = cluster.start(BUILD / "examples/gradient_penalty").expect(0).out
    distance, slope = re.search(r"step 600: distance (\S+), slope (\S+)", out).groups()
    assert float(distance) == pytest.approx(5, rel=0.1)
    assert float(slope) == pytest.approx(1, rel=0.1)
