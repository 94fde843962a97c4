#include "private_server.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_INTERVAL_US = 1000 };

void start_private_server(struct private_server *server) {
    *server = (struct private_server){.directory = "/tmp/packhash-XXXXXX"};
    if (!mkdtemp(server->directory))
        err(1, "cannot create %s", server->directory);
    (void)snprintf(server->socket_path, sizeof server->socket_path, "%s/socket", server->directory);
    (void)snprintf(server->url, sizeof server->url, "unix://%s", server->socket_path);
    const char *program = getenv("PACKHASH_SERVER");
    if (!program || !*program)
        program = "redis-server";

    server->pid = fork();
    if (server->pid < 0)
        err(1, "cannot fork");
    if (server->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the user chooses it */
        execlp(program, program, "--port", "0", "--unixsocket", server->socket_path, "--dir",
               server->directory, "--save", "", "--logfile", "/dev/null", nullptr);
        err(1, "cannot run %s", program);
    }
    while (!(server->context = redisConnectUnix(server->socket_path)) || server->context->err) {
        redisFree(server->context);
        if (waitpid(server->pid, nullptr, WNOHANG) != 0) {
            remove_server_socket(server);
            errx(1, "%s did not start", program);
        }
        usleep(POLL_INTERVAL_US);
    }
}

void remove_server_socket(const struct private_server *server) {
    unlink(server->socket_path);
    rmdir(server->directory);
}

void stop_private_server(struct private_server *server) {
    redisFree(server->context);
    kill(server->pid, SIGKILL);
    waitpid(server->pid, nullptr, 0);
}
