/* The link test of the TCP transport. Each member sends a large message to every member of another
 * shared-memory domain: once while they link, and repeatedly after a fallback to the broker. */
#pragma once

#include "comm/transport/socket_set.h"

/* Whose links a worker tests, and over what. */
typedef struct link_test {
    socket_set *sockets;         /* from tcp_sockets_open */
    Hpd__Worker *const *workers; /* by rank, with their endpoints */
    uint32_t world_size;
    uint32_t rank;
} link_test;

/* Connects to the peers anew, and sends each a test message. `why` completes "rank 1 ...". */
bool link_test_send(const link_test *self, failure *why);

/* Waits for the peers' test messages. It lists the ranks whose message has not come in `unheard`,
 * which has room for the whole job, and gives their count. */
size_t link_test_await(const link_test *self, watchdog *waiting, uint32_t *unheard);

/* A thread that repeats the test, to find out when links that have failed work again. */
typedef struct link_tester link_tester;

/* Starts the thread, which keeps `hears_all` true while it has heard from every peer within the
 * last lease. It takes over the test's sockets, and closes them if it fails and gives NULL. The
 * test's workers must outlast it. */
link_tester *link_tester_start(const link_test *repeated, double lease, atomic_bool *hears_all);

/* Ends the thread and closes its sockets. NULL is ignored. */
void link_tester_stop(link_tester *self);
