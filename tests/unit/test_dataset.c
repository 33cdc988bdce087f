/* Samples of byte tokens. */
#include <unistd.h>

#include "data/balance.h"
#include "data/shuffle.h"
#include "support/support.h"

static hp_dataset *open_text(const char *text, int64_t length, hp_dataset_options options) {
    hp_dataset *data;
    options.size = sizeof options;
    hp_dataset_create(c, temporary_file(text, strlen(text)).text, length, &options, &data);
    return data;
}

static hp_tensor inputs_at(hp_dataset *data, int64_t first, int64_t count) {
    hp_tensor inputs;
    hp_dataset_read(c, data, first, count, &inputs, &(hp_tensor){NULL}, NULL);
    return inputs;
}

TEST(samples_in_order_overlap_by_one_token_and_wrap_around) {
    hp_dataset *data = open_text("\xEF\xBB\xBF"
                                 "abcdef\xFFh",
                                 2, (hp_dataset_options){.in_order = true});
    hp_tensor inputs;
    hp_tensor targets;
    hp_dataset_read(c, data, 2, 2, &inputs, &targets, NULL);
    ck_assert_int_eq(hp_dataset_size(data), 3);
    EXPECT_VALUES(inputs, 'e', 'f', 'a', 'b');
    EXPECT_VALUES(targets, 'f', 255, 'b', 'c');
}

TEST(a_ragged_batch_has_the_end_of_a_text_and_is_as_long_as_its_longest_sample) {
    hp_dataset *data =
        open_text("abcdef", 3, (hp_dataset_options){.in_order = true, .is_ragged = true});
    ck_assert_int_eq(hp_dataset_size(data), 2);
    EXPECT_VALUES(inputs_at(data, 1, 1), 'd', 'e');
    hp_tensor inputs;
    hp_tensor targets;
    int64_t count;
    hp_dataset_read(c, data, 1, 2, &inputs, &targets, &count);
    EXPECT_VALUES(targets, 'e', 'f', -100, 'b', 'c', 'd');
    ck_assert_int_eq(count, 5);
}

TEST(without_a_length_each_record_is_a_sample_and_a_long_text_goes_on_in_the_next) {
    hp_dataset_info info = {.size = sizeof info};
    hp_dataset *data =
        open_text("{\"text\": \"ab\"}\n{\"text\": \"cdefg\"}", 0,
                  (hp_dataset_options){.in_order = true, .max_length = 3, .info = &info});
    ck_assert_int_eq(hp_dataset_size(data), 3);
    ck_assert_int_eq(info.longest, 3);
    ck_assert_int_eq(info.divided, 1);
    EXPECT_VALUES(inputs_at(data, 0, 1), 'a', 'b');
    EXPECT_VALUES(inputs_at(data, 1, 1), 'c', 'd', 'e');
    EXPECT_VALUES(inputs_at(data, 2, 1), 'f', 'g');
}

static hp_batch packed_part(hp_dataset *data, int64_t count, int64_t part, int64_t parts) {
    hp_batch batch = {.size = sizeof batch};
    hp_dataset_read_packed(c, data, 0, count, part, parts, &batch);
    return batch;
}

TEST(packed_parts_have_no_padding_and_nearly_equal_lengths) {
    hp_dataset *data = open_text("{\"text\": \"ab\"}\n{\"text\": \"cdefg\"}\n"
                                 "{\"text\": \"h\"}\n{\"text\": \"ijk\"}",
                                 0, (hp_dataset_options){.in_order = true});
    hp_batch first = packed_part(data, 4, 0, 2);
    EXPECT_VALUES(first.inputs, 'c', 'd', 'e', 'f', 'g', 'h');
    EXPECT_VALUES(first.positions, 0, 1, 2, 3, 4, 0);
    ck_assert_int_eq(first.target_count, 6);
    hp_batch second = packed_part(data, 4, 1, 2);
    EXPECT_VALUES(second.inputs, 'a', 'b', 'i', 'j', 'k');
    EXPECT_VALUES(second.positions, 0, 1, 0, 1, 2);
    ck_assert_int_eq(hp_dataset_count_inputs(c, data, 0, 4), 11);
    EXPECT_VALUES(packed_part(data, 2, 1, 2).inputs, 'a', 'b');
    packed_part(data, 4, 0, 5);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "each needs a sample");
}

TEST(positions_begin_anew_with_each_record_of_packed_text) {
    hp_dataset *data = open_text("{\"text\": \"a\\nb\"}\n{\"text\": \"c\"}\n{\"text\": \"defg\"}",
                                 5, (hp_dataset_options){.in_order = true});
    hp_batch both = packed_part(data, 2, 0, 1);
    EXPECT_VALUES(both.inputs, 'a', '\n', 'b', '\n', 'c', '\n', 'd', 'e', 'f', 'g');
    EXPECT_VALUES(both.positions, 0, 1, 2, 3, 0, 0, 0, 1, 2, 3);
}

TEST(balanced_parts_differ_by_no_more_than_a_sample_and_none_is_empty) {
    enum { MOST = 60, LONGEST = 300 };
    for (int trial = 0; trial < 200; trial++) {
        balanced_sample samples[MOST];
        int64_t count = 1 + draw_below(MOST);
        int64_t parts = 1 + draw_below(count);
        int64_t longest = 0;
        for (int64_t i = 0; i < count; i++) {
            samples[i] =
                (balanced_sample){.position = i, .length = 1 + draw_below(1 + draw_below(LONGEST))};
            longest = max_i64(longest, samples[i].length);
        }
        ck_assert(balance_samples(c, samples, count, parts));
        uint64_t seen = 0;
        int64_t least = INT64_MAX;
        int64_t most = 0;
        for (int64_t part = 0; part < parts; part++) {
            int64_t length = 0;
            int64_t end = balance_find_part(samples, count, part + 1);
            for (int64_t i = balance_find_part(samples, count, part); i < end; i++) {
                length += samples[i].length;
                seen ^= (uint64_t)1 << samples[i].position;
            }
            least = min_i64(least, length);
            most = max_i64(most, length);
        }
        ck_assert_uint_eq(seen, ((uint64_t)1 << count) - 1);
        ck_assert(least > 0 && most - least <= longest &&
                  most <= divide_up(count, parts) * longest);
    }
}

TEST(every_sample_is_in_one_part_after_any_draws) {
    enum { SAMPLES = 20, PARTS = 4 };
    hp_dataset *parts[PARTS] = {open_text("abcdefghijklmnopqrstu", 1, (hp_dataset_options){0})};
    hp_dataset_create_from_end(c, parts[0], 2, &parts[1]);
    hp_dataset_create_held_out(c, parts[0], 5, &parts[2]);
    hp_dataset_create_held_out(c, parts[0], 3, &parts[3]);
    EXPECT_VALUES(inputs_at(parts[1], 0, 2), 's', 't');
    uint32_t seen = 0;
    int64_t count = 0;
    for (int part = 0; part < PARTS; part++)
        for (int64_t i = 0; i < hp_dataset_size(parts[part]); i++, count++)
            seen |= 1U << (int)(hp_tensor_item(c, inputs_at(parts[part], i, 1)) - 'a');
    ck_assert_int_eq(count, SAMPLES);
    ck_assert_uint_eq(seen, (1U << SAMPLES) - 1);
}

TEST(a_program_can_keep_the_tokens_of_the_first_release) {
    const char *record = "{\"text\": \"ab\"}";
    hp_dataset_info info = {.size = sizeof info};
    open_text(record, 1, (hp_dataset_options){.info = &info, .as_in_0_1 = true});
    ck_assert_int_eq(info.tokens, strlen(record)); /* its name is not that of JSON Lines */
    open_text(record, 1, (hp_dataset_options){.info = &info});
    ck_assert_int_eq(info.tokens, strlen("ab\n"));
}

TEST(a_shuffle_is_a_permutation) {
    for (int64_t count = 1; count < 300; count++) {
        bool seen[300] = {0};
        for (int64_t place = 0; place < count; place++) {
            int64_t sample = shuffle_at((uint64_t)count, count, place);
            if (sample < 0 || sample >= count || seen[sample])
                ck_abort_msg("%d of %d", (int)place, (int)count);
            seen[sample] = true;
        }
    }
}

TEST(the_order_depends_on_the_seed_and_epoch_alone) {
    const char *text = "abcdefghijklmnopqrstu";
    hp_dataset *data = open_text(text, 1, (hp_dataset_options){.seed = 1});
    hp_tensor first = inputs_at(data, 0, 20);
    ck_assert_double_gt(relative_error(inputs_at(data, 20, 20), first, 0), 0);
    ck_assert_double_gt(
        relative_error(inputs_at(open_text(text, 1, (hp_dataset_options){.seed = 2}), 0, 20), first,
                       0),
        0);
    ck_assert_double_eq(
        relative_error(inputs_at(open_text(text, 1, (hp_dataset_options){.seed = 1}), 0, 20), first,
                       0),
        0);
}

TEST(unusable_files_are_refused_with_the_reason) {
    open_text("abc", 3, (hp_dataset_options){0});
    EXPECT_ERROR(HP_ERROR_FILE, "has 3 tokens, too few for one sample of 3");
    hp_dataset *data = open_text("abc", 1, (hp_dataset_options){0});
    hp_dataset_create_from_end(c, data, 2, &(hp_dataset *){NULL});
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "cannot take 2 of the data's 2 samples");
    hp_dataset_create(c, "/dev/null", 1, NULL, &data);
    EXPECT_ERROR(HP_ERROR_FILE, "is a pipe or device");
}

TEST(samples_that_are_taken_from_the_end_leave_the_shuffle) {
    hp_dataset *data = open_text("abcde", 1, (hp_dataset_options){0});
    hp_dataset *end;
    hp_dataset_create_from_end(c, data, 3, &end);
    EXPECT_VALUES(inputs_at(data, 0, 2), 'a', 'a');
    hp_dataset_destroy(c, data);
    EXPECT_VALUES(inputs_at(end, 0, 4), 'b', 'c', 'd', 'b');
}

TEST(a_prompt_and_the_padding_have_no_targets) {
    const char *record = "{\"prompt\": \"ab\", \"completion\": \"cd\"}";
    phrase link = phrase_format("/tmp/hp-%d.jsonl", getpid());
    ck_assert_int_eq(symlink(temporary_file(record, strlen(record)).text, link.text), 0);
    hp_dataset *data;
    hp_dataset_create(c, link.text, 6, NULL, &data);
    unlink(link.text);
    hp_tensor inputs;
    hp_tensor targets;
    int64_t count;
    hp_dataset_read(c, data, 0, 1, &inputs, &targets, &count);
    EXPECT_VALUES(inputs, 'a', 'b', 'c', 'd', '\n', '\n');
    EXPECT_VALUES(targets, -100, 'c', 'd', '\n', -100, -100);
    ck_assert_int_eq(count, 3);
}

TEST(a_file_that_changes_once_it_is_tokenized_changes_no_sample) {
    phrase path = temporary_file("abc", 3);
    hp_dataset *data;
    hp_dataset_create(c, path.text, 2, NULL, &data);
    ck_assert_int_eq(truncate(path.text, 1), 0);
    EXPECT_VALUES(inputs_at(data, 0, 1), 'a', 'b');
}
