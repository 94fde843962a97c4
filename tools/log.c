#include "log.h"

#include "clock.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

enum { MAX_MESSAGE_SIZE = 8192, MAX_QUOTED_SIZE = 240, PROGRESS_INTERVAL_MS = 200 };

static struct {
    const char *phase;
    int64_t start_time_ms, last_update_ms;
    bool is_visible;
} progress;

[[gnu::format(printf, 1, 0)]] static void log_va_list(const char *format, va_list arguments);

static void log_va_list(const char *format, va_list arguments) {
    char message[MAX_MESSAGE_SIZE];
    (void)vsnprintf(message, sizeof message, format, arguments);
    erase_progress();
    (void)fputs("packhash: ", stderr);
    mbstate_t state = {};
    for (const char *rest = message; *rest;) {
        wchar_t character;
        size_t size = mbrtowc(&character, rest, strlen(rest), &state);
        if (size <= MB_CUR_MAX && iswprint((wint_t)character)) {
            (void)fwrite(rest, 1, size, stderr);
            rest += size;
        } else {
            (void)fprintf(stderr, "\\x%02x", (unsigned char)*rest++);
            state = (mbstate_t){};
        }
    }
    (void)fputc('\n', stderr);
}

void log_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_va_list(format, arguments);
    va_end(arguments);
}

void exit_with_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_va_list(format, arguments);
    va_end(arguments);
    exit(STATUS_ERROR);
}

struct short_string format_quoted_bytes(packhash_bytes bytes) {
    struct short_string short_string = {"\""};
    const char *text = bytes.data ? bytes.data : "";
    const char *scheme_end = memmem(text, bytes.size, "://", 3);
    const char *query = scheme_end ? memmem(text, bytes.size, "password=", 9) : nullptr;
    size_t visible_size = query ? (size_t)(query - text) : bytes.size;
    const char *at = memrchr(text, '@', bytes.size);
    size_t used = 1;
    size_t i = 0;
    for (; i < visible_size && used < MAX_QUOTED_SIZE; i++) {
        if (scheme_end && at && text + i >= scheme_end + 3 && text + i <= at)
            continue;
        if (text[i] == '\0')
            used = (size_t)(stpcpy(short_string.text + used, "\\x00") - short_string.text);
        else
            short_string.text[used++] = text[i];
    }
    (void)snprintf(short_string.text + used, sizeof short_string.text - used,
                   i < bytes.size ? "\"..." : "\"");
    return short_string;
}

struct short_string format_quoted(const char *text) {
    return format_quoted_bytes(packhash_str(text));
}

struct short_string format_integer(int64_t number) {
    char digits[24];
    int size = snprintf(digits, sizeof digits, "%" PRId64, number);
    struct short_string short_string = {""};
    char *end = short_string.text;
    for (int i = 0; i < size; i++) {
        if (i > (number < 0) && (size - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return short_string;
}

struct short_string format_count(int64_t number, const char *singular, const char *plural) {
    struct short_string short_string;
    (void)snprintf(short_string.text, sizeof short_string.text, "%.32s %s",
                   format_integer(number).text, number == 1 ? singular : plural);
    return short_string;
}

struct short_string format_size(int64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double size = (double)bytes;
    int unit = 0;
    while (size >= 1000) {
        size /= 1000;
        unit++;
    }
    struct short_string short_string;
    (void)snprintf(short_string.text, sizeof short_string.text, "%.*f %s", unit > 0, size,
                   units[unit]);
    return short_string;
}

void show_progress(const char *phase, int64_t entries, int64_t done, int64_t total) {
    int64_t now = get_monotonic_ms();
    if (phase != progress.phase) {
        progress.phase = phase;
        progress.start_time_ms = progress.last_update_ms = now;
    }
    if (now - progress.last_update_ms < PROGRESS_INTERVAL_MS)
        return;
    progress.last_update_ms = now;
    if (!isatty(STDERR_FILENO))
        return;
    double seconds = (double)(now - progress.start_time_ms) / 1000;
    (void)fprintf(stderr, "\r%s: %s, %s/s", phase, format_count(entries, "entry", "entries").text,
                  format_integer((int64_t)((double)entries / seconds)).text);
    if (done > 0 && done <= total) {
        double fraction = (double)done / (double)total;
        long remaining_seconds = (long)(seconds / fraction - seconds + 0.5);
        (void)fprintf(stderr, ", %.0f%%, %ld:%02ld left", 100 * fraction, remaining_seconds / 60,
                      remaining_seconds % 60);
    }
    (void)fputs("\033[K", stderr);
    (void)fflush(stderr);
    progress.is_visible = true;
}

void erase_progress() {
    if (progress.is_visible) {
        (void)fputs("\r\033[K", stderr);
        (void)fflush(stderr);
    }
    progress.is_visible = false;
}

void *check_allocation(void *memory) {
    if (!memory)
        exit_with_error("%s", packhash_strerror(PACKHASH_NO_MEMORY));
    return memory;
}
