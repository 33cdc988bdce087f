/* Passes a data set's tokens to a caller's function, without storing them. */
#include "data/corpus_reader.h"
#include "hp/data.h"
#include "runtime/sized.h"

typedef struct piece_visit {
    hp_dataset_visitor visit;
    void *payload;
    bool has_tokens; /* the visitor has had some */
} piece_visit;

static bool pass_piece(hp_ctx *c, void *user, const corpus_piece *next) {
    piece_visit *self = user;
    int64_t count = (int64_t)next->tokens->count;
    bool begins_sample = next->kind != PIECE_OF_STREAM || !self->has_tokens;
    hp_dataset_span rest = {.start = max_i64((int64_t)next->prompt_length, begins_sample),
                            .end = count};
    hp_dataset_piece given = {.size = sizeof given,
                              .tokens = next->tokens->items,
                              .count = count,
                              .begins = next->begins,
                              .spans = &rest,
                              .span_count = rest.start < rest.end};
    if (next->kind == PIECE_CONVERSATION) {
        given.spans = next->spans;
        given.span_count = (int64_t)next->span_count;
    }
    given.untrained = given.span_count > 0 ? given.spans[0].start : count;
    self->has_tokens |= count > 0;
    return ctx_note_callback(c, self->visit(c, self->payload, &given), "the visitor");
}

hp_status hp_dataset_visit(hp_ctx *c, const char *path, const hp_dataset_options *given,
                           hp_dataset_visitor visit, void *payload) {
    if (!visit)
        return hp_fail(c, HP_ERROR_ARGUMENT, "the visitor is NULL");
    hp_dataset_options options;
    hp_dataset_info info = {0};
    corpus files = {0};
    if (SIZED_READ(c, &options, given, "hp_dataset_options") &&
        ctx_require(c, options.tokenizer, "the tokenizer") &&
        corpus_list(c, &files, path, &options, false, &info) &&
        SIZED_WRITE(c, options.info, &info, "hp_dataset_info")) {
        corpus_encoding encoding = corpus_encoding_of(&options);
        encoding.is_only_shown = true;
        corpus_tokenize(c, &files, &encoding, pass_piece,
                        &(piece_visit){.visit = visit, .payload = payload}, &(corpus_totals){0});
    }
    corpus_destroy(c, &files);
    return hp_check(c);
}

typedef struct token_visit {
    hp_token_visitor visit;
    void *payload;
} token_visit;

static hp_status pass_tokens(hp_ctx *c, void *payload, const hp_dataset_piece *next) {
    const token_visit *self = payload;
    return self->visit(c, self->payload, next->tokens, next->count);
}

hp_status hp_dataset_tokenize(hp_ctx *c, const char *path, hp_tokenizer *tokenizer,
                              hp_token_visitor visit, void *payload) {
    hp_dataset_options options = {.size = sizeof options, .tokenizer = tokenizer};
    return hp_dataset_visit(c, path, &options, visit ? pass_tokens : NULL,
                            &(token_visit){.visit = visit, .payload = payload});
}
