/* Composes a model card: what the model was made from, by which command, and with which losses. */
#include "hptrain/results/model_card.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/standard_input.h"
#include "common/text/encoding.h"
#include "hptrain/results/quoting.h"
#include "hptrain/setup/base_dtype.h"
#include "hptrain/setup/batches.h"

enum { MOST_ROWS = 20 };

/* With an adapter as --model, that is the model which the adapter names. */
static const hub_model *base_of(const hptrain_run *run) {
    return run->settings.adapter ? &run->base_origin : &run->origin;
}

/* ---- The front matter ---- */

/* The value of a key in a card's front matter, if that is one plain or simply quoted line. */
static phrase find_entry(const char *card, const char *key) {
    card += utf8_mark_length(card, strlen(card));
    const char *end = strncmp(card, "---", strlen("---")) == 0 ? strstr(card, "\n---") : NULL;
    phrase start = phrase_format("\n%s:", key);
    const char *value = strstr(card, start.text);
    if (!end || !value || value > end)
        return (phrase){""};
    value += strlen(start.text);
    value += strspn(value, " \t");
    bool is_quoted = *value == '"' || *value == '\'';
    value += is_quoted;
    size_t length = strcspn(value, is_quoted ? "\"'\r\n" : " \t\r\n");
    bool is_plain = is_quoted || !strchr("[{|>&*!#", *value);
    return phrase_format("%.*s", is_plain && length < PHRASE_SIZE ? (int)length : 0, value);
}

/* The hub refuses a base_model that is not one of its names. The base's licence binds what is made
 * from its weights, so the card that replaces the base's keeps it. */
static void write_front_matter(FILE *out, const hptrain_run *run, const card_facts *facts) {
    static const char *const INHERITED[] = {"license", "license_name", "license_link"};
    fputs("---\nlibrary_name: transformers\npipeline_tag: text-generation\n", out);
    if (run->info.has_weights) {
        quote_yaml_entry(out, "base_model", base_of(run)->name);
        for (size_t i = 0; i < COUNT_OF(INHERITED); i++)
            quote_yaml_entry(out, INHERITED[i], find_entry(facts->base_card, INHERITED[i]).text);
    }
    fprintf(out, "tags:\n- hptrain\n%s---\n\n", run->settings.lora_rank > 0 ? "- lora\n" : "");
}

/* ---- What the model is ---- */

static void write_model_name(FILE *out, const hub_model *origin, const char *folder) {
    quote_as_code(out, *origin->name ? origin->name : folder);
    if (!*origin->commit)
        return;
    fputs(" at revision ", out);
    quote_as_code(out, origin->commit);
}

static void write_summary(FILE *out, const hptrain_run *run, const card_facts *facts) {
    const hptrain_settings *s = &run->settings;
    const hp_history *h = facts->history;
    fprintf(out, "# A %s model\n\n", run->info.has_weights ? "fine-tuned" : "newly trained");
    fputs(run->info.has_weights ? "hptrain " HP_VERSION " fine-tuned it from "
                                : "hptrain " HP_VERSION
                                  " trained it from random weights, with the architecture of ",
          out);
    write_model_name(out, base_of(run), s->model);
    if (s->adapter) {
        fputs(" and the adapter ", out);
        write_model_name(out, &run->origin, s->adapter);
    }
    fputs(".\n", out);
    if (s->lora_rank > 0)
        fprintf(out,
                "A LoRA adapter of rank %" PRId64 " is merged in, and is also in `adapter/`.\n",
                s->lora_rank);
    if (h->steps_done < s->steps)
        fprintf(out,
                "The run stopped early, after step %" PRId64 " of %" PRId64
                ", as the validation loss had ceased to improve.\n",
                h->steps_done, s->steps);
    bool is_best = s->keeps_best && h->best_step >= 0;
    fprintf(out, "\nThe weights are those after step %" PRId64 "%s. ",
            is_best ? h->best_step : h->steps_done,
            is_best ? ", which had the lowest validation loss" : "");
    fprintf(out, "Their `weights_hash` is `%016" PRIx64 "`.\n", facts->weights_hash);
}

/* ---- The data and the command ---- */

static void write_paths(FILE *out, const list *paths) {
    for (size_t i = 0; i < paths->count; i++) {
        fputs(i > 0 ? ", " : "", out);
        if (strcmp(paths->items[i], STANDARD_INPUT_PATH) == 0)
            fputs("standard input", out);
        else
            quote_as_code(out, paths->items[i]);
    }
}

static void write_data(FILE *out, const hptrain_run *run) {
    const hptrain_settings *s = &run->settings;
    fputs("\n## Data\n\n- Read from ", out);
    write_paths(out, &s->data_paths);
    fprintf(out, ": %" PRId64 " tokens, with the hash `%016" PRIx64 "`\n", run->corpus.tokens,
            run->corpus.hash);
    fprintf(out, "- Training samples: %" PRId64 "\n", hp_dataset_size(run->data));
    if (!run->validation) {
        fputs("- Validation samples: none\n", out);
        return;
    }
    fprintf(out, "- Validation samples: %" PRId64 ", ", hp_dataset_size(run->validation));
    fputs(s->validation_paths.count > 0 ? "from " : "held out", out);
    write_paths(out, &s->validation_paths);
    fputc('\n', out);
}

/* The command as it was given, and what a repeat would need that only the checkpoint has told. */
static void write_command(FILE *out, const hptrain_run *run) {
    list words = {0};
    for (char *const *word = run->arguments; *word; word++)
        list_append(&words, *word);
    if (run->inherited_last_batch) {
        list_append(&words, "--last-batch");
        list_append(&words, (void *)run->inherited_last_batch);
    }
    list_append(&words, NULL);
    quote_command(out, "hptrain", (char *const *)words.items);
    free((void *)words.items);
}

static void write_training(FILE *out, const hptrain_run *run, const hp_history *h) {
    const hptrain_settings *s = &run->settings;
    phrase epochs = batches_describe_epochs(run, h->steps_done);
    fputs("\n## Training\n\n", out);
    write_command(out, run);
    fprintf(out, "\n- Steps: %" PRId64 ", with a global batch of %" PRId64 " (%s)\n", h->steps_done,
            s->global_batch, epochs.text);
    fprintf(out, "- Learning rate: %g, %s, with a warm-up of %" PRId64 "\n", s->learning_rate,
            s->is_cosine ? "cosine" : "constant", s->warmup);
    fprintf(out, "- Seed: %" PRId64 "\n", s->seed);
}

/* ---- The losses ---- */

static void write_step_loss(FILE *out, const hp_history_point *point) {
    if (point->count == 1)
        fprintf(out, "%.4f in step %" PRId64, point->loss, point->step);
    else
        fprintf(out, "%.4f over the %" PRId64 " steps up to %" PRId64, point->loss, point->count,
                point->step);
}

/* The mean training loss of the points from *next up to a step, or "" if there are none. */
static phrase take_mean(const hp_history *h, int64_t *next, int64_t step) {
    double sum = 0;
    double count = 0;
    for (; *next < h->step_count && h->steps[*next].step <= step; ++*next) {
        sum += h->steps[*next].loss * (double)h->steps[*next].count;
        count += (double)h->steps[*next].count;
    }
    return count > 0 ? phrase_format("%.4f", sum / count) : (phrase){""};
}

/* Of many validations it shows some at even distances, the last and the best. */
static void write_validations(FILE *out, const hp_history *h) {
    fputs("\n| After step | Mean training loss since the row above | Validation loss |\n"
          "|---:|---:|---:|\n",
          out);
    int64_t stride = divide_up(h->validation_count, MOST_ROWS);
    int64_t next = 0;
    for (int64_t i = 0; i < h->validation_count; i++) {
        const hp_history_point *row = &h->validations[i];
        if (i % stride == 0 || i == h->validation_count - 1 || row->step == h->best_step)
            fprintf(out, "| %" PRId64 " | %s | %.4f |\n", row->step,
                    take_mean(h, &next, row->step).text, row->loss);
    }
    if (h->validations[0].count > 1)
        fprintf(out, "\nEach validation loss is the mean of up to %" PRId64 " in a row.\n",
                h->validations[0].count);
}

static void write_losses(FILE *out, const hptrain_run *run, const card_facts *facts) {
    const hp_history *h = facts->history;
    fputs("\n## Losses\n\n", out);
    if (run->rounds_base)
        fprintf(
            out,
            "These are the losses of the adapter on the base rounded to %s, as it trained, "
            "which `hptrain eval --model adapter --base-dtype %s` runs too. The model in this "
            "folder has the adapter merged into the original weights, so its losses differ.\n\n",
            base_dtype_describe(run), base_dtype_describe(run));
    if (facts->chart_name)
        fprintf(out, "![The loss by step](%s)\n\n", facts->chart_name);
    if (h->step_count > 0) {
        fputs("- Training loss: ", out);
        write_step_loss(out, &h->steps[0]);
        fputs(", and ", out);
        write_step_loss(out, &h->steps[h->step_count - 1]);
        fputc('\n', out);
    }
    if (h->best_step >= 0)
        fprintf(out, "- Lowest validation loss: %.4f after step %" PRId64 " (perplexity %.5g)\n",
                h->best_loss, h->best_step, exp(h->best_loss));
    if (h->validation_count > 0)
        write_validations(out, h);
}

void model_card_write(FILE *out, const hptrain_run *run, const card_facts *facts) {
    write_front_matter(out, run, facts);
    write_summary(out, run, facts);
    write_data(out, run);
    write_training(out, run, facts->history);
    write_losses(out, run, facts);
    fputc('\n', out);
}
