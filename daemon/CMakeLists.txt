file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.c)
add_library(hpd_core STATIC ${sources})
target_link_libraries(hpd_core PUBLIC hp_program PRIVATE PkgConfig::libxxhash)

file(GLOB sources CONFIGURE_DEPENDS *.c auth/*.c broker/*.c config/*.c http/*.c net/*.c store/*.c)
add_executable(hpd ${sources})
target_link_libraries(hpd PRIVATE
    hpd_core hp_files hp_report PkgConfig::libmicrohttpd PkgConfig::libsystemd
    PkgConfig::libuv PkgConfig::sqlite3)

# The assembler takes the page's files into the program.
file(GLOB page CONFIGURE_DEPENDS page/*)
set_source_files_properties(http/assets.c PROPERTIES
    COMPILE_DEFINITIONS PAGE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/page"
    OBJECT_DEPENDS "${page}")
