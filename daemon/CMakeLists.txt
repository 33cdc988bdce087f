add_library(hpd_core STATIC
    core/core.c core/job.c core/launch.c core/liveness.c core/membership.c core/query.c
    core/records.c core/registry.c core/catalog.c core/update.c core/vote.c)
target_link_libraries(hpd_core PUBLIC hp_program)

add_executable(hpd
    broker.c endpoint.c main.c outbox.c reduction.c router.c server.c store.c)
target_link_libraries(hpd PRIVATE hpd_core PkgConfig::libuv PkgConfig::sqlite3)
