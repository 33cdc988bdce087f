/* Runs one sample of an op forward and backward, and compares the results. */
#pragma once

#include "support/golden.h"
#include "support/samples.h"

enum { MOST = 8 }; /* the most operands that a sample has */

typedef struct trial {
    listed_sample listed;
    int input_count;
    hp_tensor inputs[MOST];
    bool varies[MOST]; /* whether each input has a gradient */
    bool has_kinks;    /* finite differences mean nothing, so PyTorch decides */
    hp_tensor (*place_seed)(hp_tensor seed); /* NULL leaves the outputs' gradients plain */

} trial;

typedef struct outcome {
    hp_tensor outputs[MOST];
    hp_tensor grads[MOST];
} outcome;

/* The file of PyTorch's results, which is open once a trial has been loaded. */
extern golden goldens;

/* The inputs of sample number `index`, from the goldens. */
trial load_trial(int index);

/* The gradient that output `number` is given. The goldens' script uses the same formula. */
hp_tensor seed_for(const tensor *output, int number);

/* The gradients of the seeded `outputs` with respect to the trial's inputs. */
void differentiate(const trial *t, const hp_tensor *outputs, bool create_graph, hp_tensor *grads);

/* Runs the op forward and backward. `run` does so without create_graph. */
outcome run_with(const trial *t, bool create_graph);
outcome run(const trial *t);

/* Check one result, or all outputs and gradients, to a relative tolerance. */
void expect_close(const trial *t, const char *what, int index, hp_tensor actual, hp_tensor expected,
                  double tolerance);
void expect_same(const trial *t, const outcome *actual, const outcome *expected, double tolerance);
