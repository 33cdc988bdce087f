/* Builds the model that a Hugging Face folder describes. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/gpt2.h"
#include "models/llama.h"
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

static const struct {
    const char *type;
    model_builder *build;
} ARCHITECTURES[] = {{"gpt2", gpt2_build}, {"llama", llama_build}, {"qwen2", qwen2_build}};

#define SUPPORTED "gpt2, llama and qwen2 are supported"

static void build(const config *file, hp_model_info *facts, hp_module **out) {
    const char *type = config_text(file, "model_type", NULL);
    for (size_t i = 0; type && i < COUNT_OF(ARCHITECTURES); i++) {
        if (strcmp(type, ARCHITECTURES[i].type) == 0) {
            ARCHITECTURES[i].build(file, facts, out);
            return;
        }
    }
    if (type)
        ctx_set_error(file->c, HP_ERROR_FILE, "%s: model_type is \"%s\"; " SUPPORTED, file->path,
                      type);
    else
        ctx_set_error(file->c, HP_ERROR_FILE, "%s has no model_type; " SUPPORTED, file->path);
}

hp_status hp_model_create(hp_ctx *c, const char *folder, hp_model_info *info, hp_module **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, folder, "the model's folder") ||
        !ctx_require(c, out, "the place for the model") || !check_folder(c, folder))
        return hp_check(c);
    file_path path = path_in(folder, "config.json");
    config file;
    hp_model_info facts = {0};
    if (config_open(c, &file, path.text))
        build(&file, &facts, out);
    config_close(&file);
    if (!ctx_ok(c) || !SIZED_WRITE(c, info, &facts, "hp_model_info")) {
        hp_module_destroy(c, *out);
        *out = NULL;
    }
    return c->status;
}
