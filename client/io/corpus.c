/* Tokenizes text files and JSON Lines, with little of either in memory. */
#include "io/corpus.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "comm/job.h"
#include "hp/data.h"
#include "io/text_reader.h"

#define SHAPES "a record needs \"text\", or \"prompt\" and \"completion\""

typedef enum corpus_kind { KIND_UNKNOWN, KIND_OF_TEXTS, KIND_OF_PROMPTS } corpus_kind;

typedef struct reading {
    hp_tokenizer *tokenizer;
    token_sink *sink;
    void *user;
    corpus_kind kind;
    file_path first_path; /* that showed it */
    token_list tokens;    /* not yet given to the sink */
    text_reader file;
    int64_t line; /* of the record at hand */
} reading;

static bool reject_line(hp_ctx *c, const reading *self, const char *complaint) {
    return CTX_FAIL(c, HP_ERROR_FILE, "%s, line %" PRId64 ", %s", self->file.file.path, self->line,
                    complaint);
}

static bool add_end_token(hp_ctx *c, reading *self) {
    int32_t end = (int32_t)self->tokenizer->info.end_token;
    if (end == NO_TOKEN)
        return reject_line(c, self,
                           "needs an end token, but the model's folder names none; set eos_token "
                           "in tokenizer_config.json");
    return token_list_add(c, &self->tokens, &end, 1);
}

static bool add_all(hp_ctx *c, reading *self, const token_list *more) {
    return token_list_add(c, &self->tokens, more->items, more->count);
}

static bool flush(hp_ctx *c, reading *self, int64_t prompt_length) {
    bool is_taken = self->sink(c, self->user, &self->tokens, prompt_length);
    self->tokens.count = 0;
    return is_taken;
}

static bool begin_document(hp_ctx *c, reading *self, corpus_kind kind) {
    corpus_kind before = self->kind;
    self->kind = kind;
    if (before == KIND_UNKNOWN)
        self->first_path = path_format("%s", self->file.file.path);
    else if (before != kind)
        return CTX_FAIL(
            c, HP_ERROR_FILE,
            "%s, line %" PRId64 ", %s, but the data began with %s, in %s; it cannot have both",
            self->file.file.path, self->line, kind == KIND_OF_TEXTS ? "is text" : "has a prompt",
            kind == KIND_OF_TEXTS ? "prompts" : "text", self->first_path.text);
    return (before != KIND_OF_TEXTS || add_end_token(c, self)) &&
           add_all(c, self, &self->tokenizer->opening);
}

/* A worker should not go on for an hour with data for a job that has failed. */
static bool read_more(hp_ctx *c, reading *self, const char *lacking) {
    self->line = self->file.line;
    if (self->file.length > TEXT_READER_LIMIT)
        return reject_line(c, self,
                           phrase_format("goes on for %s without %s",
                                         phrase_bytes(TEXT_READER_LIMIT).text, lacking)
                               .text);
    return (!c->job || c->job->has_left || job_check(c)) && text_reader_fill(c, &self->file);
}

static void warn_of_records(hp_ctx *c, const text_reader *file) {
    json_t *first =
        json_loadb(file->text, file->length, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
    if (json_object_get(first, "text") || json_object_get(first, "prompt") ||
        json_object_get(first, "messages"))
        ctx_warn(c,
                 "%s looks like JSON Lines, but is taken as plain text; for records, end its name "
                 "with .jsonl",
                 file->file.path);
    json_decref(first);
}

static bool read_text(hp_ctx *c, reading *self) {
    text_reader *file = &self->file;
    hp_tokenizer *tokenizer = self->tokenizer;
    if (!text_reader_has_more(file))
        return true;
    begin_document(c, self, KIND_OF_TEXTS);
    for (bool is_first = true; ctx_ok(c) && text_reader_has_more(file); is_first = false) {
        size_t searched = file->length;
        if (!read_more(c, self, "the end of a word"))
            return false;
        if (is_first)
            warn_of_records(c, file);
        size_t cut = text_reader_has_more(file)
                         ? tokenizer_find_cut(c, tokenizer, file->text, searched, file->length)
                         : file->length;
        if ((tokenizer->info.takes_bytes || text_reader_check_utf8(c, file, cut)) &&
            tokenizer_encode(c, tokenizer, file->text, cut, &self->tokens))
            flush(c, self, NO_PROMPT);
        text_reader_consume(file, cut);
    }
    return ctx_ok(c) && add_all(c, self, &tokenizer->closing) && flush(c, self, NO_PROMPT);
}

static bool encode_field(hp_ctx *c, reading *self, const json_t *record, const char *key) {
    const json_t *value = json_object_get(record, key);
    if (!json_is_string(value))
        return reject_line(c, self, phrase_format("has a \"%s\" that is not a string", key).text);
    return tokenizer_encode(c, self->tokenizer, json_string_value(value), json_string_length(value),
                            &self->tokens);
}

static bool reject_shape(hp_ctx *c, const reading *self, json_t *record) {
    if (!json_is_object(record))
        return reject_line(c, self, "is not a JSON object; " SHAPES);
    if (json_object_get(record, "messages") || json_object_get(record, "conversations"))
        return reject_line(c, self,
                           "is a conversation, and chat templates are not supported; write it in "
                           "the model's chat format as \"prompt\" and \"completion\", or \"text\"");
    phrase keys = {""};
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        text_append(keys.text, sizeof keys.text, "%s\"%s\"", *keys.text ? ", " : "",
                    json_object_iter_key(at));
    return reject_line(
        c, self, phrase_format("has %.150s; " SHAPES, *keys.text ? keys.text : "no keys").text);
}

static bool read_record(hp_ctx *c, reading *self, json_t *record) {
    if (json_object_get(record, "prompt") && json_object_get(record, "completion")) {
        if (!begin_document(c, self, KIND_OF_PROMPTS) || !encode_field(c, self, record, "prompt"))
            return false;
        int64_t prompt_length = (int64_t)self->tokens.count;
        return encode_field(c, self, record, "completion") && add_end_token(c, self) &&
               flush(c, self, prompt_length);
    }
    const json_t *text = json_object_get(record, "text");
    if (!text)
        return reject_shape(c, self, record);
    return (json_is_string(text) && json_string_length(text) == 0) ||
           (begin_document(c, self, KIND_OF_TEXTS) && encode_field(c, self, record, "text") &&
            add_all(c, self, &self->tokenizer->closing) && flush(c, self, NO_PROMPT));
}

static bool read_line(hp_ctx *c, reading *self, const char *text, size_t length) {
    static const char MARK[] = "\xEF\xBB\xBF"; /* where files have been joined */
    size_t skipped =
        length >= strlen(MARK) && memcmp(text, MARK, strlen(MARK)) == 0 ? strlen(MARK) : 0;
    while (skipped < length && text[skipped] && strchr(" \t\r", text[skipped]))
        skipped++;
    if (skipped == length)
        return true;
    if (text[skipped] == '[')
        return reject_line(c, self,
                           "begins an array, but JSON Lines has one object on each line; jq -c "
                           "'.[]' converts it");
    json_error_t problem;
    json_t *record = json_loadb(text + skipped, length - skipped,
                                JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL |
                                    JSON_REJECT_DUPLICATES,
                                &problem);
    if (record)
        read_record(c, self, record);
    else
        reject_line(c, self, phrase_format("is not one valid JSON record: %s", problem.text).text);
    json_decref(record);
    return ctx_ok(c);
}

static bool read_records(hp_ctx *c, reading *self) {
    text_reader *file = &self->file;
    while (ctx_ok(c) && text_reader_has_more(file)) {
        size_t searched = file->length;
        if (!read_more(c, self, "a line end"))
            return false;
        size_t start = 0;
        for (; start < file->length && ctx_ok(c); self->line++) {
            const char *feed = memchr(file->text + searched, '\n', file->length - searched);
            if (!feed && text_reader_has_more(file))
                break;
            size_t end = feed ? (size_t)(feed - file->text) : file->length;
            read_line(c, self, file->text + start, end - start);
            start = end + (feed != NULL);
            searched = start;
        }
        text_reader_consume(file, start);
    }
    return ctx_ok(c);
}

static bool holds_records(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && (strcasecmp(dot, ".jsonl") == 0 || strcasecmp(dot, ".ndjson") == 0 ||
                   strcasecmp(dot, ".json") == 0);
}

bool corpus_tokenize(hp_ctx *c, const corpus *files, hp_tokenizer *tokenizer, token_sink *sink,
                     void *user) {
    reading self = {tokenizer, sink, user};
    for (size_t i = 0; i < files->count && ctx_ok(c); i++) {
        self.line = 1;
        if (text_reader_open(c, &self.file, files->paths[i]))
            (holds_records(files->paths[i]) ? read_records : read_text)(c, &self);
        text_reader_close(c, &self.file);
    }
    memory_free(c, self.tokens.items);
    return ctx_ok(c);
}

typedef struct visiting {
    hp_token_visitor visit;
    void *payload;
} visiting;

static bool pass_on(hp_ctx *c, void *user, const token_list *tokens, int64_t prompt_length) {
    (void)prompt_length;
    const visiting *self = user;
    return ctx_note_callback(
        c, self->visit(c, self->payload, tokens->items, (int64_t)tokens->count), "the visitor");
}

hp_status hp_dataset_tokenize(hp_ctx *c, const char *path, hp_tokenizer *tokenizer,
                              hp_token_visitor visit, void *payload) {
    corpus files = {0};
    if (!visit)
        return hp_fail(c, HP_ERROR_ARGUMENT, "the visitor is NULL");
    if (ctx_require(c, path, "the data's path") && ctx_require(c, tokenizer, "the tokenizer") &&
        corpus_list(c, &files, path))
        corpus_tokenize(c, &files, tokenizer, pass_on, &(visiting){visit, payload});
    corpus_destroy(c, &files);
    return hp_check(c);
}
