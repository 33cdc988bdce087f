/* ChatML, with tools in the form that Hermes and Qwen have made usual. A tuned model's folder gets
 * this text, so it uses only what `transformers` and llama.cpp both have. */
#include "template/chatml.h"

#define CHATML(end_of_turn)                                                                       \
    "{%- set end_of_turn = " end_of_turn " %}\n"                                                  \
    "{%- macro text_of(content) %}\n"                                                             \
    "  {%- if content is string %}{{ content }}\n"                                                \
    "  {%- elif content is mapping %}{{ content | tojson }}\n"                                    \
    "  {%- elif content is iterable %}\n"                                                         \
    "    {%- for part in content %}\n"                                                            \
    "      {{- part.text if part.text is defined else part | tojson }}\n"                         \
    "    {%- endfor %}\n"                                                                         \
    "  {%- elif content is not none %}{{ content | tojson }}\n"                                   \
    "  {%- endif %}\n"                                                                            \
    "{%- endmacro %}\n"                                                                           \
    "{%- set has_system = messages and messages[0].role == 'system' %}\n"                         \
    "{%- if tools %}\n"                                                                           \
    "  {{- '<|im_start|>system\\n' }}\n"                                                          \
    "  {%- if has_system %}{{ text_of(messages[0].content) + '\\n\\n' }}{% endif %}\n"            \
    "  {{- 'You can call these tools:\\n<tools>\\n' }}\n"                                         \
    "  {%- for tool in tools %}{{ tool | tojson + '\\n' }}{% endfor %}\n"                         \
    "  {{- '</tools>\\nTo call one, write its name and arguments as a JSON object between ' }}\n" \
    "  {{- '<tool_call> and </tool_call>.' + end_of_turn + '\\n' }}\n"                            \
    "{%- endif %}\n"                                                                              \
    "{%- for message in messages %}\n"                                                            \
    "  {%- set text = text_of(message.content) %}\n"                                              \
    "  {%- if message.role == 'assistant' %}\n"                                                   \
    "    {{- '<|im_start|>assistant\\n' }}\n"                                                     \
    "    {%- generation %}\n"                                                                     \
    "      {%- if message.reasoning_content %}\n"                                                 \
    "        {{- '<think>\\n' + message.reasoning_content + '\\n</think>\\n\\n' }}\n"             \
    "      {%- endif %}\n"                                                                        \
    "      {{- text }}\n"                                                                         \
    "      {%- for each in message.tool_calls or [] %}\n"                                         \
    "        {%- set used = each.function or each %}\n"                                           \
    "        {%- set given = used.arguments or {} %}\n"                                           \
    "        {%- if text or not loop.first %}{{ '\\n' }}{% endif %}\n"                            \
    "        {{- '<tool_call>\\n{\"name\": ' + used.name | tojson + ', \"arguments\": ' }}\n"     \
    "        {{- (given if given is string else given | tojson) + '}\\n</tool_call>' }}\n"        \
    "      {%- endfor %}\n"                                                                       \
    "      {{- end_of_turn + '\\n' }}\n"                                                          \
    "    {%- endgeneration %}\n"                                                                  \
    "  {%- elif message.role == 'tool' %}\n"                                                      \
    "    {{- '<|im_start|>tool\\n<tool_response>\\n' + text + '\\n</tool_response>' }}\n"         \
    "    {{- end_of_turn + '\\n' }}\n"                                                            \
    "  {%- elif not (loop.first and has_system and tools) %}\n"                                   \
    "    {{- '<|im_start|>' + message.role + '\\n' + text + end_of_turn + '\\n' }}\n"             \
    "  {%- endif %}\n"                                                                            \
    "{%- endfor %}\n"                                                                             \
    "{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}\n"

const char CHATML_TEMPLATE[] = CHATML("'<|im_end|>'");
const char CHATML_EOS_TEMPLATE[] = CHATML("eos_token");
