/* Finds what the assistant says in a rendered conversation. */
#pragma once

#include "template/turn_format.h"

/* Sets the spans of `out`, in the sandbox. `whole` is the rendering of all the messages. */
void spans_find(chat_conversation *chat, const turn_format *format, const marked_output *whole,
                bool has_prompt, chat_rendering *out);
