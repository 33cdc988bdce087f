/* Language models on a GPU, from a context on the CPU: loading, the loss, and both exports. The
 * oracle is the same model on the CPU. */
#include "common/files/file.h"
#include "device/launch.h"
#include "support/blocks.h"
#include "support/gpu.h"
#include "support/scratch_folder.h"

#define SOURCE GOLDENS "/folders/llama3"
#define WEIGHT "model.layers.0.mlp.down_proj.weight"

static hp_module *load_on(const char *where, bool is_quantized) {
    hp_module *model;
    hp_ctx_set_seed(c, 0);
    hp_init_on_device_begin(c, "meta", true);
    hp_model_create(c, SOURCE, NULL, &model);
    hp_init_on_device_end(c);
    if (is_quantized) {
        hp_lora_apply(c, model, "model.layers.*", 2, NULL);
        hp_lora_train_tokens(c, model, (const int32_t[]){3, 5}, 2);
        hp_model_set_base_dtype(c, model, SOURCE, NULL, HP_BASE_Q8_0, NULL);
    }
    hp_module_to_empty(c, model, where, true);
    hp_model_load(c, model, SOURCE);
    EXPECT_OK();
    return model;
}

/* Of two documents that share a prefix, which is computed once. */
static hp_tensor loss_on(const char *where, hp_module *model) {
    static const int64_t TOKENS[] = {7, 3, 9, 4, 7, 3, 9, 5};
    static const int64_t TARGETS[] = {3, 9, 4, 1, HP_IGNORED_TARGET, 9, 5, 1};
    static const int64_t POSITIONS[] = {0, 1, 2, 3, 0, 1, 2, 3};
    hp_batch batch = {.size = sizeof batch};
    batch.inputs = hp_to(c, hp_tensor_from(c, TOKENS, HP_INT64, HP_INTS(1, 8)), where);
    batch.targets = hp_to(c, hp_tensor_from(c, TARGETS, HP_INT64, HP_INTS(1, 8)), where);
    batch.positions = hp_to(c, hp_tensor_from(c, POSITIONS, HP_INT64, HP_INTS(8)), where);
    return hp_to(c, hp_model_loss(c, model, &batch), "cpu");
}

static uint64_t hash_of_file(const char *name) {
    input_file file;
    uint64_t hash = 0;
    failure why;
    EXPECT_OK();
    ck_assert(input_open(&file, path_in(folder, name).text, &why) &&
              input_hash(&file, 0, file.size, &hash, &why));
    input_close(&file);
    return hash;
}

static uint64_t hash_of_gguf(hp_module *model) {
    hp_tokenizer *tokenizer;
    hp_tokenizer_create(c, SOURCE, NULL, &tokenizer);
    hp_gguf_save(c, model, tokenizer, SOURCE, path_in(folder, "model.gguf").text, NULL);
    return hash_of_file("model.gguf");
}

static uint64_t hash_of_safetensors(hp_module *model) {
    hp_model_save(c, model, SOURCE, folder, NULL);
    return hash_of_file("model.safetensors");
}

TEST(a_model_on_a_gpu_has_the_loss_and_the_files_of_the_cpu_and_stays_there) {
    make_folder();
    for (int is_quantized = 0; is_quantized <= 1; is_quantized++) {
        hp_module *on_cpu = load_on("cpu", is_quantized);
        hp_module *on_gpu = load_on(test_device_name(), is_quantized);
        uint64_t expected = hash_of_gguf(on_cpu);
        ck_assert_uint_eq(hash_of_gguf(on_gpu), expected);
        expected = hash_of_safetensors(on_cpu);
        ck_assert_uint_eq(hash_of_safetensors(on_gpu), expected);
        ck_assert_str_eq(hp_tensor_device(c, hp_parameter(c, on_gpu, WEIGHT)),
                         test_gpu()->device.name);
        hp_tensor loss = loss_on("cpu", on_cpu);
        EXPECT_SAME(loss_on(test_device_name(), on_gpu), loss);
    }
}
