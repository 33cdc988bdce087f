# The vector source at the widest width, in a form that runs anywhere, and the float64 source over
# float32 buffers.
hp_add_kernel_family(lanes16 vector -DLANES=16 -DPORTABLE -Wno-psabi)
hp_add_kernel_family(oracle float64 -DREAL=float)

add_library(test_support STATIC
    support/golden.c support/gpu.c support/runner.c support/samples.c support/support.c
    support/trial.c support/twins.c support/variants.c)
target_include_directories(test_support PUBLIC .)
set(HP_GOLDENS ${PROJECT_SOURCE_DIR}/tests/parity/goldens CACHE STRING "Where the tests find PyTorch's results")
target_compile_definitions(test_support PUBLIC GOLDENS="${HP_GOLDENS}")
target_link_libraries(test_support PUBLIC hpclient_inside PkgConfig::check)

add_library(test_main OBJECT support/main.c)
add_library(mesh_main OBJECT mesh/main.c mesh/layouts.c)
target_link_libraries(test_main PUBLIC test_support)
target_link_libraries(mesh_main PUBLIC test_support)

function(hp_add_unit_test name)
    add_executable(test_${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE hpclient_objects hpd_core test_main)
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES LABELS "unit;${ARGN}" ENVIRONMENT OPENBLAS_NUM_THREADS=1)
endfunction()

# A sanitizer sees nothing of a kernel, and slows the driver's compiler down.
function(hp_add_gpu_test name)
    if(NOT HP_SANITIZE)
        hp_add_unit_test(${name} gpu ${ARGN})
        set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION "${HP_GPU_TEST_ENVIRONMENT}")
    endif()
endfunction()

hp_add_unit_test(common)
hp_add_unit_test(core faults)
hp_add_unit_test(session faults)
hp_add_unit_test(collectives collectives)
hp_add_unit_test(tcp_sender faults)
hp_add_unit_test(context)
hp_add_unit_test(memory)
hp_add_unit_test(threads threads)
hp_add_unit_test(numerics)
hp_add_unit_test(arithmetic)
hp_add_unit_test(elementary)
hp_add_unit_test(blas)
hp_add_unit_test(gemm threads)
hp_add_unit_test(attention autograd threads)
hp_add_gpu_test(gpu_attention)
hp_add_unit_test(ops autograd)
hp_add_unit_test(op_bits autograd)
hp_add_unit_test(tensor)
hp_add_unit_test(backward autograd)
hp_add_unit_test(variables autograd)
hp_add_unit_test(extensions autograd)
hp_add_unit_test(random_graphs autograd recompute)
hp_add_unit_test(layers autograd)
hp_add_unit_test(recompute recompute)
hp_add_unit_test(recomputation recompute)
hp_add_unit_test(wrappers recompute)
hp_add_unit_test(swap recompute threads)
hp_add_unit_test(meta)
hp_add_unit_test(planning recompute)
hp_add_unit_test(module)
hp_add_unit_test(optimizer)
hp_add_unit_test(streaming)
hp_add_unit_test(templates)
hp_add_unit_test(chat)
hp_add_unit_test(dataset)
hp_add_unit_test(trainer)
hp_add_unit_test(history)
hp_add_unit_test(replay_log faults)
hp_add_unit_test(models autograd)
hp_add_unit_test(packing autograd threads)
hp_add_unit_test(plans parallel)
hp_add_unit_test(base_weights)
hp_add_unit_test(families)
hp_add_unit_test(folders)
hp_add_unit_test(checkpoints checkpoints)

hp_add_unit_test(gpu_parts)
hp_add_gpu_test(gpu_gemm)
hp_add_gpu_test(gpu_loss)
hp_add_gpu_test(gpu_maps)
hp_add_gpu_test(gpu_pointwise)
hp_add_gpu_test(gpu_reductions)
hp_add_gpu_test(gpu_runtime)
hp_add_gpu_test(gpu_memory)
hp_add_gpu_test(gpu_trainer)
hp_add_gpu_test(gpu_faults faults)
hp_add_gpu_test(devices autograd recompute)
hp_add_gpu_test(op_devices autograd)
hp_add_gpu_test(model_devices)

hp_add_unit_test(placement)
set(launcher ${PROJECT_SOURCE_DIR}/client/tools/hpctl/run)
target_sources(test_placement PRIVATE ${launcher}/machine.c ${launcher}/places.c)
target_include_directories(test_placement PRIVATE ${PROJECT_SOURCE_DIR}/client/tools)
target_link_libraries(test_placement PRIVATE PkgConfig::hwloc)

# It takes the pool's and the allocator's calls, and handles faults, which sanitizers want to.
if(NOT HP_SANITIZE)
    hp_add_unit_test(pieces)
    target_compile_definitions(test_pieces PRIVATE SMOL="${CMAKE_CURRENT_SOURCE_DIR}/smol")
    target_link_options(test_pieces PRIVATE
        LINKER:--wrap=pool_run,--wrap=pool_for,--wrap=memory_allocate,--wrap=memory_free)
endif()

# These run on every worker of a mesh, which tests in tests/cluster start.
foreach(name ops layouts cases autograd modules parallel_cases parallel_model checkpoints devices)
    add_executable(mesh_${name} mesh/test_${name}.c)
    target_link_libraries(mesh_${name} PRIVATE hpclient_objects mesh_main)
    set_target_properties(mesh_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
endforeach()

# A sanitizer's work at the exit of thousands of processes would take minutes.
if(HP_SANITIZE)
    set_property(TEST ops APPEND PROPERTY ENVIRONMENT CK_FORK=no)
endif()

file(GLOB exercises CONFIGURE_DEPENDS exercises/*.c)
add_executable(family_check family_check.c ${exercises})
target_include_directories(family_check PRIVATE .)
target_link_libraries(family_check PRIVATE hpclient_objects hp_kernels_oracle hp_kernels_lanes16)
target_compile_definitions(family_check PRIVATE CANDIDATE=lanes16_family)
add_test(NAME family_check COMMAND family_check)

# Every family is built from the same source as the plain one. Only the float64 kernels may use libm.
add_test(NAME exact_imports COMMAND_EXPAND_LISTS
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exact-imports ${CMAKE_NM} $<TARGET_OBJECTS:hpclient_objects>
        $<TARGET_FILE:hp_kernels_plain> $<TARGET_FILE:hp_common>)

# For the tests of formats in tests/cluster and tests/parity.
add_executable(print_records print_records.c)
target_link_libraries(print_records PRIVATE hpclient_objects)
set_target_properties(print_records PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)

# For tests/parity/make_op_goldens.py.
add_executable(list_samples list_samples.c)
target_link_libraries(list_samples PRIVATE hpclient_objects test_support)
set_target_properties(family_check list_samples PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
