/* The interface between the collective algorithms and the ways to move their data. As in NCCL, a
 * transport is a table of functions. shm/, tcp/ and broker/ each define one, and
 * collectives/exchange.c picks one for each peer.
 *
 * Every transport carries the same thing: numbered rounds, in which each member of a communicator
 * sends each other a list of items, perhaps an empty one. */
#pragma once

#include "comm/transport/watchdog.h"
#include "common/wire/signature.h"

/* The most rounds that a member may have posted and not yet received from its peers. */
enum { TRANSPORT_MAX_WINDOW = 4 };

/* The members of a communicator, which are numbered from 0. */
typedef struct member_list {
    uint64_t communicator_id;
    Hpd__Route route;
    int32_t count;
    int32_t self;          /* this worker's number */
    const uint32_t *ranks; /* by member */
} member_list;

/* What the transports of one generation work with. comm/job/links.c sets it up. */
typedef struct transport_links {
    struct shm_segment *memory;  /* holds a reference; NULL if no peer shares memory */
    struct socket_set *sockets;  /* TCP's or the broker's; NULL if all peers share memory */
    Hpd__Worker *const *workers; /* by rank, with their shared-memory domains */
    Hpd__Route between_domains;
    uint32_t world_size;
    Hpd__GenerationId *generation;
    atomic_bool reaches_peers; /* after a fallback to the broker, TCP passes its link test again */
} transport_links;

/* A buffer on its way to one member. */
typedef struct round_item {
    int32_t member;
    const void *data;
    size_t bytes;
} round_item;

/* All that a member sends in one round. Each transport picks out the items for its own peers. */
typedef struct outgoing_round {
    uint64_t number; /* counted over all of the communicator's calls */
    const signature *call;
    bool carries_call; /* the peers get the signature, to compare it with their own */
    const round_item *items;
    size_t item_count;
    bool is_zero_copy; /* the items stay unchanged until they have left, so need no copy */
    /* The items in shared memory stay unchanged until the peers have read them. */
    bool is_read_in_place;
} outgoing_round;

typedef struct round_limits {
    size_t bytes; /* that a member may send to all the others together in one round */
    int window;   /* a member posts round r only when it has everyone's round r - window */
} round_limits;

/* One communicator's connection to the peers that it reaches by one transport. Each transport
 * begins a struct of its own with this one. */
typedef struct transport_channel {
    const struct transport *transport;
    const member_list *members;
    struct transport_channel *const *channel_of; /* by member; NULL for this worker */
    const transport_links *links;
    watchdog *watchdog; /* of every wait; a function that fails leaves the cause in its `why` */
} transport_channel;

static inline bool transport_channel_reaches(const transport_channel *self, int32_t member) {
    return self->channel_of[member] == self;
}

/* The functions that return bool give false after a failure, except for the two predicates. */
typedef struct transport {
    /* The limits of a communicator of up to 8 members for which this is the slowest transport. */
    round_limits limits;
    /* While a member sends no more than this, an all-reduce is fastest in a single round. */
    size_t one_round_bytes;
    /* `begin_call` has compared the members' signatures, so no round needs to carry them. */
    bool compares_calls;

    bool (*can_connect)(const transport_links *links, const member_list *members, int32_t member);

    /* Makes a channel that begins with a copy of `base`. NULL with `why`. */
    transport_channel *(*open)(const transport_channel *base, round_limits limits, failure *why);
    void (*close)(transport_channel *self);

    /* Opens a call, and may lower the limits for it. This function is optional. */
    bool (*begin_call)(transport_channel *self, const signature *call, round_limits *limits);

    /* Returns when nothing uses the call's buffers any more, also if the call `has_failed`. This
     * function is optional. */
    bool (*end_call)(transport_channel *self, bool has_failed);

    /* Sends a round to each of the channel's peers, without waiting for any. */
    bool (*post)(transport_channel *self, const outgoing_round *round);

    /* Waits for a peer's round, which ends the life of its items from the round before. Unless
     * `call` is NULL, the round carries the peer's signature, and *call is pointed to it. */
    bool (*receive)(transport_channel *self, int32_t member, uint64_t round,
                    const signature **call);

    /* The next item of the round last received from a peer. NULL unless it has these bytes. */
    const void *(*take)(transport_channel *self, int32_t member, size_t bytes);

    /* Between calls: tells whether a peer has begun the next, which has the number `sequence` and
     * starts with `round`. It does not wait for the peer. */
    bool (*probe)(transport_channel *self, int32_t member, uint64_t sequence, uint64_t round,
                  bool *has_begun);

    /* An optional pair, like NCCL's CollNet: the calls that the far end computes, so that they need
     * no rounds. `subtrees` are this member's inputs; see common/reduce/tree.h. */
    bool (*can_compute)(const signature *call);
    bool (*compute)(transport_channel *self, const signature *call, const void *const *subtrees,
                    void *output);
} transport;
