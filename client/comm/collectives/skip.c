/* Fills in the output of a collective call without communicating. */
#include "comm/collectives/skip.h"

#include <string.h>

/* Fills `count` elements of the output with as many of `source` as there are, and then zeros. */
static void fill(const collective *call, void *output, int64_t count, const void *source,
                 int64_t available) {
    size_t size = dtype_size(call->signature.dtype);
    size_t copied = source ? (size_t)min_i64(count, available) * size : 0;
    if (copied > 0)
        memmove(output, source, copied);
    if (copied < (size_t)count * size)
        memset((char *)output + copied, 0, (size_t)count * size - copied);
}

/* Reduces one copy of `own` for each member into the output. */
static void reduce_copies(const collective *call, const member_list *members, const void *own,
                          int64_t count) {
    reduce_term terms[WIRE_MAX_WORLD_SIZE];
    if (!own || count == 0) {
        fill(call, call->output, count, NULL, 0);
        return;
    }
    for (int32_t member = 0; member < members->count; member++)
        terms[member] = (reduce_term){.data = own, .additions = member > 0};
    reducer how = signature_reducer(&call->signature);
    how.terms = members->count;
    reduce_terms(how, terms, members->count, true, call->output, (size_t)count);
}

/* Gives the output's part for each member the `count` elements of `own`. */
static void repeat(const collective *call, const member_list *members, const void *own,
                   int64_t count) {
    for (int32_t member = 0; member < members->count; member++) {
        span part = collective_output_part(call, member);
        if (part.count > 0)
            fill(call, collective_output_at(call, member, part.first), part.count, own, count);
    }
}

/* The member's own part of an input that has one for each, or NULL if it brings none. */
static const void *own_part_of_input(const collective *call, int32_t self) {
    span own = collective_part(call, self);
    bool has_part = own.count > 0 && (call->input || call->input_parts);
    return has_part ? collective_input_at(call, self, own.first) : NULL;
}

void collective_skip(collective *call, const member_list *members) {
    Hpd__Call__Kind kind = call->signature.kind;
    int32_t self = members->self;
    bool is_root = self == call->signature.root;
    int64_t own_count = collective_part(call, self).count;
    if (kind == HPD__CALL__KIND__ALL_REDUCE || (kind == HPD__CALL__KIND__REDUCE && is_root))
        reduce_copies(call, members, call->input, call->signature.count);
    else if (kind == HPD__CALL__KIND__REDUCE_SCATTER)
        reduce_copies(call, members, own_part_of_input(call, self), own_count);
    else if (kind == HPD__CALL__KIND__ALL_GATHER || (kind == HPD__CALL__KIND__GATHER && is_root))
        repeat(call, members, call->input, own_count);
    else if (kind == HPD__CALL__KIND__ALL_TO_ALL)
        repeat(call, members, own_part_of_input(call, self), own_count);
    else if (kind == HPD__CALL__KIND__SCATTER)
        fill(call, call->output, own_count, is_root ? own_part_of_input(call, self) : NULL,
             own_count);
    else if (kind == HPD__CALL__KIND__SEND && !is_root)
        fill(call, call->output, call->signature.count, NULL, 0);
    call->has_failed = false;
    call->is_done = true;
}
