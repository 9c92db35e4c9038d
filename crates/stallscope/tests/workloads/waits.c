/* One cause of waiting, named by the argument, beside 50 threads that are idle in the usual ways. It runs until it is killed. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "spin.h"

#define WORK SPIN(100000)
#define FOREVER(name) static void *name##_loop(void *unused) { for (;;) name(); return unused; }

static void start(const char *name, int count, void *(*run)(void *)) {
    for (pthread_t thread; count--; pthread_setname_np(thread, name)) pthread_create(&thread, 0, run, 0);
}

/* A child that dies with us. */
static int is_child(const char *name) {
    if (fork()) return 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL), prctl(PR_SET_NAME, name);
    return 1;
}

static int listen_on_loopback(struct sockaddr_in *address) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t size = sizeof *address;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (bind(listener, (void *)address, size) || listen(listener, 8) || getsockname(listener, (void *)address, &size)) exit(1);
    return listener;
}

pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t pool_has_work = PTHREAD_COND_INITIALIZER;
int door, events, commands[2];

FN void await_job(void) { pthread_mutex_lock(&pool_lock), pthread_cond_wait(&pool_has_work, &pool_lock), pthread_mutex_unlock(&pool_lock); NO_TAIL_CALL; }
FN void await_client(void) { accept(door, 0, 0); NO_TAIL_CALL; }
FN void await_event(void) { epoll_wait(events, &(struct epoll_event){}, 1, 500); NO_TAIL_CALL; }
FN void await_command(void) { if (read(commands[0], &(char){0}, 1)) NO_TAIL_CALL; }
FN void look_for_work(void) { usleep(200000); NO_TAIL_CALL; }
FOREVER(await_job) FOREVER(await_client) FOREVER(await_event) FOREVER(await_command) FOREVER(look_for_work)

static void start_idle_threads(void) {
    events = epoll_create1(0);
    if (pipe(commands)) exit(1);
    void *(*ways[])(void *) = {await_job_loop, await_client_loop, await_event_loop, await_command_loop, look_for_work_loop};
    for (int way = 0; way < 5; way++) start("idle", 10, ways[way]);
}

/* Two holders take turns, and keep the lock for three quarters and for one quarter of the time. */
#ifndef QUARTER_US
#define QUARTER_US 20000
#endif
pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
sem_t turns[2];
FN void flush_cache(void) { pthread_mutex_lock(&cache_lock), usleep(3 * QUARTER_US), pthread_mutex_unlock(&cache_lock); }
FN void trim_cache(void) { pthread_mutex_lock(&cache_lock), usleep(QUARTER_US), pthread_mutex_unlock(&cache_lock); }
FN void flusher(void) { sem_wait(&turns[0]), flush_cache(), usleep(2000), sem_post(&turns[1]); }
FN void trimmer(void) { sem_wait(&turns[1]), trim_cache(), usleep(2000), sem_post(&turns[0]); }
FN void get_item(void) { pthread_mutex_lock(&cache_lock), pthread_mutex_unlock(&cache_lock); WORK; }
FOREVER(flusher) FOREVER(trimmer) FOREVER(get_item)

#ifdef __GLIBC__
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
#else
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
#endif
FN void rewrite_table(void) { pthread_rwlock_wrlock(&table_lock); SPIN_FOR(20); pthread_rwlock_unlock(&table_lock), usleep(1000); NO_TAIL_CALL; }
FN void read_table(void) { pthread_rwlock_rdlock(&table_lock), pthread_rwlock_unlock(&table_lock); WORK; }
FOREVER(rewrite_table) FOREVER(read_table)

/* Requests need one connection, whose user sleeps. */
pthread_mutex_t connection_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t connection_is_free = PTHREAD_COND_INITIALIZER;
int is_taken;
FN void take_connection(void) {
    for (pthread_mutex_lock(&connection_lock); is_taken;) pthread_cond_wait(&connection_is_free, &connection_lock);
    is_taken = 1, pthread_mutex_unlock(&connection_lock);
    NO_TAIL_CALL;
}
FN void query(void) {
    take_connection(), usleep(10000);
    pthread_mutex_lock(&connection_lock), is_taken = 0, pthread_cond_signal(&connection_is_free), pthread_mutex_unlock(&connection_lock);
    SPIN_FOR(1);
}
FOREVER(query)

sem_t slots;
FN void use_slot(void) { sem_wait(&slots), usleep(10000), sem_post(&slots); SPIN_FOR(1); }
FOREVER(use_slot)

int channel, file;
char block[1 << 16];
FN void ask_peer(void) { SPIN_FOR(1); if (write(channel, block, 1) != 1 || read(channel, block, 1) != 1) exit(1); }
FN void write_log(void) { WORK; if (write(channel, block, sizeof block) < 0) exit(1); }
FN void append_entry(void) { flock(file, LOCK_EX), flock(file, LOCK_UN); SPIN_FOR(1); }
FN void compact_journal(void) { flock(file, LOCK_EX), usleep(30000), flock(file, LOCK_UN), usleep(1000); NO_TAIL_CALL; }
FN void commit(void) { if (pwrite(file, block, sizeof block, 0) < 0 || fdatasync(file)) exit(1); }
FOREVER(ask_peer) FOREVER(write_log) FOREVER(append_entry) FOREVER(commit)

/* Clients with a timeout, or with a second file by which another thread could wake them. */
FN void poll_peer(void) { poll(&(struct pollfd){channel, POLLIN}, 1, 100000); NO_TAIL_CALL; }
FN void poll_both(void) { poll((struct pollfd[]){{file, POLLIN}, {channel, POLLIN}}, 2, 100); NO_TAIL_CALL; }
FN void select_peer(void) { fd_set set = {}; FD_SET(channel, &set), select(channel + 1, &set, 0, 0, 0); NO_TAIL_CALL; }
/* An event loop, which has the same connection among its files. */
FN void poll_all(void) { poll((struct pollfd[]){{channel, POLLIN}, {door, POLLIN}}, 2, -1); NO_TAIL_CALL; }
FOREVER(poll_peer) FOREVER(poll_both) FOREVER(select_peer) FOREVER(poll_all)

enum { MAPPED_BYTES = 1 << 20 };
volatile char *mapped;
FN void scan_index(void) {
    madvise((void *)mapped, MAPPED_BYTES, MADV_DONTNEED), posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    for (int at = 0; at < MAPPED_BYTES; at += 4096) mapped[at];
}
FOREVER(scan_index)

FN void answer_slowly(int peer) {
    while (read(peer, block, 1) == 1 && !usleep(20000) && write(peer, block, 1) == 1) {}
    exit(0);
}

/* A row lock, made of a condition variable, whose holder waits for its client within the transaction. */
pthread_mutex_t rows = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t row_is_free = PTHREAD_COND_INITIALIZER;
int next_ticket, served_ticket;
FN void claim_row(void) {
    pthread_mutex_lock(&rows);
    for (int ticket = next_ticket++; ticket != served_ticket;) pthread_cond_wait(&row_is_free, &rows);
    pthread_mutex_unlock(&rows);
    NO_TAIL_CALL;
}
FN void transact(void) {
    claim_row();
    SPIN_FOR(1);
    if (write(channel, block, 1) != 1 || read(channel, block, 1) != 1) exit(1);
    pthread_mutex_lock(&rows), served_ticket++, pthread_cond_broadcast(&row_is_free), pthread_mutex_unlock(&rows);
    NO_TAIL_CALL;
}
FOREVER(transact)

/* A healthy pool, which a timer gives a little work. */
sem_t jobs;
FN void tick(void) { usleep(10000), sem_post(&jobs); NO_TAIL_CALL; }
FN void do_job(void) { sem_wait(&jobs); SPIN(500000); }
FOREVER(tick) FOREVER(do_job)

/* A storm of waits that are far shorter than the sampling period. */
sem_t balls[2];
FN void ping(void) { sem_wait(&balls[0]); SPIN(20000); sem_post(&balls[1]); NO_TAIL_CALL; }
FN void pong(void) { sem_wait(&balls[1]); SPIN(60000); sem_post(&balls[0]); NO_TAIL_CALL; }
FOREVER(ping) FOREVER(pong)

/* At each line of input, one thread wakes another and keeps it off their only CPU for a while. */
sem_t call;
FN void await_call(void) { sem_wait(&call); NO_TAIL_CALL; }
FN void call_and_keep_cpu(void) {
    await_line();
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1})) exit(1);
    sem_post(&call), creat("woken", 0600);
    SPIN_FOR(400);
}
FOREVER(await_call) FOREVER(call_and_keep_cpu)

int main(int count, char **arguments) {
    const char *mode = arguments[count - 1];
    struct sockaddr_in address = {};
    door = listen_on_loopback(&(struct sockaddr_in){});
    if (!strcmp(mode, "mutex")) {
        sem_init(&turns[0], 0, 1), start("flusher", 1, flusher_loop), start("trimmer", 1, trimmer_loop), start("worker", 4, get_item_loop);
    } else if (!strcmp(mode, "rwlock")) {
        start("writer", 1, rewrite_table_loop), start("worker", 4, read_table_loop);
    } else if (!strcmp(mode, "condition")) {
        start("worker", 4, query_loop);
    } else if (!strcmp(mode, "semaphore")) {
        sem_init(&slots, 0, 1), start("worker", 4, use_slot_loop);
    } else if (!strcmp(mode, "socket")) {
        int listener = listen_on_loopback(&address);
        if (is_child("server")) answer_slowly(accept(listener, 0, 0));
        if (connect(channel = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address)) return 1;
        start("worker", 1, ask_peer_loop);
    } else if (!strcmp(mode, "row")) {
        int listener = listen_on_loopback(&address), client = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(client, (void *)&address, sizeof address)) return 1;
        if (is_child("client")) answer_slowly(client);
        channel = accept(listener, 0, 0), start("worker", 2, transact_loop);
    } else if (!strcmp(mode, "unanswered")) {
        listen_on_loopback(&address);
        if (connect(channel = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address)) return 1;
        file = eventfd(0, 0), start("worker", 1, ask_peer_loop), usleep(20000);
        start("poller", 1, poll_peer_loop), start("poller", 1, poll_both_loop), start("poller", 1, select_peer_loop);
        start("loop", 1, poll_all_loop);
    } else if (!strcmp(mode, "pool")) {
        start("timer", 1, tick_loop), start("worker", 4, do_job_loop);
    } else if (!strcmp(mode, "unix")) {
        struct sockaddr_un path = {AF_UNIX, "peer.sock"};
        int listener = socket(AF_UNIX, SOCK_STREAM, 0);
        if (unlink(path.sun_path), bind(listener, (void *)&path, sizeof path) || listen(listener, 1)) return 1;
        if (is_child("server")) answer_slowly(accept(listener, 0, 0));
        if (connect(channel = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&path, sizeof path)) return 1;
        start("worker", 1, ask_peer_loop);
    } else if (!strcmp(mode, "pipe")) {
        int ends[2];
        if (pipe(ends)) return 1;
        if (is_child("shipper")) while (read(ends[0], block, sizeof block) > 0) usleep(20000);
        channel = ends[1], start("worker", 1, write_log_loop);
    } else if (!strcmp(mode, "flock")) {
        int is_holder = is_child("compactor");
        for (file = open("journal", O_CREAT | O_RDWR, 0600); is_holder;) compact_journal();
        start("worker", 1, append_entry_loop);
    } else if (!strcmp(mode, "sync")) {
        file = open("data.db", O_CREAT | O_RDWR, 0600), start("worker", 1, commit_loop);
    } else if (!strcmp(mode, "faults")) {
        file = open("index.db", O_CREAT | O_RDWR, 0600);
        for (int at = 0; at < MAPPED_BYTES; at += sizeof block) if (write(file, block, sizeof block) < 0) return 1;
        fsync(file), mapped = mmap(0, MAPPED_BYTES, PROT_READ, MAP_SHARED, file, 0);
        madvise((void *)mapped, MAPPED_BYTES, MADV_RANDOM), start("worker", 1, scan_index_loop);
    } else if (!strcmp(mode, "outrun")) {
        start("sleeper", 1, await_call_loop), start("caller", 1, call_and_keep_cpu_loop);
    } else if (!strcmp(mode, "storm")) {
        sem_init(&balls[0], 0, 1), start("ping", 1, ping_loop), start("pong", 1, pong_loop);
    }
    start_idle_threads();
    printf("ready %d\n", ntohs(address.sin_port)), fflush(stdout);
    pause();
}
