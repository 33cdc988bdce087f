/* Training data, as text and as records of every shape, in bytes and through a real tokenizer. */
#include <sanitizer/lsan_interface.h>

#include "fuzz.h"
#include "hp/hp.h"
#include "tokenizer/tokenizer.h"

enum { LENGTH = 6, CHAT_LENGTH = 400, MOST_SAMPLES = 32 };

static void read_samples(hp_ctx *c, const char *path, int64_t length, hp_dataset_options options) {
    hp_dataset *samples;
    options.size = sizeof options;
    if (hp_dataset_create(c, path, length, &options, &samples) != HP_OK) {
        REQUIRE(hp_check(c) == HP_ERROR_FILE, hp_error(c));
        hp_error_clear(c);
        return;
    }
    hp_tensor inputs;
    hp_tensor targets;
    hp_scope_begin(c);
    hp_dataset_read(c, samples, 0, MOST_SAMPLES, &inputs, &targets, NULL);
    hp_scope_end(c);
    REQUIRE(hp_check(c) == HP_OK, hp_error(c));
    hp_dataset_destroy(c, samples);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static hp_ctx *c; /* which lasts, as loading the tokenizer would take most of the time */
    static hp_tokenizer *tokenizer;
    if (!c) {
        c = library_open();
        REQUIRE(hp_tokenizer_create(c, GOLDENS "/folders/qwen2", NULL, &tokenizer) == HP_OK,
                hp_error(c));
        /* The tokenizer lies in the allocator's own mappings, which LeakSanitizer does not search.
         */
        __lsan_register_root_region(tokenizer, sizeof *tokenizer);
    }
    const file_path paths[] = {scratch_write("data.txt", data, size),
                               scratch_write("data.jsonl", data, size)};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        read_samples(c, paths[i].text, LENGTH, (hp_dataset_options){0});
        read_samples(c, paths[i].text, 0,
                     (hp_dataset_options){.tokenizer = tokenizer, .max_length = LENGTH});
    }
    hp_dataset_options chat = {.tokenizer = tokenizer, .max_length = CHAT_LENGTH};
    hp_chat_template_options chatml = {sizeof chatml, .source = HP_CHAT_TEMPLATE_CHATML};
    REQUIRE(hp_chat_template_create(c, NULL, &chatml, &chat.chat_template) == HP_OK, hp_error(c));
    read_samples(c, paths[1].text, 0, chat);
    chat.columns = "user=q,assistant=a";
    read_samples(c, paths[1].text, 0, chat);
    hp_chat_template_destroy(c, chat.chat_template);
    return 0;
}
