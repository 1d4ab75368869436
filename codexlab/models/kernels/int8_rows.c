/* Rotates each row, and rounds it to 8 bits. BLOCK is a power of two that divides the number of features. */
#include <math.h>
#include <stdint.h>

/* The Walsh-Hadamard transform of one block, which multiplies its length by the square root of BLOCK. */
static inline void rotate(const float *restrict input, float *restrict output) {
    float values[BLOCK];
    for (int index = 0; index < BLOCK; index++) values[index] = input[index];
    /* Every pass pairs the two halves and interleaves the results, so that it runs on whole vectors. */
    for (int size = 1; size < BLOCK; size *= 2) {
        for (int index = 0; index < BLOCK / 2; index++) {
            output[2 * index] = values[index] + values[index + BLOCK / 2];
            output[2 * index + 1] = values[index] - values[index + BLOCK / 2];
        }
        for (int index = 0; index < BLOCK; index++) values[index] = output[index];
    }
    for (int index = 0; index < BLOCK; index++) output[index] = values[index];
}

/* A rotated value is (level - 128) * scale, and a level is at most `reach` away from 128. */
void int8_rows(const float *inputs, uint8_t *levels, float *scales, int64_t rows, int64_t features, int64_t reach) {
#pragma omp parallel for if (rows > 32)
    for (int64_t row = 0; row < rows; row++) {
        float rotated[features];
        for (int64_t start = 0; start < features; start += BLOCK) rotate(inputs + row * features + start, rotated + start);

        float largest = 1e-30f;
        for (int64_t feature = 0; feature < features; feature++) largest = fmaxf(largest, fabsf(rotated[feature]));
        const float levels_a_unit = reach / largest;
        uint8_t *restrict level = levels + row * features;
        for (int64_t feature = 0; feature < features; feature++)
            level[feature] = (int32_t)(rotated[feature] * levels_a_unit + 128.5f);
        scales[row] = largest / reach / sqrtf(BLOCK);
    }
}
