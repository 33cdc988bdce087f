/* Whether a step of SmolLM2 can keep a big server busy: all its work on large tensors has to be in
 * jobs of the pool that have at least 64 pieces.
 *
 * The linker sends the pool's and the allocator's calls here. A job with enough pieces is left
 * out, which makes the test quick, and large blocks of memory are protected. So every fault comes
 * from a job with too few pieces, or from a loop that does not use the pool at all. */
#include <errno.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/context.h"
#include "support/support.h"

enum { THREADS = 64, MICRO_BATCHES = 2, RECORDS = 4, LENGTH = 256, TOKENS = RECORDS * LENGTH };
enum { SYSTEM_PROMPT = 32, PROMPT = 128, LORA_RANK = 16 };
enum { MOST_BLOCKS = 1024, MOST_FINDINGS = 256, FRAMES = 12 };

static const size_t SMALLEST_WATCHED = 64 << 10;

/* What may be touched between two jobs of enough pieces: four operands of the largest op for which
 * waking other threads does not pay. The smallest activation, the keys, is half as large again. */
static const size_t MOST_SERIAL_BYTES = 4 * POOL_GRAIN * sizeof(float);

/* The whole pages of an allocation. */
typedef struct watched_block {
    const void *allocation;
    char *pages;
    size_t bytes;
    bool is_touched;
} watched_block;

/* A place in the code that has touched too much. */
typedef struct serial_work {
    void *frames[FRAMES];
    int64_t pieces; /* of its job; 0 outside the pool */
} serial_work;

static size_t page_bytes;
static bool is_watching;
static watched_block blocks[MOST_BLOCKS];
static int block_count;
static size_t serial_bytes;
static int64_t running_pieces;
static int64_t wide_jobs;
static serial_work findings[MOST_FINDINGS];
static int finding_count;

/* ---- Watching memory ---- */

static void protect(watched_block *block, bool is_on) {
    mprotect(block->pages, block->bytes, is_on ? PROT_NONE : PROT_READ | PROT_WRITE);
    block->is_touched = !is_on;
}

static void watch(bool is_on) {
    is_watching = is_on;
    for (int i = 0; i < block_count; i++)
        protect(&blocks[i], is_on);
}

static void note_finding(void) {
    serial_work found = {.pieces = running_pieces};
    backtrace(found.frames, FRAMES);
    for (int i = 0; i < finding_count; i++)
        if (memcmp(&findings[i], &found, sizeof found) == 0)
            return;
    if (finding_count < MOST_FINDINGS)
        findings[finding_count++] = found;
}

static void count_fault(int number, siginfo_t *fault, void *context) {
    (void)context;
    char *page = (char *)fault->si_addr - (uintptr_t)fault->si_addr % page_bytes;
    for (watched_block *each = blocks; each < blocks + block_count; each++) {
        if (page < each->pages || page >= each->pages + each->bytes)
            continue;
        mprotect(page, page_bytes, PROT_READ | PROT_WRITE);
        each->is_touched = true;
        serial_bytes += page_bytes;
        if (serial_bytes > MOST_SERIAL_BYTES) {
            note_finding();
            protect(each, false);
            serial_bytes = 0;
        }
        return;
    }
    signal(number, SIG_DFL); /* a real crash */
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(memory_allocate) __real_memory_allocate, __wrap_memory_allocate;
__typeof__(memory_free) __real_memory_free, __wrap_memory_free;
__typeof__(pool_run) __real_pool_run, __wrap_pool_run;
__typeof__(pool_for) __wrap_pool_for;

/* A block is zeroed, as the job that would fill it may be left out. */
void *__wrap_memory_allocate(hp_ctx *context, size_t bytes) {
    char *memory = __real_memory_allocate(context, bytes);
    if (!memory || bytes < SMALLEST_WATCHED)
        return memory ? memset(memory, 0, bytes) : NULL;
    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = page_bytes - (uintptr_t)memory % page_bytes; /* this has a storage's header */
    skipped += skipped < sizeof(storage) ? page_bytes : 0;
    if (bytes < skipped + page_bytes || block_count == MOST_BLOCKS)
        return memset(memory, 0, bytes);
    watched_block *added = &blocks[block_count++];
    *added = (watched_block){.allocation = memory,
                             .pages = memory + skipped,
                             .bytes = (bytes - skipped) / page_bytes * page_bytes};
    memset(memory, 0, skipped);
    madvise(added->pages, added->bytes, MADV_DONTNEED);
    memset(added->pages + added->bytes, 0, bytes - skipped - added->bytes);
    protect(added, is_watching);
    return memory;
}

void __wrap_memory_free(hp_ctx *context, void *memory) {
    for (int i = 0; i < block_count; i++) {
        if (blocks[i].allocation != memory)
            continue;
        protect(&blocks[i], false);
        blocks[i] = blocks[--block_count];
    }
    __real_memory_free(context, memory);
}

/* ---- Watching the pool ---- */

bool __wrap_pool_run(hp_ctx *context, const pool_work *work) {
    int64_t pieces = work->count > 0 ? divide_up(work->count, work->grain) : 0;
    if (work->most_threads > 0)
        pieces = min_i64(pieces, work->most_threads);
    if (pieces >= THREADS) {
        wide_jobs++;
        serial_bytes = 0;
        for (int i = 0; is_watching && i < block_count; i++)
            if (blocks[i].is_touched)
                protect(&blocks[i], true);
        return true;
    }
    pool_work alone = *work;
    alone.most_threads = 1; /* the helpers block all signals */
    running_pieces = pieces;
    bool is_done = __real_pool_run(context, &alone);
    running_pieces = 0;
    return is_done;
}

void __wrap_pool_for(hp_ctx *context, pool_task *task, const void *arguments, int64_t count,
                     int64_t grain) {
    __wrap_pool_run(
        context,
        &(pool_work){.task = task, .arguments = arguments, .count = count, .grain = grain});
}

extern const char __executable_start;

static void print_findings(void) {
    for (const serial_work *each = findings; each < findings + finding_count; each++) {
        printf("%d pieces: addr2line -spfe %s", (int)each->pieces, program_invocation_name);
        for (int i = 0; i < FRAMES && each->frames[i]; i++)
            printf(" %#tx", (const char *)each->frames[i] - &__executable_start - 1);
        putchar('\n');
    }
    fflush(stdout);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* ---- The steps ---- */

static hp_module *model;
static bool has_prompts; /* which begin alike, and do not count in the loss */

/* The loss is of no use without the jobs that are left out, and a step whose loss is not finite
 * would skip the optimizer. So it is replaced, in a way that keeps its graph. */
static hp_tensor summed_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                             int64_t *target_count) {
    (void)payload;
    (void)step;
    int64_t tokens[TOKENS];
    int64_t targets[TOKENS];
    int64_t positions[TOKENS];
    for (int64_t i = 0; i < TOKENS; i++) {
        positions[i] = i % LENGTH;
        tokens[i] = has_prompts && positions[i] < SYSTEM_PROMPT ? positions[i] : 47 * i + index;
        targets[i] = has_prompts && positions[i] < PROMPT ? HP_IGNORED_TARGET : i;
    }
    hp_batch batch = {.size = sizeof batch,
                      .inputs = hp_tensor_from(context, tokens, HP_INT64, HP_INTS(1, TOKENS)),
                      .targets = hp_tensor_from(context, targets, HP_INT64, HP_INTS(1, TOKENS)),
                      .positions = hp_tensor_from(context, positions, HP_INT64, HP_INTS(TOKENS))};
    *target_count = TOKENS;
    hp_tensor never = hp_full(context, 0, HP_BOOL, NULL, 0);
    return hp_where(context, never, hp_model_loss(context, model, &batch), hp_number(context, 1));
}

static void build_model(void) {
    hp_job_join(c, NULL);
    pool_resize(c, THREADS);
    hp_model_create(c, SMOL, NULL, &model);
}

static void expect_enough_pieces(void) {
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_step_report report = {sizeof report};
    hp_adamw_create(c, model, 1e-3,
                    &(hp_optimizer_options){sizeof(hp_optimizer_options), .clip = 1}, &optimizer);
    hp_trainer_create(
        c, optimizer, summed_loss, NULL,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = MICRO_BATCHES},
        &trainer);
    hp_trainer_step(c, trainer, NULL); /* which allocates what lasts */
    backtrace(findings[0].frames, 1); /* its first call loads a library, which a handler must not */
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = count_fault, .sa_flags = SA_SIGINFO},
              NULL);
    wide_jobs = 0;
    watch(true);
    hp_trainer_step(c, trainer, &report);
    watch(false);
    EXPECT_OK();
    print_findings();
    ck_assert(!report.is_skipped && wide_jobs > 0 && c->pool.threads == THREADS);
    ck_assert_msg(finding_count == 0, "%d places work on too few threads", finding_count);
}

TEST(all_work_of_a_full_step_has_64_pieces) {
    build_model();
    expect_enough_pieces();
}

TEST(all_work_of_a_lora_step_on_conversations_has_64_pieces) {
    build_model();
    has_prompts = true;
    hp_lora_apply(c, model, "model.layers.*", LORA_RANK, NULL);
    expect_enough_pieces();
}

TEST(all_work_of_a_bfloat16_step_on_conversations_has_64_pieces) {
    build_model();
    has_prompts = true;
    hp_module_set_precision(c, model, HP_BFLOAT16);
    expect_enough_pieces();
}

TEST(a_loop_on_the_callers_thread_is_found) {
    hp_tensor table = hp_tensor_empty(c, "cpu", HP_UINT8, HP_INTS(MIB));
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = count_fault, .sa_flags = SA_SIGINFO},
              NULL);
    watch(true);
    memset(tensor_host_data(c, tensor_of(c, table)), 0, MIB);
    watch(false);
    ck_assert_int_eq(finding_count, 1);
}
