#include "postgres.h"

#include "link/put.h"

/* Larger requests fall out of the processor's cache, and make other searches wait. */
#define FULL_PUT_BYTES (4 << 20)

void
put_init(PutWriter *put, size_t start, Shape shape)
{
	Assert(start % sizeof(uint64) == 0);
	*put = (PutWriter){.start = start, .value_bytes = value_bytes(shape)};
	initStringInfo(&put->updates);
	initStringInfo(&put->offsets);
	initStringInfo(&put->tags);
	initStringInfo(&put->nulls);
}

void
put_free(PutWriter *put)
{
	pfree(put->updates.data);
	pfree(put->offsets.data);
	pfree(put->tags.data);
	pfree(put->nulls.data);
}

static size_t
end_of_values(const PutWriter *put)
{
	return put->start + sizeof(PutRequest) + put->counts.rows * put->value_bytes;
}

char *
put_reserve(PutWriter *put, uint32 rows)
{
	size_t end = end_of_values(put);

	return (char *) link_buffer(SERVICE_ENGINE, end + rows * put->value_bytes) + end;
}

void
put_add(PutWriter *put, BlockUpdate update, const PutRow *rows)
{
	appendBinaryStringInfo(&put->updates, (const char *) &update, sizeof update);
	put->counts.blocks++;
	for (uint32 i = 0; update.rows != KEEP_ROWS && i < update.rows; i++, put->counts.rows++)
	{
		appendBinaryStringInfo(&put->offsets, (const char *) &rows[i].root, sizeof rows[i].root);
		if (put->tag_count == 0)
			continue;
		appendBinaryStringInfo(&put->tags, (const char *) rows[i].tags,
		                       put->tag_count * (int) sizeof(int64));
		appendStringInfoChar(&put->nulls, (char) rows[i].nulls);
	}
}

double
put_fullness(const PutWriter *put)
{
	return (double) (put->counts.rows * put->value_bytes + put->updates.len + put->tags.len) /
	       FULL_PUT_BYTES;
}

/* Appends a list to the request, at the next multiple of `alignment`, and empties it. */
static size_t
move_list(StringInfo list, size_t end, size_t alignment)
{
	size_t start = TYPEALIGN(alignment, end);

	end = start + list->len;
	memcpy((char *) link_buffer(SERVICE_ENGINE, end) + start, list->data, list->len);
	resetStringInfo(list);
	return end;
}

size_t
put_finish(PutWriter *put)
{
	size_t end = end_of_values(put);

	Assert(put->counts.rows * put->value_bytes <= MAX_PUT_BYTES);
	end = move_list(&put->updates, end, sizeof(uint64));
	end = move_list(&put->offsets, end, sizeof(uint16));
	if (put->tag_count > 0)
		end = move_list(&put->nulls, move_list(&put->tags, end, sizeof(int64)), sizeof(uint8));
	memcpy((char *) link_buffer(SERVICE_ENGINE, end) + put->start, &put->counts,
	       sizeof put->counts);
	put->counts = (PutRequest){0};
	return end;
}
