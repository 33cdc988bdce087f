/* Loads OpenBLAS, checks that it is a build that we can use, and rations its buffers.
 *
 * OpenBLAS maps a buffer when a call first finds none free, and if it cannot, tries again for ever.
 * So the buffers are mapped here beforehand, each after a check that there is room. */
#include "kernels/math/blas.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/system/resource_limits.h"
#include "kernels/context.h"
#include "kernels/family.h"
#include "runtime/context.h"

#define SONAME "libopenblas.so.0"

static const size_t BUFFER_BYTES = 128 * MIB;
static const size_t MARGIN_BYTES = 1 * MIB;

enum {
    FEWEST_TABLE_ENTRIES = 50, /* the size of OpenBLAS's table of buffers in the smallest build */
    CPU_SETS = 8,              /* of 1,024 CPUs each */
    /* Under a limit on memory, more buffers may take only one part in this many of the room. */
    ROOM_PER_BUFFER = 4
};

/* OpenBLAS's functions, which are looked up in its own handle. Every BLAS has the same names, so
 * the linker might bind them to another that the program has loaded, such as PyTorch's MKL, which
 * has other bits. */
typedef struct openblas {
    void *handle;
    __typeof__(cblas_dgemm) *dgemm;
    __typeof__(openblas_get_config) *get_config;
    __typeof__(openblas_get_corename) *get_corename;
    __typeof__(openblas_get_parallel) *get_parallel;
    __typeof__(openblas_get_num_procs) *get_num_procs;
    __typeof__(openblas_get_num_threads) *get_num_threads;
    __typeof__(openblas_set_num_threads) *set_num_threads;
    void *(*take_buffer)(int position);
    void (*return_buffer)(void *buffer);
} openblas;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t released;
    openblas library;
    int most_buffers; /* that may ever be mapped */
    int mapped_buffers;
    int permitted_threads;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER, .released = PTHREAD_COND_INITIALIZER};

/* As it loads, OpenBLAS starts a thread with a buffer for each further CPU that the caller may run
 * on, and we use none of them. Unlike OPENBLAS_NUM_THREADS, the affinity is this thread's own. */
static void *open_without_threads(void) {
    cpu_set_t usual[CPU_SETS];
    cpu_set_t single[CPU_SETS] = {0};
    CPU_SET_S((size_t)sched_getcpu(), sizeof single, single);
    bool is_narrowed = sched_getaffinity(0, sizeof usual, usual) == 0 &&
                       sched_setaffinity(0, sizeof single, single) == 0;
    void *handle = dlopen(SONAME, RTLD_LAZY | RTLD_LOCAL);
    if (is_narrowed)
        sched_setaffinity(0, sizeof usual, usual);
    return handle;
}

/* Puts the name in `missing` if the library lacks it. */
static void *find(void *handle, const char *name, const char **missing) {
    void *found = dlsym(handle, name);
    if (!found)
        *missing = name;
    return found;
}

/* Opens the library and finds its functions. On success the caller owns the handle. */
static bool load(hp_ctx *c, openblas *out) {
    void *handle = open_without_threads();
    if (!handle)
        return CTX_FAIL(c, HP_ERROR_STATE, "cannot load OpenBLAS (libopenblas0-pthread): %s%s",
                        dlerror(), resource_describe_memory_limits().text);
    const char *missing = NULL;
    openblas found = {.handle = handle,
                      .dgemm = find(handle, "cblas_dgemm", &missing),
                      .get_config = find(handle, "openblas_get_config", &missing),
                      .get_corename = find(handle, "openblas_get_corename", &missing),
                      .get_parallel = find(handle, "openblas_get_parallel", &missing),
                      .get_num_procs = find(handle, "openblas_get_num_procs", &missing),
                      .get_num_threads = find(handle, "openblas_get_num_threads", &missing),
                      .set_num_threads = find(handle, "openblas_set_num_threads", &missing),
                      .take_buffer = find(handle, "blas_memory_alloc", &missing),
                      .return_buffer = find(handle, "blas_memory_free", &missing)};
    if (missing)
        ctx_set_error(c, HP_ERROR_STATE, SONAME " lacks %s; install libopenblas0-pthread", missing);
    if (missing || !ctx_ok(c)) {
        dlclose(handle);
        return false;
    }
    *out = found;
    return true;
}

/* OpenBLAS's table of buffers has two entries for each thread that the build allows. If the program
 * loaded OpenBLAS before us, the threads that it started then hold one each. */
static int count_table_entries(const openblas *library) {
    static const char FIELD[] = "MAX_THREADS=";
    const char *field = strstr(library->get_config(), FIELD);
    int64_t most_threads = field ? strtol(field + strlen(FIELD), NULL, 10) : 1;
    int64_t entries = max_i64(2 * most_threads, FEWEST_TABLE_ENTRIES);
    return (int)(entries - min_i64(library->get_num_procs(), most_threads));
}

static bool prepare(hp_ctx *c) {
    openblas *library = &shared.library;
    if (!library->handle) {
        if (!load(c, library))
            return false;
        shared.most_buffers = count_table_entries(library);
    }
    if (library->get_parallel() == OPENBLAS_SEQUENTIAL)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "this OpenBLAS is the serial build, which is wrong under concurrent calls; "
                        "install libopenblas0-pthread");
    if (library->get_num_threads() != 1)
        library->set_num_threads(1);
    return true;
}

static bool has_room_for_buffer(int mapped) {
    return resource_can_map((1 + ROOM_PER_BUFFER * (size_t)mapped) * BUFFER_BYTES + MARGIN_BYTES);
}

/* Holding `wanted` buffers at once makes OpenBLAS map that many, and it keeps them. No GEMM may
 * be running. */
static bool map_buffers(hp_ctx *c, int wanted) {
    void *held[POOL_MAX_THREADS];
    int count = 0;
    for (; count < wanted && (count < shared.mapped_buffers || has_room_for_buffer(count)); count++)
        held[count] = shared.library.take_buffer(0);
    for (int i = 0; i < count; i++)
        shared.library.return_buffer(held[i]);
    shared.mapped_buffers = (int)max_i64(shared.mapped_buffers, count);
    if (count == 0)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory: OpenBLAS needs a buffer of %s",
                        phrase_bytes((double)BUFFER_BYTES).text);
    if (count < wanted)
        shared.most_buffers = shared.mapped_buffers;
    return true;
}

static bool await_buffers(hp_ctx *c, int wanted) {
    int needed = (int)min_i64(min_i64(shared.permitted_threads + wanted, shared.most_buffers),
                              POOL_MAX_THREADS);
    while (needed > shared.mapped_buffers && shared.permitted_threads > 0)
        pthread_cond_wait(&shared.released, &shared.lock);
    if (needed > shared.mapped_buffers && !map_buffers(c, needed))
        return false;
    while (shared.permitted_threads == shared.mapped_buffers)
        pthread_cond_wait(&shared.released, &shared.lock);
    return true;
}

/* A warning may run the user's callback, so the lock must not be held. */
static void warn_once_of_slowness(hp_ctx *c) {
    if (c->kernels->has_used_blas)
        return;
    c->kernels->has_used_blas = true;
    if (strcmp(shared.library.get_corename(), "Prescott") == 0 && kernels_available(1))
        ctx_warn(c, "OpenBLAS does not know this CPU and uses its slowest kernels; set "
                    "OPENBLAS_CORETYPE=Haswell, or SkylakeX with AVX-512");
}

bool blas_acquire(hp_ctx *c, int wanted, blas_permit *out) {
    pthread_mutex_lock(&shared.lock);
    bool is_permitted = prepare(c) && await_buffers(c, wanted);
    if (is_permitted) {
        *out = (blas_permit){
            .threads = (int)min_i64(wanted, shared.mapped_buffers - shared.permitted_threads),
            .dgemm = shared.library.dgemm};
        shared.permitted_threads += out->threads;
    }
    pthread_mutex_unlock(&shared.lock);
    if (is_permitted)
        warn_once_of_slowness(c);
    return is_permitted;
}

void blas_release(const blas_permit *permit) {
    pthread_mutex_lock(&shared.lock);
    shared.permitted_threads -= permit->threads;
    pthread_cond_broadcast(&shared.released);
    pthread_mutex_unlock(&shared.lock);
}
