/* The sums that sampling needs from a softmax, in one pass over the logits. BLOCK is set when compiling. */
#include <math.h>
#include <stdint.h>

#define LOWEST_EXPONENT -60.0f /* exp is slow where it underflows, and no 53-bit random number reaches such weights */

/* For each row, and each block of BLOCK tokens, sum exp((logit - the row's peak) / temperature). */
void block_sums(const float *logits, const float *peaks, float *sums, int64_t rows, int64_t row_stride, int64_t tokens,
                float temperature) {
    const int64_t blocks = (tokens + BLOCK - 1) / BLOCK;
#pragma omp parallel for collapse(2)
    for (int64_t row = 0; row < rows; row++)
        for (int64_t block = 0; block < blocks; block++) {
            const float *values = logits + row * row_stride + block * BLOCK;
            const int count = block < blocks - 1 ? BLOCK : tokens - block * BLOCK;
            const float peak = peaks[row];
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int token = 0; token < count; token++)
                sum += expf(fmaxf((values[token] - peak) / temperature, LOWEST_EXPONENT));
            sums[row * blocks + block] = sum;
        }
}
