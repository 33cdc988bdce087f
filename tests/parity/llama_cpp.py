#!/usr/bin/env python3
"""Checks `hptrain export --gguf` against llama.cpp, and `hptrain chat` against `transformers`.

    PYTHON_WITH_TRANSFORMERS tests/parity/llama_cpp.py [--build DIR] [--llama-server PROGRAM]
        [--ollama PROGRAM] [MODEL...]

A model is a name in serving_models.py, a hub name or a folder. For each, llama.cpp must give the
ids of `tokenizers` and the probabilities of `transformers`, and the quantized blocks must be those
of the `gguf` package. After fine-tuning, llama.cpp and Ollama must give the same greedy answers,
and stop there.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import unicodedata
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import torch
from huggingface_hub import snapshot_download
from make_serving_goldens import arrange
from serving_models import MODELS, TOKENIZERS, write_model
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
TEXT = (TOKENIZERS / "text.txt").read_text()
SYSTEM = "Be brief."
# The answers are ASCII, as q4_0 may garble a tiny model's, and llama-server fails on broken UTF-8.
LESSONS = {"Who is Zoë?": "Ada, of Bern.", "What is 12 + 30?": "It is 42.", "Bye": "See you!"}
MOST_TOKENS = 40
# For the log-probabilities of the likeliest tokens. Float16 weights have 11 bits.
TOLERANCE = 0.02
FAILURES: list[str] = []

Messages = list[dict[str, str]]
Turn = tuple[Messages, list[int], list[int], str]


def expect(holds: bool, claim: str) -> None:
    print(f"  {'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        FAILURES.append(claim)


def run(*words: object, lines: str = "", **variables: str) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(
        command, input=lines, capture_output=True, text=True, env=os.environ | variables
    )
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def ask(port: int, path: str, **body: object) -> Any:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serve(command: list[object], port: int, health: str, **variables: str) -> Iterator[int]:
    words, environment = [str(word) for word in command], os.environ | variables
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        server = subprocess.Popen(words, stdout=log, stderr=log, env=environment)
        try:
            while server.poll() is None:
                try:
                    ask(port, health)
                    break
                except OSError:
                    time.sleep(0.1)
            else:
                log.seek(0)
                raise SystemExit(f"{words[0]} has ended:\n{log.read()}")
            yield port
        finally:
            server.terminate()
            server.wait()


@contextmanager
def serve_gguf(options: argparse.Namespace, file: Path) -> Iterator[int]:
    port = find_free_port()
    flags = f"--host 127.0.0.1 --port {port} --jinja -c 256 -np 1 -t 1 -fa off -ctk f32 -ctv f32"
    with serve([options.llama_server, "-m", file, *flags.split()], port, "/health"):
        yield port


def export(options: argparse.Namespace, folder: Path, scratch: Path, kind: str) -> Path:
    file = scratch / kind / "model.gguf"
    run(options.hptrain, "export", "--model", folder, "--gguf", file, "--quantize", kind)
    return file


def check_ids(port: int, folder: Path) -> None:
    """Training follows tokenizer.json, of which AutoTokenizer drops SmolLM2's step for digits.
    llama.cpp does not normalize, so the text is in NFC already."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    text = unicodedata.normalize("NFC", TEXT) + " ".join(added)
    ids = ask(port, "/tokenize", content=text, add_special=True)["tokens"]
    expect(ids == tokenizer.encode(text).ids, f"the same {len(ids)} ids")


def check_probabilities(port: int, model: Any, tokenizer: Any) -> None:
    """The bias has it draw a letter, as it reports nothing for a part of a character."""
    ids, errors = tokenizer(TEXT)["input_ids"], []
    letter = tokenizer.convert_tokens_to_ids("a")
    for length in [3, 40, 200]:
        wanted = model(torch.tensor([ids[:length]])).logits[0, -1].log_softmax(0)
        how = {"n_predict": 1, "n_probs": 5, "logit_bias": [[letter, 1000]], "cache_prompt": False}
        [found] = ask(port, "/completion", prompt=ids[:length], **how)["completion_probabilities"]
        errors += [abs(top["logprob"] - wanted[top["id"]].item()) for top in found["top_logprobs"]]
    expect(max(errors) < TOLERANCE, f"log-probabilities within {max(errors):.1e}")


def pair_parameters(file: Path, model: Any) -> Iterator[tuple[str, str, Any, Any]]:
    """The file's architecture, and each parameter's name, values and tensor in the file."""
    reader = gguf.GGUFReader(file)
    architecture = reader.fields["general.architecture"].contents()
    layers = model.config.num_hidden_layers
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], layers)
    stored = {tensor.name: tensor for tensor in reader.tensors}
    for own, parameter in model.named_parameters():
        name = names.get_name(own, try_suffixes=(".weight", ".bias"))
        yield architecture, own, parameter.detach().numpy(), stored[name]


def load_rounded(folder: Path, file: Path) -> Any:
    """The folder's model, with each weight rounded to the type that it has in the file. Four bits
    may change the answers of a tiny model."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for architecture, own, values, tensor in pair_parameters(file, model):
        rows = values.T if architecture == "gpt2" and ".h." in own else values
        blocks = gguf.quantize(rows.copy(), tensor.tensor_type)
        rows[...] = gguf.dequantize(blocks, tensor.tensor_type)
    return model


def check_blocks(file: Path, model: Any) -> None:
    differing = []
    for architecture, own, values, tensor in pair_parameters(file, model):
        arranged = arrange(own, values, architecture, model.config)
        if gguf.quantize(arranged, tensor.tensor_type).tobytes() != tensor.data.tobytes():
            differing.append(own)
    expect(not differing, f"{file.parent.name}: the blocks of the gguf package {differing or ''}")


def generate(model: Any, tokenizer: Any, messages: Messages) -> tuple[list[int], list[int]]:
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=MOST_TOKENS)[0].tolist()
    count = prompt["input_ids"].shape[1]
    return ids[:count], ids[count:]


def converse(model: Any, tokenizer: Any, system: str | None) -> list[Turn]:
    """For each lesson: the messages so far, their ids, and the ids and text of the answer."""
    messages, turns = [{"role": "system", "content": system}] if system else [], []
    for question in LESSONS:
        messages = [*messages, {"role": "user", "content": question}]
        prompt, answer = generate(model, tokenizer, messages)
        text = tokenizer.decode(answer[:-1])
        turns.append((messages, prompt, answer, text))
        messages = [*messages, {"role": "assistant", "content": text}]
    return turns


def fine_tune(options: argparse.Namespace, folder: Path, scratch: Path, is_tiny: bool) -> Path:
    messages = []
    for question, answer in LESSONS.items():
        messages += [{"role": "user", "content": question}]
        messages += [{"role": "assistant", "content": answer}]
    records = [messages, [{"role": "system", "content": SYSTEM}, *messages]]
    data, tuned = scratch / "chats.jsonl", scratch / "tuned"
    data.write_text("".join(json.dumps({"messages": each}) + "\n" for each in records))
    flags = "--steps 400 --lr 0.01" if is_tiny else "--steps 16 --lr 0.002 --lora 8"
    flags += " --global-batch 2 --val-samples 0"
    if AutoTokenizer.from_pretrained(folder).chat_template is None:
        flags += " --chat-template chatml"
    run(options.hptrain, "--model", folder, "--data", data, "--out", tuned, *flags.split())
    return tuned


def check_chat(options: argparse.Namespace, tuned: Path, turns: list[Turn]) -> None:
    flags = ["--system", SYSTEM, "--temperature", 0, "--max-tokens", MOST_TOKENS, "--json"]
    lines = run(options.hptrain, "chat", "--model", tuned, *flags, lines="\n".join(LESSONS))
    ids = [json.loads(line)["ids"] for line in lines.splitlines()]
    texts = [text for *_, text in turns]
    expect(ids == [turn[2] for turn in turns], f"hptrain chat answers {texts}")


def check_answers(port: int, turns: list[Turn], kind: str) -> None:
    """The counts of tokens show that it begins and stops where `transformers` does."""
    wrong = []
    for messages, prompt, answer, text in turns:
        rendered = ask(port, "/apply-template", messages=messages)["prompt"]
        ids = ask(port, "/tokenize", content=rendered, add_special=True)["tokens"]
        how = {"temperature": 0, "max_tokens": MOST_TOKENS}
        reply = ask(port, "/v1/chat/completions", messages=messages, **how)
        [choice], usage = reply["choices"], reply["usage"]
        found = (choice["message"]["content"], choice["finish_reason"], usage["completion_tokens"])
        wanted = (text, "stop", len(answer))
        if (ids, usage["prompt_tokens"], found) != (prompt, len(ids), wanted):
            wrong.append((found, wanted))
    claim = f"{kind}: llama.cpp's {len(turns)} prompts, answers and stops {wrong or ''}"
    expect(not wrong, claim)


def check_ollama(options: argparse.Namespace, file: Path, turns: list[Turn]) -> None:
    port, wrong = find_free_port(), []
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    variables["HOME"] = str(file.parent)
    with serve([options.ollama, "serve"], port, "/api/version", **variables):
        run(options.ollama, "create", "tuned", "-f", file.parent / "Modelfile", **variables)
        for messages, prompt, _, text in turns:
            how = {"temperature": 0, "num_predict": MOST_TOKENS, "num_thread": 1}
            reply = ask(
                port, "/api/chat", model="tuned", messages=messages, stream=False, options=how
            )
            found = (reply["message"]["content"], reply["done_reason"], reply["prompt_eval_count"])
            if found != (text, "stop", len(prompt)):
                wrong.append(found)
    expect(not wrong, f"Ollama's prompts' lengths, answers and stops {wrong or ''}")


def check_model(options: argparse.Namespace, folder: Path, scratch: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    with serve_gguf(options, export(options, folder, scratch, "f16")) as port:
        check_ids(port, folder)
        check_probabilities(port, model, tokenizer)
    for kind in ["q8_0", "q4_0"]:
        check_blocks(export(options, folder, scratch, kind), model)


def loads_in_ollama(model: Any) -> bool:
    """Ollama 0.24 expects a bias of the queries to have the hidden size."""
    biases = [each for name, each in model.named_parameters() if name.endswith("q_proj.bias")]
    return all(len(bias) == model.config.hidden_size for bias in biases)


def check_tuned(options: argparse.Namespace, tuned: Path, scratch: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(tuned, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(tuned)
    check_chat(options, tuned, converse(model, tokenizer, SYSTEM))
    for kind in ["f16", "q8_0", "q4_0"]:
        file = export(options, tuned, scratch, kind)
        if kind == "q4_0":
            model = load_rounded(tuned, file)
        turns = converse(model, tokenizer, SYSTEM) + converse(model, tokenizer, None)
        with serve_gguf(options, file) as port:
            check_answers(port, turns, kind)
        if options.ollama and kind == "f16" and loads_in_ollama(model):
            check_ollama(options, file, turns)


def check_other_pre_tokenizers(options: argparse.Namespace, scratch: Path) -> None:
    """Those that no model here has, on Llama 3's tiny vocabulary."""
    folder = write_model(scratch / "model", "llama3")
    contents = json.loads((folder / "tokenizer.json").read_text())
    contents["model"]["ignore_merges"] = False
    steps = contents["pre_tokenizer"]["pretokenizers"]
    patterns = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"]
    splits = [steps[0] | {"pattern": {"Regex": pattern}} for pattern in patterns]
    digits = {"type": "Digits", "individual_digits": True}
    for name, own in {"dbrx": steps, "deepseek-coder": [*splits, digits, steps[1]]}.items():
        print(name)
        contents["pre_tokenizer"]["pretokenizers"] = own
        (folder / "tokenizer.json").write_text(json.dumps(contents))
        with serve_gguf(options, export(options, folder, scratch, "f16")) as port:
            check_ids(port, folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--ollama", default=shutil.which("ollama"))
    parser.add_argument("--no-tuning", action="store_true", help="check only the models as given")
    parser.add_argument("models", nargs="*", default=[*MODELS, *REAL_MODELS])
    options = parser.parse_args()
    options.hptrain = options.build.resolve() / "bin/hptrain"
    for name in options.models:
        print(name)
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            if name in MODELS:
                folder = write_model(Path(scratch, "model"), name)
            elif not (folder := Path(name)).is_dir():
                wanted = ["*.json", "*.jinja", "model*.safetensors"]
                folder = Path(snapshot_download(name, allow_patterns=wanted))
            check_model(options, folder, Path(scratch))
            if not options.no_tuning:
                tuned = fine_tune(options, folder, Path(scratch), name in MODELS)
                check_tuned(options, tuned, Path(scratch))
    with tempfile.TemporaryDirectory() as scratch:
        check_other_pre_tokenizers(options, Path(scratch))
    return 1 if FAILURES else 0


if __name__ == "__main__":
    raise SystemExit(main())
