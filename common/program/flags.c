/* Drives getopt_long from a table of flags. */
#include "common/program/flags.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/failure.h"
#include "common/program/log.h"
#include "common/text/text.h"

enum { HELP_COLUMN = 23 };

/* What getopt_long returns for a long option; a table's flag is CODE_FIRST_FLAG plus its index. */
enum { CODE_HELP = 'h', CODE_VERSION = 256, CODE_FIRST_FLAG };

void flags_reject(const char *format, ...) {
    failure why;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why.text, sizeof why.text, format, arguments);
    va_end(arguments);
    log_line(LOG_LEVEL_ERROR, "%s (see --help)", why.text);
    exit(EXIT_USAGE);
}

static void print_help(const command_line *line) {
    printf("Usage: %s %s\n\n%s\n\nOptions:\n", program_invocation_short_name, line->usage,
           line->about);
    for (size_t i = 0; i < line->flag_count; i++) {
        const flag *entry = &line->flags[i];
        phrase letter = entry->letter ? phrase_format("-%c, ", entry->letter) : (phrase){""};
        phrase form = phrase_format("%s--%s %s", letter.text, entry->name,
                                    entry->value_name ? entry->value_name : "");
        printf("  %-*s  %s\n", HELP_COLUMN, form.text, entry->help);
    }
    printf("  %-*s  %s\n", HELP_COLUMN, "-h, --help", "print this help");
    printf("  %-*s  %s\n", HELP_COLUMN, "--version", "print the version");
}

static bool store_numeric(const flag *entry, const char *spelling, const char *value,
                          failure *why) {
    bool parsed = entry->integer ? text_to_integer(value, entry->integer)
                                 : text_to_number(value, entry->number);
    double amount = entry->integer ? (double)*entry->integer : *entry->number;
    return (parsed && amount >= entry->minimum && amount <= entry->maximum) ||
           FAIL(why, "%s takes a %s from %.16g to %.16g, not \"%s\"", spelling,
                entry->integer ? "whole number" : "number", entry->minimum, entry->maximum, value);
}

static bool store_bytes(const flag *entry, const char *spelling, const char *value, failure *why) {
    if (!text_to_bytes(value, entry->bytes) || *entry->bytes == 0)
        return FAIL(why, "%s takes a size such as 512M or 1.5G, not \"%s\"", spelling, value);
    double amount = (double)*entry->bytes;
    return entry->maximum == 0 || (amount >= entry->minimum && amount <= entry->maximum) ||
           FAIL(why, "%s takes a size from %s to %s, not \"%s\"", spelling,
                phrase_bytes(entry->minimum).text, phrase_bytes(entry->maximum).text, value);
}

bool flags_store(const flag *entry, const char *spelling, char *value, failure *why) {
    if (entry->given)
        list_append(entry->given, value);
    if (entry->on)
        *entry->on = true;
    else if (entry->text)
        *entry->text = value;
    else if (entry->texts)
        list_append(entry->texts, value);
    else
        return (entry->bytes ? store_bytes : store_numeric)(entry, spelling, value, why);
    return true;
}

/* Whether `value` is what the flag's destination holds, as 1e-3 is 0.001 and 1K is 1024. */
static bool holds(const flag *entry, const char *value) {
    int64_t whole;
    double number;
    if (entry->integer)
        return text_to_integer(value, &whole) && whole == *entry->integer;
    if (entry->bytes)
        return text_to_bytes(value, &whole) && whole == *entry->bytes;
    if (entry->number)
        return text_to_number(value, &number) && number == *entry->number;
    return strcmp(value, *entry->text) == 0;
}

/* `earlier` points to the value that the flag was last given, or to NULL. */
static void store(const flag *entry, char *value, const char **earlier) {
    phrase spelling =
        entry->letter ? phrase_format("-%c", entry->letter) : phrase_format("--%s", entry->name);
    if (*earlier && value && !entry->texts && !holds(entry, value))
        flags_reject("%s is given twice, as \"%s\" and as \"%s\"; give it once", spelling.text,
                     *earlier, value);
    *earlier = value;
    failure why;
    if (!flags_store(entry, spelling.text, value, &why))
        flags_reject("%s", why.text);
}

static const flag *find_flag(const command_line *line, int code) {
    for (size_t i = 0; i < line->flag_count; i++)
        if (code == CODE_FIRST_FLAG + (int)i || (code != 0 && code == line->flags[i].letter))
            return &line->flags[i];
    return NULL;
}

/* getopt_long accepts abbreviations, which a flag added later would break. */
static void reject_abbreviation(const flag *entry, char **argv) {
    const char *word = optarg == argv[optind - 1] ? argv[optind - 2] : argv[optind - 1];
    if (strcspn(word + 2, "=") != strlen(entry->name))
        flags_reject("unknown flag %s; did you mean --%s?", word, entry->name);
}

/* `values` has what each of the line's flags has been given so far. */
static void handle_option(const command_line *line, int code, char **argv, const char **values) {
    const flag *entry = find_flag(line, code);
    if (entry) {
        if (code >= CODE_FIRST_FLAG)
            reject_abbreviation(entry, argv);
        store(entry, entry->on ? NULL : optarg, &values[entry - line->flags]);
    } else if (code == CODE_HELP) {
        print_help(line);
        exit(EXIT_SUCCESS);
    } else if (code == CODE_VERSION) {
        printf("%s %s\n", program_invocation_short_name, HP_VERSION);
        exit(EXIT_SUCCESS);
    } else if (code == ':') {
        flags_reject("%s needs a value", argv[optind - 1]);
    } else if (optopt >= CODE_VERSION) {
        flags_reject("%s takes no value", argv[optind - 1]);
    } else if (optopt != 0) {
        flags_reject("unknown flag -%c", optopt);
    } else {
        flags_reject("unknown flag %s", argv[optind - 1]);
    }
}

int flags_parse(const command_line *line, int argc, char **argv) {
    struct option options[FLAGS_MOST + 3] = {
        {.name = "help", .has_arg = no_argument, .val = CODE_HELP},
        {.name = "version", .has_arg = no_argument, .val = CODE_VERSION}};
    phrase letters = phrase_format("%s:h", line->takes_command ? "+" : "");
    for (size_t i = 0; i < line->flag_count && i < FLAGS_MOST; i++) {
        const flag *entry = &line->flags[i];
        options[i + 2] = (struct option){.name = entry->name,
                                         .has_arg = entry->on ? no_argument : required_argument,

                                         .val = CODE_FIRST_FLAG + (int)i};
        if (entry->letter)
            text_append(letters.text, sizeof letters.text, "%c%s", entry->letter,
                        entry->on ? "" : ":");
    }
    const char *values[FLAGS_MOST] = {0};
    optind = 0; /* starts afresh, for a subcommand */
    for (int code; (code = getopt_long(argc, argv, letters.text, options, NULL)) != -1;)
        handle_option(line, code, argv, values);
    return optind;
}
