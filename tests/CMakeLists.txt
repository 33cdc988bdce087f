pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

# Tests on a device share their compiled kernels, ours and PoCL's.
set(pocl_cache ${PROJECT_BINARY_DIR}/cache/pocl)
if(DEFINED ENV{POCL_CACHE_DIR})
    set(pocl_cache $ENV{POCL_CACHE_DIR})
endif()
set(HP_GPU_TEST_ENVIRONMENT
    HP_CACHE_DIR=set:${PROJECT_BINARY_DIR}/cache POCL_CACHE_DIR=set:${pocl_cache})

add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(cluster)
if(NOT HP_SANITIZE)
    add_subdirectory(gpu)
endif()
add_subdirectory(bench)
add_subdirectory(fuzz)

if(CMAKE_EXPORT_COMPILE_COMMANDS AND NOT HP_SANITIZE)
    add_test(NAME structure COMMAND ${HP_PYTHON} -B -m pytest -q -p no:cacheprovider
        ${CMAKE_CURRENT_SOURCE_DIR}/lint/test_checks.py)
    set_tests_properties(structure PROPERTIES ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
