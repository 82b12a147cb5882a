/* A request that needs passes over caches: a search, or a piece of a self-join. */
#ifndef FACEVEC_ENGINE_SERVE_JOB_H
#define FACEVEC_ENGINE_SERVE_JOB_H

#include "engine/serve/client.h"
#include "engine/pass/pass.h"

/* With so many candidates, 24 MB, a job sends what it has, and the client asks for the rest. */
#define REPLY_CANDIDATES ((size_t) 1 << 20)

typedef struct Job Job;

typedef struct JobKind
{
	/* Gives the pass its caches, metric and filter. If one is stale it replies, and fails. */
	bool (*aim)(Job *job, Pass *pass);

	/* Whether a shareable job would aim the pass as `first` did. */
	bool (*can_join)(const Job *job, const Job *first, const Pass *pass);

	/* Adds the next probes to the pass: at least one if any are left, and at most `most`. */
	void (*ask)(Job *job, Pass *pass, uint32_t most);

	/* Takes the answer to probe `answered` and counts it. It may lower `probes` to end early. */
	Status (*take)(Job *job, const Pass *pass, uint32_t index);

	void (*reply)(Job *job, const Pass *pass);
	void (*free)(Job *job);
} JobKind;

struct Job
{
	const JobKind *kind;
	Client *client;
	uint32_t probes;
	uint32_t answered;
	uint32_t widest; /* probes in a pass; lowered when their answers do not fit */
	bool shareable;  /* small enough to join others' passes; only searches are */
	TAILQ_ENTRY(Job) in_queue;
};

static inline bool
is_valid_question(const CacheKey *key, uint32_t metric, double max_distance)
{
	return is_valid_key(key) && metric >= METRIC_COSINE && metric <= METRIC_HAMMING &&
	       (metric == METRIC_HAMMING) == (key->shape.element == ELEMENT_HASH) &&
	       !isnan(max_distance);
}

/* These queue a job or refuse the client. They return false for a malformed request. */
extern bool handle_search(Client *client, const char *body, size_t length);
extern bool handle_pairs(Client *client, const char *body, size_t length);

extern void pairs_scrub(void);

#endif
