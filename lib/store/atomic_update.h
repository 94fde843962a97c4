/* The operations that read one entry and write it in one script: compare-and-swap, get-and-expire,
 * and acquiring a load's lease. Each is a single call whose scratch is a struct update. */
#ifndef PACKHASH_STORE_ATOMIC_UPDATE_H
#define PACKHASH_STORE_ATOMIC_UPDATE_H

#include "core/load_record.h"
#include "store/bucket_format.h"

struct update {
    /* OPERATION_COMPARE_AND_SWAP requires the lease of that token, or with 0 the expected value.
     * OPERATION_ACQUIRE_LEASE writes it, and replaces it with the token that it finds. */
    uint64_t token;
    /* The record that replaces the entry, with the request's value as its payload; RECORD_NONE for
     * that value itself. After OPERATION_ACQUIRE_LEASE, what the script returned. */
    enum record_kind record_kind;
    bool deletes;               /* nothing replaces the entry */
    int64_t expected_expiry_ms; /* not 0 if the entry must have that expiry time, passed or not */

    uint64_t awaited_token; /* of the lease whose outcome the caller wants; 0 for none */
    bool owns_awaited_token;

    /* What an earlier reply has shown; data is null until then. */
    packhash_bytes equal_body;       /* another encoding of the expected value */
    packhash_bytes unreadable_value; /* its codebook is lost, so a lease may replace it */
    packhash_bytes undecoded_value;  /* its TTL is set, and its codebook is being fetched */

    size_t expected_size; /* the expected value follows the struct */
};

static inline struct update *request_get_update(const struct request *request) {
    return request_get_scratch(request);
}

/* parameters has the operation, the TTL and the callback. */
packhash_request packhash__submit_update(packhash_store *store,
                                         struct request_parameters parameters, struct update update,
                                         packhash_entry entry, packhash_bytes expected);

/* ---- From bucket_format_compact.c ---- */

int64_t packhash__get_effective_ttl_ms(const struct bucket_op *op, const struct op_key *key);
bool packhash__check_ttl(struct bucket_op *op, struct op_key *key);
uint32_t packhash__start_sweeps(const struct bucket_op *op);
void packhash__begin_compact_script(const struct bucket_op *op, struct resp_writer *resp,
                                    const struct script *script);
bool packhash__encode_and_split(struct bucket_op *op, struct op_key *key,
                                struct encoded_entry *entry, packhash_bytes value,
                                int64_t expires_at_ms, size_t added_size);

/* ---- For the formats' tables ---- */

void packhash__prepare_compact_update(struct bucket_op *op);
void packhash__prepare_classic_update(struct bucket_op *op);
packhash_status packhash__serialize_compact_swap(struct bucket_op *op, struct resp_writer *resp);
bool packhash__serialize_swap_member(struct bucket_op *op, struct resp_writer *resp);
packhash_status packhash__serialize_classic_swap(struct bucket_op *op, struct resp_writer *resp);
enum parse_status packhash__parse_swap(struct bucket_op *op, const struct command_result *result);
packhash_status packhash__serialize_compact_get_and_expire(struct bucket_op *op,
                                                           struct resp_writer *resp);
packhash_status packhash__serialize_classic_get_and_expire(struct bucket_op *op,
                                                           struct resp_writer *resp);
enum parse_status packhash__parse_get_and_expire(struct bucket_op *op,
                                                 const struct command_result *result);
packhash_status packhash__serialize_acquire_lease(struct bucket_op *op, struct resp_writer *resp);
enum parse_status packhash__parse_acquire_lease(struct bucket_op *op,
                                                const struct command_result *result);

#endif
