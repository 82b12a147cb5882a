/* The CPU's inner loops, once for each instruction set. */
#ifndef FACEVEC_ENGINE_CPU_KERNELS_H
#define FACEVEC_ENGINE_CPU_KERNELS_H

#include "engine/codec/bound.h"

/*
 * Rows that go through the stages of a scan together. Each stage begins by waiting for memory,
 * which so many rows make up for.
 */
#define BLOCK_ROWS 2048

/* Rows whose sums are in registers together. */
#define GROUP_ROWS 8

/* NARROW_STEPS for kernels that sum in 32 bits, which no row is wide enough to overflow. */
#define ANY_STEPS 1024

/* RowTerms of a block, laid out for vector loads. */
typedef struct BlockTerms
{
	_Alignas(CHUNK_BYTES) float base[BLOCK_ROWS];
	float scale[BLOCK_ROWS];
	float centred_norm[BLOCK_ROWS];
	float loss[BLOCK_ROWS];
	float norm[BLOCK_ROWS];
	float weight[BLOCK_ROWS];
	Metric metric;
} BlockTerms;

ANY_DEVICE RowTerms
block_row_terms(const BlockTerms *terms, size_t i)
{
	return (RowTerms){terms->base[i], terms->scale[i], terms->centred_norm[i],
	                  terms->loss[i], terms->norm[i],  terms->weight[i]};
}

/* The dots of a group. */
typedef int32_t Totals __attribute__((vector_size(32), aligned(4), may_alias));

/* From one probe's dots to the next. The padding keeps them out of each other's cache sets. */
#define DOTS_STRIDE(rows) ((rows) + CHUNK_BYTES / sizeof(int32_t))

typedef int32_t BlockDots[DOTS_STRIDE(BLOCK_ROWS)];

/* Dot products of some rows of a plane of nibbles with some probes. */
typedef struct DotTask
{
	const uint8_t *plane;
	size_t width;
	size_t layer_step;    /* unless 0, each chunk of the rows is a plane, this far from the last */
	const uint16_t *rows; /* NULL, as it must be for several probes: the first `count` */
	size_t count; /* whole tiles; or of `rows`, which is padded to GROUP_ROWS with valid ones */
	const int8_t *codes;
	size_t code_bytes; /* of one probe; both halves */
	size_t probes;
	int32_t *dots; /* [probes][DOTS_STRIDE(count)]; for several, aligned and rounded up to 4 */
	const uint8_t *next_plane; /* as wide, and prefetched along the way for many probes */
	const bool *chunks_fit;    /* for each of many probes: may a chunk be summed in 16 bits? */
} DotTask;

typedef struct CpuKernels
{
	const char *name;
	bool (*supported)(void);
	void (*dots)(const DotTask *task);
	void (*read_terms)(Metric metric, const RowScale *scales, const float *norms, size_t count,
	                   BlockTerms *terms);

	/*
	 * These list the rows that may be within the threshold, and return how many. They may write up
	 * to GROUP_ROWS more.
	 */
	size_t (*select_rows)(const BlockTerms *terms, const int32_t *dots, size_t count,
	                      const ProbeTerms *probe, float threshold, uint16_t *rows);
	size_t (*select_hashes)(const uint64_t *hashes, size_t count, uint64_t probe, int threshold,
	                        uint16_t *rows);
} CpuKernels;

extern const CpuKernels portable_kernels;
extern const CpuKernels avx2_kernels;
extern const CpuKernels vnni_kernels;
extern const CpuKernels neon_kernels;

/* The fastest first, ending in NULL. */
extern const CpuKernels *const all_cpu_kernels[];

/* The first that this processor supports, from the time the device is opened. */
extern const CpuKernels *cpu_kernels;

#endif
