/* Walks the graph without recursion, newest node first. */
#include "autograd/engine/graph_task.h"

static bool is_later(const task *a, const task *b) {
    return a->node->sequence > b->node->sequence;
}

/* There must be room. */
static void push_frontier(plan *self, task *found) {
    size_t place = self->frontier_count++;
    for (; place > 0 && is_later(found, self->frontier[(place - 1) / 2]); place = (place - 1) / 2)
        self->frontier[place] = self->frontier[(place - 1) / 2];
    self->frontier[place] = found;
}

static task *pop_frontier(plan *self) {
    task *latest = self->frontier[0];
    task *moved = self->frontier[--self->frontier_count];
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

static bool is_planned(const plan *self, const node *candidate) {
    return candidate && candidate->task && candidate->task->plan == self;
}

static void discover(hp_ctx *c, plan *self, node *found) {
    if (!found || is_planned(self, found))
        return;
    task **frontier = memory_make_room(c, self->frontier, self->frontier_count,
                                       &self->frontier_capacity, sizeof(task *));
    if (!frontier)
        return;
    self->frontier = frontier;
    task *added =
        memory_array(c, 1, sizeof *added + (size_t)found->output_count * sizeof(tensor *));
    if (!added)
        return;
    added->node = object_retain(found);
    added->plan = self;
    added->shadowed = found->task;
    found->task = added;
    if (found->op) {
        push_frontier(self, added);
    } else {
        added->next = self->leaves;
        self->leaves = added;
    }
}

/* After an error it only empties the frontier, so that every task is in a list. */
static void put_in_order(hp_ctx *c, plan *self) {
    while (self->frontier_count > 0) {
        task *next = pop_frontier(self);
        next->previous = self->last;
        *(self->last ? &self->last->next : &self->first) = next;
        self->last = next;
        for (int i = 0;
             ctx_ok(c) && next->node->sequence >= self->horizon && i < next->node->input_count; i++)
            discover(c, self, next->node->edges[i].source);
    }
}

static bool attach_targets(hp_ctx *c, plan *self, const backward_request *request) {
    self->links = memory_array(c, (size_t)request->target_count, sizeof *self->links);
    if (!self->links)
        return false;
    for (int64_t i = 0; i < request->target_count; i++) {
        const tensor *target = request->targets[i];
        if (!is_planned(self, target->node))
            continue;
        task *holder = target->node->task;
        self->links[i] =
            (target_link){.index = i, .output = target->output, .next = holder->targets};
        holder->targets = &self->links[i];
    }
    return true;
}

/* Goes from the oldest node, so that each knows about its inputs already. */
static void count_dependencies(plan *self, bool wants_all) {
    for (task *leaf = self->leaves; leaf; leaf = leaf->next)
        leaf->is_needed = wants_all || leaf->targets;
    for (task *current = self->last; current; current = current->previous) {
        for (int i = 0; i < current->node->input_count; i++) {
            task *receiver = plan_receiver(self, current->node->edges[i]);
            if (!receiver)
                continue;
            receiver->awaited++;
            current->runs = true;
        }
        current->is_needed = current->runs || current->targets;
    }
}

/* Saves walking a long history for the sake of recent targets. */
static uint64_t find_horizon(const backward_request *request) {
    uint64_t horizon = request->targets ? UINT64_MAX : 0;
    for (int64_t i = 0; request->targets && i < request->target_count; i++) {
        const node *target = request->targets[i]->node;
        if (target && !target->op)
            return 0;
        if (target && target->sequence < horizon)
            horizon = target->sequence;
    }
    return horizon;
}

bool plan_build(hp_ctx *c, plan *self, const backward_request *request) {
    self->horizon = find_horizon(request);
    for (int64_t i = 0; i < request->root_count; i++)
        discover(c, self, node_edge_to(c, request->roots[i]).source);
    put_in_order(c, self);
    if (!ctx_ok(c) || (request->targets && !attach_targets(c, self, request)))
        return false;
    count_dependencies(self, !request->targets);
    for (int64_t i = 0; i < request->root_count; i++)
        request->roots[i]->node->task->awaited++;
    return true;
}

static void destroy_tasks(hp_ctx *c, task *first) {
    while (first) {
        task *done = first;
        first = done->next;
        for (int i = 0; i < done->node->output_count; i++)
            object_release(c, done->grads[i]);
        object_release(c, done->room);
        done->node->task = done->shadowed;
        object_release(c, done->node);
        memory_free(c, done);
    }
}

void plan_destroy(hp_ctx *c, plan *self) {
    destroy_tasks(c, self->first);
    destroy_tasks(c, self->leaves);
    memory_free(c, self->links);
    memory_free(c, self->frontier);
}
