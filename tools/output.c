#include "output.h"

#include "buffer.h"

#include <errno.h>
#include <stdio.h>

static void exit_with_write_error() {
    exit_with_error("the output is incomplete: %s",
                    errno == EINTR ? "interrupted" : strerror(errno));
}

void write_output(const void *data, size_t size) {
    if (size > 0 && fwrite(data, 1, size, stdout) != size)
        exit_with_write_error();
}

void flush_output() {
    if (fflush(stdout) != 0 || ferror(stdout))
        exit_with_write_error();
}

void write_json(json_t *value) {
    if (json_dumpf(check_allocation(value), stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) != 0)
        exit_with_write_error();
    write_output("\n", 1);
    json_decref(value);
}

json_t *make_json_string(const char *text) {
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    if (value)
        return value;
    struct buffer escaped = {};
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        escaped.size += (size_t)snprintf(buffer_reserve(&escaped, sizeof "\\xff"), sizeof "\\xff",
                                         *byte < 0x80 ? "%c" : "\\x%02x", *byte);
    value = json_stringn(escaped.data, escaped.size);
    free(escaped.data);
    return value;
}

const char *get_layout_name(packhash_layout layout) {
    return layout == PACKHASH_LAYOUT_COMPACT ? "compact" : "classic";
}
