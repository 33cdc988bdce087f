/* Checks and describes placements, and shards dimensions by them. */
#include "common/layout/placement.h"

#include <inttypes.h>

#include "common/wire/signature.h"

static int64_t or_invalid(int64_t value, int64_t most) {
    return value >= 0 && value <= most ? value : -1;
}

placement placement_from_numbers(int64_t kind, int64_t dimension, int64_t op, int64_t blocks) {
    if (kind == HPD__PLACEMENT__KIND__SHARD && blocks == 0)
        blocks = 1;
    return (placement){.kind = (int8_t)or_invalid(kind, INT8_MAX),
                       .op = (int8_t)or_invalid(op, INT8_MAX),
                       .dimension = (int16_t)or_invalid(dimension, INT16_MAX),
                       .blocks = (int32_t)or_invalid(blocks, INT32_MAX)};
}

placement placement_from_wire(const Hpd__Placement *p) {
    return placement_from_numbers(p->kind, p->dimension, p->op, p->blocks);
}

Hpd__Placement placement_to_wire(placement p) {
    Hpd__Placement sent = HPD__PLACEMENT__INIT;
    sent.kind = (Hpd__Placement__Kind)p.kind;
    sent.dimension = (uint32_t)p.dimension;
    sent.op = (Hpd__Op)p.op;
    sent.blocks = (uint32_t)p.blocks;
    return sent;
}

phrase placement_describe(placement p) {
    if (placement_is_partial(p))
        return phrase_format("Partial(%s)", signature_op_name((uint32_t)p.op));
    if (!placement_is_shard(p))
        return phrase_format("Replicate");
    return p.blocks == 1 ? phrase_format("Shard(%d)", p.dimension)
                         : phrase_format("Shard(%d, blocks=%d)", p.dimension, p.blocks);
}

static bool is_valid(placement p) {
    if (placement_is_shard(p))
        return p.op == 0 && p.dimension >= 0 && p.dimension < LAYOUT_MAX_DIMENSIONS &&
               p.blocks >= 1;
    bool has_op =
        placement_is_partial(p) && p.op >= 0 && p.op <= HPD__OP__MAX && p.op != HPD__OP__PRODUCT;
    return has_op ? placement_equal(p, placement_partial(p.op))
                  : placement_equal(p, (placement){0});
}

/* Sums and means can be taken in any order, and so can extremes of one kind. */
static bool commute(placement a, placement b) {
    return a.op == b.op || (a.op <= HPD__OP__MEAN && b.op <= HPD__OP__MEAN);
}

bool placements_check(const placement *all, int axes, failure *why) {
    for (int axis = 0; axis < axes; axis++) {
        placement p = all[axis];
        if (!is_valid(p))
            return why && FAIL(why,
                               "placement %d is not Replicate, a Shard of dimension 0 to %d, or a "
                               "Partial sum, mean, min or max",
                               axis, LAYOUT_MAX_DIMENSIONS - 1);
        for (const placement *other = all; other < all + axis; other++) {
            bool blocks_differ = placement_is_shard(p) && placement_shards(*other, p.dimension) &&
                                 other->blocks != p.blocks;
            if (blocks_differ ||
                (placement_is_partial(p) && placement_is_partial(*other) && !commute(p, *other)))
                return why && FAIL(why, "one layout cannot have both %s and %s",
                                   placement_describe(*other).text, placement_describe(p).text);
        }
    }
    return true;
}

bool placements_fit(const placement *all, int axes, const int64_t *sizes, int rank, failure *why) {
    for (const placement *p = all; p < all + axes; p++)
        if (placement_is_shard(*p) &&
            (p->dimension >= rank || sizes[p->dimension] % p->blocks != 0))
            return FAIL(why, "%s does not fit the shape %s", placement_describe(*p).text,
                        phrase_shape(sizes, (size_t)rank).text);
    return true;
}

static phrase describe_dimension(const placement *all, const char *const *names, int axes,
                                 int dimension) {
    phrase listed = {""};
    int count = 0;
    int32_t blocks = 1;
    for (int axis = 0; axis < axes; axis++) {
        if (!placement_shards(all[axis], dimension))
            continue;
        text_append(listed.text, sizeof listed.text, "%s\"%s\"", count++ > 0 ? ", " : "",
                    names[axis]);
        blocks = all[axis].blocks;
    }
    phrase whole = count > 1 ? phrase_format("(%s)", listed.text)
                             : phrase_format("%s", count > 0 ? listed.text : "None");
    if (blocks > 1)
        text_append(whole.text, sizeof whole.text, "/%d", blocks);
    return whole;
}

phrase placements_describe(const placement *all, const char *const *names, int axes, int rank) {
    phrase out = {"("};
    for (int axis = 0; axis < axes; axis++)
        if (placement_is_shard(all[axis]) && all[axis].dimension >= rank)
            rank = all[axis].dimension + 1;
    for (int dimension = 0; dimension < rank; dimension++)
        text_append(out.text, sizeof out.text, "%s%s", dimension > 0 ? ", " : "",
                    describe_dimension(all, names, axes, dimension).text);
    text_append(out.text, sizeof out.text, ")");
    for (int axis = 0; axis < axes; axis++)
        if (placement_is_partial(all[axis]))
            text_append(out.text, sizeof out.text, " %s(\"%s\")",
                        signature_op_name((uint32_t)all[axis].op), names[axis]);
    return out;
}

stripe stripe_at(const placement *all, const int32_t *axis_sizes, const int32_t *coordinates,
                 int axes, int dimension, int64_t size) {
    stripe held = {.blocks = 1, .block_length = size, .count = size};
    bool is_cut = false;
    for (int axis = 0; axis < axes; axis++) {
        if (!placement_shards(all[axis], dimension))
            continue;
        if (!is_cut)
            held = (stripe){.blocks = all[axis].blocks,
                            .block_length = size / all[axis].blocks,
                            .count = size / all[axis].blocks};
        is_cut = true;
        int64_t chunk = divide_up(held.count, axis_sizes[axis]);
        int64_t skipped = min_i64(chunk * coordinates[axis], held.count);
        held.start += skipped;
        held.count = min_i64(chunk, held.count - skipped);
    }
    return held;
}

bool stripe_meets(stripe held, int64_t start, int64_t stop) {
    if (held.count == 0 || start >= stop)
        return false;
    int64_t block = start / held.block_length;
    block += start % held.block_length >= held.start + held.count;
    return block < held.blocks && block * held.block_length + held.start < stop;
}
