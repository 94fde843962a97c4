/* Seeded random operations on keys and values of every length, compared with a model. */
#include "store/long_entries.h"
#include "support/caching.h"

#include <inttypes.h>
#include <stdckdint.h>

enum { KEY_COUNT = 24, STEP_COUNT = 1200, STEPS_PER_SCAN = 300 };
enum variant { WITH_CODEBOOK = 1, WITH_COMPRESS = 2, IN_CACHE = 4, VARIANT_COUNT = 8 };

static unsigned seed;
static packhash_store *store;
static bool is_cache;
static packhash_bytes keys[KEY_COUNT];
static struct modelled_entry {
    packhash_bytes value;
    bool is_present, has_ttl;
} model[KEY_COUNT];

static size_t draw(size_t limit) {
    return (size_t)rand_r(&seed) % limit;
}

static packhash_bytes format_integer(int64_t number) {
    char *text = test_alloc(24);
    (void)snprintf(text, 24, "%" PRId64, number);
    return packhash_str(text);
}

static void make_keys() {
    static const size_t sizes[] = {1, 36, 37, 45, 52, 57, 63, 64, 65, 240, 700};
    static const char *const texts[] = {
        "user:f47ac10b-58cc-4372-a567-0e02b2c3d479:profile",
        "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08", "\x81likeness",
        "\xFAlike digest"};
    size_t count = 0;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        keys[count++] = make_random_text((unsigned)i, sizes[i]);
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        keys[count++] = packhash_str(texts[i]);
    keys[count++] = make_repeated_bytes('\0', 80);
    keys[count++] = make_repeated_bytes('a', 128);
    for (; count < KEY_COUNT; count++)
        keys[count] = make_url(count);
}

static packhash_bytes draw_value() {
    static const int64_t integers[] = {0, -7, 1234567, INT64_MAX - 1, INT64_MIN + 1};
    switch (draw(8)) {
    case 0:
    case 1:
        return format_integer(integers[draw(sizeof integers / sizeof *integers)]);
    case 2:
        return packhash_str(draw(2) ? "shipped" : "f47ac10b-58cc-4372-a567-0e02b2c3d479");
    case 3:
        return make_repeated_bytes((char)(0xF0 + draw(16)), draw(2) ? 3 : draw(140));
    case 4:
        return make_random_text(seed, draw(900));
    default:
        /* Around the sizes at which an expiry header takes one more fragment. */
        return make_random_text(seed, 64 * draw(3) + 44 + draw(24));
    }
}

static void assert_matches_model(const packhash_result *result, size_t index) {
    assert_status(result->status, PACKHASH_OK);
    ck_assert_msg(result->found == model[index].is_present &&
                      (!result->found || is_same_bytes(result->value, model[index].value)),
                  "key %zu differs from the model", index);
}

static void set_entry(size_t index) {
    packhash_bytes value = draw_value();
    int64_t ttl_ms = draw(2) ? LONG_TTL_MS : 0;
    bool if_absent = draw(4) == 0;
    packhash_result result =
        MUST(packhash_set_with, store, keys[index], value,
             SET_OPTIONS(.ttl_ms = ttl_ms, .flags = if_absent ? PACKHASH_SET_IF_ABSENT : 0));
    ck_assert(result.found == (if_absent && model[index].is_present));
    if (!result.found)
        model[index] = (struct modelled_entry){value, true, ttl_ms > 0 || is_cache};
}

static void set_entries() {
    packhash_entry entries[KEY_COUNT / 2];
    size_t first = draw(KEY_COUNT / 2);
    int64_t ttl_ms = draw(2) ? LONG_TTL_MS : 0;
    for (size_t i = 0; i < KEY_COUNT / 2; i++) {
        entries[i] = (packhash_entry){keys[first + i], draw_value()};
        model[first + i] = (struct modelled_entry){entries[i].value, true, ttl_ms > 0 || is_cache};
    }
    MUST_ALL(packhash_set_many_with, store, entries, KEY_COUNT / 2, SET_OPTIONS(.ttl_ms = ttl_ms));
}

static void increment_entry(size_t index) {
    struct modelled_entry *entry = &model[index];
    int64_t delta = draw(2) ? (int64_t)draw(7) - 3 : -(INT64_C(1) << draw(60));
    int64_t number = entry->is_present ? strtoll(entry->value.data, nullptr, 10) : 0;
    bool is_counter = !entry->is_present || is_same_bytes(format_integer(number), entry->value);
    packhash_result result = AWAIT(packhash_increment, store, keys[index], delta, LONG_TTL_MS);
    if (!is_counter || ckd_add(&number, number, delta)) {
        assert_status(result.status, PACKHASH_NOT_A_COUNTER);
        return;
    }
    assert_status(result.status, PACKHASH_OK);
    ck_assert_int_eq(result.number, number);
    *entry =
        (struct modelled_entry){format_integer(number), true, entry->has_ttl || !entry->is_present};
}

static void change_ttl(size_t index) {
    bool persists = draw(2);
    packhash_result result = persists ? MUST(packhash_persist, store, keys[index])
                                      : MUST(packhash_expire, store, keys[index], LONG_TTL_MS);
    ck_assert(result.found == model[index].is_present);
    model[index].has_ttl = !persists || is_cache;
}

static void run_step() {
    size_t index = draw(KEY_COUNT);
    size_t choice = draw(20);
    if (choice < 7) {
        set_entry(index);
    } else if (choice < 11) {
        increment_entry(index);
    } else if (choice < 17) {
        change_ttl(index);
    } else if (choice < 19) {
        ck_assert(MUST(packhash_del, store, keys[index]).found == model[index].is_present);
        model[index].is_present = false;
    } else {
        set_entries();
    }
    packhash_result result = AWAIT(packhash_get, store, keys[index]);
    assert_matches_model(&result, index);
    if (result.found)
        check_remaining_ttl(MUST(packhash_ttl, store, keys[index]),
                            model[index].has_ttl ? LONG_TTL_MS : PACKHASH_NO_EXPIRY, __LINE__);
}

static void compare_whole_store() {
    struct reply batch = AWAIT_BATCH(packhash_get_many, store, keys, KEY_COUNT);
    struct reply scanned = scan_all(store, 0, KEY_COUNT);
    ck_assert_uint_eq(scanned.count, count_found(batch));
    for (size_t index = 0; index < KEY_COUNT; index++) {
        assert_matches_model(&batch.results[index], index);
        size_t match_count = 0;
        for (size_t i = 0; i < scanned.count; i++) {
            if (is_same_bytes(scanned.results[i].key, keys[index])) {
                assert_matches_model(&scanned.results[i], index);
                match_count++;
            }
        }
        ck_assert_uint_eq(match_count, model[index].is_present);
    }
    ck_assert_int_eq(count_promoted_buckets(), 0);
}

static void add_codebook() {
    struct sample sample = make_mixed_sample(400);
    sample.entries[0].value = sample.entries[2].value = packhash_str("shipped");
    packhash_codebook *codebook =
        packhash_train_codebook_on_entries(sample.entries, sample.count, nullptr);
    MUST(packhash_add_codebook, store, codebook);
    packhash_codebook_free(codebook);
}

START_TEST(every_operation_matches_the_model_and_keeps_the_buckets_packed) {
    seed = (unsigned)_i;
    is_cache = _i & IN_CACHE;
    make_keys();
    store = OPEN(client, .layout = COMPACT, .max_ttl_ms = is_cache ? LONG_TTL_MS : 0,
                 .flags = PACKHASH_OPEN_REFUSE_OVERSIZE |
                          (_i & WITH_COMPRESS ? PACKHASH_OPEN_COMPRESS : 0));
    if (_i & WITH_CODEBOOK)
        add_codebook();
    for (int step = 1; step <= STEP_COUNT; step++) {
        run_step();
        if (step % STEPS_PER_SCAN == 0)
            compare_whole_store();
    }
}
END_TEST

SUITE(long_entry_model) {
    tcase_add_loop_test(add_server_case(suite, "long entry model"),
                        every_operation_matches_the_model_and_keeps_the_buckets_packed, 0,
                        VARIANT_COUNT);
}
