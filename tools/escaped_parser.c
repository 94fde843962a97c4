#include "escaped_parser.h"

#include "escapes.h"

static packhash_bytes get_field_bytes(const struct escaped_parser *parser) {
    const struct buffer *output = parser->output;
    return (packhash_bytes){output->data + output->size - parser->field_size, parser->field_size};
}

static void append_byte(struct escaped_parser *parser, char byte) {
    *buffer_reserve(parser->output, 1) = byte;
    parser->output->size++;
    parser->field_size++;
}

static void truncate_field(struct escaped_parser *parser, size_t size) {
    parser->output->size -= parser->field_size - size;
    parser->field_size = size;
}

static enum token finish_field(struct escaped_parser *parser, enum token token,
                               struct field *field) {
    enum escape_style style = parser->columns->syntax.escapes;
    bool is_null = parser->state == FIELD_AFTER_NULL;
    if (parser->state == FIELD_UNQUOTED) {
        const char *text = get_field_bytes(parser).data;
        while (parser->columns->dialect->trim && text[parser->field_size - 1] == ' ' &&
               parser->field_size > 1)
            truncate_field(parser, parser->field_size - 1);
        is_null = is_null_word(style, get_field_bytes(parser));
        if (style == ESCAPES_REDIS_CLI && equals_text(get_field_bytes(parser), "ERROR"))
            set_error(parser->error, parser->line, "redis-cli wrote an error reply here");
    }
    if (is_null)
        truncate_field(parser, 0);
    bool has_ended = parser->state == FIELD_AFTER_END_MARKER;
    *field = (struct field){.bytes.size = parser->field_size,
                            .is_absent = parser->state == FIELD_START || has_ended,
                            .is_null = is_null};
    parser->state = has_ended ? FIELD_AFTER_END_MARKER : FIELD_START;
    parser->field_size = 0;
    parser->is_inside_record = token == TOKEN_FIELD;
    return token;
}

/* Returns the size of the sequence at the start of input, or 0 after an error. */
static size_t parse_escape(struct escaped_parser *parser, packhash_bytes input) {
    struct syntax syntax = parser->columns->syntax;
    char letter = input.size > 1 ? ((const char *)input.data)[1] : '\0';
    if (parser->state == FIELD_START && letter == 'N' && has_null_escape(syntax.escapes)) {
        parser->state = FIELD_AFTER_NULL;
        return 2;
    }
    if (parser->state == FIELD_START && letter == '.' && syntax.escapes == ESCAPES_PSQL &&
        !parser->is_inside_record) {
        parser->state = FIELD_AFTER_END_MARKER;
        return 2;
    }
    char byte;
    size_t size = decode_escape(syntax, input, &byte);
    if (size == 0)
        return set_error(
            parser->error, parser->line,
            "%s is not a sequence of --escapes %s; if backslashes are data, give --escapes none%s",
            format_quoted_bytes((packhash_bytes){input.data, input.size > 1 ? 2 : 1}).text,
            get_escape_style_name(syntax.escapes),
            letter == '"' && syntax.escapes == ESCAPES_MYSQL_OUTFILE
                ? "; if quotes enclose the fields, give --separator tab"
                : "");
    append_byte(parser, byte);
    parser->line += letter == '\n';
    if (parser->state == FIELD_START)
        parser->state = FIELD_UNQUOTED;
    return size;
}

/* On a terminal, redis-cli numbers the elements of an array: 1) "key" */
static bool is_element_number(packhash_bytes prefix) {
    const char *text = prefix.data;
    size_t i = 0;
    while (i < prefix.size && (text[i] == ' ' || (text[i] >= '0' && text[i] <= '9')))
        i++;
    return i > 0 && equals_text((packhash_bytes){text + i, prefix.size - i}, ") ");
}

static bool opens_quotes(const struct escaped_parser *parser) {
    struct syntax syntax = parser->columns->syntax;
    if (syntax.escapes == ESCAPES_REDIS_CLI)
        return parser->state == FIELD_START || is_element_number(get_field_bytes(parser));
    return parser->state == FIELD_START && syntax.escapes == ESCAPES_MYSQL_OUTFILE &&
           !syntax.is_tsv;
}

/* Parses one byte or escape sequence that is not a delimiter. Returns its size. */
static size_t parse_content(struct escaped_parser *parser, packhash_bytes input) {
    char byte = *(const char *)input.data;
    bool is_padding = byte == ' ' && parser->columns->dialect->trim;
    switch (parser->state) {
    case FIELD_START:
    case FIELD_UNQUOTED:
        if (byte == '\\' && parser->columns->syntax.escapes != ESCAPES_REDIS_CLI)
            return parse_escape(parser, input);
        if (byte == '"' && opens_quotes(parser)) {
            truncate_field(parser, 0);
            parser->state = FIELD_QUOTED;
        } else if (!is_padding || parser->state == FIELD_UNQUOTED) {
            append_byte(parser, byte);
            parser->state = FIELD_UNQUOTED;
        }
        break;
    case FIELD_QUOTED:
        if (byte == '\\')
            return parse_escape(parser, input);
        if (byte == '"')
            parser->state = FIELD_AFTER_QUOTE;
        else
            append_byte(parser, byte);
        parser->line += byte == '\n';
        break;
    case FIELD_AFTER_QUOTE:
    case FIELD_AFTER_NULL:
        if (!is_padding)
            set_error(parser->error, parser->line, "text follows %s",
                      parser->state == FIELD_AFTER_NULL ? "\\N" : "a closing quote");
        break;
    case FIELD_AFTER_END_MARKER:
        set_error(parser->error, parser->line, "text follows the end-of-data marker \\.");
        break;
    }
    return 1;
}

/* Returns the size of the line ending at the start of input, or 0. mysql does not escape CR, so
 * there it is data unless the first line ends in CRLF. */
static size_t parse_line_ending(struct escaped_parser *parser, packhash_bytes input) {
    const char *text = input.data;
    enum escape_style style = parser->columns->syntax.escapes;
    bool has_raw_cr = style == ESCAPES_MYSQL_BATCH || style == ESCAPES_MYSQL_OUTFILE;
    bool is_crlf = input.size > 1 && text[0] == '\r' && text[1] == '\n';
    if (text[0] == '\r' && !is_crlf && !has_raw_cr)
        set_error(parser->error, parser->line,
                  "a carriage return has no line feed after it; use LF or CRLF line endings");
    if (text[0] == '\r' && (!is_crlf || (has_raw_cr && parser->line_ending == LINE_ENDING_LF)))
        return 0;
    if (!is_crlf && has_raw_cr && parser->line_ending == LINE_ENDING_CRLF)
        set_error(parser->error, parser->line,
                  "the line ends in LF, but earlier ones in CRLF, so a CR may be data; export "
                  "with LF line endings, and with a first row that does not end in CR");
    parser->line_ending = is_crlf ? LINE_ENDING_CRLF : LINE_ENDING_LF;
    parser->line++;
    return is_crlf ? 2 : 1;
}

static bool needs_lookahead(packhash_bytes input) {
    char byte = *(const char *)input.data;
    return (byte == '\\' || byte == '\r') && input.size < MAX_ESCAPE_SIZE &&
           !contains_byte(input, '\n');
}

static void consume_input(packhash_bytes *input, size_t size) {
    *input = (packhash_bytes){(const char *)input->data + size, input->size - size};
}

enum token parse_escaped_field(struct escaped_parser *parser, packhash_bytes *input, bool at_end,
                               struct field *field) {
    while (input->size > 0 && !*parser->error->cause && (at_end || !needs_lookahead(*input))) {
        char byte = *(const char *)input->data;
        bool is_delimiter = parser->state != FIELD_QUOTED;
        if (is_delimiter && byte == parser->columns->syntax.separator) {
            consume_input(input, 1);
            return finish_field(parser, TOKEN_FIELD, field);
        }
        size_t size =
            is_delimiter && (byte == '\n' || byte == '\r') ? parse_line_ending(parser, *input) : 0;
        if (size > 0) {
            consume_input(input, size);
            return finish_field(parser, TOKEN_LAST_FIELD, field);
        }
        consume_input(input, parse_content(parser, *input));
    }
    if (!at_end || *parser->error->cause)
        return TOKEN_NONE;
    if (parser->state == FIELD_QUOTED) {
        set_error(parser->error, parser->line, "a quote is opened and never closed");
        return TOKEN_NONE;
    }
    bool has_field = parser->is_inside_record ||
                     (parser->state != FIELD_START && parser->state != FIELD_AFTER_END_MARKER);
    return has_field ? finish_field(parser, TOKEN_LAST_FIELD, field) : TOKEN_NONE;
}
