#include "net/url.h"

#include "util/bytes.h"
#include "util/error.h"

#include <limits.h>
#include <strings.h>
#include <sys/un.h>

enum { DEFAULT_PORT = 6379, DEFAULT_SENTINEL_PORT = 26379 };

static bool consume_scheme(char **text, const char *scheme) {
    if (strncasecmp(*text, scheme, strlen(scheme)) != 0)
        return false;
    *text += strlen(scheme);
    return true;
}

/* Ends the text at a separator, and returns what followed it; or null if there is none. */
static char *split_at(char *separator) {
    if (!separator)
        return nullptr;
    *separator = '\0';
    return separator + 1;
}

static bool unescape(char *text, packhash_bytes *plain) {
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (*in != '%') {
            *out++ = *in;
            continue;
        }
        int high = packhash__hex_value(in[1]);
        int low = high < 0 ? -1 : packhash__hex_value(in[2]);
        if (low < 0)
            return false;
        *out++ = (char)(high << 4 | low);
        in += 2;
    }
    *out = '\0';
    *plain = (packhash_bytes){text, (size_t)(out - text)};
    return true;
}

static bool parse_number(const char *text, int min, int max, int *number) {
    int64_t parsed;
    if (!packhash__parse_integer(packhash_str(text), &parsed) || parsed < min || parsed > max)
        return false;
    *number = (int)parsed;
    return true;
}

static const char *parse_secret(packhash_bytes *secret, char *text) {
    return text && *text && !unescape(text, secret)
               ? "has a bad %-escape in its user or password (a plain % is written %25)"
               : nullptr;
}

static const char *parse_credentials(struct credentials *credentials, char *text) {
    /* What follows the @ would be taken for a host, and so appear in messages. */
    if (strstr(text, "sentinel_password=") || strstr(text, "sentinel_user="))
        return "has an @ in its query, where it is written %40";
    char *password = split_at(strchr(text, ':'));
    if (!password) {
        credentials->lacks_colon = *text != '\0';
        return parse_secret(&credentials->password, text);
    }
    const char *error = parse_secret(&credentials->user, text);
    return error ? error : parse_secret(&credentials->password, password);
}

static const char *parse_database(struct url *url, const char *text) {
    return parse_number(text, 0, INT_MAX, &url->credentials.database)
               ? nullptr
               : "has a database that is not a number";
}

static const char *parse_query(struct url *url, char *query, bool sentinel) {
    const char *error = nullptr;
    while (query && !error) {
        char *next = split_at(strchr(query, '&'));
        char *value = split_at(strchr(query, '='));
        if (value && strcmp(query, "db") == 0)
            error = parse_database(url, value);
        else if (value && sentinel && strcmp(query, "sentinel_user") == 0)
            error = parse_secret(&url->sentinel_credentials.user, value);
        else if (value && sentinel && strcmp(query, "sentinel_password") == 0)
            error = parse_secret(&url->sentinel_credentials.password, value);
        else
            error = sentinel ? "has a query other than db=, sentinel_user= and sentinel_password="
                             : "has a query other than ?db=";
        query = next;
    }
    return error;
}

static const char *parse_socket(struct url *url, char *text) {
    packhash_bytes path;
    if (*text != '/')
        return "needs an absolute socket path, as in unix:///run/redis.sock";
    if (!unescape(text, &path) || strlen(text) != path.size)
        return "has a bad %-escape in its socket path";
    if (path.size >= sizeof((struct sockaddr_un){}).sun_path)
        return "has a socket path that is too long for this system";
    bytes_put(url->addresses[url->count++].host, path);
    return nullptr;
}

static const char *parse_host(struct address *address, char *text, int port) {
    bool bracketed = *text == '[';
    char *rest = text;
    if (bracketed) {
        rest = split_at(strchr(++text, ']'));
        if (!rest || (*rest && *rest != ':'))
            return "has a bad IPv6 address";
    }
    const char *port_text = split_at(strchr(rest, ':'));
    if (strpbrk(text, bracketed ? "-_" : "%") ||
        !packhash__address_set(address, packhash_str(text), port))
        return "has no valid host";
    if (port_text && !parse_number(port_text, 1, MAX_PORT, &address->port))
        return "has a port that is not a number from 1 to 65535";
    return nullptr;
}

static const char *parse_service(struct url *url, char *text) {
    packhash_bytes name;
    if (!text || !*text)
        return "names no service, as in redis+sentinel://host/mymaster";
    if (!unescape(text, &name) || strlen(text) != name.size)
        return "has a bad %-escape in its service name";
    url->service = text;
    return nullptr;
}

static const char *parse_hosts(struct url *url, char *text, bool sentinel) {
    char *path = split_at(strchr(text, '/'));
    const char *error = nullptr;
    while (text && !error) {
        char *next = split_at(strchr(text, ','));
        error = url->count == MAX_URL_HOSTS
                    ? "has more than 16 hosts"
                    : parse_host(&url->addresses[url->count++], text,
                                 sentinel ? DEFAULT_SENTINEL_PORT : DEFAULT_PORT);
        text = next;
    }
    const char *database = sentinel && path ? split_at(strchr(path, '/')) : path;
    if (!error && sentinel)
        error = parse_service(url, path);
    return !error && database && *database ? parse_database(url, database) : error;
}

static const char *parse_url(struct url *url, char *text) {
    bool local = consume_scheme(&text, "unix");
    bool known = local || consume_scheme(&text, "redis") || consume_scheme(&text, "valkey");
    url->tls = known && !local && consume_scheme(&text, "s");
    bool sentinel = !local && consume_scheme(&text, "+sentinel");
    if (!known || !consume_scheme(&text, "://"))
        return "must start with redis://, rediss://, valkey://, valkeys://, redis+sentinel:// or "
               "unix://";

    /* The last @ ends the credentials, so that a password pasted with a /, ? or @ in it works. */
    char *address = local && *text == '/' ? nullptr : split_at(strrchr(text, '@'));
    const char *error = address ? parse_credentials(&url->credentials, text) : nullptr;
    if (!address)
        address = text;
    if (!error)
        error = parse_query(url, split_at(strchr(address, '?')), sentinel);
    if (!error)
        error = local ? parse_socket(url, address) : parse_hosts(url, address, sentinel);
    return error;
}

packhash_status packhash__url_parse(struct url *url, char *text, packhash_error *error) {
    *url = (struct url){.count = 0};
    const char *problem = parse_url(url, text);
    return problem ? packhash__set_error(error, PACKHASH_INVALID, "the URL %s", problem)
                   : PACKHASH_OK;
}

static bool is_host(packhash_bytes host) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%";
    if (host.size == 0 || host.size > MAX_HOST_SIZE)
        return false;
    for (size_t i = 0; i < host.size; i++)
        if (!memchr(allowed, ((const char *)host.data)[i], sizeof allowed - 1))
            return false;
    return true;
}

bool packhash__address_set(struct address *address, packhash_bytes host, int64_t port) {
    if (!is_host(host) || port < 1 || port > MAX_PORT)
        return false;
    *bytes_put(address->host, host) = '\0';
    address->port = (int)port;
    return true;
}

bool packhash__address_equal(const struct address *a, const struct address *b) {
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}
