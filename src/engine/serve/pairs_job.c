/*
 * A piece of a self-join: the rows of some blocks are the probes, decoded from their own codes.
 * Pieces are named by block and not by slot, because a refresh between two of them moves rows
 * between slots.
 */
#include <assert.h>
#include <stdlib.h>

#include "engine/base/working.h"
#include "engine/pass/answer.h"
#include "engine/serve/scheduler.h"

/* Fewer would spend more on the request than on the pass. */
#define FEWEST_PIECE_ROWS 256

/* Passed from one piece to the next, which saves zeroing it each time. */
static Scratch spare_records;

typedef struct PairsJob
{
	Job job;
	PairsRequest request;
	uint64_t coding; /* the store's when the records were read */
	uint32_t next_block;
	RowId *rows; /* of the probes, by block */
	Scratch records;
	size_t record_bytes;
	CandidateList candidates;
	CandidatePair *pairs;
	size_t pair_count;
	size_t pair_capacity;
} PairsJob;

static bool
aim(Job *job, Pass *pass)
{
	const PairsJob *join = (PairsJob *) job;
	Cache *cache = cache_fresh(&join->request.key, join->request.stamp);

	if (!cache || cache->store.coding != join->coding)
	{
		client_report(job->client, STATUS_STALE);
		return false;
	}
	pass->metric = join->request.metric;
	return pass_add_cache(pass, cache, NULL);
}

static void
ask(Job *job, Pass *pass, uint32_t count)
{
	const PairsJob *join = (PairsJob *) job;
	PassCache *own = &pass->caches[0];

	if (count > 0)
		own->skipped_slots = rowmap_first_slot_from(
			&own->cache->map, row_id(row_block(join->rows[job->answered]), 0));
	for (size_t p = job->answered; p < job->answered + count; p++)
		pass->questions[pass->count++] = (ProbeRequest){
			.record = (const uint8_t *) join->records.memory + p * join->record_bytes,
			.want = WANT_ALL,
			.max_distance = join->request.max_distance,
		};
}

static Status
take(Job *job, const Pass *pass, uint32_t index)
{
	PairsJob *join = (PairsJob *) job;
	RowId row = join->rows[job->answered];
	uint32_t next = job->answered + 1;
	size_t size = answer_size(pass, index);

	if (size == ANSWER_LOST || join->pair_count + size > MAX_PASS_CANDIDATES)
		return STATUS_TOO_LARGE;
	join->candidates.count = 0;
	answer_append(pass, index, &join->candidates);

	join->pairs = working_reserve(join->pairs, &join->pair_capacity,
	                              join->pair_count + join->candidates.count, sizeof(CandidatePair));
	for (size_t i = 0; i < join->candidates.count; i++)
		if (join->candidates.items[i].row > row)
			join->pairs[join->pair_count++] = (CandidatePair){row, join->candidates.items[i].row};

	if (join->pair_count > MIN(REPLY_CANDIDATES, candidates_with_room()) && next < job->probes &&
	    row_block(join->rows[next]) != row_block(row))
	{
		job->probes = next;
		join->next_block = row_block(join->rows[next]);
	}
	job->answered = next;
	return STATUS_SUCCESS;
}

static int
compare_pairs(const void *left, const void *right)
{
	const CandidatePair *x = left, *y = right;
	return x->a != y->a ? (x->a > y->a) - (x->a < y->a) : (x->b > y->b) - (x->b < y->b);
}

/* The blocks of their first rows are in order already. */
static void
sort_pairs(CandidatePair *pairs, size_t count)
{
	for (size_t begin = 0, end = 0; begin < count; begin = end)
	{
		while (end < count && row_block(pairs[end].a) == row_block(pairs[begin].a))
			end++;
		assert(end == count || pairs[end].a > pairs[begin].a);
		qsort(pairs + begin, end - begin, sizeof *pairs, compare_pairs);
	}
}

static void
reply(Job *job, const Pass *pass)
{
	PairsJob *join = (PairsJob *) job;
	PairsReply *header =
		client_reply_buffer(job->client, sizeof *header + join->pair_count * sizeof(CandidatePair));
	size_t count = 0;

	if (!header)
		return;
	sort_pairs(join->pairs, join->pair_count);

	CandidatePair *pairs = (CandidatePair *) (header + 1);
	for (size_t i = 0; i < join->pair_count; i++)
		if (i == 0 || compare_pairs(&join->pairs[i], &join->pairs[i - 1]) != 0)
			pairs[count++] = join->pairs[i];
	*header = (PairsReply){count, job->probes, pass->chosen.count, join->next_block, pass->on_gpu};
	client_reply(job->client, sizeof *header + count * sizeof(CandidatePair));
}

static void
free_join(Job *job)
{
	PairsJob *join = (PairsJob *) job;

	scratch_free(&spare_records);
	spare_records = join->records;
	free(join->rows);
	candidate_list_free(&join->candidates);
	working_free(join->pairs, join->pair_capacity, sizeof(CandidatePair));
	free(join);
}

/* Takes whole blocks, as many as fill one pass. */
static SlotList
choose_probes(const Cache *cache, uint32_t first_block, uint32_t *next_block)
{
	size_t most = MAX(pass_width_for(cache), FEWEST_PIECE_ROWS);
	SlotList slots = {0};

	for (*next_block = first_block; *next_block < cache->map.blocks_used; ++*next_block)
	{
		size_t before = slots.count;
		rowmap_block_slots(&cache->map, *next_block, &slots);
		if (slots.count > most && before > 0)
		{
			slots.count = before;
			return slots;
		}
	}
	*next_block = NO_MORE_BLOCKS;
	return slots;
}

/* NULL if the client has been refused. */
static Job *
pairs_job(Client *client, const PairsRequest *request)
{
	static const JobKind kind = {aim, NULL, ask, take, reply, free_join};
	Cache *cache = cache_fresh(&request->key, request->stamp);

	if (!cache)
	{
		client_report(client, STATUS_STALE);
		return NULL;
	}

	/* A probe needs neither layers nor tags, which end a record. */
	Store codes = cache->store;

	codes.layout = layout_with_tags(layout_with_layers(codes.layout, 0), 0);

	PairsJob *join = allocate_zeroed(1, sizeof(PairsJob));
	SlotList slots = choose_probes(cache, request->first_block, &join->next_block);
	join->job = (Job){
		.kind = &kind,
		.client = client,
		.probes = slots.count,
		.widest = MAX_PASS_PROBES,
	};
	join->request = *request;
	join->coding = cache->store.coding;
	join->record_bytes = codes.layout.record_bytes;
	join->records = spare_records;
	spare_records = (Scratch){0};
	join->rows = allocate_zeroed(slots.count, sizeof(RowId));
	for (size_t i = 0; i < slots.count; i++)
		join->rows[i] = rowmap_row(&cache->map, slots.items[i]);

	uint8_t *records = scratch_take(&join->records, slots.count * join->record_bytes);
	Status status = store_transfer(&codes, &(Transfer){TO_HOST, slots.items, slots.count, records});
	free(slots.items);
	if (status == STATUS_SUCCESS)
		return &join->job;
	client_report(client, status);
	free_join(&join->job);
	return NULL;
}

void
pairs_scrub(void)
{
	scratch_scrub(&spare_records);
}

bool
handle_pairs(Client *client, const char *body, size_t length)
{
	const PairsRequest *request = (const PairsRequest *) body;

	if (length != sizeof *request ||
	    !is_valid_question(&request->key, request->metric, request->max_distance))
		return false;

	Job *job = pairs_job(client, request);
	if (job)
		scheduler_add(job);
	return true;
}
