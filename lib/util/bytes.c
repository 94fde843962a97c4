#include "util/bytes.h"

#include <stdckdint.h>

packhash_bytes packhash_str(const char *text) {
    return (packhash_bytes){text, text ? strlen(text) : 1};
}

bool packhash__parse_unsigned(packhash_bytes text, uint64_t *number) {
    const char *digits = text.data;
    if (text.size == 0 || (digits[0] == '0' && text.size > 1))
        return false;
    uint64_t sum = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = (unsigned)(digits[i] - '0');
        if (digit > 9 || ckd_mul(&sum, sum, 10) || ckd_add(&sum, sum, digit))
            return false;
    }
    *number = sum;
    return true;
}

bool packhash__parse_integer(packhash_bytes text, int64_t *number) {
    bool negative = text.size > 0 && *(const char *)text.data == '-';
    uint64_t magnitude;
    if (!packhash__parse_unsigned(negative ? bytes_after(text, 1) : text, &magnitude))
        return false;
    if (negative ? magnitude - 1 > INT64_MAX : magnitude > INT64_MAX)
        return false;
    *number = negative ? -(int64_t)(magnitude - 1) - 1 : (int64_t)magnitude;
    return true;
}

int packhash__hex_value(char digit) {
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    int lower = digit | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}
