/* A tokenizer's files, and then a text for it. */
#include "fuzz.h"
#include "hp/hp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    scratch_part rest = {.data = data, .size = size};
    scratch_unpack(&rest, (const char *[]){"tokenizer.json", "tokenizer_config.json", NULL});
    hp_ctx *c = library_open();
    hp_tokenizer *tokenizer;
    hp_tokenizer_info info = {sizeof info};
    hp_tokenizer_create(c, scratch_folder(),
                        &(hp_tokenizer_options){sizeof(hp_tokenizer_options), .info = &info},
                        &tokenizer);
    hp_tensor encoded =
        hp_tokenizer_encode(c, tokenizer, (const char *)rest.data, (int64_t)rest.size, NULL);
    const int64_t *tokens = hp_tensor_data(c, encoded);
    for (int64_t i = 0; i < hp_tensor_count(c, encoded); i++) {
        REQUIRE(tokens[i] >= 0 && tokens[i] < info.vocabulary, "");
        int64_t length;
        const char *spelling = hp_tokenizer_spell(tokenizer, tokens[i], &length);
        hp_drop(c, length > 0 ? hp_tensor_from(c, spelling, HP_UINT8, &length, 1) : NULL);
    }
    library_close(c);
    return 0;
}
