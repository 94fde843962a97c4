#include "core/cases.h"
#include "core/hash_slot.h"
#include "core/samples.h"
#include "core/topology_properties.h"
#include "support/main.h"

static const struct address asked = {"asked", 7000};

#define RANGE(first, last, host) "*3\r\n:" #first "\r\n:" #last "\r\n*2\r\n" host "\r\n:7001\r\n"
#define TWO_RANGES "*2\r\n" RANGE(0, 99, "$4\r\nnode") RANGE(100, 16383, "$-1")

/* 0x31C3 is the check value of CRC-16/XMODEM. */
START_TEST(a_slot_is_the_checksum_of_the_tag_or_else_of_the_key) {
    ck_assert_int_eq(packhash__get_hash_slot(BYTES("123456789")), 0x31C3);
    ck_assert_int_eq(packhash__get_hash_slot(BYTES("foo")), 12182);
    ck_assert_int_eq(packhash__get_hash_slot(BYTES("a{foo}b{c}")), 12182);
    ck_assert_int_eq(packhash__get_hash_slot(BYTES("")), 0);
    ck_assert(packhash__key_has_tag(BYTES("}{a}")));
    ck_assert(!packhash__key_has_tag(BYTES("{}{foo}")));
    ck_assert(!packhash__key_has_tag(BYTES("{foo")));
}
END_TEST

START_TEST(a_redirect_without_a_host_means_the_one_that_was_asked) {
    struct redirect redirect;
    ck_assert(packhash__redirect_parse(&redirect, "MOVED 16383 :7611", &asked));
    ck_assert(!redirect.temporary && redirect.slot == 16383);
    ck_assert(packhash__address_equal(&redirect.to, &(struct address){"asked", 7611}));
    ck_assert(packhash__redirect_parse(&redirect, "ASK 0 ::1:7611", &asked));
    ck_assert(redirect.temporary);
    ck_assert(packhash__address_equal(&redirect.to, &(struct address){"::1", 7611}));
}
END_TEST

START_TEST(a_redirect_to_nowhere_is_refused) {
    const char *texts[] = {"MOVED",           "MOVED 1",      "MOVED 1 host", "MOVED 1 ?:7611",
                           "MOVED 16384 h:1", "MOVED -1 h:1", "ASK 1 h:0",    "ASK 1 h:65536",
                           "ASK 1 /run/s:1",  "ASKING 1 h:1"};
    struct redirect redirect;
    for (int i = 0; i < COUNT_OF(texts); i++)
        ck_assert_msg(!packhash__redirect_parse(&redirect, texts[i], &asked), "%s", texts[i]);
}
END_TEST

static bool is_map(const char *text) {
    redisReply *reply = parse_reply(packhash_str(text));
    ck_assert_ptr_nonnull(reply);
    bool valid = packhash__is_slot_map(reply);
    freeReplyObject(reply);
    return valid;
}

START_TEST(a_slot_map_has_ranges_that_do_not_overlap) {
    ck_assert(is_map(TWO_RANGES));
    ck_assert(is_map("*0\r\n"));
    ck_assert(!is_map("+OK\r\n"));
    ck_assert(!is_map("*1\r\n" RANGE(5, 4, "$-1")));
    ck_assert(!is_map("*1\r\n" RANGE(0, 16384, "$-1")));
    ck_assert(!is_map("*2\r\n" RANGE(0, 9, "$-1") RANGE(9, 10, "$-1")));
}
END_TEST

START_TEST(a_changed_redirect_or_slot_map_is_refused_or_usable) {
    for (int round = 0; round < 4000; round++) {
        char text[128];
        size_t size = (size_t)(stpcpy(text, round % 2 ? TWO_RANGES : "ASK 123 ::1:7000") - text);
        text[random_below((uint32_t)size)] = "019 :-*$?"[random_below(9)];
        if (!(round % 2 ? check_slot_map_parsing : check_redirect_parsing)(packhash_str(text)))
            ck_abort_msg("%s", text);
    }
}
END_TEST

SUITE(topology_parser) {
    TCase *tests = add_pure_case(suite, "topology");
    tcase_add_test(tests, a_slot_is_the_checksum_of_the_tag_or_else_of_the_key);
    tcase_add_test(tests, a_redirect_without_a_host_means_the_one_that_was_asked);
    tcase_add_test(tests, a_redirect_to_nowhere_is_refused);
    tcase_add_test(tests, a_slot_map_has_ranges_that_do_not_overlap);
    tcase_add_test(tests, a_changed_redirect_or_slot_map_is_refused_or_usable);
}
