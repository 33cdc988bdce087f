/* The filters that take one value: a text or a number. */
#pragma once

#include "template/builtins/builtin.h"

extern const template_builtin SCALAR_FILTERS[];
