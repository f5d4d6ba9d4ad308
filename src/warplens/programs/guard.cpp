// The program's side of guard.py: pages that the card is using are protected, and each access to
// one is reported. A system call would fail on such a page, so files are read and written here.
#include "channel.h"

#include <cerrno>
#include <cstdio>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum Answer { CRASH, GO_ON, STEP_THEN_CLOSE, STEP_THEN_READ_ONLY };
static Word lowest = ~Word(0), highest;  // of all that was ever protected

void warplens::protect(char* start, size_t size, int protection) {
    if (Word(start) < lowest) lowest = Word(start);
    if (Word(start) + size > highest) highest = Word(start) + size;
    mprotect(start, size, protection);
}

static bool may_be_guarded(const void* start, size_t size) {
    return Word(start) < highest && Word(start) + size > lowest && warplens::can_call();
}

static void protect_page(char* inside, int protection) {
    mprotect(inside - Word(inside) % getpagesize(), getpagesize(), protection);
}

#if defined(__linux__) && defined(__x86_64__)
// A harmless access runs as a single step, so that the rest of its page stays protected.
enum { TRAP_FLAG = 0x100, WRITE_FAULT = 2, MOST_PAGES = 4 };
static thread_local struct { char* inside; int protection; } opened[MOST_PAGES];
static thread_local int open_count;

static void stepped(int number, siginfo_t*, void* context) {
    if (!open_count) signal(number, SIG_DFL), raise(number);
    while (open_count) open_count--, protect_page(opened[open_count].inside, opened[open_count].protection);
    ((ucontext_t*)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}
static bool can_step() { return open_count < MOST_PAGES; }
static bool is_write(void* context) { return ((ucontext_t*)context)->uc_mcontext.gregs[REG_ERR] & WRITE_FAULT; }
static void step(void* context, char* inside, int protection) {
    struct sigaction action = {};
    action.sa_sigaction = stepped;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGTRAP, &action, nullptr);
    opened[open_count++] = {inside, protection};
    ((ucontext_t*)context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}
#else
static bool can_step() { return false; }
static int is_write(void*) { return -1; }  // unknown
static void step(void*, char*, int) {}
#endif

bool warplens::survives_fault(char* address, Word instruction, void* context) {
    if (!may_be_guarded(address, 1)) return false;
    int error = errno;
    Word answer = ask("touched", address, 1, instruction, is_write(context), can_step());
    if (answer != CRASH) protect_page(address, PROT_READ | PROT_WRITE);
    if (answer > GO_ON) step(context, address, answer == STEP_THEN_CLOSE ? PROT_NONE : PROT_READ);
    errno = error;
    return answer != CRASH;
}

// Keeps pages open for a system call, to the end of the statement.
struct Touch {
    const void* start;
    size_t size;
    bool is_opened;
    Touch(const void* start, size_t size, bool is_write) : start(start), size(size) {
        is_opened = size && may_be_guarded(start, size) && ask("touched", start, size, 0, is_write, false) != CRASH;
    }
    ~Touch() {
        int error = errno;
        if (is_opened) ask("end_touch", start, size);
        errno = error;
    }
};

static ssize_t write_parts(int file, const iovec* parts, int n, int opened) {
    if (opened >= n) return FROM_LIBC(writev)(file, parts, n);
    return Touch(parts[opened].iov_base, parts[opened].iov_len, false), write_parts(file, parts, n, opened + 1);
}

// Weak, as a program may bring its own.
extern "C" {
[[gnu::weak]] int munmap(void* start, size_t n) {
    return warplens::before_free(start, n), FROM_LIBC(munmap)(start, n);
}
[[gnu::weak]] ssize_t read(int file, void* to, size_t n) {
    return Touch(to, n, true), FROM_LIBC(read)(file, to, n);
}
[[gnu::weak]] ssize_t pread(int file, void* to, size_t n, off_t at) {
    return Touch(to, n, true), FROM_LIBC(pread)(file, to, n, at);
}
[[gnu::weak]] size_t fread(void* to, size_t each, size_t n, FILE* file) {
    return Touch(to, each * n, true), FROM_LIBC(fread)(to, each, n, file);
}
[[gnu::weak]] ssize_t write(int file, const void* from, size_t n) {
    return Touch(from, n, false), FROM_LIBC(write)(file, from, n);
}
[[gnu::weak]] ssize_t writev(int file, const iovec* parts, int n) {
    return write_parts(file, parts, n, 0);
}
[[gnu::weak]] size_t fwrite(const void* from, size_t each, size_t n, FILE* file) {
    return Touch(from, each * n, false), FROM_LIBC(fwrite)(from, each, n, file);
}
}
