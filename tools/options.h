/* Command-line parsing. */
#ifndef PACKHASH_TOOLS_OPTIONS_H
#define PACKHASH_TOOLS_OPTIONS_H

#include "dialect.h"

#include <packhash/options.h>

/* A command accepts or rejects the options of a group together. */
enum option_group {
    OPTIONS_STORE = 1 << 0,
    OPTIONS_FILE = 1 << 1,
    OPTIONS_TTL = 1 << 2,
    OPTIONS_COMPRESS = 1 << 3,
    OPTIONS_JSON = 1 << 4,
    OPTIONS_MATCH = 1 << 5,
    OPTIONS_OVERWRITE = 1 << 6,
    OPTIONS_YES = 1 << 7,
    OPTIONS_PLAN = 1 << 8,
    OPTIONS_GROW = 1 << 9,
    OPTIONS_LIMITS = 1 << 10,
    OPTIONS_SERVER = 1 << 11,
    OPTIONS_STRIP_PREFIX = 1 << 12,
    OPTIONS_IMPORT = 1 << 13,
    OPTIONS_EXPORT = 1 << 14,
    OPTIONS_TRANSFER = 1 << 15,
};

enum { MAX_OPERANDS = 3 };

/* An option that was not given is zero. */
struct arguments {
    const struct command *command;
    const char *operands[MAX_OPERANDS];

    const char *url, *tls_ca, *tls_cert, *tls_key, *tls_name;
    bool url_follows_command; /* otherwise it is a default, which a command may do without */
    int64_t timeout_ms;
    int64_t expected_keys, max_ttl_ms;
    packhash_layout layout;

    struct dialect dialect;
    int64_t ttl_ms, pace, max_lag_ms;
    const char *match, *strip_prefix, *prefix;
    const char *server;
    enum { QUANTUM_UNSPECIFIED, QUANTUM_8, QUANTUM_16 } quantum;
    int64_t keys, key_size, value_size, max_entries, max_value;
    bool expiring, compress, json, overwrite, prune, unevictable, trust_policy, yes, help, version;
};

/* Exits after --help, --version or a usage error. */
struct arguments parse_options(int argc, char **argv);

#endif
