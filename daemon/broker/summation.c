/* Reduces the members' chunks in the fixed summation tree, in the very frames that they arrived in.
 *
 * A member may send chunk i only when it has the result of chunk i - window. So at most a window of
 * chunks from each subtree, and a window of results on their way out, exist at any time. */
#include "daemon/broker/summation.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/dtype.h"
#include "common/program/must.h"

enum { WINDOW = 4 };
static const int64_t LARGEST_CHUNK_BYTES = 512 * KIB; /* joined while it is still in cache */
static const int64_t SMALLEST_CHUNK_BYTES = 256;

typedef struct contributor {
    int64_t first_subtree; /* among those of all members */
    int subtree_count;
    int64_t chunks_sent;
} contributor;

struct summation {
    summation_config config;
    contributor *members;
    int64_t subtree_count;
    reduce_term *terms; /* for each subtree */
    zmq_msg_t *frames;  /* [WINDOW][subtree_count] */
    uint32_t arrivals[WINDOW];
    int64_t chunk_elements;
    int64_t chunk_count;
    int64_t chunks_summed;
};

static void plan(summation *self) {
    const summation_config *config = &self->config;
    self->members = must_allocate(config->members, sizeof *self->members);
    self->terms = must_allocate((size_t)tree_most_subtrees(config->call->terms, config->members),
                                sizeof *self->terms);
    tree_stack stack = {.terms = config->call->terms};
    for (uint32_t member = 0; member < config->members; member++) {
        span subtrees[TREE_MAX_SUBTREES];
        int count = tree_split(signature_terms_of(config->call, config->members, member),
                               stack.terms, subtrees);
        self->members[member] =
            (contributor){.first_subtree = self->subtree_count, .subtree_count = count};
        for (int i = 0; i < count; i++)
            self->terms[self->subtree_count++].additions = tree_push(&stack, subtrees[i]);
    }
}

summation *summation_create(const summation_config *config, size_t budget, Hpd__Grant *grant,
                            size_t *bytes) {
    summation *self = must_allocate(1, sizeof *self);
    self->config = *config;
    plan(self);
    int64_t held_at_once = WINDOW * (self->subtree_count + 1);
    int64_t chunk_bytes = min_i64(LARGEST_CHUNK_BYTES, (int64_t)budget / held_at_once);
    if (chunk_bytes < SMALLEST_CHUNK_BYTES) {
        summation_destroy(self);
        return NULL;
    }
    int64_t size = (int64_t)dtype_size(config->call->dtype);
    self->chunk_elements = chunk_bytes / size;
    self->chunk_count = divide_up(config->call->count, self->chunk_elements);
    self->frames = must_allocate((size_t)(WINDOW * self->subtree_count), sizeof *self->frames);
    for (int64_t i = 0; i < WINDOW * self->subtree_count; i++)
        zmq_msg_init(&self->frames[i]);
    grant->bytes = (uint64_t)(self->chunk_elements * size);
    grant->window = WINDOW;
    *bytes = (size_t)(held_at_once * min_i64(chunk_bytes, config->call->count * size));
    return self;
}

void summation_destroy(summation *self) {
    if (!self)
        return;
    for (int64_t i = 0; self->frames && i < WINDOW * self->subtree_count; i++)
        zmq_msg_close(&self->frames[i]);
    free(self->frames);
    free(self->terms);
    free(self->members);
    free(self);
}

static size_t elements_in_chunk(const summation *self, int64_t index) {
    return (size_t)min_i64(self->chunk_elements,
                           self->config.call->count - index * self->chunk_elements);
}

static zmq_msg_t *frames_of_chunk(const summation *self, int64_t index) {
    return &self->frames[index % WINDOW * self->subtree_count];
}

static void send_result(const summation *self, int64_t index, zmq_msg_t *result) {
    const summation_config *config = &self->config;
    Hpd__Sum sum = HPD__SUM__INIT;
    sum.communicator_id = config->communicator_id;
    sum.index = (uint64_t)index;
    packed header = wire_pack_reply(WIRE_REPLY(SUM, sum, &sum));
    must(header.data);
    for (uint32_t member = 0; member < config->members; member++)
        router_send(config->sender, config->peers[member], header,
                    signature_gives_result_to(config->call, member) ? result : NULL);
    free(header.data);
}

static void sum_chunk(summation *self, int64_t index) {
    zmq_msg_t *held = frames_of_chunk(self, index);
    for (int64_t i = 0; i < self->subtree_count; i++)
        self->terms[i].data = zmq_msg_data(&held[i]);
    if (self->subtree_count > 1)
        reduce_terms(signature_reducer(self->config.call), self->terms, self->subtree_count, true,
                     zmq_msg_data(&held[0]), elements_in_chunk(self, index));
    send_result(self, index, &held[0]);
    for (int64_t i = 0; i < self->subtree_count; i++) {
        zmq_msg_close(&held[i]);
        zmq_msg_init(&held[i]);
    }
    self->arrivals[index % WINDOW] = 0;
    self->chunks_summed++;
}

bool summation_take_chunk(summation *self, const Hpd__Chunk *chunk, zmq_msg_t *payloads, int count,
                          failure *why) {
    contributor *sender = &self->members[chunk->member];
    if (chunk->index != (uint64_t)sender->chunks_sent ||
        sender->chunks_sent >= min_i64(self->chunk_count, self->chunks_summed + WINDOW))
        return FAIL(why, "sent chunk %" PRIu64 " without credit", chunk->index);
    int64_t index = sender->chunks_sent++;
    size_t bytes = elements_in_chunk(self, index) * dtype_size(self->config.call->dtype);
    bool well_formed = count == sender->subtree_count;
    for (int i = 0; i < count; i++)
        well_formed = well_formed && zmq_msg_size(&payloads[i]) == bytes;
    if (!well_formed)
        return FAIL(why, "sent chunk %" PRId64 " without its %d frames of %zu bytes", index,
                    sender->subtree_count, bytes);
    for (int i = 0; i < count; i++)
        zmq_msg_move(&frames_of_chunk(self, index)[sender->first_subtree + i], &payloads[i]);
    if (++self->arrivals[index % WINDOW] == self->config.members)
        sum_chunk(self, index);
    return true;
}

bool summation_is_done(const summation *self) {
    return self->chunks_summed == self->chunk_count;
}
