// Linked with a function for the host that can end its process, which would be Python. Instead, the call ends.
// host.py defines RESULT, PARAMETERS and ARGUMENTS from the function's prototype.
#include <pthread.h>
#include <setjmp.h>
#include <unistd.h>

#define OURS __attribute__((weak, visibility("hidden"), noreturn))  // Only this library's calls come here.

struct stop {
  const char *condition, *file;  // Of an assertion. Without a file, the name of the routine that was called.
  long line;
};

static _Thread_local struct { jmp_buf back; struct stop* stop; } call;
static struct stop in_a_worker;  // A thread that the function started has no call to go back to.
static pid_t python;

__attribute__((noreturn)) static void stop(const char* condition, const char* file, long line) {
  if (getpid() != python) _exit(file ? 134 : line);  // A forked child may end.
  *(call.stop ? call.stop : &in_a_worker) = (struct stop){condition, file, line};
  if (call.stop) _longjmp(call.back, 1);
  pthread_exit(0);
}

OURS void __assert_fail(const char* text, const char* file, int line, const char* function) { stop(text, file, line); }
OURS void __assert_rtn(const char* function, const char* file, int line, const char* text) { stop(text, file, line); }
OURS void abort(void) { stop("abort", 0, 134); }
OURS void exit(int status) { stop("exit", 0, status); }

static void finish(struct stop** stopped) {
  if (in_a_worker.condition) **stopped = in_a_worker, in_a_worker.condition = 0;
  call.stop = 0;
}

RESULT wb_guard(PARAMETERS) {
  python = getpid();
  __attribute__((cleanup(finish))) struct stop* kept = call.stop = stopped;
  if (_setjmp(call.back)) return (RESULT)0;
  return function(ARGUMENTS);
}
