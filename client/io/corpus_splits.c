/* Finds a folder's splits by the words that Hugging Face's `datasets` looks for in its names. */
#include <string.h>
#include <strings.h>

#include "io/corpus.h"
#include "io/data_format.h"

/* In the order in which they win, if a name has several. */
typedef enum split { SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST, SPLIT_NONE, SPLITS } split;

static const struct {
    const char *word;
    split which;
} KEYWORDS[] = {
    {"train", SPLIT_TRAIN},      {"training", SPLIT_TRAIN}, {"validation", SPLIT_VALIDATION},
    {"valid", SPLIT_VALIDATION}, {"val", SPLIT_VALIDATION}, {"dev", SPLIT_VALIDATION},
    {"test", SPLIT_TEST},        {"testing", SPLIT_TEST},   {"eval", SPLIT_TEST},
    {"evaluation", SPLIT_TEST},
};

/* What describes a data set, or is left in its folder by other programs. */
static const char *const SIDE_FILES[] = {"README",
                                         "README.md",
                                         "README.txt",
                                         "README.rst",
                                         "LICENSE",
                                         "LICENSE.md",
                                         "LICENSE.txt",
                                         "LICENCE",
                                         "LICENCE.md",
                                         "LICENCE.txt",
                                         "COPYING",
                                         "CITATION.cff",
                                         "config.json",
                                         "dataset_info.json",
                                         "dataset_infos.json",
                                         "dataset_dict.json",
                                         "state.json",
                                         "Thumbs.db",
                                         "desktop.ini"};

/* How many of a folder's files are of each kind. */
typedef struct census {
    size_t of_split[SPLITS]; /* data files */
    size_t others;           /* such as source code */
    bool has_sure_split;
} census;

static bool is_side_file(const char *name) {
    const char *slash = strrchr(name, '/');
    for (size_t i = 0; i < COUNT_OF(SIDE_FILES); i++)
        if (strcasecmp(slash ? slash + 1 : name, SIDE_FILES[i]) == 0)
            return true;
    return false;
}

static split split_of_word(const char *word, size_t length) {
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (strlen(KEYWORDS[i].word) == length && strncasecmp(word, KEYWORDS[i].word, length) == 0)
            return KEYWORDS[i].which;
    return SPLIT_NONE;
}

/* The outermost folder or file name that has a keyword decides. */
static split split_of(const char *name) {
    split found = SPLIT_NONE;
    while (*name && (*name != '/' || found == SPLIT_NONE)) {
        size_t length = strcspn(name, "/-._ 0123456789");
        split next = split_of_word(name, length);
        found = next < found ? next : found;
        name += length > 0 ? length : 1;
    }
    return found;
}

static bool is_data(const char *name) {
    return data_format_of_name(name) != FORMAT_UNKNOWN;
}

/* test.jsonl and val.txt are splits, but night-train.txt and the-test.txt may be stories. */
static bool is_surely_split(const char *name) {
    if (data_format_of_name(name) != FORMAT_TEXT)
        return split_of(name) != SPLIT_NONE;
    split whole = split_of_word(name, strcspn(name, "."));
    return whole == SPLIT_VALIDATION || whole == SPLIT_TEST;
}

static census take_census(const corpus_file *files, size_t count) {
    census found = {0};
    for (size_t i = 0; i < count; i++) {
        const char *name = files[i].name;
        if (is_side_file(name) || files[i].bytes == 0)
            continue;
        if (is_data(name)) {
            found.of_split[split_of(name)]++;
            found.has_sure_split |= is_surely_split(name);
        } else {
            found.others++;
        }
    }
    return found;
}

void corpus_assign_roles(corpus_file *files, size_t count) {
    census all = take_census(files, count);
    size_t training = all.of_split[SPLIT_TRAIN];
    size_t held_out = all.of_split[SPLIT_VALIDATION] + all.of_split[SPLIT_TEST];
    size_t unnamed = all.of_split[SPLIT_NONE];
    bool has_pair = training > 0 && held_out > 0;
    bool has_splits = (all.has_sure_split && training + unnamed > 0) ||
                      (has_pair && training + held_out > unnamed);
    bool is_data_set = has_splits || (all.others == 0 && training + held_out + unnamed > 0);
    const file_role roles[SPLITS] = {
        [SPLIT_TRAIN] = FILE_TRAINS,
        [SPLIT_VALIDATION] = FILE_HELD_OUT,
        [SPLIT_TEST] = all.of_split[SPLIT_VALIDATION] > 0 ? FILE_UNUSED : FILE_HELD_OUT,
        [SPLIT_NONE] = has_pair ? FILE_UNUSED : FILE_TRAINS};
    for (size_t i = 0; i < count; i++) {
        const char *name = files[i].name;
        bool is_script = !is_data(name) && training > 0;
        if ((is_data_set && is_side_file(name)) ||
            (has_splits && (is_script || files[i].bytes == 0)))
            files[i].role = FILE_UNUSED;
        else
            files[i].role = has_splits && is_data(name) ? roles[split_of(name)] : FILE_TRAINS;
    }
}
