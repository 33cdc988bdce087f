/* Helpers for writing sharding rules, and the rules that many ops share. */
#include "autograd/sharding/rule.h"

#include <string.h>

void rule_init(rule *self, const op_call *call) {
    memset(self, 0, offsetof(rule, bindings));
    self->call = call;
}

void rule_bind_blocks(rule *self, int label, int operand, int dimension, int64_t blocks) {
    if (rule_operand(self, operand))
        self->bindings[self->binding_count++] = (label_binding){.label = (int8_t)label,
                                                                .operand = (int8_t)operand,
                                                                .dimension = (int16_t)dimension,
                                                                .blocks = (int32_t)blocks};
}

static bool is_excepted(const rule *self, int operand, operand_set except) {
    return operand < self->call->input_count && operand < OP_MAX_SAVING &&
           (except & OP_INPUT(operand));
}

int rule_label_all(rule *self, int dimension, operand_set except) {
    int label = rule_add_label(self);
    for (int operand = 0; operand < rule_operand_count(self); operand++)
        if (!is_excepted(self, operand, except))
            rule_bind(self, label, operand, dimension);
    return label;
}

void rule_label_all_but(rule *self, dimension_set whole, operand_set except) {
    for (int dimension = 0; dimension < self->call->outputs[0]->shape.rank; dimension++)
        if (!dimension_set_has(whole, dimension))
            rule_label_all(self, dimension, except);
}

void rule_label_broadcast(rule *self, int skipped, operand_set except) {
    const shape *result = &self->call->outputs[0]->shape;
    for (int back = skipped; back < result->rank; back++) {
        int label = rule_add_label(self);
        for (int operand = 0; operand < rule_operand_count(self); operand++) {
            const tensor *t = rule_operand(self, operand);
            if (t && !is_excepted(self, operand, except) && back < t->shape.rank &&
                shape_from_end(&t->shape, back) == shape_from_end(result, back))
                rule_bind(self, label, operand, t->shape.rank - 1 - back);
        }
    }
}

/* Sharding a dimension cuts alike each of the blocks that the dimensions before it make. That also
 * shards the other operand if a dimension there spans a whole number of those blocks. */
static void label_cuts(rule *self, dimension_range cut, dimension_range other, bool takes_plain) {
    const shape *own = &rule_operand(self, cut.operand)->shape;
    const shape *theirs = &rule_operand(self, other.operand)->shape;
    for (int dimension = cut.first; dimension < cut.end; dimension++) {
        int64_t before = shape_count_between(own, cut.first, dimension);
        int spanning = other.first;
        while (spanning < other.end &&
               shape_count_between(theirs, other.first, spanning + 1) <= before)
            spanning++;
        int64_t their_before = shape_count_between(theirs, other.first, spanning);
        if (own->sizes[dimension] == 1 || spanning == other.end || before % their_before != 0)
            continue;
        int64_t blocks = before / their_before;
        if (theirs->sizes[spanning] % blocks != 0 || blocks > INT32_MAX ||
            (blocks == 1 && !takes_plain))
            continue;
        int label = rule_add_label(self);
        rule_bind(self, label, cut.operand, dimension);
        rule_bind_blocks(self, label, other.operand, spanning, blocks);
    }
}

void rule_label_reshaped(rule *self, dimension_range a, dimension_range b) {
    if (tensor_count(rule_operand(self, a.operand)) == 0 ||
        tensor_count(rule_operand(self, b.operand)) == 0)
        return;
    label_cuts(self, a, b, true);
    label_cuts(self, b, a, false);
}

void rule_elementwise(rule *self) {
    rule_label_broadcast(self, 0, 0);
}

void rule_by_rows(rule *self) {
    int rank = self->call->outputs[0]->shape.rank;
    rule_label_all_but(self, rank > 0 ? 1U << (rank - 1) : 0, 0);
}

void rule_label_reduction(rule *self, dimension_set over, bool keep, int reduction) {
    int result_dimension = 0;
    for (int dimension = 0; dimension < self->call->inputs[0]->shape.rank; dimension++) {
        bool is_reduced = dimension_set_has(over, dimension);
        if (!is_reduced || reduction != RULE_CANNOT_REDUCE) {
            int label = rule_add_label(self);
            rule_bind(self, label, 0, dimension);
            if (!is_reduced)
                rule_bind(self, label, RULE_OUTPUT(self->call, 0), result_dimension);
            else if (reduction != HP_COMM_SUM)
                self->need_elements |= 1U << label;
        }
        result_dimension += keep || !is_reduced;
    }
    self->reduction = reduction == RULE_CANNOT_REDUCE ? HP_COMM_SUM : reduction;
}
