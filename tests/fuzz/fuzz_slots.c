/* The headers in a neighbour's shared memory. The neighbour posts a round, and the tape then
 * overwrites bytes of its slot and of the list that leads there. */
#include <string.h>

#include "comm/transport/shm/shm_transport.h"
#include "common/program/must.h"
#include "fuzz.h"
#include "tape.h"

enum { MEMBERS = 2, ROUND_BYTES = 1024, ITEM_BYTES = 40, ITEMS = 2, HEADER_BYTES = 512 };

static void spoil(tape *input, shm_segment *theirs) {
    segment_head *head = theirs->own.head;
    char *slot = (char *)head + head->boards[0].offset;
    const size_t list_bytes = offsetof(segment_head, boards[2]);
    while (input->left > 0) {
        size_t place = (size_t)tape_byte(input) << 8;
        place = (place | tape_byte(input)) % (HEADER_BYTES + list_bytes);
        char *start = place < HEADER_BYTES ? slot + place : (char *)head + place - HEADER_BYTES;
        size_t count = 1 + tape_byte(input);
        memset(start, tape_byte(input), count);
    }
}

static void read_round(board *own, const signature *call) {
    failure why;
    const signature *theirs = board_await(own, 1, 0, &(watch){.why = &why});
    if (theirs && !signature_equal(call, theirs))
        signature_explain_mismatch(&why, 0, 0, call, 1, theirs);
    char copy[ITEM_BYTES];
    for (int i = 0; theirs && i < ITEMS; i++) {
        const void *item_data = board_take(own, 1, ITEM_BYTES);
        if (item_data)
            text_make_printable(memcpy(copy, item_data, sizeof copy), sizeof copy, "");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint32_t RANKS[] = {0, 1};
    static const bool IS_NEIGHBOUR[MEMBERS][MEMBERS] = {{false, true}, {true, false}};
    static const char SENT[ITEMS][ITEM_BYTES];
    hp_ctx *c = library_open();
    failure why;
    shm_segment *memory[MEMBERS];
    board *boards[MEMBERS];
    for (int32_t i = 0; i < MEMBERS; i++) {
        memory[i] = must(segment_create(c, MEMBERS, &why));
        boards[i] = must(board_create(&(board_config){.memory = memory[i],
                                                      .communicator_id = 0,
                                                      .members = MEMBERS,
                                                      .self = i,
                                                      .ranks = RANKS,
                                                      .is_neighbour = IS_NEIGHBOUR[i],
                                                      .round_bytes = ROUND_BYTES,
                                                      .window = 1},
                                      &why));
    }
    for (uint32_t i = 0; i < MEMBERS; i++)
        REQUIRE(segment_attach(memory[i], !i, memory[!i]->descriptor, &why), why.text);
    signature call = {.kind = HPD__CALL__KIND__ALL_REDUCE, .label = "loss"};
    item items[ITEMS] = {{.member = 0, .data = SENT[0], .bytes = ITEM_BYTES},
                         {.member = 0, .data = SENT[1], .bytes = ITEM_BYTES}};
    REQUIRE(
        board_post(boards[1], 0, &call, &(item_list){.items = items, .count = ITEMS}, false, &why),
        why.text);
    spoil(&(tape){.next = data, .left = size}, memory[1]);
    read_round(boards[0], &call);
    for (int i = 0; i < MEMBERS; i++) {
        board_destroy(boards[i]);
        object_release(c, memory[i]);
    }
    library_close(c);
    return 0;
}
