/* The little languages in arguments: a mesh's axes, a selection of them, a layout, a sharding rule
 * and a size. */
#include <string.h>

#include "common/text/text.h"
#include "fuzz.h"
#include "hp/hp.h"

enum { AXES, SELECTION, LAYOUT, RULE, SIZE, TEXTS };

static hp_status pass_on(hp_ctx *c, void *payload, const hp_tensor *inputs, int64_t input_count,
                         hp_tensor *outputs, int64_t output_count) {
    (void)payload;
    (void)input_count;
    (void)output_count;
    outputs[0] = hp_clone(c, inputs[0]);
    return HP_OK;
}

static void use_layout(hp_ctx *c, hp_mesh *mesh, const char *text, const char *rule) {
    const hp_layout *layout = hp_layout_parse(c, mesh, text);
    const char *printed = hp_layout_format(c, layout, HP_MAX_RANK);
    if (hp_check(c) == HP_OK && strlen(printed) < PHRASE_SIZE - 1)
        REQUIRE(hp_layout_parse(c, mesh, printed) == layout, printed);
    hp_tensor whole = hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(6, 12));
    hp_tensor x = hp_dtensor_distribute(c, whole, layout);
    hp_tensor y;
    hp_custom_op op = {sizeof op, .name = "own", .forward = pass_on, .backward = pass_on,
                       .sharding = rule};
    hp_custom_apply(c, &op, HP_TENSORS(x, x), &y, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    scratch_part rest = {.data = data, .size = size};
    char *texts[TEXTS];
    for (int i = 0; i < TEXTS; i++) {
        scratch_part part = scratch_take(&rest);
        texts[i] = strndup((const char *)part.data, part.size);
    }
    int64_t bytes;
    REQUIRE(!text_to_bytes(texts[SIZE], &bytes) || bytes >= 0, texts[SIZE]);
    hp_ctx *c = library_open();
    hp_mesh *mesh = hp_mesh_imagine(c, texts[AXES], 0);
    if (*texts[SELECTION])
        mesh = hp_mesh_select(c, mesh, texts[SELECTION]);
    use_layout(c, mesh, texts[LAYOUT], texts[RULE]);
    library_close(c);
    for (int i = 0; i < TEXTS; i++)
        free(texts[i]);
    return 0;
}
