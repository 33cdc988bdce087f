#!/usr/bin/env python3
"""Compares training on one GPU with PyTorch: GPT-2 124M, on sequences of 1,024 tokens.

    tests/bench/gpu.py [--python PYTHON] [--device DEVICE] [--micro-batch N]

Both sides take whole steps, with AdamW and clipping. PyTorch's float32 is without TF32, and its
bfloat16 is autocast; it has fused attention and a fused optimizer throughout.
"""

import json

from training import HERE, WARMUP_STEPS, argument_parser, measure_hptrain, run, workload_flags

MICRO_BATCHES = 4  # in a step
STEPS = 5

EXACT, FAST = "hptrain, exact, float32", "hptrain, fast, bfloat16"
FLOAT32, BFLOAT16 = "PyTorch, float32", "PyTorch, bfloat16"
OURS = {
    EXACT: [],
    "hptrain, exact, bfloat16": ["--precision=bf16"],
    FAST: ["--precision=bf16", "--math=fast"],
}
# The compiler comes last, as it may take minutes.
THEIRS = {FLOAT32: [], BFLOAT16: ["--bf16"], "torch.compile, bfloat16": ["--bf16", "--compile"]}
# Ours, theirs, and the share of their speed that we aim at.
AIMS = [(EXACT, FLOAT32, 0.7), (FAST, BFLOAT16, 1.0)]


def main() -> None:
    parser = argument_parser(__doc__, needs_python=False)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--micro-batch", type=int, default=16, help="lower it on a small GPU")
    parser.add_argument("--quick", action="store_true", help="a tiny model, to try this script")
    args = parser.parse_args()
    workload, length, micro_batch = (
        ("tiny", 16, 1) if args.quick else ("base", 1024, args.micro_batch)
    )
    sequences = MICRO_BATCHES * micro_batch
    sizes = [f"--seq-len={length}", f"--micro-batch={micro_batch}", f"--global-batch={sequences}"]
    speeds: dict[str, float] = {}

    def report(way: str, step_ms: float) -> None:
        speeds[way] = sequences * length / step_ms * 1e3
        aims = [
            f"{ours}: {speeds[ours] / speeds[way]:.2f}× this; the aim is {share}×"
            for ours, theirs, share in AIMS
            if theirs == way
        ]
        print(f"| {way} | {step_ms:,.1f} | {speeds[way]:,.0f} | {''.join(aims)} |", flush=True)

    print(
        f"| {sequences} × {length:,} tokens | A step in ms | Tokens a second | |\n|---|---|---|---|"
    )
    for way, flags in OURS.items():
        ours = [*sizes, f"--steps={WARMUP_STEPS + STEPS}", f"--device={args.device}", *flags]
        figures = measure_hptrain(args.build, workload, *ours, workers=1, threads=4)
        report(way, figures["step_ms"])

    device = args.device if args.device.startswith("cuda") else "cpu"
    script = [str(HERE / "torch_train.py"), *workload_flags(workload, 0), *sizes]
    for way, flags in THEIRS.items() if args.python else []:
        if not (args.quick and "--compile" in flags):
            output = run(
                [args.python, *script, f"--steps={STEPS}", f"--device={device}", *flags], {}
            )
            report(way, json.loads(output.splitlines()[-1])["step_ms"])


if __name__ == "__main__":
    main()
