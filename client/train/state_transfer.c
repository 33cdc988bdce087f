/* Moves one tensor at a time, in an all-to-all of what the old tiles and the new have in common. */
#include "train/state_transfer.h"

#include <string.h>

#include "checkpoint/state_list.h"
#include "comm/job/job.h"
#include "parallel/reconfigure.h"
#include "tensor/dtensor/overlap.h"
#include "train/snapshot.h"

enum { NO_TILE = -1 };

bool stash_fill(hp_ctx *c, stash *self, const parallel_plan *plan, hp_optimizer *optimizer) {
    state_list state = {0};
    if (!self->parts && state_list_add_all(c, &state, optimizer))
        *self = (stash){.parts = memory_array(c, state.count, sizeof(tensor *)),
                        .count = state.count,
                        .spot = mesh_own_location(plan->mesh),
                        .steps_done = optimizer->steps_done};
    for (size_t i = 0; self->parts && i < state.count; i++) {
        if (!state.items[i].own)
            continue;
        tensor local = tensor_local(state.items[i].own);
        self->parts[i] = tensor_alias(c, &local);
    }
    memory_free(c, state.items);
    return ctx_ok(c);
}

void stash_clear(hp_ctx *c, stash *self) {
    for (size_t i = 0; self->parts && i < self->count; i++)
        object_release(c, self->parts[i]);
    memory_free(c, self->parts);
    *self = (stash){0};
}

static bool is_source(const healing *self, int64_t member) {
    return self->claims[member].has == self->taken;
}

bool heal_is_possible(hp_ctx *c, const healing *self) {
    bool *is_held = memory_array(c, (size_t)c->comm->job->world_size, sizeof *is_held);
    int32_t held = 0;
    int32_t needed = 1;
    for (int64_t member = 0; is_held && member < self->count; member++) {
        if (!is_source(self, member))
            continue;
        replica_part part = replica_part_at(self->plan, &self->claims[member].held_at);
        held += !is_held[part.number];
        is_held[part.number] = true;
        needed = part.count;
    }
    memory_free(c, is_held);
    return held == needed;
}

static bool does_anybody_lack_something(const healing *self) {
    for (int64_t member = 0; member < self->count; member++) {
        const claim *made = &self->claims[member];
        if (!made->is_in_crew)
            continue;
        if (!is_source(self, member))
            return true;
        replica_part old = replica_part_at(self->plan, &made->held_at);
        replica_part new = replica_part_at(self->plan, &made->moves_to);
        if (old.number != new.number || old.count != new.count)
            return true;
    }
    return false;
}

/* A member, as far as one tensor goes. */
typedef struct party {
    int32_t old_tile; /* its number, or NO_TILE */
    int32_t ordinal;  /* among the sources that have the same */
    bool receives;
} party;

typedef struct passage {
    const healing *whole;
    const tensor *like;
    int64_t number; /* of the tensor */
    party *parties;
    int32_t *copies; /* of each old tile */
    int64_t *sent;   /* bytes, for each member */
    int64_t *received;
} passage;

bool heal_is_held_at(const tensor *like, const mesh_location *spot) {
    return !like->unshard_hook ||
           plan_parameter_is_held_at((const plan_parameter *)like->unshard_hook, spot);
}

static int32_t number_tile(const tensor *like, const mesh_location *spot) {
    if (!like->layout)
        return 0;
    mesh_location seen = mesh_project(like->layout->mesh, spot);
    return mesh_location_member(&seen, like->layout->shards);
}

static void find_parties(const passage *self) {
    const healing *whole = self->whole;
    for (int64_t member = 0; member < whole->count; member++) {
        const claim *made = &whole->claims[member];
        party *found = &self->parties[member];
        *found =
            (party){.old_tile = NO_TILE,
                    .ordinal = 0,
                    .receives = made->is_in_crew && heal_is_held_at(self->like, &made->moves_to)};
        if (!is_source(whole, member) || !heal_is_held_at(self->like, &made->held_at))
            continue;
        found->old_tile = number_tile(self->like, &made->held_at);
        found->ordinal = self->copies[found->old_tile]++;
    }
}

/* A worker takes from itself what it can, and the sources of the rest take turns. */
static int64_t count_bytes(const passage *self, int64_t from, int64_t to) {
    const party *giver = &self->parties[from];
    const party *taker = &self->parties[to];
    if (giver->old_tile == NO_TILE || !taker->receives || taker->old_tile == giver->old_tile ||
        (to + self->number) % self->copies[giver->old_tile] != giver->ordinal)
        return 0;
    tile old = state_tile_at(self->like, &self->whole->claims[from].held_at);
    tile new = state_tile_at(self->like, &self->whole->claims[to].moves_to);
    return overlap_count(&old, &new) * (int64_t)dtype_size(self->like->dtype);
}

static void trade_overlaps(hp_ctx *c, const passage *self, const tensor *old, const tensor *new) {
    const healing *whole = self->whole;
    const claim *own = &whole->claims[whole->own];
    size_t bytes_out = 0;
    size_t bytes_in = 0;
    for (int64_t member = 0; member < whole->count; member++) {
        self->sent[member] = count_bytes(self, whole->own, member);
        self->received[member] = count_bytes(self, member, whole->own);
        bytes_out += (size_t)self->sent[member];
        bytes_in += (size_t)self->received[member];
    }
    char *outgoing = memory_allocate(c, bytes_out);
    char *incoming = memory_allocate(c, bytes_in);
    for (int64_t member = 0, at = 0; ctx_ok(c) && member < whole->count;
         at += self->sent[member++]) {
        if (self->sent[member] == 0)
            continue;
        tile held = state_tile_at(self->like, &own->held_at);
        tile wanted = state_tile_at(self->like, &whole->claims[member].moves_to);
        overlap_pack(c, outgoing + at, old, &held, &wanted);
    }
    hp_comm_all_to_all(c, outgoing, incoming, 0, HP_UINT8,
                       &(hp_comm_options){sizeof(hp_comm_options), .group = whole->group,
                                          .label = "a recovery", .work = NULL, .counts = self->sent,
                                          .receive_counts = self->received});
    for (int64_t member = 0, at = 0; ctx_ok(c) && member < whole->count;
         at += self->received[member++]) {
        if (self->received[member] == 0)
            continue;
        tile held = state_tile_at(self->like, &whole->claims[member].held_at);
        tile wanted = state_tile_at(self->like, &own->moves_to);
        overlap_unpack(c, incoming + at, new, &wanted, &held);
    }
    memory_free(c, outgoing);
    memory_free(c, incoming);
}

static void pass_tensor(hp_ctx *c, passage *self, const tensor *old, const tensor *target,
                        bool needs_others) {
    const claim *own = &self->whole->claims[self->whole->own];
    memset(self->copies, 0, (size_t)c->comm->job->world_size * sizeof *self->copies);
    find_parties(self);
    const party *own_party = &self->parties[self->whole->own];
    tensor new = own_party->receives ? tensor_local(target) : (tensor){0};
    if (own_party->receives && own_party->old_tile != NO_TILE && old &&
        old->storage != new.storage) {
        tile held = state_tile_at(self->like, &own->held_at);
        tile wanted = state_tile_at(self->like, &own->moves_to);
        overlap_copy(c, &new, &wanted, old, &held);
    }
    if (needs_others)
        trade_overlaps(c, self, old, &new);
    if (own_party->receives && ctx_ok(c))
        storage_note_change(new.storage);
}

static void pass_tensors(hp_ctx *c, const healing *self, const stash *kept) {
    size_t count = (size_t)self->count;
    bool needs_others = does_anybody_lack_something(self);
    state_list state = {0};
    passage next = {.whole = self};
    next.parties = memory_array(c, count, sizeof *next.parties);
    next.copies = memory_array(c, (size_t)c->comm->job->world_size, sizeof *next.copies);
    next.sent = memory_array(c, count, sizeof *next.sent);
    next.received = memory_array(c, count, sizeof *next.received);
    state_list_add_all(c, &state, self->optimizer);
    for (size_t i = 0; i < state.count && ctx_ok(c); i++) {
        next.like = state.items[i].like;
        next.number = (int64_t)i;
        pass_tensor(c, &next, kept->parts ? kept->parts[i] : NULL, state.items[i].own,
                    needs_others);
    }
    memory_free(c, state.items);
    memory_free(c, next.parties);
    memory_free(c, next.copies);
    memory_free(c, next.sent);
    memory_free(c, next.received);
}

/* Only the stages that hold a parameter have counted its steps. */
typedef struct slot_numbers {
    double steps;
    slot_settings settings;
} slot_numbers;

static void pass_numbers(hp_ctx *c, const healing *self) {
    hp_optimizer *optimizer = self->optimizer;
    int64_t count = optimizer->slot_count;
    slot_numbers *all = memory_array(c, (size_t)count, sizeof *all);
    for (int64_t i = 0; all && is_source(self, self->own) && i < count; i++) {
        const optimizer_slot *slot = &optimizer->slots[i];
        all[i] = (slot_numbers){.steps = (double)slot->steps, .settings = slot_settings_of(slot)};
    }
    hp_comm_all_reduce(c, all, all, count * (int64_t)(sizeof *all / sizeof(double)), HP_FLOAT64,
                       HP_COMM_MAX,
                       &(hp_comm_options){sizeof(hp_comm_options), .group = self->group,
                                          .label = "the optimizer"});
    for (int64_t i = 0; all && ctx_ok(c) && i < count; i++) {
        optimizer_slot *slot = &optimizer->slots[i];
        slot->steps = (int64_t)all[i].steps;
        slot_settings_apply(all[i].settings, slot);
    }
    for (int64_t member = 0; member < self->count; member++)
        if (is_source(self, member))
            optimizer->steps_done = self->claims[member].steps_done;
    memory_free(c, all);
}

bool heal(hp_ctx *c, const healing *self, const stash *kept) {
    pass_tensors(c, self, kept);
    if (ctx_ok(c))
        pass_numbers(c, self);
    return ctx_ok(c);
}
