/* Correct, though it reads unwritten padding, some of its calls fail and others look odd. */
#include <cstdio>
#define CHECK(call) do { cudaError_t error = (call); if (error) printf("error %d\n", error); } while (0)
struct Pair { int *from, *to; };
__device__ int visits = 5, scratch[2];
__global__ void bump(int* a) { a[threadIdx.x] += 1; }
__global__ void through_shared(Pair* pair) {
    __shared__ int tile[128];
    tile[threadIdx.x] = pair->from[threadIdx.x];
    __syncthreads();
    pair->to[threadIdx.x] = 2 * tile[threadIdx.x];
}
__global__ void count(int* bins) { atomicAdd(&bins[threadIdx.x], 1); }
__global__ void count_few(int* bins) { for (int i = 0; i < 128; i++) bins[i]++; }
__global__ void visit() { visits++, scratch[1] = 7; }

int main() {
    int host[100] = {}, *a, *b, *c, *warm;
    Pair* pair;
    cudaMalloc(&a, 512), cudaMalloc(&b, 512), cudaMalloc(&c, 512), cudaMalloc(&warm, 512);
    cudaMalloc(&pair, sizeof(Pair));
    bump<<<1, 128>>>(warm);
    cudaMemcpy(a, host, sizeof host, cudaMemcpyHostToDevice);
    for (int i = 0; i < 3; i++) bump<<<1, 128>>>(a);
    Pair both = {a, b};
    cudaMemcpy(pair, &both, sizeof both, cudaMemcpyHostToDevice);
    through_shared<<<1, 128>>>(pair);
    cudaMemcpy(c, b, 512, cudaMemcpyDeviceToDevice);
    count<<<1, 128>>>(c);
    cudaMemcpy(host, c, sizeof host, cudaMemcpyDeviceToHost);
    printf("%d\n", host[99]);
    cudaMemcpy(warm, host, 32 * sizeof(int), cudaMemcpyHostToDevice);
    bump<<<1, 128>>>(warm);

    void* large;
    size_t bytes = size_t(1) << 60;
    while (cudaMalloc(&large, bytes) != cudaSuccess) bytes >>= 20;
    if (cudaSetDevice(1)) CHECK(cudaSetDevice(0));
    cudaGetLastError();
    for (int threads = 4096;; threads /= 32) {
        count<<<1, threads>>>(c);
        if (cudaGetLastError() == cudaSuccess) break;
    }
    count<<<1, 128, 1 << 20>>>(c);
    if (cudaGetLastError() != cudaSuccess) {
        count_few<<<1, 1>>>(c);
    }
    cudaMemcpy(host, c, sizeof host, cudaMemcpyDeviceToHost);
    printf("%d\n", host[99]);

    const size_t quarter = 32 * sizeof(int);
    int* roomy;
    cudaMalloc(&roomy, 4 * quarter);
    cudaMemcpy(roomy, host, quarter, cudaMemcpyHostToDevice);
    bump<<<1, 64>>>(roomy);
    cudaMemcpy(host, roomy, quarter, cudaMemcpyDeviceToHost);

    int two[2], *each[3];
    char* flags;
    cudaMalloc(&flags, 64);
    cudaMemset(flags, 1, 64);
    cudaMemset(c, 0.0f, 512);
    cudaMemset(c, -1, 512);
    cudaMemset(c, 0x3f3f3f3f, 512);
    cudaMemset(c, 0xAB, 512);
    cudaMemcpy(two, c, sizeof(two), cudaMemcpyDeviceToHost);
    cudaMemcpy(&pair->to, &c, sizeof(c), cudaMemcpyHostToDevice);
    for (int i = 0; i < 3; i++) cudaMalloc(&each[i], 64);
    int** table;
    Pair& same = both;
    cudaMalloc(&table, sizeof each);
    cudaMemcpy(table, each, sizeof(int*), cudaMemcpyHostToDevice);
    cudaMemcpy(table, &each, sizeof each, cudaMemcpyHostToDevice);
    cudaMemcpy(pair, &same, sizeof same, cudaMemcpyHostToDevice);
    for (int i = 0; i < 3; i++) cudaMalloc(&b, 64), cudaFree(b);

    visit<<<1, 1>>>();
    cudaDeviceReset();
    cudaMemcpyFromSymbol(host, visits, sizeof(int));
    cudaMemcpyFromSymbol(host + 1, scratch, sizeof(scratch));
    printf("%d %d\n", host[0], host[2]);

    cudaMalloc(&warm, 512);
    bump<<<1, 128>>>(warm);
    cudaMemset(warm, 0, 512);
}
