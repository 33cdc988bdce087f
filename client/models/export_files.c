/* Copies the files beside a model's weights into its export. Those that `transformers` reads as
 * text become the UTF-8 that Python takes. */
#include "models/export_files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/job/job.h"
#include "common/files/json_plain.h"
#include "common/files/python_json.h"
#include "hp/models.h"
#include "io/text_reader.h"
#include "models/adapter.h"
#include "models/model_config.h"
#include "models/source_files.h"
#include "tokenizer/special_tokens.h"

enum { COPIED_AT_ONCE = 1 << 16 };

typedef struct file_export {
    const char *source;
    const char *folder;
    hp_dtype dtype;
    const hp_tokenizer *tokenizer; /* or NULL */
} file_export;

static bool takes_bytes(const file_export *self) {
    return self->tokenizer && self->tokenizer->info.takes_bytes;
}

static bool write_text(hp_ctx *c, const char *path, const char *text, size_t length) {
    output_file file;
    failure why;
    output_open_attempt(&file, path, job_attempt(c));
    output_write(&file, text, length);
    return file_check(c, output_commit(&file, &why), &why);
}

/* Adds the end token to eos_token_id. As the Trainer of `transformers` does, it puts the token
 * first unless it is there already. False for lack of memory. */
static bool list_end_token(json_t *changes, const config *original, int32_t end) {
    token_list old = {0};
    special_tokens_read_end_ids(original, &old);
    json_t *ids = json_pack("[i]", end);
    bool is_listed = false;
    for (size_t i = 0; i < old.count; i++) {
        is_listed = is_listed || old.items[i] == end;
        json_array_append_new(ids, json_integer(old.items[i]));
    }
    bool is_whole = json_array_size(ids) == old.count + 1 &&
                    (is_listed || json_object_set(changes, "eos_token_id", ids) == 0);
    json_decref(ids);
    memory_free(original->c, old.items);
    return is_whole;
}

/* The keys of config.json that an export changes, or NULL for lack of memory. */
static json_t *list_config_changes(const file_export *self, const config *original) {
    const char *dtype = dtype_name(self->dtype);
    int64_t vocabulary = config_integer(original, "vocab_size", INT32_MAX, 0, INT32_MAX);
    bool notes_bytes = takes_bytes(self) && vocabulary > HP_MODEL_LARGEST_BYTE_VOCABULARY;
    /* With a star, json_pack leaves out a key whose value is NULL. */
    /* clang-format off */
    return json_pack("{ss* ss* so* so*}",
                     "dtype", config_has(original, "dtype") ? dtype : NULL,
                     "torch_dtype", config_has(original, "torch_dtype") ? dtype : NULL,
                     WEIGHTS_FILE_KEY, config_has(original, WEIGHTS_FILE_KEY) ? json_null() : NULL,
                     BYTE_TOKENS_KEY, notes_bytes ? json_true() : NULL);
    /* clang-format on */
}

/* Whether the file of this name is to list the end token. */
static bool lists_end_token(const file_export *self, const char *name) {
    return self->tokenizer && !takes_bytes(self) && self->tokenizer->info.end_token >= 0 &&
           strcmp(name, special_tokens_generation_file(self->source)) == 0;
}

/* Copies config.json or generation_config.json, whose text is `written`, with the keys that the
 * export changes. */
static void copy_edited(hp_ctx *c, const file_export *self, const char *name, const char *written) {
    file_path path = path_in(self->source, name);
    config original;
    if (config_open(c, &original, path.text, CONFIG_SETTINGS_LIMIT)) {
        json_t *changes =
            strcmp(name, "config.json") == 0 ? list_config_changes(self, &original) : json_object();
        bool is_whole = changes && (!lists_end_token(self, name) ||
                                    list_end_token(changes, &original,
                                                   (int32_t)self->tokenizer->info.end_token));
        char *text = is_whole ? python_json_update(written, changes) : NULL;
        json_decref(changes);
        if (!text)
            ctx_set_error(c, HP_ERROR_MEMORY, "out of memory to copy %s", path.text);
        else if (ctx_ok(c))
            write_text(c, path_in(self->folder, name).text, text, strlen(text));
        free(text);
    }
    config_close(&original);
}

static bool is_named(const char *name, const char *names) {
    return fnmatch(names, name, FNM_EXTMATCH | FNM_PATHNAME) == 0;
}

static bool copy_text(hp_ctx *c, const file_export *self, const char *name) {
    text_reader original;
    if (text_reader_open(c, &original, path_in(self->source, name).text) &&
        text_reader_fill_all(c, &original)) {
        if (strcmp(name, "config.json") == 0 || lists_end_token(self, name))
            copy_edited(c, self, name, original.text);
        else
            write_text(c, path_in(self->folder, name).text, original.text, original.length);
    }
    text_reader_close(c, &original);
    return ctx_ok(c);
}

/* Copies a file's bytes and permissions, but leaves the copy writable. Returns an errno of reading,
 * or 0. */
static int copy_contents(int descriptor, output_file *to) {
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return errno;
    fchmod(to->descriptor, (status.st_mode & ACCESSPERMS) | S_IWUSR);
    char buffer[COPIED_AT_ONCE];
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(descriptor, buffer, sizeof buffer))) > 0)
        output_write(to, buffer, (size_t)count);
    return count < 0 ? errno : 0;
}

/* Copies a file as it is, even a Git LFS pointer, which an input_file would refuse. */
static bool copy_bytes(hp_ctx *c, const char *from, const char *to) {
    failure why;
    if (!file_check(c, folder_make(dirname(path_format("%s", to).text), &why), &why))
        return false;
    output_file file;
    output_open_attempt(&file, to, job_attempt(c));
    int descriptor = open(from, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int error = copy_contents(descriptor, &file);
    if (descriptor >= 0)
        close(descriptor);
    if (error == 0)
        return file_check(c, output_commit(&file, &why), &why);
    output_abandon(&file);
    return CTX_FAIL(c, HP_ERROR_FILE, "cannot copy %s: %s", from, strerror(error));
}

/* A file that is no part of the model never replaces one that is there, which may be this run's own
 * metrics or the user's notes. */
static bool copy_file(hp_ctx *c, void *user, const char *name) {
    const file_export *self = user;
    static const char TEXTS[] = "@(@(tokenizer?(_config)|special_tokens_map|added_tokens|vocab|"
                                "generation_config).json|merges.txt|chat_template.jinja)";
    bool is_template = is_named(name, "chat_template.@(jinja|json)") ||
                       is_named(name, "additional_chat_templates/*.jinja");
    bool is_tokenizers = is_template || tokenizer_owns_file(name);
    if (strcmp(name, "config.json") == 0 || (is_tokenizers && takes_bytes(self)))
        return true;
    if (is_named(name, TEXTS))
        return copy_text(c, self, name);
    file_path to = path_in(self->folder, name);
    bool replaces = is_tokenizers || is_named(name, "*.py");
    return (!replaces && path_exists(to.text)) ||
           copy_bytes(c, path_in(self->source, name).text, to.text);
}

bool export_files_copy(hp_ctx *c, const char *source, const char *folder, hp_dtype dtype,
                       const hp_tokenizer *tokenizer) {
    file_export self = {.source = source, .folder = folder, .dtype = dtype, .tokenizer = tokenizer};
    return source_files_visit(c, source, folder, copy_file, &self) &&
           copy_text(c, &self, "config.json");
}

bool export_files_describe_adapter(hp_ctx *c, const char *source, const char *folder,
                                   const layer *adapted, json_t *paths) {
    file_path real = {""};
    /* Of a folder with an adapter, PEFT would take the weights without that one merged in. */
    json_t *base = path_exists(path_in(source, ADAPTER_SETTINGS_NAME).text)
                       ? NULL
                       : json_string(realpath(source, real.text) ? real.text : source);
    json_t *settings =
        json_pack("{ss ss so? sI sf sf ss sb sO}", "peft_type", "LORA", "task_type", "CAUSAL_LM",
                  "base_model_name_or_path", base, "r", (json_int_t)adapted->adapter_rank,
                  "lora_alpha", adapted->adapter_alpha, "lora_dropout", 0.0, "bias", "none",
                  "fan_in_fan_out", adapted->transposed, "target_modules", paths);
    char *text = json_plain_dumps(settings, JSON_INDENT(2));
    if (text)
        write_text(c, path_in(folder, ADAPTER_SETTINGS_NAME).text, text, strlen(text));
    else
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the adapter's settings");
    free(text);
    json_decref(settings);
    return ctx_ok(c);
}
