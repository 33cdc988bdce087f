"""A program of a user's own ends with the undisturbed bits, whatever happens to it and where."""

import re
import signal

import pytest
from harness import BUILD, ROUTES, SCRIPTED, SLOWED, count_places, read_metrics, wait_until

FRAGILE = BUILD / "tests/cluster/fragile_worker"
STEPS = 12
LEASE = 6 if SLOWED else 2
SHRINK = ["--min-workers", 1, "--max-restarts", 0]
REPLACE = ["--max-restarts", 4]


def launch(cluster, workers, flags=(), **variables):
    flags = ["--job", "job", "--daemon", cluster.address, *flags]
    return cluster.launch(workers, FRAGILE, flags=flags, METRICS=cluster.metrics, **variables)


def results(path):
    """What must not depend on faults. After a rollback the last line of a step counts."""
    steps = {}
    for line in read_metrics(path):
        kept = {key: line.get(key) for key in ["loss", "grad_norm", "weights_hash", "skipped"]}
        steps[line.get("step", "done")] = kept
    return steps


def validations(path):
    return {
        (line.get("step"), line["val_loss"]) for line in read_metrics(path) if "val_loss" in line
    }


@pytest.fixture
def undisturbed(cluster):
    """Checks a run against one of a single process."""
    cluster.start_daemon("--lease", LEASE)

    def check(run, *messages, repeats=0, **variables):
        path = cluster.folder / "undisturbed.jsonl"
        alone = cluster.start(FRAGILE, METRICS=path, **variables).expect(0)
        run.expect(0, *messages)
        assert set(re.findall(r"weights \w+", run.out)) == {alone.out.strip()}
        assert results(cluster.metrics) == results(path)
        lines = read_metrics(cluster.metrics)
        assert len(lines) == STEPS + 1 + repeats
        assert validations(cluster.metrics) == validations(path)
        return run

    return check


def events(cluster, kind):
    return [event for event in cluster.query("events", "job") if event["kind"] == kind]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("victim", [0, 2])
def test_the_others_share_a_dead_workers_micro_batches(cluster, undisturbed, route, victim):
    run = launch(cluster, 3, SHRINK, MISHAPS=f"{victim} kill step 5", HP_ROUTE=route)
    undisturbed(run, "going on after step 5 on 2 of 3 workers")
    assert [line["workers"] for line in read_metrics(cluster.metrics)[4:6]] == [3, 2]
    [loss] = events(cluster, "lost")
    assert (loss["rank"], loss["steps_done"], loss["steps_lost"]) == (victim, 5, 0)
    assert loss["seconds_lost"] > 0


PLACES = [
    "step 0",
    "step 4",
    "between 6",
    "evaluation 0",
    "evaluation 6",
    "saving 12",
    "finishing 12",
]


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize("place", PLACES)
def test_the_leader_may_die_in_any_call(cluster, undisturbed, place, flags):
    folder = cluster.folder / "saved"
    run = undisturbed(launch(cluster, 2, flags, MISHAPS=f"0 kill {place}", FOLDER=folder))
    assert run.out.count("weights") == (2 if flags is REPLACE else 1)
    shown = cluster.start("hpctl", "checkpoint", "verify", folder).expect(0).out
    assert re.search(r"step-0*12\b", shown), shown


def test_workers_may_die_one_by_one_until_one_is_left(cluster, undisturbed):
    mishaps = "0 kill step 2; 1 kill evaluation 3; 3 kill step 3"
    undisturbed(launch(cluster, 4, SHRINK, MISHAPS=mishaps), "step 3 on 1 of 4 workers")


@pytest.mark.parametrize("route", ROUTES)
def test_a_frozen_worker_is_killed_and_replaced(cluster, undisturbed, route):
    run = launch(cluster, 2, REPLACE, MISHAPS="1 stop step 7", HP_ROUTE=route)
    undisturbed(run, f"was silent for {LEASE} s", "the job waits", "rank 1 is started again")


def test_a_frozen_worker_does_not_keep_a_finished_job_open(cluster, undisturbed):
    undisturbed(launch(cluster, 2, SHRINK, MISHAPS="0 stop between 7"), "was killed by SIGKILL")


def test_a_worker_that_wakes_takes_its_place_again(cluster, undisturbed):
    run = launch(cluster, 2, ["--max-restarts", 0], MISHAPS="0 stop step 7")
    wait_until(lambda: "the job waits" in run.err)
    [job] = cluster.query("jobs")
    assert job["state"] == "waiting"
    assert job["shortage"] == "1 of the 2 workers that it needs (--min-workers)"
    cluster.signal_worker("job", 0, signal.SIGCONT)
    undisturbed(run, "going on after step 7 on 2 of 2 workers")


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize(
    ("mesh", "zero"), [("dp=2,shard=2", 1), ("dp=2,shard=2", 3), ("dp=2,pp=2", 0)]
)
def test_a_lost_part_is_transferred_from_another_replica(cluster, undisturbed, mesh, zero, flags):
    run = launch(cluster, 4, flags, MISHAPS="0 kill step 6", MESH=mesh, ZERO=zero)
    undisturbed(run, f"going on after step 6 on {4 if flags is REPLACE else 2} of 4 workers\n")


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize("zero", [1, 2, 3])
def test_a_shard_without_a_copy_sends_the_job_back_to_its_checkpoint(
    cluster, undisturbed, zero, flags
):
    folder = cluster.folder / "saved"
    run = launch(cluster, 3, flags, MISHAPS="1 kill step 7", MESH="dp=3", ZERO=zero, FOLDER=folder)
    undisturbed(run, "from the checkpoint of step 4, which costs 3 steps", repeats=3)
    assert events(cluster, "lost")[0]["steps_lost"] == 3


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize("place", ["step 3", "evaluation 3", "finishing 12"])
def test_without_a_checkpoint_it_goes_back_to_the_start(cluster, undisturbed, place, flags):
    run = launch(cluster, 2, flags, MISHAPS=f"0 kill {place}", MESH="dp=2", ZERO=2)
    lost = int(place.split()[1])
    undisturbed(run, f"from the starting weights, which costs {lost} steps", repeats=lost)


@pytest.mark.parametrize(("layout", "status"), [("(None)", 0), ('("dp")', 1)])
def test_a_dtensor_of_the_programs_own_is_refused_once_its_part_has_moved(cluster, layout, status):
    cluster.start_daemon()
    run = launch(cluster, 3, SHRINK, MISHAPS="0 kill step 5", MESH="dp=3", LAYOUT=layout)
    assert ("a DTensor was cut along dp before" in run.expect(status).err) == bool(status)


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize(("step", "repeats"), [(3, 3), (6, 2)])
def test_a_programs_own_changes_between_steps_count_once_after_a_rollback(
    cluster, undisturbed, step, repeats, flags
):
    habits = {"MEDDLES": 1} | ({"COUNTS": 1} if step > 4 else {})
    sharded = {"MESH": "dp=2", "ZERO": 1, "FOLDER": cluster.folder / "saved"}
    run = launch(cluster, 2, flags, MISHAPS=f"0 kill step {step}", **sharded, **habits)
    undisturbed(run, repeats=repeats, **habits)


def test_a_programs_own_changes_count_once_on_a_newcomer_too(cluster, undisturbed):
    habits = {"MEDDLES": 1, "COUNTS": 1}
    undisturbed(launch(cluster, 2, REPLACE, MISHAPS="1 kill step 7", **habits), **habits)


@pytest.mark.parametrize("habit", ["MEDDLES", "COUNTS"])
def test_steps_that_are_taken_again_without_the_programs_changes_fail_the_job(cluster, habit):
    cluster.start_daemon()
    sharded = {"MESH": "dp=2", "ZERO": 1, "FOLDER": cluster.folder / "saved", habit: 1}
    run = launch(cluster, 2, SHRINK, MISHAPS="0 kill saving 12", **sharded)
    run.expect(1, "a rollback has not come back to the", "after step 12")


@pytest.mark.parametrize("flags", [SHRINK, REPLACE], ids=["shrink", "replace"])
def test_an_evaluation_gives_way_so_that_the_program_takes_lost_steps_again(
    cluster, undisturbed, flags
):
    habits = {"MEDDLES": 1, "COUNTS": 1}
    sharded = {"MESH": "dp=2", "ZERO": 1, "FOLDER": cluster.folder / "saved"}
    run = launch(cluster, 2, flags, MISHAPS="0 kill evaluation 6", **sharded, **habits)
    undisturbed(run, repeats=2, **habits)


def test_a_job_of_one_is_restarted_from_its_checkpoint(cluster, undisturbed):
    run = launch(cluster, 1, REPLACE, MISHAPS="0 kill step 10", FOLDER=cluster.folder / "saved")
    undisturbed(run, "from the checkpoint of step 8", repeats=2)


def test_a_job_may_start_without_some_of_its_workers(cluster, undisturbed):
    undisturbed(launch(cluster, 2, ["--world-size", 3, *SHRINK]), "step 0 on 2 of 3 workers")


def test_an_odd_replica_is_named_and_gets_the_state_of_the_majority(cluster, undisturbed):
    undisturbed(launch(cluster, 3, MISHAPS="0 flip between 4"), "where most of its replicas have")
    assert [event["rank"] for event in events(cluster, "diverged")] == [0]


def test_two_replicas_that_differ_end_the_job_before_it_saves(cluster):
    cluster.start_daemon()
    folder = cluster.folder / "saved"
    launch(cluster, 2, MISHAPS="1 flip between 4", FOLDER=folder).expect(
        1, "replicas differ in the check of the weights after step 4", "no majority"
    )
    assert not list(folder.glob("*step*"))


@pytest.mark.parametrize(("mesh", "zero"), [("dp=2", 0), ("dp=3", 2)])
def test_a_batch_that_is_not_finite_is_skipped_everywhere(cluster, undisturbed, mesh, zero):
    run = launch(cluster, count_places(mesh), MESH=mesh, ZERO=zero, BAD_STEPS="4 6")
    undisturbed(run, "step 4 is skipped: the loss is not finite", BAD_STEPS="4 6")
    skipped = [line["step"] for line in read_metrics(cluster.metrics) if line.get("skipped")]
    assert skipped == [event["steps_done"] for event in events(cluster, "skipped")] == [4, 5, 6]


def test_a_fourth_skipped_batch_in_a_row_ends_the_job(cluster):
    cluster.start_daemon()
    launch(cluster, 2, REPLACE, BAD_STEPS="4 7").expect(1, "in step 7 the loss is not finite")


@pytest.mark.parametrize("place", ["step 5", "evaluation 6"])
def test_an_error_is_not_recovered_from_but_told_to_all(cluster, place):
    cluster.start_daemon()
    run = launch(cluster, 3, ["--min-workers", 1, *REPLACE], MISHAPS=f"1 fail {place}").expect(1)
    assert len(re.findall(r"^\[\d\] .*rank 1: the data has gone", run.err, re.MULTILINE)) == 3
    assert "started again" not in run.err


def test_a_job_that_ends_before_it_recovers_gives_the_reason_for_its_end(cluster):
    cluster.start_daemon()
    gate = cluster.folder / "gate"
    variables = {"MISHAPS": "0 dawdle step 5; 1 kill step 5", "GATE": gate, "HP_TIMEOUT": 2 * LEASE}
    late, _, prompt = (cluster.start_worker(rank, 3, FRAGILE, **variables) for rank in range(3))
    prompt.expect(1, "job job failed: ")
    gate.touch()
    late.expect(1, "job job failed: ")


def test_a_step_that_kills_every_worker_that_tries_it_ends_the_job(cluster):
    cluster.start_daemon()
    flags = ["--daemon", cluster.address, "--max-restarts", 100]
    run = cluster.launch(2, SCRIPTED, "fatal", flags=flags)
    run.expect(1, "3 recoveries in a row have not brought it past step 0")
    assert run.err.count("started again") == 3


@pytest.mark.parametrize("route", ROUTES)
def test_a_worker_that_was_replaced_adds_nothing_to_a_sum(cluster, route):
    cluster.start_daemon("--lease", LEASE)
    gate = cluster.folder / "gate"

    def start(rank, gift):
        return cluster.start_worker(rank, 2, SCRIPTED, "gift", GIFT=gift, GATE=gate, HP_ROUTE=route)

    first, old = start(0, 1), start(1, 100)
    wait_until(lambda: "the job waits" in first.err)
    replacement = start(1, 2)
    wait_until(lambda: "at the gate" in replacement.err)
    start(1, 2).expect(1, f"rank 1 of job job is taken by pid {replacement.pid}")
    old.signal(signal.SIGCONT)
    old.expect(1, "rank 1 is stale")
    gate.touch()
    for worker in first, replacement:
        assert worker.expect(0).out.startswith("1.500000 1.500000")  # 3, over two targets
