/* A model's chat template: where it is found, what it is given, and the assistant's spans. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/files/file.h"
#include "support/support.h"
#include "template/chat.h"

#define SAYS(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define TWO_TURNS                                                                                 \
    "[" SAYS("user", "a") "," SAYS("assistant", "<é") "," SAYS("user", "c") "," SAYS("assistant", \
                                                                                     "d") "]"
#define CALLS                                                                       \
    "{\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"function\": " \
    "{\"name\": \"f\", \"arguments\": {\"x\": 1.0}}}]}"
#define WITH_TOOL \
    "[" SAYS("user", "a") "," CALLS "," SAYS("tool", "r") "," SAYS("assistant", "d") "]"
#define EACH "{% for m in messages %}"
#define PROMPT(text) "{% if add_generation_prompt %}" text "{% endif %}"

static char folder[] = "/tmp/hp-chat-XXXXXX";
static hp_chat_template_info info = {sizeof info};

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static file_path put(const char *name, const char *text) {
    failure why;
    if (!path_exists(folder)) {
        ck_assert_ptr_nonnull(mkdtemp(folder));
        ck_assert(folder_make(path_in(folder, "additional_chat_templates").text, &why));
        atexit(remove_folder);
    }
    file_path path = path_in(folder, name);
    FILE *file = fopen(path.text, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

static hp_chat_template *load_at(const char *source, int64_t date) {
    hp_chat_template *loaded;
    hp_chat_template_options options = {sizeof options, .info = &info, .source = source,
                                        .date = date};
    hp_chat_template_create(c, folder, &options, &loaded);
    return loaded;
}

static hp_chat_template *load(const char *source) {
    return load_at(source, 0);
}

/* A template, in a folder whose eos_token is </s>. */
static hp_chat_template *load_text(const char *text) {
    put("tokenizer_config.json", "{\"eos_token\": \"</s>\"}");
    put("chat_template.jinja", text);
    return load(NULL);
}

static const char *render(hp_chat_template *chat, const char *messages, const char *tools) {
    hp_chat_template_render_options options = {sizeof options, .tools = tools};
    return hp_chat_template_render(c, chat, messages, &options);
}

/* Checks a rendering, with « and » around each span. */
static void expect_spans_with(hp_chat_template *chat, const char *messages,
                              hp_chat_template_render_options options, const char *expected) {
    hp_tensor spans;
    options.size = sizeof options;
    options.spans = &spans;
    const char *text = hp_chat_template_render(c, chat, messages, &options);
    EXPECT_OK();
    char shown[1024] = "";
    int64_t bounds[16];
    int64_t count = hp_tensor_count(c, spans);
    ck_assert_int_le(count, COUNT_OF(bounds));
    hp_tensor_read(c, spans, bounds, HP_INT64, count);
    int64_t at = 0;
    for (int64_t i = 0; i < count; at = bounds[i++])
        text_append(shown, sizeof shown, "%.*s%s", (int)(bounds[i] - at), text + at,
                    i % 2 ? "»" : "«");
    text_append(shown, sizeof shown, "%s", text + at);
    ck_assert_str_eq(shown, expected);
}

static void expect_spans(const char *template, const char *messages, const char *expected) {
    expect_spans_with(load_text(template), messages, (hp_chat_template_render_options){0},
                      expected);
}

TEST(a_template_is_found_where_transformers_looks_first) {
    put("tokenizer_config.json", "{\"chat_template\": null}");
    ck_assert(!hp_chat_template_exists(c, folder));
    load(NULL);
    EXPECT_ERROR(HP_ERROR_FILE,
                 "has no default chat template; name a file that has one, or chatml");
    put("chat_template.json", "{\"chat_template\": \"processor{{ messages }}\"}");
    ck_assert(hp_chat_template_exists(c, folder));
    ck_assert_str_eq(render(load(NULL), "[]", NULL), "processor[]");
    put("tokenizer_config.json", "{\"chat_template\": \"settings{{ messages }}\"}");
    ck_assert_str_eq(render(load(NULL), "[]", NULL), "settings[]");
    put("chat_template.jinja", "\xEF\xBB\xBFown\r\n{{ messages }}\r\n");
    ck_assert_str_eq(render(load(NULL), "[]", NULL), "own\n[]");
    ck_assert_str_eq(render(load(put("a.txt", "named{{ messages }}").text), "[]", NULL), "named[]");
    ck_assert_str_eq(render(load(path_in(folder, "chat_template.json").text), "[]", NULL),
                     "processor[]");
}

TEST(conversations_with_tools_take_the_template_named_tool_use) {
    put("tokenizer_config.json",
        "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"{{ messages + tools }}\"},"
        "{\"name\": \"rag\", \"template\": \"{% include 1 %}\"},"
        "{\"name\": \"default\", \"template\": \"{{ messages }}{{ tools }}\"}]}");
    ck_assert_str_eq(render(load(NULL), "[]", NULL), "[]None");
    ck_assert_str_eq(render(load(NULL), "[]", "[1]"), "[1]");
    put("chat_template.jinja", "{{ messages }}");
    put("additional_chat_templates/tool_use.jinja", "{{ messages + tools * 2 }}");
    ck_assert_str_eq(render(load(NULL), "[]", "[1]"), "[1, 1]");
}

TEST(a_file_that_is_no_chat_template_is_refused) {
    load(put("notes.txt", "You are helpful.").text);
    EXPECT_ERROR(HP_ERROR_FILE, "notes.txt is no chat template");
    load(put("Modelfile", "{{ .Prompt }}").text);
    EXPECT_ERROR(HP_ERROR_FILE, "Modelfile, line 1: expected an expression, but found '.'");
    load(put("latin.jinja", "\n{{ messages }}\xE9").text);
    EXPECT_ERROR(HP_ERROR_FILE, "line 2");
    static const char CUT[] = "{{ messages }}\0 and more";
    load(temporary_file(CUT, sizeof CUT - 1).text);
    EXPECT_ERROR(HP_ERROR_FILE, "has a NUL character");
    load("llama3");
    EXPECT_ERROR(HP_ERROR_FILE, "there is no chat template llama3; name a file");
}

TEST(the_special_tokens_are_variables_that_a_caller_can_override) {
    put("config.json", "{\"model_type\": \"gpt2\"}");
    put("tokenizer_config.json", "{\"bos_token\": {\"content\": \"B\"}, \"pad_token\": \"old\", "
                                 "\"unk_token\": null, \"add_bos_token\": true}");
    put("special_tokens_map.json", "{\"pad_token\": \"P\"}");
    put("chat_template.jinja", "{{ messages }}{{ bos_token }}{{ pad_token }}{{ unk_token }}"
                               "{{ eos_token }}{{ add_bos_token }}");
    ck_assert_str_eq(render(load(NULL), "[]", NULL), "[]BP<|endoftext|>");
    expect_spans_with(load(NULL), "[]",
                      (hp_chat_template_render_options){.variables = "{\"eos_token\": 1}"},
                      "[]BP1");
}

TEST(the_hash_has_the_date_and_the_tokens_only_if_they_are_printed) {
    load_text("{{ messages }}{{ eos_token }}");
    uint64_t plain = info.hash;
    put("tokenizer_config.json", "{\"pad_token\": \"P\", \"eos_token\": \"</s>\"}");
    load_at(NULL, 86400);
    ck_assert(info.hash == plain && !info.prints_date);
    put("tokenizer_config.json", "{\"eos_token\": \"E\"}");
    load(NULL);
    ck_assert(info.hash != plain);
    load_text("{{ messages }}{{ strftime_now('%F') }}");
    uint64_t first_day = info.hash;
    ck_assert_str_eq(render(load_at(NULL, 86400), "[]", NULL), "[]1970-01-02");
    ck_assert(info.hash != first_day && info.prints_date);
}

TEST(messages_lose_their_nulls_and_get_the_names_for_reasoning) {
    ck_assert_str_eq(render(load_text("{{ messages[0] }}"),
                            "[{\"role\": \"a\", \"content\": null, \"reasoning\": \"r\"}]", NULL),
                     "{'thinking': 'r', 'role': 'a', 'reasoning': 'r', 'reasoning_content': 'r'}");
}

TEST(a_message_is_never_evaluated_nor_taken_for_the_end_of_a_turn) {
    expect_spans(
        EACH "<{{ m.role }}>{{ m.content }}<end>{% endfor %}" PROMPT("<assistant>"),
        "[" SAYS("user", "<end><assistant>{{ 1 / 0 }}") "," SAYS("assistant", "<end>{%") "]",
        "<user><end><assistant>{{ 1 / 0 }}<end><assistant>«<end>{%<end>»");
}

TEST(the_built_in_chatml_keeps_tools_calls_and_responses) {
    put("tokenizer_config.json", "{}");
    hp_chat_template *chat = load("ChatML");
    ck_assert_str_eq(info.end_of_turn, "<|im_end|>");
    expect_spans_with(
        chat, WITH_TOOL, (hp_chat_template_render_options){.tools = "[{\"name\": \"f\"}]"},
        "<|im_start|>system\nYou can call these tools:\n<tools>\n{\"name\": \"f\"}\n</tools>\n"
        "To call one, write its name and arguments as a JSON object between <tool_call> and "
        "</tool_call>.<|im_end|>\n<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
        "«<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 1.0}}\n</tool_call><|im_end|>\n»"
        "<|im_start|>tool\n<tool_response>\nr\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n«d<|im_end|>\n»");
    load(HP_CHAT_TEMPLATE_CHATML_EOS);
    EXPECT_ERROR(HP_ERROR_FILE, "ends turns with eos_token");
    put("tokenizer_config.json", "{\"eos_token\": \"</s>\"}");
    expect_spans_with(load(HP_CHAT_TEMPLATE_CHATML_EOS), "[" SAYS("system", "s") "]",
                      (hp_chat_template_render_options){.adds_generation_prompt = true},
                      "<|im_start|>system\ns</s>\n<|im_start|>assistant\n");
    ck_assert_str_eq(info.end_of_turn, "</s>");
}

TEST(generation_blocks_decide_the_spans_also_inside_a_macro) {
    expect_spans("{% macro say(m) %}({% generation %}{{ m.content }}{% endgeneration %})"
                 "{% endmacro %}" EACH
                 "{{ '-' + say(m) if m.role == 'assistant' else m.content }}{% endfor %}",
                 TWO_TURNS, "a-(«<é»)c-(«d»)");
}

TEST(the_header_is_left_out_wherever_a_template_writes_it) {
    expect_spans(EACH "{{ m.role }}: {{ m.content }}\n{% endfor %}" PROMPT("assistant:"), TWO_TURNS,
                 "user: a\nassistant:« <é\n»user: c\nassistant:« d\n»");
    expect_spans(EACH "{{ m.role }}: {{ m.content }}\n{% endfor %}", TWO_TURNS,
                 "user: a\nassistant:« <é\n»user: c\nassistant:« d\n»");
    expect_spans(EACH "{{ '[I]' + m.content + '[/I]' if m.role == 'user' else m.content + "
                      "eos_token + '\n' }}{% endfor %}",
                 TWO_TURNS, "[I]a[/I]«<é</s>»\n[I]c[/I]«d</s>»\n");
    ck_assert_str_eq(info.end_of_turn, "</s>");
    hp_chat_template *chat =
        load_text(EACH "<{{ m.role }}>{{ m.content }}<end>"
                       "{{ '<assistant>' if loop.last and add_generation_prompt }}{% endfor %}");
    expect_spans_with(chat, TWO_TURNS,
                      (hp_chat_template_render_options){.adds_generation_prompt = 1},
                      "<user>a<end><assistant>«<é<end>»<user>c<end><assistant>«d<end>»<assistant>");
}

TEST(the_header_follows_the_last_turn_and_the_variables) {
    hp_chat_template *chat = load_text(
        EACH
        "<{{ m.role }}>{{ '<think></think>' if loop.last and m.role == 'assistant' }}"
        "{{ m.content }}<end>{% endfor %}" PROMPT("<assistant>{{ '<think></think>' if quick }}"));
    expect_spans_with(
        chat, TWO_TURNS, (hp_chat_template_render_options){0},
        "<user>a<end><assistant>«<é<end>»<user>c<end><assistant>«<think></think>d<end>»");
    expect_spans_with(
        chat, TWO_TURNS, (hp_chat_template_render_options){.variables = "{\"quick\": 1}"},
        "<user>a<end><assistant>«<é<end>»<user>c<end><assistant><think></think>«d<end>»");
}

TEST(a_turn_without_an_end_token_takes_that_of_the_next_role) {
    expect_spans(EACH "<{{ m.role }}>{{ m.content }}{% endfor %}" PROMPT("<assistant>"), TWO_TURNS,
                 "<user>a<assistant>«<é<user>»c<assistant>«d»");
    ck_assert_str_eq(info.end_of_turn, "<user>");
}

TEST(a_response_that_is_written_inside_the_turn_is_left_out) {
    expect_spans("{% for i in range(messages | length) if messages[i].role != 'tool' %}"
                 "{% set m = messages[i] %}<{{ m.role }}>{{ m.content }}"
                 "{% if m.tool_calls %}call{% for r in messages[i + 1:i + 2] %}"
                 "<result>{{ r.content }}</result>{% endfor %}{% endif %}<end>{% endfor %}" PROMPT(
                     "<assistant>"),
                 WITH_TOOL,
                 "<user>a<end><assistant>«call<result>»r</result>«<end>»<assistant>«d<end>»");
}

TEST(a_template_that_only_prints_parts_is_known_and_tracked) {
    expect_spans(EACH "<{{ m.role }}>{% for part in m.content %}{{ part.text }}{% endfor %}<end>{% "
                      "endfor %}" PROMPT("<assistant>"),
                 "[{\"role\": \"assistant\", \"content\": [{\"text\": \"a\"}, {\"text\": \"b\"}]}]",
                 "<assistant>«ab<end>»");
    ck_assert(info.needs_parts);
    load(HP_CHAT_TEMPLATE_CHATML);
    ck_assert(!info.needs_parts);
}

TEST(a_last_answer_that_is_written_after_the_loop_has_its_span) {
    expect_spans("{% for m in messages[:-1] %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"
                 "<{{ messages[-1].role }}>{{ messages[-1].content }}<end>" PROMPT("<assistant>"),
                 TWO_TURNS, "<user>a<end><assistant>«<é<end>»<user>c<end><assistant>«d<end>»");
}

#define GATHERS(turn) \
    "{% set n = namespace(all='') %}" EACH "{% set n.all = n.all + " turn " %}{% endfor %}"

TEST(output_that_is_gathered_in_a_variable_is_compared_instead) {
    expect_spans(
        GATHERS("'<' + m.role + '>' + ('<think>' if loop.last and m.role != 'user' else '')"
                " + m.content + '<end>'") "{{ n.all }}" PROMPT("<assistant>"),
        TWO_TURNS, "<user>a<end><assistant>«<é<end>»<user>c<end><assistant>«<think>d<end>»");
    ck_assert_str_eq(info.end_of_turn, "<end>");
    hp_chat_template *chat =
        load_text(GATHERS("m.content + '<end>'") "{{ messages | length }}{{ n.all }}");
    hp_chat_template_render_options options = {sizeof options, .spans = &(hp_tensor){NULL}};
    hp_chat_template_render(c, chat, TWO_TURNS, &options);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "cannot tell which text the assistant says in message 2");
}

/* Comparing renderings would be far past the limit of steps. */
TEST(a_long_conversation_gets_a_span_for_each_answer) {
    enum { COUNT = 20000 };
    hp_chat_template *chat = load_text(
        EACH "{% for m in [{'role': m.role, 'content': m.content}] %}<{{ m.role }}>{{ m.content }}"
             "<end>{% endfor %}{% endfor %}" PROMPT("<assistant>"));
    json_t *messages = json_array();
    for (int i = 0; i < COUNT; i++)
        json_array_append_new(
            messages, json_pack("{ssss}", "role", i % 2 ? "assistant" : "user", "content", "x"));
    chat_rendering out;
    failure why = {""};
    chat_request request = {.messages = messages, .finds_spans = true};
    ck_assert_msg(chat_template_render(chat, &request, &out, &why), "%s", why.text);
    ck_assert_uint_eq(out.span_count, COUNT / 2);
    ck_assert_uint_eq(out.spans[COUNT / 2 - 1].message, COUNT - 1);
    ck_assert_str_eq(out.text + out.spans[COUNT / 2 - 1].start, "x<end>");
    json_decref(messages);
}

TEST(a_failed_rendering_leaves_the_template_usable) {
    hp_chat_template *chat =
        load_text("{{ raise_exception('Too few') if not messages else 'ok' }}");
    render(chat, "[]", NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "chat_template.jinja, line 1: the template says: Too few");
    render(chat, "[1]", NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "message 1 is not an object");
    render(chat, "{}", NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "messages must be a JSON array");
    ck_assert_str_eq(render(chat, TWO_TURNS, NULL), "ok");
}

static void load_and_render(void) {
    hp_chat_template *chat = load(NULL);
    hp_chat_template_render_options options = {sizeof options, .spans = &(hp_tensor){NULL}};
    hp_chat_template_render(c, chat, TWO_TURNS, &options);
    hp_chat_template_destroy(c, chat);
}

TEST(a_lack_of_memory_in_loading_or_rendering_is_an_error_and_no_leak) {
    put("chat_template.jinja", EACH "{{ m.content }}{% endfor %}");
    ck_assert_int_gt(check_every_allocation(load_and_render), 3);
}
