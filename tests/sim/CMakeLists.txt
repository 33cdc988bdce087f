add_library(simulator OBJECT faults.c hpd.c launcher.c main.c network.c process.c program.c referee.c world.c)
target_include_directories(simulator PUBLIC ${PROJECT_SOURCE_DIR}/client ${PROJECT_SOURCE_DIR}/client/tools)
target_link_libraries(simulator PUBLIC hpd_core PkgConfig::libxxhash m)

set(session client/comm/control/registration.c client/comm/control/session.c
    client/tools/hpctl/run/restarts.c)
list(TRANSFORM session PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(simulated_session STATIC ${session})
target_include_directories(simulated_session PRIVATE ${PROJECT_SOURCE_DIR}/client ${PROJECT_SOURCE_DIR}/client/tools)
target_link_libraries(simulated_session PUBLIC hp_program PRIVATE PkgConfig::libxxhash)

function(hp_add_simulator name)
    add_executable(${name} ${ARGN})
    target_link_libraries(${name} PRIVATE simulator simulated_session)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
endfunction()

hp_add_simulator(simulate)
if(HP_SANITIZE)
    add_test(NAME simulation COMMAND simulate --count 200)
else()
    add_test(NAME simulation COMMAND simulate --count 2000)
endif()
# A stop that reaches an hpd without its state before that has learned of an earlier pause.
add_test(NAME simulation_of_a_rare_schedule COMMAND simulate --first 74252 --count 1)
set_tests_properties(simulation simulation_of_a_rare_schedule PROPERTIES LABELS faults)

# The simulator has to find each of these bugs. A copy of the source has `right` replaced by `wrong`,
# and is linked ahead of the library that has the original.
function(hp_plant_bug name source right wrong rule)
    file(READ ${PROJECT_SOURCE_DIR}/${source} sound)
    string(REPLACE "${right}" "${wrong}" spoiled "${sound}")
    if(spoiled STREQUAL sound)
        message(FATAL_ERROR "${source} no longer has \"${right}\"; plant the bug ${name} anew")
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${source})
    file(CONFIGURE OUTPUT planted/${name}.c CONTENT "@spoiled@" @ONLY)
    hp_add_simulator(simulate_${name} ${CMAKE_CURRENT_BINARY_DIR}/planted/${name}.c)
    target_compile_options(simulate_${name} PRIVATE -w)
    add_test(NAME simulation_finds_${name} COMMAND simulate_${name} --count 2000)
    set_tests_properties(simulation_finds_${name} PROPERTIES
        LABELS faults PASS_REGULAR_EXPRESSION "breaks a rule at [0-9.]+ s: .*(${rule})")
endfunction()

if(NOT HP_SANITIZE)
    hp_plant_bug(early_commit daemon/core/commit/vote.c
        "job_count(job, owes_vote) > 0" "job_count(job, owes_vote) > 1"
        "commits without the vote")
    hp_plant_bug(vote_of_old_generation daemon/core/commit/vote.c
        "!generation_equal(vote->generation, &job->generation)" "false"
        "commits without the vote")
    hp_plant_bug(repeated_vote daemon/core/commit/vote.c
        "vote->number < open_number" "false"
        "fails without need|commits without the vote")
    hp_plant_bug(forgotten_commit daemon/core/recovery/resync.c
        "decision_number(report->last_commit) > decision_number(job->info.last_commit)" "false"
        "commits twice")
    hp_plant_bug(stale_state client/comm/control/session.c
        "self->holds_state = is_answer &&" "self->holds_state |= is_answer &&"
        "a stale member contributes")
    hp_plant_bug(ignored_commit client/comm/control/session.c
        "bool is_answer =" "bool is_answer = self->rank_slot.connection == 0 &&"
        "for only some")
    hp_plant_bug(endless_job daemon/core/reconcile.c
        "job_count(job, worker_is_present) == 0" "false"
        "never ends")
    hp_plant_bug(hasty_replacement client/tools/hpctl/run/restarts.c
        "&& held->is_expendable" ""
        "the only copy")
    hp_plant_bug(revived_start daemon/core/membership.c
        "report->generation->counter <= job->info.abandoned_generation" "false"
        "fails without need|finishes after only")
endif()
