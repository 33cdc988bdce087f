/* Prints the most bytes that causal attention holds, forward and backward with its inputs and their
 * gradients, on one sequence of a given length in `base`'s heads. */
#include <hp/hp.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEADS = 12, WIDTH = 64, OPERANDS = 3 };

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "Usage: attention_memory LENGTH\n");
        return 2;
    }
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_tensor inputs[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        inputs[i] =
            hp_random_normal(c, HP_FLOAT32, HP_INTS(1, HEADS, strtoll(argv[1], NULL, 10), WIDTH));
        hp_tensor_set_requires_grad(c, inputs[i], true);
    }
    hp_attention_options options = {sizeof options, .causal = true};
    hp_tensor attended = hp_attention(c, inputs[0], inputs[1], inputs[2], &options);
    hp_backward(c, hp_sum(c, attended, NULL, 0, false));
    hp_memory_usage memory = {sizeof memory};
    hp_ctx_memory(c, &memory);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    else
        printf("%lld\n", (long long)memory.peak_bytes);
    hp_ctx_destroy(c);
    return failed;
}
