#!/usr/bin/env python3
"""Measures LoRA's memory and time with each --base-dtype, how close --dry-run comes, and what
quantizing does to the loss of a real model.

    tests/bench/base_dtype.py [--shapes NAME...] [--model FOLDER_OR_NAME] [--rounds N]

Each shape gets random bfloat16 weights in a temporary folder: 2.3 GiB for 1b, and 7.5 GiB for 4b.
One worker takes steps of one sequence with --recompute full. Run it with nothing else running.
"""

import json
import math
import random
import re
import struct
import tempfile
import time
from pathlib import Path
from typing import Any

from training import HERE, Figures, argument_parser, median_of, run

Config = dict[str, Any]

TIED = {"tie_word_embeddings": True, "max_position_embeddings": 4096, "num_key_value_heads": 8}
SHAPES: dict[str, Config] = {
    "small": TIED  # to try the benchmark itself
    | {"model_type": "qwen3", "vocab_size": 32000, "hidden_size": 512, "intermediate_size": 1536}
    | {"num_hidden_layers": 4, "num_attention_heads": 8, "head_dim": 64},
    "1b": TIED  # Llama 3.2 1B
    | {"model_type": "llama", "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192}
    | {"num_hidden_layers": 16, "num_attention_heads": 32, "head_dim": 64},
    "4b": TIED  # Qwen3-4B
    | {"model_type": "qwen3", "vocab_size": 151936, "hidden_size": 2560, "intermediate_size": 9728}
    | {"num_hidden_layers": 36, "num_attention_heads": 32, "head_dim": 128},
}
DTYPES = ["f32", "bf16", "q8", "q4"]
ONLY_QUANTIZED = {"4b"}  # as float32 would take 16 GB
FLAGS = ["--bytes", "--lora=16", "--recompute=full", "--micro-batch=1", "--global-batch=1"]
FLAGS += ["--val-samples=0", "--no-save"]
MIB = {"KiB": 1 / 1024, "MiB": 1, "GiB": 1024}
WEIGHTS_IN_PIECE = 1_000_003  # a prime, so that no two rows are the same


def list_tensors(config: Config) -> dict[str, list[int]]:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    block = {
        "input_layernorm": [width],
        "self_attn.q_proj": [queries, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, queries],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    if config["model_type"] == "qwen3":
        block |= {"self_attn.q_norm": [head], "self_attn.k_norm": [head]}
    shapes = {"embed_tokens": [config["vocab_size"], width], "norm": [width]}
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in block.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def to_bfloat16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


def write_model(folder: Path, config: Config) -> int:
    """Repeats one piece of random values, and gives the number of weights."""
    (folder / "config.json").write_text(json.dumps(config))
    shapes = list_tensors(config)
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    draws = random.Random(0)
    piece = b"".join(to_bfloat16(draws.gauss(0, 0.02)) for _ in range(WEIGHTS_IN_PIECE))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            size = 2 * math.prod(shape)
            values = piece if len(shape) == 2 else to_bfloat16(1) * shape[0]
            file.writelines(values[: size - done] for done in range(0, size, len(values)))
    return end // 2


def measure(command: list[str], folder: Path, steps: int) -> Figures:
    """Of several steps the first is not timed, as it meets fresh pages."""
    metrics = folder / "metrics"
    metrics.unlink(missing_ok=True)
    launched = time.time()
    run([*command, f"--data={folder / 'data'}", f"--steps={steps}", f"--metrics={metrics}"], {})
    *lines, last = [json.loads(line) for line in metrics.read_text().splitlines()]
    return {
        "step_s": min(line["step_ms"] for line in lines[1:] or lines) / 1000,
        "start_s": lines[0]["time"] - lines[0]["step_ms"] / 1000 - launched,
        "peak_mib": last["peak_rss_mib"],
    }


def estimate_mib(command: list[str]) -> float:
    row = run([*command, "--dry-run"], {}).splitlines()[-1]
    number, unit = re.findall(r"([\d.]+) (\w*B)", row)[-2]
    return float(number) * MIB[unit]


def compare_dtypes(hptrain: str, name: str, length: int, round_count: int) -> None:
    """A shape that is only quantized takes one step, for its memory."""
    is_timed = name not in ONLY_QUANTIZED
    rounds: dict[str, list[Figures]] = {dtype: [] for dtype in (DTYPES if is_timed else ["q4"])}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        folder = Path(temporary)
        weights = write_model(folder, SHAPES[name])
        (folder / "data").write_bytes(b"x" + random.Random(0).randbytes(1 << 16))
        command = [hptrain, f"--model={folder}", f"--seq-len={length}", *FLAGS]
        for _ in range(round_count if is_timed else 1):
            for dtype, figures in rounds.items():
                steps = 2 if is_timed else 1
                figures.append(measure([*command, f"--base-dtype={dtype}"], folder, steps))
        for dtype, figures in rounds.items():
            step, peak = median_of(figures, "step_s"), median_of(figures, "peak_mib")
            slower = f"{step / median_of(rounds['f32'], 'step_s') - 1:+.0%}" if is_timed else ""
            error = estimate_mib([*command, f"--base-dtype={dtype}"]) / peak - 1
            print(
                f"| {name}, {weights / 1e9:.2f}B | `{dtype}` | {peak / 1024:.2f} GiB "
                f"| {error:+.1%} | {step:.2f} s | {slower} "
                f"| {median_of(figures, 'start_s'):.1f} s |",
                flush=True,
            )


def compare_losses(hptrain: str, model: str, data: Path, samples: int) -> None:
    command = [hptrain, "eval", f"--model={model}", f"--data={data}", "--json"]
    command += [f"--val-samples={samples}"]
    losses = {
        dtype: json.loads(run([*command, f"--base-dtype={dtype}"], {}))["loss"] for dtype in DTYPES
    }
    print(f"\n| `--base-dtype` | Loss of {model} | Change |\n|---|---|---|")
    for dtype, loss in losses.items():
        print(f"| `{dtype}` | {loss:.4f} | {loss - losses['f32']:+.4f} |")


def main() -> None:
    parser = argument_parser(__doc__, needs_python=False)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=["1b", "4b"])
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "docs/architecture.md")
    parser.add_argument("--samples", type=int, default=16, help="for the loss; 0 for no loss")
    given = parser.parse_args()
    hptrain = str(given.build / "bin/hptrain")
    print("| Shape | `--base-dtype` | Peak RSS | `--dry-run` is off by | Step | Time | Start |")
    print("|---|---|---|---|---|---|---|")
    for name in given.shapes:
        compare_dtypes(hptrain, name, given.seq_len, given.rounds)
    if given.samples > 0:
        compare_losses(hptrain, given.model, given.data, given.samples)


if __name__ == "__main__":
    main()
