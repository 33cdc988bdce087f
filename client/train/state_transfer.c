/* Transfers the state one tensor at a time, each in an all-to-all of what the old tiles and the new
 * have in common. */
#include "train/state_transfer.h"

#include <string.h>

#include "checkpoint/state_list.h"
#include "comm/job/job.h"
#include "optim/history.h"
#include "parallel/reconfigure.h"
#include "tensor/dtensor/overlap.h"
#include "train/snapshot.h"

enum { NO_TILE = -1 };

bool kept_state_fill(hp_ctx *c, kept_state *self, const parallel_plan *plan,
                     hp_optimizer *optimizer) {
    state_list state = {0};
    if (!self->parts && state_list_add_all(c, &state, optimizer))
        *self = (kept_state){.parts = memory_array(c, state.count, sizeof(tensor *)),
                             .count = state.count,
                             .location = mesh_own_location(plan->mesh),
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

void kept_state_clear(hp_ctx *c, kept_state *self) {
    for (size_t i = 0; self->parts && i < self->count; i++)
        object_release(c, self->parts[i]);
    memory_free(c, self->parts);
    *self = (kept_state){0};
}

/* A member, as far as one tensor goes. */
typedef struct tile_holder {
    int32_t old_tile; /* the number of the tile that it can send, or NO_TILE */
    int32_t ordinal;  /* among the sources that have the same tile */
    bool receives;
} tile_holder;

/* The transfer of one tensor. Its arrays serve each tensor in turn. */
typedef struct tensor_transfer {
    const state_claims *members;
    const tensor *like;
    int64_t number;       /* of the tensor */
    tile_holder *holders; /* by member */
    int32_t *copies;      /* of each old tile */
    int64_t *sent;        /* bytes, by member */
    int64_t *received;    /* bytes, by member */
} tensor_transfer;

static bool does_anybody_lack_something(const state_claims *members, const parallel_plan *plan) {
    for (int64_t member = 0; member < members->count; member++) {
        const state_claim *claim = &members->items[member];
        if (!claim->is_active)
            continue;
        if (!state_claims_is_source(members, member))
            return true;
        replica_part new = replica_part_at(plan, &claim->moves_to);
        if (claim->part != new.number || claim->part_count != new.count)
            return true;
    }
    return false;
}

bool state_transfer_is_held_at(const tensor *like, const mesh_location *location) {
    return !like->unshard_hook ||
           plan_parameter_is_held_at((const plan_parameter *)like->unshard_hook, location);
}

static int32_t number_tile(const tensor *like, const mesh_location *location) {
    if (!like->layout)
        return 0;
    mesh_location seen = mesh_project(like->layout->mesh, location);
    return mesh_location_member(&seen, like->layout->shards);
}

static void find_holders(const tensor_transfer *self) {
    const state_claims *members = self->members;
    for (int64_t member = 0; member < members->count; member++) {
        const state_claim *claim = &members->items[member];
        tile_holder *found = &self->holders[member];
        *found = (tile_holder){.old_tile = NO_TILE,

                               .receives = claim->is_active &&
                                           state_transfer_is_held_at(self->like, &claim->moves_to)};
        if (!state_claims_is_source(members, member) ||
            !state_transfer_is_held_at(self->like, &claim->held_at))
            continue;
        found->old_tile = number_tile(self->like, &claim->held_at);
        found->ordinal = self->copies[found->old_tile]++;
    }
}

/* A worker takes from itself what it can, and the sources of the rest take turns. */
static int64_t count_bytes(const tensor_transfer *self, int64_t from, int64_t to) {
    const tile_holder *sender = &self->holders[from];
    const tile_holder *receiver = &self->holders[to];
    if (sender->old_tile == NO_TILE || !receiver->receives ||
        receiver->old_tile == sender->old_tile ||
        (to + self->number) % self->copies[sender->old_tile] != sender->ordinal)
        return 0;
    tile old = state_tile_at(self->like, &self->members->items[from].held_at);
    tile new = state_tile_at(self->like, &self->members->items[to].moves_to);
    return overlap_count(&old, &new) * (int64_t)dtype_size(self->like->dtype);
}

static void exchange_overlaps(hp_ctx *c, const tensor_transfer *self, const tensor *old,
                              const tensor *new) {
    const state_claims *members = self->members;
    const state_claim *own = &members->items[members->own];
    size_t bytes_out = 0;
    size_t bytes_in = 0;
    for (int64_t member = 0; member < members->count; member++) {
        self->sent[member] = count_bytes(self, members->own, member);
        self->received[member] = count_bytes(self, member, members->own);
        bytes_out += (size_t)self->sent[member];
        bytes_in += (size_t)self->received[member];
    }
    char *outgoing = memory_allocate(c, bytes_out);
    char *incoming = memory_allocate(c, bytes_in);
    for (int64_t member = 0, at = 0; ctx_ok(c) && member < members->count;
         at += self->sent[member++]) {
        if (self->sent[member] == 0)
            continue;
        tile held = state_tile_at(self->like, &own->held_at);
        tile wanted = state_tile_at(self->like, &members->items[member].moves_to);
        overlap_pack(c, outgoing + at, old, &held, &wanted);
    }
    hp_comm_options options = {.size = sizeof options,
                               .group = members->group,
                               .label = "a recovery",
                               .counts = self->sent,
                               .receive_counts = self->received};
    hp_comm_all_to_all(c, outgoing, incoming, 0, HP_UINT8, &options);
    for (int64_t member = 0, at = 0; ctx_ok(c) && member < members->count;
         at += self->received[member++]) {
        if (self->received[member] == 0)
            continue;
        tile held = state_tile_at(self->like, &members->items[member].held_at);
        tile wanted = state_tile_at(self->like, &own->moves_to);
        overlap_unpack(c, incoming + at, new, &wanted, &held);
    }
    memory_free(c, outgoing);
    memory_free(c, incoming);
}

static void transfer_tensor(hp_ctx *c, tensor_transfer *self, const tensor *old,
                            const tensor *target, bool needs_others) {
    const state_claim *own = &self->members->items[self->members->own];
    memset(self->copies, 0, (size_t)c->comm->job->world_size * sizeof *self->copies);
    find_holders(self);
    const tile_holder *own_holder = &self->holders[self->members->own];
    tensor new = own_holder->receives ? tensor_local(target) : (tensor){0};
    if (own_holder->receives && own_holder->old_tile != NO_TILE && old &&
        old->storage != new.storage) {
        tile held = state_tile_at(self->like, &own->held_at);
        tile wanted = state_tile_at(self->like, &own->moves_to);
        overlap_copy(c, &new, &wanted, old, &held);
    }
    if (needs_others)
        exchange_overlaps(c, self, old, &new);
    if (own_holder->receives && ctx_ok(c))
        storage_note_change(new.storage);
}

static void transfer_tensors(hp_ctx *c, const state_claims *members, const parallel_plan *plan,
                             hp_optimizer *optimizer, const kept_state *kept) {
    size_t count = (size_t)members->count;
    bool needs_others = does_anybody_lack_something(members, plan);
    state_list state = {0};
    tensor_transfer next = {.members = members};
    next.holders = memory_array(c, count, sizeof *next.holders);
    next.copies = memory_array(c, (size_t)c->comm->job->world_size, sizeof *next.copies);
    next.sent = memory_array(c, count, sizeof *next.sent);
    next.received = memory_array(c, count, sizeof *next.received);
    state_list_add_all(c, &state, optimizer);
    for (size_t i = 0; i < state.count && ctx_ok(c); i++) {
        next.like = state.items[i].like;
        next.number = (int64_t)i;
        transfer_tensor(c, &next, kept->parts ? kept->parts[i] : NULL, state.items[i].own,
                        needs_others);
    }
    memory_free(c, state.items);
    memory_free(c, next.holders);
    memory_free(c, next.copies);
    memory_free(c, next.sent);
    memory_free(c, next.received);
}

/* What the optimizer has for a parameter beside tensors. Only the stages that hold a parameter have
 * counted its steps, so the members take the maximum. */
typedef struct slot_numbers {
    double steps;
    slot_settings settings;
} slot_numbers;

static void transfer_slot_numbers(hp_ctx *c, const state_claims *members, hp_optimizer *optimizer) {
    int64_t count = optimizer->slot_count;
    slot_numbers *all = memory_array(c, (size_t)count, sizeof *all);
    for (int64_t i = 0; all && state_claims_is_source(members, members->own) && i < count; i++) {
        const optimizer_slot *slot = &optimizer->slots[i];
        all[i] = (slot_numbers){.steps = (double)slot->steps, .settings = slot_settings_of(slot)};
    }
    hp_comm_options options = {
        .size = sizeof options, .group = members->group, .label = "the optimizer"};
    hp_comm_all_reduce(c, all, all, count * (int64_t)(sizeof *all / sizeof(double)), HP_FLOAT64,
                       HP_COMM_MAX, &options);
    for (int64_t i = 0; all && ctx_ok(c) && i < count; i++) {
        optimizer_slot *slot = &optimizer->slots[i];
        slot->steps = (int64_t)all[i].steps;
        slot_settings_apply(all[i].settings, slot);
    }
    for (int64_t member = 0; member < members->count; member++)
        if (state_claims_is_source(members, member))
            optimizer->steps_done = members->items[member].steps_done;
    memory_free(c, all);
}

/* The sources' histories may differ by a validation that was cut short, so they too take one. */
static void transfer_history(hp_ctx *c, const state_claims *members, training_history *history) {
    int64_t source = 0;
    while (source < members->count - 1 && !state_claims_is_source(members, source))
        source++;
    hp_comm_options options = {
        .size = sizeof options, .group = members->group, .label = "the history"};
    /* A broadcast that is cut short must leave a source its own. */
    training_history *received = memory_allocate(c, sizeof *received);
    if (received)
        *received = *history;
    if (received &&
        hp_comm_broadcast(c, received, sizeof *received, HP_UINT8, source, &options) == HP_OK)
        *history = *received;
    memory_free(c, received);
}

bool state_transfer_run(hp_ctx *c, const state_claims *members, const parallel_plan *plan,
                        hp_optimizer *optimizer, const kept_state *kept) {
    transfer_tensors(c, members, plan, optimizer, kept);
    if (ctx_ok(c))
        transfer_slot_numbers(c, members, optimizer);
    if (ctx_ok(c) && optimizer->history)
        transfer_history(c, members, optimizer->history);
    return ctx_ok(c);
}
