/* Writes TensorFlow's Event messages in a TFRecord file. A record is the message's length in 8
 * bytes and the message, each followed by its masked CRC-32C. The tags are those of the Trainer of
 * `transformers`.
 *
 * An event that is written again has the same size and place, so a TensorBoard that is following
 * the file keeps its footing through a resume or a rollback. */
#include "hptrain/results/tensorboard.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie");

#define FILE_VERSION "brain.Event:2"
#define VALIDATION_TAG "eval/loss"

/* The keys of fields, as protobuf writes them: eight times the number, plus the wire type. */
enum {
    EVENT_WALL_TIME = 8 * 1 + 1,
    EVENT_STEP = 8 * 2 + 0,
    EVENT_FILE_VERSION = 8 * 3 + 2,
    EVENT_SUMMARY = 8 * 5 + 2,
    SUMMARY_VALUE = 8 * 1 + 2,
    VALUE_TAG = 8 * 1 + 2,
    VALUE_SIMPLE_VALUE = 8 * 2 + 5
};

enum {
    VARINT_BITS = 7,
    VARINT_MORE = 1 << VARINT_BITS,
    WALL_TIME_BYTES = 1 + sizeof(double), /* with which every event begins */
    LARGEST_MESSAGE = 127                 /* so that a length is one byte */
};

typedef struct event_message {
    size_t length;
    unsigned char bytes[LARGEST_MESSAGE];
} event_message;

/* ---- Messages ---- */

static void put(event_message *self, const void *data, size_t count) {
    memcpy(self->bytes + self->length, data, count);
    self->length += count;
}

static void put_varint(event_message *self, uint64_t value) {
    for (; value >= VARINT_MORE; value >>= VARINT_BITS)
        self->bytes[self->length++] = (unsigned char)(value | VARINT_MORE);
    self->bytes[self->length++] = (unsigned char)value;
}

static void put_delimited(event_message *self, unsigned key, const void *data, size_t count) {
    put_varint(self, key);
    put_varint(self, count);
    put(self, data, count);
}

static void put_scalar(event_message *summary, const char *tag, double number) {
    event_message value = {0};
    float simple = (float)number;
    put_delimited(&value, VALUE_TAG, tag, strlen(tag));
    put_varint(&value, VALUE_SIMPLE_VALUE);
    put(&value, &simple, sizeof simple);
    put_delimited(summary, SUMMARY_VALUE, value.bytes, value.length);
}

static event_message begin_event(void) {
    event_message event = {0};
    double now = clock_unix();
    put_varint(&event, EVENT_WALL_TIME);
    put(&event, &now, sizeof now);
    return event;
}

static event_message make_first_event(void) {
    event_message event = begin_event();
    put_delimited(&event, EVENT_FILE_VERSION, FILE_VERSION, strlen(FILE_VERSION));
    return event;
}

static event_message make_event(const hp_history_point *point, bool is_validation) {
    event_message summary = {0};
    put_scalar(&summary, is_validation ? VALIDATION_TAG : "train/loss", point->loss);
    if (!is_validation) {
        put_scalar(&summary, "train/grad_norm", point->grad_norm);
        put_scalar(&summary, "train/learning_rate", point->learning_rate);
    }
    event_message event = begin_event();
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)point->step);
    put_delimited(&event, EVENT_SUMMARY, summary.bytes, summary.length);
    return event;
}

static bool differ_only_in_time(const event_message *a, const event_message *b) {
    return a->length == b->length && memcmp(a->bytes + WALL_TIME_BYTES, b->bytes + WALL_TIME_BYTES,
                                            a->length - WALL_TIME_BYTES) == 0;
}

static int64_t position_at(int64_t step, bool is_validation) {
    return 2 * step + is_validation;
}

/* The position of an event of make_event's. */
static int64_t position_of(const event_message *event) {
    int64_t step = 0;
    const unsigned char *next = event->bytes + WALL_TIME_BYTES + 1;
    bool has_more = true;
    for (int shift = 0; has_more && shift < 8 * VARINT_BITS; shift += VARINT_BITS, next++) {
        step |= (int64_t)(*next % VARINT_MORE) << shift;
        has_more = *next >= VARINT_MORE;
    }
    return position_at(step,
                       memmem(event->bytes, event->length, VALIDATION_TAG, strlen(VALIDATION_TAG)));
}

/* ---- Records ---- */

static uint32_t masked_crc32c(const void *data, size_t count) {
    static const uint32_t POLYNOMIAL = 0x82f63b78;
    static const uint32_t MASK_DELTA = 0xa282ead8;
    static uint32_t table[UINT8_MAX + 1];
    for (uint32_t byte = 0; table[UINT8_MAX] == 0; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder >> 1 ^ (remainder & 1 ? POLYNOMIAL : 0);
        table[byte] = remainder;
    }
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++)
        crc = table[(crc ^ ((const unsigned char *)data)[i]) & UINT8_MAX] ^ crc >> 8;
    crc = ~crc;
    return (crc >> 15 | crc << 17) + MASK_DELTA;
}

static void write_checked(FILE *stream, const void *data, size_t count) {
    uint32_t crc = masked_crc32c(data, count);
    fwrite(data, 1, count, stream);
    fwrite(&crc, sizeof crc, 1, stream);
}

static bool read_checked(FILE *stream, void *data, size_t count) {
    uint32_t crc;
    return fread(data, count, 1, stream) == 1 && fread(&crc, sizeof crc, 1, stream) == 1 &&
           crc == masked_crc32c(data, count);
}

static void write_record(FILE *stream, event_message event) {
    uint64_t length = event.length;
    write_checked(stream, &length, sizeof length);
    write_checked(stream, event.bytes, event.length);
}

/* False at the end, and for a record that is cut short or damaged. */
static bool read_record(FILE *stream, event_message *event) {
    uint64_t length;
    if (!read_checked(stream, &length, sizeof length) || length <= WALL_TIME_BYTES ||
        length > LARGEST_MESSAGE)
        return false;
    *event = (event_message){.length = length};
    return read_checked(stream, event->bytes, length);
}

/* ---- Making a file agree with the history ---- */

/* Goes through a history's steps and validations together, in the order of their positions. */
typedef struct history_cursor {
    const hp_history *history;
    int64_t steps;
    int64_t validations;
} history_cursor;

/* Gives the first event after `position`, or false if the history has none. */
static bool find_next(history_cursor *self, int64_t position, event_message *event) {
    const hp_history *h = self->history;
    while (self->steps < h->step_count &&
           position_at(h->steps[self->steps].step, false) <= position)
        self->steps++;
    while (self->validations < h->validation_count &&
           position_at(h->validations[self->validations].step, true) <= position)
        self->validations++;
    bool has_step = self->steps < h->step_count;
    bool has_validation = self->validations < h->validation_count;
    if (has_validation &&
        (!has_step || h->validations[self->validations].step < h->steps[self->steps].step))
        *event = make_event(&h->validations[self->validations], true);
    else if (has_step)
        *event = make_event(&h->steps[self->steps], false);
    return has_step || has_validation;
}

static int64_t end_position(const hp_history *h) {
    bool is_validated =
        h->validation_count > 0 && h->validations[h->validation_count - 1].step == h->steps_done;
    return position_at(h->steps_done, is_validated);
}

/* Reads the events that are to stay, and gives their bytes. The file may be left from another run,
 * so they are compared with the history. Once that has only means, they are all that is left of the
 * single steps, and stay unless they are ahead of it. */
static off_t read_kept(event_file *self, const hp_history *h) {
    bool has_means = (h->step_count > 0 && h->steps[0].count > 1) ||
                     (h->validation_count > 0 && h->validations[0].count > 1);
    history_cursor cursor = {.history = h};
    event_message expected = make_first_event();
    event_message found;
    if (!read_record(self->stream, &found) || !differ_only_in_time(&found, &expected))
        return 0;
    for (;;) {
        off_t kept = ftello(self->stream);
        if (!read_record(self->stream, &found))
            return kept;
        int64_t position = position_of(&found);
        bool stays = has_means ? position > self->position && position <= end_position(h)
                               : find_next(&cursor, self->position, &expected) &&
                                     differ_only_in_time(&found, &expected);
        if (!stays)
            return kept;
        self->position = position;
    }
}

static bool fail_to_write(const event_file *self, failure *why) {
    return FAIL(why, "cannot write %s: %s", self->path.text, strerror(errno));
}

static bool flush(const event_file *self, failure *why) {
    return (fflush(self->stream) == 0 && !ferror(self->stream)) || fail_to_write(self, why);
}

bool tensorboard_open(event_file *self, const char *folder, const hp_history *history,
                      failure *why) {
    *self = (event_file){.path = path_in(folder, TENSORBOARD_FILE_NAME)};
    int descriptor = open(self->path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE);
    self->stream = descriptor < 0 ? NULL : fdopen(descriptor, "r+");
    if (!self->stream)
        return fail_to_write(self, why);
    off_t kept = read_kept(self, history);
    if (fseeko(self->stream, kept, SEEK_SET) != 0 || ftruncate(descriptor, kept) != 0)
        return fail_to_write(self, why);
    if (kept == 0)
        write_record(self->stream, make_first_event());
    history_cursor cursor = {.history = history};
    for (event_message next; find_next(&cursor, self->position, &next);
         self->position = position_of(&next))
        write_record(self->stream, next);
    self->position = end_position(history);
    return flush(self, why);
}

void tensorboard_close(event_file *self) {
    if (self->stream)
        fclose(self->stream);
    self->stream = NULL;
}

/* ---- As the run goes ---- */

bool tensorboard_awaits_step(const event_file *self, int64_t step) {
    return self->stream && self->position / 2 == step - 1;
}

bool tensorboard_awaits_validation(const event_file *self, int64_t step) {
    return self->stream && self->position == position_at(step, false);
}

bool tensorboard_add_step(event_file *self, const hp_step_report *report, failure *why) {
    hp_history_point point = {.step = report->step,
                              .loss = report->loss,
                              .grad_norm = report->grad_norm,
                              .learning_rate = report->learning_rate};
    if (!report->is_skipped)
        write_record(self->stream, make_event(&point, false));
    self->position = position_at(report->step, false);
    return flush(self, why);
}

bool tensorboard_add_validation(event_file *self, const hp_validation *found, failure *why) {
    hp_history_point point = {.step = found->step, .loss = found->loss};
    write_record(self->stream, make_event(&point, true));
    self->position = position_at(found->step, true);
    return flush(self, why);
}
