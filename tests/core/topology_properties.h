/* What must hold of anything that a cluster's node may say. The tests and the fuzzer share these.
 */
#ifndef PACKHASH_TESTS_TOPOLOGY_PROPERTIES_H
#define PACKHASH_TESTS_TOPOLOGY_PROPERTIES_H

#include "net/cluster/topology_parser.h"

/* Returns null unless the text starts with a whole reply. */
redisReply *parse_reply(packhash_bytes text);

bool check_redirect_parsing(packhash_bytes text);
/* The text is the reply on the wire. */
bool check_slot_map_parsing(packhash_bytes text);

#endif
