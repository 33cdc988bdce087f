/* Gives every worker the data that one has on standard input, and keeps it for those that come
 * later and for a resume. */
#include "hptrain/setup/piped_data.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "common/program/standard_input.h"
#include "hptrain/invocation/flag_file.h"

/* The fact of the job from which a newcomer learns the folder of a run without --out. */
#define FOLDER_FACT "the run's folder"

static const int64_t COPIED_AT_ONCE = 4 * MIB;

/* It is not in --out itself, since that is the folder that people share as their model. */
file_path piped_data_kept_path(const char *out) {
    return path_in(run_checkpoints_path(out).text, "stdin");
}

/* Gives each name of standard input the form that can be opened, and counts them. */
static int resolve_paths(const hptrain_settings *s) {
    const list *const lists[] = {&s->data_paths, &s->validation_paths};
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t k = 0; k < lists[i]->count; k++) {
            if (standard_input_is_named(lists[i]->items[k])) {
                lists[i]->items[k] = STANDARD_INPUT_PATH;
                count++;
            }
        }
    }
    return count;
}

static bool check(hp_ctx *c, bool has_succeeded, const failure *why) {
    return (has_succeeded ? hp_check(c) : hp_fail(c, HP_ERROR_FILE, why->text)) == HP_OK;
}

static void broadcast(hp_ctx *c, int64_t root, int64_t size) {
    bool is_root = hp_job_rank(c) == root;
    bool receives = standard_input_size() == 0;
    input_file source = {0};
    failure why;
    if (is_root || receives)
        check(c,
              is_root ? input_open(&source, STANDARD_INPUT_PATH, &why) : standard_input_reset(&why),
              &why);
    char *bytes = must_allocate((size_t)COPIED_AT_ONCE, 1);
    for (int64_t done = 0; done < size && hp_check(c) == HP_OK; done += COPIED_AT_ONCE) {
        int64_t count = min_i64(size - done, COPIED_AT_ONCE);
        if (is_root)
            check(c, input_read(&source, done, bytes, (size_t)count, &why), &why);
        if (hp_comm_broadcast(c, bytes, count, HP_UINT8, root, NULL) == HP_OK && receives)
            check(c, standard_input_append(bytes, (size_t)count, &why), &why);
    }
    free(bytes);
    input_close(&source);
}

/* mpirun gives its input to rank 0 alone, and only one of a job's hosts may have the pipe. */
static void share(hp_ctx *c) {
    int64_t workers = hp_job_size(c);
    int64_t own = standard_input_size();
    int64_t *sizes = must_allocate((size_t)workers, sizeof *sizes);
    hp_comm_all_gather(c, &own, sizes, 1, HP_INT64, NULL);
    int64_t root = -1;
    bool is_lacking = false;
    for (int64_t rank = workers - 1; rank >= 0; rank--) {
        root = sizes[rank] > 0 ? rank : root;
        is_lacking |= sizes[rank] == 0;
    }
    if (root >= 0 && is_lacking && hp_check(c) == HP_OK)
        broadcast(c, root, sizes[root]);
    free(sizes);
}

/* Whether the command line names standard input, and not only the file of --config. */
static bool is_on_command_line(const hptrain_run *self) {
    for (char *const *word = self->arguments; *word; word++) {
        const char *equals = strchr(*word, '=');
        if (standard_input_is_named(equals ? equals + 1 : *word))
            return true;
    }
    return false;
}

static void take_kept(hp_ctx *c, const hptrain_run *self) {
    hp_scope_begin(c);
    const char *out = self->settings.out ? self->settings.out : hp_job_agreed(c, FOLDER_FACT);
    file_path kept = piped_data_kept_path(out);
    int found = *out ? open(kept.text, O_RDONLY | O_CLOEXEC) : -1;
    hp_scope_end(c);
    if (found < 0 || dup2(found, STDIN_FILENO) < 0)
        run_fail(c, HP_ERROR_FILE,
                 "the data is to come from standard input, which is empty or a terminal; pipe it "
                 "in%s%s",
                 is_on_command_line(self) ? ""
                                          : " (under hpctl run the - has to be on the command "
                                            "line, not in the file of --config)",
                 self->settings.saves ? ", or give the --out of a run that has kept it" : "");
    else if (run_reports_setup(c))
        log_line(LOG_LEVEL_INFO, "standard input is empty, so the data is %s", kept.text);
    if (found >= 0)
        close(found);
}

hp_status piped_data_open(hp_ctx *c, hptrain_run *self) {
    int count = resolve_paths(&self->settings);
    if (count > 1)
        return run_reject_flags(c, self, "only one --data or --val-data can be standard input");
    failure why;
    if (count == 0 || !check(c, standard_input_spool(&why), &why))
        return hp_check(c);
    if (!hp_job_is_newcomer(c))
        share(c);
    if (hp_check(c) == HP_OK && standard_input_size() == 0)
        take_kept(c, self);
    return hp_check(c);
}

static bool has_same_bytes(const input_file *source, const char *path) {
    input_file kept;
    uint64_t hashes[2];
    failure why;
    bool is_same = input_open(&kept, path, &why) && kept.size == source->size &&
                   input_hash(&kept, 0, kept.size, &hashes[0], &why) &&
                   input_hash(source, 0, source->size, &hashes[1], &why) && hashes[0] == hashes[1];
    input_close(&kept);
    return is_same;
}

/* The copy is written under a name of this worker's own, as a lock may not reach other hosts. */
static bool copy(const input_file *source, const char *path, int64_t rank, failure *why) {
    file_path own = path_format("%s.%" PRId64, path, rank);
    output_file out;
    output_open(&out, own.text);
    char *bytes = must_allocate((size_t)COPIED_AT_ONCE, 1);
    bool is_read = true;
    for (int64_t done = 0; done < source->size && is_read; done += COPIED_AT_ONCE) {
        size_t count = (size_t)min_i64(source->size - done, COPIED_AT_ONCE);
        is_read = input_read(source, done, bytes, count, why);
        output_write(&out, bytes, count);
    }
    free(bytes);
    if (!is_read)
        output_abandon(&out);
    return is_read && output_commit(&out, why) &&
           (rename(own.text, path) == 0 || FAIL(why, "cannot write %s: %s", path, strerror(errno)));
}

hp_status piped_data_keep(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    failure why;
    file_path folder = run_checkpoints_path(s->out);
    if (resolve_paths(s) == 0 || !check(c, folder_make(folder.text, &why), &why))
        return hp_check(c);
    /* Each worker may have a folder of its own. Of those that share one, the first writes. */
    int lock = open(folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_taken = flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    static file_path kept; /* which the run's file of flags points to */
    kept = piped_data_kept_path(s->out);
    flag_file_replace("data", "-", kept.text);
    flag_file_replace("val-data", "-", kept.text);
    input_file source = {0};
    if (!is_taken && check(c, input_open(&source, STANDARD_INPUT_PATH, &why), &why) &&
        !has_same_bytes(&source, kept.text))
        check(c, copy(&source, kept.text, hp_job_rank(c), &why), &why);
    input_close(&source);
    if (lock >= 0)
        close(lock);
    if (s->out == self->default_out.text)
        hp_job_agree(c, FOLDER_FACT, s->out);
    return hp_check(c);
}
