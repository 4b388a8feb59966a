/* CRC-32C on SSE4.2 or ARMv8 instructions where the processor has them, else on a table. */
#include "crc32c.h"

#if defined(_M_X64) && !defined(__clang__)
#include <intrin.h>
#define HARDWARE
#define crc_word(crc, word) _mm_crc32_u64(crc, word)
#define crc_byte(crc, byte) _mm_crc32_u8(crc, byte)
static bool has_instructions(void) {
    int registers[4];
    __cpuid(registers, 1);
    return registers[2] >> 20 & 1;
}
#elif defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define crc_word(crc, word) _mm_crc32_u64(crc, word)
#define crc_byte(crc, byte) _mm_crc32_u8(crc, byte)
static bool has_instructions(void) { return __builtin_cpu_supports("sse4.2"); }
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#ifdef __clang__
#define HARDWARE __attribute__((target("crc")))
#define crc_word(crc, word) __builtin_arm_crc32cd((uint32_t)(crc), word)
#define crc_byte(crc, byte) __builtin_arm_crc32cb(crc, byte)
#else
#include <arm_acle.h>
#define HARDWARE __attribute__((target("+crc")))
#define crc_word(crc, word) __crc32cd((uint32_t)(crc), word)
#define crc_byte(crc, byte) __crc32cb(crc, byte)
#endif
#ifdef __APPLE__
static bool has_instructions(void) { return true; }
#else
#include <sys/auxv.h>
static bool has_instructions(void) { return getauxval(AT_HWCAP) & HWCAP_CRC32; }
#endif
#endif

static uint32_t byte_table[256];

static uint32_t update_by_table(uint32_t crc, const uint8_t *data, size_t size) {
    while (size--) crc = byte_table[(crc ^ *data++) & 255] ^ crc >> 8;
    return crc;
}

static uint32_t (*update)(uint32_t, const uint8_t *, size_t) = update_by_table;

#ifdef HARDWARE
/* The instruction takes three cycles but one can start every cycle, so three lanes run side by side.
 * A CRC is linear: lanes are joined by moving the earlier one past a lane of zeros, by table. */
enum { LONG_LANE = 1024, SHORT_LANE = 128 };
typedef uint32_t ZeroTable[4][256];
static ZeroTable long_zeros, short_zeros;

static void fill_zero_table(ZeroTable table, size_t lane) {
    static const uint8_t zeros[LONG_LANE];
    for (int place = 0; place < 4; place++)
        for (uint32_t byte = 1; byte < 256; byte++) {
            uint32_t rest = byte & (byte - 1);
            table[place][byte] = rest ? table[place][rest] ^ table[place][byte ^ rest]
                                      : update_by_table(byte << 8 * place, zeros, lane);
        }
}

static inline uint32_t pass_zeros(ZeroTable table, uint32_t crc) {
    return table[0][crc & 255] ^ table[1][crc >> 8 & 255] ^ table[2][crc >> 16 & 255] ^ table[3][crc >> 24];
}

HARDWARE static inline uint32_t three_lanes(uint32_t crc, const uint8_t *data, size_t lane, ZeroTable zeros) {
    uint64_t first = crc, second = 0, third = 0;
    for (size_t at = 0; at < lane; at += 8) {
        first = crc_word(first, load64(data + at));
        second = crc_word(second, load64(data + lane + at));
        third = crc_word(third, load64(data + 2 * lane + at));
    }
    return pass_zeros(zeros, pass_zeros(zeros, (uint32_t)first) ^ (uint32_t)second) ^ (uint32_t)third;
}

HARDWARE static uint32_t update_by_instruction(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 3 * LONG_LANE; data += 3 * LONG_LANE, size -= 3 * LONG_LANE)
        crc = three_lanes(crc, data, LONG_LANE, long_zeros);
    for (; size >= 3 * SHORT_LANE; data += 3 * SHORT_LANE, size -= 3 * SHORT_LANE)
        crc = three_lanes(crc, data, SHORT_LANE, short_zeros);
    for (; size >= 8; data += 8, size -= 8) crc = (uint32_t)crc_word(crc, load64(data));
    while (size--) crc = crc_byte(crc, *data++);
    return crc;
}
#endif

void crc32c_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78u : 0);
        byte_table[byte] = crc;
    }
#ifdef HARDWARE
    if (has_instructions()) {
        fill_zero_table(long_zeros, LONG_LANE);
        fill_zero_table(short_zeros, SHORT_LANE);
        update = update_by_instruction;
    }
#endif
}

uint32_t masked_crc32c(const uint8_t *data, size_t size) {
    uint32_t crc = ~update(0xFFFFFFFFu, data, size);
    return (crc >> 15 | crc << 17) + 0xA282EAD8u;
}
