/* Forwards the pieces of a collective between its members, and holds the members to their window.
 *
 * A member sends round r only when it has everyone's round r - window, which they sent only when
 * they had its round r - 2 * window. So at most two windows of each member's rounds are on their
 * way. */
#include "daemon/broker/relay.h"

#include <stdlib.h>

#include "common/program/must.h"

enum { WINDOW = 2 };
static const int64_t LARGEST_ROUND_BYTES = MIB;
static const int64_t SMALLEST_PIECE_BYTES = 32;

typedef struct relay_member {
    int64_t pieces_sent;
    bool has_finished;
} relay_member;

struct relay {
    router *sender;
    const peer_id *peers;
    relay_member *members;
    uint32_t member_count;
    uint32_t finished;
    size_t piece_bytes;
    int64_t rounds_allowed;
};

relay *relay_create(router *sender, const peer_id *peers, uint32_t members, size_t budget,
                    Hpd__Grant *grant, size_t *bytes) {
    int64_t rounds_held = (int64_t)members * 2 * WINDOW;
    int64_t round_bytes = min_i64(LARGEST_ROUND_BYTES, (int64_t)budget / rounds_held);
    if (round_bytes < members * SMALLEST_PIECE_BYTES)
        return NULL;
    relay *self = must_allocate(1, sizeof *self);
    *self = (relay){.sender = sender,
                    .peers = peers,
                    .members = must_allocate(members, sizeof *self->members),
                    .member_count = members,
                    .piece_bytes = (size_t)round_bytes / (members - 1)};
    grant->bytes = (uint64_t)round_bytes;
    grant->window = WINDOW;
    *bytes = (size_t)(rounds_held * round_bytes);
    return self;
}

void relay_destroy(relay *self) {
    if (self)
        free(self->members);
    free(self);
}

static bool has_credit(relay *self, const relay_member *sender) {
    int64_t pieces_in_round = self->member_count - 1;
    int64_t round = sender->pieces_sent / pieces_in_round;
    if (round < self->rounds_allowed)
        return true;
    int64_t fewest = INT64_MAX;
    for (uint32_t member = 0; member < self->member_count; member++)
        fewest = min_i64(fewest, self->members[member].pieces_sent);
    self->rounds_allowed = divide_up(fewest, pieces_in_round) + WINDOW;
    return round < self->rounds_allowed;
}

bool relay_take_piece(relay *self, const Hpd__Piece *piece, zmq_msg_t *payloads, int count,
                      failure *why) {
    relay_member *sender = &self->members[piece->from];
    if (piece->to >= self->member_count || count > 1 ||
        (count == 1 && zmq_msg_size(payloads) > self->piece_bytes))
        return FAIL(why, "sent a piece for no member, or of more than one frame of %zu bytes",
                    self->piece_bytes);
    if (!has_credit(self, sender))
        return FAIL(why, "sent a piece without credit");
    sender->pieces_sent++;
    packed header = wire_pack_reply(WIRE_REPLY(PIECE, piece, (Hpd__Piece *)piece));
    must(header.data);
    router_send(self->sender, self->peers[piece->to], header, count > 0 ? payloads : NULL);
    free(header.data);
    return true;
}

void relay_take_finish(relay *self, uint32_t member) {
    self->finished += !self->members[member].has_finished;
    self->members[member].has_finished = true;
}

bool relay_is_done(const relay *self) {
    return self->finished == self->member_count;
}
