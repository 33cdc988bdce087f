/* Redistributes a DTensor from one layout to another, unseen by autograd. Every worker of the mesh
 * makes the same calls. Each function returns a new reference without history, which shares memory
 * where it can, or NULL after an error. */
#pragma once

#include "tensor/tensor.h"

/* Gives `t` the layout `to`. A plain tensor counts as replicated. On meta nothing is sent. */
tensor *redistribute(hp_ctx *c, const tensor *t, const hp_layout *to);

/* All of a DTensor as a plain tensor, like PyTorch's full_tensor; a plain tensor stays as it is.
 * Outside an op, `cause` names the call in errors and in the log. */
tensor *redistribute_to_plain(hp_ctx *c, const tensor *t, const char *cause);

/* Gives `source`, which broadcasts to `target`, the layout of `target`. Either may be plain. */
tensor *redistribute_like(hp_ctx *c, const tensor *source, const tensor *target, const char *cause);
