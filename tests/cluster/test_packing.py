"""Records end to end in a micro-batch, under every plan."""

import json
import random
import re

import pytest
from harness import COLUMNS, SLOWED, UNITS, Cluster, count_places, read_metrics

GPT2 = {"n_layer": 2, "n_head": 2, "n_positions": 64, "vocab_size": 257}
NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 45,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "vocab_size": 257,
}
RECORDS = 12  # which is one step


def write_records(cluster: Cluster, records: list[dict[str, str]]) -> list[object]:
    path = cluster.folder / "records.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return ["--data", path]


def make_prompts() -> list[dict[str, str]]:
    """With a prefix in common, and so uneven that a long micro-batch is recomputed unasked."""
    rng = random.Random(0)

    def letters() -> str:
        return "".join(rng.choices("abc", k=rng.randint(1, 6)))

    short = [{"prompt": "Hi. " + letters(), "completion": letters()} for _ in range(RECORDS - 2)]
    return short + [{"prompt": "Hi. " + letter * 20, "completion": "ab" * 18} for letter in "ab"]


def train(cluster: Cluster, mesh: str, *flags: object, **variables: object) -> list[dict]:
    cluster.metrics.unlink(missing_ok=True)
    batches = ["--micro-batch", 3, "--global-batch", RECORDS, "--val-samples", 0]
    command = cluster.hptrain("--mesh", mesh, "--steps", 3, "--lr", 0.01, *batches, *flags)
    cluster.launch(count_places(mesh), *command, **variables).expect(0)
    return read_metrics(cluster.metrics)


def losses(metrics: list[dict]) -> list[float]:
    return [line["loss"] for line in metrics[:-1]]


@pytest.mark.parametrize(
    ("model", "more"),
    [(GPT2, ["--precision", "bf16"]), (LLAMA, ["--lora", 2, "--from-scratch"])],
    ids=["gpt2", "llama"],
)
def test_one_hash_on_any_workers_and_threads_and_with_less_memory(
    cluster: Cluster, model: dict, more: list[object]
) -> None:
    cluster.model(**model)
    flags = [*write_records(cluster, make_prompts()), *more]
    runs = [
        train(cluster, "dp=1", *flags, HP_THREADS=2),
        train(cluster, "dp=2", *flags, "--recompute", "selective", "--swap", cluster.folder),
        train(cluster, "dp=3", *flags, "--zero", 3, "--recompute", "full"),
        train(cluster, "pp=2", *flags),
    ]
    assert len({run[-1]["weights_hash"] for run in runs}) == 1


@pytest.mark.parametrize(
    ("model", "more"),
    [(GPT2 | NO_DROPOUT, []), (LLAMA, ["--lora", 2, "--from-scratch"])],
    ids=["gpt2", "llama"],
)
def test_records_have_the_loss_that_they_have_alone(
    cluster: Cluster, model: dict, more: list[object]
) -> None:
    cluster.model(**model)
    flags = [*write_records(cluster, make_prompts()), *more]
    alone = losses(train(cluster, "dp=1", *flags, "--micro-batch", 1))
    assert alone[-1] < alone[0]
    for mesh in ["pp=2,tp=2"] if SLOWED else ["dp=1", "pp=2,tp=2"]:
        packed = losses(train(cluster, mesh, *flags, "--recompute", "full"))
        assert packed == pytest.approx(alone, abs=1e-4), mesh


def test_texts_that_are_packed_in_one_sample_do_not_see_each_other(cluster: Cluster) -> None:
    cluster.model(**LLAMA | {"initializer_range": 0.5})
    data = write_records(cluster, [{"text": text} for text in ("first", "the second", "3rd")])
    command = ["hptrain", "eval", "--model", cluster.model(), *data, "--json"]
    apart = json.loads(cluster.start(*command).expect(0).out)
    packed = json.loads(cluster.start(*command, "--seq-len", 64).expect(0).out)
    assert packed["tokens"] == apart["tokens"] == len("firstthe second3rd")
    assert packed["loss"] == pytest.approx(apart["loss"], abs=1e-5)


def test_the_speed_counts_the_tokens_of_prompts_too(cluster: Cluster) -> None:
    cluster.model(**LLAMA)
    records = make_prompts()
    tokens = sum(len(record["prompt"] + record["completion"]) for record in records)
    for step in train(cluster, "dp=2", *write_records(cluster, records))[:-1]:
        assert step["tokens_per_s"] * step["step_ms"] / 1000 == pytest.approx(tokens, rel=0.01)


def test_a_few_long_records_take_the_memory_of_selective_recompute(cluster: Cluster) -> None:
    cluster.model(**LLAMA | {"num_hidden_layers": 12})

    def activations(lengths: list[int], *flags: object) -> float:
        data = write_records(cluster, [{"text": "a" * length} for length in lengths])
        run = cluster.start(*cluster.hptrain(*data, "--dry-run", *flags)).expect(0)
        [row] = [line for line in run.out.splitlines() if line.startswith("0  ")]
        number, unit = re.findall(r"([\d.]+) (\w*B)", row)[COLUMNS.index("activations")]
        return float(number) * UNITS[unit]

    even, uneven = [60] * 10, [60] + [5] * 9
    assert activations(uneven) == activations(even, "--recompute", "selective")
    assert activations(uneven) < activations(even)
