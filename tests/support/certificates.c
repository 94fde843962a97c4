#include "support/certificates.h"

#include "support/stub_resolver.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

enum { MAX_PATHS = 16, PATH_SIZE = 96 };

static struct test_server directory_owner; /* never started */
static char paths[MAX_PATHS][PATH_SIZE];

static void make_certificate(const char *name, const char *arguments) {
    char command[512];
    (void)snprintf(command, sizeof command,
                   "cd %s && n=%s && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
                   "-nodes -days 2 -subj /CN=$n -keyout $n.key -out $n.pem %s 2>log && "
                   "cat $n.pem $n.key >$n.both",
                   directory_owner.directory, name, arguments);
    int status = -1;
    waitpid(spawn((const char *const[]){"sh", "-c", command, nullptr}, nullptr), &status, 0);
    if (status != 0)
        die("openssl failed; see %s/log", directory_owner.directory);
}

void certificates_create() {
    server_prepare(&directory_owner, nullptr);
    make_certificate("ca", "");
    make_certificate("stranger", "");
    make_certificate("client", "-CA ca.pem -CAkey ca.key");
    make_certificate("server", "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:" STUB_HOST
                               ",IP:127.0.0.1");
}

void certificates_remove() {
    server_stop(&directory_owner);
    memset(paths, 0, sizeof paths);
}

const char *get_certificate_path(const char *file_name) {
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/%s", directory_owner.directory, file_name);
    for (int i = 0; i < MAX_PATHS; i++)
        if (!*paths[i] || strcmp(paths[i], path) == 0)
            return memcpy(paths[i], path, sizeof path);
    die("more than %d certificate paths", MAX_PATHS);
}

void server_switch_to_tls(struct test_server *server, bool requires_certificate) {
    server_run(server, "CONFIG SET tls-cert-file %s", get_certificate_path("server.pem"));
    server_run(server, "CONFIG SET tls-key-file %s", get_certificate_path("server.key"));
    server_run(server, "CONFIG SET tls-ca-cert-file %s", get_certificate_path("ca.pem"));
    server_run(server, "CONFIG SET tls-auth-clients %s", requires_certificate ? "yes" : "no");
    server_run(server, "CONFIG SET port 0");
    server_run(server, "CONFIG SET tls-port %d", server->port);
    (void)snprintf(server->url, sizeof server->url, "rediss://127.0.0.1:%d", server->port);
}
