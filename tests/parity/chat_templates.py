#!/usr/bin/env python3
"""Checks the chat templates in the installed TRL package against `transformers`.

    PYTHON_WITH_TRL tests/parity/chat_templates.py [--build DIR] [--ids] [--verbose] [NAME...]

Each template has to give apply_chat_template's text, or fail where that fails. The spans of a
marked template have to be its assistant mask's. Those of an unmarked one are compared with its
marked twin's, wherever the two render the same text. With --ids, `hptrain tokenize` has to give
the same ids.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from chat_library import ChatLibrary, RefusedError, Span
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATE = datetime.now().replace(microsecond=0)
# AutoTokenizer drops the Digits step of SmolLM2's tokenizer.json, which hptrain keeps. So these are
# counted, but a difference is no failure.
CLASS_IDS = "ids of AutoTokenizer"
Message = dict[str, Any]

PROPERTIES = {
    "city": {"type": "string", "description": 'A city, such as "Zürich" <or> Kraków\'s & 東京'},
    "days": {"type": "integer", "description": "How many", "default": 1},
    "unit": {"type": "string", "enum": ["celsius", "fahrenheit"], "description": "The scale"},
    "hours": {"type": "array", "items": {"type": "number"}, "description": "Which hours"},
    "near": {"type": "object", "properties": {"km": {"type": "number"}}, "description": "Where"},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Tells the {name}.",
            "parameters": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
        },
    }
    for name in ("weather", "tides")
]
ARGUMENTS = {"city": "Zürich\n", "days": 2, "hours": [0.5, 1e21], "near": {"km": None, "on": True}}


def say(role: str, content: object, **more: object) -> Message:
    return {"role": role, "content": content, **more}


def call_tools(content: str | None, count: int, arguments: object, **more: object) -> list[Message]:
    """An assistant's calls, and their responses."""
    names = list(enumerate(("weather", "tides")[:count]))
    calls = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": n, "arguments": arguments}}
        for i, n in names
    ]
    responses = [
        say("tool", f'{{"{n}": 7}}', name=n, tool_call_id=f"call0000{i}") for i, n in names
    ]
    return [say("assistant", content, tool_calls=calls, **more), *responses]


@dataclass
class Case:
    messages: list[Message]
    tools: list[Any] | None = None
    adds_prompt: bool = False
    variables: dict[str, Any] = field(default_factory=dict)


def make_cases() -> dict[str, Case]:
    system = say("system", "Be brief.")
    ask, again = say("user", "Is it warm in Zürich? {{ 1 + 1 }}"), say("user", " And 東京?\n")
    yes, no = say("assistant", "Yes, 25 °C."), say("assistant", "<b>No.</b>\n\nIt rains. ")
    turns = [ask, yes, again, no]
    thinking = [ask, {**yes, "reasoning_content": "June."}, again, {**no, "reasoning": "Monsoon."}]
    inline = say("assistant", "<think>\nHm.\n</think>\n\nYes.")
    parts = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in [system, *turns]]
    one_call = [ask, *call_tools("", 1, ARGUMENTS), yes]
    cases = {
        "one turn": Case([ask, yes]),
        "turns": Case(turns),
        "system": Case([system, *turns]),
        "parts": Case(parts),
        "reasoning": Case([system, *thinking]),
        "inline reasoning": Case([ask, inline, again, inline]),
        "unused tools": Case([system, *turns], TOOLS),
        "one call": Case(one_call, TOOLS),
        "call, then turns": Case([system, *one_call, again, no], TOOLS),
        "ends with a call": Case([system, *one_call[:2]], TOOLS),
        "two calls": Case([system, ask, *call_tools("Wait.", 2, ARGUMENTS), yes], TOOLS),
        "two rounds": Case([*one_call[:3], *one_call[1:]], TOOLS),
        "null content": Case([ask, *call_tools(None, 1, {}, reasoning_content="Look."), no], TOOLS),
        "arguments as text": Case([ask, *call_tools("", 1, json.dumps(ARGUMENTS)), yes], TOOLS),
        "prompt": Case([system, *turns[:3]], adds_prompt=True),
        "prompt after a tool": Case(one_call[:3], TOOLS, adds_prompt=True),
    }
    for name in ("system", "reasoning", "prompt"):
        for is_on in (False, True):
            variables = {"enable_thinking": is_on, "thinking": is_on}
            cases[f"{name}, thinking {is_on}"] = replace(cases[name], variables=variables)
    return cases


def expect(tokenizer: Any, template: str, case: Case) -> tuple[str, list[Span]] | None:
    """What apply_chat_template gives, with the spans behind its mask; or None if it fails."""
    spans: list[Span] = []

    def render_and_track(**arguments: Any) -> Any:
        arguments["return_assistant_tokens_mask"] = is_marked(template)
        texts, indices = chat_template_utils.render_jinja_template(**arguments)
        spans.extend(indices[0] if indices else [])
        return texts, indices

    with mock.patch("transformers.tokenization_utils_base.render_jinja_template", render_and_track):
        try:
            text = tokenizer.apply_chat_template(
                case.messages,
                tools=case.tools,
                chat_template=template,
                add_generation_prompt=case.adds_prompt,
                tokenize=False,
                **case.variables,
            )
        except Exception:  # a template can raise anything
            return None
    return text, spans


def is_marked(template: str) -> bool:
    return bool(re.search(r"\{%-?\s*generation\s*-?%\}", re.sub(r"(?s)\{#.*?#\}", "", template)))


def show(text: str, spans: list[Span]) -> str:
    for start, end in reversed([span for span in spans if span[0] < span[1]]):
        text = f"{text[:start]}«{text[start:end]}»{text[end:]}"
    return text.replace("»«", "")


def describe_difference(ours: str, theirs: str) -> str:
    pairs = enumerate(zip(ours, theirs, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
    around = slice(max(at - 40, 0), at + 50)
    return f"ours {ours[around]!r}, theirs {theirs[around]!r}"


class Comparison:
    """Counts, for each kind of check, the conversations and the templates that pass it."""

    def __init__(self, build: Path, is_verbose: bool) -> None:
        self.build, self.is_verbose = build, is_verbose
        self.folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt"])
        self.tokenizer = AutoTokenizer.from_pretrained(self.folder)
        self.tokenizer_file = Tokenizer.from_file(f"{self.folder}/tokenizer.json")
        self.library = ChatLibrary(build)
        self.tried: dict[str, Counter[str]] = {}
        self.failed: dict[str, Counter[str]] = {}

    def note(self, kind: str, name: str, case: str, ours: str, theirs: str) -> None:
        self.tried.setdefault(kind, Counter())[name] += 1
        failed = self.failed.setdefault(kind, Counter())
        if ours != theirs:
            failed[name] += 1
            if self.is_verbose or failed[name] == 1:
                print(f"{kind}: {name}, {case}: {describe_difference(ours, theirs)}")

    def check(self, path: Path, cases: dict[str, Case]) -> None:
        template = path.read_text()
        twins = [f"{stem}_training.jinja" for stem in (path.stem, re.sub(r"_v\d+$", "", path.stem))]
        twin = next((path.with_name(t) for t in twins if path.with_name(t).exists()), None)
        try:
            self.library.load(template, self.folder, int(DATE.replace(tzinfo=UTC).timestamp()))
        except RefusedError as error:
            self.note("text", path.stem, "loading", str(error), "")
            return
        for name, case in cases.items():
            expected = expect(self.tokenizer, template, case)
            try:
                text, spans = self.library.render(
                    case.messages, case.tools, case.variables, case.adds_prompt
                )
            except RefusedError as error:
                self.note(
                    "text", path.stem, name, str(error), expected[0] if expected else str(error)
                )
                continue
            self.note("text", path.stem, name, text, expected[0] if expected else "(a failure)")
            kind = "spans of marked templates"
            if not is_marked(template):
                kind = "spans of unmarked templates"
                expected = expect(self.tokenizer, twin.read_text(), case) if twin else None
            if expected and expected[0] == text:
                self.note(kind, path.stem, name, show(text, spans), show(*expected))

    def check_ids(self, path: Path, cases: dict[str, Case]) -> None:
        """hptrain joins a content's parts, so only a template that needs them is given them."""
        names = ["system", "turns", "call, then turns"]
        plain = expect(self.tokenizer, path.read_text(), cases["turns"])
        if not plain or "25 °C" not in plain[0]:
            names = ["parts"]
        rendered = {name: expect(self.tokenizer, path.read_text(), cases[name]) for name in names}
        texts = {name: found[0] for name, found in rendered.items() if found}
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as data:
            for case in map(cases.__getitem__, texts):
                print(json.dumps({"messages": case.messages, "tools": case.tools}), file=data)
            data.flush()
            command = [
                str(self.build / "bin" / "hptrain"),
                "tokenize",
                "--json",
                "--data",
                data.name,
            ]
            command += ["--model", self.folder, "--chat-template", str(path)]
            done = subprocess.run(command, capture_output=True, text=True)
        lines = [str(json.loads(line)["ids"]) for line in done.stdout.splitlines()]
        for i, (name, text) in enumerate(texts.items()):
            ours = lines[i] if i < len(lines) else done.stderr
            of_file = self.tokenizer_file.encode(text, add_special_tokens=False).ids
            of_class = self.tokenizer(text, add_special_tokens=False).input_ids
            self.note("ids of tokenizer.json", path.stem, name, ours, str(of_file))
            self.note(CLASS_IDS, path.stem, name, ours, str(of_class))

    def report(self) -> None:
        for kind, tried in self.tried.items():
            failed = self.failed[kind]
            print(
                f"{kind}: {len(tried) - len(failed)} of {len(tried)} templates agree throughout, "
                f"in {tried.total() - failed.total()} of {tried.total()} conversations"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--ids", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="show every difference")
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    package = find_spec("trl")
    if not package or not package.origin:
        raise SystemExit("TRL is not installed")
    comparison = Comparison(arguments.build, arguments.verbose)
    cases = make_cases()
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: DATE)):
        for path in sorted(Path(package.origin).with_name("chat_templates").glob("*.jinja")):
            if not arguments.names or path.stem in arguments.names:
                comparison.check(path, cases)
                if arguments.ids:
                    comparison.check_ids(path, cases)
    comparison.report()
    raise SystemExit(any(names for kind, names in comparison.failed.items() if kind != CLASS_IDS))


if __name__ == "__main__":
    main()
