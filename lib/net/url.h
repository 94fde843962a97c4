/* Server addresses and URLs. */
#ifndef PACKHASH_NET_URL_H
#define PACKHASH_NET_URL_H

#include <packhash/status.h>

enum { MAX_HOST_SIZE = 253, MAX_PORT = 65535 };

struct address {
    char host[MAX_HOST_SIZE + 1]; /* without brackets; for a Unix socket, its path */
    int port;                     /* 0 for a Unix socket */
};

/* Returns false, and changes nothing, unless they are a name or an IP address and a TCP port. */
bool packhash__address_set(struct address *address, packhash_bytes host, int64_t port);

bool packhash__address_equal(const struct address *a, const struct address *b);

enum { MAX_URL_HOSTS = 16 };

/* The arguments of AUTH and SELECT. */
struct credentials {
    packhash_bytes user, password; /* data is null when omitted */
    int database;
    bool lacks_colon;    /* the URL has the form secret@host */
    unsigned generation; /* rises each time that user and password are replaced */
};

struct url {
    struct address addresses[MAX_URL_HOSTS];
    size_t count;
    struct credentials credentials;
    bool tls;
    /* If the addresses are those of sentinels, the name that they know the primary by. */
    const char *service;
    struct credentials sentinel_credentials;
};

/* url points into text, which is rewritten in place. No message quotes the text, since a mistyped
 * URL can have its password anywhere. */
packhash_status packhash__url_parse(struct url *url, char *text, packhash_error *error);

#endif
