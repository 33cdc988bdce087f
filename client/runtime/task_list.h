/* Runs many small tasks as one job of the thread pool, as PyTorch's foreach kernels do. A model's
 * parameters then keep as many threads busy as one large array would. */
#pragma once

#include <stddef.h>

#include "runtime/pool.h"

enum { TASK_LIST_CAPACITY = 256, TASK_LIST_ARGUMENT_BYTES = 96 };

/* A task whose items are those from `first` up to `end` in the list's numbering. */
typedef struct listed_task {
    _Alignas(max_align_t) char arguments[TASK_LIST_ARGUMENT_BYTES];
    pool_task *task;
    int64_t first;
    int64_t end;
} listed_task;

/* A list is empty if its `count` is 0. It needs no other memory, so nothing about it can fail. */
typedef struct task_list {
    int count;
    listed_task tasks[TASK_LIST_CAPACITY];
} task_list;

/* Adds a task over `count` elements, with a copy of its arguments. It runs by the end of
 * task_list_run, cut anywhere and in no order with the others. */
void task_list_add(hp_ctx *c, task_list *self, pool_task *task, const void *arguments,
                   size_t argument_bytes, int64_t count);

/* Runs the tasks that are left, and empties the list. */
void task_list_run(hp_ctx *c, task_list *self);
