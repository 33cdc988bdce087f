/* The Jinja engine against jinja2's results, what it refuses, and its limits. */
#include <stdlib.h>

#include "support/support.h"
#include "template/renderer.h"

static chat_renderer renderer;
static failure why;

/* The text of a template, which lasts until chat_renderer_close; or NULL, with `why`. */
static const char *render(const char *template, const json_t *variables, int64_t date) {
    chat_renderer_settings settings = {.origin = "T", .date = date, .most_steps = CHAT_MOST_STEPS};
    chat_rendering out;
    bool has_rendered =
        chat_renderer_open(&renderer, str_of(template), &settings, &why) &&
        chat_renderer_render(&renderer, &(chat_request){.variables = variables}, &out, &why);
    return has_rendered ? out.text : NULL;
}

static void expect_text(const char *template, const char *expected) {
    const char *text = render(template, NULL, 0);
    ck_assert_msg(text, "%.200s: %s", template, why.text);
    ck_assert_str_eq(text, expected);
    chat_renderer_close(&renderer);
}

static void expect_failure(const char *template, const char *message) {
    ck_assert_msg(!render(template, NULL, 0), "%.200s is rendered", template);
    ck_assert_msg(strstr(why.text, message), "%.200s: %s", template, why.text);
    chat_renderer_close(&renderer);
}

TEST(templates_give_the_text_of_jinja2_or_fail_where_it_does) {
    json_t *goldens = json_load_file(GOLDENS "/templates.json", 0, NULL);
    json_t *cases = json_object_get(goldens, "cases");
    ck_assert_uint_gt(json_array_size(cases), 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const char *template = json_string_value(json_array_get(json_array_get(cases, i), 0));
        const char *expected = json_string_value(json_array_get(json_array_get(cases, i), 1));
        const char *text = render(template, json_object_get(goldens, "variables"),
                                  json_integer_value(json_object_get(goldens, "date")));
        ck_assert_msg(text && expected ? strcmp(text, expected) == 0 : text == expected,
                      "%s\ngives %s\nnot   %s", template, text ? text : why.text,
                      expected ? expected : "a failure");
        chat_renderer_close(&renderer);
    }
    json_decref(goldens);
}

TEST(what_is_not_supported_is_refused_by_its_name_and_line) {
    expect_failure("a\n{% include 'x' %}", "T, line 2: the tag 'include' is not supported");
    expect_failure("{% call f() %}{% endcall %}", "the tag 'call' is not supported");
    expect_failure("{% for a in b recursive %}{% endfor %}", "'recursive' loop is not supported");
    expect_failure("{{ [1] | random }}", "the filter 'random' is not supported");
    expect_failure("{% if 1 %}\n\n{{ 1 is filter }}{% endif %}",
                   "line 3: the test 'filter' is not");
    expect_failure("{{ [1] | map('urlize') | list }}", "the filter 'urlize' is not supported");
    expect_failure("{{ 'a'.zfill(3) }}", "the method 'zfill' of a str is not supported");
    expect_failure("{{ lipsum() }}", "the function 'lipsum' is not supported");
    expect_failure("{{ 1 | tojson(cls=1) }}", "the argument 'cls' of 'tojson' is not supported");
    expect_failure("{{ '{:>3}'.format(1) }}", "the format field '{:>3}' is not supported");
    expect_failure("{{ 2 ** 64 }}", "an integer beyond 64 bits is not supported");
}

TEST(a_mistake_in_a_template_is_told_with_its_line) {
    expect_failure("\n{% if a %}\nb", "line 3: expected 'endif' for line 2, but the template ends");
    expect_failure("{{ a b }}", "line 1: expected '}}', but found 'b'");
    expect_failure("\n{{ a.b }}", "line 2: 'a' is undefined");
    expect_failure("{{ raise_exception('no \x1b[2J') }}", "line 1: the template says: no ?[2J");
}

static void expect_nesting_failure(const char *start, const char *repeated, const char *end) {
    enum { TIMES = 20000 };
    char *template = malloc(strlen(start) + TIMES * strlen(repeated) + strlen(end) + 1);
    ck_assert_ptr_nonnull(template);
    char *at = stpcpy(template, start);
    for (int i = 0; i < TIMES; i++)
        at = stpcpy(at, repeated);
    stpcpy(at, end);
    expect_failure(template, "the nesting is past the limit of 400 levels");
    free(template);
}

TEST(nesting_of_any_kind_ends_at_its_limit) {
    expect_nesting_failure("{{ ", "not ", "1 }}");
    expect_nesting_failure("{{ ", "-", "1 }}");
    expect_nesting_failure("{{ 1", " | string", " }}");
    expect_nesting_failure("", "{% if 1 %}", "");
    expect_failure("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "the nesting is past");
    expect_failure("{% set n = namespace(x=[]) %}{% for i in range(999) %}{% set n.x = [n.x] %}"
                   "{% endfor %}{{ n.x | tojson }}",
                   "the nesting is past");
}

TEST(work_and_texts_end_at_their_limits) {
    expect_failure("{% set a = 'a' * 1000 * 1000 %}{% for i in range(9999) %}{{ 'b' in a }}"
                   "{% endfor %}",
                   "the work is past the limit of 100000000 steps");
    expect_failure("{{ 'ab' * 10 ** 18 }}", "a text is past the limit of 64 MiB");
}

static void allocate_for_ever(sandbox *box, void *count) {
    for (;; ++*(int *)count)
        sandbox_allocate(box, 200, MIB);
}

TEST(memory_ends_at_its_limit) {
    sandbox box = {.origin = "T"};
    int count = 0;
    ck_assert(!sandbox_run(&box, allocate_for_ever, &count, &why));
    ck_assert_str_eq(why.text, "T: the memory is past the limit of 512 MiB");
    ck_assert_int_eq(count, 2);
    sandbox_clear(&box);
}

/* With a copy in each pass, these would take 2 GB and 6 GB. */
TEST(a_text_or_list_that_grows_in_a_loop_takes_linear_memory) {
    expect_text("{% set n = namespace(text='', list=[]) %}{% for i in range(20000) %}"
                "{% set n.text = n.text + '01234' ~ '56789' %}{% set n.list = n.list + [i] %}"
                "{% endfor %}{{ n.text | length }} {{ n.list | sum }}",
                "200000 199990000");
}

TEST(growing_a_text_in_place_leaves_its_other_uses_alone) {
    expect_text("{% set a = 'a' * 300 + '.' %}{% set b = a + 'b' %}{% set c = a + 'c' %}"
                "{{ a[-2:] }} {{ b[-2:] }} {{ c[-2:] }}",
                "a. .b .c");
}
