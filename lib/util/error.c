#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_OPTIONS_SIZE = 4096 };

const char *packhash_strerror(int64_t status) {
    switch (status > 0 ? 0 : status) {
#define STATUS_TEXT(name, value, text)                                                             \
    case value:                                                                                    \
        return text;
        PACKHASH_STATUS_MAP(STATUS_TEXT)
    default:
        return "unknown status";
    }
}

const char *packhash_status_name(int64_t status) {
    switch (status > 0 ? 0 : status) {
#define STATUS_NAME(name, value, text)                                                             \
    case value:                                                                                    \
        return #name;
        PACKHASH_STATUS_MAP(STATUS_NAME)
    default:
        return "UNKNOWN";
    }
}

packhash_status packhash__set_error(packhash_error *error, packhash_status status,
                                    const char *format, ...) {
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
        error->status = status;
    }
    return status;
}

packhash_status packhash__set_status(packhash_error *error, packhash_status status) {
    return packhash__set_error(error, status, "%s", status ? packhash_strerror(status) : "");
}

packhash_status packhash__copy_options(void *ours, size_t size, const void *theirs,
                                       packhash_error *error) {
    memset(ours, 0, size);
    if (!theirs)
        return PACKHASH_OK;
    size_t their_size = *(const size_t *)theirs;
    if (their_size < sizeof(size_t) || their_size > MAX_OPTIONS_SIZE ||
        their_size % alignof(size_t) != 0)
        return packhash__set_error(
            error, PACKHASH_INVALID,
            "struct_size is not set: start from the packhash_default_ function");
    for (size_t i = size; i < their_size; i++)
        if (((const char *)theirs)[i] != 0)
            return packhash__set_error(
                error, PACKHASH_INVALID,
                "struct_size: an option is set that this libpackhash is too old "
                "to know");
    memcpy(ours, theirs, their_size < size ? their_size : size);
    return PACKHASH_OK;
}
