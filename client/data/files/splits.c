/* Finds a folder's splits by the words that Hugging Face's `datasets` looks for in its names. */
#include "data/files/splits.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "common/files/file.h"
#include "data/files/format.h"

#define SEPARATORS "/-._ 0123456789"

/* The splits, in the order in which they win if a name has several. */
typedef enum split_kind {
    SPLIT_TRAIN,
    SPLIT_VALIDATION,
    SPLIT_TEST,
    SPLIT_NONE,
    SPLITS
} split_kind;

static const struct {
    const char *word;
    split_kind which;
} KEYWORDS[] = {
    {"train", SPLIT_TRAIN},      {"training", SPLIT_TRAIN}, {"validation", SPLIT_VALIDATION},
    {"valid", SPLIT_VALIDATION}, {"val", SPLIT_VALIDATION}, {"dev", SPLIT_VALIDATION},
    {"test", SPLIT_TEST},        {"testing", SPLIT_TEST},   {"eval", SPLIT_TEST},
    {"evaluation", SPLIT_TEST},  {"heldout", SPLIT_TEST},   {"holdout", SPLIT_TEST},
};

/* Files that describe a data set, or that other programs leave in its folder. This pattern and the
 * next three are for fnmatch, with the extensions of ksh. */
static const char SIDE_FILES[] =
    "@(@(README|LICEN[CS]E|COPYING)?(.md|.txt|.rst)|README[._-]*.md|CITATION.cff|requirements.txt|"
    "@(config|state|dataset_info|dataset_infos|dataset_dict).json|Thumbs.db|desktop.ini|"
    "_metadata|_common_metadata)";

/* Backups and the like, which editors and browsers leave beside a file. */
static const char LEFTOVERS[] = "@(*~|#*#|*.bak|*.orig|*:Zone.Identifier)";

/* Scripts that build a data set. */
static const char SCRIPTS[] = "*.@(py|ipynb|sh)";

/* Files that can only hold records. */
static const char RECORD_FILES[] = "*.@(jsonl|ndjson|csv|tsv|parquet)?(.gz|.zst|.xz|.bz2)";

/* How many of a folder's files are of each kind. */
typedef struct file_counts {
    size_t shared;           /* the bytes at the start of each name that are ignored */
    size_t of_split[SPLITS]; /* data files */
    size_t others;           /* such as source code */
    bool has_sure_split;
    int64_t bytes;
    int64_t record_bytes; /* of RECORD_FILES */
} file_counts;

static const char *last_part(const char *name) {
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

static bool is_among(const char *name, const char *names) {
    return fnmatch(names, last_part(name), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A keyword may have "set" after it. */
static split_kind split_of_word(const char *word, size_t length) {
    size_t ending = strlen("set");
    if (length > ending && strncasecmp(word + length - ending, "set", ending) == 0)
        length -= ending;
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (strlen(KEYWORDS[i].word) == length && strncasecmp(word, KEYWORDS[i].word, length) == 0)
            return KEYWORDS[i].which;
    return SPLIT_NONE;
}

/* A word also ends before a capital, as in testData. */
static size_t word_length(const char *word) {
    size_t length = strcspn(word, SEPARATORS);
    for (size_t i = 1; i < length; i++)
        if (islower((unsigned char)word[i - 1]) && isupper((unsigned char)word[i]))
            return i;
    return length;
}

/* The outermost folder or file name that has a keyword decides. */
static split_kind split_of_path(const char *name) {
    split_kind found = SPLIT_NONE;
    while (*name && (*name != '/' || found == SPLIT_NONE)) {
        size_t length = word_length(name);
        split_kind next = split_of_word(name, length);
        found = next < found ? next : found;
        name += length > 0 ? length : 1;
    }
    return found;
}

/* A file of records whose whole name is a keyword, as in test.jsonl, is that split in any folder.
 */
static split_kind split_of(const char *name) {
    const char *own = last_part(name);
    split_kind whole = split_of_word(own, strcspn(own, "."));
    bool decides = whole != SPLIT_NONE && data_format_of_name(name) != FORMAT_TEXT;
    return decides ? whole : split_of_path(name);
}

static bool is_data(const char *name) {
    return data_format_of_name(name) != FORMAT_UNKNOWN;
}

/* test.jsonl and val.txt are splits, but night-train.txt and the-test.txt may be stories. */
static bool is_surely_split(const char *name) {
    if (data_format_of_name(name) != FORMAT_TEXT)
        return split_of(name) != SPLIT_NONE;
    split_kind whole = split_of_word(name, strcspn(name, "."));
    return whole == SPLIT_VALIDATION || whole == SPLIT_TEST;
}

static bool counts(const corpus_file *file) {
    return file->role != FILE_UNUSED && file->bytes > 0 && !is_among(file->name, SIDE_FILES) &&
           !is_among(file->name, LEFTOVERS);
}

/* The length of the words with which the names of all data files begin, if a keyword is among them.
 * That one tells no file from another, as in training_data/test.jsonl. */
static size_t find_shared_start(const corpus_file *files, size_t count) {
    const char *first = NULL;
    size_t length = 0;
    for (const corpus_file *file = files; file < files + count; file++) {
        if (!counts(file) || !is_data(file->name))
            continue;
        if (!first) {
            first = file->name;
            length = strlen(first);
        }
        while (strncmp(first, file->name, length) != 0)
            length--;
    }
    while (length > 0 && !strchr(SEPARATORS, first[length - 1]))
        length--;
    file_path start = path_format("%.*s", (int)length, first ? first : "");
    return split_of_path(start.text) == SPLIT_NONE ? 0 : length;
}

/* The first `shared` bytes of a data file's name have no say in its split. */
static file_counts count_files(const corpus_file *files, size_t count, size_t shared) {
    file_counts found = {.shared = shared};
    for (size_t i = 0; i < count; i++) {
        const char *name = files[i].name;
        if (!counts(&files[i]))
            continue;
        found.bytes += files[i].bytes;
        found.record_bytes += is_among(name, RECORD_FILES) ? files[i].bytes : 0;
        if (is_data(name)) {
            found.of_split[split_of(name + shared)]++;
            found.has_sure_split |= is_surely_split(name + shared);
        } else {
            found.others++;
        }
    }
    return found;
}

static size_t count_held_out(const file_counts *all) {
    return all->of_split[SPLIT_VALIDATION] + all->of_split[SPLIT_TEST];
}

static bool has_pair(const file_counts *all) {
    return all->of_split[SPLIT_TRAIN] > 0 && count_held_out(all) > 0;
}

static bool has_splits(const file_counts *all) {
    size_t training = all->of_split[SPLIT_TRAIN];
    size_t unnamed = all->of_split[SPLIT_NONE];
    return (all->has_sure_split && training + unnamed > 0) ||
           (has_pair(all) && training + count_held_out(all) > unnamed);
}

/* In a folder of source code or of notes, a README and a script are as much data as the rest. */
static file_role role_without_splits(const file_counts *all, const corpus_file *file) {
    bool has_records = 2 * all->record_bytes > all->bytes;
    bool is_unused = is_among(file->name, LEFTOVERS) ||
                     ((has_records || all->others == 0) &&
                      (is_among(file->name, SIDE_FILES) || is_among(file->name, SCRIPTS)));
    return is_unused && all->bytes > 0 ? FILE_UNUSED : FILE_TRAINS;
}

static file_role role_in_splits(const file_counts *all, const corpus_file *file) {
    if (!counts(file))
        return FILE_UNUSED;
    if (!is_data(file->name))
        return all->of_split[SPLIT_TRAIN] > 0 ? FILE_UNUSED : role_without_splits(all, file);
    const file_role roles[SPLITS] = {
        [SPLIT_TRAIN] = FILE_TRAINS,
        [SPLIT_VALIDATION] = FILE_HELD_OUT,
        [SPLIT_TEST] = all->of_split[SPLIT_VALIDATION] > 0 ? FILE_UNUSED : FILE_HELD_OUT,
        [SPLIT_NONE] = has_pair(all) ? FILE_UNUSED : FILE_TRAINS};
    return roles[split_of(file->name + all->shared)];
}

void splits_assign_roles(corpus_file *files, size_t count) {
    file_counts all = count_files(files, count, find_shared_start(files, count));
    if (count_held_out(&all) == 0 || !has_splits(&all))
        all = count_files(files, count, 0);
    for (size_t i = 0; i < count; i++)
        if (files[i].role != FILE_UNUSED)
            files[i].role =
                (has_splits(&all) ? role_in_splits : role_without_splits)(&all, &files[i]);
}
