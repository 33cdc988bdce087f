/* Python's classes and cases of letters. */
#pragma once

#include "template/values/str.h"

typedef enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZED,
    CASE_TITLE,      /* str.title: a word begins after whatever has no case */
    CASE_JINJA_TITLE /* the filter: a word begins after white space, a hyphen or a bracket */
} letter_case;

py_str letter_case_change(sandbox *box, py_str text, letter_case wanted);

typedef enum letter_class {
    LETTERS_LOWER,
    LETTERS_UPPER,
    LETTERS_ALPHA,
    LETTERS_DIGIT,
    LETTERS_ALNUM,
    LETTERS_SPACE
} letter_class;

/* Python's islower, isupper, isalpha and so on. */
bool letter_class_holds(sandbox *box, py_str text, letter_class wanted);
