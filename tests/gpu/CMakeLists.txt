# The checks of the CUDA path and of the kernels that need no GPU. `run` does those that need one.

# The mock lies in a folder that looks like a toolkit's, under the names of all three libraries.
set(mock_home ${CMAKE_CURRENT_BINARY_DIR}/mock)
file(GLOB sources CONFIGURE_DEPENDS mock/*.c)
add_library(mock_cuda SHARED ${sources})
target_include_directories(mock_cuda PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/client)
target_compile_definitions(mock_cuda PRIVATE MOCK_COMPILER="${CMAKE_CURRENT_SOURCE_DIR}/mock/compile")
target_link_libraries(mock_cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(mock_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${mock_home}/lib)
file(MAKE_DIRECTORY ${mock_home}/lib)
foreach(soname libcuda.so.1 libnvrtc.so.12 libnvrtc.so.13 libcublas.so.13)
    file(CREATE_LINK libmock_cuda.so ${mock_home}/lib/${soname} SYMBOLIC)
endforeach()
set(on_mock ${HP_GPU_TEST_ENVIRONMENT}
    HP_TEST_DEVICE=set:cuda CUDA_HOME=set:${mock_home} LD_LIBRARY_PATH=set:${mock_home}/lib)

foreach(name cuda_driver fast_gemm nvrtc)
    add_executable(test_${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE hpclient_objects test_main)
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
endforeach()

add_test(NAME mock_cuda_driver COMMAND test_cuda_driver)
add_test(NAME mock_op_devices COMMAND test_op_devices)
set_tests_properties(mock_cuda_driver mock_op_devices PROPERTIES
    LABELS cuda ENVIRONMENT_MODIFICATION "${on_mock}")

# CTest runs these on the mock, and `run` on the GPU.
add_test(NAME fast_gemm COMMAND test_fast_gemm)
add_test(NAME cluster_fast_math
    COMMAND ${HP_PYTHON} -B -m pytest -q -p no:cacheprovider ${PROJECT_SOURCE_DIR}/tests/cluster/test_fast_math.py)
set_tests_properties(fast_gemm cluster_fast_math PROPERTIES
    LABELS "cuda;gpu" ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR};SANITIZERS=" ENVIRONMENT_MODIFICATION "${on_mock}")

# Optimized kernels have instructions that Oclgrind does not know. It prints what it finds, and goes on.
find_program(HP_OCLGRIND oclgrind)
if(HP_OCLGRIND)
    add_test(NAME oclgrind
        COMMAND ${HP_OCLGRIND} --data-races --check-api --local-mem-size 49152
            --build-options "-cl-opt-disable -Dalways_inline=unused" $<TARGET_FILE:test_op_devices>)
    set(variables HP_TEST_DEVICE=opencl HP_TEST_SAMPLES=1 HP_DEVICE_CACHING=0 CK_TIMEOUT_MULTIPLIER=5
        HP_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/oclgrind)
    set_tests_properties(oclgrind PROPERTIES
        ENVIRONMENT "${variables}" FAIL_REGULAR_EXPRESSION "Kernel: ;Oclgrind - ;OCLGRIND")
endif()

find_path(HP_CUDA_INCLUDE nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
    PATH_SUFFIXES include)
if(HP_CUDA_INCLUDE)
    add_test(NAME nvrtc COMMAND test_nvrtc)
    add_test(NAME cuda_declarations
        COMMAND ${HP_PYTHON} -B -m pytest -q -p no:cacheprovider
            ${CMAKE_CURRENT_SOURCE_DIR}/test_declarations.py)
    set_tests_properties(nvrtc cuda_declarations PROPERTIES
        LABELS cuda ENVIRONMENT CUDA_INCLUDE=${HP_CUDA_INCLUDE})
else()
    message(STATUS "There is no CUDA toolkit, so the tests will not compile the kernels with NVRTC")
endif()
