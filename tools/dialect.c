#include "dialect.h"

#include "log.h"

#include <string.h>

static char parse_separator(const char *text) {
    if (strcmp(text, "tab") == 0 || strcmp(text, "\\t") == 0)
        return '\t';
    if (strlen(text) != 1 || strchr("\"\r\n", *text))
        exit_with_error(
            "--separator is tab, or one character other than a quote or a line break, not %s",
            format_quoted(text).text);
    return *text;
}

static enum input_format get_requested_format(const struct dialect *dialect, const char *path) {
    const char *extension = strrchr(path, '.');
    if (dialect->format)
        return dialect->format;
    if (dialect->separator || (extension && strcasecmp(extension, ".csv") == 0))
        return FORMAT_CSV;
    return extension && strcasecmp(extension, ".tsv") == 0 ? FORMAT_TSV : FORMAT_UNSPECIFIED;
}

static void validate_dialect(const struct dialect *dialect, struct syntax syntax) {
    bool has_column_option = dialect->key_column || dialect->value_column || dialect->expiry_column;
    bool is_literal_tsv = syntax.is_tsv && !decodes_escapes(syntax);
    if (dialect->header && dialect->no_header)
        exit_with_error("--header and --no-header contradict each other");
    if (syntax.is_tsv && dialect->separator)
        exit_with_error("--separator reads the input as CSV, so omit it or --format tsv");
    if (is_literal_tsv && has_column_option)
        exit_with_error(
            "a TSV row is a key, a tab and the rest of the line; to select columns, read the "
            "input as CSV, with --separator tab");
    if (dialect->trailing_tabs && !is_literal_tsv)
        exit_with_error("--trailing-tabs applies only to TSV without escapes; omit it");
    if (dialect->trailing_tabs == TRAILING_TABS_KEEP && dialect->trim)
        exit_with_error("--trailing-tabs keep and --trim contradict each other");
    if (decodes_escapes(syntax) && syntax.separator == '\\')
        exit_with_error("--separator cannot be a backslash if --escapes decodes the input");
    if (dialect->pairs && syntax.escapes != ESCAPES_REDIS_CLI)
        exit_with_error("--pairs needs --escapes redis-cli");
    if (dialect->pairs && (has_column_option || dialect->header))
        exit_with_error(
            "--pairs reads neither a header nor columns, so it takes no option for them");
}

struct syntax resolve_syntax(const struct dialect *dialect, const char *path) {
    enum input_format format = get_requested_format(dialect, path);
    struct syntax syntax = {.escapes = dialect->escapes, .is_default_format = !format};
    syntax.is_tsv = format ? format == FORMAT_TSV
                           : decodes_escapes(syntax) && syntax.escapes != ESCAPES_REDIS_CLI;
    syntax.separator =
        parse_separator(dialect->separator ? dialect->separator : (syntax.is_tsv ? "\t" : ","));
    validate_dialect(dialect, syntax);
    return syntax;
}
