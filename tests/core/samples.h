/* Seeded data for the tests of the core and for the fuzzer. Needs no Check. */
#ifndef PACKHASH_TESTS_CORE_SAMPLES_H
#define PACKHASH_TESTS_CORE_SAMPLES_H

#include "core/literals.h"
#include "core/value_codec.h"

#include <packhash/codebook.h>

enum { SAMPLE_CAPACITY = 160 };

/* One sequence with a fixed seed. */
uint32_t random_below(uint32_t limit);

/* Each writes a sample, and returns its size. */
typedef size_t (*sample_maker)(char out[SAMPLE_CAPACITY]);
size_t make_session(char out[SAMPLE_CAPACITY]);  /* 100 bytes of JSON with random ids and times */
size_t make_shipment(char out[SAMPLE_CAPACITY]); /* one of 30 JSON values */
size_t make_either(char out[SAMPLE_CAPACITY]);   /* four shipments to one session */
size_t make_noise(char out[SAMPLE_CAPACITY]);    /* 64 random bytes */
size_t make_digest(char out[SAMPLE_CAPACITY]);   /* 64 hex digits */
/* Bytes on or next to a boundary between two forms of a key or value. */
size_t make_awkward(char out[SAMPLE_CAPACITY]);
/* One to four UUIDs, runs of digits, separators and tag bytes in a row. */
size_t make_composite_key(char out[SAMPLE_CAPACITY]);
size_t make_url(char out[SAMPLE_CAPACITY]); /* about 90 bytes, with a common prefix and suffix */

/* One allocation, which the caller frees. */
packhash_bytes *make_samples(sample_maker make, size_t count);

/* Adds the codebook with that generation, and frees trained. Returns null if trained is null. */
const struct codebook *add_codebook(struct value_codec *codec, uint32_t generation,
                                    packhash_codebook *trained);

/* Trains a codebook, and adds it with that generation. Returns null if training fails. */
const struct codebook *add_trained(struct value_codec *codec, uint32_t generation,
                                   const packhash_bytes *samples, size_t count);
const struct codebook *add_trained_on(struct value_codec *codec, uint32_t generation,
                                      sample_maker make, size_t count);

#endif
