/* The elements that two tiles of one tensor have in common, as boxes in an order that both their
 * holders can work out. */
#pragma once

#include "tensor/copy.h"

int64_t overlap_count(const tile *a, const tile *b);

/* Copies them from a local tensor that holds the tile `from` to one that holds `to`. */
void overlap_copy(hp_ctx *c, const tensor *target, const tile *to, const tensor *source,
                  const tile *from);

/* Copies them between a local tensor that holds `own`, and a buffer in which they follow each
 * other. */
void overlap_pack(hp_ctx *c, void *buffer, const tensor *local, const tile *own, const tile *other);
void overlap_unpack(hp_ctx *c, const void *buffer, const tensor *local, const tile *own,
                    const tile *other);

/* Whether the local tensor has them just as a buffer would, `skipped` elements from its first. */
bool overlap_is_packed(const tensor *local, const tile *own, const tile *other, int64_t skipped);
