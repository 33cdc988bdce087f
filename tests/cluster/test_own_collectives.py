"""A program that communicates between its steps ends with the undisturbed bits too."""

import re

import pytest
from harness import BUILD

FRAGILE = BUILD / "tests/cluster/fragile_worker"
SHRINK = ["--min-workers", 1, "--max-restarts", 0]
REPLACE = ["--min-workers", 2, "--max-restarts", 4]
ZERO_3 = {"MESH": "dp=2", "ZERO": 3}


def check(cluster, workers, flags, mishap, habits, **variables):
    alone = cluster.start(FRAGILE, **habits).expect(0)
    variables |= {"MISHAPS": mishap, "FOLDER": cluster.folder / "saved"}
    run = cluster.launch(workers, FRAGILE, flags=flags, **habits, **variables).expect(0)
    assert set(re.findall(r"weights \w+", run.out)) == {alone.out.strip()}
    return run


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize(
    "place", ["step 5", "evaluation 6", "between 5", "between 6", "between 12", "saving 12"]
)
def test_an_all_reduce_after_each_step_costs_no_step(cluster, place, flags):
    run = check(cluster, 2, flags, f"1 kill {place}", {"REDUCES": 1})
    assert "which costs" not in run.err


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize(
    "place", ["step 5", "between 5", "between 6", "averaged 7", "evaluation 6", "evaluation 3"]
)
def test_a_moving_average_of_sharded_weights(cluster, place, flags):
    check(cluster, 2, flags, f"1 kill {place}", {"AVERAGES": 1}, **ZERO_3)


@pytest.mark.parametrize("place", ["evaluation 6", "between 5", "averaged 5", "averaged 12"])
def test_an_average_between_two_collectives_counts_once(cluster, place):
    check(cluster, 2, REPLACE, f"0 kill {place}", {"REDUCES": 1, "AVERAGES": 1})


def test_an_average_counts_once_where_every_worker_was_lost(cluster):
    check(cluster, 1, ["--max-restarts", 1], "0 kill step 10", {"AVERAGES": 1})
