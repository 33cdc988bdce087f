/* Parses a file such as hpd.conf, and stores each entry through the table of flags. */
#include "common/program/config_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/program/lines.h"
#include "common/program/must.h"

/* In quotes, a backslash and one of the letters stand for the character at the same index. */
static const char ESCAPE_LETTERS[] = "\"\\nrt";
static const char ESCAPED_CHARACTERS[] = "\"\\\n\r\t";

typedef struct config_parser {
    line_reader lines;
    const config_form *form;
    int *set_on_line; /* for each flag, or 0 */
    list *texts;
} config_parser;

/* Replaces a value in double quotes with what it stands for. */
static bool unquote(config_parser *self, const flag *entry, char *value) {
    char *out = value;
    const char *at = value + 1;
    for (; *at && *at != '"'; at++) {
        const char *letter = at[0] == '\\' && at[1] ? strchr(ESCAPE_LETTERS, at[1]) : NULL;
        at += letter != NULL;
        *out++ = *(letter ? &ESCAPED_CHARACTERS[letter - ESCAPE_LETTERS] : at);
    }
    *out = '\0';
    return strcmp(at, "\"") == 0 ||
           lines_fail(&self->lines, "%s needs a closing quote at its end, and \\\" for any other",
                      entry->name);
}

static bool take_value(config_parser *self, const flag *entry, char *value) {
    bool takes_quotes = self->form->takes_any_text;
    if (takes_quotes && *value == '"')
        return unquote(self, entry, value);
    return (*value && *value != '"' && *value != '\'') ||
           lines_fail(&self->lines, "%s needs a value, without quotes%s", entry->name,
                      takes_quotes ? " or in double ones" : "");
}

static bool store_switch(config_parser *self, const flag *entry, const char *value) {
    *entry->on = false;
    if (strcasecmp(value, "true") == 0)
        return flags_store(entry, entry->name, NULL, self->lines.why);
    return strcasecmp(value, "false") == 0 ||
           lines_fail(&self->lines, "%s is true or false, not \"%s\"", entry->name, value);
}

/* A copy of a value. No shell has seen it, so a path's ~/ would name a folder called ~. */
static char *keep_value(const config_parser *self, const flag *entry, const char *value) {
    const char *home = getenv("HOME");
    bool is_in_home = self->form->takes_path && self->form->takes_path(entry) && home &&
                      strncmp(value, "~/", 2) == 0;
    return is_in_home ? must_format("%s%s", home, value + 1) : must_format("%s", value);
}

static bool store(config_parser *self, size_t index, char *value) {
    const flag *entry = &self->form->flags[index];
    int *earlier = &self->set_on_line[index];
    if (*earlier > 0 && !entry->texts)
        return lines_fail(&self->lines, "%s was set on line %d already", entry->name, *earlier);
    *earlier = self->lines.number;
    if (!take_value(self, entry, value))
        return false;
    if (self->form->is_overridden && self->form->is_overridden[index])
        return true;
    if (entry->on)
        return store_switch(self, entry, value);
    char *kept = keep_value(self, entry, value);
    list_append(self->texts, kept);
    failure cause;
    return flags_store(entry, entry->name, kept, &cause) ||
           lines_fail(&self->lines, "%s", cause.text);
}

/* A name may be written in any case, with its flag's dashes before it, and with _ for -. */
static bool is_name_of(const flag *entry, const char *written) {
    written += strncmp(written, "--", 2) == 0 ? 2 : 0;
    const char *name = entry->name;
    while (*name && *name == (*written == '_' ? '-' : tolower((unsigned char)*written))) {
        name++;
        written++;
    }
    return !*name && !*written;
}

static bool read_entry(config_parser *self, char *line) {
    size_t length = strcspn(line, "=:");
    if (!line[length])
        return lines_fail(&self->lines,
                          "write NAME = VALUE; there are no sections, and # begins a comment");
    char *value = line + length + 1;
    while (length > 0 && isblank(line[length - 1]))
        length--;
    line[length] = '\0';
    for (size_t i = 0; i < self->form->flag_count; i++)
        if (is_name_of(&self->form->flags[i], line))
            return store(self, i, value + strspn(value, " \t"));
    return lines_fail(&self->lines, "there is no setting \"%s\"; %s --help lists them", line,
                      self->form->program);
}

bool config_file_read(const char *path, const config_form *form, list *texts, failure *why) {
    config_parser self = {
        .form = form, .set_on_line = must_allocate(form->flag_count, sizeof(int)), .texts = texts};
    lines_open(&self.lines, path, "#;", why);
    self.lines.takes_any_text = form->takes_any_text;
    for (char *line; (line = lines_next(&self.lines));)
        read_entry(&self, line);
    free(self.set_on_line);
    return lines_close(&self.lines);
}

void config_file_write_entry(FILE *file, const char *name, const char *value) {
    if (*value && !strpbrk(value, " \t\r\n#;\"'")) {
        fprintf(file, "%s = %s\n", name, value);
        return;
    }
    fprintf(file, "%s = \"", name);
    for (; *value; value++) {
        const char *escaped = strchr(ESCAPED_CHARACTERS, *value);
        if (escaped)
            fputc('\\', file);
        fputc(escaped ? ESCAPE_LETTERS[escaped - ESCAPED_CHARACTERS] : *value, file);
    }
    fputs("\"\n", file);
}
