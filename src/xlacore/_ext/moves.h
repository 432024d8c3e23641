/* The innermost loops of copies. Wider instructions than the baseline's are chosen at run time. */
#ifndef XLACORE_MOVES_H
#define XLACORE_MOVES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define XLA_INLINE static inline __attribute__((always_inline))
#define XLA_UNROLL _Pragma("GCC unroll 16")

typedef struct { ptrdiff_t from, to; } xla_offsets;

/* A pattern of moves, and the spots at which to repeat it. Element (i, j) of a spot goes from
 * rows[i].from + j * size to columns[j].to + i * size. */
typedef struct {
    ptrdiff_t size, row_count, column_count, spot_count;
    xla_offsets *rows, *columns, *spots;
    /* For shuffles: each vector of the result takes its bytes from `depth` windows of the source. */
    ptrdiff_t window_count, depth;
    xla_offsets *windows;
    uint8_t *selectors; /* A vector for each window: the position of each byte in it, or XLA_ELSEWHERE. */
} xla_pattern;

enum { XLA_ELSEWHERE = 0x80 };

typedef void (*xla_kernel)(char *to, const char *from, const xla_pattern *);

#if defined(__x86_64__)
#include <immintrin.h>
#define XLA_HAS_VECTORS 1
#define XLA_WITH(features) __attribute__((target(features)))
typedef __m128i xla_vector;
#define XLA_ZIP(half, size, a, b) \
    (size == 1 ? _mm_unpack##half##_epi8(a, b) : size == 2 ? _mm_unpack##half##_epi16(a, b) \
     : size == 4 ? _mm_unpack##half##_epi32(a, b) : _mm_unpack##half##_epi64(a, b))
#define XLA_ZIP_LOW(size, a, b) XLA_ZIP(lo, size, a, b)
#define XLA_ZIP_HIGH(size, a, b) XLA_ZIP(hi, size, a, b)
#define XLA_SELECT(bytes, selector) _mm_shuffle_epi8(bytes, selector)
#elif defined(__aarch64__)
#include <arm_neon.h>
#define XLA_HAS_VECTORS 1
#define XLA_WITH(features)
typedef uint8x16_t xla_vector;
#define XLA_ZIP_AS(half, bits, lanes, a, b) \
    (xla_vector) vzip##half##q_u##bits((uint##bits##x##lanes##_t)(a), (uint##bits##x##lanes##_t)(b))
#define XLA_ZIP(half, size, a, b) \
    (size == 1 ? XLA_ZIP_AS(half, 8, 16, a, b) : size == 2 ? XLA_ZIP_AS(half, 16, 8, a, b) \
     : size == 4 ? XLA_ZIP_AS(half, 32, 4, a, b) : XLA_ZIP_AS(half, 64, 2, a, b))
#define XLA_ZIP_LOW(size, a, b) XLA_ZIP(1, size, a, b)
#define XLA_ZIP_HIGH(size, a, b) XLA_ZIP(2, size, a, b)
#define XLA_SELECT(bytes, selector) vqtbl1q_u8(bytes, selector)
#else
#define XLA_HAS_VECTORS 0
#endif

/* Moves elements of any size from `width` to 2 * width, eight source rows at a time. */
XLA_INLINE void xla_move_as(char *restrict to, const char *restrict from, const xla_pattern *pattern,
                            const ptrdiff_t size, const ptrdiff_t width) {
    const xla_pattern p = *pattern;
    for (const xla_offsets *spot = p.spots; spot < p.spots + p.spot_count; spot++) {
        for (ptrdiff_t first = 0; first < p.row_count; first += 8) {
            const ptrdiff_t count = p.row_count - first < 8 ? p.row_count - first : 8;
            const xla_offsets *rows = p.rows + first;
            for (ptrdiff_t j = 0; j < p.column_count; j++) {
                const char *source = from + spot->from + j * size;
                char *target = to + spot->to + p.columns[j].to + first * size;
                /* One wider move will do where an element follows on both sides, and is written later. */
                if (size != width && j + 1 < p.column_count && first + 8 < p.row_count) {
                    XLA_UNROLL for (int i = 0; i < 8; i++) memcpy(target + i * size, source + rows[i].from, 2 * width);
                } else if (size == width && count == 8) {
                    XLA_UNROLL for (int i = 0; i < 8; i++) memcpy(target + i * size, source + rows[i].from, width);
                } else {
                    for (int i = 0; i < count; i++) {
                        memcpy(target + i * size, source + rows[i].from, width);
                        memcpy(target + i * size + size - width, source + rows[i].from + size - width, width);
                    }
                }
            }
        }
    }
}

static void xla_move(char *to, const char *from, const xla_pattern *p) {
    const ptrdiff_t size = p->size;
#define XLA_CASE(width) \
    if (size == width) return xla_move_as(to, from, p, width, width); \
    if (size < 2 * width) return xla_move_as(to, from, p, size, width);
    XLA_CASE(1) XLA_CASE(2) XLA_CASE(4) XLA_CASE(8) XLA_CASE(16) XLA_CASE(32) XLA_CASE(64)
#undef XLA_CASE
    xla_move_as(to, from, p, size, size);
}

#if XLA_HAS_VECTORS
XLA_INLINE xla_vector xla_load_vector(const void *from) {
    xla_vector vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

/* Elements of 3 and 6 bytes, such as pixels, are widened to lanes of 4 and 8 on the way in, and narrowed again. */
static const uint8_t xla_widen[2][16] = {{0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0},
                                         {0, 1, 2, 3, 4, 5, 0, 0, 6, 7, 8, 9, 10, 11, 0, 0}};
static const uint8_t xla_narrow[2][16] = {{0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
                                          {0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13}};
typedef uint32_t xla_words __attribute__((vector_size(16)));
typedef uint64_t xla_halves __attribute__((vector_size(16)));

XLA_WITH("ssse3") XLA_INLINE xla_vector xla_load_side(const char *from, const int size) {
    if (size % 3) return xla_load_vector(from);
    uint64_t low;
    uint32_t high;
    memcpy(&low, from, 8), memcpy(&high, from + 8, 4);
    xla_words words = (xla_words)(xla_halves){low, 0};
    words[2] = high;
    return XLA_SELECT((xla_vector)words, xla_load_vector(xla_widen[size / 6]));
}

XLA_WITH("ssse3") XLA_INLINE void xla_store_side(char *to, xla_vector side, const int size) {
    if (size % 3) return (void)memcpy(to, &side, 16);
    side = XLA_SELECT(side, xla_load_vector(xla_narrow[size / 6]));
    const uint64_t low = ((xla_halves)side)[0];
    const uint32_t high = ((xla_words)side)[2];
    memcpy(to, &low, 8), memcpy(to + 8, &high, 4);
}

/* Transposes squares of one vector a side. The last of each row and column overlaps the one before. */
XLA_WITH("ssse3") XLA_INLINE void xla_transpose_as(char *restrict to, const char *restrict from,
                                                   const xla_pattern *pattern, const int size) {
    const xla_pattern p = *pattern;
    const int lane = size % 3 ? size : size / 3 * 4, side = 16 / lane;
    for (const xla_offsets *spot = p.spots; spot < p.spots + p.spot_count; spot++) {
        for (ptrdiff_t i = 0; i < p.row_count; i += side) {
            if (i + side > p.row_count) i = p.row_count - side;
            for (ptrdiff_t j = 0; j < p.column_count; j += side) {
                if (j + side > p.column_count) j = p.column_count - side;
                const char *source = from + spot->from + j * size;
                char *target = to + spot->to + i * size;
                xla_vector square[16], next[16];
                XLA_UNROLL for (int k = 0; k < side; k++) square[k] = xla_load_side(source + p.rows[i + k].from, size);
                XLA_UNROLL for (int round = 1; round < side; round *= 2) {
                    XLA_UNROLL for (int k = 0; k < side / 2; k++) {
                        next[2 * k] = XLA_ZIP_LOW(lane, square[k], square[k + side / 2]);
                        next[2 * k + 1] = XLA_ZIP_HIGH(lane, square[k], square[k + side / 2]);
                    }
                    XLA_UNROLL for (int k = 0; k < side; k++) square[k] = next[k];
                }
                XLA_UNROLL for (int k = 0; k < side; k++) xla_store_side(target + p.columns[j + k].to, square[k], size);
            }
        }
    }
}

#define XLA_TRANSPOSE(name, attributes) \
    attributes static void name(char *to, const char *from, const xla_pattern *p) { \
        if (p->size == 1) xla_transpose_as(to, from, p, 1); \
        else if (p->size == 2) xla_transpose_as(to, from, p, 2); \
        else if (p->size == 3) xla_transpose_as(to, from, p, 3); \
        else if (p->size == 4) xla_transpose_as(to, from, p, 4); \
        else if (p->size == 6) xla_transpose_as(to, from, p, 6); \
        else xla_move(to, from, p); \
    }

#define XLA_SHUFFLE(name, attributes, vector, merge) \
    attributes XLA_INLINE void name##_as(char *restrict to, const char *restrict from, const xla_pattern *pattern, \
                                         const ptrdiff_t depth) { \
        const xla_pattern p = *pattern; \
        for (const xla_offsets *spot = p.spots; spot < p.spots + p.spot_count; spot++) \
            for (ptrdiff_t first = 0; first < p.window_count; first += depth) { \
                vector result = {0}, bytes, selector; \
                for (ptrdiff_t k = first; k < first + depth; k++) { \
                    memcpy(&bytes, from + spot->from + p.windows[k].from, sizeof bytes); \
                    memcpy(&selector, p.selectors + k * sizeof selector, sizeof selector); \
                    result = merge; \
                } \
                memcpy(to + spot->to + p.windows[first].to, &result, sizeof result); \
            } \
    } \
    attributes static void name(char *to, const char *from, const xla_pattern *p) { \
        if (p->depth == 1) name##_as(to, from, p, 1); \
        else if (p->depth == 2) name##_as(to, from, p, 2); \
        else if (p->depth == 3) name##_as(to, from, p, 3); \
        else name##_as(to, from, p, p->depth); \
    }

XLA_TRANSPOSE(xla_transpose, XLA_WITH("ssse3"))
XLA_SHUFFLE(xla_shuffle16, XLA_WITH("ssse3"), xla_vector, result | XLA_SELECT(bytes, selector))
#endif

/* The best kernels for this processor. NULL stands for none. */
typedef struct {
    xla_kernel transpose, shuffle16, shuffle64;
    /* Copies whole cache lines to an aligned place without caching them; xla_finish_streaming must follow. */
    void (*stream)(char *to, const char *from, size_t size);
} xla_kernels;

#if defined(__x86_64__)
XLA_TRANSPOSE(xla_transpose_avx512, XLA_WITH("avx512vl,avx512bw"))
XLA_SHUFFLE(xla_shuffle64, XLA_WITH("avx512vbmi,avx512bw"), __m512i,
            _mm512_mask_blend_epi8(_mm512_movepi8_mask(selector), _mm512_permutexvar_epi8(selector, bytes), result))

static void xla_stream(char *to, const char *from, size_t size) {
    for (size_t at = 0; at < size; at += 16) _mm_stream_si128((__m128i *)(to + at), xla_load_vector(from + at));
}
XLA_WITH("avx512f") static void xla_stream_avx512(char *to, const char *from, size_t size) {
    for (size_t at = 0; at < size; at += 64) _mm512_stream_si512((__m512i *)(to + at), _mm512_loadu_si512(from + at));
}
static inline void xla_finish_streaming(void) { _mm_sfence(); }

/* Level 0 is plain C, 1 has 128-bit vectors, and 2 all that there is. */
static xla_kernels xla_choose_kernels(int level) {
    xla_kernels kernels = {0};
    if (level >= 1) kernels.stream = xla_stream;
    if (level >= 1 && __builtin_cpu_supports("ssse3"))
        kernels.transpose = xla_transpose, kernels.shuffle16 = xla_shuffle16;
    if (level >= 2 && __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vl"))
        kernels.transpose = xla_transpose_avx512, kernels.shuffle64 = xla_shuffle64, kernels.stream = xla_stream_avx512;
    return kernels;
}
#else
static inline void xla_finish_streaming(void) {}

static xla_kernels xla_choose_kernels(int level) {
    xla_kernels kernels = {0};
#if XLA_HAS_VECTORS
    if (level >= 1) kernels.transpose = xla_transpose, kernels.shuffle16 = xla_shuffle16;
#endif
    return kernels;
}
#endif

#endif
