/* Checkpoints in one process: tiles, typed settings, the migration of version 1, and saves. */
#include <xxhash.h>

#include "common/files/checkpoint_folder.h"
#include "common/files/checkpoint_v1.h"
#include "common/files/json_plain.h"
#include "support/blocks.h"
#include "support/scratch_folder.h"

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
