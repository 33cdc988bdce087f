# Debian's own Python has the packages that deploy/install-deps brings; another on the PATH may not.
find_program(HP_PYTHON python3 HINTS /usr/bin REQUIRED)
find_program(PROTOC protoc REQUIRED)

add_custom_command(
    OUTPUT hpd_pb2.py
    COMMAND ${PROTOC} --proto_path=${PROJECT_SOURCE_DIR}/proto --python_out=. hpd.proto
    DEPENDS ${PROJECT_SOURCE_DIR}/proto/hpd.proto
    VERBATIM)
add_custom_target(python_protocol ALL DEPENDS hpd_pb2.py)

file(GLOB workers CONFIGURE_DEPENDS *_worker.c *_collectives.c)
foreach(source ${workers})
    cmake_path(GET source STEM worker)
    add_executable(${worker} ${worker}.c)
    target_include_directories(${worker} PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(${worker} PRIVATE hpclient m)
    set_target_properties(${worker} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
endforeach()

foreach(preloaded disk_faults system_shim tripwire)
    add_library(${preloaded} MODULE ${preloaded}.c)
    set_target_properties(${preloaded} PROPERTIES LIBRARY_OUTPUT_DIRECTORY .)
endforeach()

function(hp_add_cluster_test name)
    add_test(NAME cluster_${name}
        COMMAND ${HP_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
    set_tests_properties(cluster_${name} PROPERTIES
        LABELS "cluster;${ARGN}"
        ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR};SANITIZERS=${HP_SANITIZE};PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

hp_add_cluster_test(same_bits collectives)
hp_add_cluster_test(failures faults)
hp_add_cluster_test(recovery faults)
hp_add_cluster_test(operations faults)
hp_add_cluster_test(own_collectives faults)
hp_add_cluster_test(restarts faults)
hp_add_cluster_test(chaos faults)
hp_add_cluster_test(collectives collectives)
hp_add_cluster_test(diagnosis collectives faults)
hp_add_cluster_test(routes collectives)
hp_add_cluster_test(broker collectives)
hp_add_cluster_test(daemon)
hp_add_cluster_test(protocol)
hp_add_cluster_test(launcher faults)
hp_add_cluster_test(queries)
hp_add_cluster_test(hptrain)
hp_add_cluster_test(examples autograd)
hp_add_cluster_test(memory recompute)
hp_add_cluster_test(dtensor dtensor)
hp_add_cluster_test(parallel parallel threads)
hp_add_cluster_test(folders)
hp_add_cluster_test(variants)
hp_add_cluster_test(export)
hp_add_cluster_test(old_folders)
hp_add_cluster_test(data)
hp_add_cluster_test(records)
hp_add_cluster_test(formats)
hp_add_cluster_test(readers)
hp_add_cluster_test(hub_data)
hp_add_cluster_test(standard_input)
hp_add_cluster_test(splits)
hp_add_cluster_test(old_runs)
hp_add_cluster_test(checkpoints checkpoints faults)
hp_add_cluster_test(last_save checkpoints faults)
hp_add_cluster_test(holders checkpoints faults)
hp_add_cluster_test(released checkpoints)
hp_add_cluster_test(version_1 checkpoints)
hp_add_cluster_test(access service)
hp_add_cluster_test(limits service)
hp_add_cluster_test(service service)
hp_add_cluster_test(watching service)
hp_add_cluster_test(clients service)
# These mostly wait, set limits that a sanitizer cannot run under, or try other programs on ours.
if(NOT HP_SANITIZE)
    hp_add_cluster_test(expulsion faults)
    hp_add_cluster_test(surroundings faults)
    hp_add_cluster_test(system service)
    hp_add_cluster_test(deploy service)
    hp_add_cluster_test(api)
    hp_add_cluster_test(docs)
    hp_add_cluster_test(other_launchers service)
    hp_add_cluster_test(page service)
    hp_add_cluster_test(package service)
    hp_add_cluster_test(numpy python)
    hp_add_cluster_test(torch python)
    hp_add_cluster_test(torch_beside_gloo python)
    hp_add_cluster_test(wheel python)
    set_tests_properties(cluster_torch cluster_torch_beside_gloo PROPERTIES
        SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")
    set_tests_properties(cluster_expulsion PROPERTIES COST 500) # the longest of those that wait
endif()

# These keep both cores busy, and workers that yield to each other crawl beside another such test. So
# they run one after another, while the tests that mostly wait run beside them. Together they take
# the longest, so their cost puts them first even before CTest has timed anything.
set(busy checkpoints collectives dtensor examples memory parallel same_bits)
if(NOT HP_SANITIZE)
    list(APPEND busy package torch wheel)
endif()
list(TRANSFORM busy PREPEND cluster_)
set_tests_properties(${busy} PROPERTIES RESOURCE_LOCK cores COST 1000)
