/* hp_gguf_save: builds the whole header, so that any refusal comes before the first byte, and then
 * streams the weights. */
#include "hp/gguf.h"
#include "hp/job.h"
#include "models/gguf/prompting.h"
#include "models/gguf/vocabulary.h"
#include "models/gguf/weights.h"
#include "models/model_config.h"
#include "runtime/sized.h"

enum { QUANTIZATION_VERSION = 2 };

/* Each type, with the general.file_type of a file that mostly has it. */
static const struct {
    ggml_type type;
    int file_type;
} TYPES[] = {[HP_GGUF_F16] = {GGML_F16, 1},
             [HP_GGUF_Q8_0] = {GGML_Q8_0, 7},
             [HP_GGUF_Q4_0] = {GGML_Q4_0, 2}};

typedef struct gguf_export {
    hp_gguf_options options;
    gguf_weights weights;
    gguf_prompting prompting;
    hp_gguf_info info;
} gguf_export;

static bool read_architecture(hp_ctx *c, const char *source, bool as_in_0_1,
                              gguf_architecture *out) {
    model_config settings;
    if (model_config_open(c, &settings, source, false)) {
        if (as_in_0_1)
            model_config_migrate_0_1(&settings);
        gguf_architecture_read(&settings.keys, out);
    }
    config_close(&settings.keys);
    return ctx_ok(c);
}

/* general.name is left to the vocabulary, as llama.cpp changes its tokenizer for some names. */
static bool build_header(hp_ctx *c, gguf_export *self, gguf_header *header) {
    const gguf_prompting *prompting = &self->prompting;
    gguf_architecture_describe(self->weights.architecture, header);
    gguf_add_text(header, "general.type", "model");
    gguf_add_uint32(header, "general.file_type", TYPES[self->options.type].file_type);
    gguf_add_uint32(header, "general.quantization_version", QUANTIZATION_VERSION);
    return gguf_vocabulary_describe(c, prompting->tokenizer, prompting->vocab_size,
                                    prompting->folder, header) &&
           gguf_prompting_describe(c, prompting, header, &self->info.begin_token) &&
           gguf_weights_describe(c, &self->weights, header, &self->info.unquantized);
}

static void write_file(hp_ctx *c, gguf_export *self, const char *path) {
    gguf_header header = {0};
    if (build_header(c, self, &header)) {
        output_file file;
        failure why;
        output_open(&file, path);
        if (gguf_write_header(c, &header, &file) && gguf_weights_write(c, &self->weights, &file))
            file_check(c, output_commit(&file, &why), &why);
        else
            output_abandon(&file);
        self->info.bytes = file.size;
        self->info.tensors = (int64_t)header.tensors.count;
    }
    gguf_header_free(&header);
}

static bool check_call(hp_ctx *c, const hp_gguf_options *options) {
    if (options->type < 0 || options->type >= (int64_t)COUNT_OF(TYPES))
        return REJECT(c, "hp_gguf_save: the type is no hp_gguf_type");
    return hp_job_size(c) <= 1 ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "hp_gguf_save is for a job of one worker; export what hp_model_save has saved");
}

hp_status hp_gguf_save(hp_ctx *c, hp_module *model, hp_tokenizer *tokenizer, const char *source,
                       const char *path, const hp_gguf_options *given) {
    gguf_export self = {0};
    if (!SIZED_READ(c, &self.options, given, "hp_gguf_options") ||
        !ctx_require(c, model, "the model") || !ctx_require(c, tokenizer, "the tokenizer") ||
        !ctx_require(c, source, "the model's folder") ||
        !ctx_require(c, path, "the file to write") || !check_call(c, &self.options))
        return hp_check(c);
    hp_model_options reading;
    SIZED_READ(c, &reading, self.options.reading, "hp_model_options");
    reading.size = sizeof reading;
    reading.is_quiet = true;
    gguf_architecture architecture = {0};
    if (!read_architecture(c, source, reading.as_in_0_1 != 0, &architecture))
        return hp_check(c);
    self.weights = (gguf_weights){.model = model,
                                  .architecture = &architecture,
                                  .type = TYPES[self.options.type].type,
                                  .source = source,
                                  .reading = &reading};
    self.prompting = (gguf_prompting){.tokenizer = tokenizer,
                                      .chat_template = self.options.chat_template,
                                      .vocab_size = (int32_t)architecture.vocab_size,
                                      .folder = source};
    write_file(c, &self, path);
    if (ctx_ok(c))
        SIZED_WRITE(c, self.options.info, &self.info, "hp_gguf_info");
    return hp_check(c);
}
