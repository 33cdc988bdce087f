/* Sharding propagation: chooses the layouts of an op's operands from its sharding rule. It reads
 * nothing that differs between workers, so all choose alike without communicating. */
#pragma once

#include "autograd/sharding/rule.h"

/* Fills `layouts`, one for each operand, with the choice that moves the fewest bytes. A plain input
 * counts as replicated. Answers are cached in the context. */
bool solver_choose_layouts(hp_ctx *c, const rule *self, hp_mesh *mesh, const hp_layout **layouts);
