/* Which blocks a sweep has visited, and which it hands out next. */
#ifndef FACEVEC_ENGINE_CACHE_PROGRESS_H
#define FACEVEC_ENGINE_CACHE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct Progress
{
	uint64_t *done; /* a bit for each block */
	uint32_t blocks;
	uint32_t left;
	uint32_t cursor;
} Progress;

typedef struct BlockRun
{
	uint32_t first;
	uint32_t count;
} BlockRun;

extern Progress progress_begin(uint32_t blocks);
extern void progress_free(Progress *progress);

/* Blocks past the sweep's end count as done. */
extern bool progress_is_done(const Progress *progress, uint32_t block);
extern void progress_mark(Progress *progress, BlockRun run);

/* At most `most` blocks that are not done, going round and round until none is left. */
extern BlockRun progress_next(Progress *progress, uint32_t most);

#endif
