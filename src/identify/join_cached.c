/*
 * Joins a whole heap on its cache, and reads only the rows that the engine proposes.
 *
 * The cache holds every version that the snapshot sees, and keeps it while the snapshot lives. A
 * piece is named by heap blocks and a pair by its roots, so a refresh or a restart of the engine
 * between two pieces neither drops nor repeats a pair.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

#include "identify/join.h"

#define ROOTS_PER_FETCH 256

typedef struct Sample
{
	size_t value_length;
	char *values;
	int count;
} Sample;

typedef struct Verifier
{
	SelfJoin *join;
	const CandidatePair *next;
	const CandidatePair *end;
	const Row *a;
} Verifier;

static bool
keep_sampled(const Row *row, void *argument)
{
	Sample *sample = argument;

	if (row->value)
		memcpy(sample->values + sample->count++ * sample->value_length, row->value,
		       sample->value_length);
	return true;
}

static int
line_pointers(Relation table, BlockNumber block)
{
	Buffer buffer = ReadBuffer(table, block);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	int count = PageGetMaxOffsetNumber(BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);
	return count;
}

static int
compare_roots(const void *left, const void *right)
{
	RowId a = *(const RowId *) left, b = *(const RowId *) right;

	return (a > b) - (a < b);
}

/* Draws line pointers at random, which also tells how many rows there are. */
static void
judge_heap(const SelfJoin *join)
{
	const Heap *part = &join->target->spec.heaps[0];
	size_t value_length = value_bytes(join->target->spec.shape);
	Sample sample = {value_length, palloc(GUARD_SAMPLE_ROWS * value_length)};
	RowId roots[4 * GUARD_SAMPLE_ROWS];
	size_t draws = 0, tried = 0;
	double pointers = 0;
	pg_prng_state random;

	pg_prng_seed(&random, 0);
	for (; part->blocks > 0 && draws < lengthof(roots); draws++)
	{
		BlockNumber block = pg_prng_uint64_range(&random, 0, part->blocks - 1);
		int count = Max(line_pointers(part->table, block), 1);

		CHECK_FOR_INTERRUPTS();
		pointers += (double) count * part->blocks / (4 * GUARD_SAMPLE_ROWS);
		roots[draws] = row_id(block, pg_prng_uint64_range(&random, FirstOffsetNumber, count));
	}
	qsort(roots, draws, sizeof *roots, compare_roots);
	draws = qunique(roots, draws, sizeof *roots, compare_roots);

	/* Dead rows give nothing, so go on until the sample is full. */
	for (; tried < draws && sample.count < GUARD_SAMPLE_ROWS; tried++)
	{
		size_t chosen = pg_prng_uint64_range(&random, tried, draws - 1);

		rows_fetch(join->target, 0, &roots[chosen], 1, keep_sampled, &sample);
		roots[chosen] = roots[tried];
	}

	double rows = pointers * sample.count / (double) Max(tried, 1);

	judge_threshold(join, sample.values, sample.count, rows * (rows - 1) / 2);
	pfree(sample.values);
}

static bool
verify_second(const Row *b, void *argument)
{
	Verifier *verifier = argument;
	SelfJoin *join = verifier->join;

	if (b->value)
	{
		double distance =
			value_distance(join->metric, verifier->a->value, b->value, join->target->spec.shape);

		if (distance <= join->max_distance)
			join_report_pair(join, verifier->a, b, distance);
	}
	return true;
}

static bool
verify_first(const Row *a, void *argument)
{
	Verifier *verifier = argument;
	RowId roots[ROOTS_PER_FETCH];
	size_t count;

	while (verifier->next->a < a->root)
		verifier->next++;
	verifier->a = a;
	do
	{
		for (count = 0; count < ROOTS_PER_FETCH && verifier->next < verifier->end &&
		                verifier->next->a == a->root;
		     count++)
			roots[count] = verifier->next++->b;
		if (a->value)
			rows_fetch(verifier->join->target, 0, roots, count, verify_second, verifier);
	} while (count == ROOTS_PER_FETCH);
	return true;
}

static void
verify_piece(SelfJoin *join, const PairsReply *piece)
{
	const CandidatePair *pairs = (const CandidatePair *) (piece + 1);
	Verifier verifier = {join, pairs, pairs + piece->count};
	RowId *firsts = palloc(piece->rows_joined * sizeof *firsts);
	size_t count = 0;

	for (uint64 i = 0; i < piece->count; i++)
		if (i == 0 || pairs[i].a != pairs[i - 1].a)
			firsts[count++] = pairs[i].a;
	rows_fetch(join->target, 0, firsts, count, verify_first, &verifier);
	pfree(firsts);
}

bool
join_cached(SelfJoin *join, Mirror *mirror)
{
	uint64 rows_joined = 0;

	judge_heap(join);
	if (join->visit_row)
	{
		rows_scan(join->target, 0, join->visit_row, join->argument);
		join->rows_done(join->argument);
	}
	/* A spooled join that takes over must do neither again. */
	join->force = true;
	join->visit_row = NULL;

	while (join->done_blocks < join->target->spec.heaps[0].blocks)
	{
		PairsRequest request = {mirror->key, mirror->stamp, join->max_distance, join->metric,
		                        join->done_blocks};
		Reply reply = mirror_call(mirror, OP_PAIRS, &request, sizeof request, NULL, 0);

		if (reply.status != STATUS_SUCCESS)
			break;

		PairsReply *piece = join_take_piece(join, reply);

		progress_phase(PHASE_COMPARING);
		verify_piece(join, piece);
		rows_joined += piece->rows_joined;
		progress_compared(
			triangle_share((double) rows_joined / (double) Max(piece->rows_total, 1)));
		join->done_blocks = piece->next_block;
		pfree(piece);
	}
	link_scrub(SERVICE_ENGINE);
	join->report.pages_refreshed = mirror->pages_refreshed;
	return join->done_blocks >= join->target->spec.heaps[0].blocks;
}
