"""The best checkpoint on any host's disk is neither passed over nor removed."""

import shutil
import signal

import pytest
from harness import ENDLESS, read_metrics, wait_until
from released import RELEASES, SAVED_STEPS
from released import training as released_training
from test_checkpoints import last_hash, saved, train, train_on_hosts, training, unbroken_hash

SHARDED = ["--zero", 1]


def best_step(cluster, host):
    return max((int(path.name.split("-")[1]) for path in saved(cluster, host)), default=-1)


def start(cluster, host, *flags, out=None, **variables):
    command = training(cluster, 1, *ENDLESS, "--checkpoint-every", 0, *flags, out=out or host)
    variables = {"HP_HOST": host, "HP_MIN_WORKERS": 1} | variables
    return cluster.start_worker("abc".index(host), 3, *command, **variables)


def start_from_step_20(cluster, *flags, **variables):
    """Hosts a and b hold that step, and nothing later is saved unasked."""
    cluster.start_daemon()
    train_on_hosts(cluster, "abc", 20, *flags)
    cluster.metrics.unlink()
    workers = {host: start(cluster, host, *flags, **variables) for host in "abc"}
    cluster.await_step()
    return workers


def kill(*workers):
    for number in signal.SIGSTOP, signal.SIGKILL:  # so that neither sees the other go
        for worker in workers:
            worker.signal(number)
    for worker in workers:
        worker.wait()


def await_workers(cluster, count):
    first = len(read_metrics(cluster.metrics))
    wait_until(lambda: count in [each["workers"] for each in read_metrics(cluster.metrics, first)])


def stop_and_check_hash(cluster, *workers):
    workers[0].signal(signal.SIGTERM)
    for worker in workers:
        worker.expect(3)
    steps = read_metrics(cluster.metrics)[-1]["step"]
    said = train_on_hosts(cluster, "cab", steps + 2)
    assert f"resuming after step {steps} " in said
    assert last_hash(cluster) == unbroken_hash(cluster, steps + 2)


def test_a_job_may_start_on_some_of_its_hosts_in_a_new_folder(cluster):
    cluster.start_daemon()
    flags = ["--daemon", cluster.address, "--job", "job", "--world-size", 4, "--min-workers", 2]
    cluster.launch(2, *training(cluster, 5), flags=flags).expect(0)
    assert last_hash(cluster) == unbroken_hash(cluster, 5)


def test_a_replacement_host_with_an_empty_disk_joins(cluster):
    workers = start_from_step_20(cluster, *SHARDED)
    kill(workers["b"])
    await_workers(cluster, 2)
    shutil.rmtree(cluster.folder / "b")
    workers["b"] = start(cluster, "b", *SHARDED)
    await_workers(cluster, 3)
    stop_and_check_hash(cluster, *workers.values())


def test_the_job_waits_for_the_hosts_that_hold_its_checkpoint(cluster):
    workers = start_from_step_20(cluster, *SHARDED)
    kill(workers["a"], workers["b"])
    wait_until(lambda: "checkpoint of step 20" in workers["c"].err)
    assert "on host a and host b" in workers["c"].err
    wait_until(lambda: "waiting" in [job["state"] for job in cluster.query("jobs")])
    workers |= {host: start(cluster, host, *SHARDED) for host in "ab"}
    await_workers(cluster, 3)
    assert min(line["step"] for line in read_metrics(cluster.metrics)) == 21
    stop_and_check_hash(cluster, *workers.values())


def test_a_holder_that_comes_after_the_wait_brings_the_job_forward(cluster):
    cluster.start_daemon()
    train_on_hosts(cluster, "abc", 400)
    cluster.metrics.unlink()
    flags = ["--checkpoint-every", 1]
    alone = start(cluster, "c", *flags, HP_TIMEOUT=5)
    wait_until(lambda: "checkpoint of step 400" in alone.err)
    cluster.start("hpctl", "pause", "job", HP_DAEMON=cluster.address).expect(0)
    assert "from the starting weights" in alone.err
    holder = start(cluster, "a", *flags)
    wait_until(lambda: "from the checkpoint of step 400" in holder.err)
    cluster.start("hpctl", "resume", "job", HP_DAEMON=cluster.address).expect(0)
    cluster.await_more_steps()
    stop_and_check_hash(cluster, alone, holder)


def test_a_job_waits_for_a_shared_folder_that_is_briefly_empty(cluster):
    cluster.start_daemon()
    train(cluster, 1, 20)
    cluster.metrics.unlink()
    first, *others = [start(cluster, host, *SHARDED, out="out") for host in "abc"]
    cluster.await_step()
    [checkpoint] = saved(cluster)
    hidden = checkpoint.rename(cluster.folder / "hidden")
    kill(*others)
    wait_until(lambda: "checkpoint of step 20" in first.err)
    hidden.rename(checkpoint)
    await_workers(cluster, 1)
    assert min(line["step"] for line in read_metrics(cluster.metrics)) == 21


def test_a_checkpoint_with_more_steps_is_taken_before_a_later_one_and_is_not_pruned(cluster):
    train(cluster, 1, 20)
    [best] = saved(cluster)
    hidden = best.rename(cluster.folder / "hidden")
    for name in "model.safetensors", "config.json":
        (cluster.folder / "out" / name).unlink()
    run = cluster.start(*training(cluster, 9, "--checkpoint-every", 1))
    run.expect(0)
    hidden.rename(best)
    assert "resuming after step 20" in train(cluster, 1, 21, "--keep", 1).err


def test_a_damaged_checkpoint_stays_until_a_sound_one_has_as_many_steps(cluster):
    train(cluster, 1, 20, "--checkpoint-every", 10)
    _, newer = saved(cluster)
    shard = (newer / "shard-00000.safetensors").rename(cluster.folder / "hidden")
    train(cluster, 1, 15, "--checkpoint-every", 1)
    shard.rename(newer / "shard-00000.safetensors")
    assert "resuming after step 20" in train(cluster, 1, 21).err


@pytest.mark.parametrize("flags", [[], SHARDED], ids=str)
def test_a_checkpoint_gets_a_new_second_copy_when_a_holder_is_lost(cluster, flags):
    workers = start_from_step_20(cluster, *flags)
    kill(workers["a"])
    wait_until(lambda: best_step(cluster, "c") >= 20)
    kill(workers["b"], workers["c"])
    steps = best_step(cluster, "c") + 2
    train(cluster, 1, steps, out="c")
    assert last_hash(cluster) == unbroken_hash(cluster, steps)


def test_a_job_without_either_holder_names_them_and_does_not_start_again(cluster):
    cluster.start_daemon()
    train_on_hosts(cluster, "abc", 2)
    run = cluster.start(*training(cluster, 3, out="c"), HP_HOST="c")
    run.expect(1, "step 2 was saved on host a and host b", "holders.json")
    (cluster.folder / "c/checkpoints/holders.json").unlink()
    train(cluster, 1, 3, out="c")


def test_a_job_that_starts_short_does_not_overwrite_a_model(cluster):
    cluster.start_daemon()
    train(cluster, 1, 2, out="a")
    shutil.rmtree(*saved(cluster, "a"))
    start(cluster, "a").expect(1, "has model.safetensors already")


def test_a_host_that_does_not_know_that_the_run_is_of_an_earlier_release_cannot_mix_in(cluster):
    cluster.start_daemon()
    release = RELEASES / "0.1.0"
    shutil.copytree(release / "gpt2/checkpoints", cluster.folder / "b/checkpoints")
    command = [*released_training(release, "gpt2", 10**8), "--metrics", cluster.metrics]

    def start_host(rank, host):
        variables = {"HP_HOST": host, "HP_MIN_WORKERS": 1}
        return cluster.start_worker(rank, 2, *command, "--out", cluster.folder / host, **variables)

    start_host(0, "a")
    cluster.await_step()
    start_host(1, "b").expect(1, "a checkpoint of release 0.1.0")
    assert best_step(cluster, "b") == SAVED_STEPS


def test_a_paused_job_makes_a_new_copy_before_its_last_holder_is_drained(cluster):
    workers = start_from_step_20(cluster, *SHARDED)
    for order in ["pause", "job"], ["drain", "job", 0], ["drain", "job", 1]:
        cluster.start("hpctl", *order, HP_DAEMON=cluster.address).expect(0)
    assert workers["c"].popen.poll() is None
    assert best_step(cluster, "c") == read_metrics(cluster.metrics)[-1]["step"]


def test_so_does_a_replica_in_a_job_that_waits_for_the_holder(cluster):
    workers = start_from_step_20(cluster, HP_MIN_WORKERS=3)
    kill(workers["a"])
    wait_until(lambda: best_step(cluster, "c") > 20)


def test_a_worker_that_has_seen_no_save_learns_from_hpd_what_to_wait_for(cluster):
    cluster.start_daemon()
    holders = [start(cluster, host, "--checkpoint-every", 5) for host in "ab"]
    wait_until(lambda: best_step(cluster, "a") >= 10)
    for holder in holders:
        holder.signal(signal.SIGSTOP)
    newcomer = start(cluster, "c", "--checkpoint-every", 5)
    wait_until(lambda: len([each for each in cluster.query("workers", "job") if each["pid"]]) == 3)
    kill(*holders)
    wait_until(lambda: "no copy of its checkpoint" in newcomer.err)
    newcomer.signal(signal.SIGTERM)
    newcomer.expect(3)
