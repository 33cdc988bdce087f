/* Sharding rules. As in an einsum, a rule gives labels to the dimensions along which an op can work
 * on pieces. For each axis of the mesh the solver picks one label, or none, and that decides every
 * operand's placement:
 *
 * - An operand that has the label is sharded there.
 * - An input without it is replicated, and an output without it is partial.
 *
 * A dimension without a label is made whole first. */
#pragma once

#include "autograd/dispatch/dispatch.h"

enum { RULE_MAX_LABELS = 2 * HP_MAX_RANK, RULE_MAX_BINDINGS = 2 * OP_MAX_OPERANDS * HP_MAX_RANK };

/* Operands are numbered with the inputs first. */
#define RULE_OUTPUT(call, index) ((call)->input_count + (index))

/* The label runs through each of `blocks` equal blocks of the dimension. Where its lengths differ
 * between operands, it can be sharded only by what divides them all. */
typedef struct binding {
    int8_t label;
    int8_t operand;
    int16_t dimension;
    int32_t blocks;
} binding;

typedef uint32_t label_set;

struct rule {
    const op_call *call;
    int label_count;
    int reduction;           /* the hp_comm_op that completes an output without the label */
    label_set need_elements; /* no place may be left without any */
    label_set need_order;    /* a place's elements must follow each other in the whole */
    label_set joined;        /* the kernel joins the places' results, so an output is replicated */
    operand_set addends;     /* inputs that are added to such an output, and so become partial */
    /* Up to two sets of inputs in which the op is linear: if all of one are partial sums or means,
     * so are the outputs. */
    operand_set linear[2];
    const hp_layout *preferred; /* for the first output, which would otherwise be moved there */
    const hp_layout *forced;    /* instead of all that, for the one input and the one output */
    int binding_count;
    binding bindings[RULE_MAX_BINDINGS];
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

/* Both leave out an operand that is absent. */
void rule_bind_blocks(rule *self, int label, int operand, int dimension, int64_t blocks);

static inline void rule_bind(rule *self, int label, int operand, int dimension) {
    rule_bind_blocks(self, label, operand, dimension, 1);
}

/* A new label for this dimension of all operands but the inputs in `except`. */
int rule_label_all(rule *self, int dimension, operand_set except);

/* Those for every dimension of the first output but the ones in `whole`. */
void rule_label_all_but(rule *self, dimension_set whole, operand_set except);

/* Labels the first output's dimensions, but for the `skipped` last, in all the operands that do not
 * broadcast there. */
void rule_label_broadcast(rule *self, int skipped, operand_set except);

/* Labels the ways in which a cut of one operand's dimensions from `first` up to `end` is a cut of
 * the other's, which hold the same elements in the same order. */
typedef struct dimension_range {
    int operand;
    int first;
    int end;
} dimension_range;

void rule_label_reshaped(rule *self, dimension_range a, dimension_range b);

/* Ready-made rules: element by element, with broadcasting; and row by row, with the last dimension
 * whole. */
void rule_elementwise(rule *self);
void rule_by_rows(rule *self);

/* For a reduction of the first input. Without a `reduction` the reduced dimensions are made whole.
 */
enum { RULE_CANNOT_REDUCE = -1 };
void rule_label_reduction(rule *self, dimension_set over, bool keep, int reduction);

/* Fills `layouts`, for each operand, with the choice that moves the fewest bytes. A plain input
 * counts as replicated. */
bool rule_solve(hp_ctx *c, const rule *self, hp_mesh *mesh, const hp_layout **layouts);

/* The same, remembered. */
bool rule_solve_cached(hp_ctx *c, const rule *self, hp_mesh *mesh, const hp_layout **layouts);

/* A rule without labels. It leaves the bindings' memory as it is. */
void rule_init(rule *self, const op_call *call);
