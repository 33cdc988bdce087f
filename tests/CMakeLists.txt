pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(cluster)
add_subdirectory(bench)
add_subdirectory(fuzz)

if(CMAKE_EXPORT_COMPILE_COMMANDS AND NOT HP_SANITIZE)
    add_test(NAME structure COMMAND ${HP_PYTHON} -B -m pytest -q -p no:cacheprovider
        ${CMAKE_CURRENT_SOURCE_DIR}/lint/test_checks.py)
    set_tests_properties(structure PROPERTIES ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
