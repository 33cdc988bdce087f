/* Prints a data set's tokens as they are read, one on each line or as JSON Lines. */
#include "hptrain/tokenize.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/array.h"
#include "common/program/must.h"
#include "hptrain/setup/data.h"
#include "hptrain/setup/model.h"

static hp_status check_output(hp_ctx *c) {
    return ferror(stdout) ? run_flush_output(c) : HP_OK;
}

static hp_status print_tokens(hp_ctx *c, void *payload, const hp_dataset_piece *piece) {
    (void)payload;
    for (int64_t i = 0; i < piece->count; i++)
        printf("%" PRId32 "\n", piece->tokens[i]);
    return check_output(c);
}

/* A line of --json whose ids are being printed. A text file is one line however large it is, so the
 * line is streamed, and not built with jansson. */
typedef struct json_line {
    bool is_open;
    int64_t count;
    hp_dataset_span *spans; /* of all its pieces */
    size_t span_count;
    size_t capacity;
} json_line;

static void end_line(json_line *line) {
    if (!line->is_open)
        return;
    fputs("], \"trained\": [", stdout);
    size_t next = 0;
    for (int64_t i = 0; i < line->count; i++) {
        while (next < line->span_count && line->spans[next].end <= i)
            next++;
        printf("%s%d", i > 0 ? ", " : "", next < line->span_count && line->spans[next].start <= i);
    }
    puts("]}");
    free(line->spans);
    *line = (json_line){0};
}

static void add_spans(json_line *line, const hp_dataset_piece *piece) {
    for (int64_t i = 0; i < piece->span_count; i++) {
        line->spans = must(
            array_reserve(line->spans, &line->capacity, line->span_count + 1, sizeof *line->spans));
        line->spans[line->span_count++] = (hp_dataset_span){
            .start = line->count + piece->spans[i].start, .end = line->count + piece->spans[i].end};
    }
}

static hp_status print_json(hp_ctx *c, void *payload, const hp_dataset_piece *piece) {
    json_line *line = payload;
    if (piece->begins) {
        end_line(line);
        fputs("{\"ids\": [", stdout);
        line->is_open = true;
    }
    add_spans(line, piece);
    for (int64_t i = 0; i < piece->count; i++)
        printf("%s%" PRId32, line->count++ > 0 ? ", " : "", piece->tokens[i]);
    return check_output(c);
}

hp_status tokenize_command(hp_ctx *c, hptrain_run *self) {
    json_line line = {0};
    model_create_tokenizer(c, self);
    if (hp_job_leads(c))
        data_visit(c, self, self->settings.as_json ? print_json : print_tokens, &line);
    end_line(&line);
    return run_flush_output(c);
}
