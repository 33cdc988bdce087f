"""A few of chaos.py's faults."""

import pytest
from chaos import Storm
from chaos_checks import CheckpointWatch
from chaos_faults import Setup
from harness import SANITIZED, SLOWED
from network import Network, can_make_namespaces


@pytest.mark.parametrize(
    ("route", "zero", "private"), [("shm", 3, False), ("direct", 1, True), ("broker", 0, False)]
)
def test_random_faults_change_no_bit_and_lose_no_line(cluster, request, route, zero, private):
    if not can_make_namespaces():
        pytest.skip("it needs the right to make network namespaces")
    network = Network(4)
    request.addfinalizer(network.close)
    steps = 60 if SANITIZED else 400
    setup = Setup(route, f"--zero {zero}", private, steps, lease=6 if SLOWED else 1.5)
    done = Storm(cluster, network, setup, seed=zero).run(most_faults=6)
    assert len(done) >= (1 if SANITIZED else 2)


@pytest.mark.parametrize("fault", ["removed", "passed over"])
def test_the_watch_notices_a_checkpoint_that_is_lost(tmp_path, fault):
    manifest = tmp_path / "checkpoints/step-00000020-1/manifest.json"
    manifest.parent.mkdir(parents=True)
    manifest.touch()
    watch = CheckpointWatch([tmp_path])
    watch.look()
    watch.start()
    if fault == "removed":
        manifest.unlink()
    with pytest.raises(AssertionError, match=fault):
        watch.check([{"step": 20, "time": watch.settled[-1][0] + 1, "step_ms": 1}])
