"""hptrain's commands and hpctl with a GPU. What the CPU gives is the oracle."""

import json
import os
import re
import signal

import pytest
import test_families
from folders import evaluate
from harness import ENDLESS, LONG_PATIENCE, UNITS, read_metrics, wait_until
from serving import make_model
from test_chat import LINES, chat

KIND = os.environ.get("HP_TEST_DEVICE", "opencl")
FIRST = KIND if ":" in KIND else f"{KIND}:0"
ABSENT = FIRST.split(":")[0] + ":99"
GPU = ["--device", KIND]
SMALL = ["--seq-len", 12, "--micro-batch", 1, "--global-batch", 2, "--val-samples", 0]
STEADY = [*SMALL, "--lr", 0.01, "--schedule", "constant"]
# Phi-3 has the most constants and indices that have to find their way to the device.
FAMILIES = test_families.NAMES if os.environ.get("HP_TEST_THOROUGH") else ["phi3"]


@pytest.fixture(autouse=True)
def share_compiled_kernels(cluster):
    if "HP_CACHE_DIR" in os.environ:
        cluster.environment["HP_CACHE_DIR"] = os.environ["HP_CACHE_DIR"]


def finish(run):
    """It may have kernels to compile."""
    run.wait(LONG_PATIENCE)
    return run.expect(0)


def hash_of(run):
    return re.search(r"weights_hash (\w+)", finish(run).err)[1]


def read_table(run):
    """The bytes in each column of a dry run's first row."""
    headings, row = run.expect(0).out.splitlines()[:2]
    sizes = [float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+) (\w*B)", row)]
    return dict(zip(headings.split()[3:], sizes, strict=True))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_trains_samples_and_exports_as_on_the_cpu_with_no_op_on_the_host(cluster, name):
    flags = [*STEADY, "--model", test_families.make_model(cluster, name), "--steps", 2]
    flags += ["--sample", 3, "--val-samples", 2, "--keep-best"]
    on_cpu = cluster.start(*cluster.hptrain(*flags, "--out", "cpu"))
    expected = hash_of(on_cpu)
    on_gpu = cluster.start(*cluster.hptrain(*flags, *GPU, "--swap", ".", "--out", "gpu"))
    assert hash_of(on_gpu) == expected
    assert on_gpu.expect(0, " 0 ops through the host").out == on_cpu.out
    ours, theirs = (cluster.folder / out / "model.safetensors" for out in ["gpu", "cpu"])
    assert ours.read_bytes() == theirs.read_bytes()


def test_a_quantized_fine_tune_exports_the_files_of_the_cpu_and_verifies_on_either(cluster):
    model = make_model(cluster)
    flags = [*STEADY, "--model", model, "--lora", 2, "--base-dtype", "q8", "--steps", 2]
    expected = hash_of(cluster.start(*cluster.hptrain(*flags, "--out", "cpu")))
    run = cluster.start(*cluster.hptrain(*flags, *GPU, "--out", "gpu"))
    assert hash_of(run) == expected
    run.expect(0, f"computing on {FIRST}: ", " 0 ops through the host")
    for name in ["model.safetensors", "adapter/adapter_model.safetensors"]:
        ours, theirs = (cluster.folder / out / name for out in ["gpu", "cpu"])
        assert ours.read_bytes() == theirs.read_bytes()
    assert expected in finish(cluster.start("hptrain", "verify", "cpu", *GPU)).out
    (cluster.folder / "gone").touch()
    without_gpu = cluster.start("hptrain", "verify", "gpu", HP_DEVICE_FAULT_FILE="gone")
    assert expected in finish(without_gpu).out


def test_eval_sample_and_chat_say_what_they_say_on_the_cpu(cluster):
    model = make_model(cluster)
    sample = ["hptrain", "sample", "--model", model, "--max-tokens", 6, "--top-k", 20]
    assert finish(cluster.start(*sample, HP_DEVICE=KIND)).out == finish(cluster.start(*sample)).out
    answers = [
        finish(chat(cluster, model, LINES, "--max-tokens", 4, "--json", *flags)).out
        for flags in [GPU, []]
    ]
    assert answers[0] == answers[1]
    few = ["--val-samples", 2]
    assert evaluate(cluster, model, *few, *GPU) == evaluate(cluster, model, *few)


def test_a_worker_whose_gpu_is_gone_comes_back_on_the_cpu_with_the_same_hash(cluster):
    def list_devices():
        return [each["device"] for each in cluster.query("workers", "job")]

    cluster.start_daemon()
    flags = [*STEADY, "--model", make_model(cluster)]
    run = cluster.launch(
        2,
        *cluster.hptrain(*flags, *ENDLESS, "--out", "out"),
        flags=["--job", "job", "--devices", f"{FIRST},cpu"],
        HP_DAEMON=cluster.address,
        HP_DEVICE_FAULT_FILE="gone",
    )
    cluster.await_step()
    assert list_devices() == [FIRST, "cpu"]
    on_gpu, on_cpu = cluster.query("workers", "job")
    assert on_gpu["device_memory"] > 0
    assert on_cpu["device_memory"] is None
    shown = cluster.start("hpctl", "workers", "job", HP_DAEMON=cluster.address).expect(0).out
    assert f"{FIRST} ({on_gpu['device_model']}, " in shown

    (cluster.folder / "gone").touch()
    wait_until(lambda: list_devices() == ["cpu", "cpu"])
    cluster.await_more_steps()
    run.signal(signal.SIGTERM)
    run.expect(3, "rank 0 is started again", "takes the CPU")
    steps = ["--steps", read_metrics(cluster.metrics)[-1]["step"] + 2]
    resumed = cluster.start(*cluster.hptrain(*flags, *steps, "--out", "out"))
    assert hash_of(resumed) == hash_of(cluster.start(*cluster.hptrain(*flags, *steps)))
    assert "resuming after step" in resumed.err


def test_a_first_start_does_not_take_the_cpu_for_a_missing_gpu(cluster):
    run = cluster.launch(1, *cluster.hptrain("--steps", 1, "--device", ABSENT))
    run.expect(1, ABSENT)
    assert read_metrics(cluster.metrics) == []


def test_the_launcher_deals_out_devices_and_local_ranks(cluster):
    show = ["sh", "-c", "echo $HP_LOCAL_RANK $HP_DEVICE $HP_DEVICE_FALLBACK"]
    run = cluster.launch(3, *show, flags=["--devices", "cuda,cpu"]).expect(0)
    assert sorted(run.out.splitlines()) == ["[0] 0 cuda", "[1] 1 cpu", "[2] 2 cuda"]
    plan = cluster.launch("auto", "true", flags=["--dry-run", "--devices", "cuda:1,cpu,cuda:0"])
    last_column = [row.split()[-1] for row in plan.expect(0).out.splitlines()]
    assert last_column == ["DEVICE", "cuda:1", "cpu", "cuda:0"]


@pytest.mark.skipif(KIND != "opencl", reason="only PoCL can make up devices")
def test_each_worker_gets_a_gpu_of_its_own_and_auto_starts_one_for_each(cluster):
    two = {"POCL_DEVICES": "pthread pthread"}
    listed = cluster.start("hpbench", "devices", "--json", **two).expect(0).out.splitlines()
    if sum(json.loads(line)["device"].startswith("opencl") for line in listed) != 2:
        pytest.skip("PoCL is not the only OpenCL driver")
    plan = cluster.launch("auto", *cluster.hptrain(*GPU), flags=["--dry-run"], **two)
    plan.expect(0, "-n auto: 2 workers", "as it has 2 GPUs")
    cluster.start_daemon()
    command = cluster.hptrain(*GPU, "--dry-run")
    flags = ["--job", "job", "--daemon", cluster.address]
    cluster.launch(3, *command, flags=flags, **two).expect(0)
    devices = [each["device"] for each in cluster.query("workers", "job")]
    assert devices == ["opencl:0", "opencl:1", "opencl:0"]


def test_a_dry_run_tells_the_gpus_memory_from_the_hosts_also_without_that_gpu(cluster):
    model = cluster.model(n_embd=256, vocab_size=4099)
    dry_run = ["hptrain", "--model", model, "--dry-run", "--no-save"]
    on_cpu = read_table(cluster.start(*dry_run))
    on_gpu = read_table(cluster.start(*dry_run, *GPU))
    parts = ["WEIGHTS", "GRADIENTS", "OPTIMIZER", "ACTIVATIONS"]
    assert "DEVICE" not in on_cpu
    assert on_gpu["WEIGHTS"] == on_cpu["WEIGHTS"]
    assert on_gpu["DEVICE"] == pytest.approx(sum(on_gpu[part] for part in parts), rel=0.02)
    assert on_gpu["HOST"] == pytest.approx(on_gpu["PROGRAM"] + on_gpu["STAGING"], rel=0.02)
    elsewhere = cluster.start(*dry_run, "--device", ABSENT)
    assumed = read_table(elsewhere)  # its scratch memory is that of another GPU
    assert [assumed[part] for part in parts[:3]] == [on_gpu[part] for part in parts[:3]]
    assert assumed["ACTIVATIONS"] > on_cpu["ACTIVATIONS"]
    assert assumed["DEVICE"] == pytest.approx(sum(assumed[part] for part in parts), rel=0.02)
    assert "planning for such a GPU all the same" in elsewhere.err
    small = cluster.start(*dry_run, *GPU, HP_DEVICE_MEMORY="1M")
    small.expect(0, "HP_DEVICE_MEMORY is 1.0 MiB", "is still too much")


@pytest.mark.parametrize("tuning", [[], ["--lora", 4, "--base-dtype", "q4"]], ids=["full", "q4"])
def test_a_dry_run_foretells_the_gpus_peak(cluster, tuning):
    model = cluster.model(n_layer=1, n_embd=256, n_positions=80, vocab_size=4099)
    flags = [*SMALL, "--model", model, "--seq-len", 80, "--global-batch", 1, *GPU]
    command = cluster.hptrain(*flags, "--from-scratch", "--steps", 1, *tuning)
    foretold = read_table(cluster.start(*command, "--dry-run"))["DEVICE"]
    run = finish(cluster.start(*command))
    number, unit = re.search(rf"{FIRST}: peak memory ([\d.]+) (\w+)", run.err).groups()
    assert foretold == pytest.approx(float(number) * UNITS[unit], rel=0.05)


def test_a_run_that_is_too_large_for_its_gpu_is_told_what_would_fit(cluster):
    flags = ["--model", cluster.model(n_positions=256), "--micro-batch", 256, "--global-batch", 256]
    run = cluster.start(*cluster.hptrain(*flags, *GPU), HP_DEVICE_MEMORY="16M")
    run.expect(1, "HP_DEVICE_MEMORY is 16.0 MiB", "It would fit with --micro-batch")


def test_workers_on_one_gpu_each_have_their_own_memory_limit(cluster):
    flags = [*SMALL, "--model", cluster.model("wide", n_embd=256), "--steps", 1, "--device", FIRST]
    alone = read_table(cluster.start(*cluster.hptrain(*flags, "--dry-run")))["DEVICE"]
    run = cluster.launch(2, *cluster.hptrain(*flags), HP_DEVICE_MEMORY=int(1.5 * alone))
    assert "recomputed" not in finish(run).err


def test_a_flag_that_overrides_the_launchers_devices_is_pointed_out(cluster):
    command = cluster.hptrain("--dry-run", "--device", "cpu")
    run = cluster.launch(1, *command, flags=["--devices", "cuda:1"])
    run.expect(0, "--device cpu, from the command or its --config, overrides the cuda:1")
    assert "overrides" not in cluster.launch(1, *command, flags=["--devices", "cpu"]).expect(0).err


def test_only_a_run_that_nobody_restarts_is_told_how_to_go_on_without_its_gpu(cluster):
    command = cluster.hptrain(*STEADY, *ENDLESS, *GPU, "--out", "out")
    gone = cluster.folder / "gone"
    advice = "also with --device cpu"
    alone = cluster.start(*command, HP_DEVICE_FAULT_FILE=gone)
    cluster.await_step()
    gone.touch()
    alone.expect(1, advice)
    gone.unlink()
    launched = cluster.launch(1, *command, HP_DEVICE_FAULT_FILE=gone)
    cluster.await_more_steps()
    gone.touch()
    wait_until(lambda: "takes the CPU" in launched.err)
    assert advice not in launched.err


@pytest.mark.skipif(KIND != "opencl", reason="it needs PoCL")
def test_a_driver_that_cannot_write_its_cache_is_not_called_missing(cluster):
    if "pthread" not in cluster.start("hpbench", "devices").expect(0).out:
        pytest.skip("the device is not PoCL's")
    (cluster.folder / "file").touch()
    run = cluster.start(*cluster.hptrain(*GPU), POCL_CACHE_DIR="file/cache")
    run.expect(1, "an OpenCL driver is installed, but offers no device", "POCL_CACHE_DIR")


def test_every_command_warns_of_fast_math_that_has_no_effect(cluster):
    model = make_model(cluster)
    fast = ["--model", model, "--math", "fast"]
    warning = "--math fast is for CUDA, so cpu computes exactly"
    cluster.start("hptrain", "sample", *fast, "--max-tokens", 1).expect(0, warning)
    cluster.start("hptrain", *fast, "--dry-run").expect(0, warning)
    planned = cluster.start("hptrain", *fast, "--dry-run", "--device", "cuda:99")
    planned.expect(0, "add --precision bf16")


def test_the_math_is_a_setting_of_a_run_which_the_cpu_computes_exactly(cluster):
    expected = hash_of(cluster.start(*cluster.hptrain("--steps", 1)))
    run = cluster.start(*cluster.hptrain("--steps", 1, "--math", "fast", "--out", "out"))
    assert hash_of(run) == expected
    assert "--math fast is for CUDA, so cpu computes exactly" in run.err
    resumed = cluster.start(*cluster.hptrain("--steps", 2, "--out", "out"))
    resumed.expect(1, "--math has changed from fast to exact")


def test_doctor_tests_each_gpu_and_minds_a_missing_one_only_if_it_is_chosen(cluster):
    found = finish(cluster.start("hpctl", "doctor")).out
    assert re.search(rf"^ok +device +{FIRST} is .*gives the CPU's bits", found, re.MULTILINE)
    found = cluster.start("hpctl", "doctor", HP_DEVICE=ABSENT).expect(1).out
    assert re.search(rf"^PROBLEM +device +HP_DEVICE={ABSENT} does not work", found, re.MULTILINE)


@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        ("hptrain chat --model x --device gpu", {}, "--device is cpu, cuda, cuda:N, opencl or"),
        ("hptrain chat --model x --device cuda:", {}, 'not "cuda:"'),
        ("hptrain chat --model x --device cuda:99999999999", {}, 'not "cuda:99999999999"'),
        ("hptrain chat --model x --device cpu:0", {}, 'not "cpu:0"'),
        ("hptrain chat --model x", {"HP_DEVICE": "meta"}, "HP_DEVICE is cpu, cuda"),
        ("hptrain chat --model x --math quick", {}, "--math is exact or fast"),
        ("hpctl run -n 2 --devices cuda, true", {}, "--devices takes names with commas"),
        ("hpctl run -n 1 --devices cuda,cpu true", {}, "which is more than -n 1"),
    ],
)
def test_a_wrong_name_is_wrong_usage(cluster, command, variables, message):
    cluster.start(*command.split(), **variables).expect(2, message)
