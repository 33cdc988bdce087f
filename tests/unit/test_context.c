/* Scopes, handles, sticky errors and options. */
#include <stdlib.h>

#include "support/support.h"

TEST(ending_a_scope_frees_its_tensors_and_their_handles_become_errors) {
    hp_number(c, 0);
    int64_t before = bytes_in_use();
    hp_scope_begin(c);
    hp_tensor inner = hp_full(c, 1, HP_FLOAT32, HP_INTS(1000));
    hp_scope_end(c);
    ck_assert_int_eq(bytes_in_use(), before);
    hp_full(c, 2, HP_FLOAT32, HP_INTS(1000)); /* takes the same slot */
    hp_add(c, inner, inner);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "add: a tensor is used after its scope ended");
}

TEST(a_kept_or_returned_tensor_outlives_its_scope) {
    hp_scope_begin(c);
    hp_tensor kept = hp_keep(c, vector_of(NUMBERS(1, 2)));
    hp_tensor returned = hp_scope_return(c, vector_of(NUMBERS(3, 4)));
    EXPECT_VALUES(hp_add(c, kept, returned), 4, 6);
    hp_release(c, kept);
    hp_release(c, kept);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "freed twice");
    hp_release(c, returned);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "hp_release is for handles from hp_keep");
}

TEST(dropping_frees_at_once) {
    hp_tensor big = hp_full(c, 1, HP_FLOAT32, HP_INTS(100000));
    int64_t before = bytes_in_use();
    hp_drop(c, big);
    ck_assert_int_le(bytes_in_use(), before - 400000);
}

TEST(the_first_error_sticks_and_later_calls_give_poison) {
    hp_tensor bad = hp_matmul(c, hp_full(c, 1, HP_FLOAT32, HP_INTS(8, 384)),
                              hp_full(c, 1, HP_FLOAT32, HP_INTS(512, 384)));
    hp_tensor later = hp_reshape(c, hp_add(c, bad, NULL), HP_INTS(-7));
    ck_assert_ptr_nonnull(bad);
    ck_assert_ptr_nonnull(later);
    ck_assert(isnan(hp_tensor_item(c, later)));
    ck_assert_int_eq(hp_fail(c, HP_ERROR_USER, "second"), HP_ERROR_ARGUMENT);
    ck_assert_str_eq(hp_error(c), "matmul: inner sizes differ, [8, 384] and [512, 384]");
    hp_error_clear(c);
    hp_add(c, bad, bad);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the result of a call that failed");
}

TEST(another_contexts_handle_is_refused) {
    hp_ctx *other;
    hp_ctx_create(NULL, &other);
    hp_number(c, 1);
    hp_tensor_item(c, hp_number(other, 2));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "another context");
    hp_ctx_destroy(other);
}

TEST(ending_a_scope_that_was_never_begun_is_an_error) {
    hp_scope_end(c);
    EXPECT_ERROR(HP_ERROR_STATE, "not begun");
}

TEST(options_from_older_and_newer_programs_are_understood) {
    struct {
        hp_attention_options known;
        int64_t added_later;
    } newer = {.known = {sizeof newer}};
    hp_tensor x = hp_full(c, 3, HP_FLOAT32, HP_INTS(1, 1, 1, 1));
    EXPECT_VALUES(hp_attention(c, x, x, x, &newer.known), 3);
    hp_attention_options older = {.size = offsetof(hp_attention_options, dropout), .dropout = 1};
    EXPECT_VALUES(hp_attention(c, x, x, x, &older), 3);
    newer.added_later = 1;
    hp_attention(c, x, x, x, &newer.known);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "sets a field that libhpclient");
    hp_attention(c, x, x, x, &(hp_attention_options){.causal = true});
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "set it to sizeof(hp_attention_options)");
}

TEST(a_bad_variable_is_named_by_the_context_that_could_not_start) {
    setenv("HP_THREADS", "many", true);
    hp_ctx *failed;
    ck_assert_int_eq(hp_ctx_create(NULL, &failed), HP_ERROR_ARGUMENT);
    ck_assert_str_eq(hp_error(failed),
                     "HP_THREADS must be a whole number from 1 to 1024, not \"many\"");
    hp_ctx_destroy(failed);
}

TEST(calls_on_a_context_that_could_not_be_allocated_do_nothing) {
    hp_module *model;
    hp_tensor x =
        hp_linear(NULL, hp_full(NULL, 1, HP_FLOAT32, HP_INTS(2)), hp_number(NULL, 1), NULL);
    ck_assert_int_eq(hp_backward(NULL, hp_sum(NULL, x, NULL, 0, false)), HP_ERROR_MEMORY);
    ck_assert_int_eq(hp_linear_create(NULL, NULL, NULL, 1, 1, NULL, &model), HP_ERROR_MEMORY);
    ck_assert_int_eq(hp_job_join(NULL, NULL), HP_ERROR_MEMORY);
    hp_ctx_destroy(NULL);
}
