/* A worker that makes the collective calls of the scenario named by its argument. */
#include <hp/hp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static hp_ctx *c;
static int64_t rank;
static bool is_odd; /* the rank that departs from the others */
static float data[16];

#define OPTIONS(...) (&(hp_comm_options){sizeof(hp_comm_options), __VA_ARGS__})

static void sum(int64_t count, hp_dtype dtype, const hp_comm_options *options) {
    hp_comm_all_reduce(c, data, data, count, dtype, HP_COMM_SUM, options);
}

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

static void sizes(void) {
    sum(is_odd ? 8 : 4, HP_FLOAT32, NULL);
}

static void kinds(void) {
    if (is_odd)
        hp_comm_barrier(c, NULL);
    else
        sum(4, HP_FLOAT32, NULL);
}

static void dtypes(void) {
    sum(4, is_odd ? HP_INT32 : HP_FLOAT32, NULL);
}

static void labels(void) {
    hp_work *first;
    sum(4, HP_FLOAT32, OPTIONS(.label = is_odd ? "bias" : "weight", .work = &first));
    hp_comm_all_reduce(c, data + 4, data + 4, 4, HP_FLOAT32, HP_COMM_SUM,
                       OPTIONS(.label = is_odd ? "weight" : "bias"));
    hp_work_wait(c, first);
}

static void ops(void) {
    hp_comm_all_reduce(c, data, data, 4, HP_FLOAT32, is_odd ? HP_COMM_MAX : HP_COMM_SUM, NULL);
}

static void roots(void) {
    hp_comm_broadcast(c, data, 4, HP_FLOAT32, is_odd, NULL);
}

static void parts(void) {
    hp_comm_all_gather(c, data, data + 8, 0, HP_FLOAT32,
                       OPTIONS(.counts = is_odd ? (int64_t[]){2, 1, 0} : (int64_t[]){1, 2, 0}));
}

static void pair_counts(void) {
    hp_comm_all_to_all(c, data, data + 8, 0, HP_FLOAT32,
                       OPTIONS(.counts = (int64_t[]){1, 1, 1},
                               .receive_counts = (int64_t[]){is_odd ? 2 : 1, 1, 1}));
}

static void groups(void) {
    hp_group *pair = rank < 2 ? hp_job_group(c, HP_INTS(0, 1), "pair") : NULL;
    hp_comm_barrier(c, OPTIONS(is_odd ? pair : NULL));
}

static void orders(void) {
    hp_group *pair = rank < 2 ? hp_job_group(c, HP_INTS(rank, 1 - rank), "pair") : NULL;
    hp_comm_barrier(c, OPTIONS(pair));
}

static void all_send(void) {
    hp_comm_send(c, data, 4, HP_FLOAT32, (rank + 1) % hp_job_size(c), NULL);
}

static void quitter(void) {
    if (!is_odd)
        hp_comm_barrier(c, NULL);
}

/* Each rank starts its calls on two groups in another order, and sends round a ring. */
static void interleaved(void) {
    int64_t size = hp_job_size(c);
    hp_group *both[] = {NULL, hp_job_group(c, (int64_t[]){0, 1, 2}, size, NULL)};
    float values[] = {1, 10, (float)rank, -1};
    hp_work *works[4];
    for (int64_t i = 0; i < 2; i++) {
        int64_t which = (i + rank) % 2;
        hp_comm_all_reduce(c, &values[which], &values[which], 1, HP_FLOAT32, HP_COMM_SUM,
                           OPTIONS(both[which], .work = &works[i]));
    }
    hp_comm_send(c, &values[2], 1, HP_FLOAT32, (rank + 1) % size, OPTIONS(.work = &works[2]));
    hp_comm_receive(c, &values[3], 1, HP_FLOAT32, (rank + size - 1) % size,
                    OPTIONS(.work = &works[3]));
    while (!hp_work_is_done(works[3]))
        usleep(100);
    for (int i = 0; i < 4; i++)
        hp_work_wait(c, works[i]);
    printf("%g %g %g\n", values[0], values[1], values[3]);
}

/* The odd rank comes to each of two calls only when it gets SIGUSR1. */
static void late(void) {
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    hp_comm_barrier(c, NULL);
    for (int i = 0; i < 2; i++) {
        say("ready");
        if (is_odd)
            sigwait(&go, &(int){0});
        sum(4, HP_FLOAT32, OPTIONS(.label = "loss"));
    }
}

static void endless(void) {
    enum { COUNT = 1000000 };
    float *values = calloc(COUNT, sizeof *values);
    for (int i = 0;
         hp_comm_all_reduce(c, values, values, COUNT, HP_FLOAT32, HP_COMM_SUM, NULL) == HP_OK; i++)
        if (i == 0)
            say("ready");
    free(values);
}

/* The odd rank ends with an error of its own while a call of its is open. */
static void abandon(void) {
    hp_work *work;
    if (is_odd) {
        hp_comm_receive(c, data, 1, HP_FLOAT32, 0, OPTIONS(.work = &work));
        hp_fail(c, HP_ERROR_USER, "gave up");
    }
    hp_comm_barrier(c, NULL);
}

/* The odd rank has an error while a call of its is open, and then waits for that call. */
static void masked(void) {
    hp_work *work;
    hp_comm_receive(c, data, 1, HP_FLOAT32, (rank + 2) % 3, OPTIONS(.work = &work));
    hp_comm_send(c, is_odd ? NULL : data + 1, 1, HP_FLOAT32, (rank + 1) % 3, NULL);
    hp_work_wait(c, work);
    hp_comm_barrier(c, NULL);
}

static void layouts(void) {
    hp_mesh *mesh = hp_job_mesh(c, NULL, "x=3");
    const hp_layout *own = hp_layout_parse(c, mesh, is_odd ? "(None, x)" : "(x)");
    hp_dtensor_to_full(c, hp_dtensor_full(c, 1, HP_FLOAT32, HP_INTS(3, 3), own));
}

static void long_labels(void) {
    char label[200];
    snprintf(label, sizeof label, "%0150d", is_odd);
    sum(4, HP_FLOAT32, OPTIONS(.label = label));
}

/* Every rank in turn broadcasts a buffer that it cannot write to. */
static void read_only(void) {
    const int64_t count = 1 << 18;
    const size_t bytes = (size_t)count * sizeof(int32_t);
    for (int64_t root = 0; root < hp_job_size(c); root++) {
        int32_t *values =
            mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int32_t i = 0; i < count; i++)
            values[i] = rank == root ? i : -1;
        mprotect(values, rank == root ? bytes : 0, PROT_READ);
        hp_comm_broadcast(c, values, count, HP_INT32, root, NULL);
        for (int32_t i = 0; i < count; i++)
            if (values[i] != i)
                hp_fail(c, HP_ERROR_USER, "a value is wrong");
        munmap(values, bytes);
    }
}

/* Rank 0 waits for the odd rank in the background, where that holds nobody up. */
static void patient(void) {
    hp_work *work = NULL;
    hp_comm_barrier(c, NULL);
    if (rank == 0)
        hp_comm_receive(c, data, 1, HP_FLOAT32, 1, OPTIONS(.work = &work));
    if (is_odd) {
        sleep(2);
        hp_comm_send(c, data, 1, HP_FLOAT32, 0, NULL);
    }
    while (!hp_work_is_done(work))
        usleep(1000);
    hp_work_wait(c, work);
    say("ready");
    if (is_odd)
        pause();
    hp_comm_send(c, data, 1, HP_FLOAT32, 1, OPTIONS(.work = &work));
    pause();
}

/* Reduces more than 2^32 bytes, of which only the root's output takes memory. Prints what else it
 * took, in MiB. */
static void huge(void) {
    const int64_t count = ((int64_t)1 << 32) + 1000;
    uint8_t *input = calloc((size_t)count, 1);
    uint8_t *output = rank == 0 ? malloc((size_t)count) : NULL;
    input[7] = 1;
    input[count / 2] = 2;
    input[count - 1] = 3;
    if (hp_comm_reduce(c, input, output, count, HP_UINT8, HP_COMM_SUM, 0, NULL) == HP_OK &&
        output) {
        int64_t total = 0;
        for (int64_t i = 0; i < count; i++)
            total += output[i];
        if (total != 12 || output[7] != 2 || output[count / 2] != 4 || output[count - 1] != 6)
            hp_fail(c, HP_ERROR_USER, "the sum is wrong");
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_maxrss / 1024 - (output ? count >> 20 : 0));
    free(input);
    free(output);
}

/* Rank 0 probes before the odd rank sends, until it has begun, and after the receive. */
static void probing(void) {
    float value = 7;
    bool before = !is_odd && hp_comm_probe(c, 1, NULL);
    hp_comm_barrier(c, NULL);
    if (is_odd) {
        hp_comm_send(c, &value, 1, HP_FLOAT32, 0, NULL);
    } else {
        while (!hp_comm_probe(c, 1, NULL) && hp_check(c) == HP_OK)
            usleep(1000);
        hp_comm_receive(c, data, 1, HP_FLOAT32, 1, NULL);
        printf("%d %g %d\n", before, data[0], hp_comm_probe(c, 1, NULL));
    }
    hp_comm_barrier(c, NULL);
}

#define SCENARIO(name) \
    { #name, name }

static const struct {
    const char *name;
    void (*play)(void);
} SCENARIOS[] = {
    SCENARIO(sizes),       SCENARIO(kinds),   SCENARIO(dtypes),      SCENARIO(labels),
    SCENARIO(ops),         SCENARIO(roots),   SCENARIO(parts),       SCENARIO(pair_counts),
    SCENARIO(groups),      SCENARIO(orders),  SCENARIO(all_send),    SCENARIO(quitter),
    SCENARIO(interleaved), SCENARIO(late),    SCENARIO(endless),     SCENARIO(abandon),
    SCENARIO(masked),      SCENARIO(layouts), SCENARIO(long_labels), SCENARIO(read_only),
    SCENARIO(patient),     SCENARIO(huge),    SCENARIO(probing)};

int main(int argc, char **argv) {
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    rank = hp_job_rank(c);
    is_odd = rank == 1;
    for (size_t i = 0; i < sizeof SCENARIOS / sizeof *SCENARIOS; i++)
        if (strcmp(SCENARIOS[i].name, argv[argc - 1]) == 0)
            SCENARIOS[i].play();
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
