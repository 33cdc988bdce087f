# Cross-compiles for AArch64 against Debian's arm64 libraries, which tests/aarch64/build unpacks.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
cmake_path(SET CMAKE_SYSROOT NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build/sysroot-aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc CACHE STRING "gcc for AArch64, or clang")
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)

# No package's script has run, so OpenBLAS is only in its own folder.
set(libraries ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR}
    ${libraries}/pkgconfig:${libraries}/openblas-pthread/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)

# Debian's cross compiler comes with headers of glibc too, of another revision, which must not mix
# with these. So the compiler's own headers and these go before them.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include
    OUTPUT_VARIABLE own_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
set(headers ${CMAKE_SYSROOT}/usr/include)
set(CMAKE_C_FLAGS_INIT
    "-isystem ${own_headers} -isystem ${headers}/aarch64-linux-gnu -isystem ${headers}")
