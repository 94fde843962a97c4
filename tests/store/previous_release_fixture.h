/* A whole store of format 1, as release 0.1.0 (commit 6529ebf) wrote it and then grew it. The bytes
 * were read back from the server, and none may change. */
#ifndef PACKHASH_TESTS_STORE_PREVIOUS_RELEASE_FIXTURE_H
#define PACKHASH_TESTS_STORE_PREVIOUS_RELEASE_FIXTURE_H

#include "store/format_fixture.h"

enum release_state { BEFORE_GROW, AFTER_GROW, RELEASE_STATE_COUNT };

static const char *const release_metadata[RELEASE_STATE_COUNT] = {
    "v1 compact buckets=1024 max_ttl_ms=0", "v1 compact buckets=2048 max_ttl_ms=0 outgrown=1024"};

/* After the grow, each of the first 1,024 buckets' names holds it. */
#define RELEASE_MARKER "grown to 2048"

/* Generation 1 is a table. Generation 2 has a dictionary too. */
static const struct {
    const char *field;
    packhash_bytes stored;
} release_codebooks[] = {
    {"codebook:144e", LITERAL("\x00\x00\x00\x01\x00\x02\x00\x07shipped\x00\x08returned")},
    {"codebook:8dfa",
     LITERAL("\x00\x00\x00\x02\x00\x02\x00\x07shipped\x00\x09"
             "delivered7\xA4\x30\xEC\x10\x86\x31\x59\x1E\x10\x28\xDD\x01\x00\x00\x00\x00"
             "\x00\x00\x00\x00\x00\x00\x1E\x00\x00\x00\x00\x00\x00\xCE\x65\x92\xD2\x4B\xC9"
             "\xFF\xAF\x54\xB3\x52\x48\x14\x0A\x4B\x16\xCF\x58\x4A\xA9\xAA\xEA\x01\x64\x60"
             "\x81\x81\x81\x81\x09\x96\x08\x03\xA6\x08\x83\x08\x03\x03\x03\x03\x03\x83\xC1"
             "\x60\x30\x98\x44\x0C\x06\x83\xC1\x60\x59\x18\x86\x61\x18\x8B\x61\x18\x86\x31"
             "\xC6\x18\x63\xCC\xEC\x44\xD1\x71\x38\x1C\x36\x87\xC3\xE1\x70\x38\x1C\x0E\x87"
             "\xC3\xE1\x38\x8E\xE3\x38\x8E\xE3\x38\xCE\x39\xE7\x9C\xBB\x03\x01\x00\x00\x00"
             "\x04\x00\x00\x00\x08\x00\x00\x00ole\":\"guest\",\"locale\":\"en-US\"}{\"u"
             "ser\":139595,\"roleole\":\"guest\",\"locale\":\"en-US\"}{\"user\":226704,"
             "\"roleole\":\"admin\",\"locale\":\"en-US\"}{\"user\":266299,\"rolele\":\""
             "admin\",\"locale\":\"en-US\"}{\"user\":155433,\"role\"le\":\"guest\",\"lo"
             "cale\":\"en-US\"}{\"user\":242542,\"role\"le\":\"guest\",\"locale\":\"en-"
             "US\"}{\"user\":123757,\"role\"le\":\"guest\",\"locale\":\"en-US\"}{\"user"
             "\":274218,\"role\"{\"user\":147514,\"role\"le\":\"guest\",\"locale\":\"en"
             "-US\"}{\"user\":107919,\"role\"\"en-US\"}shipped{\"user\":218785,\"role\""
             ":\"guest\",\"locaS\"}{\"user\":131676,\"role\":\"admin\",\"locale\":\"en-"
             "US\"}")},
};

/* Many keys and values have the bytes of a form of format 2, and are only data here. */
static const struct release_entry {
    packhash_bytes key, value;
    bool expires; /* at FUTURE_MS */
    const char *buckets[RELEASE_STATE_COUNT];
    packhash_bytes field, stored;
} release_entries[] = {
    {LITERAL("alice"),
     LITERAL("en-US"),
     false,
     {"ph:{688}10.688", "ph:{688}11.1712"},
     LITERAL("alice"),
     LITERAL("en-US")},
    {LITERAL(""),
     LITERAL(""),
     false,
     {"ph:{194}10.194", "ph:{194}11.1218"},
     LITERAL(""),
     LITERAL("")},
    {LITERAL(UUID),
     LITERAL(UUID_UPPER),
     false,
     {"ph:{934}10.934", "ph:{934}11.934"},
     LITERAL(UUID_BYTES),
     LITERAL("\xFD" UUID_BYTES)},
    {LITERAL(UUID_DIGITS),
     LITERAL(UUID_DIGITS),
     true,
     {"ph:{62}10.62", "ph:{62}11.62"},
     LITERAL("\xFE" UUID_BYTES),
     LITERAL(FUTURE "\xFE" UUID_BYTES)},
    {LITERAL(UUID_BYTES),
     LITERAL("\xFF\xD8"),
     false,
     {"ph:{348}10.348", "ph:{348}11.348"},
     LITERAL("\xFB" UUID_BYTES),
     LITERAL("\xF5\xFF\xD8")},
    {LITERAL("user:" UUID ":profile"),
     LITERAL("uuid inside"),
     false,
     {"ph:{316}10.316", "ph:{316}11.316"},
     LITERAL("user:" UUID ":profile"),
     LITERAL("uuid inside")},
    {LITERAL("md5:" UUID_DIGITS),
     LITERAL("digest inside"),
     true,
     {"ph:{995}10.995", "ph:{995}11.995"},
     LITERAL("md5:" UUID_DIGITS),
     LITERAL(FUTURE "digest inside")},
    {LITERAL(LONG_KEY),
     LITERAL("long key"),
     false,
     {"ph:{386}10.386", "ph:{386}11.386"},
     LITERAL(LONG_KEY),
     LITERAL("long key")},
    {LITERAL(LONG_KEY "?expires"),
     LITERAL(TEXT_50 TEXT_50),
     true,
     {"ph:{144}10.144", "ph:{144}11.144"},
     LITERAL(LONG_KEY "?expires"),
     LITERAL(FUTURE TEXT_50 TEXT_50)},
    {LITERAL(TEXT_50),
     LITERAL("long with compress"),
     false,
     {"ph:{411}10.411", "ph:{411}11.1435"},
     LITERAL(TEXT_50),
     LITERAL("long with compress")},
    {LITERAL(UUID_DIGITS UUID_DIGITS UUID_DIGITS UUID_DIGITS),
     LITERAL("128 digits"),
     false,
     {"ph:{537}10.537", "ph:{537}11.537"},
     LITERAL("\xFE" UUID_BYTES UUID_BYTES UUID_BYTES UUID_BYTES),
     LITERAL("128 digits")},
    {LITERAL("long value"),
     LITERAL(TEXT_50 TEXT_50 TEXT_50 TEXT_50 TEXT_50 TEXT_50),
     false,
     {"ph:{194}10.194", "ph:{194}11.1218"},
     LITERAL("long value"),
     LITERAL(TEXT_50 TEXT_50 TEXT_50 TEXT_50 TEXT_50 TEXT_50)},
    {LITERAL("long expiring value"),
     LITERAL(TEXT_50 "........"),
     true,
     {"ph:{1000}10.1000", "ph:{1000}11.1000"},
     LITERAL("long expiring value"),
     LITERAL(FUTURE TEXT_50 "........")},
    {LITERAL("\xF9"),
     LITERAL("runs tag"),
     false,
     {"ph:{502}10.502", "ph:{502}11.502"},
     LITERAL("\xF9"),
     LITERAL("runs tag")},
    {LITERAL("\xF9user:\xFC" UUID_BYTES ":profile"),
     LITERAL("like runs"),
     false,
     {"ph:{145}10.145", "ph:{145}11.145"},
     LITERAL("\xF9user:\xFC" UUID_BYTES ":profile"),
     LITERAL("like runs")},
    {LITERAL("\xFA\x66\x58\x7E\x9B\x66\xD4\x69\x1E\x37\x55"),
     LITERAL("\x01v" LONG_KEY),
     false,
     {"ph:{133}10.133", "ph:{133}11.1157"},
     LITERAL("\xFA\x66\x58\x7E\x9B\x66\xD4\x69\x1E\x37\x55"),
     LITERAL("\x01v" LONG_KEY)},
    {LITERAL("\x80"
             "fragment"),
     LITERAL("like fragment 0"),
     false,
     {"ph:{152}10.152", "ph:{152}11.152"},
     LITERAL("\x80"
             "fragment"),
     LITERAL("like fragment 0")},
    {LITERAL("\xBF"
             "fragment"),
     LITERAL("like fragment 63"),
     true,
     {"ph:{923}10.923", "ph:{923}11.923"},
     LITERAL("\xBF"
             "fragment"),
     LITERAL(FUTURE "like fragment 63")},
    {LITERAL("head:4502"),
     LITERAL("\xFB\x01\x01\xE6\xA8\\The quick brown fox "),
     false,
     {"ph:{349}10.349", "ph:{349}11.1373"},
     LITERAL("head:4502"),
     LITERAL("\xF5\xFB\x01\x01\xE6\xA8\\The quick brown fox ")},
    {LITERAL("\x81\xD5\xB8\x0D\x28\x0A\x51\xB0\xA7"),
     LITERAL("jumps over the lazy dog......."),
     false,
     {"ph:{349}10.349", "ph:{349}11.1373"},
     LITERAL("\x81\xD5\xB8\x0D\x28\x0A\x51\xB0\xA7"),
     LITERAL("jumps over the lazy dog.......")},
    {LITERAL("like table entry 63"),
     LITERAL("\xBF\x00\x00"),
     false,
     {"ph:{904}10.904", "ph:{904}11.904"},
     LITERAL("like table entry 63"),
     LITERAL("\xBF\x00\x00")},
    {LITERAL("like a long key body"),
     LITERAL("\xE2"
             "A" TEXT_50),
     false,
     {"ph:{897}10.897", "ph:{897}11.1921"},
     LITERAL("like a long key body"),
     LITERAL("\xE2"
             "A" TEXT_50)},
    {LITERAL("counter"),
     LITERAL("41"),
     false,
     {"ph:{29}10.29", "ph:{29}11.29"},
     LITERAL("counter"),
     LITERAL("41")},
    {LITERAL("expiring counter"),
     LITERAL("-9223372036854775808"),
     true,
     {"ph:{683}10.683", "ph:{683}11.683"},
     LITERAL("expiring counter"),
     LITERAL(FUTURE "-9223372036854775808")},
    {LITERAL(LONG_KEY "#counter"),
     LITERAL("9223372036854775807"),
     false,
     {"ph:{519}10.519", "ph:{519}11.519"},
     LITERAL(LONG_KEY "#counter"),
     LITERAL("9223372036854775807")},
    {LITERAL("before codebooks"),
     LITERAL("shipped"),
     false,
     {"ph:{67}10.67", "ph:{67}11.1091"},
     LITERAL("before codebooks"),
     LITERAL("shipped")},
    {LITERAL("first table"),
     LITERAL("shipped"),
     false,
     {"ph:{501}10.501", "ph:{501}11.1525"},
     LITERAL("first table"),
     LITERAL("\xF7\x14\x4E\x00")},
    {LITERAL("first table, expiring"),
     LITERAL("returned"),
     true,
     {"ph:{72}10.72", "ph:{72}11.1096"},
     LITERAL("first table, expiring"),
     LITERAL(FUTURE "\xF7\x14\x4E\x01")},
    {LITERAL("second table"),
     LITERAL("delivered"),
     false,
     {"ph:{199}10.199", "ph:{199}11.199"},
     LITERAL("second table"),
     LITERAL("\xF7\x8D\xFA\x01")},
    {LITERAL("compressed"),
     LITERAL("{\"user\":891900,\"role\":\"admin\",\"locale\":\"en-US\"}"),
     false,
     {"ph:{266}10.266", "ph:{266}11.1290"},
     LITERAL("compressed"),
     LITERAL("\xF8\x8D\xFA"
             "0891900\x02\xFC\x54\x72\x06\x06\x10")},
    {LITERAL(LONG_KEY "#compressed"),
     LITERAL("{\"user\":899819,\"role\":\"guest\",\"locale\":\"en-US\"}{\"user\":899819"
             ",\"role\":\"guest\",\"locale\":\"en-US\"}{\"user\":899819,\"role\":\"gues"
             "t\",\"locale\":\"en-US\"}"),
     true,
     {"ph:{779}10.779", "ph:{779}11.779"},
     LITERAL(LONG_KEY "#compressed"),
     LITERAL(FUTURE "\xF8\x8D\xFA 8998\x04\xFC\x23\x5D\xE5\xEF\x1D\x5F\x92\x29\xF4\xB2\x04")},
    {LITERAL("like table entry 0 of codebook 0"),
     LITERAL("\x80\x14\x4E"),
     false,
     {"ph:{64}10.64", "ph:{64}11.1088"},
     LITERAL("like table entry 0 of codebook 0"),
     LITERAL("\x80\x14\x4E")},
    {LITERAL("like table entry 0 of codebook 1"),
     LITERAL("\x80\x8D\xFA"),
     true,
     {"ph:{404}10.404", "ph:{404}11.1428"},
     LITERAL("like table entry 0 of codebook 1"),
     LITERAL(FUTURE "\x80\x8D\xFA")},
};

#endif
