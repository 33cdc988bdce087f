/* Base weights from C: what can be done with a compact tensor, and what is refused. */
#include "common/files/file.h"
#include "support/blocks.h"
#include "support/scratch_folder.h"

#define SOURCE GOLDENS "/folders/llama3"
#define WEIGHT "model.layers.0.mlp.down_proj.weight"

static hp_module *adapted_on_meta(void) {
    hp_module *model;
    hp_init_on_device_begin(c, "meta", true);
    hp_model_create(c, SOURCE, NULL, &model);
    hp_init_on_device_end(c);
    hp_lora_apply(c, model, "model.layers.*", 2, NULL);
    return model;
}

static hp_module *load_as(hp_base_dtype dtype, bool *rounds) {
    hp_module *model = adapted_on_meta();
    hp_model_set_base_dtype(c, model, SOURCE, NULL, dtype, rounds);
    hp_module_to_empty(c, model, NULL, true);
    hp_model_load(c, model, SOURCE);
    return model;
}

static double largest_difference(hp_tensor a, hp_tensor b) {
    return hp_tensor_item(c, hp_amax(c, hp_abs(c, hp_sub(c, a, b)), NULL, 0, false));
}

static hp_tensor original_weight(void) {
    hp_module *plain;
    hp_model_create(c, SOURCE, NULL, &plain);
    return hp_parameter(c, plain, WEIGHT);
}

TEST(the_stored_dtype_keeps_every_value_and_q8_is_within_a_step) {
    bool rounds = true;
    hp_tensor original = original_weight();
    hp_tensor kept = hp_parameter(c, load_as(HP_BASE_AS_STORED, &rounds), WEIGHT);
    ck_assert(!rounds);
    ck_assert_double_eq(largest_difference(kept, original), 0);
    hp_tensor quantized = hp_parameter(c, load_as(HP_BASE_Q8_0, &rounds), WEIGHT);
    ck_assert(rounds);
    ck_assert_double_gt(largest_difference(quantized, original), 0);
    ck_assert_double_lt(largest_difference(quantized, original),
                        largest_difference(original, hp_number(c, 0)) / INT8_MAX);
}

TEST(ops_and_views_see_the_values_of_a_widened_copy) {
    hp_tensor weight = hp_parameter(c, load_as(HP_BASE_Q4_0, NULL), WEIGHT);
    hp_tensor forms[] = {weight, hp_clone(c, weight)};
    hp_tensor ids = hp_arange(c, 2, 5);
    enum { USES = 6 };
    hp_tensor results[2][USES];
    for (int i = 0; i < 2; i++) {
        results[i][0] = hp_linear(c, forms[1], forms[i], NULL);
        results[i][1] = hp_matmul(c, forms[i], hp_transpose(c, forms[i], 0, 1));
        results[i][2] = hp_linear(c, forms[1], hp_slice(c, forms[i], 0, 1, 4, 1), NULL);
        results[i][3] = hp_embedding(c, ids, forms[i]);
        results[i][4] = hp_index_select(c, forms[i], 1, ids);
        results[i][5] = hp_sum(c, forms[i], HP_INTS(0), false);
    }
    for (int use = 0; use < USES; use++)
        ck_assert_double_eq(largest_difference(results[0][use], results[1][use]), 0);
    ck_assert_str_eq(hp_tensor_format(c, hp_select(c, forms[0], 0, 3)),
                     hp_tensor_format(c, hp_select(c, forms[1], 0, 3)));
}

TEST(a_base_weight_can_be_neither_changed_nor_trained) {
    hp_module *model = load_as(HP_BASE_FLOAT32, NULL);
    hp_tensor weight = hp_parameter(c, model, WEIGHT);
    hp_tensor_copy(c, hp_select(c, weight, 0, 0), hp_number(c, 1));
    EXPECT_ERROR(HP_ERROR_STATE, "cannot be changed");
    hp_tensor_set_requires_grad(c, weight, true);
    EXPECT_ERROR(HP_ERROR_STATE, "cannot train");
    ck_assert_ptr_null(hp_tensor_data(c, weight));
    EXPECT_ERROR(HP_ERROR_STATE, "cannot give its memory");
    hp_model_load(c, model, GOLDENS "/folders/smollm");
    EXPECT_ERROR(HP_ERROR_STATE, "has its base weights from");
}

TEST(the_dtype_is_set_once_and_on_meta) {
    hp_module *model = adapted_on_meta();
    hp_model_set_base_dtype(c, model, SOURCE, NULL, (hp_base_dtype)(HP_BASE_Q4_0 + 1), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "not an hp_base_dtype");
    hp_model_set_base_dtype(c, model, SOURCE, NULL, HP_BASE_Q4_0, NULL);
    hp_model_set_base_dtype(c, model, SOURCE, NULL, HP_BASE_Q8_0, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "is called once");
    hp_model_create(c, SOURCE, NULL, &model);
    hp_model_set_base_dtype(c, model, SOURCE, NULL, HP_BASE_Q8_0, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "on meta");
}

TEST(a_saved_model_has_the_original_values) {
    hp_module *saved;
    make_folder();
    hp_model_save(c, load_as(HP_BASE_Q4_0, NULL), SOURCE, folder, NULL);
    hp_model_create(c, folder, NULL, &saved);
    ck_assert_double_eq(largest_difference(hp_parameter(c, saved, WEIGHT), original_weight()), 0);
}

static uint64_t hash_of_gguf(hp_module *model) {
    hp_tokenizer *tokenizer;
    file_path path = path_in(folder, "model.gguf");
    hp_tokenizer_create(c, SOURCE, NULL, &tokenizer);
    hp_gguf_save(c, model, tokenizer, SOURCE, path.text, NULL);
    input_file file;
    uint64_t hash = 0;
    failure why;
    ck_assert(input_open(&file, path.text, &why) && input_hash(&file, 0, file.size, &hash, &why));
    input_close(&file);
    return hash;
}

TEST(a_gguf_file_has_the_original_values) {
    hp_module *plain;
    make_folder();
    hp_model_create(c, SOURCE, NULL, &plain);
    uint64_t expected = hash_of_gguf(plain);
    ck_assert_uint_eq(hash_of_gguf(load_as(HP_BASE_Q4_0, NULL)), expected);
}

TEST(the_original_values_outlast_their_file_but_not_a_write_to_it) {
    make_folder();
    file_path weights = path_in(folder, "model.safetensors");
    file_path out = path_in(folder, "out");
    hp_model_save(c, load_as(HP_BASE_AS_STORED, NULL), SOURCE, folder, NULL);
    hp_module *model = adapted_on_meta();
    hp_model_set_base_dtype(c, model, folder, NULL, HP_BASE_Q8_0, NULL);
    hp_module_to_empty(c, model, NULL, true);
    hp_model_load(c, model, folder);
    FILE *file = fopen(weights.text, "ae");
    ck_assert_int_eq(remove(weights.text), 0);
    ck_assert_int_eq(hp_model_save(c, model, folder, out.text, NULL), HP_OK);
    fputc(0, file);
    fclose(file);
    hp_model_save(c, model, folder, out.text, NULL);
    EXPECT_ERROR(HP_ERROR_FILE, "has changed since they were loaded; run the same command again");
}
