/* For tests that all the workers of a mesh run together, in one context. */
#pragma once

#include "support/blocks.h"

/* The mesh under test. The program's argument gives its axes, which are x, or x and y. */
extern hp_mesh *mesh;
extern const char *mesh_axes;

static inline const hp_layout *layout(const char *text) {
    return hp_layout_parse(c, mesh, text);
}

static inline int64_t own_place(void) {
    return hp_mesh_coordinate(c, mesh, NULL);
}

static inline hp_tensor local_of(hp_tensor t) {
    return hp_dtensor_to_local(c, t, NULL);
}

/* Another mesh of the job, named by its axes. */
static inline hp_mesh *mesh_of(const char *axes) {
    return hp_job_mesh(c, axes, axes);
}

/* A float32 tensor of 0, 1, 2... */
hp_tensor counting(const int64_t *sizes, int64_t rank);

/* A new leaf with these values in a layout, in which no place's partial is the value itself. */
hp_tensor spread(hp_tensor whole, const hp_layout *wanted);

enum { MOST_LAYOUTS = 256 };

typedef struct layout_list {
    int count;
    const hp_layout *items[MOST_LAYOUTS];
} layout_list;

/* All the layouts in which `spread` keeps the tensor's values exactly. */
layout_list layouts_for(hp_tensor whole);

/* With THINNING=n in the environment, true for all but one case in n. */
bool is_thinned_out(void);

/* Counts for TEST_EACH: a test runs once on a mesh of that form, and never on others. */
int on_two(void);
int on_three(void);
int on_four(void);
int on_two_by_two(void);

#define EXPECT_LAYOUT(t, text) \
    ck_assert_str_eq(hp_layout_format(c, hp_tensor_layout(c, t), hp_tensor_rank(c, t)), text)
