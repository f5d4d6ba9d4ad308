// The program's clocks. They stand still during a runtime call, and then show the time that
// streams.py keeps, which includes the waits for the card. Between calls they run as ever.
#include "channel.h"

#include <ctime>
#include <sys/resource.h>
#include <sys/time.h>

using Ns = int64_t;
// A shorter stretch of host code counts as nothing, or this CPU's noise would enter every time.
static const Ns SECOND = 1000000000, SHORTEST_STRETCH = 100000;
enum { CLOCKS = 16 };

struct Times { Ns wall, cpu; };
static Ns origins[CLOCKS];     // what each clock showed as the program began
static Times began, counted;   // this stretch: its real start, and how much of it a clock has shown
static long sleeps_before;
static Ns start, extra_cpu;    // the program's time at that start, and its CPU time less that
static bool is_start_known, is_timer_known;  // what clocks.py was asked, and told, since that start
static thread_local Word readings;           // after the first, clocks.py knows that this thread has a timer
Word warplens::clock_readings() { return readings; }

static Ns real(clockid_t clock) {
    timespec now = {};
    FROM_LIBC(clock_gettime)(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}
static long sleeps() {
    rusage usage;
    return getrusage(RUSAGE_SELF, &usage), usage.ru_nvcsw;
}

// Unless the program slept, time that it spent off the CPU was another process's.
static Times stretch() {
    Times spent = {real(CLOCK_MONOTONIC) - began.wall, real(CLOCK_PROCESS_CPUTIME_ID) - began.cpu};
    if (spent.cpu < spent.wall && sleeps() == sleeps_before) spent.wall = spent.cpu;
    return {spent.wall > counted.wall ? spent.wall : counted.wall, spent.cpu};
}

void warplens::start_clock() {
    if (!began.wall)
        for (int clock = 0; clock < CLOCKS; clock++) origins[clock] = real(clockid_t(clock));
    sleeps_before = sleeps(), counted = {}, is_start_known = is_timer_known = false;
    began = {real(CLOCK_MONOTONIC), real(CLOCK_PROCESS_CPUTIME_ID)};
}

Word warplens::stop_clock() {
    if (real(CLOCK_MONOTONIC) - began.wall > SHORTEST_STRETCH)
        if (Times spent = stretch(); spent.wall > SHORTEST_STRETCH) counted = spent;
    extra_cpu += counted.cpu - counted.wall;
    return counted.wall;
}

// The CPU time includes the waits for the card, as CUDA spins in them.
static Ns shown(clockid_t clock, bool is_timer = true) {
    if (!warplens::can_call()) return real(clock);
    pthread_mutex_lock(&warplens::busy);
    if (!(is_timer ? is_timer_known && readings : is_start_known))
        start = ask("read_clock", is_timer), is_start_known = true, is_timer_known = is_timer;
    readings += is_timer;
    counted = stretch();
    Ns now = start + (clock == CLOCK_PROCESS_CPUTIME_ID ? extra_cpu + counted.cpu : counted.wall);
    pthread_mutex_unlock(&warplens::busy);
    return origins[clock] + now;
}

// Weak, as a program may bring its own. std::chrono and omp_get_wtime go through the first.
extern "C" {
[[gnu::weak]] int clock_gettime(clockid_t clock, timespec* out) {
    if (unsigned(clock) >= CLOCKS || clock == CLOCK_THREAD_CPUTIME_ID || !origins[clock])
        return FROM_LIBC(clock_gettime)(clock, out);
    Ns now = shown(clock);
    return *out = {time_t(now / SECOND), long(now % SECOND)}, 0;
}
[[gnu::weak]] int timespec_get(timespec* out, int base) {
    return base == TIME_UTC && !clock_gettime(CLOCK_REALTIME, out) ? base : 0;
}
[[gnu::weak]] int gettimeofday(timeval* out, void* zone) {
    if (zone) FROM_LIBC(gettimeofday)(out, zone);
    Ns now = shown(CLOCK_REALTIME);
    return *out = {time_t(now / SECOND), suseconds_t(now % SECOND / 1000)}, 0;
}
[[gnu::weak]] clock_t clock() { return shown(CLOCK_PROCESS_CPUTIME_ID) / (SECOND / CLOCKS_PER_SEC); }
[[gnu::weak]] time_t time(time_t* out) {
    time_t now = shown(CLOCK_REALTIME, false) / SECOND;  // more often a seed than a timer
    return out ? *out = now : now;
}
}

#ifdef __APPLE__  // where a library's calls to another cannot be diverted
#include <chrono>
using namespace std::chrono;
steady_clock::time_point steady_clock::now() noexcept { return time_point(nanoseconds(shown(CLOCK_MONOTONIC_RAW))); }
system_clock::time_point system_clock::now() noexcept { return time_point(microseconds(shown(CLOCK_REALTIME) / 1000)); }
#endif
