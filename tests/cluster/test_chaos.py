"""A few of chaos.py's faults."""

import pytest
from chaos import Setup, Storm
from harness import SANITIZED, SLOWED


@pytest.mark.parametrize(("route", "zero"), [("shm", 3), ("direct", 0), ("broker", 2)])
def test_random_faults_change_no_bit_and_lose_no_line(cluster, network, route, zero):
    setup = Setup(route, f"--zero {zero}", 40 if SANITIZED else 400, lease=6 if SLOWED else 1.5)
    assert len(Storm(cluster, network, setup, seed=zero).run(most_faults=4)) >= (
        1 if SANITIZED else 2
    )
