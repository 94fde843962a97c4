#include "admin/server_model.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The versions of a product whose object.c, dict.c or hashtable.c, and hash entries are alike. */
static const struct version_range {
    const char *product;
    unsigned first, last;
    enum key_storage key_storage;
    enum table_kind keyspace_table, hash_table;
    bool has_large_embedded_strings;
} ranges[] = {
    {"redis", 6002, 8000, KEY_IN_OWN_STRING, TABLE_CHAINED, TABLE_CHAINED, false},
    {"redis", 8002, 8004, KEY_IN_OBJECT, TABLE_KEY_ONLY, TABLE_CHAINED, false},
    {"redis", 8006, 8012, KEY_IN_OBJECT, TABLE_KEY_ONLY, TABLE_KEY_ONLY, false},
    {"valkey", 7002, 7002, KEY_IN_OWN_STRING, TABLE_CHAINED, TABLE_CHAINED, false},
    {"valkey", 8000, 8000, KEY_IN_TABLE_NODE, TABLE_CHAINED, TABLE_CHAINED, false},
    {"valkey", 8001, 9000, KEY_IN_OBJECT, TABLE_BUCKETED, TABLE_BUCKETED, false},
    {"valkey", 9001, 9002, KEY_IN_OBJECT, TABLE_BUCKETED, TABLE_BUCKETED, true},
};

/* Reads one number of a version, and advances text past it. */
static bool parse_number(const char **text, unsigned *number) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    unsigned long value = strtoul(*text, &end, 10);
    *number = (unsigned)value;
    *text = end;
    return value < VERSION_BASE;
}

/* Without a minor number it is 0. A patch level, and whatever follows that, is ignored. */
static bool parse_version(const char *text, unsigned *version) {
    unsigned major;
    unsigned minor = 0;
    if (!parse_number(&text, &major))
        return false;
    if (*text == '.') {
        text++;
        if (!parse_number(&text, &minor))
            return false;
    }
    *version = major * VERSION_BASE + minor;
    return *text == '\0' || *text == '.';
}

bool packhash__server_model_find(struct server_model *model, const char *name) {
    size_t product_size = strcspn(name, "-");
    unsigned version;
    if (name[product_size] != '-' || !parse_version(name + product_size + 1, &version))
        return false;
    const struct version_range *nearest = nullptr;
    for (const struct version_range *range = ranges;
         range < ranges + sizeof ranges / sizeof *ranges; range++)
        if (strlen(range->product) == product_size &&
            strncasecmp(range->product, name, product_size) == 0 &&
            (!nearest || range->first <= version))
            nearest = range;
    if (!nearest)
        return false;
    unsigned modelled = MIN(MAX(version, nearest->first), nearest->last);
    /* Redis 7.0 is mostly met as the package of Debian 12 or Ubuntu 24.04. */
    *model =
        (struct server_model){.product = nearest->product,
                              .version = modelled,
                              .is_substitute = modelled != version,
                              .allocator_quantum = modelled == 7000 ? 16 : 8,
                              .key_storage = nearest->key_storage,
                              .keyspace_table = nearest->keyspace_table,
                              .hash_table = nearest->hash_table,
                              .has_large_embedded_strings = nearest->has_large_embedded_strings};
    return true;
}
