/* The simulated connections between hpd and its clients. */
#pragma once

#include "world.h"

channel *channel_open(world *w, client *owner);

/* Closes a channel as when the process dies: the last messages may be lost. NULL is ignored. */
void channel_close(world *w, channel *self);

/* Ends a channel's connection, of which hpd learns at once if it runs. */
void channel_break(world *w, channel *self);

/* Each queues a message, and takes over its bytes. */
void channel_send(world *w, channel *self, packed request);
void network_send_reply(world *w, peer_id peer, packed reply);

/* The next reply that has arrived, for wire_free; or NULL, and then *has_broken if that is news. */
Hpd__Reply *channel_receive(world *w, channel *self, bool *has_broken);

/* Gives hpd what has arrived for it. */
void network_deliver(world *w);
void network_destroy(world *w);
