// BLAKE2b as RFC 7693 specifies it, without a key, for little-endian hosts.
#include "base/digest.h"

#include <string.h>

static const uint64_t initial[8] = {
    0x6a09e667f3bcc908U, 0xbb67ae8584caa73bU, 0x3c6ef372fe94f82bU, 0xa54ff53a5f1d36f1U,
    0x510e527fade682d1U, 0x9b05688c2b3e6c1fU, 0x1f83d9abfb41bd6bU, 0x5be0cd19137e2179U,
};

static const unsigned char schedule[10][16] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    {14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3},
    {11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4},
    {7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8},
    {9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13},
    {2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9},
    {12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11},
    {13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10},
    {6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5},
    {10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0},
};

static inline uint64_t rotate(uint64_t x, int bits) {
    return x >> bits | x << (64 - bits);
}

static inline __attribute__((always_inline)) void mix(uint64_t *v, int a, int b, int c, int d,
                                                      uint64_t x, uint64_t y) {
    v[a] += v[b] + x;
    v[d] = rotate(v[d] ^ v[a], 32);
    v[c] += v[d];
    v[b] = rotate(v[b] ^ v[c], 24);
    v[a] += v[b] + y;
    v[d] = rotate(v[d] ^ v[a], 16);
    v[c] += v[d];
    v[b] = rotate(v[b] ^ v[c], 63);
}

static void compress(Hasher *hasher, bool last) {
    uint64_t v[16], m[16];
    memcpy(m, hasher->block, sizeof m);
    memcpy(v, hasher->state, sizeof hasher->state);
    memcpy(v + 8, initial, sizeof initial);
    v[12] ^= hasher->total;
    if (last)
        v[14] = ~v[14];
#pragma GCC unroll 12
    for (int round = 0; round < 12; round++) {
        const unsigned char *s = schedule[round % 10];
        mix(v, 0, 4, 8, 12, m[s[0]], m[s[1]]);
        mix(v, 1, 5, 9, 13, m[s[2]], m[s[3]]);
        mix(v, 2, 6, 10, 14, m[s[4]], m[s[5]]);
        mix(v, 3, 7, 11, 15, m[s[6]], m[s[7]]);
        mix(v, 0, 5, 10, 15, m[s[8]], m[s[9]]);
        mix(v, 1, 6, 11, 12, m[s[10]], m[s[11]]);
        mix(v, 2, 7, 8, 13, m[s[12]], m[s[13]]);
        mix(v, 3, 4, 9, 14, m[s[14]], m[s[15]]);
    }
    for (int i = 0; i < 8; i++)
        hasher->state[i] ^= v[i] ^ v[i + 8];
    hasher->used = 0;
}

Hasher hasher_start(void) {
    Hasher hasher = {0};
    memcpy(hasher.state, initial, sizeof initial);
    hasher.state[0] ^= 0x01010000U ^ DIGEST_BYTES;
    return hasher;
}

void hasher_add(Hasher *hasher, const void *data, size_t bytes) {
    for (const unsigned char *next = data; bytes;) {
        if (hasher->used == sizeof hasher->block)
            compress(hasher, false);
        const size_t room = sizeof hasher->block - hasher->used;
        const size_t taken = bytes < room ? bytes : room;
        memcpy(hasher->block + hasher->used, next, taken);
        hasher->used += taken;
        hasher->total += taken;
        next += taken;
        bytes -= taken;
    }
}

void hasher_add_integer(Hasher *hasher, int64_t number) {
    hasher_add(hasher, &number, sizeof number);
}

void hasher_add_string(Hasher *hasher, const char *string) {
    hasher_add(hasher, string, strlen(string) + 1);
}

Digest hasher_finish(Hasher *hasher) {
    memset(hasher->block + hasher->used, 0, sizeof hasher->block - hasher->used);
    compress(hasher, true);
    Digest digest = {0};
    memcpy(digest.bytes, hasher->state, DIGEST_BYTES);
    for (size_t i = 0; i < DIGEST_BYTES; i++) {
        digest.hex[2 * i] = "0123456789abcdef"[digest.bytes[i] >> 4];
        digest.hex[2 * i + 1] = "0123456789abcdef"[digest.bytes[i] & 15];
    }
    return digest;
}

Digest digest_of(const void *data, size_t bytes) {
    Hasher hasher = hasher_start();
    hasher_add(&hasher, data, bytes);
    return hasher_finish(&hasher);
}

bool digests_equal(Digest a, Digest b) {
    return !memcmp(a.bytes, b.bytes, DIGEST_BYTES);
}
