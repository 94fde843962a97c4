#include "csv_columns.h"

#include "log.h"

#include <inttypes.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As seconds these are the years 2001 to 2286, and as milliseconds, early 1970. */
static constexpr int64_t MIN_TIME_IN_SECONDS = 1000000000;
static constexpr int64_t MAX_TIME_IN_SECONDS = 9999999999;

enum { MAX_NAME_SIZE = 64 };

bool set_error(struct input_error *error, int64_t line, const char *format, ...) {
    if (*error->cause)
        return false;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->cause, sizeof error->cause, format, arguments);
    va_end(arguments);
    error->line = line;
    return false;
}

/* Returns false. */
static bool classify_error(struct input_error *error, enum error_kind kind) {
    error->kind = kind;
    return false;
}

/* ---- Fields ---- */

static bool is_space(char byte) {
    return byte == ' ' || byte == '\t';
}

packhash_bytes trim_whitespace(packhash_bytes bytes) {
    const char *text = bytes.data;
    size_t size = bytes.size;
    for (; size > 0 && is_space(*text); size--)
        text++;
    while (size > 0 && is_space(text[size - 1]))
        size--;
    return (packhash_bytes){text, size};
}

static bool is_named(packhash_bytes bytes, const char *name) {
    bytes = trim_whitespace(bytes);
    return bytes.size == strlen(name) && strncasecmp(bytes.data, name, bytes.size) == 0;
}

static bool matches_pattern(packhash_bytes bytes, const char *pattern, int flags) {
    if (bytes.size > MAX_NAME_SIZE || contains_byte(bytes, '\0'))
        return false;
    char text[MAX_NAME_SIZE + 1] = "";
    memcpy(text, bytes.data, bytes.size);
    regex_t expression;
    if (regcomp(&expression, pattern, REG_EXTENDED | REG_NOSUB | flags) != 0)
        check_allocation(nullptr);
    bool found = regexec(&expression, text, 0, nullptr, 0) == 0;
    regfree(&expression);
    return found;
}

const char *get_separator_advice(const struct dialect *dialect, packhash_bytes bytes) {
    if (dialect->separator)
        return "";
    if (contains_byte(bytes, ';'))
        return "; if semicolons separate the columns, give --separator ';'";
    if (contains_byte(bytes, '\t'))
        return "; if tabs separate the columns, give --format tsv or --separator tab";
    return contains_byte(bytes, '|') ? "; if pipes separate the columns, give --separator '|'" : "";
}

/* Spreadsheets save an empty row as its separators. */
static bool is_blank(const struct record *record) {
    if (record->count == 1 && record->fields[0].bytes.size > 0)
        return trim_whitespace(record->fields[0].bytes).size == 0;
    for (size_t i = 0; i < record->count; i++)
        if (!record->fields[i].is_absent)
            return false;
    return true;
}

static packhash_bytes get_field(const struct record *record, size_t column) {
    return record->fields[column - 1].bytes;
}

/* ---- The first record ---- */

static size_t find_column(const struct record *record, const char *name) {
    for (size_t column = 1; column <= record->count; column++)
        if (is_named(get_field(record, column), name))
            return column;
    return 0;
}

static bool is_number_option(const char *selector) {
    return selector && *selector && !selector[strspn(selector, "0123456789")];
}

static bool is_name_option(const char *selector) {
    return selector && !is_number_option(selector);
}

static bool has_standard_names(const struct record *record) {
    return find_column(record, "key") && find_column(record, "value");
}

static bool is_header(const struct dialect *dialect, const struct record *record) {
    return !dialect->no_header &&
           (dialect->header || is_name_option(dialect->key_column) ||
            is_name_option(dialect->value_column) || is_name_option(dialect->expiry_column) ||
            has_standard_names(record));
}

/* Leaves *column unchanged if selector is null. */
static bool select_column(const struct columns *columns, const struct record *record,
                          const char *selector, size_t *column, struct input_error *error) {
    if (!selector)
        return true;
    *column = is_number_option(selector) ? strtoul(selector, nullptr, 10)
              : columns->has_header      ? find_column(record, selector)
                                         : 0;
    return (*column >= 1 && *column <= record->count) ||
           set_error(error, record->line, "there is no column %s", format_quoted(selector).text);
}

static bool assign_columns(struct columns *columns, const struct record *record,
                           struct input_error *error) {
    const struct dialect *dialect = columns->dialect;
    if (columns->has_header) {
        columns->key = find_column(record, "key");
        columns->value = find_column(record, "value");
        columns->expiry = find_column(record, EXPIRY_NAME);
    }
    if (!select_column(columns, record, dialect->key_column, &columns->key, error) ||
        !select_column(columns, record, dialect->value_column, &columns->value, error) ||
        !select_column(columns, record, dialect->expiry_column, &columns->expiry, error))
        return false;
    if (!columns->key)
        columns->key = columns->value == 1 ? 2 : 1;
    if (!columns->value)
        columns->value = columns->key == 2 ? 1 : 2;
    columns->is_explicit = dialect->key_column && dialect->value_column;
    return (columns->expiry != columns->key && columns->expiry != columns->value) ||
           set_error(error, record->line,
                     "column %zu would be the expiry, and also the %s; give --key-column and "
                     "--value-column",
                     columns->expiry, columns->expiry == columns->key ? "key" : "value");
}

static bool check_header(const struct columns *columns, const struct record *record,
                         struct input_error *error) {
    if (get_field(record, columns->value).size == 0 &&
        !is_number_option(columns->dialect->value_column)) {
        set_error(error, record->line, "the header has no name for the value column");
        return classify_error(error, ERROR_POSSIBLE_TITLE);
    }
    if (columns->dialect->header)
        return true;
    for (size_t column = 1; column <= record->count; column++) {
        packhash_bytes name = get_field(record, column);
        if (trim_whitespace(name).size != name.size)
            return set_error(
                error, record->line,
                "the header has spaces around its names; give --trim to drop the spaces "
                "around every field, or --header to keep them");
    }
    return true;
}

static bool are_words(packhash_bytes key, packhash_bytes value) {
    static const char words[] = "^[\" ]*[[:alpha:]_][[:alpha:]_ .\"\t-]*$";
    return matches_pattern(key, words, 0) && (value.size == 0 || matches_pattern(value, words, 0));
}

static bool has_padding(packhash_bytes key, packhash_bytes value) {
    return trim_whitespace(key).size != key.size || trim_whitespace(value).size != value.size;
}

static bool are_column_names(packhash_bytes key, packhash_bytes value) {
    return are_words(key, value) &&
           (matches_pattern(key, "(^|[_ .\"-])(id|key|uuid|guid|sku|code)s?[\" ]*$", REG_ICASE) ||
            matches_pattern(key, "[a-z](Id|ID|Key)$", 0));
}

/* The options that a header with padding, quotes or more columns needs, each before a space. */
static const char *get_header_options(const struct columns *columns, packhash_bytes key,
                                      packhash_bytes value) {
    if (!columns->dialect->trim && has_padding(key, value))
        return "--trim ";
    if (!columns->syntax.is_tsv || decodes_escapes(columns->syntax))
        return "";
    if (contains_byte(value, '\t'))
        return "--separator tab --key-column 1 --value-column 2 ";
    return contains_byte(key, '"') ? "--separator tab " : "";
}

/* Without a header, only the first row can show that the file is being misread. */
static bool check_first_entry(struct columns *columns, const struct record *record,
                              struct input_error *error) {
    packhash_bytes key = get_field(record, columns->key);
    packhash_bytes value = get_field(record, columns->value);
    bool is_tsv = columns->syntax.is_tsv;
    if (columns->dialect->no_header || columns->dialect->pairs ||
        record->fields[columns->value - 1].is_null)
        return true;
    const char *advice = columns->syntax.separator != ',' || contains_byte(key, '|')
                             ? ""
                             : get_separator_advice(columns->dialect, key);
    if (*advice) {
        error->separator_advice = advice;
        error->final_advice = "; if that key is right, give --no-header";
        return set_error(error, record->line, "the key would be %s", format_quoted_bytes(key).text);
    }
    if (value.size == 0 && (contains_byte(key, ' ') || is_named(key, "sep="))) {
        set_error(error, record->line, "%s has no value", format_quoted_bytes(key).text);
        error->final_advice = "; if it is a key, give --no-header";
        return classify_error(error, ERROR_POSSIBLE_TITLE);
    }
    if (!is_tsv && !columns->dialect->trim && has_padding(key, value))
        set_error(&columns->warning, record->line,
                  "spaces around fields are kept; give --trim to drop them");
    if (are_words(key, value))
        set_error(&columns->warning, record->line,
                  "this row is loaded as an entry; give --header if it names the columns");
    if (!are_column_names(key, value))
        return true;
    set_error(error, record->line,
              "%s and %s look like the names of columns; give %s--header if they are, or "
              "--no-header if they are an entry",
              format_quoted_bytes(key).text, format_quoted_bytes(value).text,
              get_header_options(columns, key, value));
    return classify_error(error, ERROR_POSSIBLE_HEADER);
}

static bool process_first_record(struct columns *columns, const struct record *record,
                                 struct input_error *error) {
    columns->first_line = record->line;
    columns->count = record->count;
    if (record->count < 2) {
        packhash_bytes text = get_field(record, 1);
        bool is_tsv = columns->syntax.is_tsv;
        error->separator_advice = is_tsv && contains_byte(text, ',')
                                      ? "; if the file is CSV, give --format csv"
                                      : get_separator_advice(columns->dialect, text);
        set_error(error, record->line, "%s has %s, so it is not a key and a value",
                  format_quoted_bytes(text).text, is_tsv ? "no tab" : "1 column");
        return classify_error(error, ERROR_POSSIBLE_TITLE);
    }
    columns->has_header = !columns->dialect->pairs && is_header(columns->dialect, record);
    columns->has_standard_header = columns->has_header && has_standard_names(record);
    columns->may_have_title &= !columns->has_header;
    columns->has_padded_header = columns->has_header && record->trailing_tab_count > 0;
    return assign_columns(columns, record, error) &&
           (columns->has_header ? check_header(columns, record, error)
                                : check_first_entry(columns, record, error));
}

/* ---- Every record ---- */

static bool check_width(const struct columns *columns, const struct record *record,
                        struct input_error *error) {
    if (record->count < 2 && columns->syntax.is_tsv)
        return set_error(error, record->line, "there is no tab after the key");
    if (record->count != columns->count)
        return set_error(error, record->line, "the row has %s, but line %" PRId64 " has %zu%s",
                         format_count((int64_t)record->count, "column", "columns").text,
                         columns->first_line, columns->count,
                         record->count > columns->count
                             ? "; a field that holds the separator needs quotes"
                             : "");
    for (size_t column = 1; column <= record->count && !columns->is_explicit; column++)
        if (column != columns->key && column != columns->value && column != columns->expiry &&
            get_field(record, column).size > 0)
            return set_error(error, record->line,
                             "there are %zu columns, and column %zu (%s) would be lost; quote a "
                             "field that holds the separator, or give --key-column and "
                             "--value-column, or --expiry-column%s",
                             record->count, column,
                             format_quoted_bytes(get_field(record, column)).text,
                             record->count % 2 == 0 && !columns->has_header ? PAIRS_ADVICE : "");
    return true;
}

/* An entry in a dump has an expiry column, which tells it from the header whatever its key. */
static bool repeats_standard_header(const struct columns *columns, const struct record *record) {
    return is_named(get_field(record, 1), "key") && is_named(get_field(record, 2), "value") &&
           (columns->expiry != 3 || record->count < 3 ||
            is_named(get_field(record, 3), EXPIRY_NAME));
}

static bool check_not_header(const struct columns *columns, const struct record *record,
                             struct input_error *error) {
    const struct dialect *dialect = columns->dialect;
    if (record->count < 2 || dialect->no_header || dialect->pairs)
        return true;
    if (columns->has_standard_header)
        return dialect->header || !repeats_standard_header(columns, record) ||
               set_error(error, record->line,
                         "the header comes again; remove it, or give --header if it is an entry");
    bool is_near_start = record->line - columns->first_line <= MAX_TITLE_LINE_COUNT;
    bool is_header_row =
        (is_near_start || !dialect->header) && repeats_standard_header(columns, record);
    if (!is_header_row && is_near_start && columns->may_have_title)
        is_header_row = has_standard_names(record) ||
                        (get_field(record, 2).size > 0 &&
                         are_column_names(get_field(record, 1), get_field(record, 2)));
    if (!is_header_row)
        return true;
    set_error(error, record->line, "a header follows other rows");
    error->final_advice =
        columns->has_header ? "; if this row is an entry, skip the real header and give --no-header"
                            : "; if this row is an entry, give --no-header";
    return classify_error(error, ERROR_LATE_HEADER);
}

/* A title has prose or an empty cell, or a blank line after it. Part of it may have been skipped.
 */
static void track_title(struct columns *columns, const struct record *record) {
    if (columns->count == 0)
        columns->may_have_title = record->count < 2 || get_field(record, 2).size == 0 ||
                                  contains_byte(get_field(record, 1), ' ') ||
                                  columns->dialect->skip_lines > 0;
    else if (columns->previous_line == columns->first_line)
        columns->may_have_title |= record->line > columns->first_line + 1;
    columns->previous_line = record->line;
}

/* Tabs at the end of a TSV line are empty columns if the header has them too. */
static bool apply_trailing_tabs(const struct columns *columns, const struct record *record,
                                struct row *row, struct input_error *error) {
    const struct dialect *dialect = columns->dialect;
    packhash_bytes *last_field = columns->key == 2 ? &row->entry.key : &row->entry.value;
    if (dialect->trailing_tabs == TRAILING_TABS_KEEP)
        last_field->size += record->trailing_tab_count;
    if (dialect->trailing_tabs || dialect->trim)
        return true;
    if (columns->has_padded_header)
        return !contains_byte(*last_field, '\t') ||
               set_error(error, record->line,
                         "the row has data in a column that the header does not name; give "
                         "--trailing-tabs drop if it is part of the value, or --separator tab "
                         "--key-column %zu --value-column %zu to omit it",
                         columns->key, columns->value);
    return record->trailing_tab_count == 0 ||
           set_error(error, record->line,
                     "the row ends in a tab; give --trailing-tabs drop if such tabs are empty "
                     "columns, or "
                     "--trailing-tabs keep if they are part of the value");
}

/* Concatenated files contain BOMs. A dump has an expiry column, and its keys are exact. */
static bool check_no_bom(const struct columns *columns, const struct record *record,
                         struct input_error *error) {
    packhash_bytes first = get_field(record, 1);
    if (first.size < strlen(UTF8_BOM) || memcmp(first.data, UTF8_BOM, strlen(UTF8_BOM)) != 0 ||
        columns->expiry || columns->dialect->header || columns->dialect->no_header ||
        columns->dialect->pairs)
        return true;
    return set_error(
        error, record->line,
        "the row starts with a byte-order mark; if files were concatenated, load each by "
        "itself, and if it is data, give %s",
        columns->has_header ? "--header" : "--no-header");
}

static bool parse_expiry(packhash_bytes text, struct row *row, struct input_error *error) {
    const char *digits = text.data;
    int64_t time = 0;
    size_t i = 0;
    for (; i < text.size && digits[i] >= '0' && digits[i] <= '9' &&
           time <= PACKHASH_MAX_EXPIRY_TIME_MS;
         i++)
        time = time * 10 + (digits[i] - '0');
    if (i < text.size || time > PACKHASH_MAX_EXPIRY_TIME_MS || (text.size > 0 && time == 0))
        return set_error(
            error, row->line,
            "the expiry %s is not a Unix time in milliseconds; leave it empty for none",
            format_quoted_bytes(text).text);
    if (time >= MIN_TIME_IN_SECONDS && time <= MAX_TIME_IN_SECONDS)
        return set_error(error, row->line, "the expiry %s looks like seconds, not milliseconds",
                         format_quoted_bytes(text).text);
    if (time > 0 && time < MIN_TIME_IN_SECONDS)
        return set_error(error, row->line,
                         "the expiry %s looks like a duration, not a Unix time in milliseconds",
                         format_quoted_bytes(text).text);
    row->expires_at_ms = time;
    return true;
}

/* Spreadsheets quote a field that holds a quote or a tab, or every field, even in a .tsv file. */
static bool has_spreadsheet_quotes(packhash_entry entry) {
    return is_quoted(entry.value) && entry.value.size > 2 &&
           (is_quoted(entry.key) || contains_byte(entry.value, '\t') ||
            memmem(entry.value.data, entry.value.size, "\"\"", 2));
}

bool convert_record(struct columns *columns, const struct record *record, struct row *row,
                    struct input_error *error) {
    if (is_blank(record))
        return false;
    track_title(columns, record);
    if (columns->count == 0) {
        if (!process_first_record(columns, record, error) || !check_width(columns, record, error) ||
            columns->has_header)
            return false;
    } else if (!check_no_bom(columns, record, error) || !check_not_header(columns, record, error) ||
               !check_width(columns, record, error)) {
        return false;
    }
    *row = (struct row){
        {get_field(record, columns->key), get_field(record, columns->value)}, 0, record->line};
    if (record->fields[columns->key - 1].is_null)
        return set_error(error, record->line, "the key is NULL");
    if (record->fields[columns->value - 1].is_null) {
        columns->null_count++;
        return false;
    }
    if (!apply_trailing_tabs(columns, record, row, error))
        return false;
    if (columns->syntax.is_tsv && !decodes_escapes(columns->syntax) &&
        has_spreadsheet_quotes(row->entry))
        set_error(
            &columns->warning, record->line,
            "quotes in tsv are kept as data; if a spreadsheet added them, give --separator tab");
    return !columns->expiry || parse_expiry(get_field(record, columns->expiry), row, error);
}
