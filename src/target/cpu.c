// Asks the CPU itself, because compilers misjudge CPUs that are newer than they are.
#include "target/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>

// The register state that the system saves, as XCR0 reports it.
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Leaf;

static Leaf read_leaf(unsigned number, unsigned part) {
    Leaf leaf = {0};
    __get_cpuid_count(number, part, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

static bool has_all(unsigned word, unsigned bits) {
    return (word & bits) == bits;
}

static unsigned saved_state(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

Machine cpu_machine(void) {
    return MACHINE_X86_64;
}

bool cpu_has_vectors(VectorSet vectors, unsigned *features) {
    *features = 0;
    if (vectors != VECTORS_AVX2 && vectors != VECTORS_AVX512)
        return vectors == VECTORS_SCALAR;
    const Leaf basic = read_leaf(1, 0), extended = read_leaf(7, 0);
    const Leaf newer = extended.eax >= 1 ? read_leaf(7, 1) : (Leaf){0};
    if (!has_all(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
        !has_all(extended.ebx, bit_AVX2) || !has_all(saved_state(), SAVES_YMM))
        return false;
    // Older <cpuid.h> have no names for these.
    const unsigned avx_vnni = 1u << 4, avx512_bf16 = 1u << 5, avx512_vnni = 1u << 11;
    if (vectors == VECTORS_AVX2) {
        *features = newer.eax & avx_vnni ? FEATURE_VNNI : 0;
        return true;
    }
    *features = (extended.ecx & avx512_vnni ? FEATURE_VNNI : 0) |
                (newer.eax & avx512_bf16 ? FEATURE_BF16 : 0);
    return has_all(extended.ebx,
                   bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL) &&
           has_all(saved_state(), SAVES_ZMM);
}

#elif defined(__aarch64__)
#ifdef __linux__
#include <sys/auxv.h>
#endif

Machine cpu_machine(void) {
    return MACHINE_AARCH64;
}

bool cpu_has_vectors(VectorSet vectors, unsigned *features) {
    *features = 0;
#ifdef __linux__
    const unsigned long dotprod = 1ul << 20, bf16 = 1ul << 14; // HWCAP_ASIMDDP and HWCAP2_BF16
    if (vectors == VECTORS_NEON)
        *features = (getauxval(AT_HWCAP) & dotprod ? FEATURE_DOTPROD : 0) |
                    (getauxval(AT_HWCAP2) & bf16 ? FEATURE_BF16 : 0);
#endif
    return vectors == VECTORS_NEON || vectors == VECTORS_SCALAR;
}

#else

Machine cpu_machine(void) {
    return MACHINE_ANY;
}

bool cpu_has_vectors(VectorSet vectors, unsigned *features) {
    *features = 0;
    return vectors == VECTORS_SCALAR;
}

#endif
