"""`--data -` is the same as a file, for every worker and through a resume."""

import gzip
import signal
import subprocess

from data_files import measure, pairs, start_tokenize, text_of, written
from harness import ENDLESS, TEXT, read_metrics

DATA = pairs(40).encode()


def piped(cluster, contents, *argv, **variables):
    run = cluster.start(*argv, options={"stdin": subprocess.PIPE}, **variables)
    run.popen.stdin.write(contents)
    run.popen.stdin.close()
    return run


def last_hash(cluster, run):
    run.expect(0)
    return read_metrics(cluster.metrics)[-1]["weights_hash"]


def hash_from_file(cluster, steps):
    command = cluster.hptrain("--data", written(cluster, "d.jsonl", DATA), "--steps", steps)
    return last_hash(cluster, cluster.start(*command))


def test_tokenize_and_eval_take_any_format(cluster):
    flags = ["--model", cluster.model(), "--data", "-"]
    parquet = (TEXT.parent / "formats/pairs.parquet").read_bytes()
    table = b"prompt,completion\nq000=,q\nq001=,q\nq002=,q\n"
    for contents in [parquet, gzip.compress(table)]:
        run = piped(cluster, contents, "hptrain", "tokenize", *flags)
        assert text_of(run) == "q000=q\nq001=q\nq002=q\n"
    loss = measure(cluster, cluster.model(), written(cluster, "d.jsonl", DATA))["loss"]
    assert f"loss {loss:.6f}" in piped(cluster, DATA, "hptrain", "eval", *flags).expect(0).out


def test_every_worker_gets_it_from_the_launcher_or_from_another(cluster):
    expected = hash_from_file(cluster, 2)
    command = cluster.hptrain("--data", "-", "--steps", 2)
    launched = piped(cluster, DATA, "hpctl", "run", "-n", 2, "--", *command)
    assert last_hash(cluster, launched) == expected

    cluster.metrics.unlink()
    cluster.start_daemon()
    job = {"HP_DAEMON": cluster.address, "HP_JOB": "job", "HP_WORLD_SIZE": 2}
    without = cluster.start_worker(0, 2, *command)
    piped(cluster, DATA, *command, HP_RANK=1, **job).expect(0)
    assert last_hash(cluster, without) == expected


def test_a_resume_needs_no_pipe_and_refuses_other_data(cluster):
    def command(steps):
        return cluster.hptrain("--data", "-", "--out", "out", "--steps", steps, *constant)

    constant = ["--schedule", "constant"]
    straight = cluster.hptrain("--data", written(cluster, "d", DATA), "--steps", 3, *constant)
    expected = last_hash(cluster, cluster.start(*straight))
    piped(cluster, DATA, *command(1)).expect(0)
    piped(cluster, pairs(40, "r").encode(), *command(3)).expect(1, "cannot resume")
    assert (cluster.folder / "out/checkpoints/stdin").read_bytes() == DATA
    resumed = cluster.start(*command(3)).expect(0, "resuming after step 1")
    assert last_hash(cluster, resumed) == expected
    again = cluster.start("hptrain", "--config", "out/hptrain.conf", "--out", "again")
    assert last_hash(cluster, again) == expected


def test_a_newcomer_finds_it_in_the_folder_of_a_run_without_a_name(cluster):
    cluster.start_daemon()
    command = [word for word in cluster.hptrain("--data", "-", *ENDLESS) if word != "--no-save"]
    job = {"HP_DAEMON": cluster.address, "HP_JOB": "job", "HP_WORLD_SIZE": 2, "HP_MIN_WORKERS": 1}
    first = piped(cluster, DATA, *command, HP_RANK=0, **job)
    lost = cluster.start(*command, HP_RANK=1, **job)
    cluster.await_step()
    lost.signal(signal.SIGKILL)
    while cluster.await_more_steps()["workers"] != 1:
        assert first.popen.poll() is None, first.err
    newcomer = cluster.start(*command, HP_RANK=1, **job)
    while cluster.await_more_steps()["workers"] != 2:
        assert newcomer.popen.poll() is None, newcomer.err


def test_no_input_or_two_uses_of_it_are_errors(cluster):
    start_tokenize(cluster, "-").expect(1, "standard input, which is empty")
    cluster.start(*cluster.hptrain("--data", "-", "--val-data", "-")).expect(2, "only one")
