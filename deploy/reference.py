#!/usr/bin/env python3
"""Makes the reference of the C API from the public headers, in Markdown.

deploy/reference.py [FILE]
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[1] / "client/include/hp"
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
PROTOTYPE = re.compile(r"^HP_API (?P<result>[^(]*?)(?P<name>\w+)\((?P<parameters>[^;]*)\);", re.M)
DECLARED = re.compile(
    r"^HP_API [^(]*?(\w+)\(|^typedef [^(;]*\(\*(\w+)"
    r"|^(?:typedef .*|}) \*?(\w+);|^(?:#define|enum {) (\w+)",
    re.M,
)
PLUMBING = re.compile(r"#(pragma|include|ifn?def|else|endif|define HP_API).*\n?")


@dataclass
class Entry:
    """A comment, and the declarations that follow it. Either may be empty."""

    contract: str
    code: str

    @property
    def prototypes(self) -> list[re.Match[str]]:
        return list(PROTOTYPE.finditer(self.code))

    @property
    def names(self) -> list[str]:
        return [next(filter(None, found)) for found in DECLARED.findall(self.code)]


def strip_comment_marks(comment: str) -> str:
    return re.sub(r"\n *(\* ?|(?=\S))", "\n", comment[2:-2]).strip()


def read_entries(header: Path) -> list[Entry]:
    """The first tells what the header is for."""
    entries = []
    # A blank line ends an entry, unless it is inside a struct.
    for block in re.split(r"\n\n(?! )", PLUMBING.sub("", header.read_text())):
        comment = COMMENT.match(block.strip())
        contract = strip_comment_marks(comment[0]) if comment else ""
        code = block.strip()[comment.end() if comment else 0 :].strip()
        if contract or code:
            entries.append(Entry(contract, code))
    return entries


def list_headers() -> list[Path]:
    return sorted(HEADERS.glob("*.h"))


def list_prototypes() -> list[re.Match[str]]:
    entries = (entry for header in list_headers() for entry in read_entries(header))
    return [prototype for entry in entries for prototype in entry.prototypes]


def format_prose(text: str) -> str:
    """Escapes what Markdown would take for emphasis or a tag, outside backquotes."""
    parts = re.split(r"(`[^`]*`|^    .*$)", text, flags=re.M)
    parts[::2] = [re.sub(r"([*<]|(?<!\w)_|_(?!\w))", r"\\\1", part) for part in parts[::2]]
    linked = re.sub(r"\bhp/(\w+)\.h\b", r"[\g<0>](#\1h)", "".join(parts))
    return re.sub(r"(?<=:)\n- ", "\n\n- ", linked)


def format_entry(entry: Entry) -> str:
    if heading := re.fullmatch(r"---- ([^.]*)\.?(.*) ----", entry.contract, re.DOTALL):
        return f"### {heading[1]}\n\n{format_prose(heading[2].strip())}"
    anchors = "".join(f'<a id="{name}"></a>' for name in entry.names)
    title = f"#### {anchors}" + ", ".join(f"`{name}`" for name in entry.names) if anchors else ""
    aligned = re.sub(
        r"HP_API ([^;]*)", lambda found: found[1].replace("\n" + " " * 7, "\n"), entry.code
    )
    code = f"```c\n{aligned}\n```" if aligned else ""
    return "\n\n".join(part for part in [title, format_prose(entry.contract), code] if part)


def format_reference() -> str:
    headers = {header.name: read_entries(header) for header in list_headers()}
    [rules] = headers.pop("hp.h")
    index = ["| Header | Declares |", "|---|---|"]
    sections = []
    for name, entries in headers.items():
        links = ", ".join(f"[`{each}`](#{each})" for entry in entries for each in entry.names)
        index.append(f"| [{name}](#{name.replace('.', '')}) | {links} |")
        sections += [f"## {name}", *map(format_entry, entries)]
    parts = ["# The C API", format_entry(rules), "\n".join(index), *sections]
    return "\n\n".join(part.strip() for part in parts) + "\n"


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(format_reference(), end="")
    elif len(sys.argv) == 2 and not sys.argv[1].startswith("-"):
        Path(sys.argv[1]).write_text(format_reference())
    else:
        sys.exit(__doc__)
