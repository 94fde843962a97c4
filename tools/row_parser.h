/* An incremental parser from the bytes of a CSV or TSV input to rows. It does no I/O. */
#ifndef PACKHASH_TOOLS_ROW_PARSER_H
#define PACKHASH_TOOLS_ROW_PARSER_H

#include "escaped_parser.h"
#include "escapes.h"

#include <csv.h>

/* The row is borrowed. Setting error stops the parser. */
typedef void (*row_callback)(const struct row *row, struct input_error *error, void *arg);

enum escape_check {
    ESCAPE_CHECK_OFF,
    ESCAPE_CHECK_AT_END,  /* a later row may show that backslashes are data */
    ESCAPE_CHECK_EACH_ROW /* no ambiguous row reaches the callback */
};

struct row_parser {
    struct buffer input; /* the caller appends to it, and parse_rows consumes it */
    struct columns columns;
    enum escape_check escape_check;
    struct escape_detector detector;
    row_callback on_row; /* may be null */
    void *arg;
    struct input_error *error;

    enum { PARSING_BOM, PARSING_PREAMBLE, PARSING_RECORDS } state;
    int64_t line;         /* where the current record starts */
    size_t searched_size; /* the prefix of input that is known to hold no LF */
    struct csv_parser csv;
    bool follows_cr;
    ptrdiff_t field_offset; /* of the current CSV field in input; negative if it began earlier */
    enum quoting field_quoting;
    struct escaped_parser escaped;
    struct buffer text; /* the current record's fields, concatenated */
    struct field fields[MAX_COLUMN_COUNT];
    size_t field_count;
};

/* dialect and error must outlive the parser. */
struct row_parser *row_parser_new(const struct dialect *dialect, const char *path,
                                  struct input_error *error);
void row_parser_free(struct row_parser *parser);

/* Passes each complete row of parser->input to on_row. */
void parse_rows(struct row_parser *parser, bool at_end);

#endif
