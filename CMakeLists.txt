cmake_minimum_required(VERSION 3.25)
project(hpd VERSION 0.1.0 DESCRIPTION "Distributed training in C for CPU machines" LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL)
    option(BUILD_TESTING "Build the tests" ON)
endif()
option(HP_WERROR "Treat warnings as errors" OFF)
set(HP_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    add_compile_options(-O3) # a project that has not chosen would get kernels many times as slow
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wformat=2 -Wundef -Wvla
    -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers
    # A result must not depend on where the compiler chooses to fuse a multiply and an add.
    -ffp-contract=off -fno-math-errno)
if(CMAKE_C_COMPILER_ID STREQUAL Clang)
    add_compile_options(-Wno-pass-failed) # a loop may stay scalar, as under a sanitizer
endif()
if(HP_WERROR)
    add_compile_options(-Werror)
endif()
if(HP_SANITIZE)
    add_compile_options(-fsanitize=${HP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${HP_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(package
        hwloc jansson libcrypto libcurl libmicrohttpd libpcre2-8 libprotobuf-c libsystemd libutf8proc
        libuv libxxhash libzmq oniguruma openblas sqlite3 zlib)
    pkg_check_modules(${package} REQUIRED IMPORTED_TARGET ${package})
endforeach()
# The readers of data files load these libraries when a file needs them; see client/io/shared_library.h.
foreach(header archive csv snappy-c zstd)
    find_path(${header}_folder ${header}.h REQUIRED)
    list(APPEND reader_include_folders ${${header}_folder})
endforeach()

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(daemon)
add_subdirectory(client)

if(SKBUILD)
    add_subdirectory(client/python)
elseif(PROJECT_IS_TOP_LEVEL)
    add_subdirectory(deploy)
endif()
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
    enable_testing()
    add_subdirectory(tests)
endif()
