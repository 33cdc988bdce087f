/* Sorts the graph topologically for a backward pass: newest node first, without recursion. */
#include "autograd/engine/graph_task.h"

static bool is_later(const node_task *a, const node_task *b) {
    return a->node->sequence > b->node->sequence;
}

/* Adds to the heap, which must have room. */
static void push_frontier(graph_task *self, node_task *found) {
    size_t place = self->frontier_count++;
    for (; place > 0 && is_later(found, self->frontier[(place - 1) / 2]); place = (place - 1) / 2)
        self->frontier[place] = self->frontier[(place - 1) / 2];
    self->frontier[place] = found;
}

static node_task *pop_frontier(graph_task *self) {
    node_task *latest = self->frontier[0];
    node_task *moved = self->frontier[--self->frontier_count];
    size_t place = 0;
    for (size_t child = 1; child < self->frontier_count; child = 2 * place + 1) {
        if (child + 1 < self->frontier_count &&
            is_later(self->frontier[child + 1], self->frontier[child]))
            child++;
        if (!is_later(self->frontier[child], moved))
            break;
        self->frontier[place] = self->frontier[child];
        place = child;
    }
    self->frontier[place] = moved;
    return latest;
}

static bool is_in_graph(const graph_task *self, const node *candidate) {
    return candidate && candidate->task && candidate->task->graph == self;
}

static void discover(hp_ctx *c, graph_task *self, node *found) {
    if (!found || is_in_graph(self, found))
        return;
    node_task **frontier = memory_make_room(c, self->frontier, self->frontier_count,
                                            &self->frontier_capacity, sizeof(node_task *));
    if (!frontier)
        return;
    self->frontier = frontier;
    node_task *added =
        memory_array(c, 1, sizeof *added + (size_t)found->output_count * sizeof(tensor *));
    if (!added)
        return;
    added->node = object_retain(found);
    added->graph = self;
    added->shadowed = found->task;
    found->task = added;
    if (found->op) {
        push_frontier(self, added);
    } else {
        added->next = self->leaves;
        self->leaves = added;
    }
}

/* Moves the frontier's nodes, and those behind them, to the running order. After an error it only
 * empties the frontier, so that every task is in a list. */
static void put_in_order(hp_ctx *c, graph_task *self) {
    while (self->frontier_count > 0) {
        node_task *next = pop_frontier(self);
        next->previous = self->last;
        *(self->last ? &self->last->next : &self->first) = next;
        self->last = next;
        for (int i = 0;
             ctx_ok(c) && next->node->sequence >= self->min_sequence && i < next->node->input_count;
             i++)
            discover(c, self, next->node->edges[i].source);
    }
}

static bool attach_targets(hp_ctx *c, graph_task *self, const backward_request *request) {
    self->links = memory_array(c, (size_t)request->target_count, sizeof *self->links);
    if (!self->links)
        return false;
    for (int64_t i = 0; i < request->target_count; i++) {
        const tensor *target = request->targets[i];
        if (!is_in_graph(self, target->node))
            continue;
        node_task *of_target = target->node->task;
        self->links[i] =
            (target_link){.index = i, .output = target->output, .next = of_target->targets};
        of_target->targets = &self->links[i];
    }
    return true;
}

/* Goes from the oldest node, so that each knows about its inputs already. */
static void count_dependencies(graph_task *self, bool wants_all) {
    for (node_task *leaf = self->leaves; leaf; leaf = leaf->next)
        leaf->is_needed = wants_all || leaf->targets;
    for (node_task *current = self->last; current; current = current->previous) {
        for (int i = 0; i < current->node->input_count; i++) {
            node_task *receiver = graph_task_receiver(self, current->node->edges[i]);
            if (!receiver)
                continue;
            receiver->dependencies++;
            current->runs = true;
        }
        current->is_needed = current->runs || current->targets;
    }
}

/* The oldest node that can lead to a target. That saves walking a long history for recent
 * targets. */
static uint64_t find_min_sequence(const backward_request *request) {
    uint64_t min_sequence = request->targets ? UINT64_MAX : 0;
    for (int64_t i = 0; request->targets && i < request->target_count; i++) {
        const node *target = request->targets[i]->node;
        if (target && !target->op)
            return 0;
        if (target && target->sequence < min_sequence)
            min_sequence = target->sequence;
    }
    return min_sequence;
}

bool graph_task_build(hp_ctx *c, graph_task *self, const backward_request *request) {
    self->min_sequence = find_min_sequence(request);
    for (int64_t i = 0; i < request->root_count; i++)
        discover(c, self, node_edge_to(c, request->roots[i]).source);
    put_in_order(c, self);
    if (!ctx_ok(c) || (request->targets && !attach_targets(c, self, request)))
        return false;
    count_dependencies(self, !request->targets);
    for (int64_t i = 0; i < request->root_count; i++)
        request->roots[i]->node->task->dependencies++;
    return true;
}

static void destroy_tasks(hp_ctx *c, node_task *first) {
    while (first) {
        node_task *done = first;
        first = done->next;
        for (int i = 0; i < done->node->output_count; i++)
            object_release(c, done->grads[i]);
        object_release(c, done->grad_buffer);
        done->node->task = done->shadowed;
        object_release(c, done->node);
        memory_free(c, done);
    }
}

void graph_task_destroy(hp_ctx *c, graph_task *self) {
    destroy_tasks(c, self->first);
    destroy_tasks(c, self->leaves);
    memory_free(c, self->links);
    memory_free(c, self->frontier);
}
