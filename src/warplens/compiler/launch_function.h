// The CUDA runtime as a launch function sees it: each call prints a record, and does nothing.
// launch_function.py turns cudaName into wl__Name, since NVRTC declares some of those itself.
#define WL_RECORD(format, ...) printf("\1" format, __VA_ARGS__)
#define WL_CALL static __device__ inline wl__Error
#define WL_IGNORED(name) template <class... A> WL_CALL name(const A&...) { return wl__Success; }

enum wl__Error { wl__Success, wl__ErrorInvalidValue, wl__ErrorMemoryAllocation };
enum wl__MemcpyKind {
    wl__MemcpyHostToHost, wl__MemcpyHostToDevice, wl__MemcpyDeviceToHost, wl__MemcpyDeviceToDevice,
    wl__MemcpyDefault
};
enum wl__FuncAttribute {
    wl__FuncAttributeMaxDynamicSharedMemorySize, wl__FuncAttributePreferredSharedMemoryCarveout
};
enum {
    wl__SharedmemCarveoutMaxShared = 100, wl__FuncCachePreferShared = 1, wl__FuncCachePreferL1,
    wl__StreamNonBlocking = 1, wl__EventDisableTiming = 2
};
enum wl__DeviceAttr {  // each is its own answer
    wl__DevAttrMultiProcessorCount = WL_SMS, wl__DevAttrMaxThreadsPerBlock = 1024,
    wl__DevAttrWarpSize = 32, wl__DevAttrMaxSharedMemoryPerBlock = 48 << 10,
    wl__DevAttrMaxSharedMemoryPerBlockOptin = WL_SHARED_BYTES,
    wl__DevAttrMaxSharedMemoryPerMultiprocessor = WL_SM_SHARED_BYTES,
    wl__DevAttrMaxThreadsPerMultiProcessor = WL_SM_THREADS,
    wl__DevAttrMaxBlocksPerMultiprocessor = WL_SM_BLOCKS, wl__DevAttrMaxGridDimX = 0x7fffffff
};
struct wl__DeviceProp {
    int multiProcessorCount, maxThreadsPerBlock, warpSize;
    size_t sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor;
    int maxThreadsPerMultiProcessor, maxBlocksPerMultiProcessor, maxThreadsDim[3], maxGridSize[3];
};
typedef wl__Error wl__Error_t;
typedef struct wl__Stream* wl__Stream_t;
typedef struct wl__Event* wl__Event_t;
#define wl__StreamPerThread wl__Stream_t()
#define wl__StreamDefault 0

// In order on one stream is one of the ways in which any streams may run.
WL_IGNORED(wl__GetLastError) WL_IGNORED(wl__PeekAtLastError) WL_IGNORED(wl__DeviceSynchronize)
WL_IGNORED(wl__ThreadSynchronize) WL_IGNORED(wl__SetDevice) WL_IGNORED(wl__FuncSetCacheConfig)
WL_IGNORED(wl__StreamCreate) WL_IGNORED(wl__StreamCreateWithFlags) WL_IGNORED(wl__StreamDestroy)
WL_IGNORED(wl__StreamSynchronize) WL_IGNORED(wl__StreamWaitEvent) WL_IGNORED(wl__EventCreate)
WL_IGNORED(wl__EventRecord) WL_IGNORED(wl__EventSynchronize) WL_IGNORED(wl__EventDestroy)
WL_IGNORED(wl__EventCreateWithFlags) WL_IGNORED(wl__DeviceReset)
static __device__ inline const char* wl__GetErrorString(wl__Error) { return "no error"; }
static __device__ inline const char* wl__GetErrorName(wl__Error) { return "cudaSuccess"; }
WL_CALL wl__GetDevice(int* device) { *device = 0; return wl__Success; }
WL_CALL wl__DeviceGetAttribute(int* value, wl__DeviceAttr asked, int) {
    *value = asked;
    return wl__Success;
}
WL_CALL wl__GetDeviceProperties(wl__DeviceProp* card, int) {
    *card = {WL_SMS, 1024, 32, 48 << 10, WL_SHARED_BYTES, WL_SM_SHARED_BYTES,
             WL_SM_THREADS, WL_SM_BLOCKS, {1024, 1024, 64}, {0x7fffffff, 65535, 65535}};
    return wl__Success;
}
template <class F> WL_CALL wl__FuncSetAttribute(F, wl__FuncAttribute which, int value) {
    if (which == wl__FuncAttributeMaxDynamicSharedMemorySize) WL_RECORD("allow 0 %d", value);
    return wl__Success;
}

// For each question about occupancy so far, the blocks per SM and their threads. A new question
// ends the run, which then starts again with one more answer.
__device__ int wl_answers[WL_MOST_QUESTIONS][2];

namespace wl_ {
typedef unsigned long long Word;
__device__ Word allocations, questions, heap_used, heap[WL_HEAP_BYTES / 8];

// One of the function's variables, or `shape`; and not an array on the device.
static __device__ inline bool is_readable(const void* p) {
    return (Word)p < WL_FIRST_ARRAY - WL_SPACING;
}

static __device__ inline void data(const void* start, size_t bytes) {
    for (size_t done = 0; done < bytes; done += 8) {
        Word word = 0;
        for (size_t i = 0; i < 8 && done + i < bytes; ++i)
            word |= (Word)((const unsigned char*)start)[done + i] << 8 * i;
        WL_RECORD("data 0 %llu", word);
    }
}
template <class... A> __device__ void kernel(int number, const char* instance, A... arguments) {
    WL_RECORD("kernel 0 %d %s", number, instance);
    (data(&arguments, sizeof(A)), ...);
}
static __device__ inline void launch(int line, dim3 grid, dim3 block, size_t shared = 0,
                                     wl__Stream_t = 0) {
    WL_RECORD("launch %d %u %u %u %u %u %u %llu", line, grid.x, grid.y, grid.z, block.x, block.y,
              block.z, (Word)shared);
}
template <class T>
WL_CALL allocate(int line, const char* call, T** pointer, size_t bytes, wl__Stream_t = 0) {
    Word address = WL_FIRST_ALLOCATION + allocations++ * WL_SPACING;
    *pointer = (T*)address;
    WL_RECORD("allocate %d %llu %llu %s", line, address, (Word)bytes, call);
    return wl__Success;
}
WL_CALL release(int line, const void* pointer, wl__Stream_t = 0) {
    WL_RECORD("release %d %llu", line, (Word)pointer);
    return wl__Success;
}
WL_CALL fill(int line, void* to, int byte, size_t bytes, wl__Stream_t = 0) {
    WL_RECORD("fill %d %llu %d %llu", line, (Word)to, byte & 255, (Word)bytes);
    return wl__Success;
}
WL_CALL copy(int line, void* to, const void* from, size_t bytes, wl__MemcpyKind kind,
             wl__Stream_t = 0) {
    bool is_either = kind == wl__MemcpyDefault;
    if (is_readable(from) && is_readable(to) && (is_either || kind == wl__MemcpyDeviceToHost)) {
        WL_RECORD("download %d %llu", line, (Word)from);
        for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = ((const char*)from)[i];
    } else if (is_readable(from) && bytes <= WL_MOST_UPLOADED
               && (is_either || kind == wl__MemcpyHostToDevice)) {
        data(from, bytes);
        WL_RECORD("upload %d %llu %llu", line, (Word)to, (Word)bytes);
    } else {
        WL_RECORD("copy %d %llu %llu %llu %d", line, (Word)to, (Word)from, (Word)bytes,
                  (int)(kind >= wl__MemcpyDeviceToDevice));
    }
    return wl__Success;
}
WL_CALL to_symbol(int line, const char* symbol, const void* from, size_t bytes, size_t offset = 0,
                  wl__MemcpyKind = wl__MemcpyDefault, wl__Stream_t = 0) {
    if (is_readable(from)) data(from, bytes);
    WL_RECORD("symbol %d %llu %llu %llu %s", line, (Word)from, (Word)bytes, (Word)offset, symbol);
    return wl__Success;
}
static __device__ inline void stop(int line) { WL_RECORD("stop %d", line); }

// It tries blocks of `least` threads and more, and picks the size that puts most threads on an SM.
template <class... A>
__device__ int* ask(int line, void (*stub)(A...), int least, int most, size_t shared) {
    stub(A{}...);
    WL_RECORD("occupancy %d %d %d %llu", line, least, most, (Word)shared);
    return wl_answers[questions++];
}
template <class... A>
WL_CALL resident(int line, int* blocks, void (*stub)(A...), int threads, size_t shared) {
    *blocks = ask(line, stub, threads, threads, shared)[0];
    return wl__Success;
}
template <class... A> WL_CALL best_block(int line, int* grid, int* threads, void (*stub)(A...),
                                         size_t shared = 0, int most = 0) {
    int* answer = ask(line, stub, 1, most && most < 1024 ? most : 1024, shared);
    *grid = answer[0] * WL_SMS, *threads = answer[1];
    return wl__Success;
}

// Enough for a few sizes and strides. It is never freed.
static __device__ inline void* host_memory(int line, size_t bytes, size_t times = 1) {
    Word start = heap_used;
    if ((heap_used += (bytes * times + 7) / 8) > WL_HEAP_BYTES / 8) WL_RECORD("host %d", line);
    return heap + start;
}
struct New { int line; };
template <class T> struct vector {
    T items[WL_VECTOR_ITEMS];
    size_t count = 0;
    __device__ vector() {}
    __device__ vector(std::initializer_list<T> all) { for (T one : all) push_back(one); }
    __device__ explicit vector(size_t n, T value = T()) { while (count < n) push_back(value); }
    template <class U> __device__ vector(U* from, U* end) { while (from < end) push_back(*from++); }
    __device__ void push_back(T value) {
        // It has no line to name, as NVRTC 12 lacks __builtin_LINE.
        if (count == WL_VECTOR_ITEMS) WL_RECORD("vector 0 %d", WL_VECTOR_ITEMS);
        items[count++] = value;
    }
    __device__ size_t size() const { return count; }
    __device__ T* data() const { return (T*)items; }
    __device__ T* begin() const { return data(); }
    __device__ T* end() const { return data() + count; }
    __device__ T& operator[](size_t i) const { return data()[i]; }
};

// What error checks and sums of sizes take from the standard library.
struct Stream {
    template <class T> __device__ Stream operator<<(const T&) const { return {}; }
    __device__ Stream operator<<(const char* words) const { printf("%s", words); return {}; }
    __device__ Stream operator<<(int number) const { printf("%d", number); return {}; }
};
struct String {  // it keeps no text
    template <class... T> __device__ String(const T&...) {}
    __device__ const char* c_str() const { return ""; }
};
static __device__ inline String operator+(const String&, const String&) { return {}; }
struct Exception {
    __device__ Exception(const String&) {}
    __device__ Exception(const char* words) { printf("%s", words); }
};
struct Throw {
    int line;
    template <class T> __device__ void operator=(const T&) const { stop(line); }
};
template <class T> __host__ __device__ constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> __host__ __device__ constexpr T max(T a, T b) { return a < b ? b : a; }
template <class T> __host__ __device__ constexpr T clamp(T x, T low, T high) {
    return x < low ? low : high < x ? high : x;
}
// The host's <cmath> takes whole numbers too, as doubles.
#define WL_MATH(NAME) \
    static __device__ inline float NAME(float x) { return ::NAME##f(x); } \
    template <class T> __device__ double NAME(T x) { return ::NAME((double)x); }
WL_MATH(ceil) WL_MATH(floor) WL_MATH(round) WL_MATH(sqrt) WL_MATH(cbrt) WL_MATH(log) WL_MATH(log2)
WL_MATH(log10) WL_MATH(exp2)
template <class T, class U> __device__ double pow(T x, U y) {
    double result = 1;  // whole powers are exact on a host, and need not be on a device
    if (y < 0 || y > 64 || y != (int)y) return ::pow((double)x, (double)y);
    for (int i = 0; i < y; ++i) result *= x;
    return result;
}
template <class T> __device__ void swap(T& a, T& b) { T held = a; a = b; b = held; }
}

__device__ inline void* operator new[](size_t bytes, wl_::New at) {
    return wl_::host_memory(at.line, bytes);
}

#define wl__OccupancyMaxActiveBlocksPerMultiprocessor(...) wl_::resident(__LINE__, __VA_ARGS__)
#define wl__OccupancyMaxPotentialBlockSize(...) wl_::best_block(__LINE__, __VA_ARGS__)
#define wl__Malloc(...) wl_::allocate(__LINE__, #__VA_ARGS__, __VA_ARGS__)
#define wl__MallocAsync wl__Malloc
#define wl__Free(...) wl_::release(__LINE__, __VA_ARGS__)
#define wl__FreeAsync wl__Free
#define wl__Memset(...) wl_::fill(__LINE__, __VA_ARGS__)
#define wl__MemsetAsync wl__Memset
#define wl__Memcpy(...) wl_::copy(__LINE__, __VA_ARGS__)
#define wl__MemcpyAsync wl__Memcpy
#define wl__MemcpyToSymbol(symbol, ...) wl_::to_symbol(__LINE__, #symbol, __VA_ARGS__)
#define wl__MemcpyToSymbolAsync wl__MemcpyToSymbol
#define wl_exit(...) wl_::stop(__LINE__)
#define wl_malloc(...) wl_::host_memory(__LINE__, __VA_ARGS__)
#define wl_fprintf(file, ...) printf(__VA_ARGS__)
#define wl_fflush(file) 0
#define wl_puts(words) printf("%s\n", words)
