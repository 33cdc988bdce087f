/* Remembers the solver's answers by a hash of the question. */
#include <string.h>
#include <xxhash.h>

#include "autograd/sharding/rule.h"

enum { CACHE_ENTRIES = 512, CACHED_OPERANDS = 10 };

typedef struct solution {
    XXH128_hash_t problem;
    const hp_layout *layouts[CACHED_OPERANDS];
} solution;

typedef struct solution_cache {
    object base;
    solution entries[CACHE_ENTRIES];
} solution_cache;

/* Of all that the solver reads. */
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

bool rule_solve_cached(hp_ctx *c, const rule *self, hp_mesh *mesh, const hp_layout **layouts) {
    size_t bytes = (size_t)rule_operand_count(self) * sizeof(hp_layout *);
    if (rule_operand_count(self) > CACHED_OPERANDS)
        return rule_solve(c, self, mesh, layouts);
    if (!c->autograd->solutions)
        c->autograd->solutions = object_own(c, object_create(c, sizeof(solution_cache), NULL));
    if (!c->autograd->solutions)
        return false;
    XXH128_hash_t problem = hash_problem(self);
    solution *entry = &c->autograd->solutions->entries[problem.low64 % CACHE_ENTRIES];
    if (!entry->layouts[0] || !XXH128_isEqual(entry->problem, problem)) {
        if (!rule_solve(c, self, mesh, layouts))
            return false;
        entry->problem = problem;
        memcpy(entry->layouts, layouts, bytes);
    }
    memcpy(layouts, entry->layouts, bytes);
    return true;
}
