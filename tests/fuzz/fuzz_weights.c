/* A model's safetensors files and their index, loaded into a small GPT-2. */
#include <string.h>

#include "fuzz.h"
#include "hp/models.h"

static const char CONFIG[] = "{\"model_type\": \"gpt2\", \"n_layer\": 1, \"n_embd\": 2, "
                             "\"n_head\": 1, \"n_positions\": 2, \"vocab_size\": 3}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    scratch_write("config.json", CONFIG, strlen(CONFIG));
    scratch_unpack(&(scratch_part){.data = data, .size = size},
                   (const char *[]){"model.safetensors", "model.safetensors.index.json",
                                    "a.safetensors", "b.safetensors", NULL});
    hp_ctx *c = library_open();
    hp_module *model;
    hp_model_create(c, scratch_folder(), NULL, &model);
    hp_model_hash_weights(c, scratch_folder());
    library_close(c);
    return 0;
}
