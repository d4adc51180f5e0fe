/* The program that `tuner sweep --remote` starts on a device, and talks to through its standard streams.
 *
 *     cc -O2 tuner_runner.c -o tuner_runner -ldl
 *
 * This process never touches OpenCL. It hands each request to a worker, ends that worker at the request's deadline,
 * reports how it died, and sends a beat every second meanwhile. So silence means a lost link, and never a bad kernel.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define _FILE_OFFSET_BITS 64

#include "tuner_runtime.c"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#ifdef __linux__
#include <sched.h>
#include <sys/prctl.h>
#endif

#include "runner/frame.c"
#include "runner/worker.c"
#include "runner/devices.c"
#include "runner/tensors.c"
#include "runner/plans.c"
#include "runner/timing.c"
#include "runner/comparing.c"
#include "runner/models.c"
#include "runner/binaries.c"
#include "runner/serving.c"

#define IDLE_S 1800 /* then the tuner is taken to be gone. If it is not, it connects again. */

typedef enum { MOVED, CLOSED, EXPIRED, ABANDONED } progress;

static volatile sig_atomic_t stopping;
static char scratch[] = "scratch/XXXXXX";
static const char *const scratch_name = scratch + 8;
static pid_t worker_id;
static int channel = -1, worker_log = -1;
static double next_beat;

static void stop(int number) { stopping = number; }

/* ---- The scratch folder, which is the current one. A living runner holds the lock in its own. */

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    remove(path);
    return 0;
}

static void remove_tree(const char *path) { nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS); }

/* Removes what a power cut left. Ends the runner of `lost`, which may not know yet that its link is gone. */
static void tidy(const char *lost) {
    DIR *folder = opendir("..");
    for (struct dirent *other; folder && (other = readdir(folder));) {
        struct flock lock = {.l_type = F_WRLCK};
        struct stat facts;
        char path[sizeof other->d_name + 16];
        int descriptor;
        if (strlen(other->d_name) != 6 || !strcmp(other->d_name, scratch_name)) continue;
        snprintf(path, sizeof path, "../%s/lock", other->d_name);
        if ((descriptor = open(path, O_RDWR)) < 0) continue;
        *strrchr(path, '/') = 0;
        if (!fcntl(descriptor, F_GETLK, &lock) && !fstat(descriptor, &facts)) {
            double age_s = difftime(time(NULL), facts.st_mtime); /* a board's clock may have gone back */
            if (lock.l_type == F_UNLCK && (age_s > 5 || age_s < -5)) remove_tree(path); /* else it may be starting */
            if (lock.l_type != F_UNLCK && lock.l_pid > 0 && !strcmp(other->d_name, lost)) kill(lock.l_pid, SIGTERM);
        }
        close(descriptor);
    }
    if (folder) closedir(folder);
}

static int enter_scratch(const char *home) {
    struct flock lock = {.l_type = F_WRLCK};
    char path[PATH_CHARS];
    int descriptor;
    make_folders(home);
    if (chdir(home) || !getcwd(path, sizeof path) || setenv("TUNER_CACHE", path, 1)) return 0;
    mkdir("scratch", 0700);
    if (!mkdtemp(scratch) || chdir(scratch) || !getcwd(path, sizeof path)) return 0;
    /* PoCL's own cache has no size limit, and it would compile again at the first launch. */
    setenv("POCL_CACHE_DIR", path, 0);
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);
    descriptor = open("lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0) return 0;
    fcntl(descriptor, F_SETLK, &lock);
    return (worker_log = open("log", O_RDWR | O_CREAT | O_APPEND, 0600)) >= 0;
}

/* ---- The worker */

static void start_worker(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || (worker_id = fork()) < 0) {
        perror("the runner cannot start a process");
        worker_id = 0;
        stopping = 1;
        return;
    }
    if (worker_id) {
        setpgid(worker_id, worker_id);
        close(ends[1]);
        fcntl(channel = ends[0], F_SETFL, O_NONBLOCK);
        return;
    }
#ifdef __linux__
    {
        char most[] = "1000"; /* if memory runs out, let it be this process that goes, and not the link */
        int score = open("/proc/self/oom_score_adj", O_WRONLY);
        if (score >= 0) transfer(score, most, 4, 1), close(score);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
#endif
    close(ends[0]);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    dup2(open("/dev/null", O_RDONLY), 0);
    dup2(worker_log, 1); /* drivers print */
    dup2(worker_log, 2);
    serve(ends[1]);
    _exit(0);
}

/* Gives it `grace_s` to end by itself. Returns its wait status, or -1 if it had to be killed. */
static int end_worker(double grace_s) {
    int state = -1, ended = 0;
    if (!worker_id) return state;
    for (double until = now_s() + grace_s; !ended && now_s() < until; poll(NULL, 0, 2))
        ended = waitpid(worker_id, &state, WNOHANG) > 0;
    kill(-worker_id, SIGKILL); /* the compiler's helpers too */
    /* A driver can hold on to a dying process. */
    for (double until = now_s() + 5; !ended && now_s() < until; poll(NULL, 0, 2))
        ended = waitpid(worker_id, NULL, WNOHANG) != 0;
    close(channel);
    worker_id = 0;
    return state;
}

static void report_death(frame *reply) {
    int state = end_worker(5), signalled = state != -1 && WIFSIGNALED(state);
    char cause[64], last_words[301] = "";
    off_t size = lseek(worker_log, 0, SEEK_END);
    if (pread(worker_log, last_words, 300, size > 300 ? size - 300 : 0) < 0) *last_words = 0;
    if (signalled) snprintf(cause, sizeof cause, "%s", strsignal(WTERMSIG(state)));
    else snprintf(cause, sizeof cause, "exit code %d", WEXITSTATUS(state));
    reply->kind = DIED;
    put_u32(reply, signalled && WTERMSIG(state) == SIGKILL);
    put_text(reply, cause);
    put_text(reply, last_words);
}

/* ---- Requests */

/* Sends beats while it waits. The tuner sends nothing while the worker works, so input then is the link's end. */
static progress pump(int descriptor, unsigned char *bytes, size_t size, int writing, double deadline) {
    while (size) {
        struct pollfd watched[] = {{descriptor, writing ? POLLOUT : POLLIN, 0}, {0, POLLIN, 0}};
        double left_s = deadline - now_s();
        frame beat = {BEAT, 0, 0, 0, NULL};
        ssize_t moved;
        if (next_beat > 0 && now_s() > next_beat) {
            if (!send_frame(1, &beat)) return ABANDONED;
            next_beat = now_s() + 1;
        }
        if (left_s < 0) return EXPIRED;
        poll(watched, descriptor ? 2 : 1, left_s < 0.2 ? 1 + (int)(left_s * 1000) : 200);
        if (stopping || watched[1].revents) return ABANDONED;
        if (!watched[0].revents) continue;
        moved = writing ? write(descriptor, bytes, size) : read(descriptor, bytes, size);
        if (moved < 0 && (errno == EINTR || errno == EAGAIN)) continue;
        if (moved <= 0) return CLOSED;
        bytes += moved;
        size -= (size_t)moved;
    }
    return MOVED;
}

/* Returns false if the link has ended. */
static int delegate(frame *request, frame *reply) {
    double started = now_s(), deadline = started + request->ms / 1e3;
    unsigned char head[HEAD_BYTES];
    progress state;
    if (!worker_id) start_worker();
    if (stopping || ftruncate(worker_log, 0)) return 0;
    write_head(request, head);
    state = pump(channel, head, HEAD_BYTES, 1, deadline);
    if (state == MOVED) state = pump(channel, request->payload, request->size, 1, deadline);
    if (state == MOVED) state = pump(channel, head, HEAD_BYTES, 0, deadline);
    if (state == MOVED) state = read_head(reply, head) ? pump(channel, reply->payload, reply->size, 0, deadline) : CLOSED;
    if (state == MOVED && !intact(reply)) state = CLOSED;
    if (state != MOVED) clear(reply);
    if (state == CLOSED) report_death(reply);
    if (state == EXPIRED) end_worker(0), reply->kind = LATE;
    reply->ms = (uint32_t)((now_s() - started) * 1e3);
    return state != ABANDONED && !stopping;
}

static void describe_machine(frame *reply) {
    unsigned long long available_kb = 0;
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    clockid_t since_boot = CLOCK_MONOTONIC;
    struct statvfs disk;
    struct utsname names;
#ifdef __linux__
    FILE *memory = fopen("/proc/meminfo", "r");
    cpu_set_t usable;
    char line[128];
    while (memory && fgets(line, sizeof line, memory)) sscanf(line, "MemAvailable: %llu", &available_kb);
    if (memory) fclose(memory);
    if (!sched_getaffinity(0, sizeof usable, &usable)) cores = CPU_COUNT(&usable);
    since_boot = CLOCK_BOOTTIME;
#endif
    put_text(reply, scratch_name);
    put_text(reply, uname(&names) ? "" : names.nodename);
    put_u32(reply, cores > 1 ? (uint32_t)cores : 1);
    put_u64(reply, available_kb << 10);
    put_u64(reply, statvfs(".", &disk) ? 0 : (uint64_t)disk.f_bavail * disk.f_frsize);
    put_double(reply, seconds_on(since_boot));
}

/* Returns false once there will be no more. */
static int serve_request(frame *request, frame *reply) {
    unsigned char head[HEAD_BYTES];
    int sound;
    next_beat = 0;
    if (pump(0, head, HEAD_BYTES, 0, now_s() + IDLE_S) != MOVED) return 0;
    next_beat = now_s() + 1;
    sound = read_head(request, head);
    if (sound && pump(0, request->payload, request->size, 0, now_s() + IDLE_S) != MOVED) return 0;
    if (!sound || !intact(request)) {
        reply->kind = REFUSED; /* and there is no telling where the next frame starts */
    } else if (request->kind == HELLO) {
        reader r = reader_of(request->payload, request->size);
        tidy(take_text(&r));
        while (r.at < r.end && !r.bad) { /* variables for the workers' driver */
            const char *name = take_text(&r), *value = take_text(&r);
            setenv(name, value, 1);
        }
        describe_machine(reply);
    } else if (request->kind == RESTART) {
        end_worker(0);
    } else if (!delegate(request, reply)) {
        return 0;
    }
    return send_frame(1, reply) && reply->kind != REFUSED;
}

int main(int argc, char **argv) {
    static char greeting[] = RUNNER_GREETING "\n"; /* `--runner` looks for it in the file */
    frame request = {0}, reply = {0};
    struct sigaction action;
    if (argc != 2) {
        fprintf(stderr, "%sGive this file to `tuner sweep --remote ... --runner`.\n", greeting);
        return 2;
    }
    memset(&action, 0, sizeof action);
    action.sa_handler = stop;
    sigaction(SIGHUP, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a file past its limit is then an error, and no kernel's crash */
    if (!enter_scratch(argv[1])) {
        fprintf(stderr, "the runner cannot write in %s: %s\n", argv[1], strerror(errno));
        return 1;
    }
    if (transfer(1, greeting, strlen(greeting), 1))
        while (serve_request(&request, &reply)) clear(&reply);
    end_worker(0);
    clear(&request);
    clear(&reply);
    if (!chdir("..")) remove_tree(scratch_name);
    return 0;
}
