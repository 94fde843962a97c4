#include "support/twemproxy.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

static void write_config(struct test_twemproxy *proxy, const char *password) {
    struct test_server *front = &proxy->front;
    FILE *file = server_create_config(front, "proxy.yml");
    /* The default hash puts names that differ only in their last digits on one shard. */
    (void)fprintf(file, "pool:\n  listen: 127.0.0.1:%d\n  redis: true\n  hash: murmur\n",
                  front->port);
    if (password)
        (void)fprintf(file, "  redis_auth: %s\n", password);
    (void)fputs("  servers:\n", file);
    /* With names, a key's shard does not depend on the ports. */
    for (int i = 0; i < TWEMPROXY_SHARD_COUNT; i++)
        (void)fprintf(file, "   - 127.0.0.1:%d:1 shard%d\n", proxy->shards[i].port, i);
    (void)fclose(file);
}

static bool accepts_connections(const struct test_server *front) {
    if (waitpid(front->pid, nullptr, WNOHANG) != 0)
        die("nutcracker did not start; see %s/log", front->directory);
    redisContext *context = redisConnect("127.0.0.1", front->port);
    bool is_connected = context && !context->err;
    redisFree(context);
    return is_connected;
}

void twemproxy_launch(struct test_twemproxy *proxy) {
    struct test_server *front = &proxy->front;
    char command[320];
    (void)snprintf(command, sizeof command,
                   "PATH=$PATH:/usr/sbin exec nutcracker -c %s -o %s/log -a 127.0.0.1 -s %d",
                   front->config_path, front->directory, reserve_free_port());
    front->pid = spawn((const char *const[]){"sh", "-c", command, nullptr}, nullptr);
    WAIT_UNTIL(accepts_connections(front));
}

void twemproxy_start(struct test_twemproxy *proxy, const char *password) {
    for (int i = 0; i < TWEMPROXY_SHARD_COUNT; i++) {
        server_start(&proxy->shards[i], nullptr);
        if (password)
            server_run(&proxy->shards[i], "CONFIG SET requirepass %s", password);
    }
    server_prepare(&proxy->front, nullptr);
    write_config(proxy, password);
    twemproxy_launch(proxy);
}

void twemproxy_stop(struct test_twemproxy *proxy) {
    server_stop(&proxy->front);
    for (int i = 0; i < TWEMPROXY_SHARD_COUNT; i++)
        server_stop(&proxy->shards[i]);
}
