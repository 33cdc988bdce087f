/* The sharding solver: chooses the cheapest placements for an op's operands, one mesh axis after
 * another, and caches its answers by a hash of the question. */
#include "autograd/sharding/solver.h"

#include <string.h>
#include <xxhash.h>

enum { MOST_OPERANDS = 2 * OP_MAX_OPERANDS, NO_LABEL = -1 };

typedef struct solver {
    const rule *rule;
    const hp_mesh *mesh;
    int count; /* of operands, with the inputs first */
    int axis;
    placement chosen[MOST_OPERANDS][MESH_MAX_AXES];
    int64_t ways[RULE_MAX_LABELS]; /* how many shards the earlier axes have made of each label */

    /* The best for this axis so far: */
    placement best[MOST_OPERANDS];
    int best_label;
    double best_cost;
} solver;

static placement placement_now(const solver *s, int input) {
    const tensor *t = s->rule->call->inputs[input];
    return t && t->layout ? t->layout->placements[s->axis] : (placement){0};
}

/* The placement that an input has, or that is preferred for the first output. */
static placement placement_suggested(const solver *s, int operand) {
    int input_count = s->rule->call->input_count;
    if (operand < input_count)
        return placement_now(s, operand);
    return operand == input_count && s->rule->preferred ? s->rule->preferred->placements[s->axis]
                                                        : (placement){0};
}

/* The traffic of a redistribution, where an all-gather of the tensor is about 1. */
static double cost_of_change(placement from, placement to, int32_t places) {
    if (placement_equal(from, to) || from.kind == HPD__PLACEMENT__KIND__REPLICATE)
        return 0;
    if (placement_is_partial(from))
        return placement_is_shard(to) ? 1 : 2;
    if (placement_equal(to, placement_partial(HP_COMM_SUM)))
        return 0;
    return placement_is_shard(to) ? 1.0 / places : 1;
}

/* Keeps `offer` if it is valid and the cheapest so far. Of equal offers the first stays, and
 * replicating everything is offered last. */
static void consider(solver *s, const placement *offer, int label) {
    double cost = 0;
    for (int operand = 0; operand < s->count; operand++) {
        const tensor *t = rule_operand(s->rule, operand);
        s->chosen[operand][s->axis] = offer[operand];
        if (t && !placements_check(s->chosen[operand], s->axis + 1, NULL))
            return;
        if (t && operand < s->rule->call->input_count)
            cost +=
                (double)tensor_bytes(t) *
                cost_of_change(placement_now(s, operand), offer[operand], s->mesh->sizes[s->axis]);
    }
    int result = s->rule->call->input_count;
    if (s->rule->preferred)
        cost += (double)tensor_bytes(rule_operand(s->rule, result)) *
                cost_of_change(offer[result], s->rule->preferred->placements[s->axis],
                               s->mesh->sizes[s->axis]);
    if (s->best_cost >= 0 && cost >= s->best_cost)
        return;
    memcpy(s->best, offer, (size_t)s->count * sizeof *offer);
    s->best_label = label;
    s->best_cost = cost;
}

static bool is_addend(const solver *s, int operand) {
    return operand < OP_MAX_SAVING && (s->rule->addends & OP_INPUT(operand));
}

/* Whether sharding the label along this axis too leaves no shard empty. */
static bool leaves_elements(const solver *s, int label, int64_t length) {
    int64_t places = s->mesh->sizes[s->axis];
    bool is_first_cut = s->ways[label] == 1;
    if (is_first_cut)
        return divide_up(length, places) * (places - 1) < length;
    return length % (s->ways[label] * places) == 0 && length > 0;
}

/* Offers to shard, along this axis, every dimension that has the label. */
static void consider_label(solver *s, int label, int64_t blocks) {
    const rule *r = s->rule;
    placement offer[MOST_OPERANDS] = {0};
    int64_t length = -1;
    bool lengths_differ = false;
    bool all_divide = true;
    for (const label_binding *b = r->bindings; b < r->bindings + r->binding_count; b++) {
        if (b->label != label)
            continue;
        int64_t size = rule_operand(r, b->operand)->shape.sizes[b->dimension];
        if (size % (blocks * b->blocks) != 0 || blocks * b->blocks > INT32_MAX)
            return;
        int64_t own = size / (blocks * b->blocks);
        lengths_differ = lengths_differ || (length >= 0 && own != length);
        all_divide = all_divide && own % (s->ways[label] * s->mesh->sizes[s->axis]) == 0;
        length = own;
        offer[b->operand] = placement_shard(b->dimension, blocks * b->blocks);
    }
    if ((lengths_differ && !all_divide) || (blocks > 1 && (r->need_order >> label & 1)) ||
        ((r->need_elements >> label & 1) && !leaves_elements(s, label, length)))
        return;
    bool is_reduced = false;
    for (int operand = s->count; !(r->joined >> label & 1) && operand-- > 0;) {
        bool is_output = operand >= r->call->input_count;
        if (placement_is_shard(offer[operand]) ||
            !(is_output || (is_reduced && is_addend(s, operand))))
            continue;
        offer[operand] = placement_partial(r->reduction);
        is_reduced = true;
    }
    consider(s, offer, label);
}

/* Rounding to a narrower dtype, or to an integer, is not linear. */
static bool keeps_partials(const solver *s, const tensor *input) {
    hp_dtype result = s->rule->call->outputs[0]->dtype;
    return input->dtype == result ||
           (dtype_is_differentiable(input->dtype) && dtype_is_differentiable(result) &&
            dtype_size(result) > dtype_size(input->dtype));
}

/* Offers to leave inputs partial if the op is linear in them, which puts off their all-reduce. */
static void consider_partial(solver *s, operand_set linear) {
    const op_call *call = s->rule->call;
    placement offer[MOST_OPERANDS] = {0};
    placement common = {0};
    for (int input = 0; input < call->input_count; input++) {
        if (!(linear >> input & 1))
            continue;
        placement now = placement_now(s, input);
        bool is_exact =
            call->inputs[input] &&
            (now.op == HP_COMM_SUM || dtype_is_differentiable(call->inputs[input]->dtype)) &&
            call->inputs[input]->dtype != HP_BOOL;
        if (!placement_is_partial(now) || now.op > HP_COMM_MEAN ||
            (placement_is_partial(common) && now.op != common.op) || !is_exact ||
            !keeps_partials(s, call->inputs[input]))
            return;
        common = now;
    }
    for (int operand = 0; operand < s->count; operand++)
        if (operand >= call->input_count || (linear >> operand & 1) || is_addend(s, operand))
            offer[operand] = common;
    consider(s, offer, NO_LABEL);
}

static void solve_axis(solver *s) {
    const rule *r = s->rule;
    s->best_cost = -1;
    for (const label_binding *b = r->bindings; b < r->bindings + r->binding_count; b++) {
        placement now = placement_suggested(s, b->operand);
        if (placement_shards(now, b->dimension) && now.blocks % b->blocks == 0)
            consider_label(s, b->label, now.blocks / b->blocks);
    }
    for (size_t i = 0; i < COUNT_OF(r->linear) && r->linear[i] != 0; i++)
        consider_partial(s, r->linear[i]);
    consider(s, (placement[MOST_OPERANDS]){0}, NO_LABEL);
    for (int operand = 0; operand < s->count; operand++)
        s->chosen[operand][s->axis] = s->best[operand];
    if (s->best_label != NO_LABEL)
        s->ways[s->best_label] *= s->mesh->sizes[s->axis];
}

static bool solve(hp_ctx *c, const rule *self, hp_mesh *mesh, const hp_layout **layouts) {
    solver s = {.rule = self, .mesh = mesh, .count = rule_operand_count(self)};
    for (int label = 0; label < RULE_MAX_LABELS; label++)
        s.ways[label] = 1;
    for (s.axis = 0; s.axis < mesh->axis_count; s.axis++)
        solve_axis(&s);
    for (int operand = 0; operand < s.count; operand++)
        layouts[operand] = self->forced ? self->forced : layout_find(c, mesh, s.chosen[operand]);
    return ctx_ok(c);
}

enum { CACHE_ENTRIES = 512, CACHED_OPERANDS = 10 };

typedef struct solution {
    XXH128_hash_t problem;
    const hp_layout *layouts[CACHED_OPERANDS];
} solution;

typedef struct solution_cache {
    object base;
    solution entries[CACHE_ENTRIES];
} solution_cache;

/* A hash of all that the solver reads. */
static XXH128_hash_t hash_problem(const rule *self) {
    uint64_t facts[CACHED_OPERANDS * (HP_MAX_RANK + 2)];
    size_t count = 0;
    for (int operand = 0; operand < rule_operand_count(self); operand++) {
        const tensor *t = rule_operand(self, operand);
        facts[count++] = t ? (uint64_t)t->dtype << 8 | (uint64_t)t->shape.rank : 0;
        facts[count++] = t && operand < self->call->input_count ? (uintptr_t)t->layout : 1;
        for (int dimension = 0; t && dimension < t->shape.rank; dimension++)
            facts[count++] = (uint64_t)t->shape.sizes[dimension];
    }
    const char *first = (const char *)&self->label_count;
    uint64_t of_rule =
        XXH3_64bits(first, (size_t)((const char *)(self->bindings + self->binding_count) - first));
    return XXH3_128bits_withSeed(facts, count * sizeof *facts, of_rule);
}

bool solver_choose_layouts(hp_ctx *c, const rule *self, hp_mesh *mesh, const hp_layout **layouts) {
    size_t bytes = (size_t)rule_operand_count(self) * sizeof(hp_layout *);
    if (rule_operand_count(self) > CACHED_OPERANDS)
        return solve(c, self, mesh, layouts);
    if (!c->autograd->solutions)
        c->autograd->solutions = object_own(c, object_create(c, sizeof(solution_cache), NULL));
    if (!c->autograd->solutions)
        return false;
    XXH128_hash_t problem = hash_problem(self);
    solution *entry = &c->autograd->solutions->entries[problem.low64 % CACHE_ENTRIES];
    if (!entry->layouts[0] || !XXH128_isEqual(entry->problem, problem)) {
        if (!solve(c, self, mesh, layouts))
            return false;
        entry->problem = problem;
        memcpy(entry->layouts, layouts, bytes);
    }
    memcpy(layouts, entry->layouts, bytes);
    return true;
}
