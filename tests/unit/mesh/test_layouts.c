/* Meshes, layouts and redistribution. */

#include "mesh/mesh.h"
#include "support/golden.h"

/* As in tests/parity/make_dtensor_goldens.py. */
static const shape SHAPES[] = {{.rank = 2, .sizes = {5, 3}},
                               {.rank = 2, .sizes = {1, 7}},
                               {.rank = 2, .sizes = {10, 4}},
                               {.rank = 3, .sizes = {2, 0, 3}},
                               {0}};

static int count_shapes(void) {
    return COUNT_OF(SHAPES);
}

static phrase name_of(const hp_layout *of) {
    phrase name = {""};
    for (int axis = 0; axis < mesh->axis_count; axis++)
        text_append(name.text, sizeof name.text, " %d:%s", mesh->sizes[axis],
                    placement_describe(of->placements[axis]).text);
    return name;
}

TEST_EACH(local_parts_are_pytorchs, count_shapes) {
    golden parts = golden_open(GOLDENS "/dtensor.safetensors");
    hp_tensor whole = counting(SHAPES[_i].sizes, SHAPES[_i].rank);
    layout_list all = layouts_for(whole);
    for (int i = 0; i < all.count; i++) {
        phrase name = name_of(all.items[i]);
        if (all.items[i]->partials || strstr(name.text, "blocks"))
            continue;
        hp_tensor theirs = golden_tensor(&parts, "%d%s at %d", _i, name.text, (int)own_place());
        ck_assert_ptr_nonnull(theirs);
        hp_tensor given = own_place() == 0 ? whole : hp_neg(c, whole);
        EXPECT_SAME(local_of(hp_dtensor_distribute(c, given, all.items[i])), theirs);
        EXPECT_SAME(hp_dtensor_from_local(c, theirs, all.items[i], NULL, 0), whole);
    }
    golden_close(&parts);
}

static void check_pair(hp_tensor whole, const hp_layout *from, const hp_layout *to) {
    hp_tensor x = spread(whole, from);
    hp_tensor_set_requires_grad(c, x, true);
    hp_tensor y = hp_dtensor_redistribute(c, x, to);
    hp_backward(c, total(hp_mul(c, hp_dtensor_to_full(c, y), whole)));
    bool is_exact =
        hp_tensor_layout(c, y) == to && relative_error(y, whole, 1) == 0 &&
        relative_error(hp_tensor_grad(c, x), whole, 1) == 0 &&
        (to->partials || relative_error(local_of(y), local_of(spread(whole, to)), 1) == 0);
    ck_assert_msg(is_exact, "%s from%s to%s", hp_tensor_format(c, whole), name_of(from).text,
                  name_of(to).text);
}

TEST_EACH(every_pair_of_layouts_redistributes_values_and_gradients_exactly, count_shapes) {

    hp_tensor whole = counting(SHAPES[_i].sizes, SHAPES[_i].rank);
    layout_list all = layouts_for(whole);
    for (int i = 0; i < all.count * all.count; i++) {
        hp_scope_begin(c);
        if (!is_thinned_out())
            check_pair(whole, all.items[i / all.count], all.items[i % all.count]);
        hp_scope_end(c);
    }
}

TEST_EACH(a_strided_shard_holds_its_chunk_of_each_block, on_two_by_two) {
    hp_tensor x = hp_dtensor_distribute(c, counting(HP_INTS(9)), layout("(x/3)"));
    int64_t place = hp_mesh_coordinate(c, mesh, "x");
    if (place == 0)
        EXPECT_VALUES(local_of(x), 0, 1, 3, 4, 6, 7);
    else
        EXPECT_VALUES(local_of(x), 2, 5, 8);
    ck_assert_int_eq(hp_dtensor_local_start(c, x, 0), 2 * place);
}

static void expect_traffic(const char *from, const char *to, const char *expected) {
    char text[1024] = "";
    hp_tensor x = spread(counting(HP_INTS(8, 8)), layout(from));
    FILE *log = fmemopen(text, sizeof text, "w");
    hp_dtensor_set_debug_log(c, log);
    hp_dtensor_redistribute(c, x, layout(to));
    hp_dtensor_set_debug_log(c, NULL);
    fclose(log);
    bool is_one_line = strchr(text, '\n') == strrchr(text, '\n');
    ck_assert_msg(*expected ? strstr(text, expected) && is_one_line : !*text, "%s to %s: %s", from,
                  to, text);
}

TEST_EACH(a_redistribution_receives_only_what_the_worker_lacks, on_four) {
    expect_traffic("(x)", "(None, x)", "redistribute: all-to-all over x, 48 bytes");
    expect_traffic("(x)", "()", "all-gather over x, 192 bytes");
    expect_traffic("() sum(x)", "(x)", "reduce-scatter over x, 192 bytes");
    expect_traffic("() sum(x)", "()", "all-reduce over x, 384 bytes");
    expect_traffic("()", "(x)", "");
    expect_traffic("(x)", "() sum(x)", "");
}

TEST_EACH(on_two_axes_it_cuts_before_it_sends, on_two_by_two) {
    expect_traffic("() sum(x)", "(None, y)", "all-reduce over x, 128 bytes");
    expect_traffic("(x, y)", "(x)", "all-gather over y, 64 bytes");
}

TEST_EACH(layouts_print_as_they_are_written, on_two_by_two) {
    static const char *const TEXTS[] = {"(\"x\", None, \"y\")", "(None, (\"x\", \"y\"), None)",
                                        "(None, None, \"y\"/3) max(\"x\")"};
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++)
        ck_assert_str_eq(hp_layout_format(c, layout(TEXTS[i]), 3), TEXTS[i]);
    ck_assert_ptr_eq(layout("(x, None, y)"),
                     hp_layout_of(c, mesh,
                                  (hp_placement[]){{.kind = HP_SHARD, .dimension = 0},
                                                   {.kind = HP_SHARD, .dimension = 2}},
                                  2));
}

TEST_EACH(a_layout_that_makes_no_sense_is_refused, on_two_by_two) {
    static const char *const TEXTS[] = {"(z)",        "(x, x)", "(x",    "((y, x))",
                                        "(x) sum(x)", "(x/0)",  "(x) y", "() sum(x) max(y)"};
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++) {
        ck_assert_msg(!layout(TEXTS[i]), "%s", TEXTS[i]);
        EXPECT_ERROR(HP_ERROR_ARGUMENT, "");
    }
    hp_dtensor_distribute(c, counting(HP_INTS(4)), layout("(None, x)"));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "Shard(1) does not fit the shape [4]");
    hp_dtensor_distribute(c, counting(HP_INTS(4)), layout("(x/3)"));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "blocks");
    hp_dtensor_from_local(c, counting(HP_INTS(3)), layout("(x)"), HP_INTS(4));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "is [2], not [3]");
}

static int64_t sum_of_places(hp_mesh *over, const char *axis) {
    int64_t sum = own_place();
    hp_comm_options options = {sizeof options, .group = hp_mesh_group(c, over, axis)};
    hp_comm_all_reduce(c, &sum, &sum, 1, HP_INT64, HP_COMM_SUM, &options);
    return sum;
}

TEST_EACH(a_mesh_has_coordinates_groups_parts_and_flattened_axes, on_two_by_two) {
    int64_t x = hp_mesh_coordinate(c, mesh, "x");
    int64_t y = hp_mesh_coordinate(c, mesh, "y");
    ck_assert_int_eq(2 * x + y, hp_job_rank(c));
    ck_assert_int_eq(hp_mesh_rank_at(c, mesh, HP_INTS(1, 0)), 2);
    ck_assert_int_eq(sum_of_places(mesh, "x"), 2 + 2 * y);
    hp_mesh *row = hp_mesh_select(c, mesh, "y");
    ck_assert_int_eq(sum_of_places(row, NULL), 1 + 4 * x);
    ck_assert_int_eq(hp_mesh_rank_at(c, row, HP_INTS(1)), 2 * x + 1);
    hp_mesh *flat = hp_mesh_select(c, mesh, "all=y*x");
    ck_assert_int_eq(hp_mesh_size(c, flat, "all"), 4);
    hp_tensor t = hp_dtensor_distribute(c, counting(HP_INTS(4)), hp_layout_parse(c, flat, "(all)"));
    EXPECT_VALUES(local_of(t), (double)(2 * y + x));
    EXPECT_VALUES(t, 0, 1, 2, 3);
    hp_add(c, t, spread(counting(HP_INTS(4)), layout("()")));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "different meshes");
    hp_mesh_select(c, mesh, "z");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "z");
}
