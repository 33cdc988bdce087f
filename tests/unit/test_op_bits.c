/* Checks the bits of every op's samples, forward and backward: that all kernel families agree, and
 * that they are the ones in op_digests.txt, which compares this machine and compiler with others.
 *
 * Each sample runs in float32, bfloat16 and float16, on its own inputs and on awkward ones. With
 * RENEW_DIGESTS=1 the program writes the file instead of checking against it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/arithmetic.h"
#include "kernels/context.h"
#include "kernels/family.h"
#include "support/variants.h"

#define DIGESTS GOLDENS "/../../unit/op_digests.txt"

static result_hashes hash_on(const kernel_family *family, const trial *t) {
    c->kernels->family = family;
    outcome results = run(t);
    return variant_hash(&results);
}

/* Adds the variant's results to a digest, having checked that all families give them. */
static uint64_t add_variant(uint64_t digest, const variant *how) {
    hp_scope_begin(c);
    trial t = variant_load(how);
    result_hashes best = hash_on(kernels_available(0), &t);
    for (size_t family = 1; kernels_available(family); family++) {
        result_hashes other = hash_on(kernels_available(family), &t);
        if (memcmp(&other, &best, sizeof best) != 0)
            ck_abort_msg("%s: %s and %s give different %s", variant_describe(how).text,
                         kernels_available(0)->name, kernels_available(family)->name,
                         memcmp(other.outputs, best.outputs, sizeof best.outputs) != 0
                             ? "outputs"
                             : "gradients");
    }
    hp_scope_end(c);
    return XXH3_64bits_withSeed(&best, sizeof best, digest);
}

static uint64_t add_sample(uint64_t digest, int sample) {
    variant how = variant_first(sample);
    do
        digest = add_variant(digest, &how);
    while (variant_next(&how));
    return digest;
}

/* The op's line in the file. */
static phrase digest_line(const op *which) {
    uint64_t digest = 0;
    for (int sample = 0; sample < samples_count(); sample++)
        if (samples_at(sample).op == which)
            digest = add_sample(digest, sample);
    return phrase_format("%s %016" PRIx64 "\n", which->name, digest);
}

static phrase version_line(void) {
    return phrase_format("arithmetic version %d\n", ARITHMETIC_VERSION);
}

static bool is_committed(const char *line) {
    FILE *file = fopen(DIGESTS, "r");
    ck_assert_ptr_nonnull(file);
    bool is_found = false;
    for (phrase next; !is_found && fgets(next.text, sizeof next.text, file);)
        is_found = strcmp(next.text, line) == 0;
    fclose(file);
    return is_found;
}

static int when_renewing(void) {
    return getenv("RENEW_DIGESTS") != NULL;
}

static int each_op_unless_renewing(void) {
    return when_renewing() ? 0 : samples_count_ops();
}

TEST_EACH(all_families_give_the_committed_bits, each_op_unless_renewing) {
    ck_assert_msg(is_committed(version_line().text), "the digests are of another version");
    phrase line = digest_line(samples_op_at(_i));
    ck_assert_msg(is_committed(line.text),
                  "op_digests.txt lacks this line; if the op or its samples were meant to change, "
                  "see docs/arithmetic.md: %s",
                  line.text);
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(((const phrase *)a)->text, ((const phrase *)b)->text);
}

TEST_EACH(digests_on_which_all_families_agree_are_written, when_renewing) {
    size_t count = (size_t)samples_count_ops();
    phrase *lines = calloc(count, sizeof *lines);
    for (size_t i = 0; i < count; i++)
        lines[i] = digest_line(samples_op_at((int)i));
    qsort(lines, count, sizeof *lines, compare_lines);
    FILE *file = fopen(DIGESTS, "w");
    ck_assert_ptr_nonnull(file);
    fputs(version_line().text, file);
    for (size_t i = 0; i < count; i++)
        fputs(lines[i].text, file);
    free(lines);
    ck_assert_int_eq(fclose(file), 0);
}
