/* Command lines, parsed and explained from one table. */
#pragma once

#include <stdbool.h>

#include "common/failure.h"
#include "common/program/list.h"

enum { EXIT_USAGE = 2, FLAGS_MOST = 96 };

/* A flag of the command line. Exactly one of the destinations is set. What it holds beforehand is
 * the default. */
typedef struct flag {
    const char *name;
    const char *value_name; /* NULL for a switch */
    const char *help;
    char letter;

    bool *on;
    const char **text;
    list *texts; /* for a flag that may repeat */
    int64_t *integer;
    double *number;
    int64_t *bytes; /* a size above 0, with or without a unit */

    double minimum; /* of an integer or number; and of a size, unless the maximum is 0 */
    double maximum;

    list *given; /* NULL, or gets each value as it was written; for a switch, NULL */
} flag;

/* A row of a table of flags. The last arguments name its destination, and any limits. */
#define FLAG(flag_name, flag_value_name, flag_help, ...) \
    { .name = (flag_name), .value_name = (flag_value_name), .help = (flag_help), __VA_ARGS__ }

typedef struct command_line {
    const char *usage; /* what follows the program's name */
    const char *about;
    const flag *flags;
    size_t flag_count;
    bool takes_command; /* the first operand ends the flags */
} command_line;

/* Fills the destinations, and returns the index in argv of the first operand. Exits after --help
 * and --version, and with EXIT_USAGE after a mistake, such as two values for a flag that takes one.
 */
int flags_parse(const command_line *line, int argc, char **argv);

/* Fills one flag's destination. `spelling` is its name as the user wrote it. */
bool flags_store(const flag *entry, const char *spelling, char *value, failure *why);

/* Reports wrong usage and exits. */
_Noreturn void flags_reject(const char *format, ...) PRINTF_LIKE(1, 2);
