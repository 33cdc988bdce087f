# These need clang, so only the preset `fuzz` builds them. In the others they are there for clang-tidy.
add_library(fuzz_support STATIC library.c scratch.c tape.c)
target_link_libraries(fuzz_support PUBLIC hpclient_inside hp_program)
target_compile_definitions(fuzz_support PUBLIC GOLDENS="${PROJECT_SOURCE_DIR}/tests/parity/goldens")

# As an archive, a file of the library is left out if a fuzzer has all that it defines.
add_library(hpclient_archive STATIC)
target_link_libraries(hpclient_archive PUBLIC hpclient_objects)
set_target_properties(hpclient_archive fuzz_support PROPERTIES EXCLUDE_FROM_ALL ON)

add_custom_target(fuzzers)

function(hp_add_fuzzer name)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL fuzz_${name}.c ${ARGN})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support hpclient_archive)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
    add_dependencies(fuzzers fuzz_${name})
endfunction()

set(daemon ${PROJECT_SOURCE_DIR}/daemon)
hp_add_fuzzer(requests stage.c ${daemon}/broker/broker.c ${daemon}/broker/brokered_call.c ${daemon}/broker/relay.c ${daemon}/broker/summation.c)
target_link_libraries(fuzz_requests PRIVATE hpd_core hp_report)
hp_add_fuzzer(settings ${daemon}/config/endpoint.c ${daemon}/auth/keyring.c ${daemon}/config/settings.c)
target_link_libraries(fuzz_settings PRIVATE hpd_core)
hp_add_fuzzer(peers no_waiting.c)
hp_add_fuzzer(slots no_waiting.c)
foreach(name replies weights checkpoint tokenizer template config data readers texts)
    hp_add_fuzzer(${name})
endforeach()
