/* Redis Cluster's hash slots. */
#ifndef PACKHASH_CORE_HASH_SLOT_H
#define PACKHASH_CORE_HASH_SLOT_H

#include <packhash/status.h>

enum { SLOT_COUNT = 16384 };

/* Continues the checksum of which a slot is the remainder. It starts at 0. */
uint16_t packhash__update_crc16(uint16_t start, packhash_bytes more);

uint16_t packhash__get_hash_slot(packhash_bytes key);

/* Whether a {tag} in the key, and not all of it, decides its slot. */
bool packhash__key_has_tag(packhash_bytes key);

#endif
