/* Passes segments between the workers of an island, over abstract Unix sockets. In what can fail,
 * `why` completes "rank 1 ...". */
#pragma once

#include "comm/transport/shm/segment.h"

typedef struct mailbox {
    int listener;  /* -1 if it is closed */
    uint64_t name; /* see Join in the protocol */
    uint64_t domain;
} mailbox;

/* It is opened before joining, so that it is there by the time that any peer hears of it. */
bool mailbox_open(mailbox *self, failure *why);
void mailbox_close(mailbox *self);

/* Gives the worker's segment to the others of its island, and attaches theirs. */
bool handover_run(const mailbox *self, shm_segment *memory, const membership *member,
                  watch *waiting);
