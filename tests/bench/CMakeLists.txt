add_executable(tiny_ops tiny_ops.c)
target_link_libraries(tiny_ops PRIVATE hpclient hp_common)
set_target_properties(tiny_ops PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
