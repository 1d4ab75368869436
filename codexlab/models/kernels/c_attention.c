/* A decode step's attention in fp32, read straight from the KV cache. GROUP and FEATURES are set when compiling. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef __AVX512F__
#define WIDTH 16 /* floats in a vector */
#else
#define WIDTH 8
#endif
#define SUMS 8          /* running sums that are kept in registers, so that no product waits for the one before */
#define PREFETCH_KEYS 6 /* a row's own slots are scattered, so the processor cannot guess the next */
#define CACHE_LINE_FLOATS 16
#define MASKED_SCORE -1e30f
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef float vector __attribute__((vector_size(WIDTH * sizeof(float)), aligned(sizeof(float)), may_alias));

/* The keys that one band of rows reads in one key head. */
struct span {
    const float *keys, *values;
    const int64_t *slots;
    int64_t count;
    float scale, softcap; /* a softcap of 0 stands for none */
};

struct query {
    const float *features;
    float *output, *logsumexp; /* of the keys so far */
    int64_t first_key;         /* the span's earlier keys are outside the window */
};

static void scale_and_cap(const struct span *span, float *restrict scores, int64_t count) {
    const float scale = span->scale, softcap = span->softcap;
    if (softcap)
        for (int64_t index = 0; index < count; index++) scores[index] = softcap * tanhf(scores[index] * scale / softcap);
    else
        for (int64_t index = 0; index < count; index++) scores[index] *= scale;
}

/* Smaller weights would give subnormal products, which are very slow. */
static inline float weight_of(float score, float peak) { return expf(MAX(score - peak, -50)); }

/* Add a span's weighted sum of values to a query's output. The span's weights are exp(score - peak). */
static void merge(const struct query *query, const float *sums, int stride, float peak, float total) {
    float new_peak = MAX(peak, *query->logsumexp);
    float old_weight = weight_of(*query->logsumexp, new_peak), new_weight = weight_of(peak, new_peak);
    float new_total = old_weight + new_weight * total;
    for (int feature = 0; feature < FEATURES; feature++)
        query->output[feature] = (old_weight * query->output[feature] + new_weight * sums[feature * stride]) / new_total;
    *query->logsumexp = new_peak + logf(new_total);
}

/* Attend from the GROUP queries of one row. A vector holds several features. */
static void attend_from_row(const struct span *span, const struct query *queries, float *restrict scores) {
    const float *restrict features = queries->features;
    const int64_t *slots = span->slots + queries->first_key;
    const int64_t count = span->count - queries->first_key;
    if (count <= 0) return;

    for (int64_t key = 0; key < count; key++) {
        int64_t upcoming = slots[MIN(key + PREFETCH_KEYS, count - 1)] * FEATURES;
        for (int feature = 0; feature < FEATURES; feature += CACHE_LINE_FLOATS) {
            __builtin_prefetch(span->keys + upcoming + feature);
            __builtin_prefetch(span->values + upcoming + feature, 0, 2);
        }
        const float *key_features = span->keys + slots[key] * FEATURES;
        for (int query = 0; query < GROUP; query++) {
            float product = 0;
#pragma omp simd reduction(+ : product)
            for (int feature = 0; feature < FEATURES; feature++)
                product += features[query * FEATURES + feature] * key_features[feature];
            scores[query * count + key] = product;
        }
    }
    scale_and_cap(span, scores, GROUP * count);

    float peaks[GROUP], totals[GROUP];
    for (int query = 0; query < GROUP; query++) {
        float *weights = scores + query * count;
        float peak = weights[0], total = 0;
        for (int64_t key = 0; key < count; key++) peak = MAX(weights[key], peak);
        for (int64_t key = 0; key < count; key++) {
            weights[key] = weight_of(weights[key], peak);
            total += weights[key];
        }
        peaks[query] = peak;
        totals[query] = total;
    }

    float sums[GROUP][FEATURES] = {{0}};
    for (int64_t key = 0; key < count; key++) {
        const float *value = span->values + slots[key] * FEATURES;
        for (int query = 0; query < GROUP; query++)
            for (int feature = 0; feature < FEATURES; feature++)
                sums[query][feature] += scores[query * count + key] * value[feature];
    }
    for (int query = 0; query < GROUP; query++) merge(queries + query, sums[query], 1, peaks[query], totals[query]);
}

/* Attend from up to WIDTH queries, of rows that share their keys. A vector holds one number for each query. */
static void attend_from_rows(const struct span *span, const struct query *queries, int used, vector *restrict scores) {
    const int64_t count = span->count;
    vector features[FEATURES] = {{0}};
    for (int query = 0; query < used; query++)
        for (int feature = 0; feature < FEATURES; feature++) features[feature][query] = queries[query].features[feature];

    /* Past the last key, and later past the last feature, the last is repeated and the results are not used. */
    for (int64_t first = 0; first < count; first += SUMS) {
        const float *keys[SUMS];
        vector products[SUMS] = {{0}};
        for (int key = 0; key < SUMS; key++) keys[key] = span->keys + span->slots[MIN(first + key, count - 1)] * FEATURES;
        for (int feature = 0; feature < FEATURES; feature++)
            for (int key = 0; key < SUMS; key++) products[key] += features[feature] * keys[key][feature];
        for (int key = 0; key < SUMS; key++) scores[first + key] = products[key];
    }
    float(*weights)[WIDTH] = (float(*)[WIDTH])scores;
    scale_and_cap(span, weights[0], WIDTH * count);
    for (int query = 0; query < used; query++)
        for (int64_t key = 0; key < MIN(queries[query].first_key, count); key++) weights[key][query] = MASKED_SCORE;

    float peaks[WIDTH], totals[WIDTH] = {0};
    for (int query = 0; query < WIDTH; query++) peaks[query] = MASKED_SCORE;
    for (int64_t key = 0; key < count; key++)
#pragma omp simd
        for (int query = 0; query < WIDTH; query++) peaks[query] = MAX(weights[key][query], peaks[query]);
    for (int64_t key = 0; key < count; key++)
#pragma omp simd
        for (int query = 0; query < WIDTH; query++) {
            weights[key][query] = weight_of(weights[key][query], peaks[query]);
            totals[query] += weights[key][query];
        }

    vector sums[FEATURES + SUMS];
    for (int first = 0; first < FEATURES; first += SUMS) {
        vector running[SUMS] = {{0}};
        for (int64_t key = 0; key < count; key++) {
            const float *value = span->values + span->slots[key] * FEATURES + first;
            for (int feature = 0; feature < SUMS; feature++)
                running[feature] += scores[key] * value[FEATURES % SUMS ? MIN(feature, FEATURES - 1 - first) : feature];
        }
        for (int feature = 0; feature < SUMS; feature++) sums[first + feature] = running[feature];
    }
    for (int query = 0; query < used; query++)
        merge(queries + query, (const float *)sums + query, WIDTH, peaks[query], totals[query]);
}

/* The first six arrays are the fields of `Bands` in tiles.py, which gives the other layouts too. */
void paged_attention(const int64_t *tile_rows, const int64_t *slots, const int64_t *starts, const int64_t *lane_of_row,
                     const int64_t *first_tiles, const int64_t *key_counts, const int64_t *positions,
                     const float *features, const float *keys, const float *values, float *outputs, float *logsumexps,
                     int64_t rows, int64_t heads, int64_t cache_size, int64_t lanes, int64_t keys_per_tile,
                     int64_t window, float scale, float softcap) {
    int64_t max_keys = 0;
    for (int64_t row = 0; row < rows; row++) max_keys = MAX(key_counts[row], max_keys);

#pragma omp parallel
    {
        float *scores = malloc(sizeof(float) * MAX(GROUP, WIDTH) * (max_keys + SUMS));
        struct query queries[lanes * GROUP];
#pragma omp for collapse(2) schedule(dynamic, 8)
        for (int64_t head = 0; head < heads; head++)
            for (int64_t leader = 0; leader < rows; leader++) {
                const int64_t tile = first_tiles[leader], head_offset = head * cache_size * FEATURES;
                if (lane_of_row[leader] || !tile) continue;
                const struct span span = {
                    keys + head_offset, values + head_offset, slots + tile * keys_per_tile, key_counts[leader],
                    scale,              softcap};

                /* List the band's queries. An unused lane names row 0, whose own lane is the first. */
                int used = 0;
                for (int64_t lane = 0; lane < lanes; lane++) {
                    const int64_t row = tile_rows[tile * lanes + lane];
                    if (lane_of_row[row] != lane) break;
                    const int64_t first_key = window ? MAX(positions[row] - window + 1 - starts[tile], 0) : 0;
                    for (int member = 0; member < GROUP; member++) {
                        const int64_t index = (row * heads + head) * GROUP + member;
                        queries[used++] = (struct query){features + index * FEATURES, outputs + index * FEATURES,
                                                         logsumexps + index, first_key};
                    }
                }

                if (used == GROUP)
                    attend_from_row(&span, queries, scores);
                else
                    for (int first = 0; first < used; first += WIDTH)
                        attend_from_rows(&span, queries + first, MIN(used - first, WIDTH), (vector *)scores);
            }
        free(scores);
    }
}
