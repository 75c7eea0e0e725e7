// The C side of the stand-in CUDA runtime. It knows what no call means: it sends each to the workbench's process,
// where ../calls/ has a Python function of the same name. A build appends one FORWARD line for each call that it needs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { WORDS = 24, FRAMES = 32 };  // as in ../process.py

struct message {
    const char* name;  // of the call, or null if words[0] is the result of an order
    void *dlsym, *malloc;  // through which the workbench finds mmap and the like
    long thread;
    double floats[2];
    long words[WORDS];    // the integers and pointers, as the calling convention passed them
    long frames[FRAMES];  // the callers, as offsets in the executable
};

// Run this function and send its result. With no function, the call has ended and words[0] is its result.
struct order {
    long (*function)(long, long, long, long, long, long);
    long words[6];
};

extern char __executable_start, etext;
static pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;  // an order may itself make calls
static int line;
static pid_t owner;

static void exchange(struct message* message, struct order* order) {
    ssize_t count;
    do count = send(line, message, sizeof *message, MSG_NOSIGNAL);
    while (count < 0 && errno == EINTR);
    do count = recv(line, order, sizeof *order, 0);
    while (count < 0 && errno == EINTR);
    if (count != sizeof *order) _exit(2);  // The workbench has gone.
}

// `interrupted` is the frame, if any, whose address is an instruction's own and not one to return to.
static long forward(struct message* message, int interrupted) {
    if (getpid() != owner) {
        fprintf(stderr, "%s: the stand-in CUDA runtime does not serve a forked process.\n", message->name);
        _exit(2);
    }
    int saved = errno;
    char* frames[FRAMES];
    for (int i = 0, kept = 0, count = backtrace((void**)frames, FRAMES); i < count; ++i)
        if (&__executable_start <= frames[i] && frames[i] < &etext)
            message->frames[kept++] = frames[i] - &__executable_start - (i != interrupted);
    message->dlsym = dlsym, message->malloc = malloc, message->thread = pthread_self();

    struct order order;
    pthread_mutex_lock(&turn);
    for (exchange(message, &order); order.function; exchange(message, &order)) {
        long* w = order.words;
        message->name = NULL, message->words[0] = order.function(w[0], w[1], w[2], w[3], w[4], w[5]);
    }
    pthread_mutex_unlock(&turn);
    errno = saved;
    return order.words[0];
}

// One signature stands for every call's. Floats travel in registers of their own, and words past the last are ignored.
#define FORWARD(call)                                               \
    long forward_##call(double, double, ...) __asm__(#call);        \
    long forward_##call(double first, double second, ...) {         \
        struct message message = {#call, .floats = {first, second}}; \
        va_list words;                                              \
        va_start(words, second);                                    \
        for (int i = 0; i < WORDS; ++i) message.words[i] = va_arg(words, long); \
        va_end(words);                                              \
        fflush(stdout); /* so that the host's text comes before a kernel's */ \
        return forward(&message, -1);                               \
    }

// The workbench names the line, and then either ends the program or lets the instruction try again.
static void on_signal(int number, siginfo_t* info, void* context) {
    struct message message = {"signalled", .words = {number, (long)info->si_addr, (long)context, info->si_code}};
    if (getpid() == owner) {
        forward(&message, 3);  // below forward, this function and the kernel's trampoline
    } else {
        signal(number, SIG_DFL);
        raise(number);
    }
}

__attribute__((constructor(101))) static void start(void) {
    const char* number = getenv("WORKBENCH_STAND_IN");
    if (!number) {
        fputs("This program is linked with the workbench's stand-in CUDA runtime, and only that can start it.\n", stderr);
        _exit(2);
    }
    line = atoi(number), owner = getpid();
    unsetenv("WORKBENCH_STAND_IN");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setvbuf(stdout, NULL, _IOLBF, 0);  // as on a terminal

    static char room[1 << 17];  // for the handler, when the stack has overflowed
    sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    for (int i = 0; i < 5; ++i) sigaction(crashes[i], &action, NULL);
    backtrace((void**)room, 1);  // The first call loads a library, which a handler must not do.
}
