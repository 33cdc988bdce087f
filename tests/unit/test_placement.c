/* Where hpctl run puts workers, on machines that hwloc makes up. */
#include <stdlib.h>

#include "common/text/text.h"
#include "hpctl/run/places.h"
#include "support/support.h"

/* Linux numbers the second hyperthreads after all the first. */
#define TWO_SOCKETS "pack:2 numa:1 l3:1 core:4 pu:2(indexes=2*8:1*2)"

static machine host;

static void make_up(const char *description) {
    failure why;
    machine_destroy(&host);
    setenv("HWLOC_SYNTHETIC", description, true);
    ck_assert(machine_discover(&host, &why) && host.is_made_up);
}

static hwloc_bitmap_t cpus_of(const char *list) {
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(cpus, list);
    return cpus;
}

/* Takes the machine as it has been changed since make_up, by way of XML. */
static void reload(void) {
    char *xml;
    int length;
    failure why;
    hwloc_topology_export_xmlbuffer(host.topology, &xml, &length, 0);
    setenv("HWLOC_XMLFILE", temporary_file(xml, (size_t)length - 1).text, true);
    unsetenv("HWLOC_SYNTHETIC");
    hwloc_free_xmlbuffer(host.topology, xml);
    machine_destroy(&host);
    ck_assert(machine_discover(&host, &why));
    unsetenv("HWLOC_XMLFILE");
}

static void allow_only(const char *list) {
    hwloc_bitmap_t cpus = cpus_of(list);
    hwloc_topology_restrict(host.topology, cpus, 0);
    hwloc_bitmap_free(cpus);
    reload();
}

static void add_kind(const char *list, int efficiency, const char *megahertz) {
    hwloc_bitmap_t cpus = cpus_of(list);
    struct hwloc_info_s clock = {.name = "FrequencyMaxMHz", .value = (char *)megahertz};
    hwloc_cpukinds_register(host.topology, cpus, efficiency, megahertz != NULL, &clock, 0);
    hwloc_bitmap_free(cpus);
}

/* Each worker's CPUs and threads, as in "0-3:4 4-7:4". */
static phrase describe(int64_t workers, int64_t threads) {
    worker_places made = places_make(&host, workers, threads);
    phrase text = {""};
    for (int64_t i = 0; i < workers; i++) {
        phrase cpus;
        hwloc_bitmap_list_snprintf(cpus.text, sizeof cpus.text, made.items[i].cpus);
        text_append(text.text, sizeof text.text, "%s%s:%d", i > 0 ? " " : "", cpus.text,
                    (int)made.items[i].threads);
    }
    places_destroy(&made);
    return text;
}

static void expect_places(int64_t workers, int64_t threads, const char *expected) {
    phrase found = describe(workers, threads);
    ck_assert_str_eq(found.text, expected);
}

TEST(workers_get_whole_cores_side_by_side_and_a_thread_for_each) {
    make_up(TWO_SOCKETS);
    expect_places(1, 0, "0-15:8");
    expect_places(2, 0, "0-3,8-11:4 4-7,12-15:4");
    expect_places(3, 0, "0-1,8-9:2 2-4,10-12:3 5-7,13-15:3");
    expect_places(2, 1, "0-3,8-11:1 4-7,12-15:1");
    expect_places(2, 8, "0-3,8-11:8 4-7,12-15:8");
}

TEST(workers_that_outnumber_the_cores_share_a_node_if_they_fill_the_nodes_evenly) {
    make_up("pack:2 numa:1 core:2 pu:1");
    expect_places(6, 0, "0-1:1 0-1:1 0-1:1 2-3:1 2-3:1 2-3:1");
    expect_places(5, 0, "0-3:1 0-3:1 0-3:1 0-3:1 0-3:1");
    expect_places(4, 2, "0-1:2 0-1:2 2-3:2 2-3:2");
}

TEST(workers_share_a_node_if_one_would_have_fewer_cpus_than_threads) {
    make_up("pack:2 numa:1 core:5 pu:2");
    expect_places(4, 4, "0-3:4 4-9:4 10-13:4 14-19:4");
    expect_places(4, 5, "0-9:5 0-9:5 10-19:5 10-19:5");
}

static const char *const SHAPES[] = {"pu:1",
                                     "pu:7",
                                     "pack:2 numa:1 core:5 pu:2",
                                     "pack:3 numa:1 core:7 pu:4",
                                     "pack:2 numa:2 l3:3 core:3 pu:2",
                                     "pack:1 [numa] [numa] l3:2 core:6 pu:1"};

static int each_shape(void) {
    return COUNT_OF(SHAPES);
}

/* That is why two launches on one machine cannot crowd some cores while others idle. */
TEST_EACH(any_number_of_workers_loads_every_core_alike, each_shape) {
    make_up(SHAPES[_i]);
    for (int64_t workers = 1; workers <= 2 * host.core_count + 1; workers++) {
        worker_places made = places_make(&host, workers, 0);
        double fair = (double)workers / host.core_count;
        for (const machine_core *core = host.cores; core < host.cores + host.core_count; core++) {
            int users = 0;
            double load = 0;
            for (const worker_place *each = made.items; each < made.items + workers; each++) {
                bool uses = hwloc_bitmap_intersects(each->cpus, core->cpus);
                ck_assert(!uses || hwloc_bitmap_isincluded(core->cpus, each->cpus));
                ck_assert(fair > 1 || fabs(each->cores - 1 / fair) < 1);
                users += uses;
                load += uses ? 1.0 / each->cores : 0;
            }
            ck_assert(fair > 1 ? fabs(load - fair) < 1e-9 : users == 1);
        }
        places_destroy(&made);
    }
}

TEST(workers_that_divide_the_nodes_evenly_never_straddle_two) {
    make_up("pack:2 numa:2 core:7 pu:2");
    for (int64_t workers = 4; workers <= 64; workers += 4) {
        worker_places made = places_make(&host, workers, 0);
        for (int64_t i = 0; i < workers; i++) {
            ck_assert_int_eq(hwloc_bitmap_weight(made.items[i].memory), 1);
            ck_assert_int_eq(hwloc_bitmap_first(made.items[i].memory), i * 4 / workers);
        }
        places_destroy(&made);
    }
}

TEST(only_the_allowed_cpus_are_used) {
    make_up(TWO_SOCKETS);
    allow_only("1-2,9,12-13");
    expect_places(2, 0, "1-2,9:2 12-13:2");
    make_up(TWO_SOCKETS);
    allow_only("4-7");
    expect_places(2, 0, "4-5:2 6-7:2");
    ck_assert_int_eq(places_most_workers(&host, 0), 1);
}

TEST(a_quota_lowers_the_threads_and_the_workers_but_leaves_them_all_the_cores) {
    make_up("pack:2 numa:1 l3:4 core:8 pu:1");
    host.quota = 5.5;
    expect_places(2, 0, "0-31:2 32-63:2");
    ck_assert_int_eq(places_most_workers(&host, 0), 1);
    ck_assert_int_eq(places_most_workers(&host, 2), 2);
    host.quota = 32;
    ck_assert_int_eq(places_most_workers(&host, 0), 4);
    host.quota = 0.5;
    expect_places(2, 0, "0-31:1 32-63:1");
    ck_assert_int_eq(places_most_workers(&host, 0), 1);
}

TEST(every_worker_gets_its_share_of_the_fast_cores_and_of_the_slow) {
    make_up("core:10 pu:1");
    add_kind("0-1", 1, "4700");
    add_kind("2-9", 0, "3500");
    reload();
    expect_places(2, 0, "0,2-5:5 1,6-9:5");
    expect_places(4, 0, "2-4:3 0,5:2 6-8:3 1,9:2");
    make_up("l3:2 core:2 pu:1");
    add_kind("0-1", 0, NULL);
    add_kind("2-3", 1, NULL);
    reload();
    expect_places(2, 0, "0,2:2 1,3:2");
    ck_assert_int_eq(places_most_workers(&host, 0), 1);
}

TEST(cores_that_only_boost_a_little_higher_are_no_kind_of_their_own) {
    make_up("core:4 pu:1");
    add_kind("0-1", 1, "5000");
    add_kind("2-3", 0, "4800");
    reload();
    expect_places(2, 0, "0-1:2 2-3:2");
}

TEST(a_machine_suits_a_worker_for_each_cache_or_node_with_up_to_16_cores) {
    static const struct {
        const char *shape;
        int64_t workers;
    } CASES[] = {{"core:16 pu:2", 1},
                 {TWO_SOCKETS, 2},
                 {"pack:2 numa:1 l3:8 core:8 pu:2", 16},
                 {"pack:2 l3:1 group:4 numa:1 core:14 pu:2", 8},
                 {"pack:2 numa:1 l3:1 core:28 pu:2", 4},
                 {"core:80 pu:1", 5}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        make_up(CASES[i].shape);
        ck_assert_int_eq(places_most_workers(&host, 0), CASES[i].workers);
    }
    ck_assert(places_is_even(&host, 3) && !places_is_even(&host, 30));
}
