/* The mock's NVRTC, which has the script `compile` make a shared library of a source. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/macros.h"
#include "kernel.h"
#include "mock.h"

static const int ARCHITECTURES[] = {75, 80, 86, 89, 90};

struct _nvrtcProgram { /* NOLINT(bugprone-reserved-identifier): NVIDIA's name */
    char *text;
    mock_image header;
    char *output; /* the library, or after a failure the log */
    bool is_compiled;
};

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 999; /* no real one's, so the cache of kernels tells them apart */
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    *count = COUNT_OF(ARCHITECTURES);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *architectures) {
    memcpy(architectures, ARCHITECTURES, sizeof ARCHITECTURES);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *text, const char *name,
                               int header_count, const char *const *headers,
                               const char *const *header_names) {
    REQUIRE(name && header_count == 0 && !headers && !header_names, "the mock takes no headers");
    *program = calloc(1, sizeof **program);
    REQUIRE(*program, "the host must have the memory");
    (*program)->text = strdup(text);
    (*program)->header = (mock_image){.magic = MOCK_IMAGE_MAGIC};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    free((*program)->text);
    free((*program)->output);
    free(*program);
    *program = NULL;
    return NVRTC_SUCCESS;
}

/* Takes what the script writes, which may hold zeros, and ends it with another. */
static bool run_script(nvrtcProgram program, const char *source, bool fuses) {
    char *command;
    REQUIRE(asprintf(&command, "'%s' %s %s 2>&1", MOCK_COMPILER, source, fuses ? "fast" : "off") >
                0,
            "the host must have the memory");
    FILE *script = popen(command, "r");
    FILE *output = open_memstream(&program->output, &program->header.library_bytes);
    REQUIRE(script && output, "the host must be able to run a script");
    for (int byte; (byte = getc(script)) != EOF;)
        putc(byte, output);
    fclose(output);
    free(command);
    return pclose(script) == 0;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    mock_image *header = &program->header;
    bool fuses = true;
    for (int i = 0; i < count; i++) {
        fuses &= strcmp(options[i], "--fmad=false") != 0;
        sscanf(options[i], "--gpu-architecture=sm_%d", &header->architecture);
        if (sscanf(options[i], "--gpu-architecture=compute_%d", &header->architecture) == 1)
            header->is_ptx = true;
    }
    REQUIRE(header->architecture > 0, "an option must name the architecture");

    char source[] = "/tmp/mock-cuda-XXXXXX";
    int file = mkstemp(source);
    REQUIRE(dprintf(file, "%s", program->text) >= 0, "/tmp must have room");
    close(file);
    program->is_compiled = run_script(program, source, fuses);
    unlink(source);
    return program->is_compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

static const char *log_of(nvrtcProgram program) {
    return program->is_compiled ? "" : program->output;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes) {
    *bytes = strlen(log_of(program)) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    memcpy(log, log_of(program), strlen(log_of(program)) + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *bytes) {
    REQUIRE(program->is_compiled, "the program must have been compiled");
    *bytes = sizeof program->header + program->header.library_bytes;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) {
    memcpy(ptx, &program->header, sizeof program->header);
    memcpy(ptx + sizeof program->header, program->output, program->header.library_bytes);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
    REQUIRE(!program->header.is_ptx, "a virtual architecture has no cubin");
    return nvrtcGetPTXSize(program, bytes);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    return nvrtcGetPTX(program, cubin);
}
