#include "engine/cache/progress.h"

#include <stdlib.h>

#include "common/service/memory.h"

#define WORD_BITS 64

Progress
progress_begin(uint32_t blocks)
{
	return (Progress){allocate_zeroed(blocks / WORD_BITS + 1, sizeof(uint64_t)), blocks, blocks, 0};
}

void
progress_free(Progress *progress)
{
	free(progress->done);
	*progress = (Progress){0};
}

bool
progress_is_done(const Progress *progress, uint32_t block)
{
	return block >= progress->blocks || progress->done[block / WORD_BITS] >> block % WORD_BITS & 1;
}

void
progress_mark(Progress *progress, BlockRun run)
{
	uint32_t end = MIN((uint64_t) run.first + run.count, progress->blocks);

	for (uint32_t block = run.first; block < end; block++)
	{
		progress->left -= !progress_is_done(progress, block);
		progress->done[block / WORD_BITS] |= (uint64_t) 1 << block % WORD_BITS;
	}
}

BlockRun
progress_next(Progress *progress, uint32_t most)
{
	uint64_t first = progress->cursor;
	uint32_t count = 0;

	if (progress->left == 0)
		return (BlockRun){0};
	while (progress_is_done(progress, first))
	{
		if (first >= progress->blocks)
			first = 0;
		else if (progress->done[first / WORD_BITS] == UINT64_MAX)
			first += WORD_BITS - first % WORD_BITS;
		else
			first++;
	}
	while (count < most && !progress_is_done(progress, first + count))
		count++;
	progress->cursor = first + count;
	return (BlockRun){first, count};
}
