/* Builds the model that a Hugging Face folder describes. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "models/gpt2.h"
#include "runtime/sized.h"

typedef struct file_path {
    char text[PATH_MAX + NAME_SIZE];
} file_path;

static file_path path_in(const char *folder, const char *name) {
    file_path path = {""};
    text_append(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

static bool check_folder(hp_ctx *c, const char *folder) {
    static const char *const UNUSABLE[] = {"model.safetensors", "model.safetensors.index.json",
                                           "pytorch_model.bin", "tokenizer.json", "vocab.json"};
    struct stat status;
    if (stat(folder, &status) != 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot open the model folder %s: %s", folder,
                        strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s is a file; the model is the folder that holds config.json", folder);
    for (size_t i = 0; i < COUNT_OF(UNUSABLE); i++)
        if (access(path_in(folder, UNUSABLE[i]).text, F_OK) == 0)
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "%s has %s, which this version cannot load; to start from random "
                            "weights with bytes as tokens, put config.json in a folder of its own",
                            folder, UNUSABLE[i]);
    return true;
}

static bool read_settings(hp_ctx *c, const char *folder, gpt2_settings *settings) {
    file_path path = path_in(folder, "config.json");
    config file;
    if (config_open(c, &file, path.text)) {
        const char *type = config_text(&file, "model_type", NULL);
        if (!type)
            ctx_set_error(c, HP_ERROR_FILE, "%s has no model_type; \"gpt2\" is supported",
                          path.text);
        else if (strcmp(type, "gpt2") != 0)
            ctx_set_error(c, HP_ERROR_FILE, "%s: model_type is \"%s\"; \"gpt2\" is supported",
                          path.text, type);
        else
            gpt2_read_settings(&file, settings);
    }
    config_close(&file);
    return ctx_ok(c);
}

hp_status hp_model_create(hp_ctx *c, const char *folder, hp_model_info *info, hp_module **out) {
    if (out)
        *out = NULL;
    gpt2_settings settings = {0};
    if (!ctx_require(c, folder, "the model's folder") ||
        !ctx_require(c, out, "the place for the model") || !check_folder(c, folder) ||
        !read_settings(c, folder, &settings))
        return hp_check(c);
    hp_model_info facts = {.vocabulary = settings.vocabulary,
                           .max_length = settings.max_length,
                           .settings_hash = XXH3_64bits(&settings, sizeof settings),
                           .blocks = "transformer.h.*"};
    if (SIZED_WRITE(c, info, &facts, "hp_model_info") && gpt2_create(c, &settings, out) != HP_OK) {
        hp_module_destroy(c, *out);
        *out = NULL;
    }
    return c->status;
}
