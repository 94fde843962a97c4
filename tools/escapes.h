/* The backslash escapes that psql, mysql and redis-cli write: decoding and detection. */
#ifndef PACKHASH_TOOLS_ESCAPES_H
#define PACKHASH_TOOLS_ESCAPES_H

#include "csv_columns.h"
#include "log.h"

enum { MAX_ESCAPE_SIZE = 4 };

/* The argument of --escapes that selects style. */
const char *get_escape_style_name(enum escape_style style);

/* Decodes the sequence at the start of text, whose first byte is a backslash. Returns its size, or
 * 0 if syntax.escapes has no such sequence. */
size_t decode_escape(struct syntax syntax, packhash_bytes text, char *byte);

/* Whether style writes a null as \N, and whether it writes one as the unquoted field word. */
bool has_null_escape(enum escape_style style);
bool is_null_word(enum escape_style style, packhash_bytes word);

/* Finds out whether input that is read literally could have been written with escapes. The masks
 * have one bit for each escape_style. Zero-initialize it. */
struct escape_detector {
    unsigned excluded_styles;                  /* cannot have written the input */
    unsigned affected_styles;                  /* would decode the input to other data */
    int64_t line;                              /* of the first affected field */
    struct short_string field;                 /* that field, quoted */
    bool has_quotes, starts_with_quote;        /* of the raw CSV text; set by the caller */
    uint8_t column_evidence[MAX_COLUMN_COUNT]; /* the kinds of field that each column has had */
};

void detect_escapes(struct escape_detector *detector, struct syntax syntax,
                    const struct record *record);
/* Call it for each entry, but not for a header. Excludes every style once a column has been quoted
 * where CSV needs that and not elsewhere, since the programs quote a whole column or none of it. */
void detect_minimal_quoting(struct escape_detector *detector, struct syntax syntax,
                            const struct record *record);
/* Call it with the text before a CSV syntax error, which an escaped quote may explain. */
void detect_escaped_quote(struct escape_detector *detector, packhash_bytes text, int64_t line);

/* Sets error and returns true if some style decodes the input so far to other data. An earlier
 * error becomes part of the message. */
bool report_ambiguous_escapes(const struct escape_detector *detector, struct syntax syntax,
                              struct input_error *error);

#endif
