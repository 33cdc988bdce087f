/* Moves parts between pairs of members, a piece of each in every round. */
#include <inttypes.h>
#include <string.h>

#include "comm/collectives/collective.h"

typedef struct shuffle {
    exchange *x;
    const collective *call;
    size_t size; /* of an element */
    int64_t piece_length;
} shuffle;

/* What one member sends another: the elements of its input, and where they go in the other's
 * output. Each end can rely only on its own side. */
typedef struct movement {
    span from;
    span to;
} movement;

static movement movement_between(const collective *call, int32_t sender, int32_t receiver) {
    int32_t root = call->signature.root;
    span all = {.first = 0, .count = call->signature.count};
    switch (call->signature.kind) {
    case HPD__CALL__KIND__BROADCAST:
    case HPD__CALL__KIND__SEND:
        return sender == root && receiver != root ? (movement){.from = all, .to = all}
                                                  : (movement){0};
    case HPD__CALL__KIND__SCATTER: {
        span part = collective_part(call, receiver);
        return sender == root ? (movement){.from = part, .to = {.first = 0, .count = part.count}}
                              : (movement){0};
    }
    case HPD__CALL__KIND__ALL_TO_ALL:
        return (movement){
            .from = collective_part(call, receiver),
            .to = {.first = call->output_starts[sender],
                   .count = call->output_starts[sender + 1] - call->output_starts[sender]}};
    default: {
        span part = collective_part(call, sender);
        bool receives = call->signature.kind == HPD__CALL__KIND__ALL_GATHER || receiver == root;
        return receives ? (movement){.from = {.first = 0, .count = part.count}, .to = part}
                        : (movement){0};
    }
    }
}

static void put_pieces(void *work, int64_t index) {
    const shuffle *s = work;
    for (int32_t member = 0; member < s->x->members.count; member++) {
        span sent = span_piece(movement_between(s->call, s->x->members.self, member).from,
                               s->piece_length, index);
        if (sent.count > 0)
            exchange_put(s->x, member, collective_input_at(s->call, member, sent.first),
                         (size_t)sent.count * s->size);
    }
}

static void take_pieces(void *work, int64_t index) {
    const shuffle *s = work;
    for (int32_t member = 0; member < s->x->members.count; member++) {
        span due = span_piece(movement_between(s->call, member, s->x->members.self).to,
                              s->piece_length, index);
        const void *data =
            due.count > 0 ? exchange_take(s->x, member, (size_t)due.count * s->size) : NULL;
        char *place = data ? collective_output_at(s->call, member, due.first) : NULL;
        if (place != data)
            memcpy(place, data, (size_t)due.count * s->size);
    }
}

static void reject_counts(exchange *x, int32_t sender, int64_t sent, int64_t expected) {
    const roster *members = &x->members;
    uint32_t rank = members->ranks[members->self];
    failure_format(x->watch.why,
                   "rank %u is in %s and sends %" PRId64
                   " elements to rank %u, but rank %u is in it and expects %" PRId64,
                   members->ranks[sender],
                   signature_describe(x->call, members->communicator_id, rank).text, sent, rank,
                   rank, expected);
    x->has_failed = true;
    x->is_mismatch = true;
}

/* Only the two ends know a part's size. One that disagrees never posts the next round, so the call
 * ends well for nobody. Gives the longest part anywhere. */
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
        int64_t expected = movement_between(call, member, x->members.self).to.count;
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

void shuffle_run(exchange *x, const collective *call) {
    static exchange_stage *const STAGES[] = {put_pieces, take_pieces};
    shuffle s = {.x = x, .call = call, .size = dtype_size(call->signature.dtype)};
    s.piece_length =
        max_i64((int64_t)(x->round_bytes / s.size) / max_i64(x->members.count - 1, 1), 1);
    exchange_pipeline(x, STAGES, COUNT_OF(STAGES), divide_up(find_longest(x, call), s.piece_length),
                      &s);
}
