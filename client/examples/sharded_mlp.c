/* A two-layer network on a mesh: the batch is cut along dp and the hidden layer along tp. The model
 * is built on meta, so no worker ever holds a whole weight. It prints the same losses on any mesh,
 * and lists the collectives of the first step.
 *
 *   hpctl run -n 4 -- sharded_mlp dp=2,tp=2
 *
 * Without the argument it takes the mesh that `hpctl declare` gave. */
#include <hp/hp.h>
#include <stdio.h>

enum { STEPS = 300, BATCH = 63, INPUTS = 4, HIDDEN = 50 };

static hp_module *build_model(hp_ctx *c, hp_mesh *mesh) {
    hp_module *model;
    hp_init_on_device_begin(c, "meta", true);
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_linear_create(c, model, "up", INPUTS, HIDDEN, NULL, NULL);
    hp_activation_create(c, model, "gelu", hp_gelu, NULL);
    hp_linear_create(c, model, "down", HIDDEN, INPUTS, NULL, NULL);
    hp_init_on_device_end(c);

    hp_module_distribute(c, model, "up.*", hp_layout_parse(c, mesh, "(tp)"));
    hp_module_distribute(c, model, "down.weight", hp_layout_parse(c, mesh, "(None, tp)"));
    hp_module_distribute(c, model, "down.bias", hp_layout_parse(c, mesh, "(None)"));
    hp_module_to_empty(c, model, "cpu", true);
    hp_module_init_parameters(c, model);
    return model;
}

/* The network learns the sine of its inputs. Gives the loss. */
static double take_step(hp_ctx *c, hp_module *model, hp_optimizer *optimizer,
                        const hp_layout *by_rows) {
    hp_scope_begin(c);
    hp_tensor x = hp_dtensor_random_normal(c, HP_FLOAT32, HP_INTS(BATCH, INPUTS), by_rows);
    hp_tensor loss = hp_mse_loss(c, hp_call(c, model, NULL, x), hp_sin(c, x), NULL);
    hp_module_clear_grads(c, model);
    hp_backward(c, loss);
    hp_optimizer_step(c, optimizer, NULL);
    double value = hp_tensor_item(c, loss);
    hp_scope_end(c);
    return value;
}

int main(int argc, char **argv) {
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    hp_mesh *mesh = hp_job_mesh(c, NULL, argc > 1 ? argv[1] : NULL);
    hp_module *model = build_model(c, mesh);
    hp_optimizer *optimizer;
    hp_adamw_create(c, model, 0.01, NULL, &optimizer);

    bool speaks = hp_job_rank(c) == 0;
    for (int step = 1; step <= STEPS && hp_check(c) == HP_OK; step++) {
        hp_dtensor_set_debug_log(c, speaks && step == 1 ? stdout : NULL);
        double loss = take_step(c, model, optimizer, hp_layout_parse(c, mesh, "(dp)"));
        if (speaks && step % 100 == 0)
            printf("step %d: loss %.4f\n", step, loss);
    }
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
