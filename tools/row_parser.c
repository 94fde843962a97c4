#include "row_parser.h"

enum {
    /* Keeps an unclosed quote from drawing the whole file into memory. */
    MAX_ROW_SIZE = 256 << 20,
    MAX_SIGNATURE_SIZE = 4,
    MAX_DIRECTIVE_SIZE = 64,
    CSV_BLOCK_SIZE = 128 * 1024,
};

static bool has_error(const struct row_parser *parser) {
    return *parser->error->cause;
}

static void consume_input(struct row_parser *parser, size_t size) {
    parser->input.size -= size;
    if (size > 0)
        memmove(parser->input.data, parser->input.data + size, parser->input.size);
}

static bool starts_with(const struct buffer *buffer, const char *prefix) {
    return buffer->size >= strlen(prefix) && memcmp(buffer->data, prefix, strlen(prefix)) == 0;
}

/* ---- Records ---- */

static void emit_record(struct row_parser *parser, size_t field_count, size_t trailing_tab_count) {
    const struct record record = {parser->fields, field_count, parser->line, trailing_tab_count};
    if (parser->escape_check != ESCAPE_CHECK_OFF)
        detect_escapes(&parser->detector, parser->columns.syntax, &record);
    struct row row;
    bool is_entry = convert_record(&parser->columns, &record, &row, parser->error);
    if (is_entry && parser->escape_check != ESCAPE_CHECK_OFF)
        detect_minimal_quoting(&parser->detector, parser->columns.syntax, &record);
    if (is_entry && parser->escape_check == ESCAPE_CHECK_EACH_ROW &&
        report_ambiguous_escapes(&parser->detector, parser->columns.syntax, parser->error))
        return;
    if (is_entry && parser->on_row)
        parser->on_row(&row, parser->error, parser->arg);
}

static void append_field(struct row_parser *parser, struct field field) {
    if (parser->field_count < MAX_COLUMN_COUNT)
        parser->fields[parser->field_count++] = field;
    else
        set_error(parser->error, parser->line, "the row has over %d columns%s", MAX_COLUMN_COUNT,
                  PAIRS_ADVICE);
}

static void emit_buffered_record(struct row_parser *parser) {
    const char *text = buffer_reserve(&parser->text, 0) - parser->text.size;
    for (size_t i = 0; i < parser->field_count; text += parser->fields[i++].bytes.size)
        parser->fields[i].bytes.data = text;
    emit_record(parser, parser->field_count, 0);
}

/* ---- TSV without escapes ---- */

static struct field make_tsv_field(const struct row_parser *parser, packhash_bytes bytes) {
    if (parser->columns.dialect->trim)
        bytes = trim_whitespace(bytes);
    return (struct field){.bytes = bytes, .is_absent = bytes.size == 0};
}

static void parse_tsv_line(struct row_parser *parser, const char *line, size_t size) {
    size -= size > 0 && line[size - 1] == '\r';
    if (parser->columns.count == 0 && memchr(line, '\r', size) &&
        !parser->columns.dialect->no_header) {
        set_error(parser->error, parser->line,
                  "a carriage return has no line feed after it; use LF or CRLF line endings, or "
                  "give --no-header if it is data");
        return;
    }
    const char *tab = memchr(line, '\t', size);
    size_t key_size = tab ? (size_t)(tab - line) : size;
    size_t value_size = tab ? size - key_size - 1 : 0;
    size_t tab_count = 0;
    while (tab_count < value_size && line[size - 1 - tab_count] == '\t')
        tab_count++;
    parser->fields[0] = make_tsv_field(parser, (packhash_bytes){line, key_size});
    if (tab)
        parser->fields[1] =
            make_tsv_field(parser, (packhash_bytes){tab + 1, value_size - tab_count});
    emit_record(parser, tab ? 2 : 1, tab_count);
}

/* Returns the size of the line at offset, with its LF, or 0 if it is incomplete. */
static size_t find_line(struct row_parser *parser, size_t offset, bool at_end) {
    const char *start = parser->input.data + offset;
    size_t size = parser->input.size - offset;
    const char *newline = memchr(start + parser->searched_size, '\n', size - parser->searched_size);
    parser->searched_size = newline || at_end ? 0 : size;
    if (newline)
        return (size_t)(newline - start) + 1;
    return at_end ? size : 0;
}

static void parse_tsv(struct row_parser *parser, bool at_end) {
    size_t offset = 0;
    for (size_t size; !has_error(parser) && (size = find_line(parser, offset, at_end)) > 0;
         offset += size, parser->line++) {
        const char *line = parser->input.data + offset;
        parse_tsv_line(parser, line, size - (line[size - 1] == '\n'));
    }
    consume_input(parser, offset);
}

/* ---- CSV without escapes ---- */

static int is_never_space(unsigned char) {
    return 0;
}

static int64_t count_bytes(const char *text, size_t size, char byte) {
    int64_t count = 0;
    for (const char *end = text + size; (text = memchr(text, byte, (size_t)(end - text))); text++)
        count++;
    return count;
}

/* libcsv does not say whether a field was quoted, so the parser follows it through the raw text. */
static void advance_field_offset(struct row_parser *parser, ptrdiff_t size) {
    if (parser->escape_check == ESCAPE_CHECK_OFF || parser->columns.dialect->trim)
        return;
    ptrdiff_t offset = parser->field_offset += size;
    if (offset >= 0)
        parser->field_quoting =
            (size_t)offset < parser->input.size && parser->input.data[offset] == '"'
                ? QUOTING_ENCLOSED
                : QUOTING_NONE;
}

static void on_csv_field(void *data, size_t size, void *arg) {
    struct row_parser *parser = arg;
    buffer_append(&parser->text, data, data ? size : 0);
    append_field(
        parser,
        (struct field){.bytes.size = size, .is_absent = !data, .quoting = parser->field_quoting});
    int64_t quote_count =
        data && parser->field_quoting == QUOTING_ENCLOSED ? 2 + count_bytes(data, size, '"') : 0;
    advance_field_offset(parser, (ptrdiff_t)size + quote_count + 1);
}

/* Runs for each CR and LF outside quotes. */
static void on_csv_line_end(int terminator, void *arg) {
    struct row_parser *parser = arg;
    bool completes_crlf = terminator == '\n' && parser->follows_cr && parser->field_count == 0;
    parser->follows_cr = terminator == '\r';
    if (parser->field_count > 0 && !has_error(parser)) {
        emit_buffered_record(parser);
        parser->line += count_bytes(parser->text.data, parser->text.size, '\n');
    }
    if (parser->field_count == 0)
        advance_field_offset(parser, 1);
    parser->line += !completes_crlf;
    parser->text.size = parser->field_count = 0;
}

/* offset is that of the offending byte in parser->input, or its size if a quote is unclosed. */
static void report_csv_error(struct row_parser *parser, size_t offset) {
    struct csv_parser *csv = &parser->csv;
    if (has_error(parser))
        return;
    if (csv_error(csv) != CSV_EPARSE) {
        set_error(parser->error, parser->line, "%s", csv_strerror(csv_error(csv)));
        return;
    }
    packhash_bytes field = {csv->entry_buf, csv->entry_pos};
    if (parser->escape_check != ESCAPE_CHECK_OFF) {
        detect_escaped_quote(&parser->detector, field, parser->line);
        detect_escaped_quote(&parser->detector, (packhash_bytes){parser->input.data, offset},
                             parser->line);
    }
    if (offset == parser->input.size) {
        set_error(parser->error, parser->line, "a quote is opened and never closed");
        return;
    }
    packhash_bytes context = csv->quoted ? (packhash_bytes){parser->input.data + offset, 1} : field;
    set_error(parser->error, parser->line, "%s%s",
              csv->quoted ? "a quote is left open, or text follows a closing quote"
                          : "an unquoted field holds a quote; put the field in quotes and "
                            "double those inside it, or use a .tsv file",
              equals_text(context, " ") ? "; if spaces pad the fields, give --trim" : "");
    if (parser->columns.count == 0)
        parser->error->separator_advice = get_separator_advice(parser->columns.dialect, context);
}

static void parse_csv(struct row_parser *parser, bool at_end) {
    struct buffer *input = &parser->input;
    if (parser->escape_check != ESCAPE_CHECK_OFF && !parser->detector.has_quotes)
        parser->detector.has_quotes =
            contains_byte((packhash_bytes){input->data, input->size}, '"');
    advance_field_offset(parser, 0);
    size_t parsed_size =
        csv_parse(&parser->csv, input->data, input->size, on_csv_field, on_csv_line_end, parser);
    if (parsed_size < input->size ||
        (at_end && csv_fini(&parser->csv, on_csv_field, on_csv_line_end, parser) != 0))
        report_csv_error(parser, parsed_size);
    parser->field_offset -= (ptrdiff_t)input->size;
    input->size = 0;
}

/* ---- Either format, with escapes ---- */

static void parse_escaped(struct row_parser *parser, bool at_end) {
    bool is_paired = parser->columns.dialect->pairs;
    packhash_bytes input = {parser->input.data, parser->input.size};
    struct field field;
    for (enum token token;
         (token = parse_escaped_field(&parser->escaped, &input, at_end, &field));) {
        if (!is_paired || !field.is_absent)
            append_field(parser, field);
        bool is_complete = is_paired ? parser->field_count == 2 : token == TOKEN_LAST_FIELD;
        if (is_complete && !has_error(parser)) {
            emit_buffered_record(parser);
            parser->text.size = parser->field_count = 0;
        }
        if (parser->field_count == 0)
            parser->line = parser->escaped.line;
    }
    if (at_end && is_paired && parser->field_count > 0)
        set_error(parser->error, parser->line, "the last key has no value");
    consume_input(parser, parser->input.size - input.size);
}

/* ---- Before the first record ---- */

static void parse_bom(struct row_parser *parser) {
    const struct buffer *input = &parser->input;
    if (starts_with(input, UTF8_BOM))
        consume_input(parser, strlen(UTF8_BOM));
    else if (starts_with(input, "\xFF\xFE") || starts_with(input, "\xFE\xFF"))
        set_error(parser->error, 1,
                  "the text is UTF-16; save it as UTF-8, or convert it with iconv -f UTF-16");
    else if (starts_with(input, "\x1F\x8B") || starts_with(input, "PK\x03\x04"))
        set_error(parser->error, 1,
                  "this is a compressed file or a workbook; decompress it, or save it as CSV");
    if (!has_error(parser))
        parser->state = PARSING_PREAMBLE;
}

/* Matches a spreadsheet's "sep=;" line, which may be quoted, and padded with separators. Returns
 * its size with the line ending, or 0. */
static size_t match_separator_directive(const struct buffer *input, char *separator) {
    char line[MAX_DIRECTIVE_SIZE + 1] = "";
    memcpy(line, input->data, input->size < MAX_DIRECTIVE_SIZE ? input->size : MAX_DIRECTIVE_SIZE);
    bool is_quoted = line[0] == '"';
    const char *text = line + is_quoted;
    if (strncasecmp(text, "sep=", 4) != 0 || strchr("\"\\\r\n", text[4]) ||
        (is_quoted && text[5] != '"'))
        return 0;
    *separator = text[4];
    text += 5 + is_quoted;
    text += strspn(text, (const char[]){*separator, '\0'});
    size_t ending_size = strncmp(text, "\r\n", 2) == 0 ? 2 : *text == '\r' || *text == '\n';
    return ending_size > 0 ? (size_t)(text - line) + ending_size : 0;
}

static void apply_separator_directive(struct row_parser *parser, char separator) {
    const struct dialect *dialect = parser->columns.dialect;
    struct syntax *syntax = &parser->columns.syntax;
    if (separator == syntax->separator)
        return;
    if (!dialect->separator && dialect->format != FORMAT_TSV && !dialect->trailing_tabs)
        *syntax = (struct syntax){.escapes = syntax->escapes, .separator = separator};
    else if (parser->line > dialect->skip_lines)
        set_error(parser->error, parser->line,
                  "the sep= line contradicts the options; omit them, or give --skip-lines %lld to "
                  "ignore it",
                  (long long)parser->line);
}

/* If lines end in CR alone, one skipped line would be the whole file. */
static void skip_line(struct row_parser *parser, size_t size) {
    const char *line = parser->input.data;
    size_t text_size = size;
    while (text_size > 0 && (line[text_size - 1] == '\r' || line[text_size - 1] == '\n'))
        text_size--;
    if (memchr(line, '\r', text_size))
        set_error(parser->error, parser->line,
                  "a carriage return has no line feed after it; --skip-lines needs LF or CRLF "
                  "line endings");
    consume_input(parser, size);
    parser->line++;
}

static void start_records(struct row_parser *parser) {
    parser->state = PARSING_RECORDS;
    parser->escaped.line = parser->line;
    csv_set_delim(&parser->csv, (unsigned char)parser->columns.syntax.separator);
    parser->detector.starts_with_quote = starts_with(&parser->input, "\"");
    /* The output of dump has no escapes, whatever its values look like. */
    if (starts_with(&parser->input, DUMP_HEADER "\n") ||
        starts_with(&parser->input, DUMP_HEADER "\r"))
        parser->escape_check = ESCAPE_CHECK_OFF;
}

/* Consumes the lines of --skip-lines, and a sep= line among or directly after them. */
static void parse_preamble(struct row_parser *parser, bool at_end) {
    const struct buffer *input = &parser->input;
    while (parser->state == PARSING_PREAMBLE && !has_error(parser)) {
        if (!at_end && input->size < MAX_DIRECTIVE_SIZE && !memchr(input->data, '\n', input->size))
            return;
        char separator;
        size_t size = match_separator_directive(input, &separator);
        if (size > 0)
            apply_separator_directive(parser, separator);
        else if (parser->line > parser->columns.dialect->skip_lines)
            start_records(parser);
        else if ((size = find_line(parser, 0, at_end)) == 0)
            return;
        if (size > 0)
            skip_line(parser, size);
    }
}

/* ---- The parser ---- */

void parse_rows(struct row_parser *parser, bool at_end) {
    if (parser->state == PARSING_BOM && (at_end || parser->input.size >= MAX_SIGNATURE_SIZE))
        parse_bom(parser);
    parse_preamble(parser, at_end);
    struct syntax syntax = parser->columns.syntax;
    if (parser->state == PARSING_RECORDS && decodes_escapes(syntax))
        parse_escaped(parser, at_end);
    else if (parser->state == PARSING_RECORDS)
        (syntax.is_tsv ? parse_tsv : parse_csv)(parser, at_end);
    if (parser->input.size + parser->text.size + parser->csv.entry_pos > MAX_ROW_SIZE)
        set_error(parser->error, parser->line,
                  "the row is longer than %d MiB; a quote may have been left open",
                  MAX_ROW_SIZE >> 20);
}

struct row_parser *row_parser_new(const struct dialect *dialect, const char *path,
                                  struct input_error *error) {
    struct row_parser *parser = check_allocation(calloc(1, sizeof *parser));
    parser->columns = (struct columns){.dialect = dialect, .syntax = resolve_syntax(dialect, path)};
    parser->error = error;
    parser->line = 1;
    parser->escaped = (struct escaped_parser){
        .columns = &parser->columns, .output = &parser->text, .error = error};
    csv_init(&parser->csv, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    csv_set_blk_size(&parser->csv, CSV_BLOCK_SIZE);
    if (!dialect->trim)
        csv_set_space_func(&parser->csv, is_never_space);
    return parser;
}

void row_parser_free(struct row_parser *parser) {
    csv_free(&parser->csv);
    free(parser->text.data);
    free(parser->input.data);
    free(parser);
}
