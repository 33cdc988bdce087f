/* Quotes for a shell, for Markdown and for YAML. */
#include "hptrain/results/quoting.h"

#include <jansson.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/text/text.h"

#define HIDDEN "REDACTED"

enum { SHORTEST_TOKEN = 8, COMMAND_WIDTH = 88, SHORTEST_FENCE = 3 };

/* ---- Secrets. Each function frees its text, and returns another for free(). ---- */

static char *hide_range(char *text, size_t start, size_t end) {
    char *shown = must_format("%.*s" HIDDEN "%s", (int)start, text, text + end);
    free(text);
    return shown;
}

/* Hides the first group of every match. */
static char *hide_matches(char *text, const char *pattern) {
    regex_t compiled;
    must(regcomp(&compiled, pattern, REG_EXTENDED) == 0 ? text : NULL);
    regmatch_t found[2];
    for (size_t at = 0; regexec(&compiled, text + at, COUNT_OF(found), found, 0) == 0;
         at += (size_t)found[1].rm_so + strlen(HIDDEN))
        text = hide_range(text, at + (size_t)found[1].rm_so, at + (size_t)found[1].rm_eo);
    regfree(&compiled);
    return text;
}

static char *hide_secrets(char *text) {
    const char *token = getenv("HF_TOKEN");
    size_t length = token ? strlen(token) : 0;
    size_t at = 0;
    for (const char *found; length >= SHORTEST_TOKEN && (found = strstr(text + at, token));
         at += strlen(HIDDEN)) {
        at = (size_t)(found - text);
        text = hide_range(text, at, at + length);
    }
    return hide_matches(hide_matches(text, "(hf_[A-Za-z0-9]{30,})"), "://([^/ ]+)@");
}

/* ---- A shell ---- */

/* The quotes of bash, zsh and POSIX 2024, in which a backslash escapes. */
static void write_escaped(FILE *out, const char *word, const char *printable) {
    fputs("$'", out);
    for (size_t i = 0; word[i]; i++) {
        if (word[i] == '\n')
            fputs("\\n", out);
        else if (word[i] != printable[i])
            fprintf(out, "\\%03o", (unsigned char)word[i]);
        else
            fprintf(out, "%s%c", strchr("\\'", word[i]) ? "\\" : "", word[i]);
    }
    fputc('\'', out);
}

static void write_single_quoted(FILE *out, const char *word) {
    fputc('\'', out);
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\\''", out);
        else
            fputc(*word, out);
    fputc('\'', out);
}

static void quote_for_shell(FILE *out, const char *word) {
    static const char PLAIN[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./-";
    char *shown = hide_secrets(must(strdup(word)));
    char *printable = must(strdup(shown));
    text_make_printable(printable, strlen(printable), "");
    if (strcmp(shown, printable) != 0)
        write_escaped(out, shown, printable);
    else if (!*shown || shown[strspn(shown, PLAIN)])
        write_single_quoted(out, shown);
    else
        fputs(shown, out);
    free(printable);
    free(shown);
}

/* ---- Markdown ---- */

/* Code is delimited by more backticks in a row than it has itself. */
static void write_backticks(FILE *out, const char *code, size_t least) {
    size_t count = least;
    for (size_t run; (code = strchr(code, '`')); code += run) {
        run = strspn(code, "`");
        count = run >= count ? run + 1 : count;
    }
    while (count-- > 0)
        fputc('`', out);
}

/* A word that has a backtick is in quotes, so none touches the delimiters. */
void quote_as_code(FILE *out, const char *word) {
    char *code;
    size_t length;
    FILE *stream = must(open_memstream(&code, &length));
    quote_for_shell(stream, word);
    must(fclose(stream) == 0 ? code : NULL);
    write_backticks(out, code, 1);
    fputs(code, out);
    write_backticks(out, code, 1);
    free(code);
}

void quote_command(FILE *out, const char *program, char *const *arguments) {
    char *code;
    size_t length;
    FILE *stream = must(open_memstream(&code, &length));
    fputs(program, stream);
    for (long line_start = 0; *arguments; arguments++) {
        size_t width = strlen(arguments[0]) + (arguments[1] ? strlen(arguments[1]) : 0);
        bool is_flag = strncmp(*arguments, "--", 2) == 0;
        if (is_flag && (size_t)(ftell(stream) - line_start) + width > COMMAND_WIDTH) {
            fputs(" \\\n ", stream);
            line_start = ftell(stream);
        }
        fputc(' ', stream);
        quote_for_shell(stream, *arguments);
    }
    must(fclose(stream) == 0 ? code : NULL);
    write_backticks(out, code, SHORTEST_FENCE);
    fprintf(out, "sh\n%s\n", code);
    write_backticks(out, code, SHORTEST_FENCE);
    fputc('\n', out);
    free(code);
}

/* ---- YAML, of whose strings JSON's are a subset ---- */

void quote_yaml_entry(FILE *out, const char *key, const char *value) {
    if (!text_is_name(value))
        return;
    json_t *text = must(json_string(value));
    fprintf(out, "%s: ", key);
    json_dumpf(text, out, JSON_ENCODE_ANY);
    fputc('\n', out);
    json_decref(text);
}
