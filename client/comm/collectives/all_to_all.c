/* All-to-all and its special cases: moves parts between pairs of members, a piece of each part in
 * every round. */
#include "comm/collectives/all_to_all.h"

#include <inttypes.h>
#include <string.h>

/* One call, as the stages see it. */
typedef struct all_to_all_call {
    exchange *x;
    const collective *call;
    size_t size; /* of an element */
    int64_t piece_length;
} all_to_all_call;

/* What one member sends another: the elements of its input, and where they go in the other's
 * output. Each end can rely only on its own side. */
typedef struct part_transfer {
    span from;
    span to;
} part_transfer;

static part_transfer transfer_between(const collective *call, int32_t sender, int32_t receiver) {
    int32_t root = call->signature.root;
    span all = {.count = call->signature.count};
    switch (call->signature.kind) {
    case HPD__CALL__KIND__BROADCAST:
    case HPD__CALL__KIND__SEND:
        return sender == root && receiver != root ? (part_transfer){.from = all, .to = all}
                                                  : (part_transfer){0};
    case HPD__CALL__KIND__SCATTER: {
        span part = collective_part(call, receiver);
        return sender == root ? (part_transfer){.from = part, .to = {.count = part.count}}
                              : (part_transfer){0};
    }
    case HPD__CALL__KIND__ALL_TO_ALL:
        return (part_transfer){.from = collective_part(call, receiver),
                               .to = collective_output_part(call, sender)};
    default: {
        span part = collective_part(call, sender);
        bool receives = call->signature.kind == HPD__CALL__KIND__ALL_GATHER || receiver == root;
        return receives ? (part_transfer){.from = {.count = part.count}, .to = part}
                        : (part_transfer){0};
    }
    }
}

static void put_pieces(void *work, int64_t index) {
    const all_to_all_call *a = work;
    for (int32_t member = 0; member < a->x->members.count; member++) {
        span sent = span_piece(transfer_between(a->call, a->x->members.self, member).from,
                               a->piece_length, index);
        if (sent.count > 0)
            exchange_put(a->x, member, collective_input_at(a->call, member, sent.first),
                         (size_t)sent.count * a->size);
    }
}

static void take_pieces(void *work, int64_t index) {
    const all_to_all_call *a = work;
    for (int32_t member = 0; member < a->x->members.count; member++) {
        span due = span_piece(transfer_between(a->call, member, a->x->members.self).to,
                              a->piece_length, index);
        const void *data =
            due.count > 0 ? exchange_take(a->x, member, (size_t)due.count * a->size) : NULL;
        char *place = data ? collective_output_at(a->call, member, due.first) : NULL;
        if (place != data)
            memcpy(place, data, (size_t)due.count * a->size);
    }
}

static void reject_counts(exchange *x, int32_t sender, int64_t sent, int64_t expected) {
    const member_list *members = &x->members;
    uint32_t rank = members->ranks[members->self];
    failure_format(x->watchdog.why,
                   "rank %u is in %s and sends %" PRId64
                   " elements to rank %u, but rank %u is in it and expects %" PRId64,
                   members->ranks[sender],
                   signature_describe(x->call, members->communicator_id, rank).text, sent, rank,
                   rank, expected);
    x->has_failed = true;
    x->is_mismatch = true;
}

/* Takes a round to compare the sizes of an all-to-all's parts, each of which only its two ends
 * know, and gives the longest anywhere. A member that disagrees posts no more, so the call fails
 * for all. */
static int64_t agree_on_counts(exchange *x, const collective *call, int64_t longest) {
    int64_t(*told)[2] = exchange_scratch(x, (size_t)x->members.count * sizeof *told);
    for (int32_t member = 0; told && member < x->members.count; member++) {
        told[member][0] = collective_part(call, member).count;
        told[member][1] = longest;
        exchange_put(x, member, told[member], sizeof *told);
    }
    exchange_round(x);
    for (int32_t member = 0; member < x->members.count; member++) {
        int64_t heard[2];
        const void *data = exchange_take(x, member, sizeof heard);
        if (!data)
            break;
        memcpy(heard, data, sizeof heard);
        int64_t expected = transfer_between(call, member, x->members.self).to.count;
        if (heard[0] != expected)
            reject_counts(x, member, heard[0], expected);
        longest = max_i64(longest, heard[1]);
    }
    return longest;
}

static int64_t find_longest(exchange *x, const collective *call) {
    int64_t longest = 0;
    for (int32_t member = 0; member < x->members.count; member++)
        longest = max_i64(longest, collective_part(call, member).count);
    return call->signature.kind == HPD__CALL__KIND__ALL_TO_ALL ? agree_on_counts(x, call, longest)
                                                               : longest;
}

void all_to_all_run(exchange *x, const collective *call) {
    static exchange_stage *const STAGES[] = {put_pieces, take_pieces};
    all_to_all_call a = {.x = x, .call = call, .size = dtype_size(call->signature.dtype)};
    a.piece_length =
        max_i64((int64_t)(x->limits.bytes / a.size) / max_i64(x->members.count - 1, 1), 1);
    exchange_pipeline(x, STAGES, COUNT_OF(STAGES), divide_up(find_longest(x, call), a.piece_length),
                      &a);
}
