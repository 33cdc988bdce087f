/* A tokenizer's files, and then a text for it: whole, with marks, and cut. It also goes to GGUF. */
#include "fuzz.h"
#include "hp/hp.h"
#include "models/gguf/vocabulary.h"
#include "tokenizer/cuts.h"
#include "tokenizer/marks.h"

enum { MARKS = 5, LARGEST_EXPORT = 1000 };

static void spell(hp_ctx *c, const hp_tokenizer *tokenizer, int64_t token) {
    REQUIRE(token >= 0 && token < tokenizer->info.vocabulary, "");
    int64_t length;
    int64_t stripped_length;
    const char *whole = hp_tokenizer_spell(tokenizer, token, &length);
    const char *stripped = hp_tokenizer_spell_first(tokenizer, token, &stripped_length);
    REQUIRE(stripped_length >= 0 && stripped + stripped_length == whole + length, "");
    hp_drop(c, length > 0 ? hp_tensor_from(c, whole, HP_UINT8, &length, 1) : NULL);
}

/* Marks change no token, and stay in their order. */
static void check_marks(hp_ctx *c, hp_tokenizer *tokenizer, const char *text, size_t length) {
    text_mark marks[MARKS];
    for (size_t i = 0; i < MARKS; i++)
        marks[i] = (text_mark){.byte = start_of_character(text, length * i / MARKS)};
    token_list plain = {0};
    token_list marked = {0};
    if (tokenizer_encode(c, tokenizer, text, length, &plain) &&
        tokenizer_encode_marked(c, tokenizer, text, length, marks, MARKS, &marked)) {
        REQUIRE(marked.count == plain.count, "");
        for (size_t i = 0; i < plain.count; i++)
            REQUIRE(marked.items[i] == plain.items[i], "");
        for (size_t i = 0; i < MARKS; i++)
            REQUIRE(marks[i].token + marks[i].is_inside <= plain.count &&
                        (i == 0 || marks[i - 1].token <= marks[i].token),
                    "");
    }
    memory_free(c, plain.items);
    memory_free(c, marked.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    scratch_part rest = {.data = data, .size = size};
    scratch_unpack(&rest, (const char *[]){"tokenizer.json", "tokenizer_config.json", NULL});
    const char *text = (const char *)rest.data;
    hp_ctx *c = library_open();
    hp_tokenizer *tokenizer;
    hp_tokenizer_create(c, scratch_folder(), NULL, &tokenizer);
    hp_tensor encoded = hp_tokenizer_encode(c, tokenizer, text, (int64_t)rest.size, NULL);
    const int64_t *tokens = hp_tensor_data(c, encoded);
    for (int64_t i = 0; i < hp_tensor_count(c, encoded); i++)
        spell(c, tokenizer, tokens[i]);
    if (ctx_ok(c) && rest.size > 0) {
        check_marks(c, tokenizer, text, rest.size);
        REQUIRE(tokenizer_find_cut(c, tokenizer, text, 0, rest.size) <= rest.size, "");
        gguf_header header = {0};
        int64_t embeddings = min_i64(tokenizer->info.vocabulary, LARGEST_EXPORT);
        gguf_vocabulary_describe(c, tokenizer, (int32_t)embeddings, "", &header);
        gguf_header_free(&header);
    }
    library_close(c);
    return 0;
}
