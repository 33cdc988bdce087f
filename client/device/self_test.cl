/* Does each operation of device/self_test.c on one sample in each thread. */

KERNEL(64) self_test(BUFFER(results), READ_ONLY(operands), int32_t samples) {
    BIND(float, results);
    BIND(const float, operands);
    int i = block_x() * 64 + thread_index();
    float a = operands[i];
    float b = operands[samples + i];
    float c = operands[2 * samples + i];
    results[i] = a + b;
    results[samples + i] = a * b;
    results[2 * samples + i] = fmaf(a, b, c);
    /* The product is used only here, or a compiler would have no reason to fuse it. */
    results[3 * samples + i] = fabsf(a) * b + c;
    results[4 * samples + i] = a / b;
    results[5 * samples + i] = sqrtf(a);
    results[6 * samples + i] = (float)(int32_t)float_to_bits(a);
    results[7 * samples + i] = float16_to_float(float16_from_float(a));
}
