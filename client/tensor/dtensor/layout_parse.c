/* Parses a layout that is written by axis names, as in `("dp", None, "tp")`. */
#include <stdlib.h>
#include <string.h>

#include "common/layout/layout.h"
#include "common/wire/signature.h"
#include "tensor/layout.h"

typedef struct layout_parser {
    hp_ctx *c;
    hp_mesh *mesh;
    const char *text;
    const char *next;
    placement placements[MESH_MAX_AXES];
} layout_parser;

/* Skips spaces, and then `token` if it comes next. Returns whether it did. */
static bool take(layout_parser *p, const char *token) {
    p->next += strspn(p->next, " ");
    bool is_word = mesh_name_length(token) > 0;
    bool is_there = strncmp(p->next, token, strlen(token)) == 0 &&
                    (!is_word || mesh_name_length(p->next) == strlen(token));
    p->next += is_there ? strlen(token) : 0;
    return is_there;
}

static bool reject(const layout_parser *p, const char *expected) {
    return REJECT(p->c,
                  "the layout %s needs %s at \"%s\"; one is written as in (\"dp\", None, \"tp\")",
                  p->text, expected, p->next);
}

/* Parses an axis's name and gives that axis its placement. Returns its number, or -1 after an
 * error. */
static int take_axis(layout_parser *p, placement given) {
    const char *quote = take(p, "\"") ? "\"" : (take(p, "'") ? "'" : "");
    size_t length = mesh_name_length(p->next);
    int axis =
        length > 0 || reject(p, "an axis") ? mesh_find_axis(p->c, p->mesh, p->next, length) : -1;
    p->next += length;
    if (axis < 0 || (!take(p, quote) && !reject(p, "a closing quote")))
        return -1;
    if (p->placements[axis].kind != HPD__PLACEMENT__KIND__REPLICATE)
        ctx_set_error(p->c, HP_ERROR_ARGUMENT, "the layout %s uses the axis %s twice", p->text,
                      p->mesh->names[axis]);
    p->placements[axis] = given;
    return ctx_ok(p->c) ? axis : -1;
}

static bool take_axis_list(layout_parser *p, int dimension) {
    for (int last = -1; !take(p, ")"); take(p, ",")) {
        int axis = take_axis(p, placement_shard(dimension, 1));
        if (axis < 0)
            return false;
        if (axis < last)
            return REJECT(p->c,
                          "in the layout %s the axes of one dimension must be in the mesh's order; "
                          "hp_mesh_select can reorder them",
                          p->text);
        last = axis;
    }
    return true;
}

static bool take_dimension(layout_parser *p, int dimension) {
    if (take(p, "None"))
        return true;
    if (!(take(p, "(") ? take_axis_list(p, dimension)
                       : take_axis(p, placement_shard(dimension, 1)) >= 0))
        return false;
    if (!take(p, "/"))
        return true;
    char *end;
    long blocks = strtol(p->next, &end, 10);
    if (blocks < 1 || blocks > INT32_MAX)
        return reject(p, "a number of blocks");
    p->next = end;
    for (placement *each = p->placements; each < p->placements + MESH_MAX_AXES; each++)
        if (placement_shards(*each, dimension))
            each->blocks = (int32_t)blocks;
    return true;
}

static bool take_partial(layout_parser *p) {
    for (int op = HP_COMM_SUM; op <= HP_COMM_MAX; op++)
        if (op != HP_COMM_PRODUCT && take(p, signature_op_name((uint32_t)op)))
            return (take(p, "(") || reject(p, "(")) && take_axis(p, placement_partial(op)) >= 0 &&
                   (take(p, ")") || reject(p, ")"));
    return reject(p, "sum, mean, min, max or its end");
}

static bool take_layout(layout_parser *p) {
    if (!take(p, "("))
        return reject(p, "(");
    for (int dimension = 0; !take(p, ")"); dimension++) {
        if (dimension == HP_MAX_RANK)
            return reject(p, ")");
        if (!take_dimension(p, dimension) ||
            (!take(p, ",") && *p->next != ')' && !reject(p, "a comma")))
            return false;
    }
    while (take(p, "") && *p->next)
        if (!take_partial(p))
            return false;
    failure why;
    return placements_check(p->placements, p->mesh->axis_count, &why) ||
           REJECT(p->c, "%s", why.text);
}

const hp_layout *hp_layout_parse(hp_ctx *c, hp_mesh *mesh, const char *text) {
    layout_parser p = {.c = c, .mesh = mesh, .text = text, .next = text};
    return ctx_require(c, mesh, "the mesh") && ctx_require(c, text, "the layout's text") &&
                   take_layout(&p)
               ? layout_find(c, mesh, p.placements)
               : NULL;
}
