/* A Redis server for one program, on a Unix socket. It saves nothing, and dies with the program.
 * PACKHASH_SERVER names the executable; the default is redis-server. */
#ifndef PACKHASH_EXAMPLES_PRIVATE_SERVER_H
#define PACKHASH_EXAMPLES_PRIVATE_SERVER_H

#include <hiredis/hiredis.h>
#include <sys/types.h>

struct private_server {
    pid_t pid;
    char directory[32], socket_path[48], url[64];
    redisContext *context; /* blocking */
};

/* Exits on any failure. */
void start_private_server(struct private_server *server);
/* Removes the socket and its directory, so that even a killed program leaves no file. Open
 * connections stay usable. */
void remove_server_socket(const struct private_server *server);
void stop_private_server(struct private_server *server);

#endif
