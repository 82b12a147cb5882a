/*
 * A search of many caches under a condition must be a search of one table that holds only the
 * chosen rows. Usage: [cpu|gpu [CASES]]
 */
#include <math.h>
#include <string.h>

#include "common/service/memory.h"
#include "engine/contract.h"
#include "engine/cpu/kernels.h"
#include "engine/samples.h"
#include "engine/variants.h"

#define MOST_PARTITIONS 40
#define MOST_VALUES 1500000
#define MOST_PRODUCTS 20000000
#define MOST_MEMBERS 100000
#define FIRST_PROBE 1000000000
#define CLIENTS 4
#define NOT_CHOSEN SIZE_MAX

/* What the condition's tags stand for. Each partition stores them in an order of its own. */
typedef enum Column
{
	COLUMN_NUMBER, /* the row's, so a range of it chooses whole tiles */
	COLUMN_TENANT, /* 0 to 999 at random, or null */
	COLUMN_WIDE,   /* any 64 bits, the extremes among them, or null */
	COLUMNS,
} Column;

/* Partition p has the rows from starts[p] up to starts[p + 1]. */
typedef struct Family
{
	Table whole;
	Kind kind;
	uint32_t count;
	size_t starts[MOST_PARTITIONS + 1];
	SearchedCache caches[MOST_PARTITIONS];
} Family;

typedef struct Condition
{
	ConditionStep steps[MAX_CONDITION_STEPS];
	uint32_t step_count;
	int64_t members[MOST_MEMBERS];
	size_t member_count;
} Condition;

static uint64_t state;
static Placement placement;

static size_t
below(size_t limit)
{
	return next_random(&state) % limit;
}

/* False for a null. */
static bool
tag_of(size_t row, Column column, int64_t *value)
{
	static const int64_t extremes[] = {INT64_MIN, INT64_MAX, 0, -1};
	uint64_t seed = row * COLUMNS + column, bits = next_random(&seed);

	if (column == COLUMN_WIDE)
		*value = bits % 8 < 4 ? extremes[bits % 8] : (int64_t) bits;
	else
		*value = (int64_t) (column == COLUMN_NUMBER ? row : bits % 1000);
	return column == COLUMN_NUMBER || next_random(&seed) % 16 > 0;
}

static void
load_partition(Channel *channel, Family *family, uint32_t p, bool shares_codebook)
{
	static uint32_t version;
	size_t first = family->starts[p], rows = family->starts[p + 1] - first;
	size_t count = COLUMNS + below(MAX_TAGS - COLUMNS + 1), turn = below(count);
	int64_t *values = allocate_zeroed(rows * count, sizeof *values);
	uint8_t *nulls = allocate_zeroed(rows, 1);
	RigTags tags = {{0}, values, nulls, shares_codebook};
	CacheKey key = family->whole.key;

	/* Some partitions of a GPU's table are on the CPU, as when the card is full. */
	key.placement = p % 4 == 3 ? PLACE_CPU : placement;
	key.table = 1 + p;
	key.version[0] = ++version;
	for (size_t t = 0; t < count; t++)
	{
		size_t column = (t + turn) % count;

		tags.ids[t] = 1 + column;
		for (size_t row = 0; row < rows; row++)
			nulls[row] |= !tag_of(first + row, column % COLUMNS, &values[row * count + t]) << t;
	}
	CHECK(rig_load_tagged(channel, key, 1,
	                      (char *) family->whole.values + first * value_bytes(key.shape), rows,
	                      tags) == STATUS_SUCCESS);
	family->caches[p] = (SearchedCache){key, 1, {1, 2, 3}};
	free(values);
	free(nulls);
}

static int
compare_sizes(const void *a, const void *b)
{
	return (*(const size_t *) a > *(const size_t *) b) -
	       (*(const size_t *) a < *(const size_t *) b);
}

static Family
load_family(Channel *channel, Kind kind, Shape shape, size_t rows, uint32_t count)
{
	Family family = {
		.whole = {{1, 0, 1, shape, PLACE_AUTO, {0}}, 1, make_rows(kind, shape, 0, rows), rows},
		.kind = kind,
		.count = count,
	};
	bool shares_codebook = below(3) > 0;

	CHECK(rig_call(channel, OP_EVICT, &(CacheFilter){.database = 1}, sizeof(CacheFilter)) ==
	      STATUS_SUCCESS);
	for (uint32_t p = 1; p <= count; p++)
		family.starts[p] = p == count ? rows : below(5) ? below(rows + 1) : family.starts[p - 1];
	qsort(family.starts, count, sizeof(size_t), compare_sizes);
	for (uint32_t p = 0; p < count; p++)
		load_partition(channel, &family, p, shares_codebook);
	return family;
}

static int
compare_members(const void *a, const void *b)
{
	return (*(const int64_t *) a > *(const int64_t *) b) -
	       (*(const int64_t *) a < *(const int64_t *) b);
}

static void
add_test(Condition *condition, size_t rows)
{
	static const StepKind kinds[] = {STEP_RANGE, STEP_RANGE, STEP_IN, STEP_NOT_IN, STEP_IS_NULL};
	static const size_t lengths[] = {0, 1, 2, 30, 3000};
	ConditionStep step = {PICK(kinds), below(COLUMNS), 0, 0};

	tag_of(below(rows + 1), step.tag, &step.low);
	tag_of(below(rows + 1), step.tag, &step.high);
	if (step.kind == STEP_RANGE && below(2))
		step.high = step.low > INT64_MAX - 40 ? step.low : step.low + (int64_t) below(40);
	if (step.kind == STEP_IN || step.kind == STEP_NOT_IN)
	{
		step.low = (int64_t) condition->member_count;
		for (size_t n = PICK(lengths); n > 0; n--)
			tag_of(below(2 * rows + 1), step.tag, &condition->members[condition->member_count++]);
		step.high = (int64_t) condition->member_count;

		/* For the reference's sake. */
		qsort(condition->members + step.low, step.high - step.low, sizeof(int64_t),
		      compare_members);
	}
	condition->steps[condition->step_count++] = step;
}

/* With `deepest`, all tests come before the first AND or OR. */
static void
draw_condition(Condition *condition, size_t rows, size_t tests, bool deepest)
{
	condition->step_count = condition->member_count = 0;
	for (size_t depth = 0; tests > 0 || depth > 1;)
	{
		if (tests > 0 && (depth < 2 || deepest || below(2)))
		{
			add_test(condition, rows);
			tests--, depth++;
			continue;
		}
		condition->steps[condition->step_count++] =
			(ConditionStep){.kind = below(2) ? STEP_AND : STEP_OR};
		depth--;
	}
}

/* The reference: takes the expression that ends before `*end`, and moves `*end` to its start. */
static bool
holds(const Condition *condition, size_t *end, size_t row)
{
	ConditionStep step = condition->steps[--*end];
	int64_t value;

	if (step.kind == STEP_AND || step.kind == STEP_OR)
	{
		bool right = holds(condition, end, row), left = holds(condition, end, row);
		return step.kind == STEP_AND ? left && right : left || right;
	}
	if (!tag_of(row, step.tag, &value))
		return step.kind == STEP_IS_NULL;
	if (step.kind == STEP_RANGE || step.kind == STEP_IS_NULL)
		return step.kind == STEP_RANGE && step.low <= value && value <= step.high;
	return (bsearch(&value, condition->members + step.low, step.high - step.low, sizeof value,
	                compare_members) != NULL) == (step.kind == STEP_IN);
}

/* The table of the chosen rows, and each row's place in it. */
typedef struct Chosen
{
	Table table;
	size_t *places;
} Chosen;

static Chosen
choose(const Family *family, const Condition *condition)
{
	const Table *whole = &family->whole;
	size_t bytes = value_bytes(whole->key.shape);
	Chosen chosen = {{whole->key, 1, allocate_zeroed(whole->rows, bytes), 0},
	                 allocate_zeroed(whole->rows, sizeof(size_t))};

	for (size_t row = 0; row < whole->rows; row++)
	{
		size_t end = condition->step_count;

		chosen.places[row] =
			end == 0 || holds(condition, &end, row) ? chosen.table.rows : NOT_CHOSEN;
		if (chosen.places[row] != NOT_CHOSEN)
			memcpy((char *) chosen.table.values + chosen.table.rows++ * bytes,
			       (char *) whole->values + row * bytes, bytes);
	}
	return chosen;
}

static SearchMessage
message_for(const Family *family, const Condition *condition, Metric metric, uint64_t want,
            const void *probes, uint32_t probe_count)
{
	return (SearchMessage){{want, INFINITY, metric, probe_count, family->count,
	                        condition->step_count, .member_count = condition->member_count},
	                       family->caches,
	                       condition->steps,
	                       condition->members,
	                       probes};
}

/* Returns the number of candidates. */
static size_t
check_reply(const Family *family, const Condition *condition, const SearchMessage *message,
            RigAnswer answer)
{
	const SearchHead *head = &message->head;
	Chosen chosen = choose(family, condition);
	size_t count = 0;

	CHECK(answer.status == STATUS_SUCCESS);
	for (uint32_t p = 0; p < answer.reply.answered; p++)
		count += answer.answers[p].count;

	Candidate *renamed = allocate_zeroed(count, sizeof *renamed);

	for (size_t i = 0; i < count; i++)
	{
		Candidate candidate = answer.candidates[i];
		CHECK(candidate.cache < family->count);

		size_t row = family->starts[candidate.cache] + ROW_INDEX(candidate.row);
		CHECK(row < family->starts[candidate.cache + 1] && chosen.places[row] != NOT_CHOSEN);
		renamed[i] = (Candidate){.row = ROW_ID(chosen.places[row]), .bound = candidate.bound};
	}
	answer.candidates = renamed;
	check_answer(
		&chosen.table,
		request_for(&chosen.table, head->metric, head->probe_count, head->want, head->max_distance),
		message->probes, answer);
	free(renamed);
	free(chosen.table.values);
	free(chosen.places);
	return count;
}

static RigAnswer
search(Channel *channel, const SearchMessage *message)
{
	rig_ask_message(channel, message);
	return rig_answer(channel);
}

/* Every other probe is a row of the table, which may well be hidden. */
static void *
make_probes(const Family *family, uint32_t count)
{
	const Table *whole = &family->whole;
	size_t bytes = value_bytes(whole->key.shape);
	char *probes = make_rows(family->kind, whole->key.shape, FIRST_PROBE + below(999), count);

	for (size_t p = below(2); p < count && whole->rows > 0; p += 2)
		memcpy(probes + p * bytes, (char *) whole->values + below(whole->rows) * bytes, bytes);
	return probes;
}

static void
random_search(Channel *channel, const Family *family, uint64_t seed)
{
	static const size_t test_counts[] = {0, 1, 1, 1, 2, 3, 7, MAX_CONDITION_DEPTH};
	static const uint32_t batches[] = {1, 1, 1, 2, 8, 9, 70};
	static const uint64_t wants[] = {1, 10, 10, 10, 300, 100000, WANT_ALL};
	static Condition condition;
	const Table *whole = &family->whole;
	Shape shape = whole->key.shape;
	Metric metric = shape.element == ELEMENT_HASH ? METRIC_HAMMING : METRIC_COSINE + below(4);
	size_t tests = PICK(test_counts), batch = PICK(batches);
	uint32_t count = MIN(batch, MOST_PRODUCTS / (whole->rows * (shape.dims + 100) + 1) + 1);
	void *probes = make_probes(family, count);

	draw_condition(&condition, whole->rows, tests, tests == MAX_CONDITION_DEPTH);

	SearchMessage message = message_for(family, &condition, metric, PICK(wants), probes, count);

	if (whole->rows > 0 && below(3) == 0)
		message.head.max_distance =
			fmin(reference_distance(whole, metric, probes, below(whole->rows)), INFINITY);
	snprintf(rig_case, sizeof rig_case,
	         "seed %lu: kind %d, %zu x %u in %u, metric %d, %u probes, want %lu, %zu tests, on %s",
	         seed, family->kind, whole->rows, shape.dims, family->count, metric, count,
	         message.head.want, tests, placement == PLACE_CPU ? cpu_kernels->name : "GPU");
	check_reply(family, &condition, &message, search(channel, &message));
	free(probes);
}

static void
random_case(Channel *channel, uint64_t seed)
{
	static const uint32_t dimensions[] = {0 /* a hash */, 0, 2, 8, 33, 128, 256, 300, 600};
	static const size_t sizes[] = {0, 5, 300, 3000, 20000, 20000, 150000};
	static const uint32_t counts[] = {1, 1, 2, 5, MOST_PARTITIONS};

	state = seed;
	uint32_t dims = PICK(dimensions);
	size_t rows = PICK(sizes);
	Family family = load_family(channel, seed % KIND_COUNT, dims ? FLOAT_SHAPE(dims) : HASH_SHAPE,
	                            MIN(rows, MOST_VALUES / (dims + 1)), PICK(counts));

	for (int turn = 0; turn < 6; turn++)
		random_search(channel, &family, seed);
	free(family.whole.values);
}

static void
set_tenants_below(Condition *condition, int64_t end)
{
	condition->steps[0] = (ConditionStep){STEP_RANGE, COLUMN_TENANT, 0, end - 1};
	condition->step_count = 1;
}

/* Returning every chosen row, or `want` from each partition, would pass the checks above. */
static void
few_candidates_come_back(Channel *channel, const Family *family)
{
	const uint32_t batches[] = {1, placement == PLACE_GPU ? 35 : 12};
	static Condition condition;

	snprintf(rig_case, sizeof rig_case, "few candidates: kind %d", family->kind);
	for (int64_t tenants = 1000; tenants > 1; tenants /= 4)
		for (size_t b = 0; b < sizeof batches / sizeof *batches; b++)
		{
			uint32_t count = batches[b];
			void *probes = make_probes(family, count);

			set_tenants_below(&condition, tenants);
			SearchMessage message =
				message_for(family, &condition, METRIC_COSINE, 10, probes, count);
			CHECK(check_reply(family, &condition, &message, search(channel, &message)) <=
			      14 * count);
			free(probes);
		}
}

/* They wait behind a batch, so that the scheduler sees them together. */
static void
clients_keep_their_own_conditions(Channel *channel, const Family *family)
{
	static Condition conditions[CLIENTS], none;
	void *probes = make_probes(family, 256);
	SearchMessage batch = message_for(family, &none, METRIC_COSINE, 10, probes, 256);
	SearchMessage messages[CLIENTS];
	Channel clients[CLIENTS];

	snprintf(rig_case, sizeof rig_case, "several clients");
	for (int c = 0; c < CLIENTS; c++)
	{
		clients[c] = rig_connect();
		conditions[c].steps[0] = (ConditionStep){STEP_IN, COLUMN_TENANT, 0, 1};
		conditions[c].members[0] = c / 2;
		conditions[c].step_count = conditions[c].member_count = 1;
		messages[c] = message_for(family, &conditions[c], METRIC_COSINE, 3, probes, 1);
	}
	rig_ask_message(channel, &batch);
	for (int c = 0; c < CLIENTS; c++)
		rig_ask_message(&clients[c], &messages[c]);
	for (int c = 0; c < CLIENTS; c++)
	{
		check_reply(family, &conditions[c], &messages[c], rig_answer(&clients[c]));
		channel_close(&clients[c]);
	}
	CHECK(rig_answer(channel).status == STATUS_SUCCESS);
	free(probes);
}

static void
replies_keep_to_their_limit(Channel *channel, const Family *family)
{
	static Condition condition;
	void *probes = make_probes(family, 20);

	snprintf(rig_case, sizeof rig_case, "most_candidates");
	set_tenants_below(&condition, 10);

	SearchMessage message = message_for(family, &condition, METRIC_L2, WANT_ALL, probes, 20);
	size_t each = search(channel, &message).answers[0].count;

	message.head.most_candidates = 5 * each;
	RigAnswer answer = search(channel, &message);
	CHECK(answer.reply.answered >= 3 && answer.reply.answered <= 5);
	CHECK(check_reply(family, &condition, &message, answer) <= 5 * each);
	message.head.most_candidates = each - 1;
	CHECK(search(channel, &message).status == STATUS_TOO_LARGE);
	free(probes);
}

/* A GPU stops early for one probe. For more it gives the nearest, which are as good. */
static void
any_rows_will_do(Channel *channel, const Family *family, uint32_t count)
{
	static Condition condition;
	void *probes = make_probes(family, count);

	snprintf(rig_case, sizeof rig_case, "takes_any, %u probes", count);
	set_tenants_below(&condition, 10);

	SearchMessage message = message_for(family, &condition, METRIC_COSINE, 5, probes, count);

	message.head.takes_any = true;
	message.head.max_distance = 1;

	RigAnswer answer = search(channel, &message);
	const Candidate *next = answer.candidates;

	CHECK(answer.status == STATUS_SUCCESS && answer.reply.answered == count);
	for (size_t p = 0; p < count; p++)
	{
		const char *probe = (const char *) probes + p * value_bytes(family->whole.key.shape);
		size_t within = 0;

		CHECK((answer.reply.on_gpu && count > 1) || answer.answers[p].rest_bound == -INFINITY);
		for (size_t i = 0; i < answer.answers[p].count; i++, next++)
			within += reference_distance(&family->whole, METRIC_COSINE, probe,
			                             family->starts[next->cache] + ROW_INDEX(next->row)) <= 1;
		CHECK(within >= 5);
	}

	/* With fewer rows than are wanted, the answer is whole. */
	message.head.max_distance = 0.01;
	answer = search(channel, &message);
	CHECK(answer.answers[0].rest_bound == INFINITY);
	check_reply(family, &condition, &message, answer);
	free(probes);
}

static void
stale_caches_are_named(Channel *channel, Family family)
{
	static Condition none;
	SearchMessage message = message_for(&family, &none, METRIC_L2, 1, family.whole.values, 1);

	snprintf(rig_case, sizeof rig_case, "stale caches");
	family.caches[0].stamp++;
	family.caches[2].tags[MAX_TAGS - 1] = 99;
	family.caches[4].key.table = 99;

	RigAnswer answer = search(channel, &message);

	CHECK(answer.status == STATUS_STALE && answer.reply.answered == 0 && answer.reply.stale == 3);
	CHECK(memcmp(answer.answers, (uint32_t[]){0, 2, 4}, 3 * sizeof(uint32_t)) == 0);
}

static void
oddities_of_all_caches_come_back(Channel *channel, const Family *family)
{
	static Condition none;
	SearchMessage message = message_for(family, &none, METRIC_L2, 1, family->whole.values, 1);

	snprintf(rig_case, sizeof rig_case, "oddities");
	CHECK(search(channel, &message).reply.oddities == 0);
	for (uint32_t p = 0; p < 2; p++)
	{
		PatchRequest patch = {.key = family->caches[p].key, .from = 1, .to = 2};

		memcpy(patch.tags, rig_cache(channel, patch.key.table).state.tags, sizeof patch.tags);
		CHECK(rig_patch(channel, patch,
		                (RigRows){.first = round_up(family->whole.rows, BLOCK_TUPLES),
		                          .count = BLOCK_TUPLES,
		                          .oddities = p ? ODD_NULL : ODD_EXTREME}) == STATUS_SUCCESS);
	}
	CHECK(search(channel, &message).reply.oddities == (ODD_NULL | ODD_EXTREME));
}

/*
 * A GPU takes several scans over so many rows. It also reads the client's buffer in place, which a
 * large reply moves and a scrub partly frees.
 */
static void
large_tables_on_a_gpu(Channel *channel)
{
	static Condition none;

	for (uint32_t dims = 8; dims <= 10; dims++)
	{
		Family family = load_family(channel, KIND_ISOTROPIC, FLOAT_SHAPE(dims), 300000, 1);
		SearchMessage all =
			message_for(&family, &none, METRIC_L2, WANT_ALL, family.whole.values, 2);

		few_candidates_come_back(channel, &family);
		if (dims == 8)
			check_reply(&family, &none, &all, search(channel, &all));
		channel_scrub(channel, channel->mapped);
		free(family.whole.values);
	}
}

static void
malformed_conditions_are_refused(Channel *channel, const Family *family)
{
	const ConditionStep test = {STEP_IS_NULL, 0, 0, 0}, both = {STEP_AND, 0, 0, 0};
	const ConditionStep malformed[][3] = {
		{test, test, test},
		{test, both, test},
		{test, {STEP_OR + 1, 0, 0, 0}, both},
		{test, {STEP_RANGE, COLUMNS, 0, 0}, both},
		{test, {STEP_RANGE, MAX_TAGS, 0, 0}, both},
		{test, {STEP_IN, 0, -1, 1}, both},
		{test, {STEP_IN, 0, 1, 0}, both},
		{test, {STEP_NOT_IN, 0, 0, 3}, both},
	};
	static Condition condition = {.step_count = 3, .member_count = 2};
	SearchMessage message = message_for(family, &condition, METRIC_L2, 1, family->whole.values, 1);

	for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++)
	{
		snprintf(rig_case, sizeof rig_case, "malformed condition %zu", i);
		memcpy(condition.steps, malformed[i], sizeof *malformed);
		CHECK(search(channel, &message).status == STATUS_BAD_REQUEST);
	}

	snprintf(rig_case, sizeof rig_case, "a condition that is too deep");
	message.head.step_count = 2 * MAX_CONDITION_DEPTH + 1;
	for (uint32_t s = 0; s < message.head.step_count; s++)
		condition.steps[s] = s <= MAX_CONDITION_DEPTH ? test : both;
	CHECK(search(channel, &message).status == STATUS_BAD_REQUEST);
}

static void
run_cases(int gpus, uint64_t first_seed, uint64_t cases, bool large_ones)
{
	rig_start(rig_settings(gpus));
	Channel channel = rig_connect();

	for (uint64_t seed = first_seed; seed < first_seed + cases; seed++)
		random_case(&channel, seed);

	Family low_rank = load_family(&channel, KIND_LOW_RANK, FLOAT_SHAPE(128), 17000, 1);

	few_candidates_come_back(&channel, &low_rank);
	free(low_rank.whole.values);
	if (large_ones)
	{
		Family family = load_family(&channel, KIND_ISOTROPIC, FLOAT_SHAPE(64), 30000, 12);

		few_candidates_come_back(&channel, &family);
		clients_keep_their_own_conditions(&channel, &family);
		replies_keep_to_their_limit(&channel, &family);
		any_rows_will_do(&channel, &family, 1);
		any_rows_will_do(&channel, &family, 3);
		stale_caches_are_named(&channel, family);
		malformed_conditions_are_refused(&channel, &family);
		oddities_of_all_caches_come_back(&channel, &family);
		free(family.whole.values);
	}
	if (large_ones && gpus > 0)
		large_tables_on_a_gpu(&channel);
	channel_close(&channel);
	rig_stop();
}

int
main(int argc, char **argv)
{
	return run_on_each_device(argc, argv, 24, &placement, run_cases);
}
