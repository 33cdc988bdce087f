pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(cluster)
add_subdirectory(bench)
add_subdirectory(fuzz)
