/* Takes tokens, and words the failure for one that is unexpected. */
#include "template/jinja/token_stream.h"

#include "common/text/text.h"

const jinja_token *token_stream_take(token_stream *self) {
    self->box->line = self->next->line;
    return self->next++;
}

bool token_stream_skip(token_stream *self, const char *text) {
    return token_stream_sees(self, text) && token_stream_take(self);
}

void token_stream_fail(const token_stream *self, const char *expected) {
    self->box->line = self->next->line;
    if (self->next->kind == JINJA_END_OF_TEMPLATE)
        sandbox_fail(self->box, "expected %s, but the template ends", expected);
    sandbox_fail(self->box, "expected %s, but found '%.*s'", expected, STR_SHOWN(self->next->text));
}

void token_stream_expect(token_stream *self, const char *text) {
    if (!token_stream_skip(self, text))
        token_stream_fail(self, phrase_format("'%s'", text).text);
}

py_str token_stream_expect_kind(token_stream *self, jinja_token_kind kind, const char *what) {
    if (self->next->kind != kind)
        token_stream_fail(self, what);
    return token_stream_take(self)->text;
}
