/* Tensor parallelism's styles: column-wise and row-wise linear layers, vocabulary-parallel
 * embeddings and sequence parallelism, like PyTorch's ColwiseParallel, RowwiseParallel and
 * SequenceParallel. A style only sets layouts, and the ops' sharding rules do the rest. */
#include "parallel/tensor/styles.h"

#include <inttypes.h>
#include <string.h>

#include "autograd/builtin/redistribute.h"
#include "nn/layer.h"
#include "nn/lora.h"
#include "parallel/tensor/distribute.h"
#include "runtime/sized.h"

/* Which dimension of an activation is sharded, counted from the last. */
enum { REPLICATED = -1, FEATURES = 0, POSITIONS = 1 };

/* The mark that hp_parallel_split puts on a module. */
typedef struct parallel_style {
    object base;
    hp_parallel_split_kind kind;
    hp_parallel_split_options options;

    /* Set when a plan applies the style: */
    hp_mesh *mesh;
    int input_shard;
    int output_shard;
} parallel_style;

static bool check_kind(hp_ctx *c, const hp_module *m, hp_parallel_split_kind kind) {
    if (kind == HP_SPLIT_COLUMNS || kind == HP_SPLIT_ROWS)
        return layer_is_linear(m) ||
               REJECT(c, "%s is not a linear layer, and so has no columns or rows to split%s",
                      m->path->text, layer_is_embedding(m) ? "; use HP_SPLIT_VOCABULARY" : "");
    return kind == HP_SPLIT_SEQUENCE || layer_is_embedding(m) ||
           REJECT(c, "%s is not an embedding, and so has no vocabulary to split", m->path->text);
}

hp_status hp_parallel_split(hp_ctx *c, hp_module *m, const char *pattern,
                            hp_parallel_split_kind kind, const hp_parallel_split_options *given) {
    hp_parallel_split_options options;
    if (!SIZED_READ(c, &options, given, "hp_parallel_split_options"))
        return hp_check(c);
    if (kind < HP_SPLIT_COLUMNS || kind > HP_SPLIT_SEQUENCE)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%d is not an hp_parallel_split_kind", kind);
    if (options.heads < 0 || options.blocks < 0 || options.blocks > INT32_MAX)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a split cannot have %" PRId64 " blocks and %" PRId64 " heads",
                      options.blocks, options.heads);
    options.blocks = max_i64(options.blocks, 1);
    module_matches found = module_match(c, m, pattern);
    for (size_t i = 0; i < found.count && check_kind(c, found.modules[i], kind); i++) {
        hp_module *marked = found.modules[i];
        if (marked->parallel_style && marked->parallel_style->mesh)
            ctx_set_error(c, HP_ERROR_STATE, "%s has been split already", marked->path->text);
        if (!marked->parallel_style)
            marked->parallel_style = object_create(c, sizeof(parallel_style), NULL);
        if (!ctx_ok(c) || !marked->parallel_style)
            break;
        marked->parallel_style->kind = kind;
        marked->parallel_style->options = options;
    }
    memory_free(c, found.modules);
    return c->status;
}

/* The layout that shards a dimension over the tp axis; for a negative dimension, the replicated
 * one. */
static const hp_layout *layout_sharding(hp_ctx *c, hp_mesh *mesh, int dimension, int64_t blocks) {
    placement along[MESH_MAX_AXES] = {0};
    if (dimension >= 0)
        along[0] = placement_shard(dimension, blocks);
    return layout_find(c, mesh, along);
}

static void redistribute_operand(hp_ctx *c, const parallel_style *self, hp_tensor *operand,
                                 int from_last, int64_t blocks) {
    const tensor *t = *operand ? tensor_of(c, *operand) : NULL;
    if (!t || (from_last == REPLICATED && !t->layout))
        return;
    const hp_layout *wanted = layout_sharding(
        c, self->mesh, from_last == REPLICATED ? -1 : t->shape.rank - 1 - from_last, blocks);
    if (layout_fits(c, wanted, t->dtype, &t->shape))
        *operand = builtin_redistribute(c, *operand, wanted);
}

static void prepare_input(hp_ctx *c, void *owner, hp_tensor *inputs, int64_t count) {
    const parallel_style *self = owner;
    if (count > 0)
        redistribute_operand(c, self, inputs, self->input_shard,
                             self->kind == HP_SPLIT_ROWS ? self->options.blocks : 1);
}

/* A column-wise layer's output stays sharded, for the row-wise layer that follows. */
static void prepare_output(hp_ctx *c, void *owner, hp_tensor *outputs, int64_t count) {
    const parallel_style *self = owner;
    if (count > 0 && self->kind != HP_SPLIT_COLUMNS)
        redistribute_operand(c, self, outputs, self->output_shard, 1);
}

/* Shards the parameter `name` of the module or of a child, as in "lora_B.weight", if there is
 * one. */
static void shard_parameter(hp_ctx *c, hp_module *m, const char *name, int dimension) {
    const char *dot = strchr(name, '.');
    const hp_module *owner = dot ? module_find(m, name, (size_t)(dot - name)) : m;
    const parameter *entry =
        owner ? module_find_own(owner, ROLE_PARAMETER, dot ? dot + 1 : name) : NULL;
    if (!entry || !ctx_ok(c))
        return;
    tensor *value = entry->value;
    const hp_layout *wanted =
        layout_sharding(c, m->parallel_style->mesh, dimension, m->parallel_style->options.blocks);
    if (wanted && value->layout && value->layout != wanted)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "%s cannot be split as %s, since it is, or is tied to, %s", entry->path->text,
                      layout_describe(wanted, value->shape.rank).text, tensor_summary(value).text);
    else if (wanted && !value->layout)
        distribute_in_place(c, entry->path, value, wanted);
}

static void apply_style(hp_ctx *c, hp_module *m, hp_mesh *mesh, bool is_sequence_parallel) {
    parallel_style *self = m->parallel_style;
    if (self->options.heads % mesh->sizes[0] != 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s has %" PRId64 " heads, which tp=%d does not divide",
                      m->path->text, self->options.heads, mesh->sizes[0]);
    self->mesh = mesh;
    self->input_shard = REPLICATED;
    self->output_shard = is_sequence_parallel ? POSITIONS : REPLICATED;
    switch (self->kind) {
    case HP_SPLIT_COLUMNS:
        shard_parameter(c, m, "weight", layer_of(m)->transposed ? 1 : 0);
        shard_parameter(c, m, "bias", 0);
        shard_parameter(c, m, LORA_UP ".weight", 0);
        break;
    case HP_SPLIT_ROWS:
        shard_parameter(c, m, "weight", layer_of(m)->transposed ? 0 : 1);
        shard_parameter(c, m, LORA_DOWN ".weight", 1);
        self->input_shard = FEATURES;
        break;
    case HP_SPLIT_VOCABULARY:
        shard_parameter(c, m, "weight", 0);
        break;
    case HP_SPLIT_SEQUENCE:
        self->input_shard = POSITIONS;
        self->output_shard = REPLICATED;
        break;
    }
    m->plan_hooks[FORWARD_HOOK_OF_STYLE] =
        (forward_hook){.enter = prepare_input, .leave = prepare_output, .owner = self};
}

static bool has_sequence_style(const hp_module *m) {
    bool found = m->parallel_style && m->parallel_style->kind == HP_SPLIT_SEQUENCE;
    for (size_t i = 0; !found && i < m->child_count; i++)
        found = has_sequence_style(m->children[i]);
    return found;
}

static void apply_styles_below(hp_ctx *c, hp_module *m, hp_mesh *mesh, bool is_sequence_parallel) {
    if (m->parallel_style)
        apply_style(c, m, mesh, is_sequence_parallel);
    for (size_t i = 0; i < m->child_count && ctx_ok(c); i++)
        apply_styles_below(c, m->children[i], mesh, is_sequence_parallel);
}

void parallel_styles_apply(hp_ctx *c, const parallel_plan *plan, hp_module *model) {
    hp_mesh *mesh = parallel_select_mesh(c, plan, plan->tensor_axes, 0);
    if (!mesh)
        return;
    apply_styles_below(c, model, mesh, has_sequence_style(model));
    bool divides_any = false;
    for (int64_t i = 0; i < plan->parameter_count && ctx_ok(c); i++) {
        plan_parameter *param = plan->parameters[i];
        tensor *value = param->value;
        if (!value->layout)
            distribute_in_place(c, value->parameter_path, value, layout_sharding(c, mesh, -1, 1));
        else if (value->layout->mesh != mesh)
            ctx_set_error(c, HP_ERROR_ARGUMENT,
                          "%s lies on mesh %s, but the plan's tp axis is %s; lay it out on "
                          "hp_mesh_select(c, mesh, \"tp\")",
                          plan_parameter_path(param), value->layout->mesh->name.text,
                          mesh->name.text);
        param->unsharded_layout = value->layout;
        divides_any = divides_any || (value->layout && value->layout->shards);
    }
    if (!divides_any)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the mesh has tp=%d, but no parameter is divided; mark the model's layers "
                      "with hp_parallel_split",
                      mesh->sizes[0]);
}
