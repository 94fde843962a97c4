/* The data structures in which the versions of Redis and Valkey differ, as far as memory goes. */
#ifndef PACKHASH_ADMIN_SERVER_MODEL_H
#define PACKHASH_ADMIN_SERVER_MODEL_H

#include <stddef.h>

/* A version is its major number times this, plus its minor number. */
enum { VERSION_BASE = 1000 };

enum table_kind {
    TABLE_CHAINED,  /* a node for each element, which points to a key and a value */
    TABLE_KEY_ONLY, /* a slot points to its last element, and only the others have nodes */
    TABLE_BUCKETED, /* cache lines of seven pointers, which are chained when they are full */
};

enum key_storage {
    KEY_IN_OWN_STRING,
    KEY_IN_TABLE_NODE,
    KEY_IN_OBJECT, /* with the expiry time, and with the value if that is short */
};

struct server_model {
    const char *product;
    unsigned version;
    bool is_substitute; /* for a version that has no model */
    size_t allocator_quantum;
    enum key_storage key_storage;
    enum table_kind keyspace_table;
    enum table_kind hash_table; /* unless it is chained, a field and a short value are one block */
    bool has_large_embedded_strings; /* up to 128 bytes, over the object's pointer; otherwise 64 */
};

/* name is as packhash_plan_options.server. Returns false if it is malformed. */
bool packhash__server_model_find(struct server_model *model, const char *name);

#endif
