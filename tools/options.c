#include "options.h"

#include "commands.h"
#include "output.h"

#include <getopt.h>
#include <math.h>
#include <packhash/client.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum type { TYPE_FLAG, TYPE_STRING, TYPE_COUNT, TYPE_COUNT_OR_ZERO, TYPE_SECONDS, TYPE_CHOICE };

#define OFFSET_OF(field) offsetof(struct arguments, field)

static const struct option_spec {
    const char *name, *operand;
    enum type type;
    unsigned groups; /* 0 for every command */
    size_t offset;
    const char *help;
} option_specs[] = {
    {"url", "URL", TYPE_STRING, OPTIONS_SERVER, OFFSET_OF(url),
     "or -u; $PACKHASH_URL, else redis://127.0.0.1:6379"},
    {"expected-keys", "N", TYPE_COUNT, 0, OFFSET_OF(expected_keys),
     "the key count to size the store for"},
    {"layout", "classic|compact", TYPE_CHOICE, OPTIONS_STORE, OFFSET_OF(layout),
     "a new store's layout"},
    {"max-ttl", "SECONDS", TYPE_SECONDS, OPTIONS_STORE, OFFSET_OF(max_ttl_ms),
     "make a new store a cache"},
    {"timeout", "SECONDS", TYPE_SECONDS, OPTIONS_SERVER, OFFSET_OF(timeout_ms),
     "how long to wait for a reply; 10"},
    {"tls-ca", "FILE", TYPE_STRING, OPTIONS_SERVER, OFFSET_OF(tls_ca),
     "the CA certificates for rediss://"},
    {"tls-cert", "FILE", TYPE_STRING, OPTIONS_SERVER, OFFSET_OF(tls_cert), "a client certificate"},
    {"tls-key", "FILE", TYPE_STRING, OPTIONS_SERVER, OFFSET_OF(tls_key), "its private key"},
    {"tls-name", "NAME", TYPE_STRING, OPTIONS_SERVER, OFFSET_OF(tls_name),
     "the certificate name to verify; each host"},
    {"ttl", "SECONDS", TYPE_SECONDS, OPTIONS_TTL, OFFSET_OF(ttl_ms), "when the entry expires"},
    {"compress", "", TYPE_FLAG, OPTIONS_COMPRESS, OFFSET_OF(compress),
     "train a codebook first; implies compact"},
    {"json", "", TYPE_FLAG, OPTIONS_JSON, OFFSET_OF(json), "print the report as JSON"},
    {"match", "GLOB", TYPE_STRING, OPTIONS_MATCH, OFFSET_OF(match),
     "the top-level keys, as for SCAN"},
    {"strip-prefix", "P", TYPE_STRING, OPTIONS_STRIP_PREFIX, OFFSET_OF(strip_prefix),
     "the store's keys lack this part of the top-level ones"},
    {"prefix", "P", TYPE_STRING, OPTIONS_EXPORT, OFFSET_OF(prefix),
     "put this before each exported key"},
    {"overwrite", "", TYPE_FLAG, OPTIONS_OVERWRITE, OFFSET_OF(overwrite),
     "replace what the destination holds"},
    {"prune", "", TYPE_FLAG, OPTIONS_IMPORT | OPTIONS_EXPORT, OFFSET_OF(prune),
     "remove the keys that only the destination has"},
    {"unevictable", "", TYPE_FLAG, OPTIONS_IMPORT, OFFSET_OF(unevictable),
     "accept that a volatile-* policy cannot evict the entries"},
    {"max-lag", "SECONDS", TYPE_SECONDS, OPTIONS_TRANSFER, OFFSET_OF(max_lag_ms),
     "between an application's two writes of a key; 1"},
    {"pace", "N", TYPE_COUNT, OPTIONS_GROW | OPTIONS_TRANSFER, OFFSET_OF(pace),
     "handle at most this many entries a second"},
    {"trust-policy", "", TYPE_FLAG, OPTIONS_GROW, OFFSET_OF(trust_policy),
     "an unreadable maxmemory-policy is not allkeys-*"},
    {"yes", "", TYPE_FLAG, OPTIONS_YES, OFFSET_OF(yes), "confirm the removal"},
    {"keys", "N", TYPE_COUNT, OPTIONS_PLAN, OFFSET_OF(keys),
     "how many keys to plan for; the file's rows"},
    {"key-size", "BYTES", TYPE_COUNT, OPTIONS_PLAN, OFFSET_OF(key_size), "instead of a FILE"},
    {"value-size", "BYTES", TYPE_COUNT, OPTIONS_PLAN, OFFSET_OF(value_size), "instead of a FILE"},
    {"expiring", "", TYPE_FLAG, OPTIONS_PLAN, OFFSET_OF(expiring), "plan for a TTL on every key"},
    {"server", "NAME", TYPE_STRING, OPTIONS_PLAN, OFFSET_OF(server),
     "such as redis-8.8 or valkey-9.1; that of -u, else redis-7.0"},
    {"quantum", "8|16", TYPE_CHOICE, OPTIONS_PLAN, OFFSET_OF(quantum),
     "of the server's jemalloc; 8, or 16 for redis-7.0"},
    {"max-entries", "N", TYPE_COUNT, OPTIONS_STORE | OPTIONS_LIMITS, OFFSET_OF(max_entries),
     "hash-max-listpack-entries; the server's, else 512"},
    {"max-value", "BYTES", TYPE_COUNT, OPTIONS_LIMITS, OFFSET_OF(max_value),
     "hash-max-listpack-value; the server's, else 64"},
    {"format", "csv|tsv", TYPE_CHOICE, OPTIONS_FILE, OFFSET_OF(dialect.format),
     "csv, unless FILE ends in .tsv"},
    {"separator", "CHARACTER", TYPE_STRING, OPTIONS_FILE, OFFSET_OF(dialect.separator),
     "between CSV columns, such as ';' or tab; a comma"},
    {"header", "", TYPE_FLAG, OPTIONS_FILE, OFFSET_OF(dialect.header),
     "the first row names the columns"},
    {"no-header", "", TYPE_FLAG, OPTIONS_FILE, OFFSET_OF(dialect.no_header),
     "every row is an entry"},
    {"key-column", "COLUMN", TYPE_STRING, OPTIONS_FILE, OFFSET_OF(dialect.key_column),
     "a name in the header, or a number from 1"},
    {"value-column", "COLUMN", TYPE_STRING, OPTIONS_FILE, OFFSET_OF(dialect.value_column),
     "the same, for values"},
    {"expiry-column", "COLUMN", TYPE_STRING, OPTIONS_FILE, OFFSET_OF(dialect.expiry_column),
     "the same, for Unix times in milliseconds"},
    {"skip-lines", "N", TYPE_COUNT_OR_ZERO, OPTIONS_FILE, OFFSET_OF(dialect.skip_lines),
     "skip this many lines, such as a title"},
    {"trim", "", TYPE_FLAG, OPTIONS_FILE, OFFSET_OF(dialect.trim),
     "drop the spaces around unquoted fields"},
    {"trailing-tabs", "drop|keep", TYPE_CHOICE, OPTIONS_FILE, OFFSET_OF(dialect.trailing_tabs),
     "what to do with tabs at the end of a TSV row"},
    {"escapes", "none|psql|mysql-batch|mysql-outfile|redis-cli", TYPE_CHOICE, OPTIONS_FILE,
     OFFSET_OF(dialect.escapes), "decode backslashes and nulls"},
    {"pairs", "", TYPE_FLAG, OPTIONS_FILE, OFFSET_OF(dialect.pairs),
     "keys and values alternate, as from HGETALL"},
    {"help", "", TYPE_FLAG, 0, OFFSET_OF(help), "or -h; after a command, only its options"},
    {"version", "", TYPE_FLAG, 0, OFFSET_OF(version), "print the version"}};

enum {
    OPTION_COUNT = sizeof option_specs / sizeof *option_specs,
    LONG_OPTION_BASE = 256,
    OPERAND_CODE = 1,
    URL_INDEX = 0
};

static bool applies_to_command(const struct option_spec *option_spec,
                               const struct command *command) {
    return !command || option_spec->groups == 0 || (option_spec->groups & command->option_groups);
}

/* ---- Help ---- */

static void print_help_row(const char *prefix, const char *name, const char *suffix, int width,
                           const char *help) {
    int column = printf("  %s%s %s", prefix, name, suffix);
    printf("%*s%s\n", column < width ? width - column : 1, "", help);
}

static void print_help(const struct command *command) {
    if (command) {
        printf("usage: packhash %s%s %s [OPTION...]\n\n  %s\n",
               command->option_groups & OPTIONS_SERVER ? "[-u URL] " : "", command->name,
               command->syntax, command->summary);
    } else {
        printf("usage: packhash [-u URL] COMMAND [NAMESPACE] ... [OPTION...]\n\nCommands:\n");
        for (const struct command *item = commands; item->name; item++)
            print_help_row("", item->name, item->syntax, 36, item->summary);
    }
    printf("\nOptions:\n");
    for (const struct option_spec *item = option_specs; item < option_specs + OPTION_COUNT; item++)
        if (applies_to_command(item, command))
            print_help_row("--", item->name, item->operand, 28, item->help);
    printf("\nAn existing store needs no options. $PACKHASH_PASSWORD keeps a password out of the "
           "URL.\nPut -- before a key or a value that starts with a dash.\n"
           "Exit status: 0 done, 1 a missing key or a problem found by check or verify, 2 an "
           "error.\n");
}

/* ---- Options ---- */

/* 3000000, 3e6 and 3M are the same count. */
static int64_t parse_count(const struct option_spec *option_spec, const char *text) {
    char *end;
    double number = strtod(text, &end);
    bool parsed = end > text;
    if (*end == 'k' || *end == 'K' || *end == 'M')
        number = round(number * (*end++ == 'M' ? 1e6 : 1e3));
    int minimum = option_spec->type == TYPE_COUNT;
    if (!parsed || *end || !(number >= minimum && number <= 1e15) || number != floor(number))
        exit_with_error("--%s takes a whole number from %d, not %s", option_spec->name, minimum,
                        format_quoted(text).text);
    return (int64_t)number;
}

static int64_t parse_seconds(const struct option_spec *option_spec, const char *text) {
    char *end;
    double milliseconds = round(strtod(text, &end) * 1000);
    if (*end || !(milliseconds >= 1 && milliseconds <= (double)PACKHASH_MAX_TTL_MS))
        exit_with_error("--%s takes a number of seconds from 0.001 to %s, not %s",
                        option_spec->name, format_integer(PACKHASH_MAX_TTL_MS / 1000).text,
                        format_quoted(text).text);
    return (int64_t)milliseconds;
}

/* Returns the position of text among the option's choices, from 1. */
static unsigned parse_choice(const struct option_spec *option_spec, const char *text) {
    char choices[128] = "";
    char *end = choices;
    unsigned position = 1;
    for (const char *choice = option_spec->operand;; position++) {
        size_t size = strcspn(choice, "|");
        if (size == strlen(text) && memcmp(choice, text, size) == 0)
            return position;
        if (position > 1)
            end = stpcpy(end, choice[size] ? ", " : " or ");
        end = mempcpy(end, choice, size);
        if (!choice[size])
            exit_with_error("--%s is %s, not %s", option_spec->name, choices,
                            format_quoted(text).text);
        choice += size + 1;
    }
}

static void store_option(struct arguments *arguments, const struct option_spec *option_spec,
                         const char *text) {
    void *field = (char *)arguments + option_spec->offset;
    if (option_spec->type == TYPE_FLAG)
        *(bool *)field = true;
    else if (option_spec->type == TYPE_STRING)
        *(const char **)field = text;
    else if (option_spec->type == TYPE_CHOICE)
        *(unsigned *)field = parse_choice(option_spec, text);
    else if (option_spec->type == TYPE_SECONDS)
        *(int64_t *)field = parse_seconds(option_spec, text);
    else
        *(int64_t *)field = parse_count(option_spec, text);
}

/* Logs only the option's name, since an attached value may be a password. */
static void reject_option(int code, const char *argument) {
    if (optopt >= LONG_OPTION_BASE)
        exit_with_error("--%s %s", option_specs[optopt - LONG_OPTION_BASE].name,
                        code == ':' ? "needs a value" : "takes no value");
    if (code == ':')
        exit_with_error("-u needs a URL");
    const char letter[] = {'-', (char)optopt};
    packhash_bytes name = optopt ? (packhash_bytes){letter, sizeof letter}
                                 : (packhash_bytes){argument, strcspn(argument, "=")};
    exit_with_error(
        "there is no option %s; see packhash --help, or put -- before a key or a value that "
        "starts with a dash",
        format_quoted_bytes(name).text);
}

/* ---- The command line ---- */

struct parse_state {
    struct arguments arguments;
    int operands;
    const char
        *option_values[OPTION_COUNT]; /* each option's argument; "" for a flag, null if omitted */
};

static void record_option(struct parse_state *state, int index, const char *text) {
    const struct option_spec *option_spec = &option_specs[index];
    store_option(&state->arguments, option_spec, text);
    /* Before the command, -u is a default for any command, as $PACKHASH_URL is. */
    if (index == URL_INDEX && !state->arguments.command)
        return;
    if (state->option_values[index] && strcmp(state->option_values[index], text) != 0)
        exit_with_error("--%s is given twice, with different values", option_spec->name);
    state->option_values[index] = text;
}

static void add_operand(struct parse_state *state, const char *argument) {
    if (state->arguments.command) {
        if (state->operands < MAX_OPERANDS)
            state->arguments.operands[state->operands] = argument;
        state->operands++;
    } else if (strcmp(argument, "help") == 0) {
        state->arguments.help = true;
    } else {
        const struct command *command = commands;
        while (command->name && strcmp(command->name, argument) != 0)
            command++;
        if (!command->name)
            exit_with_error("there is no command %s; see packhash --help",
                            format_quoted(argument).text);
        state->arguments.command = command;
    }
}

static void parse_argv(struct parse_state *state, int argc, char **argv) {
    struct option options[OPTION_COUNT + 1] = {{}};
    for (int i = 0; i < OPTION_COUNT; i++)
        options[i] =
            (struct option){option_specs[i].name,
                            option_specs[i].type == TYPE_FLAG ? no_argument : required_argument,
                            nullptr, LONG_OPTION_BASE + i};
    for (int code; (code = getopt_long(argc, argv, "-:u:h", options, nullptr)) != -1;) {
        if (code >= LONG_OPTION_BASE) {
            record_option(state, code - LONG_OPTION_BASE, optarg ? optarg : "");
        } else if (code == OPERAND_CODE) {
            add_operand(state, optarg);
        } else if (code == 'u') {
            record_option(state, URL_INDEX, optarg);
        } else if (code == 'h') {
            state->arguments.help = true;
        } else {
            reject_option(code, argv[optind - 1]);
        }
    }
    while (optind < argc)
        add_operand(state, argv[optind++]);
}

static void validate_options(const struct parse_state *state) {
    const struct command *command = state->arguments.command;
    if (!command)
        exit_with_error("a command is needed; see packhash --help");
    if (state->operands < command->min_operands || state->operands > command->max_operands)
        exit_with_error("usage: packhash %s %s", command->name, command->syntax);
    for (int i = 0; i < OPTION_COUNT; i++) {
        if (state->option_values[i] && !applies_to_command(&option_specs[i], command))
            exit_with_error("%s does not take --%s", command->name, option_specs[i].name);
        if (state->option_values[i] && option_specs[i].groups == OPTIONS_FILE &&
            state->operands == 0)
            exit_with_error("%s takes --%s only with a FILE", command->name, option_specs[i].name);
        if (state->option_values[i] && option_specs[i].groups == OPTIONS_SERVER &&
            (command->option_groups & OPTIONS_PLAN) && !state->arguments.match &&
            (!state->arguments.url || state->arguments.server))
            exit_with_error("%s does not take --%s %s", command->name, option_specs[i].name,
                            state->arguments.server ? "with --server, since it then asks no server"
                                                    : "without --url");
    }
}

struct arguments parse_options(int argc, char **argv) {
    struct parse_state state = {};
    parse_argv(&state, argc, argv);
    if (state.arguments.help || state.arguments.version) {
        if (state.arguments.help)
            print_help(state.arguments.command);
        else
            printf("packhash %s\n%s\n", PACKAGE_VERSION, packhash_get_build_info());
        flush_output();
        exit(STATUS_OK);
    }
    validate_options(&state);
    state.arguments.url_follows_command = state.option_values[URL_INDEX] != nullptr;
    return state.arguments;
}
