/* All the built-in ops. */
#pragma once

#include "autograd/builtin/add.h"
#include "autograd/builtin/expand.h"
#include "autograd/builtin/full.h"
#include "autograd/builtin/reshape.h"
#include "autograd/builtin/sum.h"
