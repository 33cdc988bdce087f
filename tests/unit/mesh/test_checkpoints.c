/* Checkpoints of a model with DTensors that trains in a loop of its own. FOLDER names where. */
#include <stdlib.h>

#include "common/files/file.h"
#include "mesh/mesh.h"

static const char *const LAYOUTS[] = {NULL, "(x, y)", "(None, x)", "((x, y), None)", "(y, None)"};

static hp_module *model;
static hp_optimizer *optimizer;

static void build(const char *spread_as, double start) {
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_init drawn = {sizeof drawn, .kind = HP_INIT_UNIFORM, .center = start, .spread = 1};
    hp_module_add_parameter(c, model, "w", HP_INTS(3, 5), &drawn);
    hp_module_add_parameter(c, model, "empty", HP_INTS(0, 2), NULL);
    hp_module_add_parameter(c, model, "scalar", NULL, 0,
                            &(hp_init){sizeof(hp_init), .center = start, .dtype = HP_FLOAT64});
    hp_module_add_buffer(c, model, "count", HP_INTS(2),
                         &(hp_init){sizeof(hp_init), .center = start, .dtype = HP_INT64});
    if (spread_as)
        hp_module_distribute(c, model, "w", layout(spread_as));
    hp_adamw_create(c, model, 0.1, NULL, &optimizer);
}

/* The scalar has a gradient only in some steps, and so a count of steps of its own. */
static hp_tensor take_step(bool uses_scalar) {
    hp_tensor w = hp_parameter(c, model, "w");
    hp_tensor scalar = hp_parameter(c, model, "scalar");
    hp_backward(c, total(hp_mul(c, w, w)));
    if (uses_scalar)
        hp_backward(c, hp_mul(c, scalar, scalar));
    hp_optimizer_step(c, optimizer, NULL);
    hp_tensor parts[] = {hp_dtensor_to_full(c, w), scalar, hp_buffer(c, model, "count")};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = hp_cast(c, hp_reshape(c, parts[i], HP_INTS(-1)), HP_FLOAT64);
    return hp_cat(c, parts, COUNT_OF(parts), 0);
}

static hp_checkpoints *open_folder(const char *name) {
    hp_checkpoints *opened;
    hp_checkpoints_create(c, path_in(getenv("FOLDER"), name).text, NULL, &opened);
    return opened;
}

static int each_layout(void) {
    return COUNT_OF(LAYOUTS);
}

TEST_EACH(a_state_saved_in_any_layout_goes_on_in_any_other, each_layout) {
    hp_checkpoints *folder = open_folder(phrase_format("layout %d", _i).text);
    build(LAYOUTS[_i], 3);
    take_step(true);
    hp_optimizer_set_group(c, optimizer, "w",
                           &(hp_optimizer_group_options){sizeof(hp_optimizer_group_options),
                                                         .learning_rate = &(double){0.3}});
    take_step(false);
    hp_checkpoints_save(c, folder, model, optimizer, NULL);
    hp_tensor next = take_step(true);
    for (size_t other = 0; other < COUNT_OF(LAYOUTS); other++) {
        build(LAYOUTS[other], 7);
        hp_checkpoints_load(c, folder, model, optimizer);
        ck_assert_int_eq(hp_checkpoints_step(folder), 2);
        EXPECT_SAME(take_step(true), next);
    }
}

TEST(what_does_not_fit_a_checkpoint_is_named) {
    hp_checkpoints *folder = open_folder("misfits");
    build(NULL, 3);
    hp_checkpoints_load(c, folder, model, NULL);
    EXPECT_ERROR(HP_ERROR_FILE, "there is no checkpoint in");
    hp_checkpoints_require(c, folder, "the colour", "red");
    hp_checkpoints_save(c, folder, model, NULL, NULL);
    hp_checkpoints_load(c, folder, model, optimizer);
    EXPECT_ERROR(HP_ERROR_FILE, "has no optimizer state for w");
    hp_checkpoints_require(c, folder, "the colour", "blue");
    EXPECT_ERROR(HP_ERROR_STATE, "the colour has changed from red to blue");
    hp_module_add_parameter(c, model, "more", HP_INTS(1), NULL);
    hp_checkpoints_load(c, folder, model, NULL);
    EXPECT_ERROR(HP_ERROR_FILE, "has no more");
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_checkpoints_load(c, folder, model, NULL);
    EXPECT_ERROR(HP_ERROR_FILE, "has w, but the model does not");
}

TEST(an_optimizer_with_other_settings_is_refused) {
    hp_checkpoints *folder = open_folder("settings");
    build(NULL, 3);
    hp_checkpoints_save(c, folder, model, optimizer, NULL);
    hp_adamw_create(c, model, 0.2, NULL, &optimizer);
    hp_checkpoints_load(c, folder, model, optimizer);
    EXPECT_ERROR(HP_ERROR_STATE, "learning_rate has changed from 0.1 to 0.2");
}
