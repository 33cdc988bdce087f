# Safe inside a library: nothing here prints, exits or keeps global state.
add_library(hp_common STATIC
    clock.c dtype.c failure.c layout.c placement.c reduce.c reduce_loops.c route.c signature.c
    text.c tree.c wire.c wire_socket.c)
target_include_directories(hp_common PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(hp_common PRIVATE -fopenmp-simd)
target_compile_definitions(hp_common PUBLIC HP_VERSION="${PROJECT_VERSION}")
target_link_libraries(hp_common PUBLIC hp_proto PkgConfig::libzmq PkgConfig::libutf8proc m)

# For programs only.
add_library(hp_program STATIC program/flags.c program/list.c program/log.c program/must.c)
target_link_libraries(hp_program PUBLIC hp_common)
