/* Sets a pipeline up. */
#include "parallel/pipeline/pipeline.h"

#include <inttypes.h>

#include "parallel/pipeline/partition.h"

enum { USUAL_STAGES_PER_WORKER = 2 };

static void finalize(hp_ctx *c, void *object_pointer) {
    pipeline *self = object_pointer;
    for (cut *each = self->cuts; each < self->cuts + self->stages && each->block; each++) {
        each->block->plan_hooks[FORWARD_HOOK_OF_STAGE] = (forward_hook){0};
        object_release(c, each->block);
    }
}

/* 0 after an error. */
static int count_stages(hp_ctx *c, int workers, const module_matches *blocks,
                        const hp_parallel_plan *asked) {
    bool interleaves = asked->schedule == HP_PIPELINE_INTERLEAVED;
    int64_t each = asked->stages_per_worker;
    if (each == 0)
        each = interleaves ? USUAL_STAGES_PER_WORKER : 1;
    if (asked->schedule < HP_PIPELINE_1F1B || asked->schedule > HP_PIPELINE_INTERLEAVED)
        return REJECT(c, "%" PRId64 " is not an hp_pipeline_schedule", asked->schedule);
    if (!asked->blocks || !asked->example)
        return REJECT(c, "a plan with pp=%d needs `blocks` and an `example`", workers);
    if (interleaves ? each < 2 : each != 1)
        return REJECT(c,
                      "an interleaved pipeline has several stages on a worker, and any other has "
                      "one, not %" PRId64,
                      each);
    if (each > LAYOUT_MAX_STAGES / workers)
        return REJECT(c, "pp=%d with %" PRId64 " stages on each is past the limit of %d stages",
                      workers, each, LAYOUT_MAX_STAGES);
    if (each * workers > (int64_t)blocks->count)
        return REJECT(c, "pp=%d makes %" PRId64 " stages, but the model has only %zu blocks (%s)",
                      workers, each * workers, blocks->count, asked->blocks);
    return (int)each * workers;
}

uint64_t pipeline_workers_of(const pipeline *self, stage_set stages) {
    uint64_t workers = 0;
    for (int stage = 0; stage < self->stages; stage++)
        workers |= (stages >> stage & 1) << stage % self->workers;
    return workers;
}

hp_group *pipeline_group(hp_ctx *c, const pipeline *self, uint64_t workers, const char *name) {
    const hp_mesh *mesh = self->plan->mesh;
    int64_t ranks[LAYOUT_MAX_STAGES];
    int count = 0;
    for (int worker = 0; worker < self->workers; worker++) {
        int32_t coordinates[MESH_MAX_AXES];
        mesh_place_of(mesh, self->plan->pipeline_axes, worker, coordinates);
        if (workers >> worker & 1)
            ranks[count++] = mesh_rank_at(mesh, coordinates);
    }
    if (mesh->whole->is_imagined)
        return NULL;
    return hp_job_group(c, ranks, count, phrase_format("%.160s %s", mesh->name.text, name).text);
}

void pipeline_find_groups(hp_ctx *c, pipeline *self) {
    self->groups[false] = pipeline_group(c, self, UINT64_MAX, "forward");
    self->groups[true] = pipeline_group(c, self, UINT64_MAX, "backward");
}

static void give_up_others_parameters(hp_ctx *c, const pipeline *self) {
    for (int64_t i = 0; i < self->plan->count && ctx_ok(c); i++) {
        const plan_parameter *held = self->plan->holdings[i];
        if (pipeline_workers_of(self, held->stages) >> self->own & 1)
            continue;
        module_move_value(c, held->value, &meta_device);
        held->value->is_on_other_stage = true;
    }
}

static void make_cuts(hp_ctx *c, pipeline *self, const module_matches *blocks,
                      const hp_parallel_plan *asked) {
    int64_t firsts[LAYOUT_MAX_STAGES + 1];
    if (!survey_model(c, self->plan, asked, blocks, self->stages, firsts))
        return;
    firsts[self->stages] = (int64_t)blocks->count;
    for (int stage = 0; stage < self->stages; stage++) {
        cut *made = &self->cuts[stage];
        *made = (cut){.home = self,
                      .block = blocks->modules[firsts[stage]],
                      .block_count = firsts[stage + 1] - firsts[stage]};
        if (stage > 0)
            made->block->plan_hooks[FORWARD_HOOK_OF_STAGE] =
                (forward_hook){.enter = pipeline_cross, .leave = NULL, .owner = made};
        object_retain(made->block);
    }
}

pipeline *pipeline_create(hp_ctx *c, parallel_plan *plan, const module_matches *blocks,
                          const hp_parallel_plan *asked) {
    int workers = mesh_count(plan->mesh, plan->pipeline_axes);
    int stages = count_stages(c, workers, blocks, asked);
    pipeline *self = stages > 0 ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->plan = plan;
    self->schedule = (hp_pipeline_schedule)asked->schedule;
    self->workers = workers;
    self->own = mesh_own_member(plan->mesh, plan->pipeline_axes);
    self->stages = stages;
    make_cuts(c, self, blocks, asked);
    give_up_others_parameters(c, self);
    pipeline_find_groups(c, self);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

phrase pipeline_describe(const pipeline *self) {
    static const char *const NAMES[] = {[HP_PIPELINE_1F1B] = "1F1B",
                                        [HP_PIPELINE_GPIPE] = "GPipe",
                                        [HP_PIPELINE_INTERLEAVED] = "interleaved 1F1B"};
    phrase text = phrase_format("%s over stages of ", NAMES[self->schedule]);
    for (int stage = 0; stage < self->stages; stage++)
        text_append(text.text, sizeof text.text, "%s%" PRId64, stage > 0 ? "+" : "",
                    self->cuts[stage].block_count);
    text_append(text.text, sizeof text.text, " blocks");
    return text;
}
