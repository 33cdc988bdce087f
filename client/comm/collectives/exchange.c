/* Posts and collects rounds: on the board for neighbours, and as messages for the rest. */
#include "comm/collectives/exchange.h"

#include <stdlib.h>

enum { FIRST_ITEMS = 16, SHM_WINDOW = 2, DIRECT_WINDOW = 4, MEMBERS_PER_ROUND_UNIT = 8 };

/* A round is of this size for every few members. In shared memory it should stay in the cache. */
static const size_t SHM_ROUND_BYTES = 256 * KIB;
static const size_t DIRECT_ROUND_BYTES = MIB;

static bool is_remote(const exchange *self, int32_t member) {
    return member != self->members.self && !self->is_neighbour[member];
}

bool exchange_init(exchange *self, const roster *members, const transport_links *over,
                   failure *why) {
    bool is_shm = members->route == HPD__ROUTE__SHM;
    self->members = *members;
    self->links = over;
    self->window = is_shm ? SHM_WINDOW : DIRECT_WINDOW;
    self->round_bytes = (is_shm ? SHM_ROUND_BYTES : DIRECT_ROUND_BYTES) *
                        (size_t)divide_up(members->count, MEMBERS_PER_ROUND_UNIT);
    self->scratch_bytes = self->round_bytes;
    self->is_neighbour = calloc((size_t)members->count, sizeof *self->is_neighbour);
    self->arrivals = calloc((size_t)members->count, sizeof *self->arrivals);
    if (!self->is_neighbour || !self->arrivals)
        return FAIL(why, "out of memory");
    bool has_neighbours = false;
    for (int32_t member = 0; member < members->count && members->route != HPD__ROUTE__BROKER;
         member++) {
        self->is_neighbour[member] =
            member != members->self && over->workers[members->ranks[member]]->shm_domain ==
                                           over->workers[members->ranks[members->self]]->shm_domain;
        has_neighbours = has_neighbours || self->is_neighbour[member];
    }
    if (has_neighbours)
        self->board = board_create(&(board_config){.memory = over->memory,
                                                   .communicator_id = members->communicator_id,
                                                   .members = members->count,
                                                   .self = members->self,
                                                   .ranks = members->ranks,
                                                   .is_neighbour = self->is_neighbour,
                                                   .round_bytes = self->round_bytes,
                                                   .window = self->window},
                                   why);
    return !has_neighbours || self->board;
}

void exchange_destroy(exchange *self) {
    for (size_t i = 0; i < COUNT_OF(self->rounds); i++)
        free(self->rounds[i].items);
    for (size_t i = 0; i < COUNT_OF(self->scratch); i++)
        free(self->scratch[i]);
    board_destroy(self->board);
    free(self->arrivals);
    free(self->is_neighbour);
}

static void fail(exchange *self, const char *reason) {
    if (!self->has_failed)
        failure_format(self->watch.why, "%s", reason);
    self->has_failed = true;
}

static void take_grant(exchange *self, const Hpd__Reply *answer) {
    const Hpd__Grant *grant = answer->body_case == HPD__REPLY__BODY_GRANT ? answer->grant : NULL;
    bool needs_credit = self->call->kind != HPD__CALL__KIND__BARRIER;
    if (!grant || grant->bytes > DIRECT_ROUND_BYTES ||
        grant->last_rank >= self->links->world_size ||
        (needs_credit && (grant->bytes == 0 || grant->window == 0))) {
        fail(self, "had no credit from hpd");
        return;
    }
    self->round_bytes = grant->bytes;
    self->window = (int)min_i64(grant->window, EXCHANGE_MAX_WINDOW);
    bool was_last = grant->last_rank == self->members.ranks[self->members.self];
    watch_end(&self->watch, was_last ? WATCH_NOBODY : (int32_t)grant->last_rank);
    self->watch.is_first = false;
}

static void ask_for_grant(exchange *self) {
    switchboard *to_hpd = self->links->switchboard;
    Hpd__Call call = signature_to_call(self->call);
    Hpd__Offer offer = HPD__OFFER__INIT;
    offer.generation = self->links->generation;
    offer.communicator_id = self->members.communicator_id;
    offer.call = &call;
    if (!exchange_note(self, switchboard_send_request(to_hpd, WIRE_REQUEST(OFFER, offer, &offer),
                                                      &(cargo){0}, self->watch.why)))
        return;
    delivery *answer = inbox_await(switchboard_inbox(to_hpd), offer.communicator_id, INBOX_FROM_HPD,
                                   WATCH_NOBODY, &self->watch);
    if (exchange_note(self, answer != NULL))
        take_grant(self, answer->header);
    delivery_destroy(answer);
}

bool exchange_has_news(exchange *self, int32_t member) {
    if (self->is_neighbour[member])
        return board_has_round(self->board, member, self->collected);
    return inbox_has(switchboard_inbox(self->links->switchboard), self->members.communicator_id,
                     member);
}

void exchange_begin(exchange *self, const signature *call) {
    self->call = call;
    self->first_round = self->posted;
    self->lends = true;
    self->lends_shared = false;
    self->watch.is_first = true;
    if (self->members.route == HPD__ROUTE__BROKER)
        ask_for_grant(self);
}

static void send_finish(exchange *self) {
    Hpd__Finish finish = HPD__FINISH__INIT;
    finish.communicator_id = self->members.communicator_id;
    finish.sequence = self->call->sequence;
    finish.member = (uint32_t)self->members.self;
    exchange_note(self, switchboard_send_request(self->links->switchboard,
                                                 WIRE_REQUEST(FINISH, finish, &finish), &(cargo){0},
                                                 self->watch.why));
}

bool exchange_end(exchange *self) {
    if (self->members.route == HPD__ROUTE__SHM)
        return !self->has_failed;
    for (int32_t member = 0; member < self->members.count; member++) {
        delivery_destroy(self->arrivals[member].message);
        self->arrivals[member].message = NULL;
    }
    if (self->members.route == HPD__ROUTE__BROKER && self->posted > self->first_round &&
        !self->has_failed)
        send_finish(self);
    return exchange_note(self, switchboard_recall(self->links->switchboard, &self->loans,
                                                  self->has_failed, &self->watch));
}

static item_list *list_of(exchange *self, uint64_t round) {
    return &self->rounds[round % COUNT_OF(self->rounds)];
}

void exchange_put(exchange *self, int32_t member, const void *data, size_t bytes) {
    item_list *list = list_of(self, self->posted);
    if (bytes == 0 || self->has_failed)
        return;
    if (list->count == list->capacity) {
        size_t capacity = list->capacity > 0 ? 2 * list->capacity : FIRST_ITEMS;
        item *grown = reallocarray(list->items, capacity, sizeof *grown);
        if (!grown) {
            fail(self, "ran out of memory");
            return;
        }
        list->items = grown;
        list->capacity = capacity;
    }
    list->items[list->count++] = (item){.member = member, .data = data, .bytes = bytes};
}

void *exchange_scratch(exchange *self, size_t bytes) {
    char **area = &self->scratch[self->posted % (2 * (uint64_t)self->window)];
    if (!*area)
        *area = malloc(self->scratch_bytes);
    if (!*area || self->scratch_used + bytes > self->scratch_bytes)
        fail(self, "ran out of memory");
    if (self->has_failed)
        return NULL;
    self->scratch_used += bytes;
    return *area + self->scratch_used - bytes;
}

/* hpd has compared the calls on the broker route. */
static const signature *call_for_round(const exchange *self, uint64_t round) {
    return round == self->first_round && self->members.route != HPD__ROUTE__BROKER ? self->call
                                                                                   : NULL;
}

static void send_pieces(exchange *self, const item_list *list) {
    Hpd__Call call = signature_to_call(self->call);
    Hpd__Piece sent = HPD__PIECE__INIT;
    sent.communicator_id = self->members.communicator_id;
    sent.sequence = self->call->sequence;
    sent.round = self->posted;
    sent.from = (uint32_t)self->members.self;
    sent.call = call_for_round(self, self->posted) ? &call : NULL;
    /* Each member starts with its next, so that they do not all send to the same one at once. */
    for (int32_t step = 1; step < self->members.count && !self->has_failed; step++) {
        int32_t member = (self->members.self + step) % self->members.count;
        cargo load = {.items = list->items,
                      .count = list->count,
                      .member = member,
                      .loans = self->lends ? &self->loans : NULL};
        sent.to = (uint32_t)member;
        if (is_remote(self, member))
            exchange_note(self, switchboard_send_piece(self->links->switchboard,
                                                       self->members.ranks[member], &sent, &load,
                                                       self->watch.why));
    }
}

static void post(exchange *self) {
    const item_list *list = list_of(self, self->posted);
    if (self->board && !self->has_failed)
        exchange_note(self,
                      board_post(self->board, self->posted, call_for_round(self, self->posted),
                                 list, self->lends_shared, self->watch.why));
    if (self->members.route != HPD__ROUTE__SHM)
        send_pieces(self, list);
    self->scratch_used = 0;
    list_of(self, ++self->posted)->count = 0;
}

static void compare_call(exchange *self, int32_t member, const signature *theirs) {
    const roster *members = &self->members;
    if (signature_equal(self->call, theirs))
        return;
    signature_explain_mismatch(self->watch.why, members->communicator_id,
                               members->ranks[members->self], self->call, members->ranks[member],
                               theirs);
    self->has_failed = true;
    self->is_mismatch = true;
}

static void collect_from_neighbour(exchange *self, int32_t member) {
    const signature *theirs = board_await(self->board, member, self->collected, &self->watch);
    if (exchange_note(self, theirs != NULL) && call_for_round(self, self->collected))
        compare_call(self, member, theirs);
}

static void collect_message(exchange *self, int32_t member) {
    int32_t rank = (int32_t)self->members.ranks[member];
    arrival *arrived = &self->arrivals[member];
    delivery_destroy(arrived->message);
    arrived->message = inbox_await(switchboard_inbox(self->links->switchboard),
                                   self->members.communicator_id, member, rank, &self->watch);
    if (!exchange_note(self, arrived->message != NULL))
        return;
    watch_end(&self->watch, rank);
    const Hpd__Piece *received = arrived->message->header->piece;
    bool has_call = call_for_round(self, self->collected) != NULL;
    if (received->round != self->collected || (has_call && !received->call)) {
        fail(self,
             phrase_format("lost a message from rank %d; their connection may have broken", rank)
                 .text);
    } else if (has_call) {
        signature theirs = signature_from_call(received->call);
        compare_call(self, member, &theirs);
    }
}

static void collect(exchange *self) {
    for (int32_t member = 0; member < self->members.count && !self->has_failed; member++) {
        self->arrivals[member].next = 0;
        if (self->is_neighbour[member])
            collect_from_neighbour(self, member);
        else if (is_remote(self, member))
            collect_message(self, member);
    }
    self->collected++;
    self->watch.is_first = false;
}

static const void *take_own(exchange *self, size_t bytes) {
    const item_list *list = list_of(self, self->collected - 1);
    size_t *next = &self->arrivals[self->members.self].next;
    while (*next < list->count && list->items[*next].member != self->members.self)
        ++*next;
    return *next < list->count && list->items[*next].bytes == bytes ? list->items[(*next)++].data
                                                                    : NULL;
}

static const void *take_frame(arrival *arrived, size_t bytes) {
    if (arrived->next == arrived->message->frame_count)
        return NULL;
    zmq_msg_t *frame = &arrived->message->frames[arrived->next++];
    return zmq_msg_size(frame) == bytes ? zmq_msg_data(frame) : NULL;
}

const void *exchange_take(exchange *self, int32_t member, size_t bytes) {
    if (self->has_failed)
        return NULL;
    const void *data;
    if (self->is_neighbour[member])
        data = board_take(self->board, member, bytes);
    else
        data = is_remote(self, member) ? take_frame(&self->arrivals[member], bytes)
                                       : take_own(self, bytes);
    if (!data)
        fail(self, phrase_format("did not get the %zu bytes that were due from rank %u", bytes,
                                 self->members.ranks[member])
                       .text);
    return data;
}

void exchange_round(exchange *self) {
    post(self);
    collect(self);
}

/* What a stage puts while round r is read goes out in round r + window. The later stages run first,
 * so every member takes items in the order that the others put them. */
void exchange_pipeline(exchange *self, exchange_stage *const *stages, int stage_count,
                       int64_t pieces, void *work) {
    pieces = max_i64(pieces, 1);
    int64_t window = min_i64(self->window, pieces);
    int64_t rounds = pieces + (stage_count - 2) * window;
    for (int64_t turn = 0; turn < rounds + window - 1 && !self->has_failed; turn++) {
        if (turn < pieces)
            stages[0](work, turn);
        if (turn < rounds)
            post(self);
        if (turn < window - 1)
            continue;
        collect(self);
        for (int stage = stage_count - 1; stage > 0; stage--) {
            int64_t index = turn + 1 - stage * window;
            if (index >= 0 && index < pieces)
                stages[stage](work, index);
        }
    }
}
