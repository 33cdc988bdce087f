"""Calls every public function with zeros for its arguments, each in a process of its own, and
prints those that do not return or that break the rule of the first error."""

import ctypes
import os
import sys

from reference import list_prototypes

library = ctypes.CDLL(os.environ["HP_LIBRARY"])
library.hp_error.restype = ctypes.c_char_p
USER_ERROR = 7


def make_context(state):
    context = ctypes.c_void_p()
    if state != "absent":
        library.hp_ctx_create(None, ctypes.byref(context))
    if state == "joined":
        library.hp_job_join(context, None)
    if state == "failed":
        library.hp_fail(context, USER_ERROR, b"the first")
    return context


def call(prototype, state):
    context = make_context(state)
    name, parameters = prototype["name"], prototype["parameters"]
    zeros = [
        context
        if each.strip().endswith("hp_ctx *c")
        else ctypes.c_double(0)
        if each.split()[0] == "double" and "*" not in each
        else ctypes.c_int64(0)
        for each in parameters.split(",")
    ]
    result = getattr(library, name)(*zeros)
    if state != "failed" or name in ["hp_ctx_create", "hp_ctx_destroy", "hp_error_clear"]:
        return True
    gives_first = prototype["result"].strip() != "hp_status" or result == USER_ERROR
    return gives_first and library.hp_error(context) == b"the first"


count = 0
for prototype in list_prototypes():
    for state in ["absent", "new", "joined", "failed"]:
        if (child := os.fork()) == 0:
            os._exit(0 if call(prototype, state) else 1)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(f"{prototype['name']}, with a context that is {state}: status {status}")
        count += 1
print(f"{count} calls", file=sys.stderr)
