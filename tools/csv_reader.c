#include "csv_reader.h"

#include "title_advice.h"

#include <inttypes.h>

enum { MAX_PREVIEW_SIZE = 64 * 1024 };

/* The start of the input, kept for the advice after an error. */
struct preview {
    struct buffer text;
    bool is_truncated;
};

static void append_preview(struct preview *preview, const char *chunk, size_t size) {
    size_t capacity = MAX_PREVIEW_SIZE - preview->text.size;
    preview->is_truncated |= size > capacity;
    buffer_append(&preview->text, chunk, size > capacity ? capacity : size);
}

static packhash_bytes get_complete_lines(const struct preview *preview) {
    packhash_bytes text = {preview->text.data, preview->text.size};
    const char *newline = preview->is_truncated ? memrchr(text.data, '\n', text.size) : nullptr;
    if (newline)
        text.size = (size_t)(newline - preview->text.data);
    return text;
}

static enum escape_check choose_escape_check(const struct input *input,
                                             const struct row_handlers *handlers) {
    if (input->session->arguments->dialect.escapes || input->is_rewound)
        return ESCAPE_CHECK_OFF;
    return handlers->writes_rows ? ESCAPE_CHECK_EACH_ROW : ESCAPE_CHECK_AT_END;
}

/* Undecoded escapes cause most kinds of syntax error, so they take precedence. An error without a
 * line is not about the syntax. */
static void diagnose_input(const struct row_parser *parser, const struct input *input,
                           const struct preview *preview) {
    struct input_error *error = parser->error;
    if (*error->cause && (error->line == 0 || parser->state != PARSING_RECORDS))
        return;
    /* With ESCAPE_CHECK_EACH_ROW, the parser may have reported them already. */
    if (error->kind == ERROR_AMBIGUOUS_ESCAPES)
        return;
    bool has_layout_error = parser->columns.count == 1 || error->kind == ERROR_LATE_HEADER;
    if (!has_layout_error &&
        report_ambiguous_escapes(&parser->detector, parser->columns.syntax, error))
        return;
    if (*error->cause)
        append_title_advice(error, &parser->columns, input->path, get_complete_lines(preview));
}

static void log_warnings(const struct row_parser *parser, const struct input *input) {
    if (*parser->columns.warning.cause)
        log_input_error(input, &parser->columns.warning);
    if (parser->detector.affected_styles != 0)
        log_message("%s, line %" PRId64
                    ": %s is loaded literally, since the input as a whole fits no "
                    "style of --escapes",
                    input->name.text, parser->detector.line, parser->detector.field.text);
    if (parser->columns.null_count > 0)
        log_message("left out %s NULL", format_count(parser->columns.null_count,
                                                     "row whose value is", "rows whose value is")
                                            .text);
}

bool read_rows(struct input *input, const struct row_handlers *handlers,
               struct input_error *error) {
    *error = (struct input_error){};
    struct row_parser *parser =
        row_parser_new(&input->session->arguments->dialect, input->path, error);
    parser->on_row = handlers->on_row;
    parser->arg = handlers->arg;
    parser->escape_check = choose_escape_check(input, handlers);
    struct preview preview = {};
    for (enum read_status read_status = READ_DATA; read_status != READ_END && !*error->cause;) {
        size_t size = 0;
        struct short_string cause;
        char *chunk = buffer_reserve(&parser->input, CHUNK_SIZE);
        read_status = input_read(input, chunk, &size, &cause);
        append_preview(&preview, chunk, size);
        parser->input.size += size;
        if (read_status == READ_FAILED)
            set_error(error, 0, "%s", cause.text);
        else
            parse_rows(parser, read_status == READ_END);
        if (!*error->cause)
            handlers->on_chunk_end(read_status == READ_IDLE, error, handlers->arg);
    }
    diagnose_input(parser, input, &preview);
    if (!*error->cause && !input->is_rewound)
        log_warnings(parser, input);
    row_parser_free(parser);
    free(preview.text.data);
    erase_progress();
    return !*error->cause;
}

void log_input_error(const struct input *input, const struct input_error *error) {
    if (error->line > 0)
        log_message("%s, line %" PRId64 ": %s", input->name.text, error->line, error->cause);
    else
        log_message("%s: %s", input->name.text, error->cause);
}
