#include "contract.h"

#include <math.h>
#include <string.h>

#include "engine/codec/codec.h"
#include "common/service/memory.h"
#include "common/distance.h"

static const void *
value_at(const Table *table, const void *values, size_t index)
{
	return (const char *) values + index * value_bytes(table->key.shape);
}

double
reference_distance(const Table *table, Metric metric, const void *probe, size_t row)
{
	const void *value = value_at(table, table->values, row);

	if (metric == METRIC_HAMMING)
		return __builtin_popcountll(*(const uint64_t *) probe ^ *(const uint64_t *) value);
	return face_distance(metric, probe, value, table->key.shape.dims);
}

RigSearch
request_for(const Table *table, Metric metric, uint32_t probes, uint64_t want, double max_distance)
{
	return (RigSearch){table->key, table->stamp, want, max_distance, metric, probes};
}

static void
check_probe(const Table *table, RigSearch request, const void *probe, ProbeAnswer answer,
            const Candidate *candidates)
{
	bool *listed = allocate_zeroed(table->rows, sizeof(bool));

	for (size_t i = 0; i < answer.count; i++)
	{
		size_t row = ROW_INDEX(candidates[i].row);
		CHECK(row < table->rows && !listed[row]);
		CHECK(i == 0 || candidates[i - 1].bound <= candidates[i].bound);
		listed[row] = true;

		double distance = reference_distance(table, request.metric, probe, row);
		CHECK(candidates[i].bound <= distance || isnan(distance));
	}
	for (size_t row = 0; row < table->rows; row++)
	{
		double distance = listed[row] ? NAN : reference_distance(table, request.metric, probe, row);
		CHECK(isnan(distance) || distance > answer.rest_bound || distance > request.max_distance);
	}
	CHECK(answer.rest_bound == INFINITY || answer.count >= request.want);
	free(listed);
}

size_t
check_answer(const Table *table, RigSearch request, const void *probes, RigAnswer answer)
{
	size_t candidates = 0;

	CHECK(answer.status == STATUS_SUCCESS);
	CHECK(answer.reply.answered >= 1 && answer.reply.answered <= request.probes);
	CHECK(answer.reply.rows_scanned == table->rows);
	CHECK(table->key.placement != PLACE_GPU || answer.reply.on_gpu);
	for (size_t p = 0; p < answer.reply.answered; p++)
	{
		check_probe(table, request, value_at(table, probes, p), answer.answers[p],
		            answer.candidates + candidates);
		candidates += answer.answers[p].count;
	}
	return candidates;
}

size_t
check_search(Channel *channel, const Table *table, RigSearch request, const void *probes)
{
	size_t candidates = 0;

	while (request.probes > 0)
	{
		RigAnswer answer = rig_search(channel, request, probes);
		candidates += check_answer(table, request, probes, answer);
		probes = value_at(table, probes, answer.reply.answered);
		request.probes -= answer.reply.answered;
	}
	return candidates;
}

size_t
check_pairs(Channel *channel, const Table *table, Metric metric, double max_distance)
{
	PairsRequest request = {table->key, table->stamp, max_distance, metric, 0};
	size_t candidates = 0, a = 0;

	while (request.first_block != NO_MORE_BLOCKS)
	{
		CHECK(rig_call(channel, OP_PAIRS, &request, sizeof request) == STATUS_SUCCESS);
		const PairsReply *reply = (PairsReply *) channel->buffer;
		const CandidatePair *pair = (const CandidatePair *) (reply + 1), *end = pair + reply->count;

		for (; a < table->rows && a / BLOCK_TUPLES < reply->next_block; a++)
			for (size_t b = a + 1; b < table->rows; b++)
			{
				if (pair < end && pair->a == ROW_ID(a) && pair->b == ROW_ID(b))
					pair++;
				else
					CHECK(!(reference_distance(table, metric, value_at(table, table->values, a),
					                           b) <= max_distance));
			}
		CHECK(pair == end);
		candidates += reply->count;
		request.first_block = reply->next_block;
	}
	return candidates;
}
