"""Compares client/device/cuda/abi.h with the headers and the stub library of the CUDA toolkit."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ABI = (Path(__file__).parents[2] / "client/device/cuda/abi.h").read_text()
CODE = re.sub(r"/\*.*?\*/|^#.*?$", "", ABI, flags=re.DOTALL | re.MULTILINE)
INCLUDE = Path(os.environ["CUDA_INCLUDE"])
HEADERS = "#include <cuda.h>\n#include <nvrtc.h>\n#include <cublas_v2.h>\n"
PROTOTYPES = {
    found[1]: found[0] for found in re.finditer(r"^\w[\w *]*?(\w+)\([^;]*;", CODE, re.MULTILINE)
}


def compile_after_headers(lines, *flags):
    command = ["cc", f"-I{INCLUDE}", "-fsyntax-only", *flags, "-x", "c", "-"]
    return subprocess.run(command, input=HEADERS + "\n".join(lines), capture_output=True, text=True)


def expect_agreement(lines):
    assert len(lines) > 10
    compiled = compile_after_headers(lines)
    assert compiled.returncode == 0, compiled.stderr


def test_the_constants_have_nvidias_values():
    constants = re.findall(r"(\w+) = (-?\d+)", CODE)
    assert len(constants) == CODE.count("=")
    expect_agreement([f'_Static_assert({name} == {value}, "");' for name, value in constants])


def test_the_types_are_nvidias_or_ints_for_their_enums():
    lines = []
    for meaning, name in re.findall(r"typedef (.*?)(\w+);", CODE):
        if meaning == "int ":
            lines.append(f'_Static_assert(sizeof({name}) == sizeof(int) && ({name})0.5 == 0, "");')
        else:
            lines.append(f"typedef {meaning}{name};")
    expect_agreement(lines)


def test_the_functions_have_nvidias_prototypes():
    assert len(PROTOTYPES) == CODE.count("(")
    declared = [f"void *address_of_{name} = {name};" for name in PROTOTYPES]
    expect_agreement([*declared, *PROTOTYPES.values()])


def test_a_wrong_prototype_would_be_noticed():
    wrong = PROTOTYPES["cuMemAlloc_v2"].replace("size_t", "unsigned")
    assert "conflicting types" in compile_after_headers([wrong]).stderr


def test_each_function_is_the_version_that_the_headers_choose():
    """libcuda still has the old versions, such as a cuMemAlloc for 32-bit addresses."""
    plain_names = " ".join(re.sub(r"_v\d+$", "", name) for name in PROTOTYPES)
    assert compile_after_headers([plain_names], "-E", "-P").stdout.splitlines()[-1].split() == list(
        PROTOTYPES
    )


def test_the_driver_exports_its_functions():
    stub = next(INCLUDE.parent.glob("lib*/stubs/libcuda.so"), None)
    if not stub:
        pytest.skip("the toolkit has no stub of libcuda")
    exported = subprocess.check_output(["nm", "-D", "--defined-only", stub], text=True).split()
    assert {name for name in PROTOTYPES if re.match("cu[A-Z]", name)} <= set(exported)
