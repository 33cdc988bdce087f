/* Delivers messages in order, late, sometimes twice, and never across a partition. */
#include "network.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "hpd.h"

static const double SLOW_PACKET_RATE = 0.01;
static const double SLOWEST_PACKET_SECONDS = LEASE / 8.0;

typedef struct packet {
    double arrives_at;
    packed bytes;
} packet;

static void destroy_packet(void *letter_pointer) {
    packet *self = letter_pointer;
    free(self->bytes.data);
    free(self);
}

static void append(world *w, wire_queue *into, packed bytes) {
    packet *added = must_allocate(1, sizeof *added);
    double delay =
        world_draw(w, world_chance(w, SLOW_PACKET_RATE) ? SLOWEST_PACKET_SECONDS : w->latency);
    into->busy_until = fmax(into->busy_until, w->now + delay);
    *added = (packet){.arrives_at = into->busy_until, .bytes = bytes};
    list_append(&into->packets, added);
}

/* Queues a message, and sometimes a duplicate. That may be of an earlier message, and so come after
 * its successors. */
static void dispatch(world *w, wire_queue *into, packed bytes) {
    append(w, into, bytes);
    if (!world_chance(w, w->duplicate_rate))
        return;
    const packet *first = into->packets.items[(size_t)world_draw(w, (double)into->packets.count)];
    packed copy = {.data = must_allocate(first->bytes.size, 1), .size = first->bytes.size};
    memcpy(copy.data, first->bytes.data, copy.size);
    append(w, into, copy);
}

/* The next message that has arrived, for wire_free; or NULL. */
static void *take(const world *w, wire_queue *from, const ProtobufCMessageDescriptor *type) {
    packet *first = from->packets.count > 0 ? from->packets.items[0] : NULL;
    if (!first || first->arrives_at > w->now)
        return NULL;
    void *message = must(wire_unpack(type, first->bytes.data, first->bytes.size));
    destroy_packet(first);
    list_remove(&from->packets, 0, 1);
    return message;
}

static void lose_some(world *w, wire_queue *from, bool takes_first) {
    size_t count = (size_t)world_draw(w, (double)from->packets.count + 1);
    size_t first = takes_first ? 0 : from->packets.count - count;
    for (size_t i = first; i < first + count; i++)
        destroy_packet(from->packets.items[i]);
    if (count > 0)
        list_remove(&from->packets, first, count);
}

channel *channel_open(world *w, client *owner) {
    channel *self = must_allocate(1, sizeof *self);
    self->owner = owner;
    list_append(&w->channels, self);
    return self;
}

void channel_close(world *w, channel *self) {
    if (!self)
        return;
    lose_some(w, &self->up, false);
    self->is_closed = true;
}

static void report_loss(world *w, channel *self) {
    peer_id lost = self->peer;
    self->peer = 0;
    if (lost != 0 && w->daemon.core)
        hpd_step(w, &(core_event){.kind = CORE_PEER_LOST, .peer = lost});
}

/* What was not on the wire yet goes through the next connection. */
void channel_break(world *w, channel *self) {
    if (self->peer == 0)
        return;
    lose_some(w, &self->down, false);
    lose_some(w, &self->up, true);
    self->is_broken = true;
    report_loss(w, self);
}

void channel_send(world *w, channel *self, packed request) {
    dispatch(w, &self->up, request);
}

void network_send_reply(world *w, peer_id peer, packed reply) {
    for (size_t i = 0; i < w->channels.count; i++) {
        channel *each = w->channels.items[i];
        if (each->peer == peer && !each->is_closed) {
            dispatch(w, &each->down, reply);
            return;
        }
    }
    free(reply.data);
}

Hpd__Reply *channel_receive(world *w, channel *self, bool *has_broken) {
    *has_broken = false;
    if (self->owner->cut_until > w->now)
        return NULL;
    if (self->is_broken && self->down.packets.count == 0) {
        self->is_broken = false;
        *has_broken = true;
    }
    return take(w, &self->down, &hpd__reply__descriptor);
}

static void deliver(world *w, channel *self) {
    if (self->owner->cut_until > w->now || self->is_broken)
        return;
    if (self->peer == 0 && !self->is_closed && self->owner->frozen_until <= w->now)
        self->peer = ++w->last_peer;
    for (Hpd__Request *request;
         self->peer != 0 && (request = take(w, &self->up, &hpd__request__descriptor));) {
        hpd_step(w, &(core_event){.kind = CORE_REQUEST,
                                  .peer = self->peer,
                                  .request = request,
                                  .caller = &(principal){.name = "user"}});
        wire_free(request);
    }
    if (self->is_closed && self->up.packets.count == 0)
        report_loss(w, self);
}

void network_deliver(world *w) {
    size_t count = w->channels.count;
    size_t first = (size_t)world_draw(w, (double)count);
    for (size_t i = 0; i < count && w->daemon.core; i++)
        deliver(w, w->channels.items[(first + i) % count]);
}

static void destroy_channel(void *channel_pointer) {
    channel *self = channel_pointer;
    list_clear(&self->up.packets, destroy_packet);
    list_clear(&self->down.packets, destroy_packet);
    free(self);
}

void network_destroy(world *w) {
    list_clear(&w->channels, destroy_channel);
}
