/* Runs a program's tests on one worker of a mesh. */
#include <stdlib.h>
#include <unistd.h>

#include "mesh/mesh.h"

hp_mesh *mesh;
const char *mesh_axes;
static SRunner *runner;

int on_two(void) {
    return strcmp(mesh_axes, "x=2") == 0;
}

int on_three(void) {
    return strcmp(mesh_axes, "x=3") == 0;
}

int on_four(void) {
    return strcmp(mesh_axes, "x=4") == 0;
}

int on_two_by_two(void) {
    return strcmp(mesh_axes, "x=2,y=2") == 0;
}

bool is_thinned_out(void) {
    const char *thinning = getenv("THINNING");
    return thinning && draw_below(strtol(thinning, NULL, 10)) > 0;
}

/* After a failure the workers are out of step. */
static void set_up(void) {
    if (srunner_ntests_failed(runner) > 0) {
        srunner_print(runner, CK_NORMAL);
        fflush(stdout);
        _exit(EXIT_FAILURE);
    }
    hp_scope_begin(c);
}

static void tear_down(void) {
    EXPECT_OK();
    hp_scope_end(c);
}

int main(int argc, char **argv) {
    mesh_axes = argv[argc - 1];
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    mesh = hp_job_mesh(c, NULL, mesh_axes);
    runner = test_create_runner(set_up, tear_down);
    srunner_set_fork_status(runner, CK_NOFORK);
    int status = test_run_all(runner);
    hp_ctx_destroy(c);
    return status;
}
