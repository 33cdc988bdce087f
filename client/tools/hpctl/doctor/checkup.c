/* Prints the findings of `hpctl doctor`, and keeps the worst. */
#include "hpctl/doctor/checkup.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/failure.h"
#include "common/text/text.h"

void checkup_note(checkup *self, const char *topic, health found, const char *format, ...) {
    static const char *const MARKS[] = {"ok", "warning", "PROBLEM"};
    failure finding;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.text, sizeof finding.text, format, arguments);
    va_end(arguments);
    text_make_printable(finding.text, strlen(finding.text), "");
    printf("%-8s %-14s %s\n", MARKS[found], topic, finding.text);
    fflush(stdout);
    if (found > self->worst)
        self->worst = found;
}
