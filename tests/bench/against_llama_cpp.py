#!/usr/bin/env python3
"""Times hptrain chat's tokens in turn with llama.cpp's, on a float32 GGUF of the same model.

    tests/bench/against_llama_cpp.py --llama-cpp FOLDER_OF_ITS_PROGRAMS [--model MODEL]

Neither side counts loading or the prompt. Only ours draws and prints its tokens. Run it with
nothing else running. It exits with 1 if hptrain misses its target.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from training import argument_parser, run

LEAST_SPEED = 0.8
QUESTION = b"Write a long story, in many chapters, about a lighthouse keeper and a storm.\n"
PROMPT_TOKENS = 48  # about what a template makes of it


def measure_hptrain(hptrain: Path, model: str, tokens: int, threads: int) -> float:
    """Tokens a second, from the answer's first byte to its last."""
    command = [str(hptrain), "chat", f"--model={model}", f"--max-tokens={tokens + 1}"]
    command.append("--base-dtype=f32")  # as in the GGUF; by default it would read half the bytes
    with subprocess.Popen(
        command,
        env=os.environ | {"HP_THREADS": str(threads)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as chat:
        assert chat.stdin
        assert chat.stdout
        assert chat.stderr
        chat.stdin.write(QUESTION)
        chat.stdin.close()
        times = []
        while chat.stdout.read(4096):
            times.append(time.perf_counter())
        messages = chat.stderr.read().decode()
    if chat.returncode != 0 or "cut at --max-tokens" not in messages:
        raise SystemExit(f"{' '.join(command)} failed or ended early:\n{messages}")
    return tokens / (times[-1] - times[0])


def measure_llama_cpp(programs: Path, gguf: Path, tokens: int, threads: int) -> float:
    lengths = ["-p", "0", "-d", str(PROMPT_TOKENS), "-n", str(tokens)]
    command = [
        f"{programs}/llama-bench",
        "-m",
        str(gguf),
        "-t",
        str(threads),
        "-ngl",
        "0",
        "-r",
        "1",
    ]
    [result] = json.loads(run([*command, *lengths, "-o", "json"], {}))
    if "F32" not in result["model_type"]:
        raise SystemExit(f"{gguf} is not float32, but {result['model_type']}")
    return float(result["avg_ts"])


def main() -> None:
    parser = argument_parser(__doc__, needs_python=False)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    hptrain = args.build / "bin/hptrain"
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        half, gguf = Path(folder, "f16.gguf"), Path(folder, "f32.gguf")
        run([str(hptrain), "export", f"--model={args.model}", f"--gguf={half}"], {})
        run([f"{args.llama_cpp}/llama-quantize", str(half), str(gguf), "F32"], {})
        for _ in range(args.rounds):
            ours.append(measure_hptrain(hptrain, args.model, args.tokens, args.threads))
            theirs.append(measure_llama_cpp(args.llama_cpp, gguf, args.tokens, args.threads))
    own, other = statistics.median(ours), statistics.median(theirs)
    print("| Threads | hptrain chat | llama.cpp | Speed |\n|---|---|---|---|")
    print(f"| {args.threads} | {own:.1f} tokens/s | {other:.1f} tokens/s | {own / other:.2f}× |")
    sys.exit(own / other < LEAST_SPEED)


if __name__ == "__main__":
    main()
