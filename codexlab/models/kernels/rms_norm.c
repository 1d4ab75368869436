/* RMSNorm in one pass. On a CPU, torch takes five. */
#include <math.h>
#include <stdint.h>

void rms_norm(const float *inputs, const float *weight, float *outputs, int64_t rows, int64_t features, float epsilon) {
#pragma omp parallel for if (rows > 32)
    for (int64_t row = 0; row < rows; row++) {
        const float *restrict input = inputs + row * features;
        float *restrict output = outputs + row * features;
        float squares = 0;
        for (int64_t feature = 0; feature < features; feature++) squares += input[feature] * input[feature];
        const float scale = 1 / sqrt((double)squares / features + epsilon);
        for (int64_t feature = 0; feature < features; feature++)
            output[feature] = input[feature] * scale * weight[feature];
    }
}
