/* Draws a mesh's ranks, and the shards of a tensor's layout, as tables. */
#include "hpctl/query/drawings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/layout/layout.h"
#include "common/program/must.h"
#include "common/report/describe.h"
#include "hpctl/query/table.h"

enum { MOST_BANDS = 256 };

static void print_title(phrase title) {
    text_make_printable(title.text, strlen(title.text), "");
    puts(title.text);
}

static phrase describe_row(const Hpd__Mesh *mesh, size_t position) {
    phrase place = {""};
    for (size_t axis = 0; axis + 1 < mesh->n_axes; axis++)
        text_append(place.text, sizeof place.text, "%s%s=%u", axis > 0 ? "," : "",
                    mesh->axes[axis]->name, mesh_coordinate(mesh, position, axis));
    return place;
}

static void draw_mesh(const Hpd__Report *report, const Hpd__Mesh *mesh) {
    const Hpd__Axis *inner = mesh->axes[mesh->n_axes - 1];
    table grid = {.columns = 1 + inner->size};
    table_add(&grid, "%s", "");
    for (uint32_t column = 0; column < inner->size; column++)
        table_add(&grid, "%s=%u", inner->name, column);
    for (size_t position = 0; position < mesh->n_ranks; position++) {
        uint32_t rank = mesh->ranks[position];
        if (mesh_coordinate(mesh, position, mesh->n_axes - 1) == 0)
            table_add(&grid, "%s", describe_row(mesh, position).text);
        table_add(&grid, "rank %u on %s", rank,
                  rank < report->n_workers ? report->workers[rank]->host : "?");
    }
    table_finish(&grid);
}

void draw_meshes(const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_meshes; i++) {
        const Hpd__Mesh *mesh = report->meshes[i];
        if (i > 0)
            putchar('\n');
        print_title(phrase_format(
            "%.100s: %s%s", mesh->name, mesh_describe(mesh).text,
            report_mesh_is_placed(mesh) ? "" : ", declared; its workers have yet to join"));
        if (report_mesh_is_placed(mesh))
            draw_mesh(report, mesh);
    }
}

/* The ranges that a dimension is cut into: band i is from edges[i] up to edges[i + 1]. */
typedef struct dimension_bands {
    int dimension;
    int count;
    int64_t edges[MOST_BANDS + 1];
} dimension_bands;

static dimension_bands find_bands(const Hpd__Layout *layout, const Hpd__Mesh *mesh, int dimension) {
    dimension_bands found = {.dimension = dimension};
    for (int64_t at = 0; at < layout->shape[dimension] && found.count < MOST_BANDS;
         found.edges[++found.count] = at) {
        size_t position = 0;
        while (!stripe_meets(layout_stripe(layout, mesh, position, dimension), at, at + 1))
            position++;
        at += layout_stripe(layout, mesh, position, dimension).count;
    }
    return found;
}

/* A layout that is being drawn. `at` is the current block, by its band in each dimension. */
typedef struct layout_drawing {
    const Hpd__Layout *layout;
    const Hpd__Mesh *mesh;
    int rank;
    dimension_bands bands[LAYOUT_MAX_DIMENSIONS];
    int at[LAYOUT_MAX_DIMENSIONS];
} layout_drawing;

static phrase describe_band(const layout_drawing *p, int dimension) {
    const int64_t *edges = &p->bands[dimension].edges[p->at[dimension]];
    return phrase_format("%" PRId64 ":%" PRId64, edges[0], edges[1]);
}

static phrase describe_holders(const layout_drawing *p) {
    rank_list holders = {0};
    for (size_t position = 0; position < p->mesh->n_ranks; position++) {
        bool holds = layout_is_held_at(p->layout, p->mesh, position);
        for (int dimension = 0; holds && dimension < p->rank; dimension++) {
            const int64_t *edges = &p->bands[dimension].edges[p->at[dimension]];
            holds = stripe_meets(layout_stripe(p->layout, p->mesh, position, dimension), edges[0],
                                 edges[1]);
        }
        if (holds)
            rank_list_add(&holders, p->mesh->ranks[position]);
    }
    return rank_list_describe(&holders);
}

/* The last dimension runs across, and all the others down. */
static void add_rows(table *grid, layout_drawing *p, int dimension, phrase label) {
    bool is_across = dimension + 1 == p->rank;
    if (is_across)
        table_add(grid, "%s", label.text);
    for (p->at[dimension] = 0; p->at[dimension] < p->bands[dimension].count; p->at[dimension]++) {
        if (is_across)
            table_add(grid, "%s", describe_holders(p).text);
        else
            add_rows(grid, p, dimension + 1,
                     phrase_format("%s%s%s", label.text, dimension > 0 ? ", " : "",
                                   describe_band(p, dimension).text));
    }
}

void draw_layout(const Hpd__Report *report) {
    const Hpd__Layout *layout = report->layouts[0];
    layout_drawing p = {
        .layout = layout, .mesh = report_find_mesh(report, layout), .rank = (int)layout->n_shape};
    if (!p.mesh)
        return;
    print_title(phrase_format("%s:", layout->name));
    print_title(phrase_format("%s %s as %s on mesh %s, version %" PRIu64, dtype_name(layout->dtype),
                              phrase_shape(layout->shape, layout->n_shape).text,
                              layout_describe_by_axes(layout, p.mesh).text, layout->mesh,
                              layout->version));
    if (p.rank == 0 || layout_bytes(layout) == 0)
        return;
    for (int dimension = 0; dimension < p.rank; dimension++)
        p.bands[dimension] = find_bands(layout, p.mesh, dimension);
    int last = p.rank - 1;
    table grid = {.columns = 1 + (size_t)p.bands[last].count};
    table_add(&grid, "%s", "");
    for (p.at[last] = 0; p.at[last] < p.bands[last].count; p.at[last]++)
        table_add(&grid, "%s", describe_band(&p, last).text);
    add_rows(&grid, &p, 0, (phrase){""});
    table_finish(&grid);
}
