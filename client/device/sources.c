/* Reads the variants that a source declares, and expands its includes. The expansion is ours, as
 * OpenCL 1.2 has no portable way to include from memory, and the cache needs one text to hash. */
#include "device/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VARIANTS_MARK "VARIANTS:"
#define DIALECT_PATH "device/dialect.cl"

static const gpu_source *find_by_prefix(const char *path, size_t length) {
    for (const gpu_source *source = gpu_sources; source->path; source++)
        if (strlen(source->path) == length && memcmp(source->path, path, length) == 0)
            return source;
    return NULL;
}

const gpu_source *gpu_source_find(const char *path) {
    return find_by_prefix(path, strlen(path));
}

bool gpu_source_has_kernels(const gpu_source *source) {
    return strcmp(source->path, DIALECT_PATH) != 0 &&
           (strstr(source->text, "KERNEL(") || strstr(source->text, "KERNEL_BOUNDS("));
}

/* ---- Variants ---- */

/* Appends NAME=VALUE for a word such as "NAME=1|2|3". It takes the choice from the lowest digit of
 * *index, whose base is the number of values, and returns that number. */
static int append_macro(const char *word, size_t length, int *index, phrase *out) {
    int values = 1;
    for (size_t i = 0; i < length; i++)
        values += word[i] == '|';
    const char *equals = memchr(word, '=', length);
    const char *first = equals ? equals + 1 : word;
    const char *value = first;
    for (int skipped = 0; skipped < *index % values; skipped++)
        value += strcspn(value, "|") + 1;
    *index /= values;
    text_append(out->text, sizeof out->text, "%s%.*s%.*s", *out->text ? " " : "",
                (int)(first - word), word, (int)strcspn(value, "| *\n"), value);
    return values;
}

/* Writes a line's variant of that index, and returns how many the line has. */
static int read_variants_line(const char *line, int index, phrase *out) {
    int variants = 1;
    out->text[0] = '\0';
    for (;;) {
        line += strspn(line, " ");
        size_t length = strcspn(line, " *\n");
        if (length == 0)
            return variants;
        variants *= append_macro(line, length, &index, out);
        line += length;
    }
}

bool gpu_source_variant(const gpu_source *source, int index, phrase *out) {
    out->text[0] = '\0';
    const char *line = strstr(source->text, VARIANTS_MARK);
    if (!line)
        return index == 0;
    for (; line; line = strstr(line, VARIANTS_MARK)) {
        line += strlen(VARIANTS_MARK);
        int variants = read_variants_line(line, index, out);
        if (index < variants)
            return true;
        index -= variants;
    }
    return false;
}

static bool is_declared(const gpu_source *source, const char *variant) {
    phrase declared;
    for (int i = 0; gpu_source_variant(source, i, &declared); i++)
        if (strcmp(declared.text, variant) == 0)
            return true;
    return false;
}

static void write_macros(FILE *out, const char *variant) {
    fputs("#define HP_GPU 1\n", out);
    while (*variant) {
        fputs("#define ", out);
        for (; *variant && *variant != ' '; variant++)
            fputc(*variant == '=' ? ' ' : *variant, out);
        fputc('\n', out);
        variant += strspn(variant, " ");
    }
}

/* ---- Includes ---- */

/* A file that is being expanded, and the one that includes it. */
typedef struct inclusion {
    const gpu_source *source;
    const struct inclusion *outer;
} inclusion;

static void write_file(FILE *out, const inclusion *file);

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* An include may lie under an #if, so it is the compiler that has to skip a second one, or to fail
 * for a file that we lack. */
static void write_include(FILE *out, const char *path, const inclusion *outer) {
    size_t length = strcspn(path, "\"\n");
    const gpu_source *included = find_by_prefix(path, length);
    if (!included) {
        fprintf(out, "#error \"%.*s is not embedded in the library\"\n", (int)length, path);
        return;
    }
    for (const inclusion *open = outer; open; open = open->outer)
        if (open->source == included)
            return;
    /* A guard is named after the path alone, so that a text does not change with other files. */
    phrase guard = phrase_format("INCLUDED_%s", included->path);
    for (char *letter = guard.text; *letter; letter++)
        if (strchr("/.-", *letter))
            *letter = '_';
    fprintf(out, "#ifndef %s\n#define %s\n", guard.text, guard.text);
    write_file(out, &(inclusion){.source = included, .outer = outer});
    fputs("#endif\n", out);
}

/* #line keeps the compiler's messages pointing at the files as they are in the repository. */
static void write_file(FILE *out, const inclusion *file) {
    static const char INCLUDE[] = "#include \"";
    const char *path = file->source->path;
    fprintf(out, "#line 1 \"%s\"\n", path);
    const char *line = file->source->text;
    for (int number = 1; *line; number++) {
        size_t length = strcspn(line, "\n");
        if (starts_with(line, INCLUDE)) {
            write_include(out, line + strlen(INCLUDE), file);
            fprintf(out, "#line %d \"%s\"\n", number + 1, path);
        } else {
            bool is_for_host = starts_with(line, "#include <") || starts_with(line, "#pragma once");
            fprintf(out, "%.*s\n", is_for_host ? 0 : (int)length, line);
        }
        line += length + (line[length] == '\n');
    }
}

char *gpu_source_expand(const gpu_source *source, const char *variant, failure *why) {
    if (!is_declared(source, variant)) {
        failure_format(why, "%s does not declare the variant \"%s\"", source->path, variant);
        return NULL;
    }
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out) {
        write_macros(out, variant);
        write_include(out, DIALECT_PATH, NULL);
        write_file(out, &(inclusion){.source = source});
        bool has_failed = ferror(out);
        if (fclose(out) == 0 && !has_failed && text)
            return text;
    }
    free(text);
    failure_format(why, "there is no memory for the text of %s", source->path);
    return NULL;
}
