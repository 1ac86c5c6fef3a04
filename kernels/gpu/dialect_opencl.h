/* What lets the one text of GPU kernels be OpenCL C 1.2. It is pasted whole, before them. */
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL(threads) kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define DEVICE static inline
#define GLOBAL global
#define SHARED local __attribute__((aligned(16)))
#define THREAD ((int)get_local_id(0))
#define GROUP ((int)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define UNROLL _Pragma("unroll")
#define UNROLL_SOME _Pragma("unroll 4")
#define COMPARE_AND_SWAP atomic_cmpxchg
#define TIMES_float(a, b) ((a) * (b))
#define TIMES_double(a, b) ((a) * (b))
#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint16_t ushort
#define uint32_t uint
#define uint64_t ulong
#define INT64_MAX LONG_MAX
#define INT64_MIN LONG_MIN
#define UINT64_MAX ULONG_MAX
#define acosf acos
#define acoshf acosh
#define asinf asin
#define asinhf asinh
#define atanf atan
#define atanhf atanh
#define ceilf ceil
#define copysignf copysign
#define cosf cos
#define coshf cosh
#define erfcf erfc
#define erff erf
#define expf exp
#define expm1f expm1
#define fabsf fabs
#define floorf floor
#define fmaf fma
#define fmodf fmod
#define logf log
#define log1pf log1p
#define powf pow
#define sinf sin
#define sinhf sinh
#define sqrtf sqrt
#define tanf tan
#define tanhf tanh
#define nearbyint rint
#define nearbyintf rint
