# Safe inside a library: nothing here prints, exits or keeps global state.
file(GLOB sources CONFIGURE_DEPENDS *.c layout/*.c math/*.c reduce/*.c system/*.c text/*.c wire/*.c)
add_library(hp_common STATIC ${sources})
target_include_directories(hp_common PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(hp_common PRIVATE -fopenmp-simd)
target_compile_definitions(hp_common PUBLIC HP_VERSION="${PROJECT_VERSION}")
target_link_libraries(hp_common PUBLIC
    hp_proto PkgConfig::libzmq PkgConfig::libutf8proc Threads::Threads m)

# The formats on disk, which the library shares with hpctl.
file(GLOB sources CONFIGURE_DEPENDS files/*.c)
add_library(hp_files STATIC ${sources})
target_link_libraries(hp_files PUBLIC hp_common PkgConfig::jansson PkgConfig::libxxhash)

# For programs only.
file(GLOB sources CONFIGURE_DEPENDS program/*.c)
add_library(hp_program STATIC ${sources})
target_link_libraries(hp_program PUBLIC hp_files)

# What hpctl and hpd's page both make of a Report.
file(GLOB sources CONFIGURE_DEPENDS report/*.c)
add_library(hp_report STATIC ${sources})
target_link_libraries(hp_report PUBLIC hp_common PkgConfig::jansson)
