#include "escapes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *description;
    const char *letters, *bytes; /* a backslash and letters[i] decode to bytes[i] */
} styles[] = {[ESCAPES_PSQL] = {"psql", "COPY's text format", "\\bfnrtv", "\\\b\f\n\r\t\v"},
              [ESCAPES_MYSQL_BATCH] = {"mysql-batch", "the mysql client", "\\0nt", "\\\0\n\t"},
              [ESCAPES_MYSQL_OUTFILE] = {"mysql-outfile", "INTO OUTFILE", "\\0bnrtZ\n\r",
                                         "\\\0\b\n\r\t\x1A\n\r"},
              [ESCAPES_REDIS_CLI] = {"redis-cli", "quoted strings", "\\\"abnrt", "\\\"\a\b\n\r\t"}};

const char *get_escape_style_name(enum escape_style style) {
    return styles[style].name;
}

/* ---- Decoding ---- */

/* Returns the number of digits that it read, or 0 if their value does not fit a byte. */
static size_t decode_digits(const char *text, size_t size, int base, char *byte) {
    char digits[MAX_ESCAPE_SIZE] = "";
    size_t max_count = base == 8 ? 3 : 2;
    size_t count = 0;
    for (; count < size && count < max_count && isxdigit((unsigned char)text[count]); count++)
        digits[count] = text[count];
    char *end;
    unsigned long value = strtoul(digits, &end, base);
    *byte = (char)value;
    return value <= 0xFF ? (size_t)(end - digits) : 0;
}

size_t decode_escape(struct syntax syntax, packhash_bytes text, char *byte) {
    if (text.size < 2)
        return 0;
    const char *sequence = text.data;
    enum escape_style style = syntax.escapes;
    const char *letters = styles[style].letters;
    const char *letter = sequence[1] ? strchr(letters, sequence[1]) : nullptr;
    if (letter) {
        *byte = styles[style].bytes[letter - letters];
        return 2;
    }
    if (sequence[1] == 'x' && (style == ESCAPES_PSQL || style == ESCAPES_REDIS_CLI)) {
        size_t count = decode_digits(sequence + 2, text.size - 2, 16, byte);
        return count == 2 || (count == 1 && style == ESCAPES_PSQL) ? 2 + count : 0;
    }
    if (isdigit((unsigned char)sequence[1]) && style == ESCAPES_PSQL) {
        size_t count = decode_digits(sequence + 1, text.size - 1, 8, byte);
        return count > 0 ? 1 + count : 0;
    }
    *byte = sequence[1];
    if (*byte == syntax.separator)
        return style == ESCAPES_PSQL || style == ESCAPES_MYSQL_OUTFILE ? 2 : 0;
    return *byte == '"' && style == ESCAPES_MYSQL_OUTFILE && !syntax.is_tsv ? 2 : 0;
}

bool has_null_escape(enum escape_style style) {
    return style == ESCAPES_PSQL || style == ESCAPES_MYSQL_OUTFILE;
}

bool is_null_word(enum escape_style style, packhash_bytes word) {
    if (style == ESCAPES_REDIS_CLI && (equals_text(word, "NIL") || equals_text(word, "(nil)")))
        return true;
    return !has_null_escape(style) && equals_text(word, "NULL");
}

/* ---- Detection ---- */

static unsigned get_style_bit(enum escape_style style) {
    return 1U << style;
}

/* A TSV value may span several columns, so a tab delimits \N too. */
static bool is_null_escape_at(packhash_bytes field, size_t index) {
    const char *text = field.data;
    return text[index + 1] == 'N' && (index == 0 || text[index - 1] == '\t') &&
           (index + 2 == field.size || text[index + 2] == '\t');
}

/* COPY reads octal and hex sequences, but never writes one. Other programs write them for it, but
 * with its default separator. */
static bool is_numeric_escape_in_csv(struct syntax syntax, char letter) {
    return syntax.escapes == ESCAPES_PSQL && syntax.separator != '\t' &&
           (letter == 'x' || isdigit((unsigned char)letter));
}

/* Whether syntax.escapes can have written field, as the literal parser delimited it. */
static bool is_valid_in_style(struct syntax syntax, packhash_bytes field) {
    enum escape_style style = syntax.escapes;
    bool is_tsv = syntax.is_tsv;
    if (is_tsv && style == ESCAPES_REDIS_CLI && !is_quoted(field))
        return false;
    if (style == ESCAPES_PSQL && equals_text(field, "\\."))
        return true;
    syntax.is_tsv = is_tsv && !is_quoted(field);
    const char *text = field.data;
    for (size_t i = 0, size; i < field.size; i += size) {
        char byte;
        if (text[i] != '\\') /* In CSV, this quote was doubled, which none of the programs does. */
            size = is_tsv || text[i] != '"';
        else if (i + 1 == field.size) /* It may escape the delimiter that ended the field. */
            size = style == ESCAPES_MYSQL_OUTFILE || (!is_tsv && style != ESCAPES_MYSQL_BATCH);
        else if (has_null_escape(style) && is_null_escape_at(field, i))
            size = 2;
        else if (is_numeric_escape_in_csv(syntax, text[i + 1]))
            size = 0;
        else
            size = decode_escape(syntax, (packhash_bytes){text + i, field.size - i}, &byte);
        if (size == 0)
            return false;
    }
    return true;
}

static void add_affected_styles(struct escape_detector *detector, unsigned mask,
                                packhash_bytes field, int64_t line) {
    if (mask != 0 && detector->affected_styles == 0) {
        detector->line = line;
        detector->field = format_quoted_bytes(field);
    }
    detector->affected_styles |= mask;
}

void detect_escapes(struct escape_detector *detector, struct syntax syntax,
                    const struct record *record) {
    for (size_t i = 0; i < record->count; i++) {
        packhash_bytes field = record->fields[i].bytes;
        enum quoting quoting = record->fields[i].quoting;
        unsigned mask = 0;
        if (i > 0 && quoting != QUOTING_ENCLOSED && equals_text(field, "NULL")) {
            mask = get_style_bit(detector->starts_with_quote ? ESCAPES_REDIS_CLI
                                                             : ESCAPES_MYSQL_BATCH);
            mask &= syntax.separator == '\t' ? ~0U : get_style_bit(ESCAPES_REDIS_CLI);
        } else if (contains_byte(field, '\\')) {
            for (syntax.escapes = ESCAPES_PSQL; syntax.escapes <= ESCAPES_REDIS_CLI;
                 syntax.escapes++)
                mask |= is_valid_in_style(syntax, field) ? get_style_bit(syntax.escapes) : 0;
            detector->excluded_styles |= ~mask;
            /* redis-cli has escapes only between quotes. */
            mask &= quoting == QUOTING_NONE ? ~get_style_bit(ESCAPES_REDIS_CLI) : ~0U;
        } else if (quoting == QUOTING_ENCLOSED && contains_byte(field, '"')) {
            /* It was doubled, where these two write a backslash. */
            detector->excluded_styles |=
                get_style_bit(ESCAPES_MYSQL_OUTFILE) | get_style_bit(ESCAPES_REDIS_CLI);
        }
        add_affected_styles(detector, mask, field, record->line);
    }
}

enum column_evidence {
    HAS_QUOTES = 1,
    HAS_NEEDED_QUOTES = 2,
    HAS_BARE_NUMBER = 4,
    HAS_BARE_TEXT = 8
};

/* Whether field has a separator, a quote or a line break that no backslash can have escaped. */
static bool needs_quotes(struct syntax syntax, packhash_bytes field) {
    const char *text = field.data;
    for (size_t i = 0; i < field.size; i += text[i] == '\\' ? 2 : 1)
        if (text[i] == syntax.separator || text[i] == '"' || text[i] == '\n')
            return true;
    return false;
}

/* redis-cli quotes every string, but not a number, a boolean or a null. */
static unsigned classify_bare_field(packhash_bytes field) {
    static const char *const words[] = {"true", "false", "inf", "-inf", "nan"};
    if (field.size == 0 || equals_text(field, "\\N") || equals_text(field, "ERROR") ||
        is_null_word(ESCAPES_REDIS_CLI, field))
        return 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (equals_text(field, words[i]))
            return HAS_BARE_NUMBER;
    const char *text = field.data;
    for (size_t i = 0; i < field.size; i++)
        if (!isdigit((unsigned char)text[i]) && !contains_byte(packhash_str("+-.e"), text[i]))
            return HAS_BARE_TEXT;
    return HAS_BARE_NUMBER;
}

void detect_minimal_quoting(struct escape_detector *detector, struct syntax syntax,
                            const struct record *record) {
    for (size_t i = 0; i < record->count; i++) {
        const struct field *field = &record->fields[i];
        unsigned evidence = detector->column_evidence[i];
        if (field->quoting == QUOTING_NONE && !(evidence & HAS_BARE_TEXT))
            evidence |= classify_bare_field(field->bytes);
        else if (field->quoting == QUOTING_ENCLOSED && !(evidence & HAS_NEEDED_QUOTES))
            evidence |= HAS_QUOTES | (needs_quotes(syntax, field->bytes) ? HAS_NEEDED_QUOTES : 0);
        detector->column_evidence[i] = (uint8_t)evidence;
        if ((evidence & HAS_QUOTES) && (evidence & HAS_BARE_TEXT))
            detector->excluded_styles |= get_style_bit(ESCAPES_REDIS_CLI);
        /* In the other styles, quotes that were not needed may be data. */
        if ((evidence & HAS_NEEDED_QUOTES) && (evidence & (HAS_BARE_TEXT | HAS_BARE_NUMBER)))
            detector->excluded_styles |= ~get_style_bit(ESCAPES_REDIS_CLI);
    }
}

void detect_escaped_quote(struct escape_detector *detector, packhash_bytes text, int64_t line) {
    const char *start = text.data;
    if (text.size == 0 || (start[text.size - 1] != '\\' && !memmem(start, text.size, "\\\"", 2)))
        return;
    unsigned mask = get_style_bit(ESCAPES_MYSQL_OUTFILE) | get_style_bit(ESCAPES_REDIS_CLI);
    detector->excluded_styles |= ~mask;
    add_affected_styles(detector, mask, packhash_str("\\\""), line);
}

static unsigned get_candidate_styles(const struct escape_detector *detector, struct syntax syntax) {
    unsigned excluded = detector->excluded_styles;
    if (syntax.separator != '\t')
        excluded |= get_style_bit(ESCAPES_MYSQL_BATCH) |
                    (detector->has_quotes ? get_style_bit(ESCAPES_PSQL) : 0);
    if (!syntax.is_tsv && !detector->has_quotes)
        excluded |= get_style_bit(ESCAPES_REDIS_CLI);
    return detector->affected_styles & ~excluded;
}

bool report_ambiguous_escapes(const struct escape_detector *detector, struct syntax syntax,
                              struct input_error *error) {
    unsigned candidates = detector->affected_styles ? get_candidate_styles(detector, syntax) : 0;
    if (candidates == 0)
        return false;
    char options[320];
    size_t size = 0;
    for (enum escape_style style = ESCAPES_PSQL; style <= ESCAPES_REDIS_CLI; style++) {
        /* Quoted CSV is most often from redis-cli, so that is named first. */
        enum escape_style listed =
            detector->has_quotes ? ESCAPES_PSQL + ESCAPES_REDIS_CLI - style : style;
        bool needs_format = syntax.is_default_format && listed != ESCAPES_REDIS_CLI;
        if (candidates & get_style_bit(listed))
            size +=
                (size_t)snprintf(options + size, sizeof options - size, "%s--escapes %s%s (for %s)",
                                 size > 0 ? " or " : "", styles[listed].name,
                                 needs_format ? " --format csv" : "", styles[listed].description);
    }
    char literal_error[sizeof error->cause + 64] = "";
    if (*error->cause)
        (void)snprintf(literal_error, sizeof literal_error, ", and correct line %" PRId64 ": %s",
                       error->line, error->cause);
    *error = (struct input_error){.kind = ERROR_AMBIGUOUS_ESCAPES};
    set_error(error, detector->line,
              "%s may hold a backslash escape or a null; to decode the input, give %s; to load it "
              "literally, give --escapes none%s",
              detector->field.text, options, literal_error);
    return true;
}
