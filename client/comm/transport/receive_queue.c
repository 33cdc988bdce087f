/* Reads messages of any number of frames, and queues them. */
#include "comm/transport/receive_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/wire/signature.h"

void delivery_destroy(delivery *self) {
    if (!self)
        return;
    for (size_t i = 0; i < self->frame_count; i++)
        zmq_msg_close(&self->frames[i]);
    free(self->frames);
    wire_free(self->header);
    free(self);
}

/* The array doubles whenever its count is a power of two. */
static bool add_frame(delivery *self, zmq_msg_t *frame) {
    size_t count = self->frame_count;
    if ((count & (count - 1)) == 0) {
        zmq_msg_t *grown = reallocarray(self->frames, count > 0 ? 2 * count : 1, sizeof *grown);
        if (!grown)
            return false;
        self->frames = grown;
    }
    zmq_msg_init(&self->frames[count]);
    zmq_msg_move(&self->frames[self->frame_count++], frame);
    return true;
}

static bool receive_frame(void *socket, zmq_msg_t *frame) {
    return TEMP_FAILURE_RETRY(zmq_msg_recv(frame, socket, ZMQ_DONTWAIT)) >= 0;
}

bool delivery_receive(void *socket, delivery **out) {
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool has_come = receive_frame(socket, &frame);
    delivery *self = has_come ? calloc(1, sizeof *self) : NULL;
    if (self)
        self->header =
            wire_unpack(&hpd__reply__descriptor, zmq_msg_data(&frame), zmq_msg_size(&frame));
    bool is_whole = self && self->header && self->header->version == HPD__PROTOCOL__VERSION;
    for (bool more = has_come && zmq_msg_more(&frame); more && receive_frame(socket, &frame);) {
        more = zmq_msg_more(&frame);
        is_whole = is_whole && add_frame(self, &frame);
    }
    zmq_msg_close(&frame);
    *out = is_whole ? self : NULL;
    if (!is_whole)
        delivery_destroy(self);
    return has_come;
}

void inbox_init(inbox *self) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    for (shelf *each = self->shelves; each < self->shelves + INBOX_SHELVES; each++) {
        pthread_cond_init(&each->filled, &monotonic);
        pthread_mutex_init(&each->lock, NULL);
        each->first = NULL;
        each->last_link = &each->first;
    }
    pthread_condattr_destroy(&monotonic);
}

void inbox_destroy(inbox *self) {
    for (shelf *each = self->shelves; each < self->shelves + INBOX_SHELVES; each++) {
        while (each->first) {
            delivery *unread = each->first;
            each->first = unread->next;
            delivery_destroy(unread);
        }
        pthread_cond_destroy(&each->filled);
        pthread_mutex_destroy(&each->lock);
    }
}

static shelf *shelf_of(inbox *self, uint64_t communicator_id) {
    static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;
    return &self->shelves[(communicator_id ^ communicator_id_group(communicator_id)) *
                              GOLDEN_RATIO >>
                          (64 - INBOX_SHELF_BITS)];
}

void inbox_add(inbox *self, delivery *added) {
    shelf *place = shelf_of(self, added->communicator_id);
    pthread_mutex_lock(&place->lock);
    *place->last_link = added;
    place->last_link = &added->next;
    pthread_mutex_unlock(&place->lock);
    pthread_cond_broadcast(&place->filled);
}

static delivery **find_oldest(shelf *self, uint64_t communicator_id, int64_t from) {
    delivery **link = &self->first;
    while (*link && ((*link)->communicator_id != communicator_id || (*link)->from != from))
        link = &(*link)->next;
    return link;
}

bool inbox_has(inbox *self, uint64_t communicator_id, int64_t from) {
    shelf *place = shelf_of(self, communicator_id);
    pthread_mutex_lock(&place->lock);
    bool has_one = *find_oldest(place, communicator_id, from) != NULL;
    pthread_mutex_unlock(&place->lock);
    return has_one;
}

static delivery *take_oldest(shelf *self, uint64_t communicator_id, int64_t from) {
    delivery **link = find_oldest(self, communicator_id, from);
    delivery *found = *link;
    if (found)
        *link = found->next;
    if (found && !found->next)
        self->last_link = link;
    return found;
}

delivery *inbox_take(inbox *self, uint64_t communicator_id, int64_t from) {
    shelf *place = shelf_of(self, communicator_id);
    pthread_mutex_lock(&place->lock);
    delivery *found = take_oldest(place, communicator_id, from);
    pthread_mutex_unlock(&place->lock);
    return found;
}

delivery *inbox_await(inbox *self, uint64_t communicator_id, int64_t from, int32_t rank,
                      watch *waiting) {
    shelf *place = shelf_of(self, communicator_id);
    pthread_mutex_lock(&place->lock);
    delivery *found = take_oldest(place, communicator_id, from);
    for (; !found && watch_go_on(waiting, rank);
         found = take_oldest(place, communicator_id, from)) {
        struct timespec until = clock_to_timespec(clock_monotonic() + watch_nap(waiting));
        pthread_cond_timedwait(&place->filled, &place->lock, &until);
    }
    pthread_mutex_unlock(&place->lock);
    return found;
}

void inbox_wake(inbox *self) {
    for (shelf *each = self->shelves; each < self->shelves + INBOX_SHELVES; each++)
        pthread_cond_broadcast(&each->filled);
}
