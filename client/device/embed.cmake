# Writes OUTPUT, a C file that defines the `gpu_sources` of device/sources.h with the texts of FILES.
set(arrays "")
set(rows "")
set(index 0)
foreach(path ${FILES})
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
    string(APPEND arrays "static const unsigned char TEXT_${index}[] = {${bytes}0};\n")
    string(APPEND rows "    {\"${path}\", (const char *)TEXT_${index}},\n")
    math(EXPR index "${index} + 1")
endforeach()
file(WRITE ${OUTPUT} "/* Made by device/embed.cmake. */
#include \"device/sources.h\"

${arrays}
const gpu_source gpu_sources[] = {
${rows}    {NULL, NULL}};
")
