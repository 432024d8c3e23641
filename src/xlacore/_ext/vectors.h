/* The vector instructions of kernels.pyx, at the widest that the compiler's flags allow. */
#ifndef XLACORE_VECTORS_H
#define XLACORE_VECTORS_H

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#if defined(__AVX512VBMI__)
#define XLA_WIDTH 64
#define XLA_MM(name) _mm512_##name
#define xla_stream(to, vector) _mm512_stream_si512((void *)(to), vector)
#elif defined(__AVX2__)
#define XLA_WIDTH 32
#define XLA_MM(name) _mm256_##name
#define xla_stream(to, vector) _mm256_stream_si256((void *)(to), vector)
#else
#define XLA_WIDTH 16
#define XLA_MM(name) _mm_##name
#define xla_stream(to, vector) _mm_stream_si128((void *)(to), vector)
#endif
#define XLA_ZIP(half, bits, a, b) XLA_MM(unpack##half##_epi##bits)(a, b)
#define xla_finish_streaming() _mm_sfence()
#elif defined(__aarch64__)
#include <arm_neon.h>
#define XLA_WIDTH 16
#define XLA_ZIP(half, bits, a, b) \
    (xla_vector) XLA_ZIP_##half(bits)((XLA_LANES_##bits)(a), (XLA_LANES_##bits)(b))
#define XLA_ZIP_lo(bits) vzip1q_u##bits
#define XLA_ZIP_hi(bits) vzip2q_u##bits
typedef uint8x16_t XLA_LANES_8;
typedef uint16x8_t XLA_LANES_16;
typedef uint32x4_t XLA_LANES_32;
typedef uint64x2_t XLA_LANES_64;
#else
#define XLA_WIDTH 16
#define XLA_ZIP(half, bits, a, b) ({ \
    uint##bits##_t __attribute__((vector_size(16))) z, x = (__typeof__(z))a, y = (__typeof__(z))b; \
    for (int n = 0; n < 128 / bits; n++) z[n] = (n % 2 ? y : x)[n / 2 + (#half[0] == 'h') * 64 / bits]; \
    (xla_vector) z; })
#endif
#if !defined(__x86_64__)
#define xla_stream(to, vector) xla_store_vector(to, vector)
#define xla_finish_streaming()
#endif

typedef long long xla_vector __attribute__((vector_size(XLA_WIDTH)));
typedef long long xla_half __attribute__((vector_size(XLA_WIDTH / 2)));

static inline xla_vector xla_load_vector(const void *from) {
    xla_vector vector;
    return memcpy(&vector, from, sizeof vector), vector;
}
static inline void xla_store_vector(void *to, xla_vector vector) { memcpy(to, &vector, sizeof vector); }

/* Interleaves elements of `size` bytes from the low or high half of each 16-byte lane. */
#define XLA_ZIP_SIZED(half, size, a, b) \
    (size == 1 ? XLA_ZIP(half, 8, a, b) : size == 2 ? XLA_ZIP(half, 16, a, b) \
     : size == 4 ? XLA_ZIP(half, 32, a, b) : XLA_ZIP(half, 64, a, b))
#define xla_zip_low(size, a, b) XLA_ZIP_SIZED(lo, size, a, b)
#define xla_zip_high(size, a, b) XLA_ZIP_SIZED(hi, size, a, b)

/* xla_lanes gives a's even (or odd) 16-byte lanes, then b's. xla_select gives the bytes at the selector's positions;
 * where a position has its top bit set, it keeps the byte of `rest`, which is zero elsewhere. */
#if XLA_WIDTH == 64
#define XLA_CAN_SELECT 1
#define xla_lanes(odd, a, b) (odd ? _mm512_shuffle_i32x4(a, b, 0xDD) : _mm512_shuffle_i32x4(a, b, 0x88))
#define xla_join(low, high) _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1)
#define xla_half_of(vector, high) (high ? _mm512_extracti64x4_epi64(vector, 1) : _mm512_castsi512_si256(vector))
static inline xla_vector xla_select(xla_vector bytes, xla_vector selector, xla_vector rest) {
    return _mm512_mask_blend_epi8(_mm512_movepi8_mask(selector), _mm512_permutexvar_epi8(selector, bytes), rest);
}
#elif XLA_WIDTH == 32
#define XLA_CAN_SELECT 1
#define xla_lanes(odd, a, b) (odd ? _mm256_permute2x128_si256(a, b, 0x31) : _mm256_permute2x128_si256(a, b, 0x20))
#define xla_join(low, high) _mm256_set_m128i(high, low)
#define xla_half_of(vector, high) (high ? _mm256_extracti128_si256(vector, 1) : _mm256_castsi256_si128(vector))
static inline xla_vector xla_select(xla_vector bytes, xla_vector selector, xla_vector rest) {
    xla_vector low = _mm256_shuffle_epi8(xla_lanes(0, bytes, bytes), selector);
    xla_vector high = _mm256_shuffle_epi8(xla_lanes(1, bytes, bytes), selector);
    return rest | _mm256_blendv_epi8(low, high, _mm256_slli_epi16(selector, 3));
}
#else
#define xla_lanes(odd, a, b) (a)
#define xla_join(low, high) ((xla_vector){low[0], high[0]})
#define xla_half_of(vector, high) ((xla_half){vector[high]})
#if defined(__aarch64__)
#define XLA_CAN_SELECT 1
#define xla_select(bytes, selector, rest) \
    ((xla_vector)vqtbx1q_u8((uint8x16_t)rest, (uint8x16_t)bytes, (uint8x16_t)selector))
#else
#define XLA_CAN_SELECT 0
#define xla_select(bytes, selector, rest) (rest)
#endif
#endif

/* The first and the last half vector of `size` bytes, which are more than half a vector. */
static inline xla_vector xla_load_ends(const char *from, size_t size) {
    xla_half low, high;
    memcpy(&low, from, sizeof low), memcpy(&high, from + size - sizeof high, sizeof high);
    return xla_join(low, high);
}
static inline void xla_store_ends(char *to, size_t size, xla_vector vector) {
    xla_half low = xla_half_of(vector, 0), high = xla_half_of(vector, 1);
    memcpy(to, &low, sizeof low), memcpy(to + size - sizeof high, &high, sizeof high);
}

#endif
