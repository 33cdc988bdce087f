/* Compares the members' offers of a call, and hands the call to a summation or a relay. */
#include "daemon/broker/brokered_call.h"

#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/program/must.h"

brokered_call *brokered_call_create(router *sender, const Hpd__RankSlot *rank_slot,
                                    const Hpd__Offer *offer, const communicator_members *members) {
    brokered_call *self = must_allocate(1, sizeof *self);
    *self = (brokered_call){.sender = sender,
                            .job = rank_slot->job,
                            .generation = *offer->generation,
                            .communicator_id = offer->communicator_id,
                            .call = signature_from_call(offer->call),
                            .first_rank = rank_slot->rank,
                            .member_count = members->count};
    self->ranks = must_allocate(members->count, sizeof *self->ranks);
    memcpy(self->ranks, members->ranks, members->count * sizeof *self->ranks);
    self->peers = must_allocate(members->count, sizeof *self->peers);
    hpd__grant__init(&self->grant);
    self->grant.communicator_id = self->communicator_id;
    return self;
}

void brokered_call_destroy(void *item) {
    brokered_call *self = item;
    summation_destroy(self->summation);
    relay_destroy(self->relay);
    free(self->ranks);
    free(self->peers);
    free(self);
}

static phrase describe(const brokered_call *self, uint32_t rank) {
    return signature_describe(&self->call, self->communicator_id, rank);
}

static bool is_servable(const brokered_call *self) {
    const signature *call = &self->call;
    if (self->member_count < 2 || call->kind > HPD__CALL__KIND__SEND)
        return false;
    if (!signature_is_summed(call))
        return true;
    return reducer_is_valid(signature_reducer(call)) && call->count >= 0 &&
           call->count <= WIRE_MAX_ELEMENTS && (uint32_t)call->root < self->member_count &&
           call->terms >= 1 &&
           call->terms <= (call->kind == HPD__CALL__KIND__BROADCAST ? 1 : TREE_MAX_TERMS);
}

static bool prepare(brokered_call *self, size_t budget, failure *why) {
    if (!is_servable(self))
        return FAIL(why, "rank %u is in %s, which hpd cannot serve", self->first_rank,
                    describe(self, self->first_rank).text);
    if (self->call.kind == HPD__CALL__KIND__BARRIER)
        return true;
    if (signature_is_summed(&self->call))
        self->summation =
            summation_create(&(summation_config){.sender = self->sender,
                                                 .communicator_id = self->communicator_id,
                                                 .call = &self->call,
                                                 .peers = self->peers,
                                                 .members = self->member_count},
                             budget, &self->grant, &self->bytes);
    else
        self->relay = relay_create(self->sender, self->peers, self->member_count, budget,
                                   &self->grant, &self->bytes);
    return self->summation || self->relay ||
           FAIL(why, "rank %u is in %s, whose %u members do not fit hpd's --broker-memory",
                self->first_rank, describe(self, self->first_rank).text, self->member_count);
}

bool brokered_call_take_offer(brokered_call *self, uint32_t rank, peer_id peer,
                              const Hpd__Offer *offer, size_t budget, failure *why) {
    signature offered = signature_from_call(offer->call);
    if (!signature_equal(&self->call, &offered)) {
        signature_explain_mismatch(why, self->communicator_id, self->first_rank, &self->call, rank,
                                   &offered);
        return false;
    }
    uint32_t member = 0;
    while (member < self->member_count && self->ranks[member] != rank)
        member++;
    if (member == self->member_count || self->peers[member] != 0)
        return FAIL(why, "rank %u offered %s twice, or is not a member", rank,
                    describe(self, rank).text);
    self->peers[member] = peer;
    self->grant.last_rank = rank;
    return ++self->offers < self->member_count || prepare(self, budget, why);
}

void brokered_call_grant(brokered_call *self) {
    packed header = wire_pack_reply(WIRE_REPLY(GRANT, grant, &self->grant));
    must(header.data);
    for (uint32_t member = 0; member < self->member_count; member++)
        router_send(self->sender, self->peers[member], header, NULL);
    free(header.data);
    self->is_granted = true;
}

static uint32_t sender_of(const Hpd__Request *request) {
    if (request->body_case == HPD__REQUEST__BODY_CHUNK)
        return request->chunk->member;
    return request->body_case == HPD__REQUEST__BODY_PIECE ? request->piece->from
                                                          : request->finish->member;
}

static bool serve(brokered_call *self, const Hpd__Request *request, zmq_msg_t *payloads, int count,
                  failure *why) {
    bool is_chunk = request->body_case == HPD__REQUEST__BODY_CHUNK;
    if (!self->is_granted || !(is_chunk ? (void *)self->summation : (void *)self->relay))
        return FAIL(why, "sent data that was not asked for");
    if (is_chunk)
        return summation_take_chunk(self->summation, request->chunk, payloads, count, why);
    if (request->body_case == HPD__REQUEST__BODY_PIECE)
        return relay_take_piece(self->relay, request->piece, payloads, count, why);
    relay_take_finish(self->relay, request->finish->member);
    return true;
}

bool brokered_call_take_data(brokered_call *self, peer_id peer, const Hpd__Request *request,
                             zmq_msg_t *payloads, int count, failure *why) {
    uint32_t member = sender_of(request);
    failure fault;
    if (member >= self->member_count || self->peers[member] != peer ||
        serve(self, request, payloads, count, &fault))
        return true;
    return FAIL(why, "rank %u %s, in %s", self->ranks[member], fault.text,
                describe(self, self->ranks[member]).text);
}

bool brokered_call_is_done(const brokered_call *self) {
    return self->is_granted && (!self->summation || summation_is_done(self->summation)) &&
           (!self->relay || relay_is_done(self->relay));
}
