/* Copies them as the UTF-8 that Python reads, and otherwise as they are. */
#include "models/side_files.h"

#include <stdlib.h>
#include <string.h>

#include "comm/job.h"
#include "io/text_reader.h"

#define JSON_SPACE " \t\r\n"

/* The string that is the value of the next key "dtype" or "torch_dtype", or NULL. Loading the JSON
 * and writing it again would change its numbers. */
static const char *find_dtype(const char *text) {
    for (const char *at = strstr(text, "dtype\""); at; at = strstr(at + 1, "dtype\"")) {
        const char *colon = at + strlen("dtype\"") + strspn(at + strlen("dtype\""), JSON_SPACE);
        const char *value = colon + (*colon == ':') + strspn(colon + (*colon == ':'), JSON_SPACE);
        const char *key = memrchr(text, '"', (size_t)(at - text));
        bool is_key = key && (key + 1 == at ||
                              strncmp(key, "\"torch_dtype\"", strlen("\"torch_dtype\"")) == 0);
        if (is_key && *colon == ':' && *value == '"')
            return value + 1;
    }
    return NULL;
}

static void write_with_dtype(output_file *file, const char *text, hp_dtype dtype) {
    for (const char *value; (value = find_dtype(text)); text = value + strcspn(value, "\"")) {
        output_write(file, text, (size_t)(value - text));
        output_write(file, dtype_name(dtype), strlen(dtype_name(dtype)));
    }
    output_write(file, text, strlen(text));
}

/* `dtype` is for config.json alone. */
static bool copy(hp_ctx *c, const char *source, const char *folder, const char *name,
                 hp_dtype dtype) {
    text_reader original;
    if (text_reader_open(c, &original, path_in(source, name).text) &&
        text_reader_fill_all(c, &original)) {
        output_file file;
        failure why;
        output_open_anew(&file, path_in(folder, name).text, job_attempt(c));
        if (dtype)
            write_with_dtype(&file, original.text, dtype);
        else
            output_write(&file, original.text, original.length);
        file_check(c, output_commit(&file, &why), &why);
    }
    text_reader_close(c, &original);
    return ctx_ok(c);
}

bool side_files_copy(hp_ctx *c, const char *source, const char *folder, hp_dtype dtype) {
    static const char *const NAMES[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "merges.txt",
                                        "chat_template.jinja",
                                        "generation_config.json"};
    for (size_t i = 0; i < COUNT_OF(NAMES) && ctx_ok(c); i++)
        if (path_exists(path_in(source, NAMES[i]).text))
            copy(c, source, folder, NAMES[i], HP_NO_DTYPE);
    return ctx_ok(c) && copy(c, source, folder, "config.json", dtype);
}

bool side_files_describe_adapter(hp_ctx *c, const char *source, const char *folder,
                                 const layer *adapted, json_t *paths) {
    file_path real = {""};
    json_t *settings = json_pack("{ss ss so? sI sf sf ss sb sO}", "peft_type", "LORA", "task_type",
                                 "CAUSAL_LM", "base_model_name_or_path",
                                 json_string(realpath(source, real.text) ? real.text : source), "r",
                                 (json_int_t)adapted->adapter_rank, "lora_alpha",
                                 adapted->adapter_alpha, "lora_dropout", 0.0, "bias", "none",
                                 "fan_in_fan_out", adapted->transposed, "target_modules", paths);
    char *text = json_dumps(settings, JSON_INDENT(2));
    if (text) {
        output_file file;
        failure why;
        output_open_anew(&file, path_in(folder, "adapter_config.json").text, job_attempt(c));
        output_write(&file, text, strlen(text));
        file_check(c, output_commit(&file, &why), &why);
    } else {
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the adapter's settings");
    }
    free(text);
    json_decref(settings);
    return ctx_ok(c);
}
