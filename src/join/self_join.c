/* Chooses how a self-join gets its candidates, and deals them into tasks for the verifier. */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "heap/rows.h"
#include "join/join_state.h"
#include "join/progress.h"
#include "join/threshold_check.h"
#include "join/verifier.h"
#include "mirror/temporary_cache.h"
#include "search/route.h"

/* A table that is too small for the engine with this many probes is joined in about 1 ms. */
#define PROBES_LIKE_A_JOIN 8

/* A task takes a few milliseconds, and its result a few megabytes even if all its pairs match. */
#define TASK_PAIRS 65536
/* Fetching a row takes as long as comparing this many pairs. */
#define FETCH_PAIRS 16
/* A piece is shared among the workers, but passing a task costs about as much as this many. */
#define FEWEST_TASK_CANDIDATES 64

/* With more candidates a row, most probably cross groups, and listing the groups is cheaper. */
#define MOST_GROUPED_CANDIDATES 32
/* The rows that go to tiles when their candidates do not fit one reply. */
#define ROWS_PAST_LARGE_REPLY (32 * TEMPORARY_BLOCK_ROWS)

/* Rough times in nanoseconds. The first four are for each dimension, and OVERHEAD_DIMS more. */
#define TILE_PAIR_NS 0.08
#define CPU_PAIR_NS 0.004
#define GPU_PAIR_NS 3e-6
#define LOAD_ROW_NS 6
#define OVERHEAD_DIMS 32
#define NEW_CACHE_NS 2e6
#define LIST_ROW_NS 500

typedef struct SelfJoin
{
	FaceJoin *join;
	ScanSpec *spec;
	int workers;
	bool engine_failed;

	/* The table's own cache, while it serves. It gave the pairs with a row before the block. */
	Mirror *mirror;
	BlockNumber next_block;
	uint64 rows_joined;

	/* The current group of members. Its rows before `done` have been dealt with all later ones. */
	uint32 next_group;
	const uint64 *group;
	uint32 count;
	uint32 done;
	bool has_cache;
	TemporaryCache cache;
	double all_pairs;
	double earlier_pairs;

	/* Rows from `done` up to `tiles_end` go to tiles, and the first tile next meets this row. */
	uint32 tiles_end;
	uint32 next_met;

	/* The engine's last piece, as serials. */
	CandidatePair *candidates;
	uint64 candidate_count;
	uint64 candidates_dealt;

	/* The task being made. */
	StringInfo serials;
	StringInfoData roles;
	uint64 work;
} SelfJoin;

static double
pairs_among(double rows)
{
	return rows * Max(rows - 1, 0) / 2;
}

/* The share of a self-join that is done when this share of the rows has met all later ones. */
static double
triangle_share(double rows)
{
	return rows * (2 - rows);
}

static double
width(const SelfJoin *self)
{
	return self->spec->shape.dims + OVERHEAD_DIMS;
}

static double
engine_time(const SelfJoin *self, double rows)
{
	return pairs_among(rows) * width(self) * (engine_expects_gpu() ? GPU_PAIR_NS : CPU_PAIR_NS);
}

static double
temporary_cache_time(const SelfJoin *self, double rows)
{
	return NEW_CACHE_NS + rows * width(self) * LOAD_ROW_NS + engine_time(self, rows);
}

static double
tiles_time(const SelfJoin *self, double rows)
{
	return pairs_among(rows) * width(self) * TILE_PAIR_NS / Max(self->workers, 1);
}

/* Whether joining every row and dropping the pairs across groups beats joining group by group. */
static bool
whole_is_faster(const SelfJoin *self, const RowSample *sample)
{
	double size = 1 + sample->group_share * sample->rows;
	double each = fmin(tiles_time(self, size), temporary_cache_time(self, size));

	return engine_time(self, sample->rows) <= sample->rows * (LIST_ROW_NS + each / size);
}

static void
list_members(SelfJoin *self)
{
	Members *members = self->join->a;

	members_list(members, row_id(self->next_block, 0));
	for (uint32 i = 0, start = 0; i < members->group_count; start = members->group_ends[i++])
		self->all_pairs += pairs_among(members->group_ends[i] - start);
}

static void
take_piece(SelfJoin *self, const PairsReply *piece)
{
	SearchReport *report = &self->join->report;

	self->candidates =
		repalloc_huge(self->candidates, Max(piece->count, 1) * sizeof(CandidatePair));
	memcpy(self->candidates, piece + 1, piece->count * sizeof(CandidatePair));
	self->candidate_count = piece->count;
	self->candidates_dealt = 0;
	report_path(report, piece->on_gpu ? PATH_GPU : PATH_CPU);
	report->rows_scanned += piece->rows_joined;
	report->candidates_verified += piece->count;
	report->rounds++;
}

static void
ask_own_cache(SelfJoin *self)
{
	const JoinRequest *request = &self->join->request;
	Mirror *mirror = self->mirror;
	PairsRequest question = {mirror->key, mirror->stamp, request->max_distance, request->metric,
	                         self->next_block};
	Reply reply = mirror_call(mirror, OP_PAIRS, &question, sizeof question, NULL, 0);
	const PairsReply *piece = reply.body;

	self->join->report.pages_refreshed = mirror->pages_refreshed;
	if (reply.status != STATUS_SUCCESS ||
	    (request->a.within != NO_GROUPS &&
	     piece->count > MOST_GROUPED_CANDIDATES * piece->rows_joined))
	{
		self->mirror = NULL;
		list_members(self);
		return;
	}
	take_piece(self, piece);
	self->next_block = piece->next_block;
	self->rows_joined += piece->rows_joined;
	progress_compared(
		triangle_share((double) self->rows_joined / (double) Max(piece->rows_total, 1)));
	question.first_block = self->next_block;
	if (self->next_block < self->spec->heaps[0].blocks)
		link_send_early(OP_PAIRS, &question, sizeof question);
	else
		self->mirror = NULL;
}

static void
show_group_progress(const SelfJoin *self)
{
	double share = triangle_share((double) self->done / self->count);

	progress_compared((self->earlier_pairs + pairs_among(self->count) * share) / self->all_pairs);
}

static void
read_member(void *source, uint32 number, void *value)
{
	const SelfJoin *self = source;

	store_values(self->join->a->store, &self->group[number], 1, value);
}

static void
close_cache(SelfJoin *self)
{
	if (self->has_cache)
		temporary_cache_close(&self->cache);
	self->has_cache = false;
}

static void
use_tiles(SelfJoin *self, uint32 rows)
{
	self->tiles_end = self->done + Min(rows, self->count - self->done);
	self->next_met = self->done;
}

static void
ask_temporary_cache(SelfJoin *self)
{
	const JoinRequest *request = &self->join->request;
	PairsRequest question = {self->cache.key, self->cache.stamp, request->max_distance,
	                         request->metric, self->done / TEMPORARY_BLOCK_ROWS};
	Reply reply = temporary_cache_call(&self->cache, RelationGetRelationName(self->spec->relation),
	                                   OP_PAIRS, &question, sizeof question);
	const PairsReply *piece = reply.body;

	Assert(self->done % TEMPORARY_BLOCK_ROWS == 0);
	if (reply.status != STATUS_SUCCESS)
	{
		self->engine_failed = reply.status != STATUS_TOO_LARGE;
		use_tiles(self, self->engine_failed ? self->count : ROWS_PAST_LARGE_REPLY);
		return;
	}
	take_piece(self, piece);
	for (CandidatePair *pair = self->candidates; pair < self->candidates + piece->count; pair++)
		*pair = (CandidatePair){self->group[temporary_row_number(pair->a)],
		                        self->group[temporary_row_number(pair->b)]};
	self->done = Min(self->count, (uint64) piece->next_block * TEMPORARY_BLOCK_ROWS);
	show_group_progress(self);
}

static bool
start_next_group(SelfJoin *self)
{
	const Members *members = self->join->a;

	close_cache(self);
	if (self->next_group == members->group_count)
		return false;

	uint32 start = self->next_group > 0 ? members->group_ends[self->next_group - 1] : 0;
	bool is_forced = engine_is_forced() && self->join->request.a.within == NO_GROUPS;

	self->earlier_pairs += pairs_among(self->count);
	self->group = members->serials.items + start;
	self->count = members->group_ends[self->next_group++] - start;
	self->tiles_end = 0;
	self->done = self->count > 1 ? 0 : self->count;
	self->has_cache =
		self->count > 1 && engine_is_allowed() && !self->engine_failed &&
		(is_forced || temporary_cache_time(self, self->count) < tiles_time(self, self->count));
	if (self->has_cache)
		self->cache = temporary_cache_open(self->spec->shape, self->count, read_member, self);
	else
		use_tiles(self, self->count);
	return true;
}

static void
deal_row(SelfJoin *self, uint64 serial, int role)
{
	append_record(self->serials, serial);
	appendStringInfoChar(&self->roles, (char) role);
	self->work += FETCH_PAIRS;
}

/* Takes one worker's share of the piece, so that all of it is verified while the next is made. */
static void
deal_candidates(SelfJoin *self)
{
	uint64 share = self->candidate_count / Max(self->workers, 1) + 1;
	uint64 most = Min(Max(share, FEWEST_TASK_CANDIDATES), TASK_PAIRS);
	const CandidatePair *first = self->candidates + self->candidates_dealt;
	const CandidatePair *end = first + Min(most, self->candidate_count - self->candidates_dealt);

	for (const CandidatePair *pair = first; pair < end; pair++)
	{
		if (pair == first || pair->a != pair[-1].a)
			deal_row(self, pair->a, ROLE_EMPTIES_TILE | ROLE_ENTERS_TILE);
		deal_row(self, pair->b, ROLE_MEETS_TILE);
	}
	self->candidates_dealt += end - first;
	self->work = TASK_PAIRS;
}

/* One tile and some later rows. The first time, the tile's rows meet one another too. */
static void
deal_tile(SelfJoin *self)
{
	uint32 size = Min(tile_rows(self->spec->shape), self->tiles_end - self->done);
	int role = ROLE_ENTERS_TILE | (self->next_met == self->done ? ROLE_MEETS_TILE : 0);
	uint32 first = Max(self->next_met, self->done + size);
	uint32 end = Min(self->count, first + TASK_PAIRS / size);

	for (uint32 i = 0; i < size; i++)
		deal_row(self, self->group[self->done + i], role | (i == 0 ? ROLE_EMPTIES_TILE : 0));
	for (uint32 i = first; i < end; i++)
		deal_row(self, self->group[i], ROLE_MEETS_TILE);
	self->work += (uint64) size * (size / 2 + end - first);
	self->next_met = end;
	if (end == self->count)
	{
		self->next_met = self->done += size;
		self->join->report.rows_scanned += size;
		show_group_progress(self);
	}
}

static bool
make_task(void *source, StringInfo input)
{
	SelfJoin *self = source;
	VerifierHead head = {self->join->request.metric, 0, self->join->request.max_distance};

	append_record(input, head);
	self->serials = input;
	resetStringInfo(&self->roles);
	for (self->work = 0; self->work < TASK_PAIRS;)
	{
		CHECK_FOR_INTERRUPTS();
		if (self->candidates_dealt < self->candidate_count)
			deal_candidates(self);
		else if (self->mirror)
			ask_own_cache(self);
		else if (self->done < self->tiles_end)
			deal_tile(self);
		else if (self->done < self->count)
			ask_temporary_cache(self);
		else if (!start_next_group(self))
			break;
	}
	((VerifierHead *) input->data)->count = self->roles.len;
	appendBinaryStringInfoNT(input, self->roles.data, self->roles.len);
	return self->roles.len > 0;
}

/* The table's cache holds the rows that a predicate rejects, which must move no count or time. */
static void
choose_own_cache(SelfJoin *self)
{
	const JoinRequest *request = &self->join->request;
	ScanSpec *spec = self->spec;

	if (spec->heap_count != 1 || spec->predicate || !rows_find_dims(spec) ||
	    !(self->mirror = route_mirror(spec, 0, PROBES_LIKE_A_JOIN)))
		return;

	RowSample sample = sample_heap(request->a);

	if (request->a.within == NO_GROUPS || whole_is_faster(self, &sample))
		check_threshold(request, &sample, NULL, sample.group_share * pairs_among(sample.rows));
	else
		self->mirror = NULL;
}

void
self_join_start(FaceJoin *join)
{
	SelfJoin *self = palloc(sizeof *self);
	Members *members = join->a;

	*self = (SelfJoin){.join = join,
	                   .spec = join->request.a.spec,
	                   .workers = crew_size(join->request.a.spec, 0),
	                   .candidates = palloc(sizeof(CandidatePair))};
	initStringInfo(&self->roles);
	choose_own_cache(self);
	if (!self->mirror)
	{
		list_members(self);

		RowSample sample = sample_serials(members->store, members->serials);

		check_threshold(&join->request, &sample, NULL, self->all_pairs);
		/* Under a filter, far fewer rows may be left than the table's size suggests. */
		self->workers = (int) fmin(self->workers, self->all_pairs / TASK_PAIRS +
		                                              sample.rows * FETCH_PAIRS / TASK_PAIRS);
	}
	join->self = self;
	join->crew = verifier_begin(members->store, self->workers, make_task, self);
}

void
self_join_end(SelfJoin *self)
{
	close_cache(self);
	link_scrub(SERVICE_ENGINE);
}
