/* Parses hpd.conf, and stores each entry through the table of flags. */
#include "daemon/config/config_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/program/must.h"
#include "daemon/config/lines.h"

typedef struct config_parser {
    line_reader lines;
    const flag *flags;
    size_t flag_count;
    int *set_on_line; /* for each flag, or 0 */
    list *texts;
} config_parser;

static bool store_switch(config_parser *self, const flag *entry, const char *value) {
    *entry->on = strcasecmp(value, "true") == 0;
    return *entry->on || strcasecmp(value, "false") == 0 ||
           lines_fail(&self->lines, "%s is true or false, not \"%s\"", entry->name, value);
}

static bool store(config_parser *self, const flag *entry, const char *value) {
    int *earlier = &self->set_on_line[entry - self->flags];
    if (*earlier > 0 && !entry->texts)
        return lines_fail(&self->lines, "%s was set on line %d already", entry->name, *earlier);
    *earlier = self->lines.number;
    if (!*value || *value == '"' || *value == '\'')
        return lines_fail(&self->lines, "%s needs a value, without quotes", entry->name);
    if (entry->on)
        return store_switch(self, entry, value);
    char *kept = must_format("%s", value);
    list_append(self->texts, kept);
    failure cause;
    return flags_store(entry, entry->name, kept, &cause) ||
           lines_fail(&self->lines, "%s", cause.text);
}

static bool read_entry(config_parser *self, char *line) {
    size_t length = strcspn(line, "=:");
    if (!line[length])
        return lines_fail(&self->lines,
                          "write NAME = VALUE; there are no sections, and # begins a comment");
    const char *value = line + length + 1;
    while (length > 0 && isblank(line[length - 1]))
        length--;
    line[length] = '\0';
    for (size_t i = 0; i < self->flag_count; i++)
        if (strcasecmp(self->flags[i].name, line) == 0)
            return store(self, &self->flags[i], value + strspn(value, " \t"));
    return lines_fail(&self->lines, "there is no setting \"%s\"; hpd --help lists them", line);
}

bool config_file_read(const char *path, const flag *flags, size_t flag_count, list *texts,
                      failure *why) {
    config_parser self = {.flags = flags,
                          .flag_count = flag_count,
                          .set_on_line = must_allocate(flag_count, sizeof(int)),
                          .texts = texts};
    lines_open(&self.lines, path, "#;", why);
    for (char *line; (line = lines_next(&self.lines));)
        read_entry(&self, line);
    free(self.set_on_line);
    return lines_close(&self.lines);
}
