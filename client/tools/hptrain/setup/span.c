/* Chooses two checkpoints of a run, and checks that the steps between them can be repeated. */
#include "hptrain/setup/span.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/arithmetic.h"
#include "common/files/checkpoint_settings.h"
#include "common/files/shard.h"
#include "common/layout/axis_role.h"
#include "common/layout/layout.h"
#include "common/program/must.h"
#include "hptrain/setup/trial.h"

static phrase describe_steps(int64_t first, int64_t last) {
    return first == last ? phrase_format("step %" PRId64, last)
                         : phrase_format("steps %" PRId64 " to %" PRId64, first, last);
}

phrase span_describe(const checkpoint_span *self) {
    return describe_steps(self->first.step + 1, self->last.step);
}

/* ---- The checkpoints ---- */

/* All zeros if there is none. */
static checkpoint_id find_before(hp_ctx *c, const char *parent, int64_t step) {
    checkpoint_id found;
    failure why;
    if (!checkpoint_find_before(parent, step, &found, &why))
        hp_fail(c, HP_ERROR_FILE, why.text);
    return found;
}

static phrase list_steps(hp_ctx *c, const char *parent) {
    phrase all = {""};
    for (checkpoint_id id = find_before(c, parent, INT64_MAX); id.serial > 0;
         id = find_before(c, parent, id.step))
        text_append(all.text, sizeof all.text, "%s%" PRId64, *all.text ? ", " : "", id.step);
    return all;
}

/* The checkpoint of the step that a flag names. Step 0 needs none. */
static checkpoint_id find_given(hp_ctx *c, hptrain_run *self, const char *parent,
                                const char *flag_name, int64_t step) {
    checkpoint_id found = find_before(c, parent, step + 1);
    if (found.step != step)
        run_reject_flags(c, self,
                         "--%s is %" PRId64 ", but %s has checkpoints only of the steps %s",
                         flag_name, step, self->settings.out, list_steps(c, parent).text);
    return found;
}

static void read_manifest(hp_ctx *c, const char *parent, checkpoint_id id, manifest *out) {
    failure why;
    if (hp_check(c) != HP_OK || id.serial == 0)
        return;
    if (!manifest_read(out, checkpoint_path(parent, id).text, &why))
        hp_fail(c, HP_ERROR_FILE, why.text);
    else if (out->step != id.step)
        run_fail(c, HP_ERROR_FILE,
                 "%s has been changed or renamed: its manifest is of step %" PRId64,
                 out->folder.text, out->step);
}

static void add_checkpoint(checkpoint_span *self, const manifest *found) {
    json_int_t validated = -1;
    json_unpack(found->root, "{s{s[I]}}", "history", "last", &validated);
    span_checkpoint *added = must_allocate(1, sizeof *added);
    *added = (span_checkpoint){.folder = found->folder,
                               .step = found->step,
                               .settings = json_incref(found->settings),
                               .is_validated = validated == found->step};
    list_append(&self->checkpoints, added);
}

/* Reads the manifests from the newest back to the span's first; those after the span may be
 * damaged. A change too small to reach any later bit shows only in the hash that the next
 * checkpoint has. */
static void list_checkpoints(hp_ctx *c, const char *parent, checkpoint_span *self) {
    manifest later = {0};
    checkpoint_id newest = find_before(c, parent, INT64_MAX);
    for (checkpoint_id id = newest;
         id.serial > 0 && id.step >= self->first.step && hp_check(c) == HP_OK;
         id = find_before(c, parent, id.step)) {
        manifest found = {0};
        if (id.step <= self->last.step)
            read_manifest(c, parent, id, &found);
        else if (!manifest_read(&found, checkpoint_path(parent, id).text, &(failure){""}))
            manifest_close(&found);
        if (id.step == newest.step)
            self->planned_steps = json_integer_value(
                checkpoint_setting_get(found.settings, SECTION_TRAINING, "schedule_steps"));
        bool counts = id.step <= self->last.step && hp_check(c) == HP_OK;
        if (counts && later.root && checkpoint_has_changed(&found, id, &later))
            failure_format(&self->change,
                           "the checkpoint %s has changed since the run went on from it",
                           found.folder.text);
        if (counts && id.step > self->first.step)
            add_checkpoint(self, &found);
        manifest_close(&later);
        later = found;
    }
    manifest_close(&later);
}

/* A folder without a manifest may be a save that is under way or was cut off, so it is no fault.
 * But a verdict would seem to cover it. */
static void refuse_unfinished(hp_ctx *c, hptrain_run *self, const char *parent, checkpoint_id id,
                              const char *flag_name) {
    run_reject_flags(c, self,
                     "%s has no " MANIFEST_NAME ": a save is under way or was cut off, or the file "
                     "is lost. To leave it out give --%s; there are checkpoints of the steps %s",
                     checkpoint_path(parent, id).text, flag_name, list_steps(c, parent).text);
}

/* A folder without shards is what a removal leaves of one that had other files too. */
static void check_none_is_unfinished(hp_ctx *c, hptrain_run *self, const char *parent,
                                     checkpoint_id first, checkpoint_id last) {
    for (checkpoint_id id = checkpoint_find_unfinished(parent, last.step); id.step > first.step;
         id = checkpoint_find_unfinished(parent, id.step))
        if (path_exists(shard_path(checkpoint_path(parent, id).text, 0).text))
            refuse_unfinished(c, self, parent, id, "from and --to");
}

static void read_log(hp_ctx *c, checkpoint_span *self) {
    step_log *log = self->log;
    const char *folder = self->last.folder.text;
    if (!step_log_from_json(log, json_object_get(self->last.root, STEP_LOG_KEY)))
        run_fail(c, HP_ERROR_FILE, "the checkpoint %s has fingerprints of an unknown form", folder);
    if (log->condition_count == 0)
        return;
    int64_t due =
        min_i64(self->last.step - log->conditions[0].first_step + 1, STEP_LOG_FINGERPRINTS);
    if (log->fingerprint_count < due)
        run_fail(c, HP_ERROR_FILE,
                 "the checkpoint %s has been changed: it has %" PRId64 " fingerprints, where "
                 "%" PRId64 " were written",
                 folder, log->fingerprint_count, due);
}

static hp_status open_checkpoints(hp_ctx *c, hptrain_run *self, checkpoint_span *out) {
    const hptrain_settings *s = &self->settings;
    file_path folder = run_checkpoints_path(s->out);
    const char *parent = folder.text;
    checkpoint_id latest_begun = checkpoint_find_last(parent);
    checkpoint_id last = find_before(c, parent, INT64_MAX);
    if (last.step == 0)
        return run_reject_flags(c, self,
                                "there is no checkpoint of a step in %s; give the --out of a run "
                                "that has saved one",
                                parent);
    if (s->verify_to >= 0)
        last = find_given(c, self, parent, "to", s->verify_to);
    else if (latest_begun.step > last.step)
        refuse_unfinished(c, self, parent, latest_begun, "to");
    checkpoint_id first = s->verify_from >= 0 ? find_given(c, self, parent, "from", s->verify_from)
                                              : find_before(c, parent, last.step);
    if (first.step >= last.step)
        run_reject_flags(c, self, "--from is %" PRId64 ", which leaves no step up to %" PRId64,
                         first.step, last.step);
    check_none_is_unfinished(c, self, parent, first, last);
    read_manifest(c, parent, first, &out->first);
    read_manifest(c, parent, last, &out->last);
    if (hp_check(c) != HP_OK)
        return hp_check(c);
    read_log(c, out);
    list_checkpoints(c, parent, out);
    const span_checkpoint *listed = out->checkpoints.count > 0 ? out->checkpoints.items[0] : NULL;
    if (!listed || listed->step != last.step)
        run_fail(c, HP_ERROR_FILE, "the checkpoint %s is gone", out->last.folder.text);
    return hp_check(c);
}

static bool is_removed(const file_path *folder) {
    return *folder->text && !path_exists(path_in(folder->text, MANIFEST_NAME).text);
}

void span_explain_removal(hp_ctx *c, hptrain_run *self, const checkpoint_span *span) {
    const file_path *removed = is_removed(&span->first.folder)  ? &span->first.folder
                               : is_removed(&span->last.folder) ? &span->last.folder
                                                                : NULL;
    for (size_t i = 0; !removed && i < span->checkpoints.count; i++) {
        const span_checkpoint *each = span->checkpoints.items[i];
        removed = is_removed(&each->folder) ? &each->folder : NULL;
    }
    if (hp_check(c) != HP_ERROR_FILE || !removed)
        return;
    hp_error_clear(c);
    run_reject_flags(
        c, self,
        "the checkpoint %s has been removed meanwhile, as a run that goes on keeps only "
        "its newest; try again, verify a copy, or give the run a larger --keep",
        removed->text);
}

/* ---- The conditions of the steps ---- */

static hp_status refuse_unrecorded(hp_ctx *c, hptrain_run *self, const checkpoint_span *span,
                                   int64_t last_unrecorded) {
    phrase steps = describe_steps(span->first.step + 1, last_unrecorded);
    if (span->log->condition_count == STEP_LOG_CONDITIONS)
        return run_reject_flags(c, self,
                                "cannot verify %s: a run remembers only its last %d changes of "
                                "length and mesh; give a later --from",
                                steps.text, STEP_LOG_CONDITIONS);
    return run_reject_flags(c, self,
                            "cannot verify %s, taken by an earlier release such as 0.1.0: it kept "
                            "no fingerprints, and its arithmetic depended on the machine. The "
                            "steps between two checkpoints can be verified once this release has "
                            "taken them all",
                            steps.text);
}

/* The workers that share each product in all the span's steps. 0 after an error. */
static int64_t check_conditions(hp_ctx *c, hptrain_run *self, const checkpoint_span *span) {
    int64_t shared_by = 0;
    for (int64_t step = span->last.step; step > span->first.step && hp_check(c) == HP_OK;) {
        const step_conditions *then = step_log_conditions(span->log, step);
        if (!then) {
            refuse_unrecorded(c, self, span, step);
            break;
        }
        phrase steps = describe_steps(max_i64(then->first_step, span->first.step + 1), step);
        if (then->arithmetic != ARITHMETIC_VERSION)
            run_reject_flags(c, self,
                             "cannot verify %s, taken with version %" PRId64 " of the arithmetic, "
                             "as this hptrain has version %d; use the release that took them",
                             steps.text, then->arithmetic, ARITHMETIC_VERSION);
        if (shared_by > 0 && then->tensor_parallel != shared_by)
            run_reject_flags(c, self,
                             "cannot verify %s at once: the mesh had tp=%" PRId64 " up to step "
                             "%" PRId64 " and then tp=%" PRId64 ", which match only within "
                             "rounding; give a --from and a --to on one side of that",
                             span_describe(span).text, then->tensor_parallel, step, shared_by);
        shared_by = then->tensor_parallel;
        step = then->first_step - 1;
    }
    return hp_check(c) == HP_OK ? shared_by : 0;
}

/* Tensor parallelism adds in an order of its own, which only a mesh with the same tp repeats. */
hp_status span_choose_mesh(hp_ctx *c, hptrain_run *self, const checkpoint_span *span) {
    hptrain_settings *s = &self->settings;
    int64_t shared_by = span->tensor_parallel;
    if (!s->mesh && shared_by > 1 && s->workers % shared_by == 0) {
        self->axes = trial_axes(s->workers, shared_by);
        s->is_model_divided = true;
        return hp_check(c);
    }
    mesh_description parsed;
    mesh_parse(&parsed, MESH_USUAL_NAME, self->axes.text, &(failure){""});
    const Hpd__Axis *axis = mesh_axis_with_role(&parsed.mesh, AXIS_TENSOR);
    if ((axis ? axis->size : 1) != shared_by)
        run_reject_flags(c, self,
                         "cannot verify %s on the mesh %s: the run had tp=%" PRId64 ", which "
                         "another size matches only within rounding; use "
                         "hpctl run -n %" PRId64 " -- hptrain verify %s",
                         span_describe(span).text, self->axes.text, shared_by, shared_by, s->out);
    return hp_check(c);
}

hp_status span_open(hp_ctx *c, hptrain_run *self, checkpoint_span *out) {
    *out = (checkpoint_span){.log = must_allocate(1, sizeof *out->log)};
    if (hp_check(c) != HP_OK || open_checkpoints(c, self, out) != HP_OK)
        return hp_check(c);
    phrase subject =
        phrase_format("%s, with %zu checkpoints", span_describe(out).text, out->checkpoints.count);
    hp_job_agree(c, "what is verified", subject.text);
    out->tensor_parallel = check_conditions(c, self, out);
    return hp_check(c);
}

static void free_checkpoint(void *item) {
    span_checkpoint *self = item;
    json_decref(self->settings);
    free(self);
}

void span_close(checkpoint_span *self) {
    list_clear(&self->checkpoints, free_checkpoint);
    manifest_close(&self->first);
    manifest_close(&self->last);
    free(self->log);
}
