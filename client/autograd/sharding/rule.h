/* Sharding rules. As in an einsum, a rule gives labels to the dimensions along which an op can work
 * on pieces. For each axis of the mesh the solver picks one label, or none, and that decides every
 * operand's placement:
 *
 * - An operand that has the label is sharded there.
 * - An input without it is replicated, and an output without it is partial.
 *
 * A dimension without a label is made whole first. */
#pragma once

#include "autograd/op/op.h"

enum { RULE_MAX_LABELS = 2 * HP_MAX_RANK, RULE_MAX_BINDINGS = 2 * OP_MAX_OPERANDS * HP_MAX_RANK };

/* Operands are numbered with the inputs first. */
#define RULE_OUTPUT(call, index) ((call)->input_count + (index))

/* The label runs through each of `blocks` equal blocks of the dimension. Where its lengths differ
 * between operands, it can be sharded only by what divides them all. */
typedef struct label_binding {
    int8_t label;
    int8_t operand;
    int16_t dimension;
    int32_t blocks;
} label_binding;

typedef uint32_t label_set;

struct rule {
    const op_call *call;
    int label_count;
    int reduction;           /* the hp_comm_op that completes an output without the label */
    label_set need_elements; /* labels whose shards must not be empty */
    label_set need_order;    /* labels whose shards must be contiguous in the whole */
    label_set joined;        /* labels over which the kernel itself reduces across workers */
    operand_set addends;     /* inputs that are added to a partial output */
    /* Up to two sets of inputs in which the op is linear: if all of one are partial sums or means,
     * so are the outputs. */
    operand_set linear[2];
    const hp_layout *preferred; /* the layout that the first output is bound for, or NULL */
    const hp_layout *forced;    /* overrides the labels, for an op of one input and one output */
    int binding_count;
    label_binding bindings[RULE_MAX_BINDINGS];
};

/* An operand, or NULL if it is absent. */
static inline const tensor *rule_operand(const rule *self, int operand) {
    const op_call *call = self->call;
    return operand < call->input_count ? call->inputs[operand]
                                       : call->outputs[operand - call->input_count];
}

static inline int rule_operand_count(const rule *self) {
    return self->call->input_count + self->call->output_count;
}

static inline int rule_add_label(rule *self) {
    return self->label_count++;
}

/* Give a label to a dimension of an operand, unless that operand is absent. */
void rule_bind_blocks(rule *self, int label, int operand, int dimension, int64_t blocks);

static inline void rule_bind(rule *self, int label, int operand, int dimension) {
    rule_bind_blocks(self, label, operand, dimension, 1);
}

/* A new label for this dimension of all operands but the inputs in `except`. */
int rule_label_all(rule *self, int dimension, operand_set except);

/* Calls rule_label_all for every dimension of the first output but the ones in `whole`. */
void rule_label_all_but(rule *self, dimension_set whole, operand_set except);

/* Labels the first output's dimensions, but for the `skipped` last, in all the operands that do not
 * broadcast there. */
void rule_label_broadcast(rule *self, int skipped, operand_set except);

/* The dimensions of an operand from `first` up to `end`. */
typedef struct dimension_range {
    int operand;
    int first;
    int end;
} dimension_range;

/* For two ranges of dimensions that hold the same elements in the same order: labels each way of
 * sharding one that also shards the other. */
void rule_label_reshaped(rule *self, dimension_range a, dimension_range b);

/* Ready-made rules: element by element, with broadcasting; and row by row, with the last dimension
 * whole. */
void rule_elementwise(rule *self);
void rule_by_rows(rule *self);

/* The rule of a reduction of the first input. `reduction` is the hp_comm_op that combines the
 * workers' results; with RULE_CANNOT_REDUCE the reduced dimensions are gathered first. */
enum { RULE_CANNOT_REDUCE = -1 };
void rule_label_reduction(rule *self, dimension_set over, bool keep, int reduction);

/* Starts a rule without labels. For speed it does not clear the bindings. */
void rule_init(rule *self, const op_call *call);
