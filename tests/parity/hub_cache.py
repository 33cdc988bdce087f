#!/usr/bin/env python3
"""Checks that hptrain and huggingface_hub each use what the other has downloaded from the real hub.

    tests/parity/hub_cache.py build/release/bin/hptrain [OWNER/NAME]

It needs transformers, and downloads the model twice into a temporary folder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROMPT = "The capital of France is"
TOKENS = 6
GENERATE = f"""
import sys, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
inputs = tokenizer({PROMPT!r}, return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens={TOKENS}, do_sample=False)[0]))
"""


def run(command: list[str], cache: Path, is_offline: bool) -> str:
    variables = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": str(int(is_offline))}
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def list_links(cache: Path) -> dict[Path, Path]:
    return {path.relative_to(cache): path.readlink() for path in cache.glob("*/snapshots/*/*")}


def list_blobs(cache: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in cache.glob("*/blobs/*")}


def main(hptrain: str, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    ours = [hptrain, "sample", "--model", model, "--prompt", PROMPT, "--temperature", "0"]
    ours += ["--max-tokens", str(TOKENS)]
    theirs = [sys.executable, "-c", GENERATE, model]
    with tempfile.TemporaryDirectory() as folder:
        our_cache, their_cache = Path(folder, "ours"), Path(folder, "theirs")
        text = run(ours, our_cache, is_offline=False)
        assert run(theirs, our_cache, is_offline=True) == text
        assert run(theirs, their_cache, is_offline=False) == text
        assert run(ours, their_cache, is_offline=True) == text
        blobs = list_blobs(their_cache)
        assert run(ours, their_cache, is_offline=False) == text
        assert list_blobs(their_cache) == blobs
        assert list_links(our_cache).items() <= list_links(their_cache).items()
        print(f"both caches serve both programs: {text.strip()!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
