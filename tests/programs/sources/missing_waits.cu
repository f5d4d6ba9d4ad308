// The two lines of each mistake share a comment: its cause, and a name.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>
__device__ int counter;
__constant__ int factor;
__global__ void fill(int* x, int value) { x[threadIdx.x] = value; }
__global__ void copy(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void count() { counter++; }
__global__ void total(int* sum) { atomicAdd(sum, 1); }
__global__ void scale(int* x) { x[threadIdx.x] = factor; }
__global__ void slow(int* x) { for (int i = 0; i < 300000; i++) *x = *x * *x + i; }
const int N = 32, BYTES = N * sizeof(int);
int *a, *b, *pinned, *managed, pageable[N];
volatile int sink;
cudaStream_t one, two, apart;
cudaEvent_t start, stop;

void host() {
    fill<<<1, N>>>(managed, 1);  // host_too_early: managed
    usleep(2000);
    sink = managed[5];  // host_too_early: managed
    cudaDeviceSynchronize();
    total<<<1, N>>>(managed);  // host_too_early: atomic
    printf("%d\n", *managed);  // host_too_early: atomic
    cudaDeviceSynchronize();
    cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, one);
    cudaMemcpyAsync(pinned + N, a, BYTES, cudaMemcpyDeviceToHost, two);  // host_too_early: other stream
    cudaStreamSynchronize(one);
    for (int i = 0; i < 2 * N; i++) sink = pinned[i];  // host_too_early: other stream
    cudaDeviceSynchronize();
    cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyHostToDevice, one);  // refilled_too_early: refill
    sink = pinned[0];
    pinned[N - 1] = 0;  // refilled_too_early: refill
    cudaDeviceSynchronize();
    FILE* file = tmpfile();
    cudaMemsetAsync(pinned, 0, 8192, one);  // host_too_early: file
    printf("%zu\n", fwrite(pinned, 1, 8192, file));  // host_too_early: file
    cudaDeviceSynchronize();
    cudaMemsetAsync(pinned, 0, BYTES, one);  // host_too_early: after a file
    fwrite(pinned + N, 1, BYTES, file);
    sink = pinned[0];  // host_too_early: after a file
    cudaDeviceSynchronize();
    int* own = (int*)aligned_alloc(getpagesize(), getpagesize());
    cudaHostRegister(own, getpagesize(), 0);
    cudaMemcpyAsync(own, a, BYTES, cudaMemcpyDeviceToHost, one);  // host_too_early: registered
    sink = own[0];  // host_too_early: registered
    cudaHostUnregister(own);
    cudaEventRecord(stop, one);
    fill<<<1, N, 0, one>>>(managed, 1);  // host_too_early: early event
    cudaEventSynchronize(stop);
    managed[0] = 2;  // host_too_early: early event
    cudaDeviceSynchronize();
}

void registered() {
    std::vector<int> small(N);
    cudaHostRegister(small.data(), BYTES, 0);
    cudaMemcpyAsync(a, small.data(), BYTES, cudaMemcpyHostToDevice, one);
    // No fault, as this waits.
    cudaHostUnregister(small.data());
    char* mapped = (char*)mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    cudaHostRegister(mapped, 1 << 16, 0);
    cudaMemcpyAsync(mapped, a, BYTES, cudaMemcpyDeviceToHost, one);  // released_too_early: unmapped
    munmap(mapped, 1 << 16);  // released_too_early: unmapped
    cudaDeviceSynchronize(), cudaHostUnregister(mapped);
    int* large = new int[1 << 16]();
    cudaHostRegister(large + N, 1 << 17, 0);
    cudaMemcpyAsync(large + 8192, a, BYTES, cudaMemcpyDeviceToHost, one);  // released_too_early: deleted
    delete[] large;  // released_too_early: deleted
    cudaDeviceSynchronize(), cudaHostUnregister(large + N);
}

void streams() {
    fill<<<1, N, 0, one>>>(a, 1);  // streams_share_memory: no event
    copy<<<1, N, 0, two>>>(a, b);  // streams_share_memory: no event
    cudaDeviceSynchronize();
    copy<<<1, N, 0, one>>>(a, b);  // streams_share_memory: one element
    cudaMemcpyAsync(a + N - 1, pageable, BYTES, cudaMemcpyHostToDevice, two);  // streams_share_memory: one element
    cudaDeviceSynchronize();
    cudaStreamWaitEvent(two, stop);
    fill<<<1, N, 0, one>>>(a, 1);  // streams_share_memory: recorded late
    cudaEventRecord(stop, one);
    fill<<<1, N, 0, two>>>(a, 2);  // streams_share_memory: recorded late
    cudaDeviceSynchronize();
    cudaMemset(a, 0, BYTES);  // non_blocking_stream: fill
    copy<<<1, N, 0, apart>>>(a, b);  // non_blocking_stream: fill
    cudaDeviceSynchronize();
    fill<<<1, N, 0, cudaStreamPerThread>>>(a, 1);  // streams_share_memory: per thread
    copy<<<1, N, 0, one>>>(a, b);  // streams_share_memory: per thread
    cudaDeviceSynchronize();
    count<<<1, 1, 0, one>>>();  // streams_share_memory: variable
    count<<<1, 1, 0, two>>>();  // streams_share_memory: variable
    cudaDeviceSynchronize();
    scale<<<1, N, 0, one>>>(a);  // streams_share_memory: constant
    cudaMemcpyToSymbolAsync(factor, pageable, 4, 0, cudaMemcpyHostToDevice, two);  // streams_share_memory: constant
    cudaDeviceSynchronize();
    for (int i = 0; i < 2 * BYTES; i++) cudaMemsetAsync((char*)a + i, 0, 1, one);  // streams_share_memory: long ago
    copy<<<1, 1, 0, two>>>(a, b);  // streams_share_memory: long ago
    cudaDeviceSynchronize();
    int* scratch;
    cudaMallocAsync((void**)&scratch, BYTES, one);
    cudaStreamSynchronize(one);
    fill<<<1, N, 0, two>>>(scratch, 1);  // streams_share_memory: freed
    cudaFreeAsync(scratch, one);  // streams_share_memory: freed
    cudaDeviceSynchronize();
    cudaMallocAsync((void**)&scratch, BYTES, one);  // streams_share_memory: not allocated yet
    fill<<<1, N, 0, two>>>(scratch, 1);  // streams_share_memory: not allocated yet
    cudaDeviceSynchronize();
    auto look = [](void*) { sink = pinned[0]; };  // callback_too_early: other stream
    cudaMemsetAsync(pinned, 0, BYTES, one);  // callback_too_early: other stream
    cudaLaunchHostFunc(two, look, nullptr);
    cudaDeviceSynchronize();
}

void timers() {
    float ms, other_ms;
    cudaEventRecord(start);
    slow<<<1, 1>>>(a);
    cudaEventRecord(stop);
    puts(cudaGetErrorName(cudaEventElapsedTime(&ms, start, stop)));  // event_not_reached: elapsed
    cudaDeviceSynchronize();
    cudaEventRecord(start);
    slow<<<1, 1, 0, apart>>>(a);  // events_on_other_stream: apart
    cudaEventRecord(stop);
    cudaDeviceSynchronize();
    cudaEventElapsedTime(&other_ms, start, stop);  // events_on_other_stream: apart
    srand(time(nullptr));
    clock();
    slow<<<1, 1>>>(a);  // timer_too_early: then the CPU's
    clock();  // timer_too_early: then the CPU's
    clock();
    for (int i = 0; i < N; i++) sink = i;
    clock();
    cudaDeviceSynchronize();
    std::chrono::steady_clock::now();
    slow<<<1, 1>>>(a);  // timer_too_early: chrono
    std::chrono::steady_clock::now();  // timer_too_early: chrono
    usleep(1000);
    cudaDeviceSynchronize();
}

int main() {
    cudaMalloc(&a, 2 * BYTES), cudaMalloc(&b, BYTES), cudaMemset(a, 0, 2 * BYTES);
    cudaMallocHost(&pinned, 8192), cudaMallocManaged(&managed, BYTES);
    cudaStreamCreate(&one), cudaStreamCreate(&two);
    cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaEventCreate(&start), cudaEventCreate(&stop);
    host(), registered(), streams(), timers();
}
