"""hptrain's ways to need less memory, and to know beforehand."""

import re

import pytest
from harness import COLUMNS, ENDLESS, SCRIPTED, keep_last_flags, read_metrics, wait_until

DROPOUT = {"n_embd": 64, "n_layer": 3, "attn_pdrop": 0.1, "embd_pdrop": 0.1, "resid_pdrop": 0.1}
SEVEN_BILLION = {"n_embd": 4096, "n_head": 32, "n_layer": 34, "vocab_size": 50257}


def final_line(cluster, workers, *flags):
    cluster.launch(workers, *cluster.hptrain("--steps", 2, *flags)).expect(0)
    return read_metrics(cluster.metrics)[-1]


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_every_way_to_save_memory_gives_the_same_bits(cluster, precision):
    cluster.model(**DROPOUT)
    swap = ["--swap", cluster.folder]
    ways = [
        ["--recompute", "none"],
        ["--recompute", "selective"],
        ["--recompute", "full"],
        swap,
        [*swap, "--recompute", "selective"],
        [*swap, "--recompute", "full"],
        ["--activation-budget", "700K"],
    ]
    hashes = {
        final_line(cluster, 1 + number % 2, "--precision", precision, *way)["weights_hash"]
        for number, way in enumerate(ways)
    }
    assert len(hashes) == 1


def test_a_weight_in_two_recomputed_blocks_is_reduced_whole(cluster):
    run = cluster.launch(2, SCRIPTED, "recompute").expect(0)
    assert run.out.count("13.500000 9.000000") == 2


def test_a_dry_run_counts_a_huge_model_without_data_or_workers(cluster):
    cluster.model(**SEVEN_BILLION)
    ranks = cluster.dry_run("--mesh", "dp=3", "--micro-batch", 1, "--global-batch", 4)
    weights = 4 * (34 * (12 * 4096**2 + 13 * 4096) + (50257 + 32 + 2) * 4096)
    assert [rank["weights"] for rank in ranks] == pytest.approx([weights] * 3, rel=0.01)
    assert ranks[0]["optimizer"] == pytest.approx(2 * weights, rel=0.01)
    assert ranks[0]["total"] == pytest.approx(sum(ranks[0][key] for key in COLUMNS[:5]), rel=0.01)


def test_a_dry_run_shows_what_recompute_and_a_budget_save(cluster):
    cluster.model(n_embd=256, n_head=4, n_layer=12)
    none, selective, full = (
        cluster.dry_run("--recompute", how)[0]["activations"]
        for how in ("none", "selective", "full")
    )
    assert none > selective / 0.75 > selective > full
    assert none > 3 * full
    budget = (selective + full) / 2
    assert full < cluster.dry_run("--activation-budget", int(budget))[0]["activations"] <= budget


def test_the_minimum_that_a_refused_budget_names_is_accepted(cluster):
    cluster.model(n_embd=256, n_head=4, n_layer=12)
    refused = cluster.start(*cluster.hptrain("--activation-budget", "1k")).expect(1)
    minimum = re.search(r"the minimum is (\d+ MiB)", refused.err)[1]
    cluster.dry_run("--micro-batch", 2, "--activation-budget", minimum)


def test_a_run_that_cannot_fit_says_so_before_it_allocates(cluster):
    cluster.model(**SEVEN_BILLION | {"n_embd": 16384, "n_layer": 400})
    cluster.launch(2, *cluster.hptrain()).expect(
        1, "the run does not fit in memory: the 2 workers here need", "TiB of weights", "No flag"
    )


# Its activations are most of what it needs.
DEEP = DROPOUT | {"n_embd": 32, "n_layer": 12}
LARGE_BATCH = ["--micro-batch", 16, "--global-batch", 32, "--steps", 1]


def needs(cluster, *flags):
    """From here on the workers have one thread, as each thread adds to what they need."""
    cluster.environment["HP_THREADS"] = "1"
    return sum(rank["total"] for rank in cluster.dry_run(*keep_last_flags(*LARGE_BATCH, *flags)))


def between_recomputed_and_not(cluster, *flags):
    return int((needs(cluster, *flags) + needs(cluster, *flags, "--recompute", "full")) / 2)


def test_a_run_that_would_not_fit_recomputes_by_itself_with_the_same_bits(cluster):
    cluster.model(**DEEP)
    limit = ["--memory-limit", between_recomputed_and_not(cluster)]
    roomy = cluster.start(*cluster.hptrain(*LARGE_BATCH)).expect(0)
    cluster.start(*cluster.hptrain(*LARGE_BATCH, *limit)).expect(0, "So the blocks are recomputed")
    first, second = (line for line in read_metrics(cluster.metrics) if "done" in line)
    assert first["weights_hash"] == second["weights_hash"]
    assert "recomputed" not in roomy.err
    refused = cluster.start(*cluster.hptrain(*LARGE_BATCH, *limit, "--recompute", "none"))
    refused.expect(1, "It would fit with --recompute full, or ")


def test_tensor_parallel_workers_recompute_alike_if_one_host_is_short_and_so_does_a_newcomer(
    cluster,
):
    cluster.model(**DEEP | {"n_layer": 4})
    mesh = ["--mesh", "dp=2,tp=2"]
    limit = ["--memory-limit", between_recomputed_and_not(cluster, *mesh) // 4]
    cluster.start_daemon()

    def start(rank, *flags):
        command = cluster.hptrain(*LARGE_BATCH, *mesh, *ENDLESS, *flags)
        return cluster.start_worker(rank, 4, *command, HP_HOST=f"host{rank}")

    leader, _, _, short = start(0), start(1), start(2), start(3, *limit)
    cluster.await_step()
    assert "the job is short of memory. So the blocks are recomputed" in leader.err
    cluster.kill_and_await_loss(short)
    newcomer = start(3)
    wait_until(lambda: "So the blocks are recomputed" in newcomer.err or newcomer.popen.poll())
    assert newcomer.popen.poll() is None, newcomer.err
    cluster.await_more_steps(1)


def test_the_flags_that_a_run_is_told_would_fit_do(cluster):
    cluster.model(**DEEP | {"n_embd": 256})
    least = needs(cluster, "--mesh", "dp=2", "--recompute", "full")
    sharded = needs(cluster, "--mesh", "dp=2", "--recompute", "full", "--zero", 3)
    command = [*LARGE_BATCH, "--micro-batch", 1, "--global-batch", 2]
    command += ["--memory-limit", int((least + sharded) / 2)]
    cluster.launch(2, *cluster.hptrain(*command)).expect(
        1, "with every block recomputed. It would fit with --zero 3, or one worker\n"
    )
    cluster.launch(2, *cluster.hptrain(*command, "--zero", 3)).expect(0)


def test_flags_that_fit_only_together_are_named_together(cluster):
    cluster.model(**DEEP)
    batch = ["--micro-batch", 64, "--global-batch", 128]
    limit = int(1.05 * needs(cluster, *batch, "--recompute", "full"))
    command = cluster.hptrain(*batch, "--recompute", "none", "--memory-limit", limit)
    cluster.launch(2, *command).expect(1, "It would fit with --recompute full and one worker\n")


@pytest.mark.parametrize("mesh", ["dp=2", "tp=2", "pp=2 --pipeline gpipe", "shard=2"])
def test_a_mesh_whose_workers_are_too_many_is_named(cluster, mesh):
    limit = int(1.1 * needs(cluster, "--micro-batch", 1))
    flags = ["--micro-batch", 1, "--memory-limit", limit, "--mesh", *mesh.split()]
    cluster.launch(2, *cluster.hptrain(*flags)).expect(1, "fit with one worker without --mesh\n")


@pytest.mark.parametrize("mesh", ["dp=1", "dp=2"])
def test_a_dry_run_tells_what_a_limit_would_make_the_run_do(cluster, mesh):
    cluster.model(**DEEP)
    between = between_recomputed_and_not(cluster, "--mesh", mesh)

    def foretell(limit, *flags):
        flags = [*LARGE_BATCH, "--mesh", mesh, "--memory-limit", limit, *flags]
        command = ["hptrain", "--model", cluster.model(), "--dry-run", "--no-save", *flags]
        return cluster.start(*command).expect(0).err

    assert "would" not in foretell(2 * between)
    assert re.search(r"would try --recompute full, which takes \S+ MiB\n", foretell(between))
    assert "is still too much" in foretell("1M")
    assert "would stop" in foretell(between, "--recompute", "none")


def test_only_the_workers_of_one_host_count_against_its_limit(cluster):
    needed = cluster.dry_run("--mesh", "dp=2", "--micro-batch", 2)[0]["total"]
    command = cluster.hptrain("--steps", 1, "--memory-limit", int(1.5 * needed))
    cluster.launch(2, *command).expect(1, "the limit given")
    cluster.start_daemon()
    workers = [cluster.start_worker(rank, 2, *command, HP_HOST=f"host{rank}") for rank in (0, 1)]
    assert [worker.wait() for worker in workers] == [0, 0]


def test_a_swap_folder_that_is_missing_is_named(cluster):
    cluster.start(*cluster.hptrain("--swap", "nowhere")).expect(
        1, '--swap: cannot write in "nowhere"'
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recompute", "all"], "none, selective or full"),
        (["--activation-budget", "lots"], "such as 512M"),
        (["--activation-budget", "0"], "such as 512M"),
        (["--activation-budget", "1G", "--recompute", "full"], "not both"),
        (["--mesh", "dp=2"], "--mesh has 2 workers, but the job has 1"),
        (["--mesh", "2"], "as in dp=2,tp=4"),
    ],
)
def test_wrong_memory_flags_are_usage_errors(cluster, flags, message):
    cluster.start(*cluster.hptrain(*flags)).expect(2, message)
