/* Implements transport.h over shared memory: lays rounds out in a ring of slots in shared memory,
 * and waits for the neighbours' by spinning, then yielding, then sleeping on a futex. */
#include "comm/transport/shm/shm_transport.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "comm/transport/futex.h"
#include "comm/transport/shm/cores.h"

enum {
    CACHE_LINE = 64,
    SPINS_PER_LOOK_AT_CLOCK = 64,
    ROUNDS_BEFORE_MOVING = 32,
    ITEMS_PER_MEMBER = 3 * TREE_MAX_SUBTREES + 2
};

/* With more workers than cores, a longer spin only keeps the awaited one from running. */
static const double SPIN_SECONDS = 5e-6;
/* Waking from a sleep takes longer than the spin, so two sleepers would keep each other asleep. A
 * thread that has no other work offers its core for this long first. */
static const double YIELD_SECONDS = 200e-6;

/* A neighbour's pages count toward this process's RSS while they are mapped. */
static const uint64_t MOST_MAPPED_BYTES = 4 * MIB;

/* Where one item of a round lies. */
typedef struct shm_entry {
    uint64_t offset; /* in the segment */
    uint32_t bytes;
    uint16_t member;      /* that it is for */
    uint16_t is_in_place; /* not copied to the slot; no bool, as a neighbour may write any value */
} shm_entry;

/* The head of a slot. The entries begin where the call's label ends, and the data after them, so
 * that a small round touches few cache lines. */
typedef struct shm_slot {
    atomic_uint stamp; /* the round plus 1 */
    uint32_t entry_count;
    signature call;
} shm_slot;

typedef struct shm_neighbour {
    const shm_mapping *memory;
    const char *ring; /* NULL until it is first needed */
    /* The entries that are left of the round last received: */
    const shm_entry *next;
    const shm_entry *end;
    uint64_t rounds_on_one_core;
    /* The offsets between which items have been read in place since pages were last unmapped: */
    uint64_t read_from;
    uint64_t read_to;
} shm_neighbour;

typedef struct shm_channel {
    transport_channel base;
    shm_segment *memory;
    size_t slot_bytes;
    uint64_t slot_count;
    char *ring;
    shm_neighbour neighbours[]; /* by member */
} shm_channel;

static size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) & ~(size_t)(CACHE_LINE - 1);
}

static size_t ring_bytes(const shm_channel *self) {
    return self->slot_count * self->slot_bytes;
}

/* On the broker route hpd has to see every member's data. */
static bool shm_can_connect(const transport_links *links, const member_list *members,
                            int32_t member) {
    return members->route != HPD__ROUTE__BROKER &&
           links->workers[members->ranks[member]]->shm_domain ==
               links->workers[members->ranks[members->self]]->shm_domain;
}

static transport_channel *shm_channel_open(const transport_channel *base, round_limits limits,
                                           failure *why) {
    const member_list *members = base->members;
    shm_channel *self = calloc(1, sizeof *self + (size_t)members->count * sizeof(shm_neighbour));
    if (self) {
        size_t overhead =
            (size_t)members->count * ITEMS_PER_MEMBER * (sizeof(shm_entry) + CACHE_LINE);
        self->base = *base;
        self->memory = base->links->memory;
        self->slot_bytes = whole_lines(sizeof(shm_slot) + CACHE_LINE + overhead + limits.bytes);
        self->slot_count = 2 * (uint64_t)limits.window;
        self->ring = shm_segment_allocate(self->memory, ring_bytes(self), true);
    }
    if (!self || !self->ring) {
        failure_format(why, "there is no shared memory left for another group: %s",
                       strerror(errno));
        free(self);
        return NULL;
    }
    for (int32_t member = 0; member < members->count; member++)
        self->neighbours[member].memory = &self->memory->neighbours[members->ranks[member]];
    shm_segment_publish_ring(self->memory, members->communicator_id, self->ring);
    return &self->base;
}

/* The ring stays in the segment, where a neighbour may still be reading. */
static void shm_channel_close(transport_channel *channel) {
    free(channel);
}

static size_t entries_offset(const signature *call) {
    size_t end = offsetof(shm_slot, call) + offsetof(signature, label) +
                 strnlen(call->label, NAME_SIZE - 1) + 1;
    return (end + _Alignof(shm_entry) - 1) & ~(_Alignof(shm_entry) - 1);
}

static void wake_sleepers(const shm_channel *self, const shm_slot *posted) {
    for (int32_t member = 0; member < self->base.members->count; member++) {
        if (transport_channel_reaches(&self->base, member) &&
            self->neighbours[member].memory->head->sleepers > 0) {
            futex_wake(&posted->stamp);
            return;
        }
    }
}

/* Items in a row that have the same data are copied once. */
static bool shm_post(transport_channel *channel, const outgoing_round *round) {
    static const signature NO_CALL;
    shm_channel *self = (shm_channel *)channel;
    const signature *call = round->carries_call ? round->call : &NO_CALL;
    const shm_mapping *own = &self->memory->own;
    char *start = self->ring + round->number % self->slot_count * self->slot_bytes;
    shm_entry *entries = (shm_entry *)(start + entries_offset(call));
    size_t used = whole_lines(entries_offset(call) + round->item_count * sizeof(shm_entry));
    uint32_t count = 0;
    const round_item *previous = NULL;
    shm_entry made = {0};
    for (size_t i = 0; i < round->item_count; i++) {
        const round_item *next = &round->items[i];
        if (!transport_channel_reaches(channel, next->member))
            continue;
        if (!previous || previous->data != next->data || previous->bytes != next->bytes) {
            made = (shm_entry){.offset = (uintptr_t)next->data - (uintptr_t)own->head,
                               .bytes = (uint32_t)next->bytes};
            made.is_in_place =
                round->is_read_in_place && shm_mapping_holds(own, made.offset, next->bytes);
            if (!made.is_in_place && used + next->bytes > self->slot_bytes)
                return FAIL(channel->watchdog->why, "a round does not fit its slot");
            if (!made.is_in_place) {
                memcpy(start + used, next->data, next->bytes);
                made.offset = (uint64_t)(start + used - (char *)own->head);
                used += whole_lines(next->bytes);
            }
        }
        made.member = (uint16_t)next->member;
        entries[count++] = made;
        previous = next;
    }
    cores_note_own(self->memory);
    shm_slot *posted = (shm_slot *)start;
    posted->entry_count = count;
    memcpy(&posted->call, call, signature_bytes(call));
    posted->stamp = (unsigned)(round->number + 1); /* ordered before the look at the sleepers */
    wake_sleepers(self, posted);
    return true;
}

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static bool spin(const shm_slot *awaited, unsigned stamp, bool is_foreground) {
    double started = 0;
    for (unsigned spins = 1; atomic_load_explicit(&awaited->stamp, memory_order_acquire) != stamp;
         spins++) {
        if (spins % SPINS_PER_LOOK_AT_CLOCK != 0) {
            relax();
            continue;
        }
        double now = clock_monotonic();
        started = started == 0 ? now : started;
        if (now - started > (is_foreground ? YIELD_SECONDS : SPIN_SECONDS))
            return false;
        if (now - started > SPIN_SECONDS) {
            sched_yield();
            spins--;
        }
    }
    return true;
}

/* A neighbour on this very core cannot post while we spin. If that goes on, the later of the two
 * members moves to another core. */
static bool wait_briefly(shm_channel *self, int32_t member, const shm_slot *awaited,
                         unsigned stamp) {
    const member_list *members = self->base.members;
    bool is_foreground = self->base.watchdog->is_foreground;
    shm_neighbour *from = &self->neighbours[member];
    from->rounds_on_one_core =
        cores_are_shared(self->memory, members->ranks[member]) ? from->rounds_on_one_core + 1 : 0;
    if (from->rounds_on_one_core == 0)
        return spin(awaited, stamp, is_foreground);
    if (is_foreground && member < members->self &&
        from->rounds_on_one_core % ROUNDS_BEFORE_MOVING == 0)
        cores_move_apart(self->memory);
    return awaited->stamp == stamp;
}

static bool sleep_until(const shm_channel *self, const shm_slot *awaited, unsigned stamp,
                        int32_t rank) {
    shm_segment_head *own = self->memory->own.head;
    own->sleepers++;
    unsigned seen = awaited->stamp;
    for (; seen != stamp && watchdog_check(self->base.watchdog, rank); seen = awaited->stamp)
        futex_wait(&awaited->stamp, seen, WATCHDOG_POLL_SECONDS);
    own->sleepers--;
    return awaited->stamp == stamp;
}

static void unmap_pages_read(shm_neighbour *from) {
    if (from->read_to - from->read_from <= MOST_MAPPED_BYTES)
        return;
    uint64_t first = from->read_from - from->read_from % (uint64_t)sysconf(_SC_PAGESIZE);
    madvise((char *)from->memory->head + first, from->read_to - first, MADV_DONTNEED);
    from->read_from = 0;
    from->read_to = 0;
}

static const shm_slot *slot_of(const shm_channel *self, const shm_neighbour *from, uint64_t round) {
    return (const shm_slot *)(from->ring + round % self->slot_count * self->slot_bytes);
}

static bool shm_receive(transport_channel *channel, int32_t member, uint64_t round,
                        const signature **call) {
    shm_channel *self = (shm_channel *)channel;
    const member_list *members = channel->members;
    shm_neighbour *from = &self->neighbours[member];
    uint32_t rank = members->ranks[member];
    unmap_pages_read(from);
    if (!from->ring)
        from->ring = shm_segment_await_ring(self->memory, rank, members->communicator_id,
                                            ring_bytes(self), channel->watchdog);
    if (!from->ring)
        return false;
    const shm_slot *awaited = slot_of(self, from, round);
    unsigned stamp = (unsigned)(round + 1);
    if (!wait_briefly(self, member, awaited, stamp) &&
        !sleep_until(self, awaited, stamp, (int32_t)rank))
        return false;
    watchdog_end_wait(channel->watchdog, (int32_t)rank);
    from->next = (const shm_entry *)((const char *)awaited + entries_offset(&awaited->call));
    from->end =
        from->next + min_i64(awaited->entry_count, (int64_t)members->count * ITEMS_PER_MEMBER);
    if (call)
        *call = &awaited->call;
    return true;
}

static void note_pages_read(shm_neighbour *from, shm_entry read) {
    if (from->read_to == 0 || read.offset < from->read_from)
        from->read_from = read.offset;
    if (read.offset + read.bytes > from->read_to)
        from->read_to = read.offset + read.bytes;
}

static const void *shm_take(transport_channel *channel, int32_t member, size_t bytes) {
    shm_neighbour *from = &((shm_channel *)channel)->neighbours[member];
    while (from->next < from->end && from->next->member != channel->members->self)
        from->next++;
    if (from->next == from->end)
        return NULL;
    shm_entry found = *from->next++;
    if (found.bytes != bytes || !shm_mapping_holds(from->memory, found.offset, bytes))
        return NULL;
    if (found.is_in_place)
        note_pages_read(from, found);
    return (const char *)from->memory->head + found.offset;
}

static bool shm_probe(transport_channel *channel, int32_t member, uint64_t sequence, uint64_t round,
                      bool *has_begun) {
    (void)sequence;
    shm_channel *self = (shm_channel *)channel;
    shm_neighbour *from = &self->neighbours[member];
    if (!from->ring)
        from->ring = shm_segment_find_ring(self->memory, channel->members->ranks[member],
                                           channel->members->communicator_id, ring_bytes(self));
    *has_begun = from->ring && slot_of(self, from, round)->stamp == (unsigned)(round + 1);
    return true;
}

const transport SHM_TRANSPORT = {
    .limits = {.bytes = 256 * KIB, .window = 2}, /* so that a round stays in the cache */
    .one_round_bytes = 16 * KIB,
    .can_connect = shm_can_connect,
    .open = shm_channel_open,
    .close = shm_channel_close,
    .post = shm_post,
    .receive = shm_receive,
    .take = shm_take,
    .probe = shm_probe,
};
