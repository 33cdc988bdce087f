"""The examples do what their comments say."""

import os
import re
import signal

import pytest
from harness import BUILD, SANITIZED, wait_until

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


@pytest.mark.skipif(SANITIZED, reason="test_recovery.py tries the same with a smaller model")
def test_the_recommender_learns_the_same_through_a_kill_a_stop_and_a_resume(cluster):
    def launch(workers, mesh, folder, steps, *flags):
        command = [BUILD / "examples/recommender", mesh, cluster.folder / folder, steps]
        return cluster.launch(workers, *command, flags=["--daemon", cluster.address, *flags])

    cluster.start_daemon()
    disturbed = launch(2, "tp=2", "saved", 10**8, "--job", "night", "--max-restarts", 1)
    wait_until(lambda: list(cluster.folder.glob("saved/*/manifest.json")))
    cluster.signal_worker("night", 1, signal.SIGKILL)
    wait_until(lambda: "recovered" in str(cluster.query("events", "night")))
    disturbed.signal(signal.SIGTERM)
    steps = 200 + int(re.search(r"saved step (\d+)", disturbed.expect(3).out)[1])
    resumed = launch(4, "dp=2,tp=2", "saved", steps).expect(0).out
    undisturbed = launch(2, "tp=2", "other", steps).expect(0).out
    assert resumed.splitlines()[-1] == undisturbed.splitlines()[-1]
    assert float(re.findall(r"validation (\S+)", resumed)[-1]) < 0.2  # a guess has 0.69
