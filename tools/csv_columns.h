/* Converts records to entries: detects the header, selects columns, and rejects ambiguous input. */
#ifndef PACKHASH_TOOLS_CSV_COLUMNS_H
#define PACKHASH_TOOLS_CSV_COLUMNS_H

#include "dialect.h"

#include <packhash/store.h>

#include <string.h>

#define UTF8_BOM "\xEF\xBB\xBF"
#define EXPIRY_NAME "expires_at_ms"
#define DUMP_HEADER "key,value," EXPIRY_NAME
#define PAIRS_ADVICE "; for the output of redis-cli HGETALL, give --escapes redis-cli --pairs"

enum { MAX_COLUMN_COUNT = 4096, MAX_TITLE_LINE_COUNT = 20 };

/* It is known only for CSV that is read literally and without --trim, while escapes are detected.
 */
enum quoting : uint8_t { QUOTING_UNKNOWN, QUOTING_NONE, QUOTING_ENCLOSED };

struct field {
    packhash_bytes bytes;
    bool is_absent; /* empty and unquoted */
    bool is_null;
    enum quoting quoting;
};

struct record {
    const struct field *fields;
    size_t count;
    int64_t line;              /* where it starts */
    size_t trailing_tab_count; /* TSV: tabs that follow the last field in memory */
};

struct row {
    packhash_entry entry;
    int64_t expires_at_ms; /* 0 for never */
    int64_t line;
};

/* Selects the advice that is appended to an error. */
enum error_kind {
    ERROR_OTHER,
    ERROR_AMBIGUOUS_ESCAPES,
    ERROR_POSSIBLE_TITLE,
    ERROR_POSSIBLE_HEADER,
    ERROR_LATE_HEADER
};

/* Why reading stopped. */
struct input_error {
    char cause[1024]; /* empty while there is no error */
    int64_t line;     /* 0 if the error is not in the input's text */
    enum error_kind kind;
    const char *separator_advice; /* applies unless a title explains the error; may be null */
    const char *final_advice;     /* follows all other advice; may be null */
};

/* Set the first two members, and zero the rest. */
struct columns {
    const struct dialect *dialect;
    struct syntax syntax;
    size_t count;              /* of the first record, which every other must match */
    size_t key, value, expiry; /* from 1; 0 for none */
    bool is_explicit;          /* options selected the columns, so the others may hold any data */
    int64_t first_line, previous_line;
    bool has_header;
    bool has_standard_header;   /* it has the names key and value */
    bool has_padded_header;     /* tabs follow it */
    bool may_have_title;        /* a record so far resembles a title line */
    int64_t null_count;         /* rows left out because their value is null */
    struct input_error warning; /* the first row that was loaded literally, but may be misread */
};

static inline bool contains_byte(packhash_bytes bytes, char byte) {
    return bytes.size > 0 && memchr(bytes.data, byte, bytes.size);
}

static inline bool equals_text(packhash_bytes bytes, const char *text) {
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

static inline bool is_quoted(packhash_bytes field) {
    const char *text = field.data;
    return field.size >= 2 && text[0] == '"' && text[field.size - 1] == '"';
}

/* Removes leading and trailing spaces and tabs. */
packhash_bytes trim_whitespace(packhash_bytes bytes);

/* Sets row and returns true if record is an entry. Otherwise it is blank, null, the header, or an
 * error. */
bool convert_record(struct columns *columns, const struct record *record, struct row *row,
                    struct input_error *error);

/* Does nothing if error is already set. Returns false. */
[[gnu::format(printf, 3, 4)]] bool set_error(struct input_error *error, int64_t line,
                                             const char *format, ...);

/* Returns advice for an error message if bytes contains another common separator, else "". */
const char *get_separator_advice(const struct dialect *dialect, packhash_bytes bytes);

#endif
