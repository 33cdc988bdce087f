# Safe inside a library: nothing here prints, exits or keeps global state.
add_library(hp_common STATIC
    address.c clock.c contact.c dealer.c dtype.c failure.c generation.c keys.c lane.c layout.c mesh.c
    placement.c reduce.c reduce_loops.c route.c signature.c text.c tile.c tree.c wire.c wire_socket.c
    wire_zap.c)
target_include_directories(hp_common PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(hp_common PRIVATE -fopenmp-simd)
target_compile_definitions(hp_common PUBLIC HP_VERSION="${PROJECT_VERSION}")
target_link_libraries(hp_common PUBLIC hp_proto PkgConfig::libzmq PkgConfig::libutf8proc m)

# The formats on disk, which the library shares with hpctl.
add_library(hp_files STATIC
    files/checkpoint_folder.c files/input.c files/manifest.c files/output.c files/path.c
    files/safetensors.c files/shard.c)
target_link_libraries(hp_files PUBLIC hp_common PkgConfig::jansson PkgConfig::libxxhash)

# For programs only.
add_library(hp_program STATIC program/flags.c program/list.c program/log.c program/must.c)
target_link_libraries(hp_program PUBLIC hp_common)

# What hpctl and hpd's page both make of a Report.
add_library(hp_report STATIC report/objects.c report/words.c)
target_link_libraries(hp_report PUBLIC hp_common PkgConfig::jansson)
