/* The options that describe an input file, and the syntax that they select. */
#ifndef PACKHASH_TOOLS_DIALECT_H
#define PACKHASH_TOOLS_DIALECT_H

#include <stdint.h>

/* Each of these lists its option's arguments in order, after a zero for an omitted option. */
enum input_format { FORMAT_UNSPECIFIED, FORMAT_CSV, FORMAT_TSV };
enum trailing_tabs { TRAILING_TABS_UNSPECIFIED, TRAILING_TABS_DROP, TRAILING_TABS_KEEP };
enum escape_style {
    ESCAPES_UNSPECIFIED,
    ESCAPES_NONE,
    ESCAPES_PSQL,
    ESCAPES_MYSQL_BATCH,
    ESCAPES_MYSQL_OUTFILE,
    ESCAPES_REDIS_CLI
};

struct dialect {
    enum input_format format;
    enum escape_style escapes;
    enum trailing_tabs trailing_tabs;
    const char *separator;
    const char *key_column, *value_column, *expiry_column;
    int64_t skip_lines;
    bool header, no_header, trim, pairs;
};

/* How the input divides into fields. */
struct syntax {
    enum escape_style escapes;
    char separator;
    bool is_tsv;            /* quotes are data; without escapes, so is every tab but the first */
    bool is_default_format; /* neither an option nor the file name selected the format */
};

static inline bool decodes_escapes(struct syntax syntax) {
    return syntax.escapes > ESCAPES_NONE;
}

/* Exits if the options contradict each other, or if one would have no effect. */
struct syntax resolve_syntax(const struct dialect *dialect, const char *path);

#endif
