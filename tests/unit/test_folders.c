/* Models and tokenizers from Hugging Face folders: loading, saving, the key-value cache and
 * adapters. */
#include "common/files/file.h"
#include "models/decoder/rope.h"
#include "support/blocks.h"
#include "support/scratch_folder.h"

static hp_tensor rotary_frequencies(const char *settings) {
    config_reader reader = {.used = json_object()};
    float frequencies[2] = {0};
    phrase path = temporary_file(settings, strlen(settings));
    rope_model model = {.rules = &(rope_rules){.theta = 1e4}, .head_dim = 4, .max_length = 2048};
    rope_settings full;
    rope_settings sliding;
    if (config_open(c, &reader.file, path.text, CONFIG_SETTINGS_LIMIT) &&
        rope_read(&reader, &model, &full, &sliding))
        rope_compute_frequencies(&full, false, frequencies);
    config_close(&reader.file);
    json_decref(reader.used);
    return vector_of(NUMBERS(frequencies[0], frequencies[1]));
}

TEST(the_rotary_settings_are_at_the_top_or_inside_and_an_unknown_type_is_refused) {
    EXPECT_VALUES(rotary_frequencies("{\"rope_theta\": 500000}"), 1, 0.001414214);
    EXPECT_VALUES(rotary_frequencies("{\"rope_parameters\": {\"rope_theta\": 500000}}"), 1,
                  0.001414214);
    hp_tensor scaled = rotary_frequencies(
        "{\"rope_theta\": 500000, \"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 8, "
        "\"low_freq_factor\": 1, \"high_freq_factor\": 4, \"original_max_position_embeddings\": "
        "8192}}");
    ck_assert_double_eq_tol(hp_tensor_item(c, hp_select(c, scaled, 0, 1)), 0.00052485, 1e-8);
    rotary_frequencies("{\"rope_scaling\": {\"type\": \"dynamic\"}}");
    EXPECT_ERROR(HP_ERROR_FILE, "dynamic");
}

TEST(adjacent_query_heads_share_a_key_head_and_rotation_pairs_the_halves) {
    hp_tensor values = hp_reshape(c, vector_of(NUMBERS(10, 20)), HP_INTS(1, 2, 1, 1));
    hp_tensor queries = hp_full(c, 1, HP_FLOAT32, HP_INTS(1, 6, 1, 1));
    EXPECT_VALUES(hp_kv_cache_attention(c, queries, values, values, NULL), 10, 10, 10, 20, 20, 20);
    hp_tensor angles = hp_rotary_angles(c, hp_full(c, 1, HP_INT64, NULL, 0), 4, 10000);
    EXPECT_VALUES(hp_rotary(c, vector_of(NUMBERS(1, 0, 0, 0)), angles), cos(1), 0, sin(1), 0);
}

static void write_values(hp_module *model, const char *path, const double *values, int64_t count) {
    hp_tensor_write(c, hp_parameter(c, model, path), values, HP_FLOAT64, count);
}

TEST(gpt2_stores_its_matrices_as_in_by_out_and_bfloat16_weights_train_in_float32) {
    const char *settings =
        "{\"model_type\": \"gpt2\", \"n_embd\": 2, \"n_head\": 1, \"n_layer\": 1}";
    const char *name = "transformer.h.0.attn.c_proj.weight";
    hp_module *model;
    make_folder();
    file_write(path_in(folder, "config.json").text, settings, strlen(settings), &(failure){""});
    hp_model_create(c, folder, NULL, &model);
    write_values(model, name, NUMBERS(1, 2, 3, 4));
    hp_model_save(c, model, folder, folder,
                  &(hp_model_save_options){sizeof(hp_model_save_options), .dtype = HP_BFLOAT16});
    hp_model_create(c, folder, NULL, &model);
    EXPECT_VALUES(hp_call(c, model, "transformer.h.0.attn.c_proj", vector_of(NUMBERS(1, 0))), 1, 2);
    hp_optimizer *optimizer;
    hp_sgd_create(c, model, 0.001, NULL, &optimizer);
    hp_tensor first = hp_select(c, hp_select(c, hp_parameter(c, model, name), 0, 0), 0, 0);
    for (int step = 0; step < 100; step++) {
        hp_backward(c, total(hp_parameter(c, model, name)));
        hp_optimizer_step(c, optimizer, NULL);
    }
    ck_assert_double_eq_tol(hp_tensor_item(c, first), 0.9, 1e-5);
}

static void keep_warning(void *payload, const char *message) {
    *(phrase *)payload = phrase_format("%s", message);
}

/* A batch norm with a counter, below a root with a name. */
static hp_module *make_model_with_buffers(double count) {
    hp_module *model;
    hp_module_create(c, NULL, "net", NULL, NULL, &model);
    hp_batch_norm_create(c, model, "norm", 2, NULL, NULL);
    hp_module_add_buffer(c, model, "count", HP_INTS(1),
                         &(hp_init){.size = sizeof(hp_init), .center = count, .dtype = HP_INT64});
    return model;
}

static void save_in_new_folder(hp_module *model) {
    make_folder();
    file_write(path_in(folder, "config.json").text, "{}", 2, &(failure){""});
    hp_model_save(c, model, folder, folder, NULL);
}

TEST(buffers_are_saved_and_loaded_and_an_integer_one_exactly) {
    hp_module *saved = make_model_with_buffers(0x1p24 + 1);
    hp_tensor_write(c, hp_buffer(c, saved, "norm.running_mean"), (float[]){7, -3}, HP_FLOAT32, 2);
    save_in_new_folder(saved);
    hp_module *loaded = make_model_with_buffers(0);
    hp_model_load(c, loaded, folder);
    EXPECT_VALUES(hp_buffer(c, loaded, "norm.running_mean"), 7, -3);
    ck_assert_double_eq(hp_tensor_item(c, hp_buffer(c, loaded, "count")), 0x1p24 + 1);
}

TEST(loading_reports_a_tensor_with_no_use_and_a_buffer_that_is_missing) {
    phrase warning = {""};
    c->options.warn = keep_warning;
    c->options.warn_payload = &warning;
    hp_module *larger = make_model_with_buffers(0);
    hp_module_add_buffer(c, larger, "spare", HP_INTS(1), NULL);
    save_in_new_folder(larger);
    hp_module *smaller = make_model_with_buffers(0);
    hp_model_load(c, smaller, folder);
    ck_assert_ptr_nonnull(strstr(warning.text, "unused, such as net.spare"));
    hp_model_save(c, smaller, folder, folder, NULL);
    hp_model_load(c, larger, folder);
    ck_assert_ptr_nonnull(strstr(warning.text, "have no net.spare"));
}

TEST(merged_weights_are_not_saved_beside_an_adapter_that_would_apply_again) {
    hp_module *model;
    make_folder();
    hp_model_create(c, GOLDENS "/folders/gpt2", NULL, &model);
    hp_lora_apply(c, model, "*.c_attn", 2, NULL);
    hp_model_save_options alone = {.size = sizeof alone, .only_adapters = true};
    hp_model_save(c, model, GOLDENS "/folders/gpt2", folder, &alone);
    hp_model_save(c, model, GOLDENS "/folders/gpt2", folder, NULL);
    EXPECT_ERROR(HP_ERROR_FILE, "would apply on top of the saved weights");
}

static int each_family(void) {
    return 2;
}

TEST_EACH(tokens_fed_in_parts_through_a_cache_get_the_logits_of_the_whole, each_family) {
    hp_module *model;
    hp_kv_cache *cache;
    hp_model_create(c, _i ? GOLDENS "/folders/llama3" : GOLDENS "/folders/gpt2", NULL, &model);
    hp_module_set_training(model, false);
    hp_kv_cache_create(c, &cache);
    hp_tensor tokens = hp_reshape(c, hp_arange(c, 100, 120), HP_INTS(2, 10));
    hp_tensor parts[4];
    hp_split(c, tokens, 1, (int64_t[]){3, 1, 5, 1}, parts, 4);
    for (int i = 0; i < 4; i++)
        parts[i] = hp_kv_cache_call(c, cache, model, parts[i]);
    ck_assert_int_eq(hp_kv_cache_length(cache), 10);
    ck_assert_double_lt(relative_error(hp_cat(c, parts, 4, 1), hp_call(c, model, NULL, tokens), 0),
                        1e-5);
    hp_kv_cache_call(c, cache, model, hp_slice(c, tokens, 0, 0, 1, 1));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "cat");
    ck_assert_int_eq(hp_kv_cache_length(cache), 0);
}

TEST_EACH(a_cache_that_outgrows_its_room_or_is_cropped_gives_the_logits_of_the_whole, each_family) {
    enum { LENGTH = 30, KEPT = 7 };
    hp_module *model;
    hp_kv_cache *cache;
    hp_model_create(c, _i ? GOLDENS "/folders/llama3" : GOLDENS "/folders/gpt2", NULL, &model);
    hp_module_set_training(model, false);
    hp_kv_cache_create(c, &cache);
    hp_tensor tokens = hp_unsqueeze(c, hp_arange(c, 100, 100 + LENGTH), 0);
    hp_tensor parts[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        parts[i] = hp_kv_cache_call(c, cache, model, hp_slice(c, tokens, 1, i, i + 1, 1));
    ck_assert_double_lt(
        relative_error(hp_cat(c, parts, LENGTH, 1), hp_call(c, model, NULL, tokens), 0), 1e-5);

    hp_kv_cache_crop(c, cache, LENGTH + 1);
    ck_assert_int_eq(hp_kv_cache_length(cache), LENGTH);
    hp_kv_cache_crop(c, cache, KEPT);
    hp_tensor other = hp_unsqueeze(c, hp_arange(c, 50, 55), 0);
    hp_tensor joined = hp_cat(c, HP_TENSORS(hp_slice(c, tokens, 1, 0, KEPT, 1), other), 1);
    hp_tensor expected = hp_slice(c, hp_call(c, model, NULL, joined), 1, KEPT, LENGTH, 1);
    ck_assert_double_lt(relative_error(hp_kv_cache_call(c, cache, model, other), expected, 0),
                        1e-5);
}

TEST(adapters_are_refused_where_they_could_not_work) {
    hp_module *model;
    hp_model_create(c, GOLDENS "/folders/gpt2", NULL, &model);
    hp_lora_apply(c, model, "*.ln_f", 2, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "no linear layer to adapt");
    hp_lora_apply(c, model, NULL, 2, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "lm_head.weight is tied to transformer.wte.weight");
    hp_lora_apply(c, model, "*.c_attn", 2, NULL);
    hp_lora_apply(c, model, "*.c_fc", 2, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "adapters are added once");
}

TEST_EACH(trained_token_rows_start_as_copies_and_act_as_the_weights_own, each_family) {
    const char *source = _i ? GOLDENS "/folders/llama3" : GOLDENS "/folders/gpt2";
    const char *embedding = _i ? "model.embed_tokens" : "transformer.wte";
    hp_module *adapted;
    hp_module *plain;
    hp_model_create(c, source, NULL, &adapted);
    hp_model_create(c, source, NULL, &plain);
    hp_lora_train_tokens(c, adapted, (int32_t[]){3}, 1);
    EXPECT_ERROR(HP_ERROR_STATE, "after hp_lora_apply");
    hp_lora_apply(c, adapted, "*.mlp", 2, NULL);
    hp_lora_train_tokens(c, adapted, (int32_t[]){400}, 1);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "has 400 rows");
    hp_lora_train_tokens(c, adapted, (int32_t[]){3}, 1);
    hp_lora_train_tokens(c, adapted, (int32_t[]){5, 3}, 2);
    hp_module_set_training(adapted, false);
    hp_module_set_training(plain, false);
    hp_tensor tokens = hp_reshape(c, hp_arange(c, 0, 8), HP_INTS(2, 4));
    EXPECT_SAME(hp_call(c, adapted, NULL, tokens), hp_call(c, plain, NULL, tokens));
    hp_tensor ids = hp_tensor_from(c, (int64_t[]){3, 5}, HP_INT64, HP_INTS(2, 1));
    hp_tensor rows = hp_parameter(c, hp_module_child(c, adapted, embedding),
                                  "token_adapter.trainable_tokens_delta");
    hp_tensor table = hp_parameter(c, hp_module_child(c, plain, embedding), "weight");
    hp_tensor_copy(c, table, hp_scatter_add(c, table, 0, hp_expand(c, ids, HP_INTS(2, 8)), rows));
    hp_tensor_copy(c, rows, hp_add(c, rows, rows));
    ck_assert_double_lt(
        relative_error(hp_call(c, adapted, NULL, tokens), hp_call(c, plain, NULL, tokens), 0),
        1e-5);
}

static void tokenize_and_read(void) {
    hp_tokenizer *tokenizer;
    hp_dataset *data;
    hp_tokenizer_create(c, GOLDENS "/folders/llama3", NULL, &tokenizer);
    hp_tokenizer_encode(c, tokenizer, "some text", 9, NULL);
    hp_dataset_create(c, GOLDENS "/text.txt", 8,
                      &(hp_dataset_options){sizeof(hp_dataset_options), .tokenizer = tokenizer},
                      &data);
    hp_dataset_read(c, data, 0, 2, &(hp_tensor){NULL}, &(hp_tensor){NULL}, NULL);
    hp_dataset_destroy(c, data);
    hp_tokenizer_destroy(c, tokenizer);
}

TEST(a_lack_of_memory_anywhere_in_tokenizing_is_an_error_and_no_leak) {
    ck_assert_int_gt(check_every_allocation(tokenize_and_read), 20);
}

static void tokenize_over_characters(void) {
    static const char *const FOLDERS[] = {GOLDENS "/tokenizers/phi3",
                                          GOLDENS "/tokenizers/mistral"};
    static const char TEXT[] = "the ferry</s> \u00e9 left";
    for (size_t i = 0; i < COUNT_OF(FOLDERS); i++) {
        hp_tokenizer *tokenizer;
        hp_tokenizer_create(c, FOLDERS[i], NULL, &tokenizer);
        hp_tokenizer_encode(c, tokenizer, TEXT, sizeof TEXT - 1, NULL);
        hp_tokenizer_destroy(c, tokenizer);
    }
}

TEST(a_lack_of_memory_in_the_steps_of_sentencepiece_is_an_error_and_no_leak) {
    ck_assert_int_gt(check_every_allocation(tokenize_over_characters), 20);
}

TEST(a_bare_encoding_lacks_the_token_that_begins_a_text) {
    hp_tokenizer *tokenizer;
    hp_tokenizer_create(c, GOLDENS "/folders/llama3", NULL, &tokenizer);
    hp_tensor usual = hp_tokenizer_encode(c, tokenizer, "some text", 9, NULL);
    hp_tokenizer_encode_options bare = {sizeof bare, .is_bare = true};
    ck_assert_double_eq(relative_error(hp_tokenizer_encode(c, tokenizer, "some text", 9, &bare),
                                       hp_slice(c, usual, 0, 1, INT64_MAX, 1), 1),
                        0);
}
