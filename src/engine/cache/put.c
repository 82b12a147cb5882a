#include "engine/cache/put.h"

#include <assert.h>
#include <string.h>

#include "engine/codec/layout.h"

bool
put_read(Put *put, char *body, size_t length, Shape shape, uint32_t tag_count)
{
	if (length < sizeof(PutRequest))
		return false;

	PutRequest head = *(const PutRequest *) body;
	size_t bytes = head.rows * value_bytes(shape), rows = 0;
	size_t updates_at = round_up(sizeof head + bytes, sizeof(uint64_t));
	size_t offsets_at = updates_at + head.blocks * sizeof(BlockUpdate);
	size_t offsets_end = offsets_at + head.rows * sizeof(uint16_t);
	size_t tags_at = tag_count ? round_up(offsets_end, sizeof(int64_t)) : 0;
	size_t nulls_at = tags_at + (size_t) head.rows * tag_count * sizeof(int64_t);

	if (bytes > MAX_PUT_BYTES || length < (tag_count ? nulls_at + head.rows : offsets_end))
		return false;
	*put = (Put){
		.value_bytes = value_bytes(shape),
		.tag_count = tag_count,
		.blocks = head.blocks,
		.rows = head.rows,
		.updates = (BlockUpdate *) (body + updates_at),
		.values = (uint8_t *) body + sizeof head,
		.offsets = (uint16_t *) (body + offsets_at),
		.tags = (int64_t *) (body + tags_at),
		.nulls = (uint8_t *) body + nulls_at,
	};
	for (size_t b = 0; b < put->blocks; b++)
	{
		if (put->updates[b].block == NO_MORE_BLOCKS)
			return false;
		rows += rows_of_update(&put->updates[b]);
	}
	return rows == put->rows;
}

static void
move_items(void *items, size_t size, size_t to, size_t from, size_t count)
{
	memmove((char *) items + to * size, (char *) items + from * size, count * size);
}

static void
move_rows(const Put *put, size_t to, size_t from, size_t count)
{
	move_items(put->values, put->value_bytes, to, from, count);
	move_items(put->offsets, sizeof(uint16_t), to, from, count);
	move_items(put->tags, put->tag_count * sizeof(int64_t), to, from, count);
	move_items(put->nulls, put->tag_count > 0, to, from, count);
}

void
put_sift(Put *put, Verdict (*judge)(const void *context, const BlockUpdate *update),
         const void *context)
{
	size_t blocks = 0, rows = 0;

	for (size_t b = 0, row = 0; b < put->blocks; b++)
	{
		BlockUpdate update = put->updates[b];
		Verdict verdict = judge(context, &update);
		size_t count = rows_of_update(&update);

		if (verdict != TAKE_BLOCK)
			update.rows = KEEP_ROWS;
		else if (rows != row)
			move_rows(put, rows, row, count);
		if (verdict != SKIP_BLOCK)
			put->updates[blocks++] = update;
		rows += rows_of_update(&update);
		row += count;
	}
	put->blocks = blocks;
	put->rows = rows;
}

Put
put_cut(Put *put, size_t rows)
{
	Put head = *put;

	assert(put->blocks > 0);
	head.blocks = head.rows = 0;
	do
		head.rows += rows_of_update(&put->updates[head.blocks++]);
	while (head.blocks < put->blocks &&
	       head.rows + rows_of_update(&put->updates[head.blocks]) <= rows);

	put->blocks -= head.blocks;
	put->rows -= head.rows;
	put->updates += head.blocks;
	put->values += head.rows * put->value_bytes;
	put->offsets += head.rows;
	put->tags += head.rows * put->tag_count;
	put->nulls += put->tag_count ? head.rows : 0;
	return head;
}
