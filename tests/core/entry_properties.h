/* What must hold for whole entries and their fragments. The seeded tests and the fuzzer share
 * these. Needs no Check. */
#ifndef PACKHASH_TESTS_CORE_ENTRY_PROPERTIES_H
#define PACKHASH_TESTS_CORE_ENTRY_PROPERTIES_H

#include "core/entry_codec.h"

struct entry_case {
    struct value_codec *codec;
    enum storage_format format;
    packhash_entry entry;
    int64_t expires_at_ms;
    size_t fragment_size;
};

/* What a bucket holds of one entry. Starts all zero. */
struct stored_entry {
    packhash_bytes field;
    packhash_bytes
        parts[1 + MAX_FRAGMENTS]; /* the field's value, then the fragments; null if absent */
};

/* Encodes and splits the entry. Like HSET, it leaves the fragments that it does not overwrite.
 * Returns the number of fragments written. */
unsigned write_entry(struct stored_entry *stored, const struct entry_case *entry_case);
void free_stored_entry(struct stored_entry *stored);

enum read_result { READ_EXPECTED_ENTRY, READ_OTHER_DATA, READ_ERROR };

/* Joins and decodes stored, and compares the result with the case's entry and expiry time. */
enum read_result read_entry(const struct stored_entry *stored, const struct entry_case *entry_case);

/* It comes back. If it is split, every part but the last is full, and none is empty. */
bool entry_round_trips(const struct entry_case *entry_case);

enum damage_kind {
    DAMAGE_CHANGED_BYTE,
    DAMAGE_TRUNCATED_PART,
    DAMAGE_EXTENDED_PART,
    DAMAGE_MISSING_FRAGMENT,
    DAMAGE_SWAPPED_FRAGMENTS,
    DAMAGE_KIND_COUNT
};

/* If the entry is split, that damage after the head's tag gives an error. position selects the part
 * and the byte. */
bool check_damage_is_detected(const struct entry_case *entry_case, enum damage_kind kind,
                              uint32_t position);

/* It is refused, or it gives a key and a value of bounded size that round-trip. A missing codebook
 * is one that packhash__body_needs_codebook reports. */
bool check_keyed_body_decoding(struct value_codec *codec, packhash_bytes body);

/* input is a head and its fragments, separated by '|'. They are refused and append nothing, or
 * give all their bytes but the head's header. */
bool check_head_joining(packhash_bytes input);

#endif
