"""ZeRO, tensor and pipeline parallelism on real workers."""

import json
import random
import signal
import string

import pytest
from harness import (
    BUILD,
    ENDLESS,
    ROUTES,
    SANITIZED,
    SLOWED,
    count_places,
    read_metrics,
    run_on_mesh,
)
from network import Network, can_make_namespaces

GPT2 = {"n_layer": 6, "n_head": 4, "vocab_size": 257}  # with dropout, and a tied head
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 6,
    "hidden_size": 32,
    "intermediate_size": 45,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 15,
    "vocab_size": 257,
    "attention_dropout": 0.1,
}
STEPS = 2 if SANITIZED else 20


def train(cluster, mesh, *flags, steps=2, **variables):
    cluster.metrics.unlink(missing_ok=True)
    command = cluster.hptrain("--mesh", mesh, "--steps", steps, "--global-batch", 14, *flags)
    run = cluster.launch(count_places(mesh), *command, **variables).expect(0)
    *lines, last = read_metrics(cluster.metrics)
    return {
        "hash": last["weights_hash"],
        "losses": [line["loss"] for line in lines],
        "out": run.out,
    }


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        (name, f"x={workers}")
        for name in ("parallel_cases", "parallel_model")
        for workers in ([2] if SLOWED else [2, 3, 4])
    ],
)
def test_on_a_mesh(cluster, name, axes):
    run_on_mesh(cluster, name, axes)


def test_a_value_that_goes_round_a_stage_boundary_fails_every_stage(cluster):
    run = cluster.launch(2, BUILD / "tests/unit/mesh_parallel_model", "doomed=2").expect(1)
    assert run.out.count("Checks: 1, Failures: 0, Errors: 0") == 2


def test_every_level_of_zero_gives_one_hash_on_one_to_four_workers(cluster):
    cluster.model(**GPT2)
    meshes = ["dp=3"] if SLOWED else ["dp=1", "dp=2", "dp=3", "dp=4", "dp=2,shard=2"]
    results = {train(cluster, mesh, "--zero", zero)["hash"] for mesh in meshes for zero in range(4)}
    assert len(results) == 1


@pytest.mark.parametrize("route", ROUTES)
def test_all_axes_at_once_give_the_same_bits_on_every_route_and_with_less_memory(cluster, route):
    cluster.model(**GPT2 | {"n_layer": 4})
    plain = train(cluster, "pp=2,tp=2", "--precision", "bf16", "--pipeline", "interleaved")
    saving = ["--precision", "bf16", "--pipeline", "interleaved", "--recompute", "selective"]
    if route == "shm":
        saving += ["--swap", cluster.folder]
    assert train(cluster, "pp=2,shard=3,tp=2", *saving, HP_ROUTE=route) == plain


def test_hybrid_sharding_keeps_a_shard_group_inside_a_host_and_the_bits(cluster):
    cluster.model(**GPT2)
    alone = train(cluster, "dp=1")["hash"]
    cluster.start_daemon()
    command = cluster.hptrain("--mesh", "dp=2,shard=2", "--steps", 2, "--global-batch", 14)
    workers = [cluster.start_worker(rank, 4, *command, HP_HOST="ab"[rank % 2]) for rank in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4
    assert read_metrics(cluster.metrics)[-1]["weights_hash"] == alone
    assert cluster.query("mesh", "job")[0]["ranks"] == [0, 2, 1, 3]


@pytest.mark.parametrize("model", [GPT2, LLAMA], ids=["gpt2", "llama"])
def test_pipelines_give_the_hash_of_one_process_and_tensor_parallelism_its_loss(cluster, model):
    cluster.model(**model)
    flags = ["--lr", 0.01, "--val-samples", 0, "--sample", 8, "--temperature", 0.5]
    alone = train(cluster, "dp=1", *flags, steps=STEPS)
    assert alone["losses"][-1] < alone["losses"][0]
    for mesh, *more in [
        ["tp=2"],
        ["pp=2"],
        ["pp=3", "--pipeline", "gpipe"],
        ["pp=3", "--pipeline", "interleaved"],
        ["pp=2,dp=2,tp=2"],
    ][-1 if SLOWED else 0 :]:
        spread = train(cluster, mesh, *flags, *more, steps=STEPS)
        assert spread["hash"] == alone["hash"] or "tp" in mesh, mesh
        assert spread["losses"] == pytest.approx(alone["losses"], abs=1e-4), mesh
        assert spread["out"].removeprefix("[0] ") == alone["out"].removeprefix("[0] ")


@pytest.mark.parametrize(
    ("flags", "plan"),
    [
        ("--precision bf16 --clip 0.1", "pp=2,dp=2 --zero 2 --pipeline gpipe"),
        ("--precision bf16", "pp=2,shard=2 --pipeline interleaved --stages-per-worker 3"),
        (
            "--from-scratch --lora 2 --lora-dropout 0.1 --lora-tokens a,e",
            "pp=3 --recompute full",
        ),
    ],
)
def test_a_pipeline_keeps_the_bits_of_tied_weights_beside_other_flags(cluster, flags, plan):
    cluster.model(**GPT2)
    alone = train(cluster, "dp=1", *flags.split())
    assert train(cluster, *plan.split(), *flags.split()) == alone


@pytest.mark.skipif(SLOWED, reason="it takes a hundred steps")
def test_replicated_parameters_are_identical_on_tensor_parallel_ranks_after_100_steps(cluster):
    # Each rank hashes its own copies, and the run fails if the hashes differ.
    assert len(train(cluster, "tp=2", "--global-batch", 2, steps=100)["losses"]) == 100


def test_tensor_parallel_ranks_choose_one_recompute_plan_for_a_budget(cluster):
    cluster.model(**GPT2 | {"n_inner": 33})
    needs = [rank["activations"] for rank in cluster.dry_run("--mesh=tp=2", "--micro-batch=2")]
    assert needs[0] > needs[1]
    between = int(sum(needs) / 2)
    assert train(cluster, "tp=2", "--activation-budget", between) == train(cluster, "tp=2")


def test_the_registry_knows_the_stages_and_shards_of_each_parameter(cluster):
    cluster.model(**GPT2)
    cluster.start_daemon()
    train(cluster, "pp=2,shard=2", HP_DAEMON=cluster.address)
    job = cluster.query("jobs")[0]["name"]
    held = {entry["name"]: entry["bytes_per_rank"] for entry in cluster.query("layouts", job)}
    assert held["transformer.wte.weight"] == [129 * 96, 128 * 96] * 2
    assert held["transformer.h.0.ln_1.bias"] == [48, 48, 0, 0]
    assert held["transformer.ln_f.weight"] == [0, 0, 48, 48]
    shown = cluster.start(
        "hpctl", "layouts", job, "transformer.ln_f.bias", HP_DAEMON=cluster.address
    )
    assert '("shard") at pp=1' in shown.expect(0).out.replace(",)", ")")
    assert "rank 0" not in shown.out


@pytest.mark.parametrize("mesh", ["shard=3", "pp=3", "tp=2"])
def test_workers_who_wait_in_vain_for_a_killed_one_end_with_its_name(cluster, mesh):
    cluster.model(**GPT2)
    cluster.start_daemon()
    size = count_places(mesh)
    command = cluster.hptrain("--mesh", mesh, *ENDLESS)
    patience = "10" if SLOWED else "3"
    first, victim, *rest = (
        cluster.start_worker(rank, size, *command, HP_TIMEOUT=patience) for rank in range(size)
    )
    cluster.await_step()
    victim.signal(signal.SIGKILL)
    for survivor in (first, *rest):
        survivor.expect(1, "rank 1")


def test_workers_with_different_plans_are_refused_by_name(cluster):
    cluster.start_daemon()
    workers = [
        cluster.start_worker(rank, 2, *cluster.hptrain("--zero", 2 + rank)) for rank in range(2)
    ]
    for worker in workers:
        worker.expect(1, "the parallel plan", "ZeRO 2 over dp", "ZeRO 3 over dp")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mesh", "tp=4"], "k_proj has 2 heads, which tp=4 does not divide"),
        (["--mesh", "pp=7"], "pp=7 makes 7 stages, but the model has only 6 blocks"),
        (["--mesh", "pp=4", "--pipeline", "interleaved"], "pp=4 makes 8 stages"),
        (["--mesh", "dp=2,ep=2"], "takes the axes pp, dp, shard and tp"),
        (["--mesh", "dp=2,dp=2"], "each once"),
        (["--mesh", "dp=100,tp=100"], "up to 4096 workers"),
        (["--zero", "4"], "--zero"),
        (["--pipeline", "gpipe"], "needs a --mesh with the axis pp"),
        (["--mesh", "pp=2", "--stages-per-worker", "3"], "needs --pipeline interleaved"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_even_in_a_dry_run(cluster, flags, message):
    cluster.start("hptrain", "--model", cluster.model(**LLAMA), "--dry-run", *flags).expect(
        2, message
    )


def test_a_dry_run_spreads_a_model_of_seven_billion_weights_without_workers(cluster):
    folder = cluster.model()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
    ranks = cluster.dry_run("--mesh", "pp=2,shard=2,tp=2")
    assert len(ranks) == 8
    assert sum(rank["weights"] for rank in ranks) == pytest.approx(4 * 6_738_415_616, rel=0.02)


@pytest.mark.skipif(SANITIZED or not can_make_namespaces(), reason="needs network namespaces")
@pytest.mark.parametrize(
    "flags", ["dp=2", "dp=2 --zero 1", "dp=2 --zero 2", "shard=2", "tp=2 --recompute full", "pp=2"]
)
def test_a_dry_run_tells_the_bytes_that_cross_the_network(cluster, flags):
    cluster.model(n_embd=128, n_layer=4)
    flags = ["--micro-batch", 16, "--global-batch", 64, "--mesh", *flags.split()]
    expected = cluster.dry_run(*flags)[1]["traffic"]
    data = cluster.folder / "text"  # no sample repeats in a step, where it would be computed once
    data.write_text("".join(random.Random(0).choices(string.ascii_letters, k=1 << 14)))
    flags += ["--data", data]
    network = Network(2)
    try:
        cluster.start_daemon()
        sent = [bytes_sent_in(cluster, network, steps, flags) for steps in (1, 3)]
    finally:
        network.close()
    assert (sent[1] - sent[0]) / 2 == pytest.approx(expected, rel=0.05)


def bytes_sent_in(cluster, network, steps, flags):
    before = network.bytes_sent(0)
    command = cluster.hptrain("--steps", steps, *flags)
    workers = [
        cluster.start_worker(
            rank,
            2,
            *network.on(rank, *command),
            job=f"job{steps}",
            HP_HOST=f"host{rank}",
            HP_INTERFACE="eth0",
        )
        for rank in range(2)
    ]
    for worker in workers:
        worker.expect(0)
    return network.bytes_sent(0) - before


def test_workers_that_a_job_cannot_use_get_one_warning(cluster):
    fragile = BUILD / "tests/cluster/fragile_worker"
    unplanned = cluster.launch(2, fragile, UNUSED_MESH="tp=2").expect(0).err
    assert unplanned.count("has a tp axis, but the model has no plan") == 1
    assert cluster.launch(2, fragile, UNUSED_MESH="dp=2,tp=1").expect(0).err == ""
    command = cluster.hptrain("--steps", 1, "--micro-batch", 2, "--global-batch", 2)
    idle = cluster.launch(2, *command).expect(0).err
    assert idle.count("fewer micro-batches (1) than the job has workers (2)") == 1
