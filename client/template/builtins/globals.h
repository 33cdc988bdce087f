/* The functions that every template can call. */
#pragma once

#include "template/builtins/builtin.h"

extern const template_builtin GLOBAL_FUNCTIONS[];
