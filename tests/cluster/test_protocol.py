"""The comparison of proto/hpd.proto with a release's protocol, which test_released.py relies on."""

import json
import re
import subprocess

import interfaces
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from harness import ROOT
from released import RELEASES


def compile_protocol(folder, text):
    (folder / "hpd.proto").write_text(text)
    command = ["protoc", "--descriptor_set_out=hpd.desc", "hpd.proto"]
    subprocess.run(command, cwd=folder, check=True)
    [file] = FileDescriptorSet.FromString((folder / "hpd.desc").read_bytes()).file
    return interfaces.list_protocol(DescriptorPool().AddSerializedFile(file.SerializeToString()))


@pytest.mark.parametrize(
    ("pattern", "replacement", "breaks"),
    [
        (r"\bRankSlot\b", "Other", []),
        (r"\bpeak_rss\b", "other", []),
        (r"\bDONOR\b", "OTHER", []),
        (r"\bRole\b", "Other", []),
        (r"(fixed64 token = 3;)", r"\1 bool other = 99;", []),
        (r"token = 3", "other = 99", ["Seat has lost the number 3"]),
        (r"fixed64 token = 3;", "", ["Seat has lost the number 3"]),
        (
            r"fixed64 token = 3",
            "uint64 token = 3",
            ["Seat has changed the type or label of field 3"],
        ),
        (r"repeated (uint32 donors)", r"\1", ["Rejoin has changed the type or label of field 7"]),
        (r"Done done = 11", "Leave done = 11", ["Reply has changed the type or label of field 11"]),
        (
            r"Role role = 16",
            "State role = 16",
            ["Worker has changed the type or label of field 16"],
        ),
        (r"DONOR = 2", "OTHER = 9", ["Worker has lost the number 2"]),
        (r"BIT_XOR = 7", "OTHER = 9", ["Op has lost the number 7"]),
        (
            r"(?s)MIN = 3;(.*)MAX = 4;",
            r"MIN = 4;\1MAX = 3;",
            ["Op has moved MAX from 4 to 3", "Op has moved MIN from 3 to 4"],
        ),
        (
            r"(?s)epoch = 1;(.*?)counter = 2;",
            r"epoch = 2;\1counter = 1;",
            [
                "GenerationId has moved counter from 2 to 1",
                "GenerationId has moved epoch from 1 to 2",
            ],
        ),
    ],
)
def test_a_break_is_told_from_a_new_name(tmp_path, pattern, replacement, breaks):
    released = json.loads((RELEASES / "0.1.0/interfaces.json").read_text())["protocol"]
    text, count = re.subn(pattern, replacement, (ROOT / "proto/hpd.proto").read_text())
    assert count > 0
    assert interfaces.list_protocol_breaks(released, compile_protocol(tmp_path, text)) == breaks
