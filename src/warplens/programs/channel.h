// What the parts of the program's runtime share.
#pragma once
#undef _FORTIFY_SOURCE  // whose inline twins would clash with our definitions of libc's functions
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <dlfcn.h>
#include <pthread.h>

using Word = uint64_t;
extern "C" Word warplens_call(const char* name, const Word* words);

template <class... T> static Word ask(const char* name, T... arguments) {
    Word words[12] = {Word(arguments)...};
    return warplens_call(name, words);
}

// The function that one of ours stands in front of.
#define FROM_LIBC(name) [] { static void* found = dlsym(RTLD_NEXT, #name); return (decltype(&name))found; }()

namespace warplens {
// channel.cpp
extern pthread_mutex_t busy;  // held during a call; recursive
bool can_call();              // not in a child process, nor inside a call
void before_free(void* start, size_t size);

// clocks.cpp; both with `busy` held
Word stop_clock();  // returns the nanoseconds that the host code took since the last call
void start_clock();
Word clock_readings();  // by this thread, so far

// guard.cpp
void protect(char* start, size_t size, int protection);
bool survives_fault(char* address, Word instruction, void* context);
}
