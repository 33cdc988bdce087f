/* Chooses a version of NVRTC and a target, and compiles with them. */
#include "device/cuda/nvrtc.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARCHITECTURES = 64, FIRST_MAJOR_WITH_CACHE = 13 };

/* By default NVRTC fuses multiplies with adds. The rest is its default, which we depend on. */
static const char *const OPTIONS[] = {"--fmad=false", "--ftz=false", "--prec-div=true",
                                      "--prec-sqrt=true", "--std=c++17"};

/* NVRTC opens this library by its bare name when it first compiles, and has no search path of its
 * own. That works outside the loader's folders only if the library is loaded already. */
static void load_builtins(const nvrtc *self) {
    Dl_info found;
    const char *slash =
        dladdr((void *)self->nvrtcVersion, &found) ? strrchr(found.dli_fname, '/') : NULL;
    if (!slash)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - found.dli_fname),
             found.dli_fname, self->major, self->minor);
    dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

/* The newest architecture that the compiler knows and that is not after `wanted`; or 0. */
static int choose_architecture(const nvrtc *self, int wanted) {
    int count = 0;
    int known[MOST_ARCHITECTURES];
    if (self->nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > MOST_ARCHITECTURES ||
        self->nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS)
        return 0;
    int best = 0;
    for (int i = 0; i < count; i++) {
        if (known[i] <= wanted && known[i] > best)
            best = known[i];
    }
    return best;
}

/* It leaves `why` as it is if that version is not installed. */
static bool open_version(nvrtc *out, int major, int architecture, failure *why) {
    phrase soname = phrase_format("libnvrtc.so.%d", major);
    toolkit_lookup from = {.library = toolkit_open(soname.text)};
    if (!from.library)
        return false;
    *out = (nvrtc){NVRTC_FUNCTIONS(TOOLKIT_FIND)};
    if (from.missing)
        return FAIL(why, "%s lacks %s; install NVRTC again", soname.text, from.missing);
    out->nvrtcVersion(&out->major, &out->minor);
    out->architecture = choose_architecture(out, architecture);
    if (out->architecture == 0)
        return FAIL(why,
                    "NVRTC %d.%d cannot compile for a GPU as old as sm_%d; install an older one",
                    out->major, out->minor, architecture);
    out->emits_ptx = out->architecture != architecture;
    load_builtins(out);
    return true;
}

bool nvrtc_open(nvrtc *out, int newest_major, int architecture, failure *why) {
    failure_format(why,
                   "the kernels need NVRTC, and no libnvrtc.so.%d was found; install the CUDA "
                   "toolkit or PyTorch for CUDA %d, or set CUDA_HOME to its folder",
                   newest_major, newest_major);
    for (int major = newest_major; major >= TOOLKIT_OLDEST_MAJOR; major--) {
        if (open_version(out, major, architecture, why))
            return true;
    }
    return false;
}

static phrase target_option(const nvrtc *self) {
    return phrase_format("--gpu-architecture=%s_%d", self->emits_ptx ? "compute" : "sm",
                         self->architecture);
}

phrase nvrtc_describe(const nvrtc *self) {
    phrase all =
        phrase_format("NVRTC %d.%d %s", self->major, self->minor, target_option(self).text);
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        text_append(all.text, sizeof all.text, " %s", OPTIONS[i]);
    return all;
}

static nvrtcResult run_compiler(const nvrtc *self, nvrtcProgram program, bool reports) {
    phrase target = target_option(self);
    const char *options[COUNT_OF(OPTIONS) + 3];
    memcpy(options, OPTIONS, sizeof OPTIONS);
    int count = COUNT_OF(OPTIONS);
    options[count++] = target.text;
    if (self->major >= FIRST_MAJOR_WITH_CACHE)
        options[count++] = "--no-cache"; /* we keep our own */
    /* Without warnings, the log of a failure begins with its first error. */
    options[count++] = reports ? "--ptxas-options=--verbose" : "--disable-warnings";
    return self->nvrtcCompileProgram(program, count, options);
}

/* Takes one of a program's outputs, which NVRTC gives through two functions. */
static nvrtcResult fetch(nvrtcProgram program, __typeof__(nvrtcGetPTXSize) *get_size,
                         __typeof__(nvrtcGetPTX) *get, gpu_binary *out) {
    size_t bytes = 0;
    nvrtcResult result = get_size(program, &bytes);
    if (result != NVRTC_SUCCESS)
        return result;
    char *data = malloc(bytes);
    result = data ? get(program, data) : NVRTC_ERROR_OUT_OF_MEMORY;
    if (result == NVRTC_SUCCESS)
        *out = (gpu_binary){.data = data, .bytes = bytes};
    else
        free(data);
    return result;
}

static nvrtcResult fetch_code(const nvrtc *self, nvrtcProgram program, gpu_binary *out) {
    if (self->emits_ptx)
        return fetch(program, self->nvrtcGetPTXSize, self->nvrtcGetPTX, out);
    return fetch(program, self->nvrtcGetCUBINSize, self->nvrtcGetCUBIN, out);
}

bool nvrtc_compile(const nvrtc *self, const char *name, const char *text, gpu_binary *out,
                   char **report, failure *why) {
    nvrtcProgram program;
    gpu_binary log = {0};
    nvrtcResult result = self->nvrtcCreateProgram(&program, text, name, 0, NULL, NULL);
    if (result == NVRTC_SUCCESS) {
        result = run_compiler(self, program, report != NULL);
        fetch(program, self->nvrtcGetProgramLogSize, self->nvrtcGetProgramLog, &log);
        if (result == NVRTC_SUCCESS)
            result = fetch_code(self, program, out);
        self->nvrtcDestroyProgram(&program);
    }
    if (result != NVRTC_SUCCESS)
        failure_format(why, "NVRTC %d.%d cannot compile %s (%s): %s", self->major, self->minor,
                       name, self->nvrtcGetErrorString(result), log.data ? (char *)log.data : "");
    if (report)
        *report = log.data;
    else
        free(log.data);
    return result == NVRTC_SUCCESS;
}
