/* A libFuzzer target for all that reads untrusted bytes. An input's first byte picks the parser.
 * Run it with -dict=tests/fuzz/parsers.dict. PACKHASH_FUZZ_TARGETS, such as 01a, narrows the choice
 * to those hex indexes in the list below. */
#include "core/entry_properties.h"
#include "core/properties.h"
#include "core/samples.h"
#include "core/topology_properties.h"

#include <stdlib.h>

/* NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MAX_INPUT_SIZE = 4096, TAG_TABLE = 0xF7, CODED_HEADER_SIZE = 3 };

static struct value_codec plain, trained;
static char session[SAMPLE_CAPACITY];
static char buffer[MAX_INPUT_SIZE + CODEBOOK_MAX_SIZE];

static bool fuzz_key(packhash_bytes input) {
    return key_round_trips(input) && check_field_decoding(input);
}

static bool fuzz_value(packhash_bytes input) {
    return value_round_trips(&plain, input, 0) &&
           value_round_trips(&trained, input, (int64_t)input.size) &&
           check_value_decoding(&plain, input) && check_value_decoding(&trained, input);
}

/* Puts the codebook's name in front, which the fuzzer would take long to guess. */
static bool fuzz_coded_value(packhash_bytes input) {
    bytes_write_number(buffer + 1, 2, trained.active->id);
    bytes_put(buffer + CODED_HEADER_SIZE, input);
    for (int tag = TAG_TABLE; tag <= TAG_TABLE + 1; tag++) {
        buffer[0] = (char)tag;
        if (!check_value_decoding(&trained,
                                  (packhash_bytes){buffer, CODED_HEADER_SIZE + input.size}))
            return false;
    }
    buffer[0] = (char)(input.size > 0 ? *(const char *)input.data : 0);
    return check_value_decoding(&trained, (packhash_bytes){buffer, CODED_HEADER_SIZE});
}

static bool fuzz_codebook(packhash_bytes input) {
    return check_codebook_loading(input, input);
}

/* Reads the input as patches to a real codebook, each an offset of two bytes and a new byte. */
static bool fuzz_patched_codebook(packhash_bytes input) {
    packhash_bytes real = trained.active->stored;
    bytes_put(buffer, real);
    for (; input.size >= 3; input = bytes_after(input, 3))
        buffer[bytes_read_number(input.data, 2) % real.size] = ((const char *)input.data)[2];
    return check_codebook_loading((packhash_bytes){buffer, real.size}, packhash_str(session));
}

/* The input is a header, a key and a value. */
static bool fuzz_entry(packhash_bytes input) {
    struct {
        uint8_t format, flags, fragment_size, key_size, damage_kind, damage_position[2];
    } header;
    if (input.size < sizeof header)
        return true;
    memcpy(&header, input.data, sizeof header);
    input = bytes_after(input, sizeof header);
    size_t key_size = header.key_size < input.size ? header.key_size : input.size;
    const struct entry_case entry_case = {
        .codec = header.flags & 1 ? &trained : &plain,
        .format = header.format % FORMAT_COUNT,
        .entry = {{input.data, key_size}, bytes_after(input, key_size)},
        .expires_at_ms = header.flags & 2 ? header.flags : 0,
        .fragment_size = header.fragment_size};
    return entry_round_trips(&entry_case) &&
           check_damage_is_detected(&entry_case, header.damage_kind % DAMAGE_KIND_COUNT,
                                    (uint32_t)bytes_read_number(header.damage_position, 2));
}

/* For the trained codec, each "ID" in the input stands for the codebook's name. */
static bool fuzz_keyed_body(packhash_bytes input) {
    packhash_bytes named = copy_bytes(input);
    char *bytes = (char *)named.data;
    for (size_t i = 0; i + 2 <= named.size; i++)
        if (memcmp(bytes + i, "ID", 2) == 0)
            bytes_write_number(bytes + i, 2, trained.active->id);
    bool holds =
        check_keyed_body_decoding(&plain, input) && check_keyed_body_decoding(&trained, named);
    free_bytes(named);
    return holds;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool (*const targets[])(packhash_bytes) = {fuzz_key,
                                                      fuzz_value,
                                                      fuzz_coded_value,
                                                      fuzz_codebook,
                                                      fuzz_patched_codebook,
                                                      check_metadata_parsing,
                                                      check_url_parsing,
                                                      check_marker_parsing,
                                                      check_redirect_parsing,
                                                      check_slot_map_parsing,
                                                      fuzz_entry,
                                                      fuzz_keyed_body,
                                                      check_head_joining};
    if (!trained.active) {
        const struct codebook *book = add_trained_on(&trained, 1, make_either, 1000);
        if (!book || book->count == 0 || book->dictionary.size == 0)
            abort();
        make_session(session);
    }
    if (size == 0 || size > MAX_INPUT_SIZE)
        return 0;
    const char *chosen = getenv("PACKHASH_FUZZ_TARGETS");
    size_t target =
        chosen && *chosen ? (size_t)packhash__hex_value(chosen[data[0] % strlen(chosen)]) : data[0];
    if (!targets[target % COUNT_OF(targets)]((packhash_bytes){data + 1, size - 1}))
        abort();
    return 0;
}
