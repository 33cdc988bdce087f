"""Runs tests/unit/mesh/test_devices.c, whose workers have DTensors on a GPU and on CPUs."""

import os

from harness import run_on_mesh

INHERITED = ("HP_TEST_DEVICE", "HP_CACHE_DIR")


def test_a_mesh_may_mix_devices(cluster):
    variables = {name: os.environ[name] for name in INHERITED if name in os.environ}
    run_on_mesh(cluster, "devices", "x=2", **variables)
