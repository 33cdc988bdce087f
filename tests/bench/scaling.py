"""Counts a workload's arithmetic, and models its data-parallel step on many hosts."""

import json
from dataclasses import dataclass

from training import HERE, SHAPES

HOSTS = [2, 8, 64]
COLUMNS = ["Link", "Micro-batches", *(f"{count} hosts" for count in HOSTS)]
LINK_FILL = 0.95  # as tests/bench/collectives.py measures
ROUND_TRIP = 200e-6
BUCKET_BYTES = 4 << 20


@dataclass
class Workload:
    name: str
    layers: int
    width: int
    block_weights: int  # of one layer's matrices
    table_weights: int

    @classmethod
    def named(cls, name: str) -> "Workload":
        config = json.loads((HERE / "workloads" / name / "config.json").read_text())
        if config["model_type"] == "gpt2":
            layers, width = config["n_layer"], config["n_embd"]
            block = 12 * width * width
        else:
            layers, width = config["num_hidden_layers"], config["hidden_size"]
            keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
            block = width * (2 * width + 2 * keys + 3 * config["intermediate_size"])
        return cls(name, layers, width, block, width * config["vocab_size"])

    @property
    def weights(self) -> int:
        return self.layers * self.block_weights + self.table_weights

    def count_flops(self, is_frozen: bool) -> int:
        """Of a step: 6 for each weight and token, or 4 for a frozen one, and causal attention."""
        length, _, global_batch, _ = SHAPES[self.name]
        attention = 6 * self.layers * length * self.width
        return global_batch * length * ((4 if is_frozen else 6) * self.weights + attention)


@dataclass
class Step:
    """Seconds, as measured on one host."""

    micro_batch: float
    rest: float  # the sum inside the host, the norm and the update


def efficiency(model: Workload, step: Step, rounds: int, hosts: int, bits: float) -> float:
    """One host's step as a share of that on many, if each worker has `rounds` micro-batches."""
    size = 4 * model.weights
    per_byte = 2 * (hosts - 1) / hosts * 8 / (bits * LINK_FILL)
    summing = size * per_byte + (size / BUCKET_BYTES) * 2 * ROUND_TRIP
    # Sums start in the last backward, but the tied table's gradient is complete only at its end.
    exposed = max(summing - step.micro_batch * 2 / 3, 4 * model.table_weights * per_byte)
    alone = rounds * step.micro_batch + step.rest
    return alone / (alone + exposed + 2 * ROUND_TRIP)


def tabulate(model: Workload, step: Step) -> list[list[str]]:
    return [
        [f"`{model.name}`", f"{gigabits} Gbit/s", str(rounds)]
        + [f"{efficiency(model, step, rounds, hosts, gigabits * 1e9):.0%}" for hosts in HOSTS]
        for gigabits, rounds in [(1, 1), (1, 16), (10, 1)]
    ]
