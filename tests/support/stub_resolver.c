#include "support/stub_resolver.h"

#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct stub_resolver stub_resolver;

const char *format_stub_url(const char *scheme, int port) {
    static char url[64];
    (void)snprintf(url, sizeof url, "%s://" STUB_HOST ":%d", scheme, port);
    return url;
}

static int call_system_getaddrinfo(const char *name, const char *service,
                                   const struct addrinfo *hints, struct addrinfo **list) {
    typeof(&getaddrinfo) real; /* NOLINT(readability-redundant-parentheses) */
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, service, hints, list);
}

/* The system makes each node, so that its freeaddrinfo can free the list. */
static int make_list(const char *addresses, struct addrinfo **list) {
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo **end = list;
    char address[64];
    for (int used; addresses && sscanf(addresses, "%63s%n", address, &used) == 1; addresses += used)
        if (call_system_getaddrinfo(address, nullptr, &hints, end) == 0)
            end = &(*end)->ai_next;
    return end == list ? EAI_NONAME : 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **list) {
    if (!name || strcmp(name, STUB_HOST) != 0)
        return call_system_getaddrinfo(name, service, hints, list);
    stub_resolver.begun++;
    while (stub_resolver.blocked)
        usleep(1000);
    int status = make_list(stub_resolver.addresses, list);
    stub_resolver.finished++;
    return status;
}
