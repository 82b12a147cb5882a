/* A search: its request checked, its probes given to passes, and their answers sent back. */
#include <stdlib.h>

#include "engine/pass/answer.h"
#include "engine/serve/scheduler.h"

/* More would slow the searches that share the pass by more than it saves. */
#define MOST_SHAREABLE_PROBES 8
#define MOST_SHAREABLE_WANT 256

/*
 * An answer that does not fit in the reply is computed again for the next. So a pass is sized to
 * fill this share of the room that is left, and a reply that is this full is sent.
 */
#define FULL_ENOUGH 0.75

typedef struct SearchJob
{
	Job job;
	SearchMessage message; /* points into the client's buffer, until the reply */
	Filter filter;         /* made for the first pass that the job aims */
	uint32_t asked;        /* probes given to passes so far */
	size_t answer_size;    /* expected candidates a probe; 0 if unknown */
	size_t capacity;       /* of the reply, in candidates; only a first answer may exceed it */
	CandidateList candidates;
	ProbeAnswer answers[];
} SearchJob;

/* Sends the header and then two arrays. */
static void
send_reply(Client *client, SearchReply header, const void *first, size_t first_bytes,
           const void *second, size_t second_bytes)
{
	size_t length = sizeof header + first_bytes + second_bytes;
	char *body = client_reply_buffer(client, length);

	if (!body)
		return;
	body = mempcpy(mempcpy(body, &header, sizeof header), first, first_bytes);
	if (second_bytes > 0)
		memcpy(body, second, second_bytes);
	client_reply(client, length);
}

static bool
aim(Job *job, Pass *pass)
{
	SearchJob *search = (SearchJob *) job;
	const SearchMessage *message = &search->message;
	uint32_t *stale = NULL, stale_count = 0;

	for (uint32_t c = 0; c < message->head.cache_count; c++)
	{
		const SearchedCache *searched = &message->caches[c];
		Cache *cache = cache_fresh(&searched->key, searched->stamp);

		if (cache && pass_add_cache(pass, cache, searched->tags))
			continue;
		stale = stale ?: allocate_zeroed(message->head.cache_count, sizeof *stale);
		stale[stale_count++] = c;
	}
	if (stale)
	{
		send_reply(job->client, (SearchReply){.stale = stale_count}, stale,
		           stale_count * sizeof *stale, NULL, 0);
		free(stale);
		return false;
	}
	if (!search->filter.steps)
		search->filter = filter_make(message);
	pass->filter = &search->filter;
	pass->metric = message->head.metric;
	return true;
}

static bool
can_join(const Job *job, const Job *first, const Pass *pass)
{
	const SearchMessage *own = &((const SearchJob *) job)->message;
	const SearchMessage *other = &((const SearchJob *) first)->message;

	if (own->head.metric != other->head.metric ||
	    own->head.cache_count != other->head.cache_count ||
	    own->head.step_count != other->head.step_count ||
	    own->head.member_count != other->head.member_count)
		return false;
	for (uint32_t c = 0; c < own->head.cache_count; c++)
		if (memcmp(own->caches[c].tags, other->caches[c].tags, sizeof own->caches[c].tags) != 0 ||
		    cache_fresh(&own->caches[c].key, own->caches[c].stamp) != pass->caches[c].cache)
			return false;
	return memcmp(own->steps, other->steps, own->head.step_count * sizeof *own->steps) == 0 &&
	       memcmp(own->members, other->members, own->head.member_count * sizeof(int64_t)) == 0;
}

static void
ask(Job *job, Pass *pass, uint32_t most)
{
	SearchJob *search = (SearchJob *) job;
	const SearchMessage *message = &search->message;
	size_t room = search->capacity - search->candidates.count;
	double fitting = FULL_ENOUGH * (double) room / (double) MAX(search->answer_size, 1);

	search->asked = job->answered + (uint32_t) fmin(most, fitting + 1);
	for (size_t p = job->answered; p < search->asked; p++)
		pass->questions[pass->count++] = (ProbeRequest){
			.value = (const char *) message->probes + p * value_bytes(message->caches[0].key.shape),
			.want = message->head.want,
			.max_distance = message->head.max_distance,
			.most_candidates = message->head.most_candidates,
			.takes_any = message->head.takes_any,
		};
}

static Status
take(Job *job, const Pass *pass, uint32_t index)
{
	SearchJob *search = (SearchJob *) job;
	CandidateList *candidates = &search->candidates;
	size_t size = answer_size(pass, index), capacity = search->capacity;

	/* A lost answer may fit in a narrower pass, which the scheduler then tries. */
	if (size == ANSWER_LOST && (pass->count > 1 || job->answered == 0))
		return STATUS_TOO_LARGE;
	if (job->answered > 0 && (size == ANSWER_LOST || candidates->count + size > capacity))
	{
		job->probes = job->answered;
		return STATUS_SUCCESS;
	}
	if (size > (search->message.head.most_candidates ?: SIZE_MAX))
		return STATUS_TOO_LARGE;

	search->answers[job->answered++] = (ProbeAnswer){size, answer_append(pass, index, candidates)};
	search->answer_size = divide_up(candidates->count, job->answered);
	if (job->answered == search->asked &&
	    (double) candidates->count >= FULL_ENOUGH * (double) capacity)
		job->probes = job->answered;
	return STATUS_SUCCESS;
}

static void
reply(Job *job, const Pass *pass)
{
	const SearchJob *search = (SearchJob *) job;
	Client *client = job->client;
	SearchReply header = {
		.rows_scanned = pass->chosen.count, .answered = job->answered, .on_gpu = pass->on_gpu};

	for (size_t c = 0; c < pass->cache_count; c++)
	{
		Cache *cache = pass->caches[c].cache;

		cache->searches += job->answered;
		header.oddities |= cache_oddities(cache);
		header.longest = fmaxf(header.longest, cache->longest);
	}
	client->last_max_distance = search->message.head.max_distance;
	client->last_want = search->message.head.want;
	client->last_answer_size = search->answer_size;
	send_reply(client, header, search->answers, job->answered * sizeof(ProbeAnswer),
	           search->candidates.items, search->candidates.count * sizeof(Candidate));
}

static void
free_search(Job *job)
{
	SearchJob *search = (SearchJob *) job;

	filter_free(&search->filter);
	candidate_list_free(&search->candidates);
	free(search);
}

static size_t
expected_answer_size(const Client *client, const SearchHead *head)
{
	if (head->want == client->last_want && head->max_distance == client->last_max_distance)
		return client->last_answer_size;
	return head->max_distance == INFINITY && head->want != WANT_ALL ? head->want : 0;
}

static Job *
search_job(Client *client, const SearchMessage *message)
{
	static const JobKind kind = {aim, can_join, ask, take, reply, free_search};
	const SearchHead *head = &message->head;
	SearchJob *search =
		allocate_zeroed(1, sizeof(SearchJob) + head->probe_count * sizeof(ProbeAnswer));
	bool few_wanted = head->want <= MOST_SHAREABLE_WANT || head->want == WANT_ALL;

	search->job = (Job){
		.kind = &kind,
		.client = client,
		.probes = head->probe_count,
		.widest = MAX_PASS_PROBES,
		.shareable = head->probe_count <= MOST_SHAREABLE_PROBES && few_wanted,
	};
	search->message = *message;
	search->capacity = MIN(head->most_candidates ?: REPLY_CANDIDATES, candidates_with_room());
	search->answer_size = expected_answer_size(client, head);
	return &search->job;
}

/* Points the message into the body. False if the counts do not describe the body. */
static bool
read_message(SearchMessage *message, const char *body, size_t length)
{
	const SearchHead *head = &message->head;

	if (length < sizeof(SearchHead) + sizeof(SearchedCache))
		return false;
	message->head = *(const SearchHead *) body;
	message->caches = (const SearchedCache *) (body + sizeof(SearchHead));
	if (head->cache_count == 0 || head->cache_count > MAX_SEARCHED_CACHES ||
	    head->step_count > MAX_CONDITION_STEPS || head->member_count > MAX_CONDITION_MEMBERS ||
	    search_message_write(message, NULL) != length)
		return false;
	message->steps = (const ConditionStep *) (message->caches + head->cache_count);
	message->members = (const int64_t *) (message->steps + head->step_count);
	message->probes = message->members + head->member_count;
	return true;
}

static bool
is_valid_search(const SearchMessage *message)
{
	const SearchHead *head = &message->head;

	for (const SearchedCache *searched = message->caches;
	     searched < message->caches + head->cache_count; searched++)
		if (!is_valid_question(&searched->key, head->metric, head->max_distance) ||
		    memcmp(&searched->key.shape, &message->caches[0].key.shape, sizeof(Shape)) != 0)
			return false;
	return head->want > 0 && head->probe_count > 0 && head->probe_count <= MAX_PROBES_PER_REQUEST &&
	       condition_is_valid(message);
}

bool
handle_search(Client *client, const char *body, size_t length)
{
	SearchMessage message = {0};

	if (!read_message(&message, body, length) || !is_valid_search(&message))
		return false;
	scheduler_add(search_job(client, &message));
	return true;
}
