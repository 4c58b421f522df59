/* What the core needs beyond standard C. On Windows it uses only Microsoft's intrinsics, which mingw-w64 has too. */

#pragma once
#include <stdint.h>

typedef struct { uint64_t high, low; } Wide; /* an integer of 128 bits */

#ifdef _WIN32

#include <intrin.h>
#ifdef _MSC_VER
#pragma fp_contract(off)
#endif

__declspec(dllimport) int __stdcall SwitchToThread(void);
#define YIELD_THREAD SwitchToThread

/* Each of these is a full barrier, so on x86 a plain load is in order with them. */
#define ATOMIC_ADD _InterlockedExchangeAdd64
#define ATOMIC_OR _InterlockedOr64
#define ATOMIC_EXCHANGE _InterlockedExchange64
#define ATOMIC_COMPARE_EXCHANGE(place, expected, value) _InterlockedCompareExchange64(place, value, expected)

#ifdef _M_ARM64
#define ATOMIC_LOAD(place) ((int64_t)__ldar64((volatile unsigned __int64 *)(place)))
#define PREFETCH __prefetch
#define FULL_PRODUCT(a, b, high) (*(high) = __umulh(a, b), (a) * (b))
#else
#define ATOMIC_LOAD(place) (*(volatile int64_t *)(place))
#define PREFETCH(place) _mm_prefetch((const char *)(place), _MM_HINT_T0)
#define FULL_PRODUCT _umul128
#endif

static inline Wide multiply_add(Wide a, Wide b, Wide c) {
    uint64_t high, low = FULL_PRODUCT(a.low, b.low, &high) + c.low;
    return (Wide){high + a.low * b.high + a.high * b.low + c.high + (low < c.low), low};
}

#else

#include <sched.h>
#define YIELD_THREAD sched_yield

#define ATOMIC_ADD(place, value) __atomic_fetch_add(place, value, __ATOMIC_SEQ_CST)
#define ATOMIC_OR(place, value) __atomic_fetch_or(place, value, __ATOMIC_SEQ_CST)
#define ATOMIC_EXCHANGE(place, value) __atomic_exchange_n(place, value, __ATOMIC_SEQ_CST)
#define ATOMIC_COMPARE_EXCHANGE __sync_val_compare_and_swap
#define ATOMIC_LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define PREFETCH __builtin_prefetch

#define JOINED(wide) ((__uint128_t)wide.high << 64 | wide.low)
static inline Wide multiply_add(Wide a, Wide b, Wide c) {
    __uint128_t result = JOINED(a) * JOINED(b) + JOINED(c);
    return (Wide){(uint64_t)(result >> 64), (uint64_t)result};
}

#endif
