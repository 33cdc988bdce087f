/* Reads ZeroMQ messages of any number of frames, and queues them by communicator and sender. */
#include "comm/transport/receive_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/array.h"
#include "common/clock.h"
#include "common/wire/communicator_id.h"

void received_message_destroy(received_message *self) {
    if (!self)
        return;
    for (size_t i = 0; i < self->frame_count; i++)
        zmq_msg_close(&self->frames[i]);
    free(self->frames);
    wire_free(self->header);
    free(self);
}

static bool add_frame(received_message *self, zmq_msg_t *frame) {
    zmq_msg_t *frames =
        array_reserve(self->frames, &self->frame_capacity, self->frame_count + 1, sizeof *frames);
    if (!frames)
        return false;
    self->frames = frames;
    zmq_msg_init(&self->frames[self->frame_count]);
    zmq_msg_move(&self->frames[self->frame_count++], frame);
    return true;
}

static bool receive_frame(void *socket, zmq_msg_t *frame) {
    return TEMP_FAILURE_RETRY(zmq_msg_recv(frame, socket, ZMQ_DONTWAIT)) >= 0;
}

bool received_message_read(void *socket, received_message **out) {
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool has_come = receive_frame(socket, &frame);
    received_message *self = has_come ? calloc(1, sizeof *self) : NULL;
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
        received_message_destroy(self);
    return has_come;
}

void receive_queue_init(receive_queue *self) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    for (receive_bin *each = self->bins; each < self->bins + RECEIVE_QUEUE_BINS; each++) {
        pthread_cond_init(&each->filled, &monotonic);
        pthread_mutex_init(&each->lock, NULL);
        each->first = NULL;
        each->last_link = &each->first;
    }
    pthread_condattr_destroy(&monotonic);
}

void receive_queue_destroy(receive_queue *self) {
    for (receive_bin *each = self->bins; each < self->bins + RECEIVE_QUEUE_BINS; each++) {
        while (each->first) {
            received_message *unread = each->first;
            each->first = unread->next;
            received_message_destroy(unread);
        }
        pthread_cond_destroy(&each->filled);
        pthread_mutex_destroy(&each->lock);
    }
}

static receive_bin *bin_of(receive_queue *self, uint64_t communicator_id) {
    static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;
    return &self->bins[(communicator_id ^ communicator_id_group(communicator_id)) * GOLDEN_RATIO >>
                       (64 - RECEIVE_QUEUE_BIN_BITS)];
}

void receive_queue_add(receive_queue *self, received_message *added) {
    receive_bin *bin = bin_of(self, added->communicator_id);
    pthread_mutex_lock(&bin->lock);
    *bin->last_link = added;
    bin->last_link = &added->next;
    pthread_mutex_unlock(&bin->lock);
    pthread_cond_broadcast(&bin->filled);
}

static received_message **find_oldest(receive_bin *self, uint64_t communicator_id, int64_t from) {
    received_message **link = &self->first;
    while (*link && ((*link)->communicator_id != communicator_id || (*link)->from != from))
        link = &(*link)->next;
    return link;
}

bool receive_queue_has(receive_queue *self, uint64_t communicator_id, int64_t from) {
    receive_bin *bin = bin_of(self, communicator_id);
    pthread_mutex_lock(&bin->lock);
    bool has_one = *find_oldest(bin, communicator_id, from) != NULL;
    pthread_mutex_unlock(&bin->lock);
    return has_one;
}

static received_message *take_oldest(receive_bin *self, uint64_t communicator_id, int64_t from) {
    received_message **link = find_oldest(self, communicator_id, from);
    received_message *found = *link;
    if (found)
        *link = found->next;
    if (found && !found->next)
        self->last_link = link;
    return found;
}

received_message *receive_queue_take(receive_queue *self, uint64_t communicator_id, int64_t from) {
    receive_bin *bin = bin_of(self, communicator_id);
    pthread_mutex_lock(&bin->lock);
    received_message *found = take_oldest(bin, communicator_id, from);
    pthread_mutex_unlock(&bin->lock);
    return found;
}

received_message *receive_queue_await(receive_queue *self, uint64_t communicator_id, int64_t from,
                                      int32_t rank, watchdog *waiting) {
    receive_bin *bin = bin_of(self, communicator_id);
    pthread_mutex_lock(&bin->lock);
    received_message *found = take_oldest(bin, communicator_id, from);
    for (; !found && watchdog_check(waiting, rank);
         found = take_oldest(bin, communicator_id, from)) {
        struct timespec until =
            clock_to_timespec(clock_monotonic() + watchdog_sleep_seconds(waiting));
        pthread_cond_timedwait(&bin->filled, &bin->lock, &until);
    }
    pthread_mutex_unlock(&bin->lock);
    return found;
}

void receive_queue_wake(receive_queue *self) {
    for (receive_bin *each = self->bins; each < self->bins + RECEIVE_QUEUE_BINS; each++)
        pthread_cond_broadcast(&each->filled);
}
