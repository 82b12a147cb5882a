/*
 * Hopper's asynchronous matrix product, for four warps together:
 *
 *     dots[64][128] += rows[64][32] . probes[128][32]      signed bytes, summed in 32 bits
 *
 * A warp has 16 of the rows. Lane 4 g + t gives bytes 4 t to 4 t + 3 and 4 t + 16 to 4 t + 19 of
 * rows g and g + 8, and gets dots[4 j + 2 r + p] for row g + 8 r and probe 8 j + 2 t + p. The
 * probes are in shared memory, in cores of 8 probes by 16 bytes.
 */
#ifndef FACEVEC_CUDA_WGMMA_CUH
#define FACEVEC_CUDA_WGMMA_CUH

#include "engine/kernel.cuh"

#define WARPGROUP_THREADS 128
#define PRODUCT_PROBES 128
#define PRODUCT_DOTS 64 /* of a lane */
#define CORE_BYTES 128

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The core of the next 16 bytes follows at once, that of the next 8 probes after `group_bytes`. */
DEVICE uint64_t
describe_probes(const void *first_core, uint32_t group_bytes)
{
	return (uint64_t) (group_bytes >> 4) << 32 | CORE_BYTES >> 4 << 16 |
	       (__cvta_generic_to_shared(first_core) & 0x3FFFF) >> 4;
}

/* The description of what lies so many bytes further on. */
DEVICE uint64_t
probes_after(uint64_t description, uint32_t bytes)
{
	return description + (bytes >> 4);
}

/* Lets the matrix units see this thread's writes to shared memory, after the next barrier. */
DEVICE void
publish_probes(void)
{
	asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Orders earlier uses of the registers before the products. */
DEVICE void
begin_products(void)
{
	asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define FOUR_DOTS(i) "+r"(dots[i]), "+r"(dots[i + 1]), "+r"(dots[i + 2]), "+r"(dots[i + 3])
#define SIXTEEN_DOTS(i) FOUR_DOTS(i), FOUR_DOTS(i + 4), FOUR_DOTS(i + 8), FOUR_DOTS(i + 12)

/* Without `adds` it overwrites the dots. */
DEVICE void
queue_product(int32_t dots[PRODUCT_DOTS], uint2 upper_row, uint2 lower_row, uint64_t probes,
              bool adds)
{
	asm volatile(
		"{ .reg .pred adds; setp.ne.b32 adds, %69, 0;"
		"wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {"
		"%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
		"%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
		"%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
		"%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "
		"}, {%64, %65, %66, %67}, %68, adds; }"
		: SIXTEEN_DOTS(0), SIXTEEN_DOTS(16), SIXTEEN_DOTS(32), SIXTEEN_DOTS(48)
		: "r"(upper_row.x), "r"(lower_row.x), "r"(upper_row.y), "r"(lower_row.y), "l"(probes),
		  "r"((int) adds));
}

/* Naming the dots keeps the compiler from reading them before the wait. */
DEVICE void
await_products(int32_t dots[PRODUCT_DOTS])
{
	asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
	             : SIXTEEN_DOTS(0), SIXTEEN_DOTS(16), SIXTEEN_DOTS(32), SIXTEEN_DOTS(48)::"memory");
}

#endif
#endif
