/* The summation tree, growing arrays, texts, JSON updates, and the unpacking budget. */
#include <stdlib.h>

#include "common/array.h"
#include "common/files/python_json.h"
#include "common/reduce/reduce.h"
#include "common/reduce/tree.h"
#include "common/wire/wire.h"
#include "support/support.h"

/* The definition, word for word. */
static float sum_by_definition(const float *terms, int64_t count) {
    if (count == 1)
        return terms[0];
    int64_t left = 1;
    while (2 * left < count)
        left *= 2;
    return sum_by_definition(terms, left) + sum_by_definition(terms + left, count - left);
}

static void push_value(tree_stack *stack, float *values, span subtree, float value) {
    int top = stack->depth;
    values[top] = value;
    for (int additions = tree_push(stack, subtree); additions > 0; additions--, top--)
        values[top - 1] += values[top];
}

static float sum_by_workers(const float *terms, int64_t count, int64_t workers) {
    tree_stack total = {.terms = count};
    float totals[TREE_MAX_SUBTREES] = {0};
    for (int64_t worker = 0; worker < workers; worker++) {
        span share = tree_share(count, workers, worker);
        tree_stack own = {.terms = count};
        float sums[TREE_MAX_SUBTREES] = {0};
        for (int64_t i = share.first; i < share.first + share.count; i++)
            push_value(&own, sums, (span){.first = i, .count = 1}, terms[i]);
        for (int i = 0; i < own.depth; i++) {
            ck_assert(tree_is_subtree(own.sums[i], count));
            push_value(&total, totals, own.sums[i], sums[i]);
        }
    }
    ck_assert_int_eq(total.depth, 1);
    ck_assert_int_eq(total.sums[0].count, count);
    return totals[0];
}

TEST(any_number_of_workers_sums_in_the_defined_order) {
    float terms[64];
    for (int64_t count = 1; count <= 64; count++) {
        for (int64_t i = 0; i < count; i++)
            terms[i] = ldexpf((float)(draw_below(1 << 24) - (1 << 23)), (int)draw_below(12));
        for (int64_t workers = 1; workers <= 16; workers++)
            ck_assert(sum_by_workers(terms, count, workers) == sum_by_definition(terms, count));
    }
}

TEST(a_range_that_straddles_two_subtrees_is_not_one) {
    ck_assert(tree_is_subtree((span){.first = 4, .count = 3}, 7));
    ck_assert(!tree_is_subtree((span){.first = 4, .count = 3}, 8));
    ck_assert(!tree_is_subtree((span){.first = 1, .count = 2}, 8));
    ck_assert(!tree_is_subtree((span){.first = 6, .count = 2}, 7));
    ck_assert(!tree_is_subtree((span){.first = 0, .count = 0}, 7));
}

TEST(the_trees_addition_takes_unaligned_data_and_keeps_subnormals) {
    char bytes[1 + 9 * sizeof(float)];
    float terms[9] = {0x1p-140F, 1, 2, 3, 4, 5, 6, 7, 8};
    memcpy(bytes + 1, terms, sizeof terms);
    reduce_add(HP_FLOAT32, bytes + 1, terms, COUNT_OF(terms));
    memcpy(terms, bytes + 1, sizeof terms);
    ck_assert(terms[0] == 0x1p-139F);
    ck_assert(terms[8] == 16);
}

TEST(a_name_is_printable_utf8_of_bounded_length) {
    char longest[NAME_SIZE + 1] = "";
    ck_assert(text_is_name("blocks.3 \xC3\xA9 <b>'"));
    ck_assert(!text_is_name(""));
    ck_assert(!text_is_name("a\nb"));
    ck_assert(!text_is_name("\xC2\x9B"));
    ck_assert(!text_is_name("\xFF"));
    ck_assert(!text_is_name("\xE2\x80\xA8"));                      /* a line separator */
    ck_assert(!text_is_name((char[]){'\xE2', '\x80', '\xAE', 0})); /* right to left */
    ck_assert(text_is_name(memset(longest, 'a', NAME_SIZE - 1)));
    ck_assert(!text_is_name(memset(longest, 'a', NAME_SIZE)));
}

TEST(terminal_commands_are_taken_out_of_text) {
    char text[] = "a\033[2J\n\xC3\xA9\xC3";
    text_make_printable(text, strlen(text), "\n");
    ck_assert_str_eq(text, "a?[2J\n\xC3\xA9?");
}

TEST(a_message_that_would_swell_when_unpacked_is_refused) {
    enum { EMPTY_LAYOUTS = 100000 };
    static uint8_t bytes[2 * EMPTY_LAYOUTS];
    for (size_t i = 0; i < sizeof bytes; i += 2)
        bytes[i] = 0x0A; /* field 1, of length 0 */
    ck_assert_ptr_null(wire_unpack(&hpd__layouts__descriptor, bytes, sizeof bytes));
    Hpd__Layouts *few = wire_unpack(&hpd__layouts__descriptor, bytes, 20);
    ck_assert_uint_eq(few->n_layouts, 10);
    wire_free(few);
}

TEST(sizes_are_read_as_people_write_them) {
    static const struct {
        const char *text;
        int64_t bytes;
    } SIZES[] = {{"4096", 4096},       {"1k", 1024}, {"512M", 536870912},  {"1.5GiB", 1610612736},
                 {"2 gb", 2147483648}, {"7B", 7},    {"1T", 1099511627776}};
    static const char *const WRONG[] = {"",     "M",   "-1G",       "1X",   "1GG",
                                        "1,5G", "1iB", "99999999T", "1.2.3"};
    int64_t bytes;
    for (size_t i = 0; i < COUNT_OF(SIZES); i++)
        ck_assert_msg(text_to_bytes(SIZES[i].text, &bytes) && bytes == SIZES[i].bytes, "%s",
                      SIZES[i].text);
    for (size_t i = 0; i < COUNT_OF(WRONG); i++)
        ck_assert_msg(!text_to_bytes(WRONG[i], &bytes), "%s", WRONG[i]);
}

TEST(an_array_keeps_its_items_and_zeroes_new_room_and_survives_a_refusal) {
    size_t capacity = 0;
    int *items = array_reserve(NULL, &capacity, 1, sizeof *items);
    items[0] = 7;
    items = array_reserve(items, &capacity, 1000, sizeof *items);
    ck_assert_uint_eq(capacity, 1000);
    ck_assert(items[0] == 7 && items[999] == 0);
    items = array_reserve(items, &capacity, 1001, sizeof *items);
    ck_assert_uint_eq(capacity, 2000);
    ck_assert_ptr_null(array_reserve(items, &capacity, SIZE_MAX / 2, sizeof *items));
    ck_assert(capacity == 2000 && items[0] == 7);
    free(items);
}

static void expect_update(const char *text, const char *dtype, const char *expected) {
    json_t *changes = json_pack("{ss}", "dtype", dtype);
    char *updated = python_json_update(text, changes);
    ck_assert_pstr_eq(updated, expected);
    free(updated);
    json_decref(changes);
}

TEST(a_json_update_keeps_the_spelling_of_numbers_and_changes_only_the_outer_key) {
    static const char TEXT[] = "{\"eps\":1e-05, \"dtype\":\"a\", \"in\":{\"dtype\":\"7\"},"
                               "\"odd\":[-Infinity,NaN,100000000000000000000001]}";
    expect_update(TEXT, "a", TEXT);
    expect_update(
        TEXT, "b",
        "{\n  \"eps\": 1e-05,\n  \"dtype\": \"b\",\n  \"in\": {\n    \"dtype\": \"7\"\n  },\n"
        "  \"odd\": [\n    -Infinity,\n    NaN,\n    100000000000000000000001\n  ]\n}\n");
    expect_update("{\"z\":\"\\u0000number 1\"}", "b",
                  "{\n  \"z\": \"\\u0000number 1\",\n  \"dtype\": \"b\"\n}\n");
    expect_update("{}", "b", "{\n  \"dtype\": \"b\"\n}\n");
}
