file(GLOB sources CONFIGURE_DEPENDS core/*.c)
add_library(hpd_core STATIC ${sources})
target_link_libraries(hpd_core PUBLIC hp_program PRIVATE PkgConfig::libxxhash)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(hpd ${sources})
target_link_libraries(hpd PRIVATE hpd_core PkgConfig::libuv PkgConfig::sqlite3)
