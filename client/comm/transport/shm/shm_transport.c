/* Lays rounds out in slots, and waits for them. */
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
/* Waking from a sleep takes longer than that, so two sleepers would keep each other asleep. A
 * thread that has no other work offers its core for this long first. */
static const double YIELD_SECONDS = 200e-6;

/* A neighbour's pages count as this process's too while they are mapped. */
static const uint64_t MOST_BORROWED_BYTES = 6 * MIB;

typedef struct entry {
    uint64_t offset; /* in the segment */
    uint32_t bytes;
    uint16_t member;
    uint16_t is_lent; /* not a bool, of which a neighbour could write an invalid one */
} entry;

/* The entries begin where the call's label ends, and the data after them, so that a small round
 * touches few cache lines. */
typedef struct slot {
    atomic_uint stamp; /* the round plus 1 */
    uint32_t entry_count;
    signature call;
} slot;

typedef struct neighbour {
    const mapping *memory;
    const char *slots; /* NULL until they are first needed */
    const entry *next;
    const entry *end;
    uint64_t rounds_on_one_core;
    uint64_t borrowed_from;
    uint64_t borrowed_to;
} neighbour;

struct board {
    board_config config;
    size_t slot_bytes;
    uint64_t slot_count;
    char *slots;
    neighbour neighbours[]; /* by member */
};

static size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) & ~(size_t)(CACHE_LINE - 1);
}

board *board_create(const board_config *config, failure *why) {
    board *self = calloc(1, sizeof *self + (size_t)config->members * sizeof(neighbour));
    if (self) {
        size_t overhead = (size_t)config->members * ITEMS_PER_MEMBER * (sizeof(entry) + CACHE_LINE);
        self->config = *config;
        self->slot_bytes = whole_lines(sizeof(slot) + CACHE_LINE + overhead + config->round_bytes);
        self->slot_count = 2 * (uint64_t)config->window;
        self->slots =
            shm_segment_allocate(config->memory, self->slot_count * self->slot_bytes, true);
    }
    if (!self || !self->slots) {
        failure_format(why, "there is no shared memory left for another group: %s",
                       strerror(errno));
        free(self);
        return NULL;
    }
    for (int32_t member = 0; member < config->members; member++)
        self->neighbours[member].memory = &config->memory->neighbours[config->ranks[member]];
    segment_publish(config->memory, config->communicator_id, self->slots);
    return self;
}

void board_destroy(board *self) {
    free(self);
}

static size_t entries_offset(const signature *call) {
    size_t end =
        offsetof(slot, call) + offsetof(signature, label) + strnlen(call->label, NAME_SIZE - 1) + 1;
    return (end + _Alignof(entry) - 1) & ~(_Alignof(entry) - 1);
}

static void wake_sleepers(const board *self, const slot *posted) {
    for (int32_t member = 0; member < self->config.members; member++) {
        if (self->config.is_neighbour[member] &&
            self->neighbours[member].memory->head->sleepers > 0) {
            futex_wake(&posted->stamp);
            return;
        }
    }
}

bool board_post(board *self, uint64_t round, const signature *call, const item_list *list,
                bool lends, failure *why) {
    static const signature NO_CALL;
    call = call ? call : &NO_CALL;
    const mapping *own = &self->config.memory->own;
    char *start = self->slots + round % self->slot_count * self->slot_bytes;
    entry *entries = (entry *)(start + entries_offset(call));
    size_t used = whole_lines(entries_offset(call) + list->count * sizeof(entry));
    uint32_t count = 0;
    const item *previous = NULL;
    entry made = {0};
    for (const item *next = list->items; next < list->items + list->count; next++) {
        if (!self->config.is_neighbour[next->member])
            continue;
        if (!previous || previous->data != next->data || previous->bytes != next->bytes) {
            made = (entry){.offset = (uintptr_t)next->data - (uintptr_t)own->head,
                           .bytes = (uint32_t)next->bytes};
            made.is_lent = lends && mapping_holds(own, made.offset, next->bytes);
            if (!made.is_lent && used + next->bytes > self->slot_bytes)
                return FAIL(why, "a round does not fit its slot");
            if (!made.is_lent) {
                made.offset = (uint64_t)((char *)memcpy(start + used, next->data, next->bytes) -
                                         (char *)own->head);
                used += whole_lines(next->bytes);
            }
        }
        made.member = (uint16_t)next->member;
        entries[count++] = made;
        previous = next;
    }
    cores_note_own(self->config.memory);
    slot *posted = (slot *)start;
    posted->entry_count = count;
    memcpy(&posted->call, call, signature_bytes(call));
    posted->stamp = (unsigned)(round + 1); /* ordered before the look at the sleepers */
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

static bool spin(const slot *awaited, unsigned stamp, bool is_eager) {
    double started = 0;
    for (unsigned spins = 1; atomic_load_explicit(&awaited->stamp, memory_order_acquire) != stamp;
         spins++) {
        if (spins % SPINS_PER_LOOK_AT_CLOCK != 0) {
            relax();
            continue;
        }
        double now = clock_monotonic();
        started = started == 0 ? now : started;
        if (now - started > (is_eager ? YIELD_SECONDS : SPIN_SECONDS))
            return false;
        if (now - started > SPIN_SECONDS) {
            sched_yield();
            spins--;
        }
    }
    return true;
}

/* A neighbour on this very core cannot post while we spin. If that goes on, the later of the two
 * moves. */
static bool wait_briefly(board *self, int32_t member, const slot *awaited, unsigned stamp,
                         bool is_eager) {
    const shm_segment *memory = self->config.memory;
    neighbour *from = &self->neighbours[member];
    from->rounds_on_one_core =
        cores_are_shared(memory, self->config.ranks[member]) ? from->rounds_on_one_core + 1 : 0;
    if (from->rounds_on_one_core == 0)
        return spin(awaited, stamp, is_eager);
    if (is_eager && member < self->config.self &&
        from->rounds_on_one_core % ROUNDS_BEFORE_MOVING == 0)
        cores_move_apart(memory);
    return awaited->stamp == stamp;
}

static bool sleep_until(const board *self, const slot *awaited, unsigned stamp, int32_t rank,
                        watch *waiting) {
    segment_head *own = self->config.memory->own.head;
    own->sleepers++;
    unsigned seen = awaited->stamp;
    for (; seen != stamp && watch_go_on(waiting, rank); seen = awaited->stamp)
        futex_wait(&awaited->stamp, seen, WATCH_NAP_SECONDS);
    own->sleepers--;
    return awaited->stamp == stamp;
}

static void return_borrowed_pages(neighbour *lender) {
    if (lender->borrowed_to - lender->borrowed_from <= MOST_BORROWED_BYTES)
        return;
    uint64_t first =
        lender->borrowed_from - lender->borrowed_from % (uint64_t)sysconf(_SC_PAGESIZE);
    madvise((char *)lender->memory->head + first, lender->borrowed_to - first, MADV_DONTNEED);
    lender->borrowed_from = 0;
    lender->borrowed_to = 0;
}

static const slot *slot_of(const board *self, const neighbour *from, uint64_t round) {
    return (const slot *)(from->slots + round % self->slot_count * self->slot_bytes);
}

bool board_has_round(board *self, int32_t member, uint64_t round) {
    neighbour *from = &self->neighbours[member];
    if (!from->slots)
        from->slots =
            segment_find_board(self->config.memory, self->config.ranks[member],
                               self->config.communicator_id, self->slot_count * self->slot_bytes);
    return from->slots && slot_of(self, from, round)->stamp == (unsigned)(round + 1);
}

const signature *board_await(board *self, int32_t member, uint64_t round, watch *waiting) {
    neighbour *from = &self->neighbours[member];
    uint32_t rank = self->config.ranks[member];
    return_borrowed_pages(from);
    if (!from->slots)
        from->slots = segment_await_board(self->config.memory, rank, self->config.communicator_id,
                                          self->slot_count * self->slot_bytes, waiting);
    if (!from->slots)
        return NULL;
    const slot *awaited = slot_of(self, from, round);
    unsigned stamp = (unsigned)(round + 1);
    if (!wait_briefly(self, member, awaited, stamp, waiting->is_eager) &&
        !sleep_until(self, awaited, stamp, (int32_t)rank, waiting))
        return NULL;
    watch_end(waiting, (int32_t)rank);
    from->next = (const entry *)((const char *)awaited + entries_offset(&awaited->call));
    from->end = from->next +
                min_i64(awaited->entry_count, (int64_t)self->config.members * ITEMS_PER_MEMBER);
    return &awaited->call;
}

static void note_borrowed(neighbour *lender, entry lent) {
    if (lender->borrowed_to == 0 || lent.offset < lender->borrowed_from)
        lender->borrowed_from = lent.offset;
    if (lent.offset + lent.bytes > lender->borrowed_to)
        lender->borrowed_to = lent.offset + lent.bytes;
}

const void *board_take(board *self, int32_t member, size_t bytes) {
    neighbour *from = &self->neighbours[member];
    while (from->next < from->end && from->next->member != self->config.self)
        from->next++;
    if (from->next == from->end)
        return NULL;
    entry found = *from->next++;
    if (found.bytes != bytes || !mapping_holds(from->memory, found.offset, bytes))
        return NULL;
    if (found.is_lent)
        note_borrowed(from, found);
    return (const char *)from->memory->head + found.offset;
}
