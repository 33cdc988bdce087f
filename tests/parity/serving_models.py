"""Tiny models for the tests of chat and GGUF. Their rows are long enough to quantize, and their
weights are made on the spot, so that none are committed."""

import json
import shutil
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

TOKENIZERS = Path(__file__).parent / "goldens/folders"
VOCABULARY, POSITIONS, WIDTH, INNER, LAYERS, HEADS, KV_HEADS = 400, 256, 32, 40, 2, 4, 2

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": POSITIONS,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
    "bos_token_id": 3,
    "eos_token_id": 0,
}
GPT2 = {
    "model_type": "gpt2",
    "vocab_size": VOCABULARY,
    "n_positions": POSITIONS,
    "n_embd": WIDTH,
    "n_inner": INNER,
    "n_layer": LAYERS,
    "n_head": HEADS,
    "tie_word_embeddings": True,
    "bos_token_id": 3,
    "eos_token_id": 0,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR_SCALING = {"rope_type": "linear", "factor": 4.0}
BIASED = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}

# Each model's tokenizer and config.json.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama3": ("llama3", LLAMA | {"rope_scaling": LLAMA3_SCALING}),
    "llama-biased": ("smollm", LLAMA | BIASED | {"rope_scaling": LINEAR_SCALING, "head_dim": 16}),
    "qwen2": ("qwen2", LLAMA | {"model_type": "qwen2"}),
    "qwen2-wide": ("qwen2", LLAMA | {"model_type": "qwen2", "head_dim": 16}),
    "gpt2": ("gpt2", GPT2),
    "gpt2-scaled": (
        "gpt2",
        GPT2 | {"tie_word_embeddings": False, "scale_attn_by_inverse_layer_idx": True},
    ),
}

Shapes = dict[str, list[int]]


def list_gpt2_shapes() -> Shapes:
    shapes = {"wte.weight": [VOCABULARY, WIDTH], "wpe.weight": [POSITIONS, WIDTH]}
    block = {"ln_1": [WIDTH], "ln_2": [WIDTH], "attn.c_attn": [WIDTH, 3 * WIDTH]}
    block |= {"attn.c_proj": [WIDTH, WIDTH], "mlp.c_fc": [WIDTH, INNER]}
    block |= {"mlp.c_proj": [INNER, WIDTH]}
    modules = {f"h.{i}.{name}": shape for i in range(LAYERS) for name, shape in block.items()}
    for name, shape in (modules | {"ln_f": [WIDTH]}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {f"transformer.{name}": shape for name, shape in shapes.items()}


def list_llama_shapes(config: dict[str, Any]) -> Shapes:
    head = config.get("head_dim", WIDTH // HEADS)
    block = {"input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH]}
    for letter, heads in [("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)]:
        block[f"self_attn.{letter}_proj"] = [heads * head, WIDTH]
    block |= {"self_attn.o_proj": [WIDTH, HEADS * head], "mlp.down_proj": [WIDTH, INNER]}
    block |= {"mlp.gate_proj": [INNER, WIDTH], "mlp.up_proj": [INNER, WIDTH]}
    biased: tuple[str, ...] = ("_proj",) if config.get("attention_bias") else ()
    if config["model_type"] == "qwen2":
        biased = ("q_proj", "k_proj", "v_proj")
    shapes = {"model.embed_tokens.weight": [VOCABULARY, WIDTH], "model.norm.weight": [WIDTH]}
    for i in range(LAYERS):
        for name, shape in block.items():
            shapes[f"model.layers.{i}.{name}.weight"] = shape
            if name.endswith(biased):
                shapes[f"model.layers.{i}.{name}.bias"] = shape[:1]
    return shapes


def draw_weights(config: dict[str, Any]) -> dict[str, Any]:
    """Large enough that attention is sharp, so that a wrong position changes the answer."""
    shapes = list_gpt2_shapes() if config["model_type"] == "gpt2" else list_llama_shapes(config)
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = [VOCABULARY, WIDTH]
    weights = {}
    for name, shape in shapes.items():
        uniform = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
        is_norm = len(shape) == 1 and name.endswith("weight")
        weights[name] = (uniform - 0.5 + is_norm).astype(np.float32)
    return weights


def write_weights(path: Path, weights: dict[str, Any]) -> None:
    header, data = {}, b""
    for name, values in weights.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_model(folder: Path, name: str) -> Path:
    """Only llama3's tokenizer has a begin token. <|im_end|> is a stop through the template
    alone."""
    family, config = MODELS[name]
    folder.mkdir(parents=True)
    shutil.copy(TOKENIZERS / family / "tokenizer.json", folder)
    settings: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|endoftext|>",
        "bos_token": "<|begin|>",
        "chat_template": TEMPLATE.removeprefix("" if family == "llama3" else "{{ bos_token }}"),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps(config))
    write_weights(folder / "model.safetensors", draw_weights(config))
    return folder
