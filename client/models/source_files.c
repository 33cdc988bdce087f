/* Walks a model's folder. It follows links, as the hub's cache consists of them. */
#include "models/source_files.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "models/adapter.h"

/* The names of weight files, for fnmatch with the extensions of ksh. Too much else ends in .bin for
 * that alone to tell. */
static const char *const WEIGHTS[] = {
    "*.@(safetensors|pt|pth|ckpt|gguf|ggml|h5|keras|msgpack|npz|ot|tflite|mlmodel|mlpackage|pte)",
    "*@(model|weight|ggml|consolidated|optimizer)*.bin",
    "*.onnx?([._]data*)",
    "*.ckpt[.-]*",
    "*.@(safetensors|bin|h5|msgpack|pt|pth).index?(.*).json",
    "*.part"};

static bool is_weights(const char *name) {
    for (size_t i = 0; i < COUNT_OF(WEIGHTS); i++)
        if (fnmatch(WEIGHTS[i], name, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* A run's flags, card and chart describe its own model, and would be wrong for another. */
static bool is_result_of_run(const FTSENT *entry) {
    static const char RESULTS[] = "@(hptrain.conf|?(hptrain-)@(README.md|loss.svg))";
    file_path path = path_format("%s", entry->fts_path);
    return fnmatch(RESULTS, entry->fts_name, FNM_EXTMATCH) == 0 &&
           path_exists(path_in(dirname(path.text), "hptrain.conf").text);
}

static bool is_left_behind(const FTSENT *entry) {
    static const char OF_A_RUN[] =
        "@(checkpoints|adapter|" ADAPTER_SETTINGS_NAME "|?(*.)Modelfile)";
    const char *name = entry->fts_name;
    static const char ANYWHERE[] = "@(.git|.cache|__pycache__|events.out.tfevents.*)";
    return is_weights(name) || is_result_of_run(entry) ||
           fnmatch(ANYWHERE, name, FNM_EXTMATCH) == 0 ||
           (entry->fts_level == 1 && fnmatch(OF_A_RUN, name, FNM_EXTMATCH) == 0);
}

static bool lies_above(const char *folder, const char *source) {
    file_path outer;
    file_path inner;
    if (!realpath(folder, outer.text) || !realpath(source, inner.text))
        return false;
    file_path start = path_in(outer.text, "");
    return strncmp(inner.text, start.text, strlen(start.text)) == 0;
}

/* Whether a subfolder is the export itself, another run, or a link that leads up and out. */
static bool is_foreign(const FTSENT *folder, const char *source, const char *destination) {
    return path_is_same(folder->fts_path, destination) ||
           path_is_folder(path_in(folder->fts_path, "checkpoints").text) ||
           lies_above(folder->fts_path, source);
}

/* `source` ends in a slash, which every path of the walk therefore begins with. */
static void walk(hp_ctx *c, FTS *tree, const char *source, const char *destination,
                 source_file_visitor *visit, void *user) {
    for (FTSENT *entry; ctx_ok(c) && (entry = fts_read(tree));) {
        int kind = entry->fts_info;
        bool is_below = entry->fts_level > 0;
        if (is_below &&
            (is_left_behind(entry) || (kind == FTS_D && is_foreign(entry, source, destination))))
            fts_set(tree, entry, FTS_SKIP);
        else if (kind == FTS_F)
            visit(c, user, entry->fts_path + strlen(source));
        else if (kind == FTS_DNR || kind == FTS_ERR || (kind == FTS_NS && !is_below))
            ctx_set_error(c, HP_ERROR_FILE, "cannot list the folder %s: %s", entry->fts_path,
                          strerror(entry->fts_errno));
        else if (kind != FTS_D && kind != FTS_DP && kind != FTS_DC)
            ctx_warn(c, "%s is no file or folder, nor a link to one, so it is not copied",
                     entry->fts_path);
    }
}

bool source_files_visit(hp_ctx *c, const char *source, const char *destination,
                        source_file_visitor *visit, void *user) {
    file_path root = path_in(source, "");
    FTS *tree = fts_open((char *[]){root.text, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot list the folder %s: %s", source, strerror(errno));
    walk(c, tree, root.text, destination, visit, user);
    fts_close(tree);
    return ctx_ok(c);
}
