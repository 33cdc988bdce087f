/* Hands inih's entries to the table of flags. */
#include "daemon/config/config_file.h"

#include <ini.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/program/must.h"
#include "common/text/text.h"
#include "daemon/config/lines.h"

typedef struct parser {
    line_reader lines;
    const flag *flags;
    size_t flag_count;
    int *set_on_line; /* for each flag, or 0 */
    list *texts;
    bool awaits_entry; /* inih has been given a line, and has not made one of it */
} parser;

/* inih itself would split a long line, join an indented one to the last, and pass over a section.
 */
static char *give_line(char *buffer, int size, void *user) {
    parser *self = user;
    if (self->awaits_entry)
        lines_fail(&self->lines,
                   "write NAME = VALUE; there are no sections, and # begins a comment");
    char *line = lines_next(&self->lines);
    if (!line)
        return NULL;
    if (strlen(line) >= (size_t)size) {
        lines_fail(&self->lines, "it is longer than %d bytes", size - 1);
        return NULL;
    }
    self->awaits_entry = *line != ';';
    text_copy(buffer, (size_t)size, line);
    return buffer;
}

static bool store_switch(parser *self, const flag *entry, const char *value) {
    *entry->on = strcasecmp(value, "true") == 0;
    return *entry->on || strcasecmp(value, "false") == 0 ||
           lines_fail(&self->lines, "%s is true or false, not \"%s\"", entry->name, value);
}

static bool store(parser *self, const flag *entry, const char *value) {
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

static int take_entry(void *user, const char *section, const char *name, const char *value) {
    (void)section;
    parser *self = user;
    self->awaits_entry = false;
    for (size_t i = 0; i < self->flag_count; i++)
        if (strcasecmp(self->flags[i].name, name) == 0)
            return store(self, &self->flags[i], value ? value : "");
    return lines_fail(&self->lines, "there is no setting \"%s\"; hpd --help lists them", name);
}

bool config_file_read(const char *path, const flag *flags, size_t flag_count, list *texts,
                      failure *why) {
    parser self = {.flags = flags,
                   .flag_count = flag_count,
                   .set_on_line = must_allocate(flag_count, sizeof(int)),
                   .texts = texts};
    if (lines_open(&self.lines, path, why))
        ini_parse_stream(give_line, &self, take_entry, &self);
    free(self.set_on_line);
    return lines_close(&self.lines);
}
