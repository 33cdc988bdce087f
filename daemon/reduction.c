/* Sums chunks in the fixed tree, in the very frames that they arrived in.
 *
 * A member may send chunk i only when it has the sum of chunk i - window. So at most a window of
 * chunks from each subtree, and a window of sums on their way out, exist at any time. */
#include "daemon/reduction.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/program/must.h"
#include "common/reduce.h"

enum { WINDOW = 4 };
static const int64_t LARGEST_CHUNK_BYTES = 256 * KIB; /* summed while it is still in cache */
static const int64_t SMALLEST_CHUNK_BYTES = 256;
static const uint64_t MAX_ELEMENTS = (uint64_t)1 << 48;

typedef struct member {
    peer_id peer;
    Hpd__Offer *offer;
    size_t first_subtree; /* among those of all members */
    int64_t chunks_sent;
} member;

struct reduction {
    router *sender;
    size_t budget;
    member *members; /* by rank */
    uint32_t member_count;
    uint32_t offers;
    uint32_t first_rank;
    const Hpd__Offer *call; /* the first offer */

    /* Once granted: */
    size_t subtree_count;
    int *additions;    /* for each subtree, the result of tree_push */
    zmq_msg_t *frames; /* [WINDOW][subtree_count] */
    uint32_t arrivals[WINDOW];
    int64_t chunk_elements;
    int64_t chunk_count;
    int64_t chunks_summed;
};

reduction *reduction_create(router *sender, uint32_t members, size_t budget) {
    reduction *self = must_allocate(1, sizeof *self);
    self->sender = sender;
    self->budget = budget;
    self->member_count = members;
    self->members = must_allocate(members, sizeof *self->members);
    return self;
}

void reduction_destroy(reduction *self) {
    for (size_t i = 0; self->frames && i < WINDOW * self->subtree_count; i++)
        zmq_msg_close(&self->frames[i]);
    for (uint32_t rank = 0; rank < self->member_count; rank++)
        wire_free(self->members[rank].offer);
    free(self->frames);
    free(self->additions);
    free(self->members);
    free(self);
}

static phrase describe_offer(const Hpd__Offer *offer) {
    return phrase_format("reduction %" PRIu64 " \"%s\" (%" PRIu64 " %s, %" PRIu64 " terms)",
                         offer->sequence, offer->label, offer->count, dtype_name(offer->dtype),
                         offer->terms);
}

phrase reduction_describe(const reduction *self) {
    return phrase_format("rank %u is in %s", self->first_rank, describe_offer(self->call).text);
}

static void send_to_all(reduction *self, Hpd__Reply *reply, zmq_msg_t *payload) {
    packed header = wire_pack_reply(reply);
    must(header.data);
    for (uint32_t rank = 0; rank < self->member_count; rank++)
        router_send(self->sender, self->members[rank].peer, header, payload);
    free(header.data);
}

/* Works out the additions that turn the members' subtrees, in order, into the whole sum. */
static bool plan_additions(reduction *self, failure *why) {
    self->additions = must_allocate(self->subtree_count, sizeof *self->additions);
    tree_stack stack = {.terms = (int64_t)self->call->terms};
    int64_t covered = 0;
    size_t planned = 0;
    for (uint32_t rank = 0; rank < self->member_count; rank++) {
        const Hpd__Offer *offer = self->members[rank].offer;
        self->members[rank].first_subtree = planned;
        for (size_t i = 0; i < offer->n_subtrees; i++) {
            span subtree = {(int64_t)offer->subtrees[i]->first, (int64_t)offer->subtrees[i]->count};
            if (subtree.first != covered || !tree_is_subtree(subtree, stack.terms))
                return FAIL(why, "%s, but rank %u does not offer a subtree at term %" PRId64,
                            reduction_describe(self).text, rank, covered);
            covered += subtree.count;
            self->additions[planned++] = tree_push(&stack, subtree);
        }
    }
    if (covered < stack.terms)
        return FAIL(why, "%s, but nobody offers term %" PRId64, reduction_describe(self).text,
                    covered);
    return true;
}

static bool grant(reduction *self, failure *why) {
    if (!plan_additions(self, why))
        return false;
    int64_t chunk_bytes = min_i64(LARGEST_CHUNK_BYTES,
                                  (int64_t)(self->budget / (WINDOW * (self->subtree_count + 1))));
    if (chunk_bytes < SMALLEST_CHUNK_BYTES)
        return FAIL(why, "%s, whose %zu partial sums do not fit hpd's --broker-memory",
                    reduction_describe(self).text, self->subtree_count);
    self->chunk_elements = chunk_bytes / (int64_t)dtype_size(self->call->dtype);
    self->chunk_count = divide_up((int64_t)self->call->count, self->chunk_elements);
    self->frames = must_allocate(WINDOW * self->subtree_count, sizeof *self->frames);
    for (size_t i = 0; i < WINDOW * self->subtree_count; i++)
        zmq_msg_init(&self->frames[i]);

    Hpd__Grant credit = HPD__GRANT__INIT;
    credit.sequence = self->call->sequence;
    credit.chunk_elements = (uint64_t)self->chunk_elements;
    credit.window = WINDOW;
    send_to_all(self, WIRE_REPLY(GRANT, grant, &credit), NULL);
    return true;
}

static bool is_servable(const Hpd__Offer *offer) {
    return reduce_supports(offer->dtype) && text_is_name(offer->label) &&
           offer->count <= MAX_ELEMENTS && offer->terms >= 1 && offer->terms <= TREE_MAX_TERMS &&
           offer->n_subtrees <= TREE_MAX_SUBTREES;
}

static bool is_same_call(const Hpd__Offer *a, const Hpd__Offer *b) {
    return a->sequence == b->sequence && a->dtype == b->dtype && a->count == b->count &&
           a->terms == b->terms && strcmp(a->label, b->label) == 0;
}

bool reduction_take_offer(reduction *self, uint32_t rank, peer_id peer, const Hpd__Offer *offer,
                          failure *why) {
    member *offering = &self->members[rank];
    if (self->call && !is_same_call(self->call, offer))
        return FAIL(why, "%s, but rank %u is in %s", reduction_describe(self).text, rank,
                    describe_offer(offer).text);
    if (!is_servable(offer))
        return FAIL(why, "rank %u is in %s, which hpd cannot serve", rank,
                    describe_offer(offer).text);
    if (offering->offer)
        return FAIL(why, "rank %u offered %s twice", rank, describe_offer(offer).text);
    offering->peer = peer;
    offering->offer = must(wire_copy(&offer->base));
    self->subtree_count += offer->n_subtrees;
    if (!self->call) {
        self->call = offering->offer;
        self->first_rank = rank;
    }
    return ++self->offers < self->member_count || grant(self, why);
}

bool reduction_knows(const reduction *self, uint32_t rank, peer_id peer) {
    return rank < self->member_count && self->members[rank].peer == peer;
}

static size_t elements_in_chunk(const reduction *self, int64_t index) {
    return (size_t)min_i64(self->chunk_elements,
                           (int64_t)self->call->count - index * self->chunk_elements);
}

static zmq_msg_t *frames_of_chunk(const reduction *self, int64_t index) {
    return &self->frames[(size_t)(index % WINDOW) * self->subtree_count];
}

static void sum_chunk(reduction *self, int64_t index) {
    zmq_msg_t *terms = frames_of_chunk(self, index);
    void *sums[TREE_MAX_SUBTREES] = {0};
    int depth = 0;
    for (size_t i = 0; i < self->subtree_count; i++) {
        sums[depth++] = zmq_msg_data(&terms[i]);
        for (int left = self->additions[i]; left > 0; left--, depth--)
            reduce_add(self->call->dtype, sums[depth - 2], sums[depth - 1],
                       elements_in_chunk(self, index));
    }
    Hpd__Sum sum = HPD__SUM__INIT;
    sum.sequence = self->call->sequence;
    sum.index = (uint64_t)index;
    send_to_all(self, WIRE_REPLY(SUM, sum, &sum), &terms[0]);
    for (size_t i = 0; i < self->subtree_count; i++) {
        zmq_msg_close(&terms[i]);
        zmq_msg_init(&terms[i]);
    }
    self->arrivals[index % WINDOW] = 0;
    self->chunks_summed++;
}

static bool has_credit(const reduction *self, const member *sender, const Hpd__Chunk *chunk) {
    return chunk->sequence == self->call->sequence &&
           chunk->index == (uint64_t)sender->chunks_sent &&
           sender->chunks_sent < min_i64(self->chunk_count, self->chunks_summed + WINDOW);
}

bool reduction_take_chunk(reduction *self, uint32_t rank, const Hpd__Chunk *chunk,
                          zmq_msg_t *payloads, int count, failure *why) {
    member *sender = &self->members[rank];
    if (!has_credit(self, sender, chunk))
        return FAIL(why, "rank %u sent chunk %" PRIu64 " of %s without credit", rank, chunk->index,
                    describe_offer(self->call).text);
    int64_t index = sender->chunks_sent++;
    size_t bytes = elements_in_chunk(self, index) * dtype_size(self->call->dtype);
    bool well_formed = (size_t)count == sender->offer->n_subtrees;
    for (int i = 0; i < count; i++)
        well_formed = well_formed && zmq_msg_size(&payloads[i]) == bytes;
    if (!well_formed)
        return FAIL(why, "rank %u sent chunk %" PRId64 " of %s without its %zu frames of %zu bytes",
                    rank, index, describe_offer(self->call).text, sender->offer->n_subtrees, bytes);
    for (int i = 0; i < count; i++)
        zmq_msg_move(&frames_of_chunk(self, index)[sender->first_subtree + (size_t)i],
                     &payloads[i]);
    if (++self->arrivals[index % WINDOW] == self->member_count)
        sum_chunk(self, index);
    return true;
}

bool reduction_is_done(const reduction *self) {
    return self->frames && self->chunks_summed == self->chunk_count;
}

bool reduction_awaits(const reduction *self, uint32_t rank) {
    if (!self->frames)
        return !self->members[rank].offer;
    return self->members[rank].chunks_sent == self->chunks_summed;
}
