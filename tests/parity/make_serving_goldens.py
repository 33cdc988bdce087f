#!/usr/bin/env python3
"""Writes goldens/serving.json for the models of serving_models.py: the tensors that the `gguf`
package names and quantizes, and the answers of `transformers`.

    PYTHON_WITH_TRANSFORMERS tests/parity/make_serving_goldens.py

llama_cpp.py checks that llama.cpp computes the same model from such tensors.
"""

import json
import tempfile
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from golden_file import GOLDENS
from serving_models import LAYERS, MODELS, write_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TopPLogitsWarper

TYPES = gguf.GGMLQuantizationType
EXPORTS = {
    "llama3": "q4_0",
    "llama-biased": "q4_0",
    "qwen2": "q8_0",
    "qwen2-wide": "f16",
    "gpt2": "q8_0",
    "gpt2-scaled": "f16",
}
ARCHITECTURES = {"qwen2": "qwen2", "gpt2": "gpt2", "gpt2-scaled": "gpt2"}  # or else llama
SYSTEM, TURNS, MOST_TOKENS = "Be brief.", ["Hello there", "Où est 東京?", "And then"], 12
END_OF_TURN, TOKENS_WITH_TEXT = 2, 397
PROMPT, TOP_P = "The", 0.15


def interleave(values: Any, heads: int) -> Any:
    """Puts the two halves of each head's outputs side by side."""
    order = np.arange(len(values)).reshape(heads, 2, -1).transpose(0, 2, 1).ravel()
    return values[order]


def arrange(name: str, values: Any, architecture: str, config: Any) -> Any:
    if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
        heads = config.num_attention_heads if "q_proj" in name else config.num_key_value_heads
        return interleave(values, heads)
    if architecture == "gpt2" and ".h." in name:
        values = values.T.copy()
        if "c_attn" in name and config.scale_attn_by_inverse_layer_idx:
            values[: config.n_embd] /= int(name.split(".")[2]) + 1
    return values


def choose_type(name: str, values: Any, asked: str, head: str) -> Any:
    if values.ndim == 1 or name == "position_embd.weight":
        return TYPES.F32
    if values.shape[1] % 32 != 0:
        return TYPES.F16
    return TYPES.Q8_0 if asked == "q4_0" and name == head else TYPES[asked.upper()]


def list_tensors(model: Any, architecture: str, asked: str) -> dict[str, str]:
    """Each tensor's type, shape and CRC-32."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], LAYERS)
    head = "token_embd.weight" if model.config.tie_word_embeddings else "output.weight"
    tensors = {}
    for own, parameter in model.named_parameters():
        name = names.get_name(own, try_suffixes=(".weight", ".bias"))
        values = arrange(own, parameter.detach().numpy(), architecture, model.config)
        kind = choose_type(name, values, asked, head)
        checksum = zlib.crc32(gguf.quantize(values, kind).tobytes())
        tensors[name] = f"{kind.name} {list(values.shape)} {checksum:08x}"
    return tensors


def chat(model: Any, tokenizer: Any) -> list[dict[str, Any]]:
    messages, answers = [{"role": "system", "content": SYSTEM}], []
    for turn in TURNS:
        messages.append({"role": "user", "content": turn})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        count = prompt["input_ids"].shape[1]
        ids = model.generate(
            **prompt,
            do_sample=False,
            max_new_tokens=MOST_TOKENS,
            eos_token_id=[0, END_OF_TURN],
            suppress_tokens=list(range(TOKENS_WITH_TEXT, model.config.vocab_size)),
        )[0, count:].tolist()
        text = tokenizer.decode(ids[:-1] if ids[-1] in (0, END_OF_TURN) else ids)
        messages.append({"role": "assistant", "content": text})
        answers.append({"content": text, "ids": ids, "prompt_tokens": count})
    return answers


def find_nucleus(model: Any, tokenizer: Any) -> list[int]:
    """The tokens that may begin an answer to PROMPT at TOP_P and a temperature of 1."""
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": PROMPT}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    logits = model(**prompt).logits[:, -1, :TOKENS_WITH_TEXT]
    return [int(i) for i in TopPLogitsWarper(TOP_P)(None, logits)[0].isfinite().nonzero()]


def describe(folder: Path, name: str) -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    architecture = ARCHITECTURES.get(name, "llama")
    described: dict[str, Any] = {"architecture": architecture, "quantize": EXPORTS[name]}
    described["tensors"] = list_tensors(model, architecture, EXPORTS[name])
    if name == "llama3":
        scaled = model.model.rotary_emb.inv_freq.double()
        plain = MODELS[name][1]["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
        described["rope_factors"] = (plain / scaled).tolist()
        described["nucleus"] = {"prompt": PROMPT, "top_p": TOP_P}
        described["nucleus"]["ids"] = find_nucleus(model, tokenizer)
    if name in ("llama3", "qwen2", "gpt2"):
        described["chat"] = {"system": SYSTEM, "turns": TURNS, "answers": chat(model, tokenizer)}
    return described


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        goldens = {name: describe(write_model(Path(scratch, name), name), name) for name in MODELS}
    lines = [f"{json.dumps(name)}: {json.dumps(golden)}" for name, golden in goldens.items()]
    (GOLDENS / "serving.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
