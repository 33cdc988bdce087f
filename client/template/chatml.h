/* The built-in ChatML, as Jinja. */
#pragma once

extern const char CHATML_TEMPLATE[];

/* The same with eos_token in place of <|im_end|>. */
extern const char CHATML_EOS_TEMPLATE[];
