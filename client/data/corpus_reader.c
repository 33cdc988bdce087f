/* Tokenizes text files and files of records, with little of either in memory. */
#include "data/corpus_reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "comm/job/job.h"
#include "common/files/json_plain.h"
#include "data/files/reader.h"
#include "data/records/conversation_tokens.h"
#include "data/records/record_keys.h"
#include "data/records/record_shape.h"
#include "data/records/record_tokens.h"
#include "io/text_reader.h"
#include "template/chat.h"
#include "tokenizer/cuts.h"

enum { RECORDS_BETWEEN_CHECKS = 256 };

typedef struct corpus_reader {
    const corpus *source;
    const corpus_encoding *encoding;
    hp_tokenizer *tokenizer;
    record_columns columns;
    conversation_encoder conversations;
    token_sink *sink;
    void *user;
    corpus_totals *totals;
    piece_kind kind_of_texts;
    piece_kind kind;      /* of the record or text file at hand */
    file_path first_path; /* of the first file that had any; empty until then */
    token_list tokens;    /* not yet given to the sink */
    bool has_begun;       /* the sink has had a piece of the record or text file at hand */
    bool lacks_end;       /* the last text needs an end token, if another follows */
    bool has_warned_of_key;
    bool has_warned_of_template;
    const char *path;     /* of the file at hand, which one of the next two reads */
    text_reader file;     /* a text file */
    data_reader *records; /* or NULL */
} corpus_reader;

corpus_encoding corpus_encoding_of(const hp_dataset_options *options) {
    return (corpus_encoding){.tokenizer = options->tokenizer,
                             .chat_template = options->chat_template,
                             .no_template_reason = options->no_template_reason,
                             .columns = options->columns,
                             .may_lack_columns = options->takes_held_out};
}

/* As in "chats.csv, line 7". */
static failure place(const corpus_reader *self) {
    if (self->records)
        return data_reader_place(self->records);
    failure line;
    failure_format(&line, "%s, line %" PRId64, self->path, self->file.line);
    return line;
}

static bool reject(hp_ctx *c, const corpus_reader *self, const char *complaint) {
    return CTX_FAIL(c, HP_ERROR_FILE, "%s, %s", place(self).text, complaint);
}

/* A worker should not go on for an hour with data for a job that has failed. */
static bool check_job(hp_ctx *c) {
    return !c->comm->job || c->comm->job->has_left || job_check(c);
}

static bool check_has_end_token(hp_ctx *c, const corpus_reader *self) {
    return self->tokenizer->info.end_token != NO_TOKEN ||
           reject(c, self,
                  "needs an end token, but the model's folder names none; set eos_token in "
                  "tokenizer_config.json");
}

static bool add_end_token(hp_ctx *c, corpus_reader *self) {
    int32_t end = (int32_t)self->tokenizer->info.end_token;
    return check_has_end_token(c, self) && token_list_add(c, &self->tokens, &end, 1);
}

/* Gives the sink the tokens at hand. Of `next`, the caller says only which of them train. */
static bool flush(hp_ctx *c, corpus_reader *self, corpus_piece next) {
    next.kind = self->kind;
    next.tokens = &self->tokens;
    next.begins = !self->has_begun;
    bool is_taken = self->sink(c, self->user, &next);
    self->tokens.count = 0;
    self->has_begun = true;
    return is_taken;
}

static bool is_text(piece_kind kind) {
    return kind == PIECE_OF_STREAM || kind == PIECE_TEXT;
}

/* Begins a record or a text file. */
static bool begin_document(hp_ctx *c, corpus_reader *self, piece_kind kind) {
    static const char *const ONE[] = {"is text", "is text", "has a prompt", "is a conversation"};
    static const char *const MANY[] = {"text", "text", "prompts", "conversations"};
    if (!*self->first_path.text)
        self->first_path = path_format("%s", self->path);
    else if (is_text(kind) != is_text(self->kind))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s, %s, but the data began with %s, in %s; it cannot have both",
                        place(self).text, ONE[kind], MANY[self->kind], self->first_path.text);
    if (self->lacks_end && !(add_end_token(c, self) && flush(c, self, (corpus_piece){0})))
        return false;
    self->kind = kind;
    self->has_begun = false;
    self->lacks_end = false;
    return true;
}

/* ---- Text files ---- */

static bool read_more(hp_ctx *c, corpus_reader *self) {
    if (self->file.length > TEXT_READER_LIMIT)
        return reject(c, self,
                      phrase_format("goes on for %s without the end of a word",
                                    phrase_bytes(TEXT_READER_LIMIT).text)
                          .text);
    return check_job(c) && text_reader_fill(c, &self->file);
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
    if (!begin_document(c, self, self->kind_of_texts) ||
        !token_list_extend(c, &self->tokens, &tokenizer->prefix))
        return false;
    while (ctx_ok(c) && text_reader_has_more(file)) {
        size_t searched = file->length;
        if (!read_more(c, self))
            return false;
        bool is_last = !text_reader_has_more(file);
        size_t cut = is_last ? file->length
                             : tokenizer_find_cut(c, tokenizer, file->text, searched, file->length);
        if (cut == 0 && !is_last)
            continue;
        text_piece chunk = {.bytes = file->text,
                            .length = cut,
                            .origin = self->has_begun ? ORIGIN_CONTINUED : ORIGIN_TEXT};
        if (!(tokenizer->info.takes_bytes || text_reader_check_utf8(c, file, cut)) ||
            !tokenizer_encode_piece(c, tokenizer, chunk, &self->tokens))
            return false;
        if (!self->has_begun && !self->source->as_in_0_1)
            record_drop_doubled_prefix(tokenizer, &self->tokens);
        if (!is_last || end_text(c, self))
            flush(c, self, (corpus_piece){0});
        text_reader_consume(file, cut);
    }
    return ctx_ok(c);
}

static void read_text_file(hp_ctx *c, corpus_reader *self) {
    if (self->source->as_in_0_1 ? text_reader_open(c, &self->file, self->path)
                                : text_reader_open_decompressed(c, &self->file, self->path))
        read_text(c, self);
    text_reader_close(c, &self->file);
}

/* ---- Files of records ---- */

static bool add_to_undated_hash(hp_ctx *c, corpus_reader *self, const json_t *value) {
    char *text = json_plain_dumps(value, JSON_COMPACT);
    if (!text)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for %s", place(self).text);
    uint64_t *hash = &self->totals->undated_hash;
    *hash = XXH3_64bits_withSeed(text, strlen(text), *hash);
    free(text);
    return true;
}

static bool read_conversation(hp_ctx *c, corpus_reader *self, const record *found) {
    conversation_encoder *encoder = &self->conversations;
    const char *reason = self->encoding->no_template_reason;
    failure complaint;
    if (!encoder->chat_template)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s, is a conversation, but %s", place(self).text,
                        reason ? reason : "the options have no chat_template");
    if (!begin_document(c, self, PIECE_CONVERSATION))
        return false;
    if (!conversation_encode(c, encoder, found, &self->tokens, &complaint))
        return ctx_ok(c) && reject(c, self, complaint.text);
    if (encoder->loses_call && !self->encoding->is_only_shown)
        return reject(c, self, encoder->doubt.text);
    if (*encoder->doubt.text && !self->has_warned_of_template)
        ctx_warn(c, "%s, %s", place(self).text, encoder->doubt.text);
    self->has_warned_of_template |= *encoder->doubt.text != '\0';
    return flush(c, self,
                 (corpus_piece){.spans = encoder->spans.items, .span_count = encoder->spans.count});
}

static bool read_record(hp_ctx *c, corpus_reader *self, json_t *value) {
    const hp_chat_template *chat = self->encoding->chat_template;
    record found;
    failure complaint;
    if (!record_read(value, &self->columns, chat != NULL, &found, &complaint))
        return reject(c, self, complaint.text);
    const char *unused = self->has_warned_of_key ? NULL : record_find_unused_prose(&found);
    if (unused)
        ctx_warn(c, "%s, has \"%s\", which is not used", place(self).text, unused);
    self->has_warned_of_key |= unused != NULL;
    if (chat && chat_template_info(chat)->prints_date && !add_to_undated_hash(c, self, value))
        return false;
    if (record_is_conversation(&found))
        return read_conversation(c, self, &found);
    if (found.shape == SHAPE_TEXT && record_value_is_blank(found.fields.values[FIELD_TEXT])) {
        self->totals->empty_texts++;
        return true;
    }
    corpus_piece next = {0};
    return begin_document(c, self,
                          found.shape == SHAPE_PAIR ? PIECE_PROMPT : self->kind_of_texts) &&
           check_has_end_token(c, self) &&
           record_encode(c, self->tokenizer, &found, &self->tokens, &next.prompt_length) &&
           flush(c, self, next);
}

static bool encode_field(hp_ctx *c, corpus_reader *self, const json_t *string) {
    return json_is_string(string) ? tokenizer_encode(c, self->tokenizer, json_string_value(string),
                                                     json_string_length(string), &self->tokens)
                                  : reject(c, self, "is not a record that release 0.1.0 read");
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
    if (!begin_document(c, self, has_prompt ? PIECE_PROMPT : self->kind_of_texts) ||
        !token_list_extend(c, &self->tokens, &self->tokenizer->prefix) ||
        !encode_field(c, self, has_prompt ? prompt : text))
        return false;
    if (!has_prompt)
        return end_text(c, self) && flush(c, self, (corpus_piece){0});
    size_t prompt_length = self->tokens.count;
    return encode_field(c, self, completion) && add_end_token(c, self) &&
           flush(c, self, (corpus_piece){.prompt_length = prompt_length});
}

/* A column of Parquet has one type, so each of its structs has every key that any of them has. */
static void drop_inner_nulls(json_t *row) {
    const char *key;
    json_t *cell;
    json_object_foreach (row, key, cell)
        message_drop_nulls(cell);
}

static void read_record_file(hp_ctx *c, corpus_reader *self, data_format format) {
    self->records = data_reader_open(c, self->path, format,
                                     self->encoding->columns ? self->columns.listed : NULL);
    for (int64_t count = 0; ctx_ok(c) && (count % RECORDS_BETWEEN_CHECKS != 0 || check_job(c));
         count++) {
        json_t *value = data_reader_next(c, self->records);
        if (!value)
            break;
        if (format == FORMAT_PARQUET)
            drop_inner_nulls(value);
        (self->source->as_in_0_1 ? read_record_as_0_1 : read_record)(c, self, value);
        json_decref(value);
    }
    data_reader_close(c, self->records);
    self->records = NULL;
}

/* ---- The corpus ---- */

/* Gives each file's format, so that one that cannot be read is refused before any is tokenized. */
static data_format *find_formats(hp_ctx *c, const corpus *source, const char *const *columns) {
    data_format *formats = memory_array(c, source->count, sizeof *formats);
    for (size_t i = 0; i < source->count && ctx_ok(c); i++) {
        const char *path = source->files[i].path;
        formats[i] =
            source->as_in_0_1 ? data_format_as_in_0_1(path) : data_format_detect(c, path, columns);
    }
    return formats;
}

/* A record may lack a part such as its system prompt, so only the end shows a misspelt name. */
static void check_columns(hp_ctx *c, const corpus_reader *self) {
    const char *missing = record_columns_find_missing(&self->columns);
    if (missing && self->encoding->may_lack_columns)
        ctx_warn(c, "no record up to the end of %s has \"%s\"", self->path, missing);
    else if (missing)
        ctx_set_error(c, HP_ERROR_FILE,
                      "--columns names \"%s\", but no record up to the end of %s has it", missing,
                      self->path);
}

static void read_files(hp_ctx *c, corpus_reader *self) {
    const corpus *source = self->source;
    data_format *formats = find_formats(c, source, self->columns.listed);
    for (size_t i = 0; i < source->count && ctx_ok(c); i++)
        if (formats[i] == FORMAT_TEXT)
            self->kind_of_texts = PIECE_OF_STREAM;
    for (size_t i = 0; i < source->count && ctx_ok(c); i++) {
        self->path = source->files[i].path;
        if (formats[i] == FORMAT_TEXT)
            read_text_file(c, self);
        else
            read_record_file(c, self, formats[i]);
    }
    memory_free(c, formats);
}

bool corpus_tokenize(hp_ctx *c, const corpus *source, const corpus_encoding *encoding,
                     token_sink *sink, void *user, corpus_totals *totals) {
    corpus_reader self = {.source = source,
                          .encoding = encoding,
                          .tokenizer = encoding->tokenizer,
                          .conversations = {.tokenizer = encoding->tokenizer,
                                            .chat_template = encoding->chat_template},
                          .sink = sink,
                          .user = user,
                          .totals = totals,
                          .kind_of_texts = source->packs_texts ? PIECE_OF_STREAM : PIECE_TEXT};
    if (record_columns_parse(c, &self.columns, encoding->columns))
        read_files(c, &self);
    if (ctx_ok(c))
        check_columns(c, &self);
    record_columns_destroy(c, &self.columns);
    memory_free(c, self.conversations.spans.items);
    memory_free(c, self.tokens.items);
    return ctx_ok(c);
}
