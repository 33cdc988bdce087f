/* DTensors on a mesh whose first worker has a GPU, and whose others have CPUs. Every result must be
 * what it is when all have CPUs. */
#include "device/launch.h"
#include "mesh/mesh.h"
#include "support/gpu.h"

static hp_tensor on_own_device(hp_tensor x) {
    return hp_to(c, x, own_place() == 0 ? test_device_name() : "cpu");
}

static void expect_same_part(hp_tensor actual, hp_tensor expected) {
    EXPECT_OK();
    ck_assert_ptr_eq(hp_tensor_layout(c, actual), hp_tensor_layout(c, expected));
    ck_assert_str_eq(hp_tensor_device(c, actual),
                     own_place() == 0 ? test_gpu()->device.name : "cpu");
    EXPECT_SAME(local_of(actual), local_of(expected));
}

TEST(every_redistribution_gives_the_same_parts) {
    hp_tensor whole = counting(HP_INTS(5, 4));
    layout_list all = layouts_for(whole);
    for (int from = 0; from < all.count; from++) {
        hp_scope_begin(c);
        hp_tensor x = spread(whole, all.items[from]);
        for (int to = 0; to < all.count; to++) {
            hp_tensor expected = hp_dtensor_redistribute(c, x, all.items[to]);
            expect_same_part(hp_dtensor_redistribute(c, on_own_device(x), all.items[to]), expected);
        }
        EXPECT_SAME(hp_dtensor_to_full(c, on_own_device(x)), whole);
        hp_scope_end(c);
    }
}

TEST(distributing_takes_the_values_of_the_first_worker) {
    hp_tensor whole = counting(HP_INTS(5, 4));
    hp_tensor own = hp_add(c, whole, hp_integer(c, own_place()));
    hp_tensor expected = spread(whole, layout("(x, None)"));
    expect_same_part(hp_dtensor_distribute(c, on_own_device(own), layout("(x, None)")), expected);
    hp_tensor others = hp_to(c, own, own_place() == 0 ? "cpu" : test_device_name());
    EXPECT_SAME(local_of(hp_dtensor_distribute(c, others, layout("(x, None)"))),
                local_of(expected));
}

static hp_tensor gradient_of_product(hp_tensor x, hp_tensor w) {
    w = hp_detach(c, w);
    hp_tensor_set_requires_grad(c, w, true);
    hp_backward(c, total(hp_tanh(c, hp_mul(c, hp_matmul(c, x, w), hp_number(c, 1e-3)))));
    return hp_tensor_grad(c, w);
}

TEST(a_product_over_a_sharded_dimension_has_the_same_gradient) {
    hp_tensor x = spread(counting(HP_INTS(3, 5)), layout("(None, x)"));
    hp_tensor w = spread(counting(HP_INTS(5, 4)), layout("(x, None)"));
    hp_tensor expected = gradient_of_product(x, w);
    expect_same_part(gradient_of_product(on_own_device(x), on_own_device(w)), expected);
}
