#include "store/client.h"
#include "util/error.h"

packhash_status packhash_set_credentials(packhash_client *client, const char *user,
                                         const char *password) {
    packhash_status status = client ? packhash__client_check_caller(client) : PACKHASH_INVALID;
    if (status != PACKHASH_OK)
        return status;
    return packhash__router_set_credentials(&client->router, user, password, &client->last_refusal);
}
