#include "support/server.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LAUNCH_ATTEMPTS = 5, POLL_US = 1000, MOST_POLLS = 30000 };
/* Below the ports that outgoing connections take. */
enum { LOWEST_PORT = 12000, PORT_CHOICES = BUS_OFFSET };

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(stderr, format, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
    _exit(2);
}

/* Returns a socket that is bound to the address, or -1 if that is taken. */
static int bind_socket(const struct sockaddr *address, socklen_t size) {
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        die("cannot make a socket");
    if (bind(fd, address, size) == 0)
        return fd;
    close(fd);
    return -1;
}

static bool can_bind(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = bind_socket((struct sockaddr *)&address, sizeof address);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

/* An abstract socket's name is a lock that ends with its process, and leaves no file. */
static bool reserve(int port) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "packhash-port-%d", port);
    return bind_socket((struct sockaddr *)&address, sizeof address) >= 0;
}

int reserve_free_port() {
    for (int attempt = 0; attempt < PORT_CHOICES; attempt++) {
        unsigned choice;
        if (getrandom(&choice, sizeof choice, 0) != sizeof choice)
            die("no random numbers");
        int port = LOWEST_PORT + (int)(choice % PORT_CHOICES);
        if (can_bind(port) && can_bind(port + BUS_OFFSET) && reserve(port))
            return port;
    }
    die("no free port");
}

static void use_port(struct test_server *server, int port) {
    server->port = port;
    (void)snprintf(server->url, sizeof server->url, "redis://127.0.0.1:%d", server->port);
}

void server_prepare(struct test_server *server, const char *const *arguments) {
    *server = (struct test_server){.directory = "/tmp/packhash-XXXXXX"};
    if (!mkdtemp(server->directory))
        die("cannot make a directory for the server");
    use_port(server, reserve_free_port());
    (void)snprintf(server->socket_path, sizeof server->socket_path, "%s/socket", server->directory);
    (void)snprintf(server->unix_url, sizeof server->unix_url, "unix://%s", server->socket_path);
    for (int i = 0; arguments && arguments[i] && i < SERVER_MAX_ARGUMENTS; i++)
        server->arguments[i] = arguments[i];
}

const char *get_server_program() {
    const char *program = getenv("PACKHASH_SERVER");
    return program && *program ? program : "redis-server";
}

pid_t spawn(const char *const *argv, const char *output) {
    pid_t pid = fork();
    if (pid < 0)
        die("cannot fork");
    if (pid > 0)
        return pid;
    /* A test that fails or is interrupted must not leave its programs behind. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (output && dup2(creat(output, S_IRUSR | S_IWUSR), STDOUT_FILENO) < 0)
        die("cannot write %s", output);
    closefrom(STDERR_FILENO + 1);
    execvp(argv[0], (char *const *)argv);
    die("cannot run %s", argv[0]);
}

FILE *server_create_config(struct test_server *server, const char *file_name) {
    (void)stpcpy(stpcpy(stpcpy(server->config_path, server->directory), "/"), file_name);
    FILE *file = fopen(server->config_path, "we");
    if (!file)
        die("cannot write %s", server->config_path);
    return file;
}

static pid_t spawn_server(const struct test_server *server) {
    char port[16];
    (void)snprintf(port, sizeof port, "%d", server->port);
    const char *const common[] = {
        "--bind", "127.0.0.1",       "--port", port, "--unixsocket", server->socket_path,
        "--dir",  server->directory, "--save", "",   "--logfile",    "log"};
    const char *argv[16 + SERVER_MAX_ARGUMENTS] = {get_server_program(), server->config_path};
    const char **rest = argv + (*server->config_path ? 2 : 1);
    memcpy(rest, common, sizeof common);
    memcpy(rest + sizeof common / sizeof *common, server->arguments, sizeof server->arguments);
    return spawn(argv, nullptr);
}

/* The socket is opened after the port, so it shows that both are open. False if the server exits
 * first. */
static bool try_launch(struct test_server *server) {
    unlink(server->socket_path);
    server->pid = spawn_server(server);
    for (int i = 0; i < MOST_POLLS && waitpid(server->pid, nullptr, WNOHANG) == 0; i++) {
        server->admin = redisConnectUnix(server->socket_path);
        if (server->admin && !server->admin->err)
            return fcntl(server->admin->fd, F_SETFD, FD_CLOEXEC) == 0;
        redisFree(server->admin);
        server->admin = nullptr;
        usleep(POLL_US);
    }
    return false;
}

/* Another process may take the port between our choosing it and the server's binding it. */
static void launch(struct test_server *server, bool may_move) {
    for (int attempt = 1; !try_launch(server); attempt++) {
        if (attempt == LAUNCH_ATTEMPTS)
            die("%s did not start; see %s/log", get_server_program(), server->directory);
        if (may_move)
            use_port(server, reserve_free_port());
        else
            usleep(100 * POLL_US);
    }
}

void server_launch(struct test_server *server) {
    launch(server, false);
}

void server_start(struct test_server *server, const char *const *arguments) {
    server_prepare(server, arguments);
    launch(server, true);
}

void server_kill(struct test_server *server) {
    if (server->pid > 0) {
        kill(server->pid, SIGKILL);
        waitpid(server->pid, nullptr, 0);
    }
    redisFree(server->admin);
    server->admin = nullptr;
    server->pid = 0;
}

void server_pause(const struct test_server *server) {
    kill(server->pid, SIGSTOP);
    waitpid(server->pid, nullptr, WUNTRACED);
}

void server_resume(const struct test_server *server) {
    kill(server->pid, SIGCONT);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

void server_stop(struct test_server *server) {
    server_kill(server);
    nftw(server->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static redisReply *send_command(struct test_server *server, bool strict, const char *format,
                                va_list arguments) {
    redisReply *reply = redisvCommand(server->admin, format, arguments);
    if (!reply || (strict && reply->type == REDIS_REPLY_ERROR))
        die("%s: %s", format, reply ? reply->str : server->admin->errstr);
    return reply;
}

#define ASK(reply, strict)                                                                         \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    (reply) = send_command(server, strict, format, arguments);                                     \
    va_end(arguments)

redisReply *server_command(struct test_server *server, const char *format, ...) {
    redisReply *reply;
    ASK(reply, false);
    return reply;
}

void server_run(struct test_server *server, const char *format, ...) {
    redisReply *reply;
    ASK(reply, true);
    freeReplyObject(reply);
}

long long server_integer(struct test_server *server, const char *format, ...) {
    redisReply *reply;
    ASK(reply, true);
    if (reply->type != REDIS_REPLY_INTEGER)
        die("%s: the reply is not an integer", format);
    long long number = reply->integer;
    freeReplyObject(reply);
    return number;
}

const char *server_text(struct test_server *server, const char *format, ...) {
    static redisReply *reply;
    redisReply *previous = reply;
    ASK(reply, true);
    freeReplyObject(previous);
    return reply->str;
}

long long server_info(struct test_server *server, const char *name) {
    char label[80];
    size_t size = (size_t)snprintf(label, sizeof label, "\n%s:", name);
    const char *line = strstr(server_text(server, "INFO all"), label);
    return line ? strtoll(line + size + strcspn(line + size, "-0123456789"), nullptr, 10) : 0;
}

bool server_reply_contains(struct test_server *server, const char *command, const char *part) {
    return strstr(server_text(server, command), part) != nullptr;
}

bool server_has_field_expiry(struct test_server *server) {
    redisReply *reply = server_command(server, "HPTTL probe FIELDS 1 field");
    bool known = reply->type != REDIS_REPLY_ERROR;
    freeReplyObject(reply);
    return known;
}

void sleep_or_time_out(int *poll_count, const char *condition) {
    if (++*poll_count > MOST_POLLS / 2)
        die("waited in vain for %s", condition);
    usleep(4 * POLL_US);
}
