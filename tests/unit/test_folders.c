/* What importing, generating and checkpoints are built on, in one process. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/files/checkpoint_folder.h"
#include "common/files/checkpoint_v1.h"
#include "common/files/json_plain.h"
#include "models/rope.h"
#include "support/blocks.h"

static char folder[] = "/tmp/hp-folders-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void make_folder(void) {
    ck_assert_ptr_nonnull(mkdtemp(folder));
    atexit(remove_folder);
}

static hp_tensor rotary_frequencies(const char *settings) {
    config file;
    float frequencies[2] = {0};
    phrase path = temporary_file(settings, strlen(settings));
    rope_settings rope;
    if (config_open(c, &file, path.text, CONFIG_SETTINGS_LIMIT) && rope_read(&file, 2048, &rope))
        rope_compute_frequencies(&rope, 2, frequencies);
    config_close(&file);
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
    rotary_frequencies("{\"rope_scaling\": {\"type\": \"yarn\"}}");
    EXPECT_ERROR(HP_ERROR_FILE, "yarn");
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

static tile draw_tile(const int64_t *sizes, int rank) {
    tile drawn = {.rank = rank};
    for (int dimension = 0; dimension < rank; dimension++) {
        int64_t blocks = 1 + draw_below(3);
        int64_t length = sizes[dimension] / blocks;
        int64_t start = draw_below(2) * draw_below(length);
        int64_t count = draw_below(2) ? length - start : draw_below(length - start);
        drawn.stripes[dimension] =
            (stripe){.blocks = blocks, .block_length = length, .start = start, .count = count};
    }
    return drawn;
}

typedef struct tile_pair {
    tile tiles[2];
    int64_t visited;
} tile_pair;

static bool check_run(void *user, int64_t first_in_a, int64_t first_in_b, int64_t count) {
    tile_pair *pair = user;
    for (int64_t i = 0; i < count; i++)
        if (tile_run_from(&pair->tiles[0], first_in_a + i).whole_first !=
            tile_run_from(&pair->tiles[1], first_in_b + i).whole_first)
            return false;
    pair->visited += count;
    return true;
}

TEST(the_overlap_of_two_tiles_is_their_common_elements_once_each) {
    static const int64_t SIZES[] = {6, 12, 6};
    for (int trial = 0; trial < 500; trial++) {
        tile_pair pair = {0};
        int holders[6 * 12 * 6] = {0};
        int common = 0;
        for (tile *side = pair.tiles; side < pair.tiles + 2; side++) {
            *side = draw_tile(SIZES, trial % 4);
            for (int64_t i = 0; i < tile_count(side); i++)
                common += ++holders[tile_run_from(side, i).whole_first] == 2;
        }
        ck_assert(tile_visit_overlap(&pair.tiles[0], &pair.tiles[1], check_run, &pair));
        ck_assert_int_eq(pair.visited, common);
    }
}

/* Makes a checkpoint of step 5 whose manifest has this text after the checksum's line. */
static void write_manifest(const char *rest) {
    file_path text = path_format("{\"checksum\": \"%016llx\",\n%s",
                                 (unsigned long long)XXH3_64bits(rest, strlen(rest)), rest);
    make_folder();
    file_path checkpoint = checkpoint_path(folder, (checkpoint_id){.serial = 1, .step = 5});
    folder_make(checkpoint.text, &(failure){""});
    file_write(path_in(checkpoint.text, MANIFEST_NAME).text, text.text, strlen(text.text),
               &(failure){""});
}

static hp_checkpoints *open_checkpoints(void) {
    hp_checkpoints *opened;
    hp_checkpoints_create(c, folder, NULL, &opened);
    return opened;
}

TEST(a_checkpoint_of_a_later_release_is_an_error_and_not_passed_over) {
    write_manifest("\"version\": 3}");
    hp_job_join(c, NULL);
    open_checkpoints();
    ck_assert_ptr_null(strstr(hp_error(c), "is sound"));
    EXPECT_ERROR(HP_ERROR_FILE, "has format version 3, and this release reads up to 2");
}

TEST(a_programs_own_settings_of_version_1_keep_their_names_even_if_they_are_like_ours) {
    write_manifest(
        "\"version\": 1, \"run\": 1, \"step\": 5, \"time\": 0, \"shards\": [], "
        "\"tensors\": {}, \"groups\": {}, \"settings\": {\"--lr\": \"1e-3\", "
        "\"epsilon\": \"small\", \"seed\": \"it off\", \"the schedule's horizon\": \"9\"}}");
    hp_job_join(c, NULL);
    hp_checkpoints *saved = open_checkpoints();
    ck_assert_str_eq(hp_checkpoints_setting(saved, "--lr"), "1e-3");
    ck_assert_str_eq(hp_checkpoints_setting(saved, "seed"), "it off");
    ck_assert_str_eq(hp_checkpoints_setting(saved, HP_HORIZON_SETTING), "9");
    hp_checkpoints_require(c, saved, "epsilon", "small");
    EXPECT_OK();
    hp_checkpoints_require(c, saved, "--lr", "0.001");
    EXPECT_ERROR(HP_ERROR_STATE, "--lr has changed from 1e-3 to 0.001");
}

/* Saves a small model, and loads it again so that its settings are those that were found. */
static void save_and_load(hp_checkpoints *saved, const hp_optimizer_options *options) {
    hp_module *model;
    hp_optimizer *optimizer;
    hp_linear_create(c, NULL, NULL, 2, 2, NULL, &model);
    hp_sgd_create(c, model, 0.5, options, &optimizer);
    hp_checkpoints_save(c, saved, model, optimizer, NULL);
    hp_checkpoints_load(c, saved, model, optimizer);
}

TEST(a_programs_settings_and_the_librarys_do_not_clash_and_any_seed_is_stored_exactly) {
    make_folder();
    hp_job_join(c, NULL);
    hp_ctx_set_seed(c, UINT64_MAX);
    hp_checkpoints *saved = open_checkpoints();
    hp_checkpoints_require(c, saved, "seed", "mine");
    hp_schedule schedule = {sizeof schedule, .kind = HP_SCHEDULE_COSINE, .steps = 40};
    hp_optimizer_options options = {sizeof options, .schedule = &schedule};
    save_and_load(saved, &options);
    EXPECT_OK();
    ck_assert_str_eq(hp_checkpoints_setting(saved, "seed"), "mine");
    ck_assert_str_eq(hp_checkpoints_setting(saved, HP_HORIZON_SETTING), "40");
    hp_ctx_set_seed(c, UINT64_MAX - 1);
    save_and_load(saved, &options);
    EXPECT_ERROR(HP_ERROR_STATE,
                 "seed has changed from 18446744073709551615 to 18446744073709551614");
}

static const struct {
    const char *json;
    hp_status status;
    const char *message;
} TYPED_SETTINGS[] = {
    {"{\"flags\": {\"batch_size\": 32.0, \"added_later\": 1}, \"other\": {\"a\": [1]}}", HP_OK},
    {"{\"flags\": {\"batch_size\": 8}}", HP_ERROR_STATE, "--batch-size has changed from 32 to 8"},
    {"{\"flags\": {\"batch_size\": \"32\"}}", HP_ERROR_STATE, "--batch-size has changed its type"},
    {"{\"own\": {\"range\": [0.1, 2.0]}}", HP_OK},
    {"{\"own\": {\"range\": [0.1, 2, 3]}}", HP_ERROR_STATE, "from 0.1,2 to 0.1,2,3"},
    {"{\"flags\": {\"augment\": true}}", HP_ERROR_STATE, "was made without --augment"},
    {"{\"own\": {\"is_large\": false}}", HP_ERROR_STATE, "was made with own.is_large"},
    {"{\"own\": {\"range\": [0.1, 3]}}", HP_ERROR_STATE,
     "own.range has changed from 0.1,2 to 0.1,3"},
    {"{\"own\": {\"limit\": 5}}", HP_ERROR_STATE, "own.limit has changed from null to 5"},
    {"{\"training\": {\"seed\": 1}}", HP_ERROR_ARGUMENT, "are the library's"},
    {"{\"program\": {\"a\": \"b\"}}", HP_ERROR_ARGUMENT, "are the library's"},
    {"{\"batch_size\": 32}", HP_ERROR_ARGUMENT, "an object of sections"},
    {"{\"own\": {\"a\": {}}}", HP_ERROR_ARGUMENT, "an object of sections"},
    {"[]", HP_ERROR_ARGUMENT, "an object of sections"},
    {"{\"flags\"", HP_ERROR_ARGUMENT, "not valid JSON"}};

static int each_typed_setting(void) {
    return COUNT_OF(TYPED_SETTINGS);
}

TEST_EACH(typed_settings_are_compared_by_value_and_named_by_their_keys, each_typed_setting) {
    make_folder();
    hp_job_join(c, NULL);
    hp_checkpoints *saved = open_checkpoints();
    hp_checkpoints_require_json(c, saved,
                                "{\"flags\": {\"batch_size\": 32, \"augment\": false}, \"own\": "
                                "{\"is_large\": true, \"range\": [0.1, 2], \"limit\": null}}");
    save_and_load(saved, NULL);
    EXPECT_OK();
    hp_checkpoints_require_json(c, saved, TYPED_SETTINGS[_i].json);
    if (TYPED_SETTINGS[_i].status == HP_OK)
        EXPECT_OK();
    else
        EXPECT_ERROR(TYPED_SETTINGS[_i].status, TYPED_SETTINGS[_i].message);
}

/* The hashes are those in checkpoints that a build of format version 1 wrote. */
static const struct {
    const char *type;
    const char *keys;
    uint64_t hash;
} HASHED_CONFIGS[] = {
    {"gpt2", "", 0x038395956556a652},
    {"gpt2", "\"scale_attn_by_inverse_layer_idx\": true, \"attn_pdrop\": 0.25, \"resid_pdrop\": 0,",
     0xcf17554fc153d83d},
    {"llama", "", 0xd2af788b8cd7715b},
    {"llama", "\"rope_scaling\": {\"type\": \"linear\", \"factor\": 1},", 0xd2af788b8cd7715b},
    {"llama", "\"attention_bias\": true, \"num_key_value_heads\": 1, \"pad_token_id\": 0,",
     0x994769670eb66fcb},
    {"llama",
     "\"mlp_bias\": true, \"rope_scaling\": {\"type\": \"linear\", \"factor\": 2}, "
     "\"pad_token_id\": -1,",
     0x10e72991b5b16f32},
    {"llama",
     "\"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 8, \"low_freq_factor\": 1, "
     "\"high_freq_factor\": 4},",
     0x0d31a732fad1fb64},
    {"qwen2",
     "\"num_key_value_heads\": 2, \"attention_dropout\": 0.5, \"tie_word_embeddings\": true,",
     0x7252ec76ff661927}};

static int each_hashed_config(void) {
    return COUNT_OF(HASHED_CONFIGS);
}

static hp_model_info read_hashed_config(int index) {
    file_path text = path_format(
        "{\"model_type\": \"%s\", %s \"vocab_size\": 256, \"hidden_size\": 8, "
        "\"num_hidden_layers\": 1, "
        "\"num_attention_heads\": 2, \"max_position_embeddings\": 16, \"intermediate_size\": 6}",
        HASHED_CONFIGS[index].type, HASHED_CONFIGS[index].keys);
    hp_model_info info = {sizeof info};
    make_folder();
    file_write(path_in(folder, "config.json").text, text.text, strlen(text.text), &(failure){""});
    hp_model_create(c, folder, &(hp_model_options){sizeof(hp_model_options), .info = &info},
                    &(hp_module *){NULL});
    EXPECT_OK();
    return info;
}

TEST_EACH(a_models_settings_have_the_hash_that_version_1_stored, each_hashed_config) {
    ck_assert_uint_eq(read_hashed_config(_i).settings_hash, HASHED_CONFIGS[_i].hash);
}

/* Workers compare that hash, and it names a run's folder, so no new setting may be left out. */
TEST_EACH(every_number_and_switch_of_a_model_counts_in_its_hash, each_hashed_config) {
    hp_model_info info = read_hashed_config(_i);
    json_t *settings = json_plain_loadb(info.settings_json, strlen(info.settings_json), 0, NULL);
    const char *key;
    json_t *value;
    ck_assert_uint_eq(checkpoint_v1_hash_model(settings), info.settings_hash);
    json_object_foreach (settings, key, value) {
        json_t *changed = json_copy(settings);
        json_object_set_new(changed, key,
                            json_is_boolean(value) ? json_boolean(json_is_false(value))
                                                   : json_integer(1000));
        ck_assert_msg(json_is_string(value) ||
                          checkpoint_v1_hash_model(changed) != info.settings_hash,
                      "%s does not count", key);
        json_decref(changed);
    }
    json_decref(settings);
}

TEST(a_save_that_fails_does_not_count_and_can_be_made_again) {
    hp_module *model;
    hp_checkpoints *checkpoints;
    make_folder();
    hp_job_join(c, NULL);
    hp_linear_create(c, NULL, NULL, 2, 2, NULL, &model);
    hp_checkpoints_create(c, folder, NULL, &checkpoints);
    file_write(checkpoint_path(folder, (checkpoint_id){.serial = 1}).text, "", 0, &(failure){""});
    hp_checkpoints_save(c, checkpoints, model, NULL, NULL);
    hp_checkpoints_wait(c, checkpoints);
    EXPECT_ERROR(HP_ERROR_FILE, "the checkpoint is not saved");
    ck_assert_int_eq(hp_checkpoints_step(checkpoints), -1);
    hp_checkpoints_save(c, checkpoints, model, NULL, NULL);
    hp_checkpoints_load(c, checkpoints, model, NULL);
    ck_assert_int_eq(hp_checkpoints_step(checkpoints), 0);
}

TEST(leaving_the_job_waits_for_a_save) {
    hp_module *model;
    hp_checkpoints *checkpoints;
    checkpoint_id found;
    make_folder();
    hp_job_join(c, NULL);
    hp_linear_create(c, NULL, NULL, 512, 512, NULL, &model);
    hp_checkpoints_create(c, folder, NULL, &checkpoints);
    hp_checkpoints_save(c, checkpoints, model, NULL, NULL);
    hp_job_leave(c);
    checkpoint_find_best(folder, (checkpoint_range){0}, &found, &(failure){""});
    ck_assert_int_eq(found.serial, 1);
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

TEST(a_bare_encoding_lacks_the_token_that_begins_a_text) {
    hp_tokenizer *tokenizer;
    hp_tokenizer_create(c, GOLDENS "/folders/llama3", NULL, &tokenizer);
    hp_tensor usual = hp_tokenizer_encode(c, tokenizer, "some text", 9, NULL);
    hp_tokenizer_encode_options bare = {sizeof bare, .is_bare = true};
    ck_assert_double_eq(relative_error(hp_tokenizer_encode(c, tokenizer, "some text", 9, &bare),
                                       hp_slice(c, usual, 0, 1, INT64_MAX, 1), 1),
                        0);
}
