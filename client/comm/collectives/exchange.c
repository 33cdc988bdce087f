/* Chooses among the transports, and posts and receives a communicator's rounds through them. */
#include "comm/collectives/exchange.h"

#include <stdlib.h>

#include "comm/transport/broker/broker_transport.h"
#include "comm/transport/shm/shm_transport.h"
#include "comm/transport/tcp/tcp_transport.h"
#include "common/array.h"

/* From the fastest to the slowest. Two members use the first that can connect them, and the last
 * can connect any. */
static const transport *const TRANSPORTS[] = {&SHM_TRANSPORT, &TCP_TRANSPORT, &BROKER_TRANSPORT};

/* A round has the transport's limit of bytes for every so many members. */
enum { MEMBERS_PER_ROUND_UNIT = 8 };

/* NULL for the worker itself. */
static const transport *select_transport(const exchange *self, int32_t member) {
    if (member == self->members.self)
        return NULL;
    size_t index = 0;
    while (index + 1 < COUNT_OF(TRANSPORTS) &&
           !TRANSPORTS[index]->can_connect(self->links, &self->members, member))
        index++;
    return TRANSPORTS[index];
}

static bool uses_transport(const exchange *self, const transport *candidate) {
    for (int32_t member = 0; member < self->members.count; member++)
        if (select_transport(self, member) == candidate)
            return true;
    return false;
}

static const transport *find_slowest(const exchange *self) {
    size_t index = COUNT_OF(TRANSPORTS) - 1;
    while (index > 0 && !uses_transport(self, TRANSPORTS[index]))
        index--;
    return TRANSPORTS[index];
}

static bool open_channel(exchange *self, const transport *used, failure *why) {
    transport_channel base = {.transport = used,
                              .members = &self->members,
                              .channel_of = self->channel_of,
                              .links = self->links,
                              .watchdog = &self->watchdog};
    transport_channel *opened = used->open(&base, self->limits, why);
    if (!opened)
        return false;
    self->channels[self->channel_count++] = opened;
    for (int32_t member = 0; member < self->members.count; member++)
        if (select_transport(self, member) == used)
            self->channel_of[member] = opened;
    return true;
}

bool exchange_init(exchange *self, const member_list *members, const transport_links *links,
                   failure *why) {
    self->members = *members;
    self->links = links;
    self->slowest = find_slowest(self);
    self->limits = self->slowest->limits;
    self->limits.bytes *= (size_t)divide_up(members->count, MEMBERS_PER_ROUND_UNIT);
    self->scratch_bytes = self->limits.bytes;
    self->channel_of = calloc((size_t)members->count, sizeof(transport_channel *));
    if (!self->channel_of)
        return FAIL(why, "out of memory");
    for (size_t i = 0; i < COUNT_OF(TRANSPORTS); i++)
        if (uses_transport(self, TRANSPORTS[i]) && !open_channel(self, TRANSPORTS[i], why))
            return false;
    return true;
}

void exchange_destroy(exchange *self) {
    for (size_t i = 0; i < COUNT_OF(self->rounds); i++)
        free(self->rounds[i].items);
    for (size_t i = 0; i < COUNT_OF(self->scratch); i++)
        free(self->scratch[i]);
    for (int i = 0; i < self->channel_count; i++)
        self->channels[i]->transport->close(self->channels[i]);
    free(self->channel_of);
}

void exchange_fail(exchange *self, const char *reason) {
    if (!self->has_failed)
        failure_format(self->watchdog.why, "%s", reason);
    self->has_failed = true;
}

bool exchange_probe(exchange *self, int32_t member, uint64_t sequence, bool *has_begun) {
    transport_channel *channel = self->channel_of[member];
    return channel->transport->probe(channel, member, sequence, self->received, has_begun);
}

void exchange_begin(exchange *self, const signature *call) {
    self->call = call;
    self->first_round = self->posted;
    self->is_zero_copy = true;
    self->is_read_in_place = false;
    self->watchdog.is_first_round = true;
    for (int i = 0; i < self->channel_count && !self->has_failed; i++) {
        transport_channel *channel = self->channels[i];
        if (channel->transport->begin_call)
            self->has_failed = !channel->transport->begin_call(channel, call, &self->limits);
    }
}

/* Only a channel that reaches all members can compute for them. */
bool exchange_delegate(exchange *self, const void *const *subtrees, void *output) {
    const transport *used = self->slowest;
    if (self->channel_count != 1 || !used->can_compute || !used->can_compute(self->call))
        return false;
    if (!self->has_failed)
        self->has_failed = !used->compute(self->channels[0], self->call, subtrees, output);
    return true;
}

bool exchange_end(exchange *self) {
    for (int i = 0; i < self->channel_count; i++) {
        transport_channel *channel = self->channels[i];
        if (channel->transport->end_call &&
            !channel->transport->end_call(channel, self->has_failed))
            self->has_failed = true;
    }
    return !self->has_failed;
}

static round_item_list *items_of(exchange *self, uint64_t round) {
    return &self->rounds[round % COUNT_OF(self->rounds)];
}

void exchange_put(exchange *self, int32_t member, const void *data, size_t bytes) {
    round_item_list *list = items_of(self, self->posted);
    if (bytes == 0 || self->has_failed)
        return;
    if (list->count == list->capacity) {
        round_item *grown =
            array_reserve(list->items, &list->capacity, list->count + 1, sizeof *grown);
        if (!grown) {
            exchange_fail(self, "ran out of memory");
            return;
        }
        list->items = grown;
    }
    list->items[list->count++] = (round_item){.member = member, .data = data, .bytes = bytes};
}

void *exchange_scratch(exchange *self, size_t bytes) {
    char **area = &self->scratch[self->posted % (2 * (uint64_t)self->limits.window)];
    if (!*area)
        *area = malloc(self->scratch_bytes);
    if (!*area || self->scratch_used + bytes > self->scratch_bytes)
        exchange_fail(self, "ran out of memory");
    if (self->has_failed)
        return NULL;
    self->scratch_used += bytes;
    return *area + self->scratch_used - bytes;
}

static bool carries_call(const exchange *self, uint64_t round) {
    return round == self->first_round && !self->slowest->compares_calls;
}

static void post(exchange *self) {
    const round_item_list *list = items_of(self, self->posted);
    outgoing_round round = {.number = self->posted,
                            .call = self->call,
                            .carries_call = carries_call(self, self->posted),
                            .items = list->items,
                            .item_count = list->count,
                            .is_zero_copy = self->is_zero_copy,
                            .is_read_in_place = self->is_read_in_place};
    for (int i = 0; i < self->channel_count && !self->has_failed; i++)
        self->has_failed = !self->channels[i]->transport->post(self->channels[i], &round);
    self->scratch_used = 0;
    items_of(self, ++self->posted)->count = 0;
}

static void compare_call(exchange *self, int32_t member, const signature *theirs) {
    const member_list *members = &self->members;
    if (signature_equal(self->call, theirs))
        return;
    signature_explain_mismatch(self->watchdog.why, members->communicator_id,
                               members->ranks[members->self], self->call, members->ranks[member],
                               theirs);
    self->has_failed = true;
    self->is_mismatch = true;
}

static void receive(exchange *self) {
    bool has_call = carries_call(self, self->received);
    for (int32_t member = 0; member < self->members.count && !self->has_failed; member++) {
        transport_channel *channel = self->channel_of[member];
        const signature *theirs = NULL;
        if (!channel)
            continue;
        if (!channel->transport->receive(channel, member, self->received,
                                         has_call ? &theirs : NULL))
            self->has_failed = true;
        else if (theirs)
            compare_call(self, member, theirs);
    }
    self->next_own_item = 0;
    self->received++;
    self->watchdog.is_first_round = false;
}

static const void *take_own(exchange *self, size_t bytes) {
    const round_item_list *list = items_of(self, self->received - 1);
    size_t *next = &self->next_own_item;
    while (*next < list->count && list->items[*next].member != self->members.self)
        ++*next;
    return *next < list->count && list->items[*next].bytes == bytes ? list->items[(*next)++].data
                                                                    : NULL;
}

const void *exchange_take(exchange *self, int32_t member, size_t bytes) {
    if (self->has_failed)
        return NULL;
    transport_channel *channel = self->channel_of[member];
    const void *data =
        channel ? channel->transport->take(channel, member, bytes) : take_own(self, bytes);
    if (!data)
        exchange_fail(self, phrase_format("did not get the %zu bytes that were due from rank %u",
                                          bytes, self->members.ranks[member])
                                .text);
    return data;
}

void exchange_round(exchange *self) {
    post(self);
    receive(self);
}

/* What a stage puts while round r is read goes out in round r + window. The later stages run first,
 * so every member takes items in the order that the others put them. */
void exchange_pipeline(exchange *self, exchange_stage *const *stages, int stage_count,
                       int64_t pieces, void *work) {
    pieces = max_i64(pieces, 1);
    int64_t window = min_i64(self->limits.window, pieces);
    int64_t rounds = pieces + (stage_count - 2) * window;
    for (int64_t step = 0; step < rounds + window - 1 && !self->has_failed; step++) {
        if (step < pieces)
            stages[0](work, step);
        if (step < rounds)
            post(self);
        if (step < window - 1)
            continue;
        receive(self);
        for (int stage = stage_count - 1; stage > 0; stage--) {
            int64_t index = step + 1 - stage * window;
            if (index >= 0 && index < pieces)
                stages[stage](work, index);
        }
    }
}
