/* Finds the subtrees of the summation tree, and shares its terms out among members. */
#include "common/reduce/tree.h"

static int64_t power_of_two_at_least(int64_t count) {
    int64_t power = 1;
    while (power < count)
        power *= 2;
    return power;
}

bool tree_is_subtree(span candidate, int64_t terms) {
    if (candidate.first < 0 || candidate.count < 1 || candidate.count > terms - candidate.first)
        return false;
    int64_t width = power_of_two_at_least(candidate.count);
    return candidate.first % width == 0 &&
           (candidate.count == width || candidate.first + candidate.count == terms);
}

int tree_push(tree_stack *stack, span subtree) {
    int additions = 0;
    while (stack->depth > 0) {
        span left = stack->sums[stack->depth - 1];
        span both = {.first = left.first, .count = left.count + subtree.count};
        bool siblings = left.count >= subtree.count && tree_is_subtree(both, stack->terms);
        if (!siblings)
            break;
        subtree = both;
        stack->depth--;
        additions++;
    }
    stack->sums[stack->depth++] = subtree;
    return additions;
}

span tree_share(int64_t terms, int64_t members, int64_t member) {
    int64_t share = terms / members;
    int64_t extra = terms % members;
    return (span){.first = member * share + min_i64(member, extra),
                  .count = share + (member < extra)};
}

int tree_split(span range, int64_t terms, span subtrees[TREE_MAX_SUBTREES]) {
    int count = 0;
    while (range.count > 0) {
        span largest = range;
        for (int64_t width = power_of_two_at_least(range.count) / 2;
             !tree_is_subtree(largest, terms); width /= 2)
            largest.count = width;
        subtrees[count++] = largest;
        range = (span){.first = range.first + largest.count, .count = range.count - largest.count};
    }
    return count;
}

int64_t tree_most_subtrees(int64_t terms, int64_t members) {
    return min_i64(terms, members * TREE_MAX_SUBTREES);
}
