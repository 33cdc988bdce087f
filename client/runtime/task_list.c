/* Numbers the elements of a list's tasks end to end, and gives each task its part of a piece. */
#include "runtime/task_list.h"

#include <string.h>

#include "runtime/grain.h"

/* The first task that ends after `element`. */
static const listed_task *find_task(const task_list *self, int64_t element) {
    int low = 0;
    for (int high = self->count - 1; low < high;) {
        int middle = (low + high) / 2;
        if (self->tasks[middle].end > element)
            high = middle;
        else
            low = middle + 1;
    }
    return &self->tasks[low];
}

static void run_tasks(const void *list, piece part) {
    const listed_task *next = find_task(list, part.begin);
    for (int64_t begin = part.begin; begin < part.end; next++) {
        int64_t end = min_i64(next->end, part.end);
        next->task(next->arguments,
                   (piece){.begin = begin - next->first, .end = end - next->first});
        begin = end;
    }
}

static int64_t count_elements(const task_list *self) {
    return self->count > 0 ? self->tasks[self->count - 1].end : 0;
}

void task_list_add(hp_ctx *c, task_list *self, pool_task *task, const void *arguments,
                   size_t argument_bytes, int64_t count) {
    if (count == 0)
        return;
    if (self->count == TASK_LIST_CAPACITY)
        task_list_run(c, self);
    int64_t first = count_elements(self);
    listed_task *added = &self->tasks[self->count++];
    *added = (listed_task){.task = task, .first = first, .end = first + count};
    memcpy(added->arguments, arguments, argument_bytes);
}

void task_list_run(hp_ctx *c, task_list *self) {
    int64_t count = count_elements(self);
    pool_for(c, run_tasks, self, count, grain_spread(count, 1));
    self->count = 0;
}
