/* The headers in a neighbour's shared memory. The neighbour posts a round, and the tape then
 * overwrites bytes of its slot and of the list that leads there. */
#include <string.h>

#include "comm/transport/shm/segment.h"
#include "comm/transport/shm/shm_transport.h"
#include "common/program/must.h"
#include "fuzz.h"
#include "tape.h"

enum { MEMBERS = 2, ROUND_BYTES = 1024, ITEM_BYTES = 40, ITEMS = 2, HEADER_BYTES = 512 };

static void spoil(tape *input, shm_segment *theirs) {
    shm_segment_head *head = theirs->own.head;
    char *slot = (char *)head + head->rings[0].offset;
    const size_t list_bytes = offsetof(shm_segment_head, rings[2]);
    while (input->left > 0) {
        size_t place = (size_t)tape_byte(input) << 8;
        place = (place | tape_byte(input)) % (HEADER_BYTES + list_bytes);
        char *start = place < HEADER_BYTES ? slot + place : (char *)head + place - HEADER_BYTES;
        size_t count = 1 + tape_byte(input);
        memset(start, tape_byte(input), count);
    }
}

/* One of the two members, with all that its channel points to. */
typedef struct shm_member {
    member_list members;
    transport_links links;
    transport_channel *channel_of[MEMBERS];
    watchdog watchdog;
    failure why;
    transport_channel *channel;
} shm_member;

static void open_member(hp_ctx *c, shm_member *self, int32_t number) {
    static const uint32_t RANKS[] = {0, 1};
    *self = (shm_member){.members = {.count = MEMBERS, .self = number, .ranks = RANKS},
                         .watchdog = {.why = &self->why}};
    self->links.memory = must(shm_segment_create(c, MEMBERS, &self->why));
    transport_channel base = {.transport = &SHM_TRANSPORT,
                              .members = &self->members,
                              .channel_of = self->channel_of,
                              .links = &self->links,
                              .watchdog = &self->watchdog};
    round_limits limits = {.bytes = ROUND_BYTES, .window = 1};
    self->channel = must(SHM_TRANSPORT.open(&base, limits, &self->why));
    self->channel_of[!number] = self->channel;
}

static void read_round(shm_member *reader, const signature *call) {
    const signature *theirs;
    if (!SHM_TRANSPORT.receive(reader->channel, 1, 0, &theirs))
        return;
    if (!signature_equal(call, theirs))
        signature_explain_mismatch(&reader->why, 0, 0, call, 1, theirs);
    char copy[ITEM_BYTES];
    for (int i = 0; i < ITEMS; i++) {
        const void *item_data = SHM_TRANSPORT.take(reader->channel, 1, ITEM_BYTES);
        if (item_data)
            text_make_printable(memcpy(copy, item_data, sizeof copy), sizeof copy, "");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char SENT[ITEMS][ITEM_BYTES];
    hp_ctx *c = library_open();
    failure why;
    shm_member pair[MEMBERS];
    for (int32_t i = 0; i < MEMBERS; i++)
        open_member(c, &pair[i], i);
    for (uint32_t i = 0; i < MEMBERS; i++)
        REQUIRE(
            shm_segment_attach(pair[i].links.memory, !i, pair[!i].links.memory->descriptor, &why),
            why.text);
    signature call = {.kind = HPD__CALL__KIND__ALL_REDUCE, .label = "loss"};
    round_item items[ITEMS] = {{.data = SENT[0], .bytes = ITEM_BYTES},
                               {.data = SENT[1], .bytes = ITEM_BYTES}};
    outgoing_round round = {
        .call = &call, .carries_call = true, .items = items, .item_count = ITEMS};
    REQUIRE(SHM_TRANSPORT.post(pair[1].channel, &round), pair[1].why.text);
    spoil(&(tape){.next = data, .left = size}, pair[1].links.memory);
    read_round(&pair[0], &call);
    for (int i = 0; i < MEMBERS; i++) {
        SHM_TRANSPORT.close(pair[i].channel);
        object_release(c, pair[i].links.memory);
    }
    library_close(c);
    return 0;
}
