find_program(PROTOC_C NAMES protoc-c protoc REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/proto)
add_custom_command(
    OUTPUT ${generated}/proto/hpd.pb-c.c ${generated}/proto/hpd.pb-c.h
    COMMAND ${PROTOC_C} --proto_path=${PROJECT_SOURCE_DIR} --c_out=${generated}
            ${CMAKE_CURRENT_SOURCE_DIR}/hpd.proto
    DEPENDS hpd.proto
    VERBATIM)

add_library(hp_proto STATIC ${generated}/proto/hpd.pb-c.c)
target_include_directories(hp_proto SYSTEM PUBLIC ${generated})
target_link_libraries(hp_proto PUBLIC PkgConfig::libprotobuf-c)
