#!/usr/bin/env python3
"""Checks real models from the hub against `transformers`, `tokenizers` and PEFT.

    PYTHON_WITH_TRANSFORMERS tests/parity/real_models.py [--build DIR] [MODEL...]

It compares token ids, and requires the error of our logits against float64 to be within twice
PyTorch's. It fine-tunes on two workers in full and with LoRA, and has those libraries load the
results. A model is a hub name or a folder. It needs Debian's fortunes.
"""

import argparse
import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from mixed_text import mixed_text
from peft import PeftModel
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROSE = Path("/usr/share/games/fortunes/wisdom")
LENGTH, HELD_OUT, STEPS = 64, 16, 12
FLOAT32, INT64 = 1, 6  # of hp_dtype
FAILURES: list[str] = []


def run(build: Path, program: str, *arguments: object) -> str:
    command = [str(build / "bin" / program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def expect(holds: bool, claim: str) -> None:
    print(f"  {'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        FAILURES.append(claim)


def load(folder: Path) -> PreTrainedModel:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"]:
        raise SystemExit(f"{folder} lacks {report['missing_keys']}")
    return model.eval()


def our_logits(build: Path, folder: Path, tokens: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    library = ctypes.CDLL(str(build / "lib/libhpclient.so"))
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    library.hp_tensor_from.restype = library.hp_call.restype = pointer
    library.hp_error.restype = ctypes.c_char_p
    context, model, logits = pointer(), pointer(), torch.empty_like(like)
    library.hp_ctx_create(None, ctypes.byref(context))
    library.hp_model_create(context, bytes(folder), None, ctypes.byref(model))
    library.hp_module_set_training(model, False)
    shape = (number * 2)(*tokens.shape)
    given = library.hp_tensor_from(context, pointer(tokens.data_ptr()), INT64, shape, number(2))
    result = pointer(library.hp_call(context, model, None, pointer(given)))
    room = pointer(logits.data_ptr())
    if library.hp_tensor_read(context, result, room, FLOAT32, number(logits.numel())) != 0:
        raise SystemExit(library.hp_error(context).decode())
    library.hp_ctx_destroy(context)
    return logits


def check_tokens_and_logits(build: Path, folder: Path, work: Path) -> None:
    text = mixed_text(1 << 20)
    (work / "mixed.txt").write_bytes(text.encode())
    printed = run(build, "hptrain", "tokenize", "--model", folder, "--data", work / "mixed.txt")
    ours = [int(line) for line in printed.split()]
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    expect(ours == theirs, f"the same {len(theirs)} ids for a megabyte of mixed text")
    tokens = torch.tensor(theirs[:512]).reshape(2, -1)
    model = load(folder)
    single = model(tokens).logits
    exact = model.double()(tokens).logits
    our_error, their_error = (
        (logits - exact).abs().max().item()
        for logits in (our_logits(build, folder, tokens, single), single)
    )
    expect(
        our_error <= 2 * their_error,
        f"against float64, the logits of 512 tokens are off by at most {our_error:.1e}, "
        f"and PyTorch's by {their_error:.1e}",
    )


def held_out_loss(model: PreTrainedModel, folder: Path) -> float:
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROSE.read_text()).ids
    starts = range(0, len(tokens) - 1, LENGTH)[-HELD_OUT:]
    samples = [torch.tensor(tokens[at : at + LENGTH + 1]) for at in starts]  # the last may be short
    logits = torch.cat([model(sample[None, :-1]).logits[0] for sample in samples])
    return float(F.cross_entropy(logits.double(), torch.cat([sample[1:] for sample in samples])))


def check_fine_tune(build: Path, folder: Path, out: Path, *flags: str) -> None:
    metrics = out.with_suffix(".jsonl")
    run(
        build,
        *("hpctl", "run", "-n2", "--", build / "bin/hptrain", "--model", folder, "--data", PROSE),
        *(f"--seq-len={LENGTH}", f"--val-samples={HELD_OUT}", f"--steps={STEPS}"),
        *("--global-batch=8", "--no-shuffle", "--out", out, "--metrics", metrics, *flags),
    )
    lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    before, after = lines[0]["val_loss"], lines[-1]["val_loss"]
    expect(
        after < before, f"{out.name}: the validation loss falls from {before:.4f} to {after:.4f}"
    )
    loaded = {"transformers": load(out)}
    if flags:
        loaded["PEFT"] = PeftModel.from_pretrained(load(folder), out / "adapter")
    for name, model in loaded.items():
        theirs = held_out_loss(model, out)
        expect(abs(theirs - after) < 1e-4, f"{name} measures {theirs:.6f}, and we {after:.6f}")
    sizes = [len(AutoTokenizer.from_pretrained(place)) for place in (out, folder)]
    expect(sizes[0] == sizes[1], "its tokenizer loads")


def fetch(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    patterns = ["*.json", "model*.safetensors", "merges.txt"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build/release")
    parser.add_argument("models", nargs="*", default=MODELS)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in args.models:
        print(name)
        folder = fetch(name)
        with tempfile.TemporaryDirectory() as work:
            check_tokens_and_logits(args.build, folder, Path(work))
            check_fine_tune(args.build, folder, Path(work, "full"))
            check_fine_tune(args.build, folder, Path(work, "lora"), "--lora=8")
    if FAILURES:
        raise SystemExit("FAILED: " + "; ".join(FAILURES))


if __name__ == "__main__":
    main()
