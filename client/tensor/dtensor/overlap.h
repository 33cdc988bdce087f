/* The overlap of two tiles of one tensor: the elements that they have in common, as boxes in an
 * order that both their holders can work out. */
#pragma once

#include "tensor/copy.h"

/* The number of elements in the overlap. */
int64_t overlap_count(const tile *a, const tile *b);

/* Copies the overlap from a local tensor that holds the tile `from` to one that holds `to`. */
void overlap_copy(hp_ctx *c, const tensor *target, const tile *to, const tensor *source,
                  const tile *from);

/* These copy the overlap between a local tensor that holds the tile `own`, and a buffer in which
 * its elements follow each other. */
void overlap_pack(hp_ctx *c, void *buffer, const tensor *local, const tile *own, const tile *other);
void overlap_unpack(hp_ctx *c, const void *buffer, const tensor *local, const tile *own,
                    const tile *other);

/* Whether the overlap lies in the local tensor just as in such a buffer, from `skipped` elements
 * after the tensor's first. */
bool overlap_is_packed(const tensor *local, const tile *own, const tile *other, int64_t skipped);
