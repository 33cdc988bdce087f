/* A chat template, and a conversation for it: an object with messages, tools and variables. What is
 * rendered must be UTF-8, with spans that are in order and lie on its characters. */
#include "common/text/encoding.h"
#include "fuzz.h"
#include "template/renderer.h"

/* With few steps, an input that is slow has found work that no step counts. */
static const chat_renderer_settings SETTINGS = {.origin = "template", .most_steps = 200000};

static bool is_utf8(const char *text, size_t length) {
    return utf8_valid_length(text, length) == length;
}

static void check_rendering(const chat_rendering *out, size_t message_count) {
    REQUIRE(is_utf8(out->text, out->length) && out->text[out->length] == '\0', out->text);
    size_t end = 0;
    for (size_t i = 0; i < out->span_count; i++) {
        chat_span span = out->spans[i];
        REQUIRE(end <= span.start && span.start < span.end && span.end <= out->length, out->text);
        REQUIRE(is_utf8(out->text + span.start, span.end - span.start), out->text);
        REQUIRE(span.message < message_count || message_count == 0, out->text);
        end = span.end;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    scratch_part rest = {.data = data, .size = size};
    scratch_part source = scratch_take(&rest);
    py_str text = {.bytes = (const char *)source.data, .length = source.size};
    if (text.length == 0 || !is_utf8(text.bytes, text.length))
        return 0;
    json_t *record = json_loadb((const char *)rest.data, rest.size, JSON_ALLOW_NUL, NULL);
    chat_request request = {.messages = json_object_get(record, "messages"),
                            .tools = json_object_get(record, "tools"),
                            .variables = json_object_get(record, "variables"),
                            .adds_generation_prompt = size % 2,
                            .finds_spans = true};
    chat_renderer renderer;
    chat_rendering out;
    failure why = {""};
    if (chat_renderer_open(&renderer, text, &SETTINGS, &why) &&
        chat_renderer_render(&renderer, &request, &out, &why))
        check_rendering(&out, json_array_size(request.messages));
    else
        REQUIRE(*why.text, "a failure has no message");
    chat_renderer_close(&renderer);
    json_decref(record);
    return 0;
}
