// The program's end of the channel to Python; host_process.py is the other.
// A runtime call goes over as its name and arguments. Until Python sends the result, the program
// serves its requests to read, write and map host memory.
#include "channel.h"

#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

using warplens::busy;
enum Request : Word { RETURN, READ, WRITE, MAP, UNMAP, PRINT, KEEP, SIZE, PROTECT, WATCH };
enum { WORDS = 12, FRAMES = 32, PAGE = 4096, SLOTS = 1 << 16, MOST_WATCHED = 2048 };
static const Word AGAIN = Word(1) << 63;  // as a result: the call waits for a callback

#ifdef __APPLE__
#include <mach-o/getsect.h>
#include <mach-o/ldsyms.h>
#include <sys/ucontext.h>
static char* code_start() { return (char*)&_mh_execute_header; }
static char* code_end() {
    unsigned long size;
    char* start = (char*)getsegmentdata(&_mh_execute_header, "__TEXT", &size);
    return start + size;
}
pthread_mutex_t warplens::busy = PTHREAD_RECURSIVE_MUTEX_INITIALIZER;
#else
#include <link.h>
#include <sys/auxv.h>
// The program's own code, also where this file is in a shared library. Addresses count from its start.
static char* code_start() { return (char*)_r_debug.r_map->l_addr; }
static char* code_end() {
    Word end = 0;
    auto* parts = (ElfW(Phdr)*)getauxval(AT_PHDR);
    for (Word i = 0; i < getauxval(AT_PHNUM); i++)
        if (parts[i].p_type == PT_LOAD) end = parts[i].p_vaddr + parts[i].p_memsz;
    return code_start() + end;
}
pthread_mutex_t warplens::busy = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
#endif
static int channel = -1, shared_file;
static thread_local sigjmp_buf* probing;
static thread_local bool is_in_call;
bool warplens::can_call() { return channel >= 0 && !is_in_call; }

// Registered memory, which the card may still be using when the program frees it.
static struct { Word start, end; } watched[MOST_WATCHED];
static size_t watched_count;
void warplens::before_free(void* start, size_t size) {
    for (size_t i = 0; i < watched_count && can_call(); i++)
        if (Word(start) < watched[i].end && watched[i].start < Word(start) + size)
            ask("host_free", watched[i].start, start, size);
}

// The sizes of recent host allocations, so that a copy can be checked against its buffer.
static struct { void* start; size_t size; } blocks[SLOTS];
static auto& block_of(void* p) { return blocks[(Word(p) * 0x9E3779B97F4A7C15) >> 48]; }
#ifdef __GLIBC__
static void* noted(void* p, size_t size) { return block_of(p) = {p, size}, p; }
extern "C" size_t malloc_usable_size(void*) noexcept;
static void forget(void* p) {
    if (watched_count) warplens::before_free(p, malloc_usable_size(p));
    block_of(p) = {};
}
extern "C" {
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);
void __libc_free(void*);
// Weak, as a program may bring its own.
[[gnu::weak]] void* malloc(size_t n) { return noted(__libc_malloc(n), n); }
[[gnu::weak]] void* calloc(size_t n, size_t each) { return noted(__libc_calloc(n, each), n * each); }
[[gnu::weak]] void* realloc(void* p, size_t n) { return forget(p), noted(__libc_realloc(p, n), n); }
[[gnu::weak]] void free(void* p) { forget(p), __libc_free(p); }
}
#endif

template <class Move> static void transfer(Move move, const void* data, size_t size) {
    for (char* at = (char*)data; size;) {
        ssize_t moved = move(channel, at, size);
        if (moved <= 0 && !(moved && errno == EINTR)) _exit(1);  // Python has gone
        if (moved > 0) at += moved, size -= moved;
    }
}
static void answer(Word word) { transfer(write, &word, sizeof word); }

static bool can_reach(volatile char* start, size_t size, bool to_write) {
    sigjmp_buf back;
    if (sigsetjmp(back, 1)) return probing = nullptr, false;
    probing = &back;
    for (size_t at = 0; at < size; at += PAGE - Word(start + at) % PAGE) {
        char seen = start[at];
        if (to_write) start[at] = seen;
    }
    return probing = nullptr, true;
}

static Word serve() {
    for (;;) {
        struct { Request what; char* address; Word size, offset; } asked;
        transfer(read, &asked, sizeof asked);
        auto [what, address, size, offset] = asked;
        if (what == RETURN) return size;
        if (what == READ || what == WRITE) {
            bool possible = can_reach(address, size, what == WRITE);
            answer(possible);
            if (possible && what == READ) transfer(write, address, size);
            if (possible && what == WRITE) transfer(read, address, size);
        } else if (what == MAP) {
            answer(mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED, shared_file, offset) == address);
        } else if (what == UNMAP) {
            munmap(address, size);
        } else if (what == PROTECT) {
            warplens::protect(address, size, offset);
        } else if (what == WATCH) {
            transfer(read, watched, size * sizeof *watched), watched_count = size;
        } else if (what == SIZE) {
            answer(block_of(address).start == address ? block_of(address).size : ~Word(0));
        } else {
            char* text = (char*)calloc(size + 1, 1);
            transfer(read, text, size);
            if (what == PRINT) fwrite(text, 1, size, stdout), free(text);
            else answer(Word(text));
        }
    }
}

extern "C" Word warplens_call(const char* name, const Word* words) {
    struct { char name[96]; Word thread, host_ns, clock_readings, words[WORDS], frames[FRAMES]; } call = {};
    pthread_mutex_lock(&busy);
    is_in_call = true, call.host_ns = warplens::stop_clock();
    strncpy(call.name, name, sizeof call.name - 1);
    memcpy(call.words, words, sizeof call.words);
    call.thread = Word(pthread_self()), call.clock_readings = warplens::clock_readings();
    void* frames[FRAMES];
    for (int count = backtrace(frames, FRAMES), i = 0; i < count; i++)
        if (frames[i] > code_start() && frames[i] < code_end())  // a return address lies past its call
            call.frames[i] = (char*)frames[i] - code_start() - (Word(frames[i]) != words[2]);
    for (;;) {
        transfer(write, &call, sizeof call);
        Word result = serve();
        is_in_call = false, warplens::start_clock();
        pthread_mutex_unlock(&busy);
        if (result != AGAIN) return result;
        usleep(500);
        pthread_mutex_lock(&busy);
        is_in_call = true, call.host_ns = warplens::stop_clock();
    }
}

static Word faulting_instruction(ucontext_t* context) {
#if defined(__APPLE__) && defined(__x86_64__)
    return context->uc_mcontext->__ss.__rip;
#elif defined(__APPLE__)
    return context->uc_mcontext->__ss.__pc;
#elif defined(__x86_64__)
    return context->uc_mcontext.gregs[REG_RIP];
#else
    return context->uc_mcontext.pc;
#endif
}

static void crashed(int number, siginfo_t* info, void* context) {
    if (probing) siglongjmp(*probing, 1);
    Word words[WORDS] = {Word(number), Word(info->si_addr), faulting_instruction((ucontext_t*)context)};
    bool is_access = number == SIGSEGV || number == SIGBUS;
    if (is_access && warplens::survives_fault((char*)info->si_addr, words[2], context)) return;
    warplens_call("crashed", words);
    signal(number, SIG_DFL);
    raise(number);
}

// A child of the program must not talk over its parent.
static void forget_channel() { close(channel), channel = -1; }

// A program and its shared libraries may each have a copy of this file. All call the first one.
extern "C" void warplens_connect() {
    if (channel >= 0) return;
    const char* given = getenv("WARPLENS_CHANNEL");
    if (!given || sscanf(given, "%d,%d", &channel, &shared_file) != 2) _exit(1);
    unsetenv("WARPLENS_CHANNEL");  // a program that this one starts gets its own
    fcntl(channel, F_SETFD, FD_CLOEXEC);
    warplens::start_clock();
    pthread_atfork(nullptr, nullptr, forget_channel);
    void* frame;
    backtrace(&frame, 1);  // its first call allocates, which a signal handler must not
    static char spare_stack[1 << 17];  // for a stack overflow
    stack_t stack = {spare_stack, 0, sizeof spare_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = crashed;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    for (int number : numbers) sigaction(number, &action, nullptr);
}
__attribute__((constructor(102))) static void connect() { warplens_connect(); }
