"""The names and numbers that users' programs rely on, apart from the library's ABI."""

import ast
import re
import subprocess
from collections import Counter
from typing import NamedTuple

import hpd_pb2 as pb
from harness import BUILD, ROOT

PROGRAMS = ["hpd", "hpctl", "hptrain", "hpbench"]
PROTOCOL_ROOTS = ["Request", "Reply", "Record", "Protocol"]


def read_help(*command):
    words = [BUILD / "bin" / command[0], *command[1:], "--help"]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def list_flags():
    """For each program and command, as in "hpctl run": its flags, and which take a value."""
    commands = list(PROGRAMS)
    for program in PROGRAMS:
        listed = read_help(program).partition("Commands:\n")[2].partition("\n\n")[0]
        commands += [f"{program} {line.split()[0]}" for line in listed.splitlines()]
    line = re.compile(r"^  (?:(-\w), )?(--[\w-]+)( \S)?", re.MULTILINE)
    return {
        command: {
            flag: bool(value)
            for *spellings, value in line.findall(read_help(*command.split()))
            for flag in spellings
            if flag
        }
        for command in commands
    }


def list_constants():
    """Options hold most enums in an int64_t, where libabigail does not see them."""
    text = "".join(path.read_text() for path in sorted((ROOT / "client/include/hp").glob("*.h")))
    return dict(re.findall(r"(?:#define |\b)(HP_[A-Z0-9_]+)(?: =)? (-?\d+|\".*\")", text))


def list_variables():
    """Those that the manual names and the product reads."""
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    sources = [*(ROOT / "client").rglob("*"), *(ROOT / "common").rglob("*.c")]
    code = "".join(path.read_text() for path in sources if path.suffix in [".c", ".py"])
    return {name: True for name in sorted(re.findall(r'"(HP_[A-Z_]+)"', code)) if name in manual}


def describe_message(message):
    fields = {
        field.name: f"{field.number} {field.label} {field.type} "
        + getattr(field.message_type or field.enum_type, "name", "")
        for field in message.fields
    }
    return fields | {name: value.number for name, value in message.enum_values_by_name.items()}


def list_protocol(file=pb.DESCRIPTOR):
    """A field is "NUMBER LABEL TYPE TYPE_NAME", and an enumerator is its number."""
    messages = {name: describe_message(each) for name, each in file.message_types_by_name.items()}
    return messages | {
        name: {value.name: value.number for value in each.values}
        for name, each in file.enum_types_by_name.items()
    }


class Field(NamedTuple):
    name: str
    label_and_type: tuple[str, str]
    type_name: str  # of a message or an enum, or else empty


def read_fields(members):
    described = ((name, each.split(" ")) for name, each in members.items() if isinstance(each, str))
    return {
        int(number): Field(name, (label, kind), type_name)
        for name, (number, label, kind, type_name) in described
    }


def read_enumerators(members):
    """A message's are those of all the enums that are nested in it."""
    return {name: each for name, each in members.items() if isinstance(each, int)}


def list_type_names(protocol, fields):
    """Those at the top level, and the nested enums that the fields use."""
    return {*protocol, *(each.type_name for each in fields.values())}


def list_numbering_breaks(old, new):
    """Compares names with numbers. A name may go, but one that stays has to keep its number."""
    for number in Counter(old.values()) - Counter(new.values()):
        yield f"has lost the number {number}"
    for name in old.keys() & new.keys():
        if old[name] != new[name]:
            yield f"has moved {name} from {old[name]} to {new[name]}"


def list_protocol_breaks(then, now):
    """What `now` has changed on the wire since `then`, both as list_protocol gives them.

    Types are paired by the numbers of the fields that lead to them from the roots, so that any
    other name may change.
    """
    pairs = [(root, root) for root in PROTOCOL_ROOTS]
    breaks = []
    for old_type, new_type in pairs:  # it grows meanwhile
        old, new = read_fields(then[old_type]), read_fields(now[new_type])
        names = ({each.name: number for number, each in side.items()} for side in (old, new))
        enumerators = read_enumerators(then[old_type]), read_enumerators(now[new_type])
        found = [*list_numbering_breaks(*names), *list_numbering_breaks(*enumerators)]
        lasting = list_type_names(then, old) & list_type_names(now, new)
        for number in old.keys() & new.keys():
            pair = old[number].type_name, new[number].type_name
            is_replaced = pair[0] != pair[1] and not lasting.isdisjoint(pair)
            is_moved = (pair[0] in then) != (pair[1] in now)  # an enum, into a message or out
            if old[number].label_and_type != new[number].label_and_type or is_replaced or is_moved:
                found.append(f"has changed the type or label of field {number}")
            elif pair[0] in then and pair not in pairs:
                pairs.append(pair)
        breaks += [f"{old_type} {each}" for each in found]
    return sorted(breaks)


def describe_parameter(place, default):
    return {"at": place} | ({"default": ast.unparse(default)} if default else {})


def describe_function(parameters):
    lacking = [None] * (len(parameters.args) - len(parameters.defaults))
    by_place = enumerate(zip(parameters.args, lacking + parameters.defaults, strict=True))
    by_name = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
    placed = [*by_place, *(("keyword", each) for each in by_name)]
    return {each.arg: describe_parameter(place, default) for place, (each, default) in placed}


def describe_python(node):
    """A function's parameters, a class's members, or the texts that a Literal allows."""
    if isinstance(node, ast.FunctionDef):
        return describe_function(node.args)
    if isinstance(node, ast.Assign):
        return {each.value: True for each in ast.walk(node) if isinstance(each, ast.Constant)}
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    members = {
        each.target.id: describe_parameter(place, each.value) for place, each in enumerate(fields)
    }
    methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
    members |= {each.name: describe_python(each) for each in methods}
    return {name: each for name, each in members.items() if not re.match("_[^_]", name)}


def list_python():
    """It reads the source, so that it needs no PyTorch."""
    found = {}
    for package in ["hpclient", "hpclient/torch"]:
        folder = ROOT / "client/python" / package
        exported = re.search(r"__all__ = (\[.*?\])", (folder / "__init__.py").read_text(), re.S)
        definitions = {
            ast.unparse(node.targets[0])
            if isinstance(node, ast.Assign)
            else node.name: describe_python(node)
            for path in folder.glob("*.py")
            for node in ast.parse(path.read_text()).body
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign)
        }
        found[package] = {name: definitions.get(name, {}) for name in ast.literal_eval(exported[1])}
    for made_by_the_job in ["Group", "Mesh", "Registry", "Work"]:
        del found["hpclient"][made_by_the_job]["__init__"]
    found["hpclient/torch"]["ProcessGroupHP"] = {}  # its methods are PyTorch's to name
    return found


def list_all():
    return {
        "flags": list_flags(),
        "constants": list_constants(),
        "variables": list_variables(),
        "protocol": list_protocol(),
        "python": list_python(),
    }
