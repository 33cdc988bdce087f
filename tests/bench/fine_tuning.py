#!/usr/bin/env python3
"""Times what a checkpoint of `base` costs training, and tokenizing in turn with `tokenizers`.

    tests/bench/fine_tuning.py --python PYTHON_WITH_TOKENIZERS [--rounds N] [MODEL_FOLDER...]

Run it with nothing else running. It needs Debian's fortunes, and 5 GiB in the temporary folder.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from training import argument_parser, run, run_hptrain

FORTUNES = Path("/usr/share/games/fortunes")
INTERVAL = 4

# The faster of the text whole and in lines, without the time to load the tokenizer.
THEIR_TOKENIZING = """
import sys, time, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1])
text = open(sys.argv[2]).read()
times = []
for texts in ([text], text.splitlines(True)):
    start = time.perf_counter()
    tokenizer.encode_batch_fast(texts)
    times.append(time.perf_counter() - start)
print(min(times))
"""


def time_saving(build: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        saving = [f"--out={out}", f"--checkpoint-every={INTERVAL}"]
        count = f"--steps={(rounds + 1) * INTERVAL}"
        *steps, last = run_hptrain(build, "base", *saving, count)
    times = [step["step_ms"] for step in steps]
    plain = statistics.median(times[INTERVAL - 1 :: INTERVAL])
    first = statistics.median(times[INTERVAL::INTERVAL]) - plain
    whole = [sum(times[at : at + INTERVAL]) for at in range(INTERVAL, len(times), INTERVAL)]
    print("| A step | The step that begins a save | All that a save adds | Peak RSS |")
    print("|---|---|---|---|")
    added = statistics.median(whole) - INTERVAL * plain
    print(
        f"| {plain:.0f} ms | {first:+.0f} ms | {added:+.0f} ms | {last['peak_rss_mib']:.0f} MiB |"
    )


def time_tokenizing(build: Path, python: str, model: Path, text: Path, rounds: int) -> None:
    ours, theirs = [], []
    command = [str(build / "bin/hptrain"), "tokenize", f"--model={model}", f"--data={text}"]
    for _ in range(rounds):
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        ours.append(time.perf_counter() - start)
        script = [python, "-c", THEIR_TOKENIZING, str(model / "tokenizer.json"), str(text)]
        theirs.append(float(run(script, {"TOKENIZERS_PARALLELISM": "false"})))
    our_speed, their_speed = (
        text.stat().st_size / 1e6 / statistics.median(times) for times in (ours, theirs)
    )
    print(
        f"| {model.name} | {our_speed:.1f} MB/s | {their_speed:.1f} MB/s "
        f"| {our_speed / their_speed:.1f}× |"
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="folders with a tokenizer.json")
    args = parser.parse_args()
    time_saving(args.build, args.rounds)
    print("\n| Tokenizer | hptrain | `tokenizers` | Speed |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.txt")
        prose = (path.read_text() for path in sorted(FORTUNES.iterdir()) if not path.suffix)
        text.write_text("".join(prose) * 4)
        for model in args.models:
            time_tokenizing(args.build, args.python, model, text, args.rounds)


if __name__ == "__main__":
    main()
