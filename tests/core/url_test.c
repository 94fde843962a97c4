#include "core/cases.h"
#include "core/properties.h"
#include "core/samples.h"
#include "net/url.h"
#include "support/main.h"

#include <stdio.h>
#include <sys/un.h>

static struct url url;
static packhash_error error;

static packhash_status parse(const char *text) {
    static char copy[512];
    (void)snprintf(copy, sizeof copy, "%s", text);
    return packhash__url_parse(&url, copy, &error);
}

static void must_parse(const char *text) {
    ck_assert_msg(parse(text) == PACKHASH_OK, "%s: %s", text, error.message);
}

START_TEST(addresses_are_parsed) {
    static const struct {
        const char *text, *host;
        int port, database;
        bool tls;
    } rows[] = {
        {"redis://cache", "cache", 6379, 0, false},
        {"REDISS://a-b_c.example:1/", "a-b_c.example", 1, 0, true},
        {"redis://127.0.0.1:65535/15", "127.0.0.1", 65535, 15, false},
        {"redis://cache?db=2147483647", "cache", 6379, INT32_MAX, false},
        {"valkey://cache/1", "cache", 6379, 1, false},
        {"valkeys://cache", "cache", 6379, 0, true},
        {"valkeys+sentinel://cache/main", "cache", 26379, 0, true},
        {"redis://[::1]", "::1", 6379, 0, false},
        {"redis://u:p@[fe80::1%eth0]:7000/2", "fe80::1%eth0", 7000, 2, false},
        {"unix:///run/redis.sock", "/run/redis.sock", 0, 0, false},
        {"unix:///run/redis@1/a%20b?db=3", "/run/redis@1/a b", 0, 3, false},
        {"unix://u:p@/run/redis.sock", "/run/redis.sock", 0, 0, false},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        must_parse(rows[i].text);
        ck_assert_pstr_eq(url.addresses->host, rows[i].host);
        ck_assert_uint_eq(url.count, 1);
        ck_assert_int_eq(url.addresses->port, rows[i].port);
        ck_assert_int_eq(url.credentials.database, rows[i].database);
        ck_assert_int_eq(url.tls, rows[i].tls);
    }
}
END_TEST

START_TEST(credentials_are_unescaped_and_may_be_omitted) {
    static const struct {
        const char *text, *user, *password;
    } rows[] = {
        {"redis://cache", nullptr, nullptr},
        {"redis://:@cache", nullptr, nullptr},
        {"redis://@cache", nullptr, nullptr},
        {"redis://ann:@cache", "ann", nullptr},
        {"redis://secret@cache:6380", nullptr, "secret"},
        {"unix://a%3Ab@/run/redis.sock", nullptr, "a:b"},
        {"redis://:secret@cache", nullptr, "secret"},
        {"redis://a%3Ab:%25%2f%2F@cache", "a:b", "%//"},
        {"redis://ann:a:b/c?d@e#f@cache/1", "ann", "a:b/c?d@e#f"},
        {"unix://ann:a/b@/run/redis.sock", "ann", "a/b"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        must_parse(rows[i].text);
        ck_assert_pstr_eq(url.credentials.user.data, rows[i].user);
        ck_assert_pstr_eq(url.credentials.password.data, rows[i].password);
    }
}
END_TEST

START_TEST(a_cluster_may_have_several_seeds) {
    must_parse("redis://:secret@a,[::1]:7001,c:7002");
    ck_assert_uint_eq(url.count, 3);
    ck_assert_int_eq(url.addresses[0].port, 6379);
    ck_assert_str_eq(url.addresses[1].host, "::1");
    ck_assert_int_eq(url.addresses[2].port, 7002);
    ck_assert_ptr_null(url.service);
}
END_TEST

START_TEST(sentinels_have_a_port_and_credentials_of_their_own) {
    must_parse(
        "rediss+sentinel://ann:one@a,b:1/my%2Fmain/3?sentinel_user=bo&sentinel_password=t%40o");
    ck_assert(url.tls);
    ck_assert_uint_eq(url.count, 2);
    ck_assert_int_eq(url.addresses[0].port, 26379);
    ck_assert_str_eq(url.service, "my/main");
    ck_assert_str_eq(url.credentials.password.data, "one");
    ck_assert_int_eq(url.credentials.database, 3);
    ck_assert_str_eq(url.sentinel_credentials.user.data, "bo");
    ck_assert_str_eq(url.sentinel_credentials.password.data, "t@o");
    ck_assert_int_eq(url.sentinel_credentials.database, 0);
}
END_TEST

START_TEST(a_password_may_hold_a_nul) {
    must_parse("redis://:a%00b@cache");
    ck_assert(bytes_equal(url.credentials.password, BYTES("a\0b")));
}
END_TEST

START_TEST(a_bad_url_names_its_error_and_never_its_password) {
    static const struct {
        const char *text, *fault;
    } rows[] = {
        {"", "must start with"},
        {"http://:hunter2@cache", "must start with"},
        {"ann:hunter2@cache", "must start with"},
        {"unixs:///run/hunter2", "must start with"},
        {"redisvalkey://:hunter2@cache", "must start with"},
        {"redis://hunter2%@cache", "%-escape"},
        {"redis://", "host"},
        {"redis://:hunter2", "host"},
        {"redis://:hunter2@", "host"},
        {"redis://hunter2 cache", "host"},
        {"redis://::1", "host"},
        {"redis://:hunter2@[]", "host"},
        {"redis://:hunter2@[::1", "IPv6"},
        {"redis://[::1]hunter2", "IPv6"},
        {"redis://ann:hunter2", "port"},
        {"redis://cache:", "port"},
        {"redis://cache:0", "port"},
        {"redis://cache:65536", "port"},
        {"redis://cache:4294967297", "port"},
        {"redis://cache/hunter2", "database"},
        {"redis://cache/-1", "database"},
        {"redis://cache/2147483648", "database"},
        {"redis://cache?db=1&password=hunter2", "query"},
        {"redis://cache?sentinel_password=hunter2", "query"},
        {"redis://:hunter2@a,", "host"},
        {"redis://a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", "16 hosts"},
        {"unix+sentinel:///run/hunter2", "must start with"},
        {"redis+sentinel://:hunter2@a", "service"},
        {"redis+sentinel://a//1", "service"},
        {"redis+sentinel://a/hunter2%00", "%-escape"},
        {"redis+sentinel://a/main/hunter2", "database"},
        {"redis+sentinel://a/main?sentinel_password=hunter2%", "%-escape"},
        {"redis+sentinel://a/main?sentinel_password=x@hunter2/y", "%40"},
        {"redis+sentinel://a/main?password=hunter2", "query"},
        {"redis://cache?password=hunter2", "query"},
        {"redis://:hunter2%@cache", "%-escape"},
        {"redis://:hunter2%4@cache", "%-escape"},
        {"redis://hunter2%zz:p@cache", "%-escape"},
        {"unix://", "absolute"},
        {"unix://:hunter2@redis.sock", "absolute"},
        {"unix:///hunter2%", "%-escape"},
        {"unix:///hunter2%00", "%-escape"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        ck_assert_msg(parse(rows[i].text) == PACKHASH_INVALID, "%s was accepted", rows[i].text);
        assert_mentions(error.message, rows[i].fault);
        ck_assert_ptr_null(strstr(error.message, "hunter"));
    }
}
END_TEST

static packhash_status parse_padded(const char *start, int zeros) {
    char text[400];
    (void)snprintf(text, sizeof text, "%s%0*d", start, zeros, 0);
    return parse(text);
}

START_TEST(hosts_and_paths_have_a_maximum_size) {
    const int longest_path = (int)sizeof((struct sockaddr_un){}).sun_path - 1;
    ck_assert_int_eq(parse_padded("redis://", 253), PACKHASH_OK);
    ck_assert_int_eq(parse_padded("redis://", 254), PACKHASH_INVALID);
    ck_assert_int_eq(parse_padded("unix:///", longest_path - 1), PACKHASH_OK);
    ck_assert_int_eq(parse_padded("unix:///", longest_path), PACKHASH_INVALID);
}
END_TEST

START_TEST(any_combination_of_url_parts_is_parsed_or_refused) {
    static const char *const parts[] = {":", "@",   "/", "?db=", "[", "]",
                                        "%", "%41", "h", "1",    ",", "&"};
    static const char *const schemes[] = {"redis://", "unix://", "redis+sentinel://"};
    for (int round = 0; round < 20000; round++) {
        char text[64];
        char *end = stpcpy(text, schemes[round % COUNT_OF(schemes)]);
        for (uint32_t left = random_below(9); left > 0; left--)
            end = stpcpy(end, parts[random_below(COUNT_OF(parts))]);
        if (!check_url_parsing(packhash_str(text)))
            ck_abort_msg("%s", text);
    }
}
END_TEST

SUITE(url) {
    TCase *tests = add_pure_case(suite, "url");
    tcase_add_test(tests, addresses_are_parsed);
    tcase_add_test(tests, credentials_are_unescaped_and_may_be_omitted);
    tcase_add_test(tests, a_cluster_may_have_several_seeds);
    tcase_add_test(tests, sentinels_have_a_port_and_credentials_of_their_own);
    tcase_add_test(tests, a_password_may_hold_a_nul);
    tcase_add_test(tests, a_bad_url_names_its_error_and_never_its_password);
    tcase_add_test(tests, hosts_and_paths_have_a_maximum_size);
    tcase_add_test(tests, any_combination_of_url_parts_is_parsed_or_refused);
}
