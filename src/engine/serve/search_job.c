#include <stdlib.h>

#include "engine/codec/codec.h"
#include "engine/serve/scheduler.h"

#define MOST_SHAREABLE_PROBES 8
#define MOST_SHAREABLE_WANT 256

typedef struct SearchJob
{
	Job job;
	const uint8_t *values;
	uint64_t want;
	double max_distance;
	CandidateList candidates;
	ProbeAnswer answers[];
} SearchJob;

static void
ask(Job *job, Pass *pass, uint32_t count)
{
	const SearchJob *search = (SearchJob *) job;

	for (size_t p = job->answered; p < job->answered + count; p++)
		pass->questions[pass->count++] = (ProbeRequest){
			.value = search->values + p * value_bytes(job->key.shape),
			.want = search->want,
			.max_distance = search->max_distance,
		};
}

static Status
take(Job *job, const Pass *pass, uint32_t index)
{
	SearchJob *search = (SearchJob *) job;
	ProbeAnswer *answer = &search->answers[job->answered];
	size_t before = search->candidates.count;

	if (!pass_answer(pass, index, &search->candidates, &answer->rest_bound))
		return STATUS_TOO_LARGE;
	answer->count = search->candidates.count - before;
	pass->cache->searches++;
	if (search->candidates.count > REPLY_CANDIDATES)
		job->probes = job->answered + 1;
	return STATUS_SUCCESS;
}

static void
reply(Job *job, const Pass *pass)
{
	const SearchJob *search = (SearchJob *) job;
	size_t answer_bytes = job->answered * sizeof(ProbeAnswer);
	size_t candidate_bytes = search->candidates.count * sizeof(Candidate);
	size_t length = sizeof(SearchReply) + answer_bytes + candidate_bytes;
	SearchReply *header = client_reply_buffer(job->client, length);

	if (!header)
		return;
	*header = (SearchReply){pass->cache->map.row_count, job->answered, pass->on_gpu, 0, 0};
	memcpy(header + 1, search->answers, answer_bytes);
	if (candidate_bytes > 0)
		memcpy((char *) (header + 1) + answer_bytes, search->candidates.items, candidate_bytes);
	client_reply(job->client, length);
}

static void
free_search(Job *job)
{
	free(((SearchJob *) job)->candidates.items);
	free(job);
}

/* The probes stay in the client's buffer until the reply. */
static Job *
search_job(Client *client, const SearchRequest *request, const void *probes)
{
	static const JobKind kind = {ask, take, reply, free_search};
	SearchJob *search =
		allocate_zeroed(1, sizeof(SearchJob) + request->probes * sizeof(ProbeAnswer));
	bool few_wanted = request->want <= MOST_SHAREABLE_WANT || request->want == WANT_ALL;

	search->job = (Job){
		.kind = &kind,
		.client = client,
		.key = request->key,
		.stamp = request->stamp,
		.metric = request->metric,
		.probes = request->probes,
		.widest = request->want == WANT_ALL
	                  ? MAX_PASS_PROBES
	                  : MIN(MAX_PASS_PROBES, REPLY_CANDIDATES / request->want + 1),
		.shareable = request->probes <= MOST_SHAREABLE_PROBES && few_wanted,
	};
	search->values = probes;
	search->want = request->want;
	search->max_distance = request->max_distance;
	return &search->job;
}

bool
handle_search(Client *client, const char *body, size_t length)
{
	const SearchRequest *request = (const SearchRequest *) body;

	if (!is_valid_question(&request->key, request->metric, request->max_distance) ||
	    request->want == 0 || request->probes == 0 || request->probes > MAX_PROBES_PER_REQUEST ||
	    length != sizeof *request + request->probes * value_bytes(request->key.shape))
		return false;
	if (cache_fresh(&request->key, request->stamp))
		scheduler_add(search_job(client, request, request + 1));
	else
		client_report(client, STATUS_STALE);
	return true;
}
