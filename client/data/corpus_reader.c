/* Tokenizes text files and JSON Lines, with little of either in memory. */
#include "data/corpus_reader.h"

#include <inttypes.h>
#include <string.h>

#include "comm/job/job.h"
#include "common/files/json_plain.h"
#include "common/files/python_json.h"
#include "data/format.h"
#include "data/record_tokens.h"
#include "io/text_reader.h"

typedef struct corpus_reader {
    const corpus *source;
    hp_tokenizer *tokenizer;
    token_sink *sink;
    void *user;
    piece_kind kind_of_texts;
    piece_kind kind;      /* of the record or text file at hand */
    file_path first_path; /* of the first file that had any; empty until then */
    token_list tokens;    /* not yet given to the sink */
    bool has_begun;       /* the sink has had a piece of the record or text file at hand */
    bool lacks_end;       /* the last text needs an end token, if another follows */
    bool has_warned;
    text_reader file;
    int64_t line; /* of the record at hand */
} corpus_reader;

static bool reject_line(hp_ctx *c, const corpus_reader *self, const char *complaint) {
    return CTX_FAIL(c, HP_ERROR_FILE, "%s, line %" PRId64 ", %s", self->file.file.path, self->line,
                    complaint);
}

static bool check_has_end_token(hp_ctx *c, const corpus_reader *self) {
    return self->tokenizer->info.end_token != NO_TOKEN ||
           reject_line(c, self,
                       "needs an end token, but the model's folder names none; set eos_token in "
                       "tokenizer_config.json");
}

static bool add_end_token(hp_ctx *c, corpus_reader *self) {
    int32_t end = (int32_t)self->tokenizer->info.end_token;
    return check_has_end_token(c, self) && token_list_add(c, &self->tokens, &end, 1);
}

static bool flush(hp_ctx *c, corpus_reader *self, size_t prompt_length) {
    corpus_piece next = {.kind = self->kind,
                         .tokens = &self->tokens,
                         .prompt_length = prompt_length,
                         .begins = !self->has_begun};
    bool is_taken = self->sink(c, self->user, &next);
    self->tokens.count = 0;
    self->has_begun = true;
    return is_taken;
}

/* Begins a record or a text file. */
static bool begin_document(hp_ctx *c, corpus_reader *self, bool has_prompt) {
    piece_kind kind = has_prompt ? PIECE_PROMPT : self->kind_of_texts;
    if (!*self->first_path.text)
        self->first_path = path_format("%s", self->file.file.path);
    else if (kind != self->kind)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s, line %" PRId64
                        ", %s, but the data began with %s, in %s; it cannot have both",
                        self->file.file.path, self->line, has_prompt ? "has a prompt" : "is text",
                        has_prompt ? "text" : "prompts", self->first_path.text);
    if (self->lacks_end && !(add_end_token(c, self) && flush(c, self, 0)))
        return false;
    self->kind = kind;
    self->has_begun = false;
    self->lacks_end = false;
    return true;
}

/* Reads the next chunk. It also checks the job: a worker should not go on for an hour with data for
 * a job that has failed. */
static bool read_more(hp_ctx *c, corpus_reader *self, const char *lacking) {
    self->line = self->file.line;
    if (self->file.length > TEXT_READER_LIMIT)
        return reject_line(c, self,
                           phrase_format("goes on for %s without %s",
                                         phrase_bytes(TEXT_READER_LIMIT).text, lacking)
                               .text);
    return (!c->comm->job || c->comm->job->has_left || job_check(c)) &&
           text_reader_fill(c, &self->file);
}

/* Adds the suffix to a text file's last tokens, and notes whether they lack an end token. A line
 * feed of the text's own does not count as one. */
static bool end_text(hp_ctx *c, corpus_reader *self) {
    const hp_tokenizer *tokenizer = self->tokenizer;
    token_list *tokens = &self->tokens;
    self->lacks_end = true;
    if (self->source->as_in_0_1)
        return token_list_extend(c, &self->tokens, &tokenizer->suffix);
    record_add_suffix(c, tokenizer, tokens);
    if (!tokenizer->info.takes_bytes && tokens->count > 0)
        self->lacks_end = tokens->items[tokens->count - 1] != tokenizer->info.end_token;
    return ctx_ok(c);
}

static bool read_text(hp_ctx *c, corpus_reader *self) {
    text_reader *file = &self->file;
    hp_tokenizer *tokenizer = self->tokenizer;
    if (!text_reader_has_more(file))
        return true;
    if (!begin_document(c, self, false) || !token_list_extend(c, &self->tokens, &tokenizer->prefix))
        return false;
    while (ctx_ok(c) && text_reader_has_more(file)) {
        size_t searched = file->length;
        if (!read_more(c, self, "the end of a word"))
            return false;
        bool is_last = !text_reader_has_more(file);
        size_t cut = is_last ? file->length
                             : tokenizer_find_cut(c, tokenizer, file->text, searched, file->length);
        if (cut == 0 && !is_last)
            continue;
        if (!(tokenizer->info.takes_bytes || text_reader_check_utf8(c, file, cut)) ||
            !tokenizer_encode(c, tokenizer, file->text, cut, &self->tokens))
            return false;
        if (!self->has_begun && !self->source->as_in_0_1)
            record_drop_doubled_prefix(tokenizer, &self->tokens);
        if (!is_last || end_text(c, self))
            flush(c, self, 0);
        text_reader_consume(file, cut);
    }
    return ctx_ok(c);
}

static bool read_record(hp_ctx *c, corpus_reader *self, json_t *value) {
    record found;
    failure complaint;
    if (!record_read(value, &found, &complaint))
        return reject_line(c, self, complaint.text);
    const char *unused = self->has_warned ? NULL : record_find_unused_prose(value);
    if (unused)
        ctx_warn(c, "%s, line %" PRId64 ", has \"%s\", which is not used", self->file.file.path,
                 self->line, unused);
    self->has_warned |= unused != NULL;
    if (!found.prompt.bytes && found.text.length == 0)
        return true;
    size_t prompt_length;
    return begin_document(c, self, found.prompt.bytes != NULL) && check_has_end_token(c, self) &&
           record_encode(c, self->tokenizer, &found, &self->tokens, &prompt_length) &&
           flush(c, self, prompt_length);
}

static bool encode_field(hp_ctx *c, corpus_reader *self, const json_t *string) {
    return json_is_string(string) ? tokenizer_encode(c, self->tokenizer, json_string_value(string),
                                                     json_string_length(string), &self->tokens)
                                  : reject_line(c, self, "is not a record that release 0.1.0 read");
}

/* Migration. Release 0.1.0 tokenized a prompt and its completion apart, added the begin and end
 * tokens even if the record had them, and looked at no other key. */
static bool read_record_as_0_1(hp_ctx *c, corpus_reader *self, json_t *value) {
    const json_t *prompt = json_object_get(value, "prompt");
    const json_t *completion = json_object_get(value, "completion");
    const json_t *text = json_object_get(value, "text");
    bool has_prompt = prompt && completion;
    if (!has_prompt && json_is_string(text) && json_string_length(text) == 0)
        return true;
    if (!begin_document(c, self, has_prompt) ||
        !token_list_extend(c, &self->tokens, &self->tokenizer->prefix) ||
        !encode_field(c, self, has_prompt ? prompt : text))
        return false;
    if (!has_prompt)
        return end_text(c, self) && flush(c, self, 0);
    size_t prompt_length = self->tokens.count;
    return encode_field(c, self, completion) && add_end_token(c, self) &&
           flush(c, self, prompt_length);
}

static bool reject_json(hp_ctx *c, const corpus_reader *self, const json_error_t *problem) {
    bool is_layout = strstr(problem->text, "end of file") != NULL;
    failure complaint;
    failure_format(&complaint, "is not one valid JSON record: %s%s", problem->text,
                   is_layout ? "; each needs one line of its own, as jq -c . writes them" : "");
    return reject_line(c, self, complaint.text);
}

static bool read_line(hp_ctx *c, corpus_reader *self, const char *text, size_t length) {
    size_t skipped = utf8_mark_length(text, length);
    while (skipped < length && text[skipped] && strchr(" \t\r", text[skipped]))
        skipped++;
    if (skipped == length)
        return true;
    if (text[skipped] == '[')
        return reject_line(c, self,
                           "begins an array, but JSON Lines has one object on each line; jq -c "
                           "'.[]' converts it");
    char *strict = memory_allocate(c, 2 * length + 1);
    if (!strict)
        return false;
    json_error_t problem;
    json_t *value = json_plain_loadb(
        strict, python_json_nullify(strict, text + skipped, length - skipped),
        JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES,
        &problem);
    memory_free(c, strict);
    if (value)
        (self->source->as_in_0_1 ? read_record_as_0_1 : read_record)(c, self, value);
    else
        reject_json(c, self, &problem);
    json_decref(value);
    return ctx_ok(c);
}

static bool read_records(hp_ctx *c, corpus_reader *self) {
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

/* Gives each file's format, so that one that cannot be read is refused before any is tokenized. */
static data_format *find_formats(hp_ctx *c, const corpus *source) {
    data_format *formats = memory_array(c, source->count, sizeof *formats);
    for (size_t i = 0; i < source->count && ctx_ok(c); i++) {
        const char *path = source->files[i].path;
        formats[i] = source->as_in_0_1 ? data_format_of_name(path) : data_format_detect(c, path);
    }
    return formats;
}

bool corpus_tokenize(hp_ctx *c, const corpus *source, hp_tokenizer *tokenizer, token_sink *sink,
                     void *user) {
    corpus_reader self = {.source = source,
                          .tokenizer = tokenizer,
                          .sink = sink,
                          .user = user,
                          .kind_of_texts = source->packs_texts ? PIECE_OF_STREAM : PIECE_TEXT};
    data_format *formats = find_formats(c, source);
    for (size_t i = 0; i < source->count && ctx_ok(c); i++)
        if (formats[i] != FORMAT_JSON_LINES)
            self.kind_of_texts = PIECE_OF_STREAM;
    for (size_t i = 0; i < source->count && ctx_ok(c); i++) {
        self.line = 1;
        if (text_reader_open(c, &self.file, source->files[i].path))
            (formats[i] == FORMAT_JSON_LINES ? read_records : read_text)(c, &self);
        text_reader_close(c, &self.file);
    }
    memory_free(c, formats);
    memory_free(c, self.tokens.items);
    return ctx_ok(c);
}
