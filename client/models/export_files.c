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
#include "common/files/python_json.h"
#include "hp/models.h"
#include "io/text_reader.h"
#include "models/model_config.h"
#include "models/source_files.h"
#include "template/chat.h"
#include "tokenizer/special_tokens.h"

#define MORE_TEMPLATES "additional_chat_templates"

enum { COPIED_AT_ONCE = 1 << 16 };

typedef struct file_export {
    const char *source;
    const char *folder;
    hp_dtype dtype;
    const hp_tokenizer *tokenizer; /* or NULL */
    bool skips_tokenizer;          /* as its files and the chat template come from another folder */
    const hp_chat_template_info *chat; /* or NULL */
    bool replaces_template;
} file_export;

static file_export plan_export(const char *source, const char *folder,
                               const hp_model_save_options *options) {
    const hp_chat_template *chat = options->chat_template;
    return (file_export){.source = source,
                         .folder = folder,
                         .tokenizer = options->tokenizer,
                         .chat = chat ? chat_template_info(chat) : NULL,
                         .replaces_template = chat && options->replaces_chat_template};
}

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

/* Puts a token first in a list of ids, as the Trainer of `transformers` does, unless it is there
 * already or is NO_TOKEN. False for lack of memory. */
static bool list_token(json_t *ids, int64_t token) {
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_integer_value(json_array_get(ids, i)) == token)
            return true;
    return token == NO_TOKEN || json_array_insert_new(ids, 0, json_integer(token)) == 0;
}

/* Adds the end token and the end of a turn to eos_token_id. False for lack of memory. */
static bool list_end_tokens(const file_export *self, json_t *changes, const config *original) {
    token_list old = {0};
    special_tokens_read_end_ids(original, &old);
    json_t *ids = json_array();
    for (size_t i = 0; i < old.count; i++)
        json_array_append_new(ids, json_integer(old.items[i]));
    const char *end_of_turn = self->chat ? self->chat->end_of_turn : NULL;
    bool is_whole =
        json_array_size(ids) == old.count && list_token(ids, self->tokenizer->info.end_token) &&
        list_token(ids, hp_tokenizer_find_ending(self->tokenizer, end_of_turn)) &&
        (json_array_size(ids) == old.count || json_object_set(changes, "eos_token_id", ids) == 0);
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

/* Whether the file of this name is to list the end tokens. */
static bool lists_end_tokens(const file_export *self, const char *name) {
    return self->tokenizer && !takes_bytes(self) &&
           strcmp(name, special_tokens_generation_file(self->source)) == 0;
}

/* Whether the file of this name may hold a template that is replaced. Some programs prefer it there
 * to chat_template.jinja. */
static bool may_hold_old_template(const file_export *self, const char *name) {
    return self->replaces_template && strcmp(name, "tokenizer_config.json") == 0;
}

/* The keys of a file that an export changes, or NULL for lack of memory. */
static json_t *list_changes(const file_export *self, const char *name, const config *original) {
    if (may_hold_old_template(self, name) && config_has(original, "chat_template"))
        return json_pack("{ss}", "chat_template", self->chat->text);
    return strcmp(name, "config.json") == 0 ? list_config_changes(self, original) : json_object();
}

/* Copies a JSON file, whose text is `written`, with the keys that the export changes. */
static void copy_edited(hp_ctx *c, const file_export *self, const char *name, const char *written) {
    file_path path = path_in(self->source, name);
    config original;
    if (config_open(c, &original, path.text, CONFIG_TABLE_LIMIT)) {
        json_t *changes = list_changes(self, name, &original);
        bool is_whole =
            changes && (!lists_end_tokens(self, name) || list_end_tokens(self, changes, &original));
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
        if (strcmp(name, "config.json") == 0 || lists_end_tokens(self, name) ||
            may_hold_old_template(self, name))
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

static bool is_template(const char *name) {
    return is_named(name, "chat_template.@(jinja|json)") ||
           is_named(name, MORE_TEMPLATES "/*.jinja");
}

static bool belongs_to_tokenizer(const char *name) {
    return is_template(name) || tokenizer_owns_file(name);
}

/* Writes the template that replaces the source's, if there is one. */
static bool write_template(hp_ctx *c, const file_export *self) {
    if (!self->replaces_template)
        return true;
    const char *text = self->chat->text;
    const char *for_tools = self->chat->tool_use_text;
    file_path more = path_in(self->folder, MORE_TEMPLATES);
    failure why;
    if (for_tools && file_check(c, folder_make(more.text, &why), &why))
        write_text(c, path_in(more.text, "tool_use.jinja").text, for_tools, strlen(for_tools));
    return ctx_ok(c) &&
           write_text(c, path_in(self->folder, "chat_template.jinja").text, text, strlen(text));
}

/* A file that is no part of the model never replaces one that is there, which may be this run's own
 * metrics or the user's notes. */
static bool copy_file(hp_ctx *c, void *user, const char *name) {
    const file_export *self = user;
    static const char TEXTS[] = "@(@(tokenizer?(_config)|special_tokens_map|added_tokens|vocab|"
                                "generation_config).json|merges.txt|chat_template.jinja)";
    bool is_tokenizers = belongs_to_tokenizer(name);
    if (strcmp(name, "config.json") == 0 || (is_template(name) && self->replaces_template) ||
        (is_tokenizers && (takes_bytes(self) || self->skips_tokenizer)))
        return true;
    if (is_named(name, TEXTS))
        return copy_text(c, self, name);
    file_path to = path_in(self->folder, name);
    bool replaces = is_tokenizers || is_named(name, "*.py");
    return (!replaces && path_exists(to.text)) ||
           copy_bytes(c, path_in(self->source, name).text, to.text);
}

static bool copy_tokenizer_file(hp_ctx *c, void *user, const char *name) {
    bool is_wanted = belongs_to_tokenizer(name) || strcmp(name, "generation_config.json") == 0;
    return !is_wanted || copy_file(c, user, name);
}

bool export_files_copy_tokenizer(hp_ctx *c, const char *source, const char *folder,
                                 const hp_model_save_options *options) {
    const char *other = options->tokenizer_source;
    file_export self = plan_export(other ? other : source, folder, options);
    return source_files_visit(c, self.source, folder, copy_tokenizer_file, &self) &&
           write_template(c, &self);
}

bool export_files_copy(hp_ctx *c, const char *source, const char *folder, hp_dtype dtype,
                       const hp_model_save_options *options) {
    const char *other = options->tokenizer_source;
    file_export self = plan_export(source, folder, options);
    self.dtype = dtype;
    self.skips_tokenizer = other && !path_is_same(other, source);
    return source_files_visit(c, source, folder, copy_file, &self) &&
           (self.skips_tokenizer ? export_files_copy_tokenizer(c, source, folder, options)
                                 : write_template(c, &self)) &&
           copy_text(c, &self, "config.json");
}
