/* Streams a call's chunks to hpd within the credit granted, and takes the results. */
#include <inttypes.h>
#include <string.h>

#include "comm/collectives/collective.h"

typedef struct stream {
    exchange *x;
    const collective *call;
    int subtree_count;
    size_t size; /* of an element */
    int64_t chunk_length;
} stream;

static span chunk_of(const stream *s, int64_t index) {
    return span_piece((span){.first = 0, .count = s->call->signature.count}, s->chunk_length,
                      index);
}

static void send_chunk(const stream *s, int64_t index) {
    exchange *x = s->x;
    span elements = chunk_of(s, index);
    item items[TREE_MAX_SUBTREES];
    for (int i = 0; i < s->subtree_count; i++)
        items[i] = (item){.member = 0,
                          .data = collective_subtree(s->call, i) + (size_t)elements.first * s->size,
                          .bytes = (size_t)elements.count * s->size};
    Hpd__Chunk chunk = HPD__CHUNK__INIT;
    chunk.communicator_id = x->members.communicator_id;
    chunk.sequence = s->call->signature.sequence;
    chunk.member = (uint32_t)x->members.self;
    chunk.index = (uint64_t)index;
    exchange_note(x, switchboard_send_request(x->links->switchboard,
                                              WIRE_REQUEST(CHUNK, chunk, &chunk),
                                              &(cargo){.items = items,
                                                       .count = (size_t)s->subtree_count,
                                                       .member = 0,
                                                       .loans = &x->loans},
                                              x->watch.why));
}

/* The result may overwrite its own terms: hpd could not have sent it before it had them all. */
static void take_sum(const stream *s, int64_t index) {
    exchange *x = s->x;
    delivery *sum =
        inbox_await(switchboard_inbox(x->links->switchboard), x->members.communicator_id,
                    INBOX_FROM_HPD, WATCH_NOBODY, &x->watch);
    if (!exchange_note(x, sum != NULL))
        return;
    watch_end(&x->watch, WATCH_NOBODY);
    span elements = chunk_of(s, index);
    size_t bytes = (size_t)elements.count * s->size;
    bool has_result = signature_gives_result_to(&s->call->signature, x->members.self);
    bool is_expected = sum->header->body_case == HPD__REPLY__BODY_SUM &&
                       sum->header->sum->index == (uint64_t)index &&
                       sum->frame_count == has_result &&
                       (!has_result || zmq_msg_size(sum->frames) == bytes);
    if (!is_expected)
        exchange_note(
            x, FAIL(x->watch.why, "had something other than chunk %" PRId64 " from hpd", index));
    else if (has_result)
        memcpy((char *)s->call->output + (size_t)elements.first * s->size,
               zmq_msg_data(sum->frames), bytes);
    delivery_destroy(sum);
}

void brokered_run(exchange *x, const collective *call) {
    span subtrees[TREE_MAX_SUBTREES];
    span own = signature_terms_of(&call->signature, x->members.count, x->members.self);
    stream s = {.x = x,
                .call = call,
                .subtree_count = tree_split(own, call->signature.terms, subtrees),
                .size = dtype_size(call->signature.dtype)};
    s.chunk_length = max_i64((int64_t)(x->round_bytes / s.size), 1);
    int64_t count = divide_up(call->signature.count, s.chunk_length);
    for (int64_t received = 0, sent = 0; received < count && !x->has_failed; received++) {
        for (; sent < min_i64(count, received + x->window) && !x->has_failed; sent++)
            send_chunk(&s, sent);
        if (!x->has_failed)
            take_sum(&s, received);
    }
}
