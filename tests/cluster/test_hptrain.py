"""hptrain's flags, files and output."""

import fcntl
import json
import math
import os
import time
from pathlib import Path

import pytest
from data_files import written
from harness import CONFIG, TEXT, read_metrics, wait_until


def test_metrics_have_a_line_a_step_and_a_last_one(cluster):
    cluster.metrics.write_text('{"earlier": true}\n')
    full_samples = written(cluster, "d.txt", TEXT.read_bytes()[: 18 * 32 + 1])
    flags = ["--data", full_samples, "--steps", 4, "--lr", 0.01, "--warmup", 2]
    cluster.launch(2, *cluster.hptrain(*flags)).expect(0)
    earlier, *steps, last = read_metrics(cluster.metrics)
    assert earlier == {"earlier": True}
    assert [step["step"] for step in steps] == [1, 2, 3, 4]
    assert [step["lr"] for step in steps] == [0.005, 0.01, 0.01, 0.005]
    assert steps[0]["loss"] == pytest.approx(math.log(256), abs=0.05)
    for step in steps:
        assert step["time"] == pytest.approx(time.time(), abs=600)
        assert step["tokens_per_s"] * step["step_ms"] / 1000 == pytest.approx(8 * 32, rel=0.01)
        assert 0 < step["wait_ms"] < step["step_ms"]
        assert step["grad_norm"] > 0
        assert step["workers"] == 2
    assert last["done"] is True
    assert len(last["weights_hash"]) == 16
    assert last["peak_rss_mib"] > 1


def test_it_learns_a_text_and_the_sample_recites_it(cluster):
    data = cluster.folder / "rhyme.txt"
    data.write_text("one, two, buckle my shoe\n" * 100)
    flags = [
        "--data",
        data,
        "--steps",
        150,
        "--lr",
        0.01,
        "--sample",
        40,
        "--prompt",
        "one, t",
        "--temperature",
        0,
    ]
    assert (
        cluster.start(*cluster.hptrain(*flags)).expect(0).out
        == "one, two, buckle my shoe\none, two, buckle my s\n"
    )


def test_an_untrained_sample_cannot_command_the_terminal(cluster):
    out = cluster.start(*cluster.hptrain("--steps", 1, "--sample", 300)).expect(0).out
    assert len(set(out)) > 30
    assert not set(out) & {chr(code) for code in range(32)} - {"\n", "\t"}


def test_epochs_replace_steps(cluster):
    cluster.start(*cluster.hptrain("--epochs", 2.5)).expect(0)
    samples = math.ceil((TEXT.stat().st_size - 1) / 32)
    assert read_metrics(cluster.metrics)[-1]["steps"] == math.ceil(2.5 * math.ceil(samples / 8))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--global-batch 7", "--global-batch 7 is not a multiple of --micro-batch 2"),
        ("--steps ten", '--steps takes a whole number from 1 to 1000000000, not "ten"'),
        ("--lr nan", "--lr takes a number"),
        ("--betas 0.9", "--betas takes two numbers"),
        ("--schedule linear", 'not "linear"'),
        ("--steps 1 --epochs 1", "not both"),
        ("--seq-len 33", "the model has only 32 positions"),
    ],
)
def test_a_wrong_flag_is_explained(cluster, flags, message):
    cluster.start(*cluster.hptrain(*flags.split())).expect(2, message)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("hptrain --lr 0.1 --steps 1 --lr=0.2", '--lr is given twice, as "0.1" and as "0.2"'),
        ("hptrain eval --model a --model b", '--model is given twice, as "a" and as "b"'),
        ("hpctl run -n 1 -n2 -- true", '-n is given twice, as "1" and as "2"'),
        ("hpd --lease 5 --lease 6 --version", "--lease is given twice"),
    ],
)
def test_two_values_for_one_flag_are_refused(cluster, command, message):
    cluster.start(*command.split()).expect(2, message)


def test_a_flag_may_repeat_its_value_in_any_spelling(cluster):
    flags = ["--lr", "1e-3", "--steps", 1, "--memory-limit", "4G", "--no-shuffle"]
    again = ["--lr=0.001", "--steps", 1, "--memory-limit", "4096M", "--no-shuffle"]
    cluster.start(*cluster.hptrain(*flags), *again).expect(0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data /nowhere", "cannot open /nowhere: No such file"),
        ("--model /nowhere", "cannot open the model folder /nowhere"),
        ("--metrics /nowhere/m", "cannot open the metrics file /nowhere/m"),
        ("--metrics /dev/full", "cannot write to the metrics file /dev/full: No space"),
        ("--lr 1e6 --clip 0 --warmup 0", "is not finite"),
    ],
)
def test_a_run_that_cannot_go_on_says_why_on_every_rank(cluster, flags, message):
    run = cluster.launch(2, *cluster.hptrain(*flags.split())).expect(1)
    assert {line[:3] for line in run.err.splitlines() if message in line} == {"[0]", "[1]"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(CONFIG | {"model_type": "bert"}), 'model_type is "bert"'),
        (json.dumps(CONFIG | {"n_head": 5}), "n_embd (24) is not a multiple of n_head (5)"),
        (
            json.dumps(CONFIG | {"n_layer": "2"}),
            'n_layer must be a whole number from 1 to 4096, not "2"',
        ),
        (
            json.dumps(CONFIG | {"attn_pdrop": 10}),
            "attn_pdrop must be a number from 0 to 1, not 10",
        ),
        (json.dumps(CONFIG | {"activation_function": "swish"}), 'activation_function is "swish"'),
        (json.dumps(CONFIG | {"vocab_size": 100}), "bytes as tokens need 256"),
        ('{"n_layer": 1,\n"n_head" 2}', "config.json, line 2, is not valid JSON"),
        ("[]", "must hold a JSON object"),
    ],
)
def test_a_bad_config_is_explained(cluster, text, message):
    (cluster.model() / "config.json").write_text(text)
    cluster.start(*cluster.hptrain()).expect(1, message)


def test_a_config_as_windows_saves_it_is_the_same_model(cluster):
    for encoded in (
        json.dumps(CONFIG).encode(),
        json.dumps(CONFIG, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    ):
        (cluster.model() / "config.json").write_bytes(encoded)
        cluster.start(*cluster.hptrain("--steps", 1)).expect(0)
    _, first, _, second = read_metrics(cluster.metrics)
    assert first["weights_hash"] == second["weights_hash"]


def test_a_pipe_for_the_metrics_may_be_full_for_a_while(cluster):
    os.mkfifo(cluster.metrics)
    with open(os.open(cluster.metrics, os.O_RDWR), "r+b", buffering=0) as pipe:
        room = fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1)
        pipe.write(b" " * room)
        run = cluster.start(*cluster.hptrain("--steps", 2))
        waits = Path(f"/proc/{run.pid}/wchan")
        wait_until(lambda: run.popen.poll() is not None or "poll" in waits.read_text())
        pipe.read(room)
        run.expect(0)
        assert [json.loads(line).get("step") for line in pipe.read(room).splitlines()] == [
            1,
            2,
            None,
        ]
