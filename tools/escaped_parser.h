/* An incremental tokenizer for delimited text with backslash escapes, which libcsv cannot parse. */
#ifndef PACKHASH_TOOLS_ESCAPED_PARSER_H
#define PACKHASH_TOOLS_ESCAPED_PARSER_H

#include "buffer.h"
#include "csv_columns.h"

enum token { TOKEN_NONE, TOKEN_FIELD, TOKEN_LAST_FIELD };

/* Set the first three members, and zero the rest. */
struct escaped_parser {
    const struct columns *columns; /* for its syntax and dialect */
    struct buffer *output;         /* decoded bytes are appended */
    struct input_error *error;
    int64_t line; /* of the next input byte; set before the first call */

    enum {
        FIELD_START,
        FIELD_UNQUOTED,
        FIELD_QUOTED,
        FIELD_AFTER_QUOTE,
        FIELD_AFTER_NULL,
        FIELD_AFTER_END_MARKER
    } state;
    enum { LINE_ENDING_UNKNOWN, LINE_ENDING_LF, LINE_ENDING_CRLF } line_ending;
    size_t field_size;
    bool is_inside_record;
};

/* Consumes input up to the end of one field, and sets field without its data pointer. Returns
 * TOKEN_NONE after an error, or if more input is needed; pass the unconsumed bytes again then. */
enum token parse_escaped_field(struct escaped_parser *parser, packhash_bytes *input, bool at_end,
                               struct field *field);

#endif
