// Programs that wait as they should, and only as much. Each CHECK holds on a card too.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sys/time.h>
#include <thread>
#include <unistd.h>
#include <vector>
#define CHECK(holds) if (!(holds)) printf("line %d: %s\n", __LINE__, #holds)
__global__ void fill(int* x, int value, int stride = 1) { x[threadIdx.x * stride] = value; }
__global__ void copy(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void tally(const char* text, int* sum) { atomicAdd(sum, text[threadIdx.x]); }
__global__ void post(int* x, volatile int* flag) { *x = 7; __threadfence_system(); *flag = 1; }
__global__ void slow(int* x) { for (int i = 0; i < 300000; i++) *x = *x * *x + i; }
const int N = 32, BYTES = N * sizeof(int), MANY = 1 << 16;
int *a, *b, *pinned, *managed, pageable[N];
cudaStream_t one, two, apart;
cudaEvent_t start, stop;

void parts_of_one_array() {
    fill<<<1, N, 0, one>>>(a, 1, 2);
    fill<<<1, N, 0, two>>>(a + 1, 2, 2);
    cudaDeviceSynchronize();
    copy<<<1, N, 0, one>>>(a, b);
    copy<<<1, N, 0, two>>>(a, b + N);
    cudaDeviceSynchronize();
    cudaMemset2DAsync(a, 20, 0, 12, 9, one);
    cudaMemset2DAsync(a + 3, 20, 0, 8, 9, two);
    cudaDeviceSynchronize();
    for (int part = 0; part < 2; part++) {
        cudaMemcpyAsync((char*)a + 5 * part, pinned, 5, cudaMemcpyHostToDevice, part ? one : two);
        tally<<<1, 5, 0, part ? one : two>>>((char*)a + 5 * part, b);
    }
    cudaDeviceSynchronize();
}

void orders() {
    fill<<<1, N, 0, one>>>(a, 3);
    copy<<<1, N>>>(a, b);
    copy<<<1, N, 0, two>>>(b, a);
    cudaEventRecord(stop, two);
    cudaStreamWaitEvent(apart, stop);
    copy<<<1, N, 0, apart>>>(a, managed);
    cudaMemcpyAsync(pageable, a, BYTES, cudaMemcpyDeviceToHost, apart);
    CHECK(managed[N - 1] == 3 && pageable[0] == 3);
    cudaMemcpyAsync(a, pageable, BYTES, cudaMemcpyHostToDevice, one);
    pageable[0] = 0;
    cudaMemcpy(pinned, a, BYTES, cudaMemcpyDeviceToHost);
    CHECK(pinned[0] == 3);
    cudaMemset(managed, 0, BYTES);
    CHECK(managed[0] == 0);
    int* spare;
    cudaMalloc(&spare, 4);
    fill<<<1, N, 0, apart>>>(managed, 4);
    cudaFree(spare);
    CHECK(managed[0] == 4);
    managed[1] = 0;
    post<<<1, 1>>>(managed, managed + 1);
    while (!((volatile int*)managed)[1]) {}
    CHECK(managed[0] == 7);
    std::thread([] {
        fill<<<1, N, 0, cudaStreamPerThread>>>(managed, 5);
        cudaStreamSynchronize(cudaStreamPerThread);
    }).join();
    CHECK(managed[0] == 5);
}

void beside_bytes_in_use() {
    FILE* file = tmpfile();
    cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, one);
    for (int i = N; i < 2 * N; i++) pinned[i] = i;
    CHECK(fwrite(pinned + N, 4, 4096, file) == 4096);
    cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, one);
    CHECK(pread(fileno(file), pinned + 2 * N, BYTES, 0) == BYTES && pinned[2 * N] == N);
    cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, one);
    CHECK(std::ofstream("/dev/null").write((char*)(pinned + N), 16384).good());
    fill<<<1, 1, 0, two>>>(managed, 1);
    CHECK(cudaGetDevice(managed + 1) == cudaSuccess);
    std::vector<int> own(MANY, 6);
    cudaHostRegister(own.data(), 4 * MANY, 0);
    cudaStreamSynchronize(one);
    cudaMemcpyAsync(a, own.data(), 4 * MANY, cudaMemcpyHostToDevice, one);
    cudaMemcpyAsync(b, own.data(), BYTES, cudaMemcpyHostToDevice, two);
    CHECK(own[MANY / 2] == 6);
    cudaDeviceSynchronize();
    slow<<<1, 1>>>(a);
    cudaHostUnregister(own.data());
    cudaDeviceSynchronize();
}

struct View { int size, *data; };
__global__ void fill_view(View view) { view.data[threadIdx.x] = view.size; }
void registered_in_a_struct() {
    std::vector<int> own(N);
    View view = {N};
    cudaHostRegister(own.data(), BYTES, cudaHostRegisterMapped);
    cudaHostGetDevicePointer((void**)&view.data, own.data(), 0);
    fill_view<<<1, N>>>(view);
    CHECK(!cudaDeviceSynchronize() && own[N - 1] == N);
    cudaHostUnregister(own.data());
}

std::atomic<int> gate;
void callbacks() {
    cudaLaunchHostFunc(one, [](void*) { while (!gate) usleep(100); pinned[0] = 8; }, nullptr);
    cudaMemcpyAsync(a, pinned, 4, cudaMemcpyHostToDevice, one);
    copy<<<1, 1, 0, one>>>(a, managed);
    cudaLaunchHostFunc(one, [](void*) { gate = managed[0]; }, nullptr);
    fill<<<1, N, 0, two>>>(b, 1);
    cudaStreamSynchronize(two);
    CHECK(cudaStreamQuery(one) == cudaErrorNotReady);
    gate = 1;
    while (gate == 1) {}
    CHECK(gate == 8 && managed[0] == 8);
    float ms;
    cudaEventRecord(start, one);
    cudaLaunchHostFunc(one, [](void*) { usleep(5000); }, nullptr);
    cudaEventRecord(stop, one);
    cudaMemcpy(pageable, a, 4, cudaMemcpyDeviceToHost);
    CHECK(!cudaEventElapsedTime(&ms, start, stop) && ms >= 5);
}

double now_ms(int which) {
    timespec fine;
    timeval coarse;
    using namespace std::chrono;
    if (which == 0) return duration<double, std::milli>(steady_clock::now().time_since_epoch()).count();
    if (which == 1) return clock_gettime(CLOCK_REALTIME, &fine), fine.tv_sec * 1e3 + fine.tv_nsec / 1e6;
    if (which == 2) return gettimeofday(&coarse, nullptr), coarse.tv_sec * 1e3 + coarse.tv_usec / 1e3;
    return clock() * 1e3 / CLOCKS_PER_SEC;
}

volatile int sink;
void brief_work() { for (int i = 0; i < N; i++) sink = i; }
void brief_work_beside_the_card() {
    for (int i = 0; i < 2; i++) {
        slow<<<1, 1>>>(a);
        now_ms(0), brief_work(), now_ms(0);
        cudaMemcpy(pageable, a, 4, cudaMemcpyDeviceToHost);
    }
    cudaMemset(a, 0, 4 * MANY);
    now_ms(0);
    slow<<<1, 1>>>(a);
    for (int i = 0; i < N; i++) sink = i;
    now_ms(0);
    cudaDeviceSynchronize();
    now_ms(0);
}

void clocks() {
    for (int which = 0; which < 4; which++) {
        float ms;
        double before = now_ms(which);
        cudaEventRecord(start);
        for (int i = 0; i < 3; i++) slow<<<1, 1>>>(a);
        cudaEventRecord(stop);
        long polls = 0;
        while (cudaEventQuery(stop) == cudaErrorNotReady) polls++;
        double took = now_ms(which) - before;
        cudaEventElapsedTime(&ms, start, stop);
        CHECK(polls > 0 && took > 0.99 * ms && took < 2 * ms);
    }
    double before = now_ms(0);
    usleep(3000);
    cudaDeviceSynchronize();
    CHECK(now_ms(0) - before >= 3);
    CHECK(cudaGetLastError() == cudaSuccess);
}

void overlapping_timers() {
    now_ms(0);
    slow<<<1, 1>>>(a);
    double before = now_ms(0);
    usleep(1000);
    CHECK(now_ms(0) - before >= 1);
    cudaDeviceSynchronize();
    now_ms(0);
    std::thread([] { now_ms(0), slow<<<1, 1, 0, one>>>(a); }).join();
    now_ms(0);
    cudaDeviceSynchronize();
}

int main() {
    cudaMalloc(&a, 4 * MANY), cudaMalloc(&b, 2 * BYTES);
    cudaMallocHost(&pinned, MANY), cudaMallocManaged(&managed, BYTES);
    cudaStreamCreate(&one), cudaStreamCreate(&two);
    cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaEventCreate(&start), cudaEventCreate(&stop);
    parts_of_one_array(), orders(), beside_bytes_in_use(), registered_in_a_struct(), callbacks();
    brief_work_beside_the_card(), clocks(), overlapping_timers();
    puts("done");
}
