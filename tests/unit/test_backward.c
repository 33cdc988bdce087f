/* The backward engine. */
#include "autograd/engine/engine.h"
#include "support/support.h"

static hp_tensor total(hp_tensor x) {
    return hp_sum(c, x, NULL, 0, false);
}

TEST(gradients_of_all_uses_and_all_passes_add_up) {
    hp_tensor x = leaf_of(NUMBERS(1, 2));
    hp_tensor square = hp_mul(c, x, x);
    hp_backward(c, total(hp_add(c, hp_mul(c, square, x), square)));
    EXPECT_VALUES(hp_tensor_grad(c, x), 5, 16);
    hp_backward(c, total(x));
    EXPECT_VALUES(hp_tensor_grad(c, x), 6, 17);
}

TEST(two_leaves_never_share_a_gradients_memory) {
    hp_tensor a = leaf_of(NUMBERS(1, 2));
    hp_tensor b = leaf_of(NUMBERS(3, 4));
    hp_backward(c, total(hp_mul(c, hp_add(c, a, b), hp_number(c, 2))));
    hp_backward(c, total(a));
    EXPECT_VALUES(hp_tensor_grad(c, a), 3, 3);
    EXPECT_VALUES(hp_tensor_grad(c, b), 2, 2);
}

TEST(nothing_is_recorded_while_gradients_are_off) {
    hp_tensor x = leaf_of(NUMBERS(1));
    ck_assert(hp_ctx_set_grad_enabled(c, false));
    hp_backward(c, hp_mul(c, x, x));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "does not require a gradient");
}

TEST(a_second_backward_through_a_freed_graph_is_an_error) {
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_tensor y = hp_mul(c, x, x);
    hp_backward(c, y);
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "mul: an earlier backward has freed what this op saved");
}

TEST(a_saved_tensor_that_was_changed_in_place_is_an_error) {
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_tensor factor = vector_of(NUMBERS(2));
    hp_tensor y = hp_mul(c, x, factor);
    hp_tensor_write(c, hp_reshape(c, factor, NULL, 0), &(float){5}, HP_FLOAT32, 1);
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "mul: its input 1, float32 [1], was changed in place");
}

TEST(only_what_a_needed_gradient_uses_is_saved_and_backward_frees_it) {
    hp_tensor x = leaf_of(NUMBERS(1));
    hp_scope_begin(c);
    hp_tensor big = hp_mul(c, x, hp_full(c, 1, HP_FLOAT32, HP_INTS(100000)));
    hp_tensor loss = hp_scope_return(c, total(hp_mul(c, big, hp_number(c, 2))));
    ck_assert_int_gt(bytes_in_use(), 400000);
    ck_assert_int_lt(bytes_in_use(), 420000);
    hp_backward(c, loss);
    ck_assert_int_lt(bytes_in_use(), 20000);
}

static void note_arrival(hp_ctx *context, void *order, int64_t target, tensor *grad) {
    text_append(order, PHRASE_SIZE, "%d=%g ", (int)target,
                hp_tensor_item(context, tensor_new_handle(context, grad)));
}

TEST(a_gradient_is_delivered_once_and_as_soon_as_it_is_complete) {
    hp_tensor tied = leaf_of(NUMBERS(2));
    hp_tensor middle = leaf_of(NUMBERS(3));
    hp_tensor unused = leaf_of(NUMBERS(4));
    hp_tensor first = hp_mul(c, tied, hp_number(c, 5));
    tensor *root = tensor_of(c, hp_mul(c, hp_mul(c, first, middle), tied));
    tensor *seed = tensor_of(c, vector_of(NUMBERS(1)));
    tensor *targets[] = {tensor_of(c, tied), tensor_of(c, middle), tensor_of(c, unused)};
    phrase order = {""};
    engine_run(c, &(backward_request){.roots = &root,
                                      .grad_outputs = &seed,
                                      .root_count = 1,
                                      .targets = targets,
                                      .target_count = 3,
                                      .receive = note_arrival,
                                      .user = order.text});
    ck_assert_str_eq(order.text, "1=20 0=60 ");
    ck_assert_ptr_null(hp_tensor_grad(c, tied));
}

enum { TABLE_ROWS = 2000, TABLE_WIDTH = 40, TABLE_BYTES = TABLE_ROWS * TABLE_WIDTH * 4 };

/* The table is looked up through `seen`, which is it or a view of it, and then multiplied by. */
static hp_tensor tied_loss(hp_tensor table, hp_tensor seen) {
    hp_tensor ids = hp_cast(c, vector_of(NUMBERS(7, 1999, 7, 0, 7)), HP_INT64);
    return total(hp_sin(c, hp_linear(c, hp_embedding(c, ids, seen), table, NULL)));
}

static hp_tensor draw_table(void) {
    hp_tensor table = hp_random_normal(c, HP_FLOAT32, HP_INTS(TABLE_ROWS, TABLE_WIDTH));
    hp_tensor_set_requires_grad(c, table, true);
    return table;
}

static tensor *offer_buffer(hp_ctx *context, void *buffer, int64_t target) {
    (void)context;
    (void)target;
    return object_retain(buffer);
}

static void check_is_in_buffer(hp_ctx *context, void *buffer, int64_t target, tensor *grad) {
    (void)context;
    (void)target;
    ck_assert_ptr_eq(tensor_host_data(c, grad), tensor_host_data(c, buffer));
}

TEST(a_tied_tables_gradient_is_made_in_its_grad_buffer_with_the_bits_of_a_sum_of_two_tables) {
    hp_tensor table = draw_table();
    hp_backward(c, tied_loss(table, hp_mul(c, table, hp_number(c, 1))));
    hp_tensor buffer = hp_full(c, NAN, HP_FLOAT32, HP_INTS(TABLE_ROWS, TABLE_WIDTH));
    tensor *root = tensor_of(c, tied_loss(table, table));
    tensor *seed = tensor_of(c, hp_full(c, 1, HP_FLOAT32, NULL, 0));
    tensor *target = tensor_of(c, table);
    int64_t before = bytes_in_use();
    hp_ctx_reset_peak(c);
    engine_run(c, &(backward_request){.roots = &root,
                                      .grad_outputs = &seed,
                                      .root_count = 1,
                                      .targets = &target,
                                      .target_count = 1,
                                      .receive = check_is_in_buffer,
                                      .user = tensor_of(c, buffer),
                                      .find_grad_buffer = offer_buffer});
    ck_assert_int_lt((int64_t)c->memory.peak_bytes - before, TABLE_BYTES);
    ck_assert_double_eq(relative_error(buffer, hp_tensor_grad(c, table), 0), 0);
}

static void keep_copy(hp_ctx *context, void *buffer, int64_t target, tensor *grad) {
    (void)target;
    tensor_copy(context, buffer, grad);
}

TEST(two_uses_of_a_leaf_in_one_op_do_not_share_a_grad_buffer) {
    hp_tensor w = hp_reshape(c, vector_of(NUMBERS(1, 2, 3, 4)), HP_INTS(2, 2));
    hp_tensor_set_requires_grad(c, w, true);
    hp_tensor buffer = hp_full(c, NAN, HP_FLOAT32, HP_INTS(2, 2));
    tensor *root = tensor_of(c, total(hp_matmul(c, w, w)));
    tensor *seed = tensor_of(c, hp_full(c, 1, HP_FLOAT32, NULL, 0));
    tensor *target = tensor_of(c, w);
    engine_run(c, &(backward_request){.roots = &root,
                                      .grad_outputs = &seed,
                                      .root_count = 1,
                                      .targets = &target,
                                      .target_count = 1,
                                      .receive = keep_copy,
                                      .user = tensor_of(c, buffer),
                                      .find_grad_buffer = offer_buffer});
    EXPECT_VALUES(buffer, 7, 11, 9, 13);
}

TEST(an_index_that_changed_behind_the_librarys_back_is_refused_for_a_tied_table_too) {
    hp_tensor table = draw_table();
    hp_tensor ids = hp_full(c, 3, HP_INT64, HP_INTS(2));
    hp_tensor loss = total(hp_linear(c, hp_embedding(c, ids, table), table, NULL));
    *(int64_t *)tensor_host_data(c, tensor_of(c, ids)) = TABLE_ROWS;
    hp_backward(c, loss);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "index 2000, at position 0, is outside 0 to 1999");
}

/* The gradient of a projection that is split for grouped attention, and where each part's lies. */
static hp_tensor differentiate_split_attention(hp_tensor projection, bool clones,
                                               const storage **storages) {
    hp_tensor varied[4];
    hp_tensor heads[3];
    hp_split(c, projection, -1, (int64_t[]){12, 6, 6}, varied, 3);
    varied[3] = projection;
    for (int i = 0; i < 3; i++) {
        hp_tensor part = clones ? hp_clone(c, varied[i]) : varied[i];
        heads[i] = hp_transpose(c, hp_reshape(c, part, HP_INTS(2, 5, -1, 3)), 1, 2);
    }
    hp_tensor out = hp_attention(c, heads[0], heads[1], heads[2], NULL);
    hp_tensor loss = total(hp_mul(c, out, out));
    hp_tensor grads[4];
    hp_gradients(
        c, &loss, 1,
        &(hp_backward_options){sizeof(hp_backward_options), .inputs = varied, .input_count = 4},
        grads);
    EXPECT_OK();
    for (int i = 0; i < 4; i++)
        storages[i] = tensor_of(c, grads[i])->storage;
    return grads[3];
}

TEST(a_projection_that_is_split_for_attention_gets_its_gradient_without_a_copy) {
    const hp_dtype dtypes[] = {HP_FLOAT32, HP_BFLOAT16};
    for (int i = 0; i < 2; i++) {
        hp_tensor projection = hp_random_normal(c, dtypes[i], HP_INTS(2, 5, 24));
        hp_tensor_set_requires_grad(c, projection, true);
        const storage *storages[4];
        hp_tensor expected = differentiate_split_attention(projection, true, storages);
        hp_tensor found = differentiate_split_attention(projection, false, storages);
        ck_assert_double_eq(relative_error(found, expected, 0), 0);
        ck_assert_ptr_eq(storages[0], storages[3]);
    }
}
