// A program that makes one call. Its argument names a file that holds the request and the arrays.
// process.py lays that file out, and reads the reply from it.
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/ucontext.h>
#else
#include "signal_frame.h"
#endif

enum { MAX_ARGUMENTS = 32 };

static struct {
  int64_t function, pointers, probe_area, n_regions;
  struct { int64_t offset, size, protection; } regions[MAX_ARGUMENTS + 1];
  int64_t values[MAX_ARGUMENTS + 1];  // The result, then the arguments.
  int64_t base, finished, signal, place, in_callee, address, sp, svcr;
  int64_t line;  // Of a failed assertion, as the next two are.
  char file[256], condition[1024];
}* call;

// These come with the compiled source: a caller for each function, and the address of each instruction.
extern void (*const wb_calls[])(int64_t*);
extern const uintptr_t wb_places[];
void* wb_probe_area;

static pid_t first_process;

static int64_t place_of(uintptr_t address) {
  for (int64_t i = 0; wb_places[i]; i++)
    if (wb_places[i] == address) return i;
  return -1;
}

static void report(int signal, siginfo_t* info, void* context) {
  if (getpid() != first_process) _exit(128 + signal);
#ifdef __APPLE__
  mcontext_t saved = ((ucontext_t*)context)->uc_mcontext;
  uintptr_t pc = saved->__ss.__pc, link = saved->__ss.__lr;
  call->sp = saved->__ss.__sp;
  call->svcr = -1;
#else
  mcontext_t* saved = &((ucontext_t*)context)->uc_mcontext;
  uintptr_t pc = saved->pc, link = saved->regs[30];
  call->sp = saved->sp;
  struct record *sve = find_record(context, SVE_RECORD), *za = find_record(context, ZA_RECORD);
  call->svcr = (sve && sve->flags & 1) | (za && za->size > 16) << 1;
#endif
  call->signal = signal;
  call->address = (uintptr_t)info->si_addr;
  call->in_callee = place_of(pc) < 0;
  call->place = place_of(call->in_callee ? link - 4 : pc);
  _exit(1);
}

#define KEEP(text, room) for (unsigned i = 0; i < sizeof room && text[i]; i++) room[i] = text[i]

// What `assert` calls on Linux, and on macOS.
__attribute__((weak)) void __assert_fail(const char* condition, const char* file, int line, const char* function) {
  if (!call->line) {  // A forked child's may have come first.
    call->line = line;
    KEEP(file, call->file);
    KEEP(condition, call->condition);
  }
  _exit(134);
}

__attribute__((weak)) void __assert_rtn(const char* function, const char* file, int line, const char* condition) {
  __assert_fail(condition, file, line, function);
}

static void catch_crashes(void) {
  static char stack[1 << 18];  // A stack of its own survives an overflow, and holds a frame with the largest ZA.
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
  struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  const int signals[] = {SIGILL, SIGSEGV, SIGBUS, SIGTRAP, SIGFPE, SIGABRT, SIGTERM};
  for (unsigned i = 0; i < sizeof signals / sizeof *signals; i++) sigaction(signals[i], &action, 0);
}

#ifndef __APPLE__
#define main wb_main  // The source may have a main of its own.
#endif

int main(int argc, char** argv) {
  // Only the request and the regions that it lists can be touched, so a stray access faults.
  int file = argc == 2 ? open(argv[1], O_RDWR) : -1;
  char* base = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (base == MAP_FAILED) return 2;
  call = (void*)base;
  call->base = (intptr_t)base;
  if (mprotect(base + (1 << 16), lseek(file, 0, SEEK_END) - (1 << 16), PROT_NONE)) return 2;
  for (int i = 0; i < call->n_regions; i++)
    if (mprotect(base + call->regions[i].offset, call->regions[i].size, call->regions[i].protection)) return 2;

  // Pointers arrive as offsets into the file.
  for (int i = 0; i < MAX_ARGUMENTS; i++)
    if (call->pointers >> i & 1) call->values[1 + i] += call->base;
  wb_probe_area = base + call->probe_area;

  first_process = getpid();
  catch_crashes();
  wb_calls[call->function](call->values);
  if (getpid() == first_process) call->finished = 1;
  return 0;
}
