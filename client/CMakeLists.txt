# How the library's own sources are built. Its tests use this too, to reach inside.
add_library(hpclient_inside INTERFACE)
target_include_directories(hpclient_inside INTERFACE . include)
target_compile_options(hpclient_inside INTERFACE -fopenmp-simd)
target_link_libraries(hpclient_inside INTERFACE
    hp_files PkgConfig::libpcre2-8 PkgConfig::oniguruma PkgConfig::zlib Threads::Threads
    ${CMAKE_DL_LIBS})
# OpenBLAS is loaded at run time; see kernels/math/blas.c.
target_include_directories(hpclient_inside SYSTEM INTERFACE ${openblas_INCLUDE_DIRS})
target_include_directories(hpclient_inside SYSTEM INTERFACE ${reader_include_folders})

add_subdirectory(kernels)

set(layers runtime device kernels comm tensor autograd ops nn optim io tokenizer template data
    checkpoint parallel train models)
list(TRANSFORM layers APPEND /*.c OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "^kernels/(table.c|float64/|vector/)") # built for each family

# The GPUs' kernels are compiled at run time, so the library holds their sources and the headers that
# those share with the host.
set(gpu_shared_headers
    kernels/map_op.h
    kernels/math/gemm_format.h
    kernels/math/integer_power.h
    kernels/nn/factors.h
    kernels/vector/activation.h
    kernels/vector/adamw.h
    kernels/vector/draw.h
    kernels/vector/functions.h
    kernels/vector/power.h
    kernels/vector/probability.h
    kernels/vector/threefry.h
    kernels/vector/trigonometry.h
    runtime/threefry.h
)
file(GLOB_RECURSE gpu_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
    device/*.cl kernels/*.cl kernels/gpu/*_types.h)
list(APPEND gpu_sources ${gpu_shared_headers})
add_custom_command(OUTPUT gpu_sources.c DEPENDS device/embed.cmake ${gpu_sources}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${gpu_sources}"
        -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/gpu_sources.c -P device/embed.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)

add_library(hpclient_objects OBJECT context.c gpu_sources.c ${sources})
target_link_libraries(hpclient_objects PUBLIC hpclient_inside hp_kernel_families)

add_library(hpclient SHARED)
add_library(hpd::hpclient ALIAS hpclient)
target_include_directories(hpclient INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(hpclient PRIVATE hpclient_objects)
target_link_options(hpclient PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hpclient.map)
set_target_properties(hpclient PROPERTIES
    SOVERSION 1 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/hpclient.map)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS tools/hpctl/*.c)
add_executable(hpctl ${sources})
target_include_directories(hpctl PRIVATE tools)
target_link_libraries(hpctl PRIVATE hp_program hp_files hp_report PkgConfig::hwloc)

foreach(tool hptrain hpbench)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS tools/${tool}/*.c)
    add_executable(${tool} ${sources})
    target_include_directories(${tool} PRIVATE tools)
    target_link_libraries(${tool} PRIVATE hpclient hp_program hp_files)
endforeach()
# libcurl and libcrypto are loaded at run time; see tools/hptrain/hub/libraries.h.
target_include_directories(hptrain SYSTEM PRIVATE ${libcurl_INCLUDE_DIRS} ${libcrypto_INCLUDE_DIRS})
target_link_libraries(hptrain PRIVATE ${CMAKE_DL_LIBS})

if(NOT PROJECT_IS_TOP_LEVEL)
    return()
endif()
file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source ${examples})
    cmake_path(GET source STEM name)
    add_executable(example_${name} ${source})
    target_link_libraries(example_${name} PRIVATE hpclient PkgConfig::zlib m)
    set_target_properties(example_${name} PROPERTIES
        OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()
