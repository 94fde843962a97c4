/* The text of a namespace's metadata. docs/format.md specifies it. */
#ifndef PACKHASH_CORE_METADATA_CODEC_H
#define PACKHASH_CORE_METADATA_CODEC_H

#include "core/codebook_evaluation.h"
#include "core/layout.h"

#define METADATA_SUFFIX ":layout"
#define METADATA_LAYOUT_FIELD "layout"
#define METADATA_CODEBOOK_PREFIX "codebook:"
#define METADATA_RETIRED_PREFIX "retired:"
#define METADATA_COMPRESSION_FIELD "compression"
#define METADATA_GROWTH_LEASE_FIELD "lease:growth"
#define METADATA_COMPRESSION_LEASE_FIELD "lease:compression"

enum { METADATA_TEXT_SIZE = 160, METADATA_FIELD_SIZE = sizeof METADATA_CODEBOOK_PREFIX + 4 };

void packhash__metadata_format(const struct layout *layout, char out[METADATA_TEXT_SIZE]);

/* PACKHASH_UNSUPPORTED for a newer version, PACKHASH_CORRUPT for anything else that is wrong. */
packhash_status packhash__metadata_parse(struct layout *layout, packhash_bytes text,
                                         packhash_error *error);

void packhash__metadata_format_codebook_field(uint16_t id, char out[METADATA_FIELD_SIZE]);
bool packhash__metadata_parse_codebook_field(packhash_bytes field, uint16_t *id);
bool packhash__metadata_parse_retired_field(packhash_bytes field, uint16_t *id);

/* What the last check of a store's compression found. */
struct compression_record {
    int64_t checked_ms;          /* by the server's clock */
    int64_t recoded_generation;  /* of the codebook that was applied to every entry; 0 for none */
    struct data_profile profile; /* at the last training */
};

void packhash__compression_record_format(const struct compression_record *record,
                                         char out[METADATA_TEXT_SIZE]);
/* A text that is no record gives one that is all zero. */
struct compression_record packhash__compression_record_parse(packhash_bytes text);

#endif
