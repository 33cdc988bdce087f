#!/usr/bin/env python3
"""Times an epoch of LoRA on made-up conversations, in turn with TRL in each of its faster ways.

    tests/bench/against_trl.py --python PYTHON_WITH_TRL [--model MODEL]

Run it with nothing else running. It takes about four minutes on two cores, and exits with 1 if
hptrain misses one of its targets.
"""

import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from training import HERE, Figures, argument_parser, run

# A micro-batch and a sampler. TRL's loss is always the chunked one. Larger micro-batches have more
# padding, and are slower.
TRL_WAYS = [(1, "random"), (2, "group_by_length"), (4, "group_by_length")]
LEAST_SPEED, MOST_MEMORY, MOST_GROWTH = 2.5, 0.7, 1.1

PRODUCTS = ["router", "kettle", "lamp", "printer", "bicycle", "camera", "monitor", "heater",
            "keyboard", "speaker"]  # fmt: skip
TROUBLES = [
    "does not turn on",
    "arrived with a crack",
    "was charged twice",
    "has not been delivered",
    "makes a loud noise",
    "stops after ten minutes",
]
DETAILS = [
    "I have already tried another socket.",
    "The box was wet when it came.",
    "It was a gift, so I have no receipt.",
    "I wrote last week and heard nothing.",
    "I need it working before the weekend.",
    "The manual says nothing about this.",
    "My neighbour has the same model, and it is fine.",
]
ADVICE = [
    "Unplug it for a minute and try again.",
    "Send us a photo of the label.",
    "We will refund the second payment.",
    "A courier can collect it tomorrow.",
    "Keep the packaging until we have replied.",
    "The warranty covers this for twelve months.",
    "A replacement usually takes three days.",
]


def sentences(rng: random.Random, pool: list[str]) -> str:
    """Their number is log-normal, so the conversations have the uneven lengths of real ones."""
    return " ".join(rng.choices(pool, k=min(24, max(1, round(rng.lognormvariate(0.8, 0.9))))))


def conversation(rng: random.Random) -> list[dict[str, str]]:
    order = rng.randrange(1000, 10000)
    complaint = f"My {rng.choice(PRODUCTS)} from order {order} {rng.choice(TROUBLES)}."
    return [
        {"role": "system", "content": "You answer for a small shop."},
        {"role": "user", "content": f"{complaint} {sentences(rng, DETAILS)}"},
        {"role": "assistant", "content": f"Sorry about order {order}. {sentences(rng, ADVICE)}"},
    ]


def write_chats(folder: Path, count: int) -> Path:
    rng = random.Random(0)
    path = folder / f"chats-{count}.jsonl"
    lines = (json.dumps({"messages": conversation(rng)}) + "\n" for _ in range(count))
    path.write_text("".join(lines))
    return path


def measure_hptrain(build: Path, model: str, data: Path, length: str) -> Figures:
    """With default batches. The peak memory includes saving the checkpoint and the model."""
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics")
        flags = [f"--model={model}", f"--data={data}", "--lora=8"]
        places = [f"--out={folder}/out", f"--metrics={metrics}"]
        run([str(build / "bin/hptrain"), *flags, length, "--val-samples=0", *places], {})
        *steps, last = map(json.loads, metrics.read_text().splitlines())
    seconds = sum(step["step_ms"] for step in steps) / 1000
    return {"seconds": seconds, "peak_rss_mib": last["peak_rss_mib"]}


def measure_trl(python: str, model: str, data: Path, micro_batch: int, sampler: str) -> Figures:
    output = run(
        [python, str(HERE / "trl_train.py"), model, str(data), str(micro_batch), sampler], {}
    )
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


def print_row(name: str, figures: Figures) -> None:
    print(
        f"| {name} | {figures['seconds']:.1f} s | {figures['peak_rss_mib']:,.0f} MiB |", flush=True
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(rounds=1)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--records", type=int, default=48)
    parser.add_argument("--steps", type=int, default=5, help="to take on ten times the records")
    args = parser.parse_args()
    ours: list[Figures] = []
    theirs: list[Figures] = []
    print("| | Training time | Peak RSS |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        data = write_chats(Path(folder), args.records)
        for micro_batch, sampler in TRL_WAYS * args.rounds:
            theirs.append(measure_trl(args.python, args.model, data, micro_batch, sampler))
            print_row(f"TRL, micro-batch {micro_batch}, `{sampler}`", theirs[-1])
            ours.append(measure_hptrain(args.build, args.model, data, "--epochs=1"))
        own = {key: statistics.median(each[key] for each in ours) for key in ours[0]}
        print_row(f"hptrain, the median of {len(ours)}", own)
        data = write_chats(Path(folder), 10 * args.records)
        large = measure_hptrain(args.build, args.model, data, f"--steps={args.steps}")
        print_row(f"hptrain, {args.steps} steps on ten times the records", large)
    speed = min(each["seconds"] for each in theirs) / own["seconds"]
    memory = own["peak_rss_mib"] / min(each["peak_rss_mib"] for each in theirs)
    growth = large["peak_rss_mib"] / own["peak_rss_mib"]
    print(f"\n{speed:.2f} times TRL's best speed (at least {LEAST_SPEED})")
    print(f"{memory:.2f} of TRL's least memory (at most {MOST_MEMORY})")
    print(f"{growth:.2f} times the memory on ten times the records (at most {MOST_GROWTH})")
    sys.exit(speed < LEAST_SPEED or memory > MOST_MEMORY or growth > MOST_GROWTH)


if __name__ == "__main__":
    main()
