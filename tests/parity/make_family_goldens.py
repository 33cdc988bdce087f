#!/usr/bin/env python3
"""Writes goldens/families.json for the models of family_models.py: config.json and the weights'
shapes as `transformers` saves them, its losses over ten AdamW steps and its greedy answers, and
some tensors as the `gguf` package names them.

    PYTHON_WITH_TRANSFORMERS tests/parity/make_family_goldens.py

families.py checks that llama.cpp computes the same model from such tensors.
"""

import json
import re
import tempfile
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import torch.nn.functional as F
from family_models import (
    BATCH,
    LENGTH,
    MODELS,
    MOST_TOKENS,
    RATE,
    STEPS,
    TURNS,
    Config,
    draw_weights,
    write_folder,
)
from golden_file import GOLDENS
from make_serving_goldens import END_OF_TURN, TOKENS_WITH_TEXT, interleave
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TOKENS = torch.tensor(json.loads((GOLDENS / "folders/smollm.json").read_text())["tokens"])
SAMPLES = TOKENS.unfold(0, LENGTH + 1, LENGTH)
ARCHITECTURES = {name: name for name in "qwen3 gemma2 gemma3 phi3 smollm3 olmo2 granite".split()}
ARCHITECTURES |= {"mistral": "llama", "gemma3-multimodal": "gemma3"}


def load(folder: Path) -> Any:
    """Only the eager attention caps its scores."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def write_model(folder: Path, config: Config) -> tuple[Config, dict[str, list[int]]]:
    """Gives config.json as `transformers` writes it again, and the shapes of the weights."""
    write_folder(folder, config)
    saved = folder.with_name(f"{folder.name}-saved")
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(saved)
    with safe_open(saved / "model.safetensors", "np") as file:
        names = file.keys()
        shapes = {
            re.sub(r"(?<=model\.layers\.)\d+", "{}", name): file.get_slice(name).get_shape()
            for name in names
        }
    draw_weights(folder, shapes)
    return json.loads((saved / "config.json").read_text()), shapes


def train(model: Any) -> list[float]:
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, betas=(0.9, 0.95), weight_decay=0)
    losses = []
    for batch in SAMPLES[: STEPS * BATCH].split(BATCH):
        loss = F.cross_entropy(model(batch[:, :-1]).logits.mT, batch[:, 1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(round(loss.item(), 6))
    return losses


def continue_greedily(model: Any, prompt: list[int], stops: tuple[int, ...]) -> list[int]:
    """Without a cache, so that each token is what the model makes of the whole text."""
    ids: list[int] = []
    while len(ids) < MOST_TOKENS and not (ids and ids[-1] in stops):
        logits = model(torch.tensor([prompt + ids]), use_cache=False).logits.detach()
        ids.append(int(logits[0, -1, :TOKENS_WITH_TEXT].argmax()))
    return ids


def chat(model: Any, folder: Path) -> list[list[int]]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    messages, answers = [], []
    for turn in TURNS:
        messages.append({"role": "user", "content": turn})
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        ids = continue_greedily(model, tokenizer(text)["input_ids"], (0, END_OF_TURN))
        said = tokenizer.decode(ids[:-1] if ids[-1] in (0, END_OF_TURN) else ids)
        messages.append({"role": "assistant", "content": said})
        answers.append(ids)
    return answers


def arrange(name: str, values: Any, architecture: str, config: Any) -> Any:
    """llama.cpp scales Gemma's scores by the head's size, for which the queries make up."""
    if architecture in ("llama", "smollm3", "granite") and re.search("[qk]_proj", name):
        heads = config.num_attention_heads if "q_proj" in name else config.num_key_value_heads
        return interleave(values, heads)
    if architecture.startswith("gemma"):
        values = values + ("norm" in name)
        if ("q_proj" if architecture == "gemma2" else "q_norm") in name:
            return values * np.float32((config.head_dim / config.query_pre_attn_scalar) ** 0.5)
    return values


def list_tensors(model: Any, architecture: str) -> dict[str, str]:
    """The CRC-32 of each tensor of an f16 file, but for the blocks after the first."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 1)
    tensors = {}
    for own, parameter in model.named_parameters(remove_duplicate=architecture != "olmo2"):
        name = names.get_name(own.replace("language_model.", ""), (".weight", ".bias"))
        if name:
            config = model.config.get_text_config()
            values = arrange(own, parameter.detach().numpy(), architecture, config)
            stored = values.astype(np.float16 if values.ndim == 2 else np.float32)
            tensors[name] = f"{zlib.crc32(stored.tobytes()):08x}"
    return tensors


def describe(folder: Path, name: str) -> dict[str, Any]:
    config, shapes = write_model(folder, MODELS[name])
    model = load(folder)
    described = {"config": config, "shapes": shapes, "answers": chat(model, folder)}
    if architecture := ARCHITECTURES.get(name):
        described |= {"architecture": architecture, "tensors": list_tensors(model, architecture)}
    return described | {"losses": train(model)}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        goldens = {name: describe(Path(scratch, name), name) for name in MODELS}
    lines = [f"{json.dumps(name)}: {json.dumps(golden)}" for name, golden in goldens.items()]
    (GOLDENS / "families.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
