/* Compiles every variant of every kernel with the real NVRTC, for the A100 and the H100, and reads
 * what ptxas says of them. It needs no GPU. With SHOW_REGISTERS=1 it prints that too. */
#include <stdio.h>
#include <stdlib.h>

#include "device/cuda/nvrtc.h"
#include "device/sources.h"
#include "support/support.h"

enum { NEWEST_MAJOR = 20 };

static const int ARCHITECTURES[] = {80, 90};

static nvrtc open_compiler(int architecture) {
    nvrtc compiler;
    failure why;
    ck_assert_msg(nvrtc_open(&compiler, NEWEST_MAJOR, architecture, &why), "%s", why.text);
    return compiler;
}

/* The code and the report are for free(). */
static char *compile(const nvrtc *compiler, const gpu_source *source, const char *variant,
                     char **report) {
    failure why;
    char *text = gpu_source_expand(source, variant, &why);
    gpu_binary code = {0};
    ck_assert_msg(text && nvrtc_compile(compiler, source->path, text, &code, report, &why),
                  "%s for sm_%d: %s", variant, compiler->architecture, why.text);
    free(text);
    return code.data;
}

static bool must_not_spill(const gpu_source *source) {
    return strstr(source->path, "gemm") || strstr(source->path, "attention");
}

/* Says which function keeps values in memory, or nothing if none does. An array that is indexed at
 * run time lies in the stack frame too, and is as slow as a spill. */
static phrase find_spill(const char *report) {
    static const char HEAD[] = "Function properties for ";
    ck_assert_msg(strstr(report, HEAD), "ptxas has described no function: %s", report);
    for (const char *at = report; (at = strstr(at, HEAD)); at++) {
        char name[128];
        int frame;
        int spilled;
        int found = sscanf(at + strlen(HEAD), "%127s%*[^0-9]%d bytes stack frame, %d bytes spill",
                           name, &frame, &spilled);
        ck_assert_msg(found == 3, "ptxas's report has another form: %.200s", at);
        if (frame > 0 || spilled > 0)
            return phrase_format("%s has a stack frame of %d bytes, and spills %d", name, frame,
                                 spilled);
    }
    return (phrase){0};
}

static void check_variant(const gpu_source *source, const char *variant, int architecture) {
    nvrtc compiler = open_compiler(architecture);
    phrase what = phrase_format("%s %s for sm_%d", source->path, variant, architecture);
    char *report = NULL;
    free(compile(&compiler, source, variant, &report));
    if (getenv("SHOW_REGISTERS"))
        printf("%s\n%s\n", what.text, report);
    phrase spill = find_spill(report);
    ck_assert_msg(!must_not_spill(source) || !spill.text[0], "%s: %s", what.text, spill.text);
    free(report);
}

static int count_sources(void) {
    int count = 0;
    while (gpu_sources[count].path)
        count++;
    return count;
}

TEST_EACH(a_source_compiles_and_the_gemm_and_attention_keep_to_registers, count_sources) {
    const gpu_source *source = &gpu_sources[_i];
    phrase variant;
    for (int i = 0; gpu_source_has_kernels(source) && gpu_source_variant(source, i, &variant);
         i++) {
        for (size_t j = 0; j < COUNT_OF(ARCHITECTURES); j++)
            check_variant(source, variant.text, ARCHITECTURES[j]);
    }
}

/* ptxas may fuse a multiply with an add unless they name their rounding. */
TEST(every_operation_on_floats_is_rounded_on_its_own_and_keeps_subnormals) {
    static const gpu_source SOURCE = {
        .path = "operations.cl",
        .text = "KERNEL(1) operations(BUFFER(x)) {\n"
                "    BIND(float, x);\n"
                "    x[0] = fmaf(x[1] * x[2] + x[3], x[4] / x[5], sqrtf(x[6]));\n"
                "}\n"};
    static const char *const EXACT[] = {"mul.rn.f32", "add.rn.f32", "fma.rn.f32", "div.rn.f32",
                                        "sqrt.rn.f32"};
    nvrtc compiler = open_compiler(90);
    compiler.emits_ptx = true;
    char *ptx = compile(&compiler, &SOURCE, "", NULL);
    for (size_t i = 0; i < COUNT_OF(EXACT); i++)
        ck_assert_msg(strstr(ptx, EXACT[i]), "there is no %s in:\n%s", EXACT[i], ptx);
    ck_assert_msg(!strstr(ptx, ".ftz") && !strstr(ptx, ".approx"), "%s", ptx);
    free(ptx);
}

TEST(a_spill_is_seen) {
    static const gpu_source SOURCE = {
        .path = "spills.cl",
        .text = "KERNEL_BOUNDS(256, 8) spills(BUFFER(x)) {\n"
                "    BIND(volatile float, x);\n"
                "    float kept[64];\n"
                "    UNROLL for (int i = 0; i < 64; i++) kept[i] = x[i];\n"
                "    UNROLL for (int i = 0; i < 64; i++) x[i] = kept[63 - i];\n"
                "}\n"};
    nvrtc compiler = open_compiler(90);
    char *report = NULL;
    free(compile(&compiler, &SOURCE, "", &report));
    ck_assert_msg(find_spill(report).text[0], "%s", report);
    free(report);
}
