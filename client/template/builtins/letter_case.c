/* Changes and tests the case of letters, by utf8proc's tables. */
#include "template/builtins/letter_case.h"

#include <utf8proc.h>

enum { SHARP_S = 0xDF, DOTTED_I = 0x130, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static bool has_case(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static void add_lower(str_builder *out, int32_t character, bool ends_word) {
    if (character == DOTTED_I)
        str_add_text(out, "i\u0307");
    else
        str_add_character(out, character == SIGMA && ends_word ? FINAL_SIGMA
                                                               : utf8proc_tolower(character));
}

/* Whether the letter after `previous`, which is -1 at the start, becomes a capital. */
static bool is_raised(letter_case wanted, int32_t previous) {
    static const char SEPARATORS[] = "-({[<";
    if (wanted == CASE_LOWER || wanted == CASE_UPPER)
        return wanted == CASE_UPPER;
    if (previous < 0 || wanted == CASE_CAPITALIZED)
        return previous < 0;
    if (wanted == CASE_TITLE)
        return !has_case(previous);
    return str_is_space(previous) ||
           (previous <= INT8_MAX && str_byte_is_in((char)previous, SEPARATORS));
}

py_str letter_case_change(sandbox *box, py_str text, letter_case wanted) {
    bool is_title = wanted == CASE_CAPITALIZED || wanted == CASE_TITLE;
    str_builder out = {.box = box};
    int32_t previous = -1;
    for (size_t at = 0; at < text.length;) {
        int32_t character = str_next(text, &at);
        if (!is_raised(wanted, previous))
            add_lower(&out, character,
                      previous >= 0 && has_case(previous) &&
                          (at == text.length || !has_case(str_next(text, &(size_t){at}))));
        else if (character == SHARP_S)
            str_add_text(&out, is_title ? "Ss" : "SS");
        else
            str_add_character(&out,
                              is_title ? utf8proc_totitle(character) : utf8proc_toupper(character));
        previous = character;
    }
    return str_built(&out);
}

static bool is_in_class(int32_t character, letter_class wanted) {
    const char *category = utf8proc_category_string(character);
    switch (wanted) {
    case LETTERS_LOWER:
        return strcmp(category, "Ll") == 0;
    case LETTERS_UPPER:
        return strcmp(category, "Lu") == 0;
    case LETTERS_ALPHA:
        return *category == 'L';
    case LETTERS_DIGIT:
        return strcmp(category, "Nd") == 0;
    case LETTERS_ALNUM:
        return *category == 'L' || *category == 'N';
    default:
        return str_is_space(character);
    }
}

bool letter_class_holds(sandbox *box, py_str text, letter_class wanted) {
    bool is_case = wanted == LETTERS_LOWER || wanted == LETTERS_UPPER;
    bool has_any = false;
    for (size_t at = 0; at < text.length;) {
        sandbox_step(box, 1);
        int32_t character = str_next(text, &at);
        if (is_case && !has_case(character))
            continue;
        if (!is_in_class(character, wanted))
            return false;
        has_any = true;
    }
    return has_any;
}
