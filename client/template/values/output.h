/* A template's output, with marks that tell where its stretches came from. Marks stay with a text
 * through macros, block assignments and concatenation. */
#pragma once

#include "template/values/value.h"

/* Bytes [start, end) of a text. */
typedef struct output_mark {
    size_t start;
    size_t end;
    /* The message for which a pass of a loop wrote them, or NULL for a generation block. */
    const py_dict *message;
} output_mark;

/* Marks in the order in which they ended, so each comes after those inside it. */
typedef struct output_marks {
    output_mark *items;
    size_t count;
    size_t capacity;
} output_marks;

/* All zeros, with the text's `box`, is empty. */
typedef struct marked_output {
    str_builder text;
    output_marks marks;
} marked_output;

/* Adds the text of a value, with its marks. */
void output_print(marked_output *self, py_value x);

/* Marks what has been added since the length was `start`, unless that is nothing. */
void output_mark_since(marked_output *self, size_t start, const py_dict *message);

py_value output_to_value(const marked_output *self);

/* The texts of two values as one. */
py_value output_concatenate(sandbox *box, py_value first, py_value second);
