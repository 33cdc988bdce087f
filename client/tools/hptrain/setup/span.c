/* Chooses two checkpoints of a run, and checks that the steps between them can be repeated. */
#include "hptrain/setup/span.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/arithmetic.h"
#include "common/layout/axis_role.h"
#include "common/layout/layout.h"
#include "common/program/must.h"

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

/* A change too small to reach any later bit shows only in the hash that the next checkpoint has. */
static void find_change(hp_ctx *c, const char *parent, checkpoint_id id, const manifest *found,
                        failure *change) {
    checkpoint_id next = {0};
    for (checkpoint_id each = find_before(c, parent, INT64_MAX); each.step > id.step;
         each = find_before(c, parent, each.step))
        next = each;
    manifest later = {0};
    if (id.serial > 0 && next.serial > 0 &&
        manifest_read(&later, checkpoint_path(parent, next).text, &(failure){""}) &&
        checkpoint_has_changed(found, id, &later))
        failure_format(change, "the checkpoint %s has changed since the run went on from it",
                       found->folder.text);
    manifest_close(&later);
}

static hp_status open_checkpoints(hp_ctx *c, hptrain_run *self, checkpoint_span *out) {
    const hptrain_settings *s = &self->settings;
    file_path folder = run_checkpoints_path(s->out);
    const char *parent = folder.text;
    checkpoint_id last = find_before(c, parent, INT64_MAX);
    if (last.step == 0)
        return run_reject_flags(c, self,
                                "there is no checkpoint of a step in %s; give the --out of a run "
                                "that has saved one",
                                parent);
    if (s->verify_to >= 0)
        last = find_given(c, self, parent, "to", s->verify_to);
    checkpoint_id first = s->verify_from >= 0 ? find_given(c, self, parent, "from", s->verify_from)
                                              : find_before(c, parent, last.step);
    if (first.step >= last.step)
        run_reject_flags(c, self, "--from is %" PRId64 ", which leaves no step up to %" PRId64,
                         first.step, last.step);
    read_manifest(c, parent, first, &out->first);
    read_manifest(c, parent, last, &out->last);
    if (hp_check(c) != HP_OK)
        return hp_check(c);
    find_change(c, parent, last, &out->last, &out->change);
    find_change(c, parent, first, &out->first, &out->change);
    if (!step_log_from_json(out->log, json_object_get(out->last.root, STEP_LOG_KEY)))
        run_fail(c, HP_ERROR_FILE, "the checkpoint %s has fingerprints of an unknown form",
                 out->last.folder.text);
    return hp_check(c);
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
static void choose_mesh(hp_ctx *c, hptrain_run *self, const checkpoint_span *span,
                        int64_t shared_by) {
    hptrain_settings *s = &self->settings;
    if (!s->mesh && shared_by > 1 && s->workers % shared_by == 0) {
        self->axes = phrase_format("%s=%" PRId64 ",%s=%" PRId64, axis_role_name(AXIS_DATA),
                                   s->workers / shared_by, axis_role_name(AXIS_TENSOR), shared_by);
        s->is_model_divided = true;
        return;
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
}

hp_status span_open(hp_ctx *c, hptrain_run *self, checkpoint_span *out) {
    *out = (checkpoint_span){.log = must_allocate(1, sizeof *out->log)};
    if (hp_check(c) != HP_OK || open_checkpoints(c, self, out) != HP_OK)
        return hp_check(c);
    hp_job_agree(c, "what is verified", span_describe(out).text);
    int64_t shared_by = check_conditions(c, self, out);
    if (shared_by > 0)
        choose_mesh(c, self, out, shared_by);
    return hp_check(c);
}

void span_close(checkpoint_span *self) {
    manifest_close(&self->first);
    manifest_close(&self->last);
    free(self->log);
}
