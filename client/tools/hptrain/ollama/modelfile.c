/* Writes an Ollama Modelfile. Its first line has a checksum of the rest, which tells one that can
 * be written again from one that the user has written or edited. */
#include "hptrain/ollama/modelfile.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "hptrain/ollama/ollama_template.h"

/* The checksum also covers the GGUF's name, so another GGUF's Modelfile stays too. */
static phrase first_line(const char *gguf_name, uint64_t hash_of_rest) {
    return phrase_format("# hptrain export replaces this file until you edit it (%016" PRIx64
                         ").\n",
                         XXH3_64bits_withSeed(gguf_name, strlen(gguf_name), hash_of_rest));
}

static bool can_replace(const char *path, const char *gguf_name) {
    if (!path_exists(path))
        return true;
    input_file file;
    failure why;
    phrase found = {""};
    int64_t length = (int64_t)strlen(first_line(gguf_name, 0).text);
    uint64_t hash = 0;
    bool is_read = input_open(&file, path, &why) && file.size >= length &&
                   input_read(&file, 0, found.text, (size_t)length, &why) &&
                   input_hash(&file, length, file.size - length, &hash, &why);
    input_close(&file);
    return is_read && strcmp(found.text, first_line(gguf_name, hash).text) == 0;
}

/* A Modelfile has no escapes. A value between quotes is safe on one line, unless it begins with a
 * quote itself. */
static bool can_be_quoted(const char *text) {
    return text_is_name(text) && text[0] != '"';
}

static void write_chat(hp_ctx *c, const hptrain_run *run, int64_t begin_token, FILE *out) {
    int64_t length;
    const char *bytes = hp_tokenizer_spell(run->tokenizer, begin_token, &length);
    char *begin_text = must(strndup(bytes, (size_t)length));
    if (!ollama_template_write(c, run, begin_text, out))
        log_line(LOG_LEVEL_WARNING,
                 "%s does more than put fixed texts between messages, so add a TEMPLATE to the "
                 "Modelfile yourself; llama.cpp needs none",
                 run->chat.origin);
    free(begin_text);
    if (can_be_quoted(run->chat.end_of_turn))
        fprintf(out, "PARAMETER stop \"%s\"\n", run->chat.end_of_turn);
}

/* All but the first line, for free(). Ollama penalizes repeats by default, which would change the
 * answers that the model has learnt. */
static char *compose(hp_ctx *c, const hptrain_run *run, const char *gguf_name,
                     int64_t begin_token) {
    char *text = NULL;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    fprintf(out, "FROM \"./%s\"\n", gguf_name);
    if (run->chat_template)
        write_chat(c, run, begin_token, out);
    fputs("PARAMETER repeat_penalty 1\n", out);
    fclose(out);
    return must(text);
}

hp_status modelfile_write(hp_ctx *c, const hptrain_run *run, int64_t begin_token) {
    const char *gguf = run->settings.gguf;
    const char *name = basename(gguf);
    file_path usual = path_format("%.*sModelfile", (int)(name - gguf), gguf);
    file_path path = can_replace(usual.text, name) ? usual : path_format("%s.Modelfile", gguf);
    if (!can_replace(path.text, name)) {
        log_line(LOG_LEVEL_WARNING, "%s and %s are your own, so no Modelfile is written",
                 usual.text, path.text);
        return hp_check(c);
    }
    char *rest = compose(c, run, name, begin_token);
    char *text = must_format("%s%s", first_line(name, XXH3_64bits(rest, strlen(rest))).text, rest);
    failure why;
    if (file_write(path.text, text, strlen(text), &why))
        log_line(LOG_LEVEL_INFO, "wrote %s; for Ollama, give it to `ollama create NAME -f`",
                 path.text);
    else
        hp_fail(c, HP_ERROR_FILE, why.text);
    free(text);
    free(rest);
    return hp_check(c);
}
