/* A model's config.json. What is accepted must also run, on meta. */
#include "fuzz.h"
#include "hp/hp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    scratch_write("config.json", data, size);
    hp_ctx *c = library_open();
    hp_module *model;
    hp_init_on_device_begin(c, "meta", true);
    hp_status status = hp_model_create(c, scratch_folder(), NULL, &model);
    hp_init_on_device_end(c);
    hp_call(c, model, NULL, hp_tensor_empty(c, "meta", HP_INT64, HP_INTS(1, 1)));
    REQUIRE(hp_check(c) == status, hp_error(c));
    library_close(c);
    return 0;
}
