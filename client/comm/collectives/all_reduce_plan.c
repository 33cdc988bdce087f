/* Plans an all-reduce: groups the members by host, and cuts the summation tree into the leaves
 * that members bring and the branches that hosts reduce. */
#include "comm/collectives/all_reduce_plan.h"

#include <stdlib.h>
#include <string.h>

enum { MEMBER_ARRAYS = 4 };

/* Fills in `host_of`, and gives the count of hosts. */
static int32_t find_hosts(all_reduce_plan *self, const exchange *x) {
    const member_list *members = &x->members;
    int32_t hosts = 0;
    for (int32_t member = 0; member < members->count; member++) {
        const char *name = x->links->workers[members->ranks[member]]->host;
        int32_t first = 0;
        while (first < member &&
               (self->host_of[first] != first ||
                strcmp(x->links->workers[members->ranks[first]]->host, name) != 0))
            first++;
        self->host_of[member] = first;
        hosts += first == member;
    }
    return hosts;
}

bool all_reduce_plan_init(all_reduce_plan *self, const exchange *x) {
    int32_t count = x->members.count;
    self->host_of = calloc((size_t)count * MEMBER_ARRAYS, sizeof(int32_t));
    if (!self->host_of)
        return false;
    self->by_host = self->host_of + count;
    self->host_start = self->by_host + count;
    self->host_size = self->host_start + count;
    int32_t hosts = x->members.route == HPD__ROUTE__DIRECT ? find_hosts(self, x) : 1;
    self->has_two_levels = hosts > 1 && hosts < count;
    for (int32_t member = 0; member < count; member++) {
        if (!self->has_two_levels)
            self->host_of[member] = member;
        self->host_size[self->host_of[member]]++;
    }
    for (int32_t host = 0, end = 0; host < count; host++) {
        end += self->host_size[host];
        self->host_start[host] = end;
    }
    for (int32_t member = count; member-- > 0;)
        self->by_host[--self->host_start[self->host_of[member]]] = member;
    return true;
}

static void free_tree(all_reduce_plan *self) {
    free(self->leaves);
    free(self->branches);
    free(self->operands);
}

void all_reduce_plan_destroy(all_reduce_plan *self) {
    free_tree(self);
    free(self->host_of);
}

/* Lists the leaves in the tree's order. `spans` gets the terms of each. */
static void find_leaves(all_reduce_plan *self, const member_list *members, const signature *call,
                        span *spans) {
    tree_stack whole = {.terms = call->terms};
    self->leaf_count = 0;
    self->most_leaves = 0;
    for (int32_t member = 0; member < members->count; member++) {
        span own[TREE_MAX_SUBTREES];
        int count = tree_split(signature_terms_of(call, members->count, member), call->terms, own);
        for (int i = 0; i < count; i++) {
            spans[self->leaf_count] = own[i];
            self->leaves[self->leaf_count++] =
                (tree_leaf){.member = member, .additions = tree_push(&whole, own[i])};
        }
        if (member == members->self)
            self->own_leaves = count;
        if (count > self->most_leaves)
            self->most_leaves = count;
    }
}

/* Cuts the leaves from `first` up to `end`, which are all of one host, into branches. */
static void add_branches(all_reduce_plan *self, const span *spans, int64_t first, int64_t end,
                         tree_stack *whole) {
    span range = {.first = spans[first].first,
                  .count = spans[end - 1].first + spans[end - 1].count - spans[first].first};
    span subtrees[TREE_MAX_SUBTREES];
    int count = tree_split(range, whole->terms, subtrees);
    for (int i = 0; i < count; i++) {
        tree_branch added = {.host = self->host_of[self->leaves[first].member],
                             .additions = tree_push(whole, subtrees[i]),
                             .first_leaf = first};
        tree_stack alone = {.terms = whole->terms};
        for (; first < end && spans[first].first < subtrees[i].first + subtrees[i].count; first++)
            self->leaves[first].additions_in_branch = tree_push(&alone, spans[first]);
        added.leaf_count = first - added.first_leaf;
        self->branches[self->branch_count++] = added;
    }
}

static void find_branches(all_reduce_plan *self, const span *spans) {
    tree_stack whole = {.terms = self->terms};
    self->branch_count = 0;
    for (int64_t first = 0, end = 0; first < self->leaf_count; first = end) {
        while (end < self->leaf_count &&
               self->host_of[self->leaves[end].member] == self->host_of[self->leaves[first].member])
            end++;
        add_branches(self, spans, first, end, &whole);
    }
}

bool all_reduce_plan_for_call(all_reduce_plan *self, const member_list *members,
                              const signature *call) {
    int32_t first_member = call->kind == HPD__CALL__KIND__REDUCE ? 0 : call->root;
    if (call->terms == 0 || (self->terms == call->terms && self->first_member == first_member))
        return true;
    free_tree(self);
    size_t most = (size_t)tree_most_subtrees(call->terms, members->count);
    span *spans = calloc(most, sizeof *spans);
    self->leaves = calloc(most, sizeof *self->leaves);
    self->branches = calloc(most, sizeof *self->branches);
    self->operands = calloc(most, sizeof *self->operands);
    bool has_memory = spans && self->leaves && self->branches && self->operands;
    self->terms = has_memory ? call->terms : 0;
    self->first_member = first_member;
    if (has_memory) {
        find_leaves(self, members, call, spans);
        find_branches(self, spans);
    }
    free(spans);
    return has_memory;
}
