#include "transfer_options.h"

#include "commands.h"

/* Of each kind. verify lists them all. */
enum { MAX_LOGGED_KEYS = 10, MAX_LOGGED_UNSETTLED_KEYS = 1000 };

static void log_difference(packhash_bytes key, packhash_difference difference, void *) {
    static const char *const descriptions[] = {
        [PACKHASH_DIFFERENCE_MISSING] = "only the source has it",
        [PACKHASH_DIFFERENCE_EXTRA] = "the source does not have it",
        [PACKHASH_DIFFERENCE_VALUE] = "it has another value or type than in the source",
        [PACKHASH_DIFFERENCE_EXPIRY] = "it has another expiry time than in the source",
        [PACKHASH_DIFFERENCE_UNSETTLED] = "it could not be settled"};
    static int64_t counts[sizeof descriptions / sizeof *descriptions];
    if (counts[difference]++ <
        (difference == PACKHASH_DIFFERENCE_UNSETTLED ? MAX_LOGGED_UNSETTLED_KEYS : MAX_LOGGED_KEYS))
        log_message("left %s: %s", format_quoted_bytes(key).text, descriptions[difference]);
}

packhash_job_options make_transfer_options(const struct session *session) {
    const struct arguments *arguments = session->arguments;
    packhash_job_options options = make_job_options(session);
    options.flags |= arguments->prune ? PACKHASH_JOB_PRUNE : 0;
    options.on_difference = log_difference;
    options.entries_per_second = (double)arguments->pace;
    options.max_lag_ms = arguments->max_lag_ms;
    if (arguments->strip_prefix)
        options.strip_prefix = packhash_str(arguments->strip_prefix);
    return options;
}

packhash_bytes require_pattern(const struct arguments *arguments) {
    if (!arguments->match || !*arguments->match)
        exit_with_error("%s needs --match GLOB, such as --match 'session:*'",
                        arguments->command->name);
    return packhash_str(arguments->match);
}

void log_key_count(int64_t count, const char *description) {
    if (count > 0)
        log_message("%s %s", format_count(count, "key", "keys").text, description);
}
