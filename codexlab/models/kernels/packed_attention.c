/* Causal attention in fp32 over sequences that stand end to end, forward and backward. FEATURES is set when compiling,
   to a multiple of 32. As in flash attention, a block of queries is taken at a time, and no scores are kept. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
#define WIDTH 16    /* floats in a vector */
#define TILE_ROWS 8 /* a tile of a product is so many rows by two vectors, which stay in registers */
#else
#define WIDTH 8
#define TILE_ROWS 4
#endif
#define QUERIES 32 /* in a block */
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef float vector __attribute__((vector_size(WIDTH * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef float block_row[QUERIES]; /* one number for each query of a block */

struct matrix {
    float *values;
    int64_t row_stride, column_stride;
};

static inline struct matrix transposed(struct matrix matrix) {
    return (struct matrix){matrix.values, matrix.column_stride, matrix.row_stride};
}

static inline struct matrix of_block(block_row *rows) { return (struct matrix){rows[0], QUERIES, 1}; }

/* One head's rows of an array that is [token, head, FEATURES], from a token on. */
static inline struct matrix of_head(float *array, int64_t token, int64_t head, int64_t heads) {
    return (struct matrix){array + (token * heads + head) * FEATURES, heads * FEATURES, 1};
}

/* Add left, which is [rows, depth], times right, which is [depth, columns]. The last two need a column stride of 1. */
static void add_product(struct matrix left, struct matrix right, struct matrix result, int64_t rows, int64_t depth,
                        int columns) {
    for (int64_t first = 0; first < rows; first += TILE_ROWS) {
        const float *left_rows[TILE_ROWS]; /* past the last row, the last is repeated and its sums are not used */
        for (int row = 0; row < TILE_ROWS; row++)
            left_rows[row] = left.values + MIN(first + row, rows - 1) * left.row_stride;

        for (int column = 0; column < columns; column += 2 * WIDTH) {
            vector sums[TILE_ROWS][2] = {{{0}}};
            for (int64_t step = 0; step < depth; step++) {
                const vector *factors = (const vector *)(right.values + step * right.row_stride + column);
                for (int row = 0; row < TILE_ROWS; row++) {
                    sums[row][0] += left_rows[row][step * left.column_stride] * factors[0];
                    sums[row][1] += left_rows[row][step * left.column_stride] * factors[1];
                }
            }
            for (int row = 0; row < TILE_ROWS; row++)
                if (first + row < rows) {
                    vector *target = (vector *)(result.values + (first + row) * result.row_stride + column);
                    target[0] += sums[row][0];
                    target[1] += sums[row][1];
                }
        }
    }
}

/* Set `products` to each of `count` rows of `keys` times each of the `used` rows of `queries`, times `scale`. */
static void multiply_by_block(struct matrix keys, int64_t count, struct matrix queries, int used, float scale,
                              block_row *products) {
    block_row columns[FEATURES] = {{0}};
    for (int query = 0; query < used; query++)
        for (int feature = 0; feature < FEATURES; feature++)
            columns[feature][query] = scale * queries.values[query * queries.row_stride + feature];
    memset(products, 0, count * sizeof(block_row));
    add_product(keys, of_block(columns), of_block(products), count, FEATURES, QUERIES);
}

/* Replace each score by exp(score - offset). The block begins at the key `first`, and no query sees a later key. */
static void exponentiate(block_row *scores, int64_t first, int64_t count, const float *restrict offsets) {
    for (int64_t key = 0; key < count; key++)
#pragma omp simd
        for (int query = 0; query < QUERIES; query++) {
            /* Smaller weights would give subnormal products, which are very slow. */
            float weight = expf(fminf(fmaxf(scores[key][query] - offsets[query], -40), 1));
            scores[key][query] = query >= (int)(key - first) ? weight : 0;
        }
}

/* Queries and outputs are [token, head, FEATURES], and logsumexps is [token, head]. Keys and values have `key_heads`.
   Sequence i has the tokens from starts[i] up to starts[i + 1], and at most `longest`. The outputs start as zeros. */
void forward(float *queries, float *keys, float *values, const int64_t *starts, float *outputs, float *logsumexps,
             int64_t sequences, int64_t heads, int64_t key_heads, int64_t longest, float scale) {
#pragma omp parallel
    {
        block_row *weights = malloc(longest * sizeof(block_row));
#pragma omp for collapse(2) schedule(dynamic)
        for (int64_t sequence = 0; sequence < sequences; sequence++)
            for (int64_t head = 0; head < heads; head++) {
                const int64_t start = starts[sequence], length = starts[sequence + 1] - start;
                const int64_t key_head = head / (heads / key_heads);
                for (int64_t first = 0; first < length; first += QUERIES) {
                    const int used = MIN(QUERIES, length - first);
                    const int64_t count = first + used, token = start + first;
                    multiply_by_block(of_head(keys, start, key_head, key_heads), count,
                                      of_head(queries, token, head, heads), used, scale, weights);

                    block_row peaks, totals = {0};
                    memcpy(peaks, weights[0], sizeof(peaks));
                    for (int64_t key = 1; key < count; key++)
#pragma omp simd
                        for (int query = 0; query < QUERIES; query++) {
                            const float higher = fmaxf(peaks[query], weights[key][query]);
                            peaks[query] = query >= (int)(key - first) ? higher : peaks[query];
                        }
                    exponentiate(weights, first, count, peaks);
                    for (int64_t key = 0; key < count; key++)
                        for (int query = 0; query < QUERIES; query++) totals[query] += weights[key][query];

                    const struct matrix output = of_head(outputs, token, head, heads);
                    add_product(transposed(of_block(weights)), of_head(values, start, key_head, key_heads), output,
                                used, count, FEATURES);
                    for (int query = 0; query < used; query++) {
                        for (int feature = 0; feature < FEATURES; feature++)
                            output.values[query * output.row_stride + feature] /= totals[query];
                        logsumexps[(token + query) * heads + head] = peaks[query] + logf(totals[query]);
                    }
                }
            }
        free(weights);
    }
}

/* The three gradients start as zeros, and all have `heads`: the caller sums those that share a key head. */
void backward(float *queries, float *keys, float *values, const int64_t *starts, float *outputs, float *logsumexps,
              float *output_gradients, float *query_gradients, float *key_gradients, float *value_gradients,
              int64_t sequences, int64_t heads, int64_t key_heads, int64_t longest, float scale) {
#pragma omp parallel
    {
        block_row *weights = malloc(2 * longest * sizeof(block_row)), *gradients = weights + longest;
#pragma omp for collapse(2) schedule(dynamic)
        for (int64_t sequence = 0; sequence < sequences; sequence++)
            for (int64_t head = 0; head < heads; head++) {
                const int64_t start = starts[sequence], length = starts[sequence + 1] - start;
                const struct matrix key = of_head(keys, start, head / (heads / key_heads), key_heads);
                const struct matrix value = of_head(values, start, head / (heads / key_heads), key_heads);
                for (int64_t first = 0; first < length; first += QUERIES) {
                    const int used = MIN(QUERIES, length - first);
                    const int64_t count = first + used, token = start + first;
                    const struct matrix query = of_head(queries, token, head, heads);
                    const struct matrix output_gradient = of_head(output_gradients, token, head, heads);

                    /* A score's gradient is its weight times how far that weight's gradient is from the mean one. */
                    block_row offsets = {0}, means = {0};
                    for (int row = 0; row < used; row++) {
                        const int64_t index = (token + row) * heads + head;
                        offsets[row] = logsumexps[index];
                        for (int64_t place = index * FEATURES; place < (index + 1) * FEATURES; place++)
                            means[row] += outputs[place] * output_gradients[place];
                    }
                    multiply_by_block(key, count, query, used, scale, weights);
                    exponentiate(weights, first, count, offsets);
                    multiply_by_block(value, count, output_gradient, used, 1, gradients);
                    for (int64_t row = 0; row < count; row++)
                        for (int column = 0; column < QUERIES; column++)
                            gradients[row][column] =
                                scale * weights[row][column] * (gradients[row][column] - means[column]);

                    add_product(of_block(weights), output_gradient, of_head(value_gradients, start, head, heads), count,
                                used, FEATURES);
                    add_product(of_block(gradients), query, of_head(key_gradients, start, head, heads), count, used,
                                FEATURES);
                    add_product(transposed(of_block(gradients)), key, of_head(query_gradients, token, head, heads),
                                used, count, FEATURES);
                }
            }
        free(weights);
    }
}
