/* What the families' settings refuse, LongRoPE's two sets of factors, and the architectures that a
 * program registers. tests/cluster/test_families.py compares the families with `transformers`. */
#include "common/files/file.h"
#include "support/scratch_folder.h"

enum { VOCABULARY = 11, WIDTH = 8, SHORT_LENGTH = 6 };

static hp_model_info info;

/* A small model of this type. A key among `more` replaces the usual one. */
static hp_module *create(const char *model_type, const char *more) {
    if (strstr(folder, "XXXXXX"))
        make_folder();
    FILE *file = fopen(path_in(folder, "config.json").text, "w");
    ck_assert_ptr_nonnull(file);
    fprintf(file,
            "{\"model_type\": \"%s\", \"vocab_size\": %d, \"hidden_size\": %d, \"head_dim\": 4, "
            "\"intermediate_size\": 8, \"num_hidden_layers\": 2, \"num_attention_heads\": 2, "
            "\"num_key_value_heads\": 1, \"initializer_range\": 0.5%s",
            model_type, VOCABULARY, WIDTH, *more ? ", " : "");
    for (const char *at = more; *at; at++)
        fputc(*at == '\'' ? '"' : *at, file);
    fputc('}', file);
    fclose(file);
    info = (hp_model_info){.size = sizeof info};
    hp_module *model;
    hp_model_create(c, folder, &(hp_model_options){sizeof(hp_model_options), .info = &info},
                    &model);
    return model;
}

/* ---- Settings ---- */

static const struct {
    const char *model_type;
    const char *keys;
    const char *message;
} REFUSED[] = {
    {"qwen3_moe", "", "\"qwen3_moe\"; these are supported: gpt2, gemma2,"},
    {"qwen3", "'hidden_act': 'relu2'", "hidden_act is \"relu2\""},
    {"qwen3", "'rope_scaling': {'type': 'dynamic'}", "rope_type is \"dynamic\""},
    {"qwen3", "'rope_scaling': {'type': 'yarn'}", "yarn lacks factor"},
    {"qwen3", "'partial_rotary_factor': 0.5", "partial_rotary_factor is not supported"},
    {"qwen3", "'layer_types': ['full_attention']", "has 1 layers, but num_hidden_layers is 2"},
    {"mistral", "'layer_types': ['full_attention', 'linear_attention']", "has linear_attention"},
    {"gemma2", "'sliding_window': null", "sliding_window is null"},
    {"gemma2", "'final_logit_softcapping': -1", "final_logit_softcapping must be"},
    {"gemma3_text", "'use_bidirectional_attention': true", "use_bidirectional_attention"},
    {"gemma3", "'text_config': {'is_causal': false}", "is_causal"},
    {"gemma3_text", "'rope_scaling': {'type': 'linear', 'factor': 8}",
     "rename it to \"rope_type\""},
    {"gemma3_text", "'rope_scaling': {'rope_type': 'yarn', 'factor': 2, 'truncate': false}",
     "\"truncate\" is off"},
    {"gemma3_text",
     "'rope_parameters': {'sliding_attention': {'rope_type': 'yarn', 'factor': 2, 'truncate': "
     "null}}",
     "\"truncate\" is off"},
    {"phi3", "'partial_rotary_factor': 0.75", "leaves 3 of a head's 4"},
    {"phi3", "'rope_scaling': {'type': 'su', 'short_factor': [1]}",
     "short_factor to be a list of 2"},
    {"smollm3", "'no_rope_layers': [1]", "no 0 or 1 for layer 1"},
    {"granite", "'architectures': ['GraniteForSequenceClassification']", "head would be lost"},
};

static int count_refused(void) {
    return COUNT_OF(REFUSED);
}

TEST_EACH(a_setting_that_cannot_be_followed_is_named, count_refused) {
    ck_assert_ptr_null(create(REFUSED[_i].model_type, REFUSED[_i].keys));
    EXPECT_ERROR(HP_ERROR_FILE, REFUSED[_i].message);
}

static uint64_t hash_of(const char *model_type, const char *more) {
    create(model_type, more);
    return info.settings_hash;
}

TEST(the_hash_of_the_settings_follows_their_meaning_and_not_their_spelling) {
    uint64_t older =
        hash_of("gemma3_text", "'sliding_window_pattern': 2, 'rope_local_base_freq': 9");
    ck_assert(older == hash_of("gemma3_text",
                               "'layer_types': ['sliding_attention', 'full_attention'], "
                               "'rope_parameters': {'sliding_attention': {'rope_theta': 9}}"));
    ck_assert(older != hash_of("gemma3_text", "'sliding_window_pattern': 2"));
    uint64_t plain = hash_of("llama", "");
    ck_assert(plain == hash_of("llama", "'hidden_act': 'swish'"));
    ck_assert(plain != hash_of("llama", "'hidden_act': 'gelu'"));
    ck_assert(plain != hash_of("llama", "'rope_scaling': {'type': 'yarn', 'factor': 2}"));
}

static uint64_t hash_of_yarn(const char *truncate) {
    return hash_of(
        "qwen3",
        phrase_format("'rope_scaling': {'type': 'yarn', 'factor': 2, 'truncate': %s}", truncate)
            .text);
}

TEST(a_truncate_of_null_is_false) {
    ck_assert(hash_of_yarn("null") == hash_of_yarn("false"));
    ck_assert(hash_of_yarn("null") != hash_of_yarn("true"));
}

TEST(rope_scaling_goes_on_top_of_the_settings_for_full_layers) {
    ck_assert(hash_of("gemma3_text", "'rope_scaling': {'rope_type': 'linear', 'factor': 4}") ==
              hash_of("gemma3_text", "'rope_scaling': {'factor': 4}, 'rope_parameters': "
                                     "{'full_attention': {'rope_type': 'linear', 'factor': 2}}"));
}

/* ---- The cache and packed documents ---- */

static hp_module *create_with_longrope(void) {
    return create("phi3",
                  phrase_format("'original_max_position_embeddings': %d, 'rope_scaling': {'type': "
                                "'longrope', 'short_factor': [1, 2], 'long_factor': [5, 9]}",
                                SHORT_LENGTH)
                      .text);
}

/* The tokens `first` up to `end`, as a batch of one. */
static hp_tensor tokens_from(int64_t first, int64_t end) {
    return hp_unsqueeze(c, hp_arange(c, first, end), 0);
}

TEST(a_cache_follows_a_sequence_that_becomes_long_and_short_again) {
    hp_module *model = create_with_longrope();
    hp_kv_cache *cache;
    hp_kv_cache_create(c, &cache);
    static const int64_t SPANS[][2] = {{0, 5}, {5, 6}, {6, 7}, {7, 9}, {3, 4}, {4, 10}, {2, 8}};
    for (size_t i = 0; i < COUNT_OF(SPANS); i++) {
        int64_t first = SPANS[i][0];
        int64_t end = SPANS[i][1];
        hp_kv_cache_crop(c, cache, first);
        hp_tensor cached = hp_kv_cache_call(c, cache, model, tokens_from(first, end));
        hp_tensor whole = hp_call(c, model, NULL, tokens_from(0, end));
        ck_assert_double_lt(relative_error(cached, hp_slice(c, whole, 1, first, end, 1), 0), 1e-5);
    }
    hp_tensor as_long = hp_call(c, model, NULL, tokens_from(0, SHORT_LENGTH + 1));
    hp_tensor as_short = hp_call(c, model, NULL, tokens_from(0, SHORT_LENGTH));
    ck_assert_double_gt(relative_error(hp_slice(c, as_long, 1, 0, SHORT_LENGTH, 1), as_short, 0),
                        0.01);
}

TEST(a_cache_gives_the_last_tokens_logits_without_those_of_the_others) {
    enum { LENGTH = 10 };
    hp_module *model = create("gemma2", "'vocab_size': 10000");
    hp_kv_cache *cache;
    hp_kv_cache_create(c, &cache);
    hp_memory_usage usage = {.size = sizeof usage};
    int64_t before = bytes_in_use();
    hp_ctx_reset_peak(c);
    hp_tensor last = hp_kv_cache_call_last(c, cache, model, tokens_from(0, LENGTH));
    hp_ctx_memory(c, &usage);
    hp_tensor all = hp_call(c, model, NULL, tokens_from(0, LENGTH));
    ck_assert_double_lt(relative_error(last, hp_slice(c, all, 1, -1, LENGTH, 1), 0), 1e-6);
    ck_assert_int_lt(usage.peak_bytes - before, hp_tensor_count(c, all) * (int64_t)sizeof(float));
}

static hp_tensor plain_loss(hp_module *model, hp_tensor tokens) {
    hp_loss_options summed = {.size = sizeof summed, .reduction = HP_LOSS_SUM};
    return hp_cross_entropy(c, hp_call(c, model, NULL, tokens), tokens, &summed);
}

/* Checks the loss of documents that each count from 0, and so begin alike. */
static void expect_losses_of_each_alone(hp_module *model) {
    hp_tensor documents[] = {tokens_from(0, SHORT_LENGTH), tokens_from(0, SHORT_LENGTH + 3),
                             tokens_from(0, 4)};
    hp_tensor alone = hp_number(c, 0);
    for (size_t i = 0; i < COUNT_OF(documents); i++)
        alone = hp_add(c, alone, plain_loss(model, documents[i]));
    hp_tensor row = hp_cat(c, documents, COUNT_OF(documents), 1);
    hp_batch batch = {
        .size = sizeof batch, .inputs = row, .targets = row, .positions = hp_squeeze(c, row, 0)};
    ck_assert_double_lt(relative_error(hp_model_loss(c, model, &batch), alone, 0), 1e-6);
}

TEST(packed_documents_are_each_short_or_long_by_themselves) {
    expect_losses_of_each_alone(create_with_longrope());
}

TEST(a_head_with_an_adapter_keeps_its_cap) {
    hp_module *model =
        create("gemma2", "'final_logit_softcapping': 0.5, 'tie_word_embeddings': false");
    hp_lora_apply(c, model, NULL, 1, NULL);
    expect_losses_of_each_alone(model);
}

/* ---- A program's architectures ---- */

/* An embedding, and a head with a bias if the payload is not NULL. */
static hp_status build_bigram(hp_ctx *context, void *adds_head, hp_config *config, hp_module *model,
                              hp_architecture_info *built) {
    built->vocabulary = hp_config_integer(context, config, "vocab_size", 1, 1, 100);
    built->logit_softcap = hp_config_number(context, config, "head.cap", 2, 0, 100);
    built->max_length = 64;
    built->blocks = "table";
    hp_config_refuse(context, config, "experts");
    hp_embedding_create(context, model, "table", built->vocabulary, WIDTH, NULL, NULL);
    if (adds_head)
        hp_linear_create(context, model, "head", WIDTH, built->vocabulary, NULL, NULL);
    return hp_check(context);
}

TEST(a_registered_architecture_replaces_the_librarys_and_reports_what_it_has_read) {
    hp_architecture_register(c, "llama", build_bigram, &info);
    hp_module *model = create("llama", "'head': {'cap': 0.5}");
    ck_assert_str_eq(info.settings_json,
                     "{\"model_type\": \"llama\", \"vocab_size\": 11, \"head.cap\": 0.5}");
    ck_assert_int_eq(info.vocabulary, VOCABULARY);
    hp_tensor logits = hp_call(c, model, NULL, tokens_from(0, VOCABULARY));
    ck_assert_double_le(hp_tensor_item(c, hp_amax(c, logits, HP_INTS(0, 1, 2), false)), 0.5);
    expect_losses_of_each_alone(model);
}

TEST(a_builder_gets_errors_that_name_the_key_or_what_it_has_left_out) {
    hp_architecture_register(c, "bigram", build_bigram, NULL);
    ck_assert_ptr_null(create("bigram", "'experts': 8"));
    EXPECT_ERROR(HP_ERROR_FILE, "the setting experts is not supported");
    create("bigram", "'vocab_size': 101");
    EXPECT_ERROR(HP_ERROR_FILE, "vocab_size must be a whole number from 1 to 100, not 101");
    create("bigram", "");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "a decoder and a head, but added 1");
}
