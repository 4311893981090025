/* Runs launches, with a thread for each worker. Its input is a socket that brings the path of a compiled kernel
   and the shared file that describes a launch. Each runs in a fork, so that no crash spoils the next.
   It is compiled as one unit, which is quickest. */
#define _XOPEN_SOURCE 700
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { EXIT_NO_KERNEL = 2, EXIT_NO_MEMORY = 3, MAX_PATH = 4096 };

#include "block.c"
#include "sweep.c"
#include "shared.c"
#include "heap.c"
#include "global.c"
#include "generic.c"
#include "rounding.c"

static Worker *workers;
static u64 next_block, end_block; /* a fatal fault lowers the end: the earliest block's fault always wins */
static pid_t parent;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t chunk_done = PTHREAD_COND_INITIALIZER;

static void *reserve(u64 bytes) {
    void *p = mmap(0, bytes + 64, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (p == MAP_FAILED) _exit(EXIT_NO_MEMORY);
    return p;
}

/* For memory of which little is touched: a huge page would have to be cleared whole. */
static void *reserve_sparse(u64 bytes) {
    void *p = reserve(bytes);
#ifdef MADV_NOHUGEPAGE
    madvise(p, bytes, MADV_NOHUGEPAGE);
#endif
    return p;
}

/* Of the arena: a write maps one page, but a read maps its neighbours too. */
static void populate(void *start, u64 bytes) {
    for (u64 at = 0; at < bytes; at += 1 << 16) ((volatile u8 *)start)[at];
}

/* Processor time, so that a busy machine does not turn a slow run into a hang. */
static u64 cpu_time(void) {
    struct timespec now;
    clock_gettime(job->together ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* The caller may have been killed, which closes the socket, or have killed the process that forked this one. */
static void end_if_orphaned(void) {
    char byte;
    if (getppid() != parent || !recv(0, &byte, 1, MSG_PEEK | MSG_DONTWAIT)) _exit(1);
}

static void check_time(Lane *lane, u32 site) {
    end_if_orphaned();
    if (lane->worker->block >= __atomic_load_n(&end_block, __ATOMIC_RELAXED)) abandon(lane);
    u64 time = cpu_time();
    int moving = time - lane->worker->chunk_time < 2 * lane->worker->longest_chunk;
    if (time > job->nanoseconds) fail(lane, (Report){OUT_OF_TIME, .site = site, .detail = moving});
}

static void record(Lane *lane, Report *report) {
    report->block = lane->worker->block, report->thread = lane->thread.index;
    pthread_mutex_lock(&lock);
    Report *slot = job->reports, *end = slot + job->report_count;
    while (slot < end && !(report->fatal ? slot->fatal : slot->what == report->what && slot->site == report->site))
        slot++;
    if (slot < end ? report->block < slot->block : job->report_count < MAX_REPORTS - !report->fatal) {
        *slot = *report;
        job->report_count += slot == end;
    }
    if (report->fatal) end_block = job->together ? 0 : MIN(end_block, report->block);
    pthread_mutex_unlock(&lock);
}

/* A fault after which the kernel goes on. Each instruction reports each kind once. */
static void note(Lane *lane, Report report) {
    u8 *reported = &lane->worker->reported[report.site], bit = 1 << report.what % 8;
    if (*reported & bit) return;
    *reported |= bit;
    record(lane, &report);
}

static void end_launch_at(Lane *lane, Report report) {
    report.fatal = lane->worker->abandoned = 1;
    record(lane, &report);
}

static NORETURN void fail(Lane *lane, Report report) {
    end_launch_at(lane, report);
    abandon(lane);
}

void kp_stop(Thread *t, u32 why, u32 site) { fail((Lane *)t, (Report){STOPPED, .site = site, .detail = why}); }

void kp_assert(Thread *t, u64 message, u32 site) {
    Report report = {ASSERTION, .site = site};
    for (u32 i = 0; i < sizeof report.text - 1; i++)
        if (!(report.text[i] = *(const char *)kp_load(t, message + i, site << SITE_SHIFT))) break;
    fail((Lane *)t, report);
}

/* Blocks run side by side up to their first atomic, and from there in order: results never vary. */
static void take_turn(Worker *w) {
    if (w->has_turn || job->together) return;
    pthread_mutex_lock(&lock);
    for (Worker *other = workers; other < workers + job->workers; other++)
        while (other->chunk_start < other->chunk_end && other->chunk_start < w->chunk_start)
            pthread_cond_wait(&chunk_done, &lock);
    pthread_mutex_unlock(&lock);
    w->has_turn = 1;
}

static int next_chunk(Worker *w, u64 size) {
    pthread_mutex_lock(&lock);
    w->chunk_start = next_block;
    w->chunk_end = next_block = w->abandoned ? next_block : MAX(next_block, MIN(next_block + size, end_block));
    pthread_cond_broadcast(&chunk_done);
    pthread_mutex_unlock(&lock);
    w->has_turn = 0;
    return w->chunk_start < w->chunk_end;
}

static u64 cell_bytes(void) { return ((job->shared_bytes >> job->shared_grain) + 1) * sizeof(Cell); }

static void equip(Worker *w) {
    u32 count = w->thread_count = kp.thread_count;
    u64 stride = job->stack + 576; /* staggered, or the tops of all stacks would share their cache sets */
    char *stacks = reserve_sparse(count * stride);
    Frame *frames = reserve_sparse(count * MAX_FRAMES * sizeof(Frame));
    w->warp_count = (count + 31) / 32;
    w->lanes = reserve(count * sizeof(Lane));
    w->free_stacks = reserve_sparse(count * sizeof(char *));
    w->shared = reserve(job->shared_bytes);
    w->cells = reserve(cell_bytes());
    w->hit = reserve(job->hit_count * sizeof(u64));
    w->seen = reserve(job->seen_count * sizeof(Seen));
    w->reported = reserve(job->site_count);
    for (u32 i = 0; i < count; i++) {
        Lane *lane = &w->lanes[i];
        lane->thread = (Thread){i, i % 32, .ctaid = w->ctaid, .hit = w->hit, .frames = frames + i * MAX_FRAMES};
        lane->worker = w, lane->warp = &w->warps[i / 32];
        lane->warp->lanes[i % 32] = &lane->thread;
        w->free_stacks[w->free_count++] = stacks + i * stride;
    }
    w->lanes->thread.parked = reserve(count * job->parked_bytes);
}

/* Stamps have 30 bits of time. */
static void restart_clock(Worker *w) {
    __builtin_memset(w->cells, 0, cell_bytes());
    for (Lane *lane = w->lanes; lane < w->lanes + w->thread_count; lane++)
        lane->warp_horizon = lane->synced = 0, __builtin_memset(lane->seen, 0, sizeof lane->seen);
    w->now = 0;
}

static void *work(void *argument) {
    Worker *w = this_worker = argument;
    equip(w);
    u64 time = cpu_time();
    for (u64 size = 1; next_chunk(w, size);) {
        w->chunk_time = time;
        for (w->block = w->chunk_start; w->block < w->chunk_end && !w->abandoned; w->block++) {
            if (w->now >> 29) restart_clock(w);
            job->parked_bytes ? sweep_block(w) : run_block(w);
        }
        time = cpu_time();
        if (w->abandoned) continue;
        __atomic_add_fetch(&job->finished, w->chunk_end - w->chunk_start, __ATOMIC_RELAXED);
        w->longest_chunk = MAX(w->longest_chunk, time - w->chunk_time);
        end_if_orphaned();
        if (time > job->nanoseconds && !job->together && next_block < end_block)
            end_launch_at(w->lanes, (Report){OUT_OF_TIME, .site = NO_SITE, .detail = 1});
        if (!job->together) size = time - w->chunk_time < 500000 ? size * 2 : (size + 1) / 2;
    }
    pthread_mutex_lock(&lock);
    for (u64 i = 0; i < job->hit_count; i++) ((u64 *)(arena + job->hits))[i] += w->hit[i];
    for (u64 i = 0; i < job->seen_count; i++) add_seen((Seen *)(arena + job->seen) + i, w->seen[i]);
    job->spent = MAX(job->spent, time);
    pthread_mutex_unlock(&lock);
    return 0;
}

static int run_launch(int file) {
    arena = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (arena == MAP_FAILED) return EXIT_NO_MEMORY;
    job = (Job *)arena;
    alarm(job->patience);
    for (int i = 0; i < 3; i++) kp.ntid[i] = job->block[i], kp.nctaid[i] = job->grid[i];
    for (u32 z = 0; z < kp.ntid[2]; z++)
        for (u32 y = 0; y < kp.ntid[1]; y++)
            for (u32 x = 0; x < kp.ntid[0]; x++) __builtin_memcpy(kp.tid[kp.thread_count++], (u16[]){x, y, z}, 6);
    kp.dynamic_shared = job->dynamic_shared;
    kp.watching = job->watching, kp.poke = job->poke, kp.poison = job->poison;
    end_block = job->sample ? job->sample : job->grid[0] * job->grid[1] * job->grid[2];
    __builtin_memcpy(arrays + 1, arena + job->arrays, job->array_count * sizeof(Array));
    map_memory();

    workers = reserve(job->workers * sizeof(Worker));
    pthread_t *threads = reserve(job->workers * sizeof(pthread_t));
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    for (u64 i = 1; i < job->workers; i++)
        if (pthread_create(&threads[i], &small, work, &workers[i])) return EXIT_NO_MEMORY;
    work(workers);
    for (u64 i = 1; i < job->workers; i++) pthread_join(threads[i], 0);
    read_stores();
    job->dynamic_high = arrays[1].reached;
    return 0;
}

/* Gives the file's descriptor, or -1 when the caller has gone. */
static int receive(char *path) {
    char room[CMSG_SPACE(sizeof(int))] __attribute__((aligned(16)));
    struct iovec part = {path, MAX_PATH};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = room, .msg_controllen = sizeof room};
    if (recvmsg(0, &message, MSG_WAITALL) != MAX_PATH || !CMSG_FIRSTHDR(&message)) return -1;
    return *(int *)CMSG_DATA(CMSG_FIRSTHDR(&message));
}

int main(void) {
    static char path[MAX_PATH];
    parent = getpid();
    for (int file; (file = receive(path)) >= 0; close(file)) {
        void *library = dlopen(path, RTLD_NOW); /* it stays loaded for the next launch */
        int status = EXIT_NO_KERNEL << 8;
        if (library) {
            kernel = (void (*)(Thread *))dlsym(library, "kp_kernel");
            pid_t child = fork();
            if (!child) _exit(run_launch(file));
            if (child < 0 || waitpid(child, &status, 0) < 0) status = EXIT_NO_MEMORY << 8;
        }
        if (write(0, &status, sizeof status) != sizeof status) break;
    }
    return 0;
}
