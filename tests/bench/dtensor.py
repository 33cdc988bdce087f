#!/usr/bin/env python3
"""Times small sharded ops and large redistributions on two workers, in turn with PyTorch.

    tests/bench/dtensor.py --python PYTHON_WITH_TORCH [--rounds N]

Run it with nothing else running. Only the ratios mean anything.
"""

import statistics

from training import HERE, TUNED_MALLOC, argument_parser, run, torchrun

CASES = [
    "`add`, local",
    "`add`, sharded",
    "`matmul`, local",
    "`matmul`, sharded",
    "64 MiB, Shard(0) to Replicate",
    "64 MiB, Shard(0) to Shard(1)",
    "64 MiB, Partial to Shard(0)",
]


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    commands = [
        [
            str(args.build / "bin/hpctl"),
            "run",
            "-n2",
            "--",
            str(args.build / "tests/bench/dtensor"),
        ],
        [*torchrun(args.python), str(HERE / "torch_dtensor.py")],
    ]
    times: list[list[list[float]]] = [[[] for _ in commands] for _ in CASES]
    for _ in range(args.rounds):
        for side, command in enumerate(commands):
            lines = run(command, TUNED_MALLOC | {"GLOO_SOCKET_IFNAME": "lo"}).splitlines()
            for case, line in zip(times, lines, strict=True):
                case[side].append(float(line.split()[-1]))
    print("| Microseconds | libhpclient | PyTorch | Speed |\n|---|---|---|---|")
    for name, case in zip(CASES, times, strict=True):
        ours, theirs = map(statistics.median, case)
        cells = (f"{us:,.{2 if us < 100 else 0}f}" for us in (ours, theirs))
        print(f"| {name} | {' | '.join(cells)} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    main()
