/* The tables of hptrain's flags, with their help and the commands that take each. */
#include "hptrain/invocation/flags.h"

#include "common/files/file.h"
#include "common/layout/layout.h"
#include "common/program/flags.h"
#include "common/text/text.h"
#include "hptrain/invocation/flag_file.h"

enum { MOST_SEQUENCES = 1 << 24, MOST_STEPS = 1000000000, MOST_SAMPLED = 1000000 };
static const double LARGEST_SEED = 0x1p53;

typedef enum command_mask {
    TRAIN = 1 << COMMAND_TRAIN,
    EVAL = 1 << COMMAND_EVAL,
    SAMPLE = 1 << COMMAND_SAMPLE,
    TOKENIZE = 1 << COMMAND_TOKENIZE,
    CHAT = 1 << COMMAND_CHAT,
    EXPORT = 1 << COMMAND_EXPORT,
    VERIFY = 1 << COMMAND_VERIFY,
    WITH_MODEL = TRAIN | EVAL | SAMPLE,
    EVERY = WITH_MODEL | TOKENIZE | CHAT | EXPORT
} command_mask;

typedef struct offered_flag {
    unsigned commands;
    flag entry;
} offered_flag;

typedef struct flag_table {
    hptrain_command command;
    flag flags[FLAGS_MOST - 1];
    size_t count;
} flag_table;

static void add_all(flag_table *table, const offered_flag *offered, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (offered[i].commands >> table->command & 1)
            table->flags[table->count++] = offered[i].entry;
}

static void add_inputs(flag_table *table, hptrain_settings *s, flag_words *given) {
    const offered_flag offered[] = {
        {EVERY, FLAG("model", "DIR|NAME", "a Hugging Face folder, or else OWNER/NAME on the hub",
                     .text = &s->model)},
        {EVERY,
         FLAG("revision", "REVISION", "of a model on the hub: a branch, tag or commit (main)",
              .text = &s->revision)},
        {EVERY, FLAG("base-model", "DIR|NAME",
                     "the base of a --model that is an adapter (the one that it names)",
                     .text = &s->base_model)},
        {WITH_MODEL,
         FLAG("from-scratch", NULL, "start from random weights, whatever the folder has",
              .on = &s->from_scratch)},
        {EVERY, FLAG("bytes", NULL, "take bytes as tokens, whatever the folder has",
                     .on = &s->takes_bytes)},
        {TRAIN | EVAL | TOKENIZE,
         FLAG("data", "PATH", "text, JSON, CSV, Parquet, a folder, or -; may repeat",
              .texts = &s->data_paths)},
        {TRAIN | EVAL,
         FLAG("seq-len", "T", "most tokens in a sequence (records: whole; text files: 256)",
              .integer = &s->given_length, .minimum = 1, .maximum = MOST_SEQUENCES)},
        {TRAIN | EVAL, FLAG("micro-batch", "N",
                            "sequences that a worker computes at once (4; fewer of long records)",
                            .integer = &s->micro_batch, .minimum = 1, .maximum = MOST_SEQUENCES)},
        {TRAIN, FLAG("global-batch", "G",
                     "sequences in a step of the whole job (32, or 8 of --micro-batch)",
                     .integer = &s->global_batch, .minimum = 1, .maximum = MOST_SEQUENCES)},
        {TRAIN, FLAG("steps", "N", "steps to take (1000; with weights, 3 epochs)",
                     .integer = &s->steps, .minimum = 1, .maximum = MOST_STEPS)},
        {TRAIN, FLAG("epochs", "X", "instead of --steps, passes over the data",
                     .number = &s->epochs, .minimum = 1e-6, .maximum = 1e6)},
        {TRAIN, FLAG("last-batch", "KIND",
                     "of an epoch: short, or filled from the next (filled with --steps)",
                     .text = &given->last_batch)},
        {WITH_MODEL | CHAT, FLAG("seed", "N", "for all that is random (0)", .integer = &s->seed,
                                 .maximum = LARGEST_SEED)},
        {TRAIN, FLAG("no-shuffle", NULL, "take the samples in order, and validation from the end",
                     .on = &s->in_order)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_records(flag_table *table, hptrain_settings *s) {
    const offered_flag offered[] = {
        {TRAIN | EVAL | TOKENIZE,
         FLAG("columns", "LIST", "the keys that train, as in user=Question,assistant=Answer",
              .text = &s->columns)},
        {TRAIN | EVAL | TOKENIZE | CHAT | EXPORT,
         FLAG("chat-template", "FILE|chatml", "what renders conversations (the model's own)",
              .text = &s->chat_template)},
        {TRAIN | EVAL | TOKENIZE | CHAT | EXPORT,
         FLAG("chat-date", "DAY", "for a template that prints it, as 2025-01-31 (the run's first)",
              .text = &s->chat_date)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_validation(flag_table *table, hptrain_settings *s) {
    const offered_flag offered[] = {
        {TRAIN, FLAG("val-data", "PATH", "validate on this, not on a part of --data; may repeat",
                     .texts = &s->validation_paths)},
        {TRAIN,
         FLAG("val-samples", "N", "to validate on (a twentieth, at most 4 batches; all of a split)",
              .integer = &s->validation_samples, .maximum = MOST_STEPS)},
        {EVAL,
         FLAG("val-samples", "N", "measure only the N samples that training validates on (all)",
              .integer = &s->validation_samples, .minimum = 1, .maximum = MOST_STEPS)},
        {EVAL, FLAG("no-shuffle", NULL, "take those from the end, as training does with this flag",
                    .on = &s->in_order)},
        {TRAIN, FLAG("eval-every", "N",
                     "steps between validations, or 0 for only at the end (100, or less)",
                     .integer = &s->eval_every, .maximum = MOST_STEPS)},
        {TRAIN, FLAG("keep-best", NULL, "export the weights with the lowest validation loss",
                     .on = &s->keeps_best)},
        {TRAIN,
         FLAG("patience", "N", "finish early after N validations in a row without improvement",
              .integer = &s->patience, .minimum = 1, .maximum = MOST_STEPS)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_learning(flag_table *table, hptrain_settings *s, flag_words *given) {
    const offered_flag offered[] = {
        {TRAIN, FLAG("lr", "X", "AdamW's highest rate (1e-3; with weights 5e-5; with --lora 3e-4)",
                     .number = &s->learning_rate, .maximum = 1e6)},
        {TRAIN, FLAG("schedule", "KIND", "constant, or cosine down to 0 (cosine)",
                     .text = &given->schedule)},
        {TRAIN, FLAG("warmup", "N", "steps of rising rate (cosine: a twentieth; constant: 0)",
                     .integer = &s->warmup, .maximum = MOST_STEPS)},
        {TRAIN, FLAG("betas", "A,B", "AdamW's betas (0.9,0.95)", .text = &given->betas)},
        {TRAIN, FLAG("weight-decay", "X", "on all that trains but norms and biases (0.01)",
                     .number = &s->weight_decay, .maximum = 1e6)},
        {TRAIN, FLAG("clip", "X", "largest gradient norm, or 0 for no clipping (1)",
                     .number = &s->clip, .maximum = 1e30)},
        {TRAIN, FLAG("lora", "RANK", "train adapters of this rank on the blocks' linear layers",
                     .integer = &s->lora_rank, .minimum = 1, .maximum = 4096)},
        {TRAIN, FLAG("lora-alpha", "X", "scales them by X / RANK (twice the rank)",
                     .number = &s->lora_alpha, .minimum = 1e-6, .maximum = 1e6)},
        {TRAIN,
         FLAG("lora-targets", "NAMES", "only on these layers, as in q_proj,v_proj (all-linear)",
              .text = &s->lora_targets)},
        {TRAIN,
         FLAG("lora-dropout", "P", "on the adapters' inputs (0, or that of --model's adapter)",
              .number = &s->lora_dropout, .maximum = 0.99)},
        {TRAIN, FLAG("lora-tokens", "LIST",
                     "whose embeddings train too, or none (auto: those not learnt yet)",
                     .text = &s->lora_tokens)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_device(flag_table *table, hptrain_settings *s, flag_words *given) {
    const offered_flag offered[] = {
        {WITH_MODEL | CHAT | VERIFY,
         FLAG("device", "NAME", "cpu, cuda[:N] or opencl[:N] (HP_DEVICE, or else cpu)",
              .text = &s->device)},
        {WITH_MODEL | CHAT,
         FLAG("math", "KIND", "exact, or fast for bf16 products on CUDA's tensor cores (exact)",
              .text = &given->math)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_parallelism_and_memory(flag_table *table, hptrain_settings *s, flag_words *given) {
    const offered_flag offered[] = {
        {WITH_MODEL | CHAT,
         FLAG("precision", "KIND", "f32, or bf16 for activations of half the size (f32)",
              .text = &given->precision)},
        {WITH_MODEL | CHAT,
         FLAG("base-dtype", "KIND", "of frozen weights: f32, bf16, q8 or q4 (as they are stored)",
              .text = &given->base_dtype)},
        {WITH_MODEL | VERIFY,
         FLAG("mesh", "AXES", "as in pp=2,dp=2,shard=2,tp=2, outermost first (all on dp)",
              .text = &s->mesh)},
        {WITH_MODEL | VERIFY,
         FLAG("zero", "LEVEL",
              "shard 1: optimizer state, 2: gradients too, 3: weights too (0; with a shard axis 3)",
              .integer = &s->zero, .maximum = HIGHEST_ZERO)},
        {TRAIN | VERIFY,
         FLAG("pipeline", "KIND", "1f1b, gpipe or interleaved (1f1b)", .text = &given->pipeline)},
        {TRAIN | VERIFY,
         FLAG("stages-per-worker", "N", "of an interleaved pipeline (2)",
              .integer = &s->stages_per_worker, .minimum = 2, .maximum = LAYOUT_MAX_STAGES)},
        {TRAIN | VERIFY, FLAG("recompute", "HOW",
                              "none, selective or full: less memory, more time (full if need be)",
                              .text = &given->recompute)},
        {TRAIN | VERIFY, FLAG("activation-budget", "SIZE",
                              "instead, recompute as little as fits in SIZE, such as 500M",
                              .bytes = &s->activation_budget)},
        {TRAIN | VERIFY,
         FLAG("swap", "DIR",
              "keep activations in a file in DIR until backward; from a GPU, in host memory",
              .text = &s->swap_folder)},
        {TRAIN | VERIFY,
         FLAG("memory-limit", "SIZE", "for this host's workers (the machine's and the cgroup's)",
              .bytes = &s->memory_limit)},
        {TRAIN, FLAG("dry-run", NULL, "print the memory and traffic of each rank, and stop",
                     .on = &s->is_dry_run)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_outputs(flag_table *table, hptrain_settings *s, flag_words *given) {
    const offered_flag offered[] = {
        {TRAIN,
         FLAG("out", "DIR", "for the finished model and the checkpoints (a folder under runs/)",
              .text = &s->out)},
        {TRAIN, FLAG("no-save", NULL, "keep nothing", .on = &given->saves_nothing)},
        {TRAIN, FLAG("out-dtype", "KIND", "of that model: f32, bf16 or f16 (f32)",
                     .text = &given->out_dtype)},
        {TRAIN,
         FLAG("checkpoint-every", "N", "steps between checkpoints, or 0 for only the last (100)",
              .integer = &s->checkpoint_every, .maximum = MOST_STEPS)},
        {TRAIN, FLAG("keep", "N", "checkpoints to keep (2)", .integer = &s->kept, .minimum = 1,
                     .maximum = MOST_STEPS)},
        {TRAIN, FLAG("audit-every", "N",
                     "steps between comparisons of the replicas, or 0 for at the end (100)",
                     .integer = &s->audit_every, .maximum = MOST_STEPS)},
        {TRAIN, FLAG("metrics", "FILE", "append a JSON line for each step", .text = &s->metrics)},
        {EVAL, FLAG("json", NULL, "print the result as a JSON object", .on = &s->as_json)},
        {TOKENIZE,
         FLAG("json", NULL, "print a line for each record, with its ids and which of them train",
              .on = &s->as_json)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_generating(flag_table *table, hptrain_settings *s) {
    const offered_flag offered[] = {
        {CHAT, FLAG("system", "TEXT", "the system message (the template's own, if it has one)",
                    .text = &s->system)},
        {TRAIN, FLAG("sample", "N", "after training, print up to N generated tokens",
                     .integer = &s->sample_length, .maximum = MOST_SAMPLED)},
        {SAMPLE, FLAG("max-tokens", "N", "to generate, unless the text ends before (200)",
                      .integer = &s->sample_length, .minimum = 1, .maximum = MOST_SAMPLED)},
        {TRAIN | SAMPLE, FLAG("prompt", "TEXT", "what the sample begins with", .text = &s->prompt)},
        {TRAIN | SAMPLE | CHAT,
         FLAG("temperature", "X", "of drawing tokens; 0 always takes the likeliest (0.8)",
              .number = &s->temperature, .maximum = 100)},
        {TRAIN | SAMPLE | CHAT,
         FLAG("top-k", "K", "draw only from the K likeliest tokens, or 0 for all (0)",
              .integer = &s->top_k, .maximum = MOST_STEPS)},
        {TRAIN | SAMPLE,
         FLAG("top-p", "P", "and only from the fewest whose probabilities add up to P (1)",
              .number = &s->top_p, .minimum = 1e-9, .maximum = 1)},
        {CHAT, FLAG("top-p", "P", "and only from the fewest whose probabilities add up to P (0.9)",
                    .number = &s->top_p, .minimum = 1e-9, .maximum = 1)},
        {CHAT, FLAG("max-tokens", "N", "the most in an answer (1024)", .integer = &s->sample_length,
                    .minimum = 1, .maximum = MOST_SAMPLED)},
        {CHAT,
         FLAG("seq-len", "T", "most tokens in the history and its answer (the model's positions)",
              .integer = &s->given_length, .minimum = 2, .maximum = MOST_SEQUENCES)},
        {CHAT, FLAG("json", NULL, "print a line for each answer, with its text and ids",
                    .on = &s->as_json)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_exporting(flag_table *table, hptrain_settings *s, flag_words *given) {
    const offered_flag offered[] = {
        {EXPORT,
         FLAG("gguf", "FILE", "to write, with an Ollama Modelfile beside it", .text = &s->gguf)},
        {EXPORT, FLAG("quantize", "KIND", "of its matrices: f16, q8_0 or q4_0 (f16)",
                      .text = &given->quantize)},
        {EXPORT,
         FLAG("out", "DIR", "instead, a new Hugging Face folder, with any adapter merged in",
              .text = &s->out)},
        {EXPORT, FLAG("out-dtype", "KIND", "of that model: f32, bf16 or f16 (f32)",
                      .text = &given->out_dtype)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static void add_verifying(flag_table *table, hptrain_settings *s) {
    const offered_flag offered[] = {
        {VERIFY, FLAG("from", "STEP",
                      "the checkpoint to begin at, or 0 for the start (the one before --to)",
                      .integer = &s->verify_from, .maximum = MOST_STEPS)},
        {VERIFY, FLAG("to", "STEP", "the checkpoint to end at (the last)", .integer = &s->verify_to,
                      .minimum = 1, .maximum = MOST_STEPS)},
        {VERIFY, FLAG("model", "DIR|NAME", "where the model that the run began with is now",
                      .text = &s->model)},
        {VERIFY, FLAG("revision", "REVISION", "of a --model on the hub: a branch, tag or commit",
                      .text = &s->revision)},
        {VERIFY,
         FLAG("base-model", "DIR|NAME", "where its base is now, if that model is an adapter",
              .text = &s->base_model)},
        {VERIFY, FLAG("data", "PATH", "where the run's data is now, or -; may repeat",
                      .texts = &s->data_paths)},
        {VERIFY, FLAG("val-data", "PATH", "where its --val-data is now; may repeat",
                      .texts = &s->validation_paths)},
        {VERIFY, FLAG("chat-template", "FILE", "where its --chat-template is now",
                      .text = &s->chat_template)},
    };
    add_all(table, offered, COUNT_OF(offered));
}

static const command_line LINES[] = {
    [COMMAND_TRAIN] =
        {.usage = "--model DIR --data PATH [OPTIONS]",
         .about = "Trains or fine-tunes a language model, alone or as one worker of a job:\n\n"
                  "  hpctl run -n 2 -- hptrain --model DIR --data FILE --out NEW_DIR\n\n"
                  "Commands:\n"
                  "  chat      a conversation with a model\n"
                  "  eval      a model's loss and perplexity on some data\n"
                  "  export    a model as GGUF, or with its adapter merged in\n"
                  "  sample    text from a model\n"
                  "  tokenize  the tokens of some data\n"
                  "  verify    a run, by taking some of its steps again\n\n"
                  "Each takes --help. Without one it trains."},
    [COMMAND_EVAL] = {.usage = "eval --model DIR --data PATH [OPTIONS]",
                      .about =
                          "Prints a model's mean loss and perplexity over the data's samples."},
    [COMMAND_SAMPLE] = {.usage = "sample --model DIR [--prompt TEXT] [OPTIONS]",
                        .about = "Prints the prompt, and what the model writes after it."},
    [COMMAND_TOKENIZE] = {.usage = "tokenize --model DIR --data PATH [OPTIONS]",
                          .about = "Prints the tokens that training would see, one on each line."},
    [COMMAND_CHAT] =
        {.usage = "chat --model DIR [OPTIONS]",
         .about =
             "Takes each line of standard input as a user's turn, and prints the model's answer."},
    [COMMAND_EXPORT] = {.usage = "export --model DIR (--gguf FILE | --out DIR) [OPTIONS]",
                        .about = "Writes a model with its tokenizer and chat template for "
                                 "llama.cpp and Ollama, or as a folder."},
    [COMMAND_VERIFY] = {.usage = "verify DIR [OPTIONS]",
                        .about = "Takes the steps between the last two checkpoints of the run in "
                                 "DIR again, and changes\n"
                                 "nothing there. It exits with 0 if it comes to the same bits, and "
                                 "otherwise names the\n"
                                 "first step that differs."},
};

static command_line make_line(flag_table *table, hptrain_settings *s, flag_words *given) {
    table->command = s->command;
    table->count = 0;
    add_verifying(table, s);
    add_inputs(table, s, given);
    add_records(table, s);
    add_validation(table, s);
    add_learning(table, s, given);
    add_device(table, s, given);
    add_parallelism_and_memory(table, s, given);
    add_outputs(table, s, given);
    add_generating(table, s);
    add_exporting(table, s, given);
    command_line line = LINES[s->command];
    line.flags = table->flags;
    line.flag_count = table->count;
    return line;
}

/* A verification is the run in `folder` once more, so it goes on as training with that run's flags.
 */
static void read_flags_of_run(hptrain_settings *s, flag_words *given, const char *folder) {
    if (!folder)
        flags_reject("give the folder of the run to verify");
    s->command = COMMAND_TRAIN;
    s->verifies = true;
    flag_table table;
    command_line training = make_line(&table, s, given);
    flag_file_read_run(&training, folder);
    s->recorded_out = s->out;
    s->out = folder;
}

/* A file's name is most likely from a pattern that the shell has expanded. */
static void reject_operand(const hptrain_settings *s, const char *word) {
    bool may_be_data = s->data_paths.count + s->validation_paths.count > 0 && path_exists(word);
    flags_reject("unexpected argument \"%s\"%s", word,
                 may_be_data ? "; --data and --val-data take one path each, so repeat the flag, or "
                               "quote a pattern, as in --data 'chats/*.jsonl'"
                             : "");
}

void flags_read(hptrain_settings *s, flag_words *given, int argc, char **argv) {
    flag_table table;
    command_line line = make_line(&table, s, given);
    phrase command = phrase_format("hptrain %s", argv[0]);
    int operand =
        flag_file_parse(&line, s->command == COMMAND_TRAIN ? "hptrain" : command.text, argc, argv);
    bool takes_folder = s->command == COMMAND_VERIFY;
    if (operand + takes_folder < argc)
        reject_operand(s, argv[operand + takes_folder]);
    if (takes_folder)
        read_flags_of_run(s, given, argv[operand]);
}
