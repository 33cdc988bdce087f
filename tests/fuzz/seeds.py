"""The inputs with which each fuzzer starts. Those that read a tape need none."""

import bz2
import gzip
import json
import lzma
import struct
from collections.abc import Callable
from math import prod
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ROOT / "tests/parity/goldens/folders"
DIVIDER = b"\n=====\n"  # SCRATCH_DIVIDER
TEXT = "It's 2024, café\r\n\n  日本語 <|endoftext|> e\u0301 🙂\t'LL".encode()

Shapes = dict[str, list[int]]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def make_safetensors(shapes: Shapes, dtype: str = "F32", **notes: str) -> bytes:
    header: dict[str, object] = {"__metadata__": notes}
    end = 0
    for name, shape in shapes.items():
        begin, end = end, end + prod(shape) * int(dtype[-2:]) // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    return struct.pack("<Q", len(compact(header))) + compact(header) + bytes(end)


def make_weights() -> list[bytes]:
    shapes = {"wte.weight": [3, 2], "wpe.weight": [2, 2]}
    for norm in ["ln_f", "h.0.ln_1", "h.0.ln_2"]:
        shapes |= {f"{norm}.weight": [2], f"{norm}.bias": [2]}
    layers = {
        "attn.c_attn": [2, 6],
        "attn.c_proj": [2, 2],
        "mlp.c_fc": [2, 8],
        "mlp.c_proj": [8, 2],
    }
    for layer, shape in layers.items():
        shapes |= {f"h.0.{layer}.weight": shape, f"h.0.{layer}.bias": shape[1:]}
    files = {name: f"{'a' if 'h.0' in name else 'b'}.safetensors" for name in shapes}
    parts = [
        make_safetensors({name: shapes[name] for name in shapes if files[name][0] == part}, "BF16")
        for part in "ab"
    ]
    tied = make_safetensors(shapes | {"lm_head.weight": [3, 2]})
    return [tied, DIVIDER.join([b"", compact({"weight_map": files}), *parts])]


def make_checkpoints() -> list[bytes]:
    roles = {"weight": "parameter", "weight/exp_avg": "optimizer", "weight/exp_avg_sq": "optimizer"}
    manifest = {
        "run": 1,
        "step": 2,
        "time": 1.5,
        "tensors": {
            name: {"dtype": "F32", "shape": [2, 2], "role": role} for name, role in roles.items()
        },
        "groups": {"weight": {"steps": 2, "learning_rate": 0.5, "weight_decay": 0.0}},
    }
    shards = [
        make_safetensors(
            {name: [1, 2] for name in roles},
            **{f"tile/{name}": f"[[1,{row},1],[2,0,1]]" for name in roles},
        )
        for row in (0, 1)
    ]
    released = ROOT / "tests/released/0.1.0/qwen2/checkpoints/step-00000003-1/manifest.json"
    phrases = json.loads(released.read_text())["settings"]
    typed = {"training": {"schedule_steps": 9}, "program": {"a": "b"}, "flags": {"betas": [0, 0.5]}}
    versions: list[dict[str, object]] = [
        {"settings": typed},
        {"version": 1, "settings": {"the schedule's horizon": "9"}},
        {"version": 1, "settings": phrases},
    ]
    return [DIVIDER.join([compact(manifest | version), *shards]) for version in versions]


def make_tiny_tokenizer() -> bytes:
    """It has every kind of step and few tokens, so most mutations change a step."""
    space = "\u2581"
    texts = ["<unk>", "<0x0A>", "<0xC3>", "<0xA9>", space, "c", "a", space + "c", space + "ca"]
    flags = {"lstrip": True, "rstrip": True, "normalized": False, "special": True}
    replacing = {"type": "Replace", "pattern": {"Regex": "s+"}, "content": " "}
    splitting = {"type": "Split", "pattern": {"String": "2"}, "behavior": "MergedWithPrevious"}
    metaspace = {"type": "Metaspace", "replacement": space, "prepend_scheme": "first"}
    stripping = {"type": "Strip", "content": " ", "start": 1}
    file = {
        "added_tokens": [
            {"id": len(texts), "content": "<|endoftext|>"} | flags,
            {"id": len(texts) + 1, "content": " e", "normalized": True},
        ],
        "normalizer": {"normalizers": [{"type": "Prepend", "prepend": "a"}, replacing]},
        "pre_tokenizer": {"pretokenizers": [splitting | {"invert": False}, metaspace]},
        "decoder": {"decoders": [metaspace, {"type": "ByteFallback"}, {"type": "Fuse"}, stripping]},
        "model": {
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {text: id_ for id_, text in enumerate(texts)},
            "merges": [[space, "c"], space + "c a"],
        },
    }
    settings = {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": None, "legacy": True}
    return DIVIDER.join([compact(file), compact(settings), TEXT * 4])


def make_tokenizers() -> list[bytes]:
    return [make_tiny_tokenizer()] + [
        DIVIDER.join(
            [path.read_bytes(), path.with_name("tokenizer_config.json").read_bytes(), TEXT]
        )
        for path in sorted(FOLDERS.parent.glob("*/*/tokenizer.json"))
    ]


def make_templates() -> list[bytes]:
    goldens = json.loads((FOLDERS.parent / "templates.json").read_text())
    roles = ["system", "user", "assistant", "tool", "assistant"]
    messages = [{"role": role, "content": f"<é> {i}\n"} for i, role in enumerate(roles)]
    record = compact({"messages": messages, "tools": [{}], "variables": goldens["variables"]})
    turns = [
        "<{{ m.role }}>\n<think>\n\n</think>{{ m.content }}{{ eos_token }}",
        "{{ m.role }}:{% generation %}{{ m.content }}{% endgeneration %}",
        "<{{ m.role }}>{{ m.content }}{% for t in messages[3:4] %}<r>{{ t.content }}{% endfor %}",
        "{% set n.all = n.all + m.content + '[end]' %}",
    ]
    start = "{% set n = namespace(all='') %}{% for m in messages %}"
    end = "{% endfor %}{{ n.all }}{{ '<assistant>\n<think>\n' if add_generation_prompt }}"
    templates = [case[0] for case in goldens["cases"]] + [start + turn + end for turn in turns]
    return [template.encode() + DIVIDER + record for template in templates]


def make_configs() -> list[bytes]:
    paths = sorted(FOLDERS.parent.rglob("config.json"))
    families = json.loads((FOLDERS.parent / "families.json").read_text()).values()
    configs = [json.loads(path.read_text()) for path in paths]
    return [compact(config) for config in configs + [each["config"] for each in families]]


def make_data() -> list[bytes]:
    text = compact({"text": TEXT.decode()}) + b"\n"
    prompt = compact({"prompt": "Two and two", "completion": " are four"}) + b"\r\n"
    said = [{"role": "user", "content": [{"type": "text", "text": "Cafe\u0301?"}]}]
    call = {"function": {"name": "f", "arguments": '{"x": 1}'}}
    answer = [{"role": "assistant", "content": None, "tool_calls": [call], "weight": 1}]
    shared = [{"from": "human", "value": "Q"}, {"from": "function_call", "value": '{"name": "f"}'}]
    conversations = [
        {"messages": [*said, *answer, {"role": "tool", "content": {}}], "tools": '[{"name": "f"}]'},
        {
            "conversations": compact(shared).decode(),
            "system": "S",
            "chat_template_kwargs": {"a": 1},
        },
        {"instruction": "Q", "input": "I", "output": 4, "history": [["q", "a"]], "text": "Q4"},
        {"prompt": said, "completion": answer},
        {"q": "Q", "a": "A"},
    ]
    plain = [TEXT, b"\xef\xbb\xbf" + text * 2, prompt * 2, TEXT.decode().encode("utf-16")]
    return [*plain, *map(compact, conversations)]


def make_data_files() -> list[bytes]:
    array = json.dumps([{"text": TEXT.decode(), "a": [1, 2**64, float("nan"), {}]}] * 2, indent=1)
    table = 'Title;\r\n\r\n;Prompt;"completion"\r\n0;"a\r\n""b""";5" c\r\n;;\r\n'
    texts = [array, table, "sep=\t\ntext\ta\nb\tc\n", "prompt, a\nb, c", '{"a":1},\n{"a":2}\n']
    packed = [module.compress(array.encode()) for module in (gzip, lzma, bz2)]
    goldens = sorted((FOLDERS.parent / "formats").glob("*.[pz]*"))
    files = [path.read_bytes() for path in goldens]
    return [*(text.encode() for text in texts), table.encode("utf-16"), *packed, *files]


def make_settings() -> list[bytes]:
    lines = (ROOT / "deploy/hpd.conf").read_bytes().splitlines(True)
    settings = [line.lstrip(b"#") for line in lines if b" = " in line]
    public = b"hpd1-public-" + b"0f" * 32
    keys = [b"ann admin %s # a remark\n" % public, public, public.replace(b"public", b"secret")]
    return [b"".join(settings), *settings, *keys]


def make_texts() -> list[bytes]:
    cases = [
        ["dp=2,tp=3", "", '("dp", None) sum("tp")', "ab,ab->ab", "1.5GiB"],
        ["dp=2,shard=2,tp=2", "data=dp*shard,tp", "((data, tp/3), None)", "a_,_b->a_", "512M"],
    ]
    return [DIVIDER.join(text.encode() for text in case) for case in cases]


SEEDS: dict[str, Callable[[], list[bytes]]] = {
    "requests": list,
    "replies": list,
    "peers": list,
    "slots": list,
    "weights": make_weights,
    "checkpoint": make_checkpoints,
    "tokenizer": make_tokenizers,
    "template": make_templates,
    "config": make_configs,
    "data": make_data,
    "readers": make_data_files,
    "settings": make_settings,
    "texts": make_texts,
}
