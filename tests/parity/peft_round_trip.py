#!/usr/bin/env python3
"""Has PEFT load the adapters that hptrain writes, and shows a base model learning to end its turn.

    PYTHON_WITH_PEFT tests/parity/peft_round_trip.py [--build DIR] [--steps N] [MODEL...]

Each model is tuned on conversations in ChatML, with and without its template's tokens. A model is a
hub name or a folder, and its tokenizer must have ChatML's tokens.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = ["HuggingFaceTB/SmolLM2-135M"]
TRAINED, ASKED, LONGEST_ANSWER = range(10, 90), range(90, 98), 16


def conversation(number: int) -> list[dict[str, str]]:
    return [
        {"role": "user", "content": f"After {number}?"},
        {"role": "assistant", "content": f"It is {number + 1}."},
    ]


def tune(build: Path, model: str, out: Path, *flags: object) -> None:
    data = out.with_suffix(".jsonl")
    data.write_text("".join(json.dumps({"messages": conversation(n)}) + "\n" for n in TRAINED))
    usual = ["--model", model, "--data", data, "--chat-template", "chatml", "--out", out]
    adapter = ["--lora", 8, "--lora-dropout", 0.05, "--global-batch", 4, "--val-samples", 0]
    command = [build / "bin/hptrain", *usual, *adapter, *flags]
    subprocess.run([str(word) for word in command], check=True)


def count_ended(model: Any, tokenizer: Any) -> int:
    """Of greedy answers to new questions, those that end with the end of turn."""
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    ended = 0
    for number in ASKED:
        prompt = tokenizer.apply_chat_template(
            conversation(number)[:1], add_generation_prompt=True, return_tensors="pt"
        )
        written = model.generate(**prompt, max_new_tokens=LONGEST_ANSWER, do_sample=False)
        ended += int(written[0, -1] == end)
    print(f"  the last answer: {tokenizer.decode(written[0, prompt['input_ids'].shape[1] :])!r}")
    return ended


def check(out: Path) -> int:
    """Compares the adapter in PEFT with the merged model, and gives how many answers end."""
    tokenizer = AutoTokenizer.from_pretrained(out / "adapter")
    adapted = AutoPeftModelForCausalLM.from_pretrained(out / "adapter", dtype=torch.float32)
    merged = AutoModelForCausalLM.from_pretrained(out, dtype=torch.float32)
    tokens = tokenizer.apply_chat_template(conversation(7), return_tensors="pt")
    logits = adapted(**tokens).logits
    error = (logits - merged(**tokens).logits).abs().max() / logits.abs().max()
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    last = tokens["input_ids"][0].tolist()[::-1].index(end)
    chance = logits[0, -2 - last].softmax(-1)[end]
    ended = count_ended(merged, tokenizer)
    print(f"{out.name}: logits differ by {error:.1e} of the largest; the end of turn has a")
    print(f"  probability of {chance:.3f}; {ended} of {len(ASKED)} answers end", flush=True)
    if error > 1e-4:
        raise SystemExit("PEFT's logits are not those of the merged model")
    return ended


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("models", nargs="*", default=MODELS)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as temporary:
            ended = {}
            for tokens in ("auto", "none"):
                out = Path(temporary, tokens)
                flags = ["--steps", arguments.steps, "--lora-tokens", tokens]
                tune(arguments.build, model, out, *flags)
                ended[tokens] = check(out)
        if ended["auto"] < len(ASKED):
            raise SystemExit(f"{model} has not learnt to end its turn")


if __name__ == "__main__":
    main()
