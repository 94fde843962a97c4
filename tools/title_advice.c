#include "title_advice.h"

#include "row_parser.h"

#include <inttypes.h>
#include <stdio.h>

/* A trial succeeds if this many lines parse, or all that the preview has. */
enum { TRIAL_LINE_COUNT = 5 };

enum trial_result { TRIAL_FAILED, TRIAL_NO_HEADER, TRIAL_HEADER, TRIAL_NEEDS_HEADER_OPTION };

struct table_start {
    enum trial_result result;
    int64_t line;
    const char *options; /* those that it needs besides --skip-lines, each after a space */
    bool follows_title;
};

/* Sets start->result and start->line. */
static void run_trial(struct table_start *start, const struct dialect *dialect, const char *path,
                      packhash_bytes preview) {
    struct input_error error = {};
    struct row_parser *parser = row_parser_new(dialect, path, &error);
    buffer_append(&parser->input, preview.data, preview.size);
    parse_rows(parser, true);
    const struct columns *columns = &parser->columns;
    bool has_early_error = *error.cause && (error.kind == ERROR_LATE_HEADER ||
                                            error.line < columns->first_line + TRIAL_LINE_COUNT);
    start->line = columns->first_line;
    if (error.kind == ERROR_POSSIBLE_HEADER)
        start->result = TRIAL_NEEDS_HEADER_OPTION;
    else if (columns->count >= 2 && !has_early_error)
        start->result = columns->has_header ? TRIAL_HEADER : TRIAL_NO_HEADER;
    row_parser_free(parser);
}

static struct table_start find_table_start(const struct columns *columns, const char *path,
                                           packhash_bytes preview) {
    static const struct {
        enum input_format format;
        const char *separator, *options;
    } alternatives[] = {{FORMAT_CSV, ";", " --separator ';'"},
                        {FORMAT_TSV, nullptr, " --format tsv"},
                        {FORMAT_CSV, "\t", " --separator tab"},
                        {FORMAT_CSV, "|", " --separator '|'"}};
    const struct dialect *given = columns->dialect;
    bool may_vary = !given->separator && !given->format && !columns->syntax.is_tsv;
    bool has_column_option = given->key_column || given->value_column || given->expiry_column;
    size_t alternative_count = may_vary ? sizeof alternatives / sizeof *alternatives : 0;
    for (int64_t count = 0; count <= MAX_TITLE_LINE_COUNT; count++) {
        struct dialect dialect = *given;
        dialect.skip_lines += count;
        /* Padding has its own advice, and must not hide the table. */
        dialect.trim = dialect.trailing_tabs != TRAILING_TABS_KEEP;
        struct table_start start = {.options = "", .follows_title = count > 0};
        run_trial(&start, &dialect, path, preview);
        for (size_t i = 0; i < alternative_count && start.result == TRIAL_FAILED; i++) {
            dialect.format = alternatives[i].format;
            dialect.separator = alternatives[i].separator;
            start.options = alternatives[i].options;
            if (dialect.format == FORMAT_CSV || !has_column_option)
                run_trial(&start, &dialect, path, preview);
        }
        if (start.result != TRIAL_FAILED)
            return start;
    }
    return (struct table_start){};
}

/* Rows that parsed are taken for a title only if a header follows them. */
static bool explains_error(struct table_start start, const struct input_error *error,
                           const struct columns *columns) {
    if (!start.follows_title || columns->has_standard_header)
        return false;
    bool is_in_first_record = columns->count == 0 || error->line == columns->first_line;
    return is_in_first_record || (start.result != TRIAL_NO_HEADER && error->line <= start.line + 1);
}

static void append_advice(struct input_error *error, const char *advice) {
    if (advice)
        strncat(error->cause, advice, sizeof error->cause - strlen(error->cause) - 1);
}

static void append_skip_advice(struct input_error *error, struct table_start start) {
    char advice[160];
    (void)snprintf(advice, sizeof advice,
                   "; if the text above line %" PRId64 " is a title, give --skip-lines %" PRId64
                   "%s%s",
                   start.line, start.line - 1, start.options,
                   start.result == TRIAL_NEEDS_HEADER_OPTION ? " --header" : "");
    append_advice(error, advice);
}

void append_title_advice(struct input_error *error, const struct columns *columns, const char *path,
                         packhash_bytes preview) {
    struct table_start start = find_table_start(columns, path, preview);
    if (explains_error(start, error, columns)) {
        append_skip_advice(error, start);
    } else {
        append_advice(error, error->separator_advice);
        if (error->kind == ERROR_LATE_HEADER)
            append_skip_advice(error, (struct table_start){.line = error->line, .options = ""});
        else if (error->kind == ERROR_POSSIBLE_TITLE && start.result == TRIAL_FAILED)
            append_skip_advice(error, (struct table_start){.line = error->line + 1, .options = ""});
    }
    append_advice(error, error->final_advice);
}
