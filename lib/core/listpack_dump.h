/* Creates a whole bucket with one RESTORE. HSET scans the listpack for each field that it adds,
 * which for a bucket that starts empty is quadratic work to find nothing. */
#ifndef PACKHASH_CORE_LISTPACK_DUMP_H
#define PACKHASH_CORE_LISTPACK_DUMP_H

#include "core/encoded_bytes.h"
#include "util/buffer.h"

/* Reused for bucket after bucket. */
struct listpack_dump {
    struct buffer payload;
    uint32_t entries;
    uint64_t checksum_table[8][256];
};

struct listpack_dump *packhash__listpack_dump_new();
void packhash__listpack_dump_free(struct listpack_dump *dump);

void packhash__listpack_dump_begin(struct listpack_dump *dump);
/* At most 32,767 entries, no field twice, and none that the server would not pack. Returns false,
 * and adds nothing, if the field or the value takes 4 KiB or more. */
bool packhash__listpack_dump_add(struct listpack_dump *dump, const struct encoded_bytes *field,
                                 const struct encoded_bytes *value);
/* What RESTORE takes; data is null if memory ran out. */
packhash_bytes packhash__listpack_dump_finish(struct listpack_dump *dump);

#endif
