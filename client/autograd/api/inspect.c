/* Lets a user walk the autograd graph from grad_fn, and writes it for Graphviz. */
#include <inttypes.h>

#include "autograd/engine/graph_task.h"
#include "hp/autograd.h"
#include "runtime/scoped_text.h"

static hp_node new_node_handle(hp_ctx *c, node *found) {
    return found ? (hp_node)scope_adopt_as(c, object_retain(found), HANDLE_NODE) : NULL;
}

static const node *node_of(hp_ctx *c, hp_node handle) {
    return scope_resolve_as(c, (hp_tensor)handle, HANDLE_NODE);
}

hp_node hp_tensor_grad_fn(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found && !node_is_leaf(found) ? new_node_handle(c, found->node) : NULL;
}

int64_t hp_tensor_output_nr(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? found->output : 0;
}

const char *hp_node_name(hp_ctx *c, hp_node handle) {
    const node *found = node_of(c, handle);
    return found ? found->name : "";
}

uint64_t hp_node_id(hp_ctx *c, hp_node handle) {
    const node *found = node_of(c, handle);
    return found ? found->sequence : 0;
}

int64_t hp_node_input_count(hp_ctx *c, hp_node handle) {
    const node *found = node_of(c, handle);
    return found ? found->input_count : 0;
}

hp_node hp_node_input(hp_ctx *c, hp_node handle, int64_t index, int64_t *output_nr) {
    const node *found = node_of(c, handle);
    if (found && (index < 0 || index >= found->input_count))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s has %d inputs, so there is no input %" PRId64,
                      found->name, found->input_count, index);
    edge along = found && ctx_ok(c) ? found->edges[index] : (edge){0};
    if (output_nr)
        *output_nr = along.output;
    return new_node_handle(c, along.source);
}

hp_tensor hp_node_leaf(hp_ctx *c, hp_node handle) {
    const node *found = node_of(c, handle);
    if (!found)
        return POISON;
    return found->op ? NULL : tensor_new_handle(c, found->outputs[0].grad_owner);
}

static void write_label_line(FILE *out, const char *text) {
    for (; *text; text++)
        fprintf(out, "%s%c", *text == '"' || *text == '\\' ? "\\" : "", *text);
    fputs("\\n", out);
}

static void write_node(FILE *out, const node *written) {
    const tensor *leaf = written->op ? NULL : written->outputs[0].grad_owner;
    const module_path *place = written->op || !leaf ? written->path : leaf->parameter_path;
    fprintf(out, "  n%" PRIu64 " [shape=%s, label=\"", written->sequence,
            written->op ? "box" : "ellipse");
    write_label_line(out, written->name);
    if (place && *place->text)
        write_label_line(out, place->text);
    fprintf(out, "%s %s\"];\n", dtype_name(written->output_specs[0].dtype),
            shape_describe(&written->output_specs[0].shape).text);
    for (int i = 0; i < written->input_count; i++) {
        edge along = written->edges[i];
        if (!along.source)
            continue;
        phrase label = along.source->output_count > 1 ? phrase_format(" [label=%d]", along.output)
                                                      : (phrase){""};
        fprintf(out, "  n%" PRIu64 " -> n%" PRIu64 "%s;\n", along.source->sequence,
                written->sequence, label.text);
    }
}

static void write_graph(hp_ctx *c, FILE *out, const void *request) {
    graph_task graph = {0};
    if (graph_task_build(c, &graph, request)) {
        fputs("digraph {\n", out);
        for (const node_task *leaf = graph.leaves; leaf; leaf = leaf->next)
            write_node(out, leaf->node);
        for (const node_task *current = graph.last; current; current = current->previous)
            write_node(out, current->node);
        fputs("}\n", out);
    }
    graph_task_destroy(c, &graph);
}

const char *hp_graph_to_dot(hp_ctx *c, const hp_tensor *outputs, int64_t count) {
    if (count < 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the count of outputs is negative");
    tensor **roots = ctx_require(c, outputs, "the list of outputs")
                         ? memory_array(c, (size_t)count, sizeof(tensor *))
                         : NULL;
    if (!roots)
        return "";
    backward_request request = {.roots = roots};
    for (int64_t i = 0; i < count; i++) {
        tensor *found = tensor_of(c, outputs[i]);
        if (found && found->requires_grad)
            roots[request.root_count++] = found;
    }
    const char *text = scoped_text(c, write_graph, &request);
    memory_free(c, roots);
    return text;
}
