/* Stored bytes of format version 1, as docs/format.md specifies them. Stores that hold these exist,
 * so rows may be added, and none may change. */
#ifndef PACKHASH_TESTS_STORE_FORMAT_FIXTURE_H
#define PACKHASH_TESTS_STORE_FORMAT_FIXTURE_H

#include "core/literals.h"

#define COMPACT_METADATA "v1 compact buckets=32768 max_ttl_ms=0"

#define OLD_CODEBOOK_FIELD "codebook:c2c9"
/* Generation 1: 256 empty values, and then one whose index takes two bytes. No dictionary. */
static const char old_codebook[] = {0,   0,   0,   1,   1,   1,  [6 + 2 * 256] = 0, 8, 'r', 'e',
                                    't', 'u', 'r', 'n', 'e', 'd'};

#define NEW_CODEBOOK_FIELD "codebook:40d2"
/* Generation 2: two values, and a zstd dictionary. */
static const packhash_bytes new_codebook =
    LITERAL("\0\0\0\2"
            "\0\2"
            "\0\7"
            "shipped"
            "\0\x09"
            "delivered"
            "\x37\xA4\x30\xEC\xE8\xAC\x0D\x2F\x16\x10\xF0\xEC\x1C\x00\x00\x00\xBC\x48\x49\xA6"
            "\x24\xA5\x7C\xC6\xD8\x7B\xEF\xBD\xF7\xDE\x3B\x03\x00\x00\x00\x00\x5C\xD2\x01\x00"
            "\x00\x00\x04\x00\x00\x00\x00\x00\x4D\x68\x14\x02\x01\x00\x00\x00\x00\x00\x00\x00"
            "\x00\x00\x08\x03\x00\x00\x00\x00\x00\x98\x5E\x03\x00\x00\x00\x00\x00\x00\x00\x00"
            "\xD4\x11\x20\x20\x34\x88\xE8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
            "\x01\x00\x00\x00\x04\x00\x00\x00\x08\x00\x00\x00"
            "{\"user\":100000,\"role\":\"guest\",\"locale\":\"en-US\"}"
            "{\"user\":1,\"role\":\"admin\",\"locale\":\"en-US\"}");

/* 1 January 2200, and 1 January 2020. */
static constexpr int64_t FUTURE_MS = 7258118400000;
#define FUTURE "\xF6\x06\x99\xE9\x91\xA8\x00"
#define PAST "\xF6\x01\x6F\x5E\x66\xE8\x00"

#define SESSION "{\"user\":482913,\"role\":\"admin\",\"locale\":\"en-US\"}"
#define SESSION_STORED                                                                             \
    "\xF8\x40\xD2"                                                                                 \
    "\x63\xC0\x00\x35\x27\x5B\x03\xFC\x52\x70\x6F\x0A\x48\xC2\x07"

static const struct stored_key {
    packhash_bytes key;
    const char *bucket;
    packhash_bytes field;
} stored_keys[] = {
    {LITERAL("alice"), "ph:{688}15.5808", LITERAL("alice")},
    {LITERAL(""), "ph:{194}15.5314", LITERAL("")},
    {LITERAL("12345678"), "ph:{758}15.12022", LITERAL("12345678")},
    {LITERAL("007"), "ph:{386}15.19842", LITERAL("007")},
    {LITERAL("\xE6\x9D\xB1\xE4\xBA\xAC"), "ph:{438}15.31158", LITERAL("\xE6\x9D\xB1\xE4\xBA\xAC")},
    {LITERAL("\xFA"), "ph:{239}15.27887", LITERAL("\xFA")},
    {LITERAL("\xFB"), "ph:{108}15.24684", LITERAL("\xFB\xFB")},
    {LITERAL(UUID), "ph:{934}15.19366", LITERAL(UUID_BYTES)},
    {LITERAL(UUID_UPPER), "ph:{346}15.14682", LITERAL("\xFD" UUID_BYTES)},
    {LITERAL(UUID_MIXED), "ph:{475}15.19931", LITERAL(UUID_MIXED)},
    {LITERAL(UUID_DIGITS), "ph:{62}15.22590", LITERAL("\xFE" UUID_BYTES)},
    {LITERAL(UUID_DIGITS_UPPER), "ph:{831}15.6975", LITERAL("\xFF" UUID_BYTES)},
    {LITERAL(UUID_BYTES), "ph:{348}15.29020", LITERAL("\xFB" UUID_BYTES)},
    {LITERAL("00000000-0000-0000-0000-000000000000"), "ph:{745}15.3817",
     LITERAL("\xFC\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0")},
    {LITERAL("fb7ac10b-58cc-4372-a567-0e02b2c3d479"), "ph:{549}15.18981",
     LITERAL("\xFC\xFB\x7A\xC1\x0B\x58\xCC\x43\x72\xA5\x67\x0E\x02\xB2\xC3\xD4\x79")},
    {LITERAL("00001234"), "ph:{6}15.1030", LITERAL("\xFE\x00\x00\x12\x34")},
};

static const struct stored_value {
    packhash_bytes value, stored;
    bool written; /* a writer with both codebooks gives exactly these bytes */
} stored_values[] = {
    {LITERAL("en-US"), LITERAL("en-US"), true},
    {LITERAL(""), LITERAL(""), true},
    {LITERAL("12345678"), LITERAL("12345678"), true},
    {LITERAL("\xF4\0"), LITERAL("\xF4\0"), true},
    {LITERAL("\xF5"), LITERAL("\xF5\xF5"), true},
    {LITERAL("\xFF\xD8"), LITERAL("\xF5\xFF\xD8"), true},
    {LITERAL(UUID), LITERAL("\xFC" UUID_BYTES), true},
    {LITERAL(UUID_UPPER), LITERAL("\xFD" UUID_BYTES), true},
    {LITERAL(UUID_DIGITS), LITERAL("\xFE" UUID_BYTES), true},
    {LITERAL(UUID_DIGITS_UPPER), LITERAL("\xFF" UUID_BYTES), true},
    {LITERAL("shipped"), LITERAL("\xF7\x40\xD2\x00"), true},
    {LITERAL("delivered"), LITERAL("\xF7\x40\xD2\x01"), true},
    {LITERAL("returned"), LITERAL("\xF7\xC2\xC9\x01\x00"), false},
    {LITERAL(SESSION), LITERAL(SESSION_STORED), false},
    {LITERAL(SESSION), LITERAL(SESSION), false},
    {LITERAL(UUID), LITERAL(UUID), false},
    {LITERAL(""), LITERAL(FUTURE), false},
    {LITERAL("41"), LITERAL(FUTURE "41"), false},
    {LITERAL("\xF6"), LITERAL(FUTURE "\xF5\xF6"), false},
    {LITERAL(UUID), LITERAL(FUTURE "\xFC" UUID_BYTES), false},
    {LITERAL("shipped"), LITERAL(FUTURE "\xF7\x40\xD2\x00"), false},
    {LITERAL(SESSION), LITERAL(FUTURE SESSION_STORED), false},
};

#endif
