/* Logging to stderr, message formatting, and exit statuses. */
#ifndef PACKHASH_TOOLS_LOG_H
#define PACKHASH_TOOLS_LOG_H

#include <packhash/status.h>

enum exit_status { STATUS_OK, STATUS_PROBLEM, STATUS_ERROR };

/* A formatted string, returned by value so that one call can use several. */
struct short_string {
    char text[320];
};

/* Logs one line, prefixed with the program name. Control characters are escaped. */
[[gnu::format(printf, 1, 2)]] void log_message(const char *format, ...);
/* Logs like log_message, and exits with STATUS_ERROR. */
[[noreturn, gnu::format(printf, 1, 2)]] void exit_with_error(const char *format, ...);

/* Quotes and truncates user data, and removes the credentials of a URL. */
struct short_string format_quoted_bytes(packhash_bytes bytes);
struct short_string format_quoted(const char *text);
/* "1,024" */
struct short_string format_integer(int64_t number);
/* "1 entry", "1,024 entries" */
struct short_string format_count(int64_t number, const char *singular, const char *plural);
/* "1.5 MB" */
struct short_string format_size(int64_t bytes);

/* If stderr is a terminal, updates a line with the rate and the remaining time. phase is a static
 * string, and a different pointer restarts the timer. total is 0 if unknown. */
void show_progress(const char *phase, int64_t entries, int64_t done, int64_t total);
void erase_progress();

/* Returns memory, or exits if it is null. */
void *check_allocation(void *memory);

#endif
