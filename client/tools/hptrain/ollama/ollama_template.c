/* Finds the texts that a chat template puts between messages by rendering conversations of markers,
 * checks them on other conversations, and writes them into a fixed Go template. */
#include "hptrain/ollama/ollama_template.h"

#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"

#define SYSTEM "System0marker"
#define USER(n) "User" #n "marker"
#define ANSWER(n) "Answer" #n "marker"
#define MESSAGE(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define TURN(n) MESSAGE("user", USER(n)) "," MESSAGE("assistant", ANSWER(n)) ","

/* The fixed texts, named by the messages on their two sides. */
typedef enum separator {
    START_TO_SYSTEM,
    SYSTEM_TO_USER,
    START_TO_USER, /* with the template's own system message, if it has one */
    USER_TO_ANSWER,
    ANSWER_TO_USER,
    USER_TO_END, /* the generation prompt */
    SEPARATORS
} separator;

/* The prompt for some messages, or NULL if the template refuses them. */
static const char *render(hp_ctx *c, const hptrain_run *run, const char *messages) {
    hp_chat_template_render_options how = {sizeof how, .adds_generation_prompt = true};
    const char *text = hp_chat_template_render(c, run->chat_template, messages, &how);
    if (hp_check(c) == HP_OK)
        return text;
    hp_error_clear(c);
    return NULL;
}

/* Takes the text before `marker` off the start of `rest`, for free(). If there is no marker, both
 * become NULL. */
static char *cut_before(const char **rest, const char *marker) {
    const char *start = *rest;
    const char *found = start ? strstr(start, marker) : NULL;
    *rest = found ? found + strlen(marker) : NULL;
    return found ? must(strndup(start, (size_t)(found - start))) : NULL;
}

/* Whether the template gives `expected`, which it frees. */
static bool renders_as(hp_ctx *c, const hptrain_run *run, const char *messages, char *expected) {
    const char *text = render(c, run, messages);
    bool is_same = text && strcmp(text, expected) == 0;
    free(expected);
    return is_same;
}

static bool find_turns(hp_ctx *c, const hptrain_run *run, char *texts[SEPARATORS]) {
    const char *rest = render(c, run, "[" TURN(1) MESSAGE("user", USER(2)) "]");
    texts[START_TO_USER] = cut_before(&rest, USER(1));
    texts[USER_TO_ANSWER] = cut_before(&rest, ANSWER(1));
    texts[ANSWER_TO_USER] = cut_before(&rest, USER(2));
    texts[USER_TO_END] = rest ? must(strdup(rest)) : NULL;
    return rest &&
           renders_as(c, run, "[" MESSAGE("user", USER(1)) "]",
                      must_format("%s" USER(1) "%s", texts[START_TO_USER], texts[USER_TO_END])) &&
           renders_as(c, run, "[" TURN(1) TURN(2) MESSAGE("user", USER(3)) "]",
                      must_format(
                          "%s" USER(1) "%s" ANSWER(1) "%s" USER(2) "%s" ANSWER(2) "%s" USER(3) "%s",
                          texts[START_TO_USER], texts[USER_TO_ANSWER], texts[ANSWER_TO_USER],
                          texts[USER_TO_ANSWER], texts[ANSWER_TO_USER], texts[USER_TO_END]));
}

/* Where the template has no system message, Ollama's goes at the start of the first user's. */
static bool find_system(hp_ctx *c, const hptrain_run *run, char *texts[SEPARATORS]) {
    const char *rest =
        render(c, run, "[" MESSAGE("system", SYSTEM) "," MESSAGE("user", USER(1)) "]");
    if (!rest || !strstr(rest, SYSTEM)) {
        texts[START_TO_SYSTEM] = must(strdup(texts[START_TO_USER]));
        texts[SYSTEM_TO_USER] = must(strdup("\n\n"));
        return true;
    }
    texts[START_TO_SYSTEM] = cut_before(&rest, SYSTEM);
    texts[SYSTEM_TO_USER] = cut_before(&rest, USER(1));
    return rest &&
           renders_as(
               c, run, "[" MESSAGE("system", SYSTEM) "," TURN(1) MESSAGE("user", USER(2)) "]",
               must_format("%s" SYSTEM "%s" USER(1) "%s" ANSWER(1) "%s" USER(2) "%s",
                           texts[START_TO_SYSTEM], texts[SYSTEM_TO_USER], texts[USER_TO_ANSWER],
                           texts[ANSWER_TO_USER], texts[USER_TO_END]));
}

/* Writes `code`, and then an action that prints `text`. The text is a Go string of printable ASCII
 * without quotes, so it can end neither the action nor the Modelfile's value. */
static void write_after(FILE *out, const char *code, const char *text) {
    fprintf(out, "%s{{ \"", code);
    for (const char *at = text; *at; at++) {
        if (*at == '\n')
            fputs("\\n", out);
        else if (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
            fputc(*at, out);
        else
            fprintf(out, "\\x%02x", (uint8_t)*at);
    }
    fputs("\" }}", out);
}

static const char *skip_start(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : text;
}

/* If the last message is the assistant's, Ollama has the model continue it. */
static void write_template(FILE *out, char *const texts[SEPARATORS], const char *begin_text) {
    write_after(out, "TEMPLATE \"\"\"{{ if .System }}",
                skip_start(texts[START_TO_SYSTEM], begin_text));
    write_after(out, "{{ .System }}", texts[SYSTEM_TO_USER]);
    write_after(out, "\n{{- else }}", skip_start(texts[START_TO_USER], begin_text));
    write_after(out,
                "{{ end }}\n"
                "{{- $last := \"\" }}\n"
                "{{- range .Messages }}{{ if ne .Role \"system\" }}\n"
                "{{- if eq .Role \"assistant\" }}",
                texts[USER_TO_ANSWER]);
    write_after(out, "\n{{- else if $last }}", texts[ANSWER_TO_USER]);
    write_after(out,
                "{{ end }}\n"
                "{{- .Content }}{{ $last = .Role }}\n"
                "{{- end }}{{ end }}\n"
                "{{- if ne $last \"assistant\" }}",
                texts[USER_TO_END]);
    fputs("{{ end }}\"\"\"\n", out);
}

bool ollama_template_write(hp_ctx *c, const hptrain_run *run, const char *begin_text, FILE *out) {
    char *texts[SEPARATORS] = {0};
    hp_scope_begin(c);
    bool is_found = find_turns(c, run, texts) && find_system(c, run, texts);
    hp_scope_end(c);
    if (is_found)
        write_template(out, texts, begin_text);
    for (size_t i = 0; i < SEPARATORS; i++)
        free(texts[i]);
    return is_found;
}
