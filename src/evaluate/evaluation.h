/*
 * An evaluation: labelled probes searched in a labelled gallery.
 *
 * A probe is mated if the gallery has a face of its person, and a stranger if not. A gallery that
 * is tested against itself makes every face both: mated with itself left out, if its person has
 * another face, and a stranger with its whole person left out.
 */
#ifndef FACEVEC_EVALUATE_EVALUATION_H
#define FACEVEC_EVALUATE_EVALUATION_H

#include "evaluate/people.h"
#include "identify/gallery.h"
#include "join/batch.h"
#include "join/progress.h"

/* The place of the argument that each evaluation has for itself. */
#define EVALUATION_ARGUMENT 3

typedef struct LabelledProbe
{
	uint64 serial;
	LabelledPerson *person; /* NULL if it has no label */
	uint32 mates;           /* gallery faces of its person, other than itself */
	bool is_stranger;
} LabelledProbe;

typedef struct Evaluation
{
	Target *gallery;
	Metric metric;
	bool against_itself;
	uint32 count;
	LabelledProbe *probes;
	uint64 gallery_faces;
	uint64 gallery_people;
	uint64 mated;
	uint64 strangers;

	/* Private. */
	Target *probe_target;
	RowStore *gallery_store;
	RowStore *probe_store;
	LabelOrder labels;
	uint32 *chosen; /* the numbers of the probes in the current pass */
	Batches batches;
	SearchReport report;
	OuterProgress outer_progress;
} Evaluation;

/* Reads the arguments gallery, probes, label, metric, col and filter, and then both relations. */
extern Evaluation *evaluation_open(FunctionCallInfo fcinfo, Activity activity, bool has_threshold);
extern void evaluation_close(Evaluation *evaluation);

/* A `rows_needed` that reaches past this many people. */
extern uint64 evaluation_faces_of(const Evaluation *evaluation, uint64 people);

typedef struct EvaluationPass
{
	const CrewJob *job; /* its runner calls walk_next_probe() until that returns NULL */
	uint64 rows_needed;
	double max_distance;
	const void *parameters; /* for the runner */
	size_t parameters_length;

	bool (*chooses)(const Evaluation *evaluation, uint32 probe, void *argument); /* NULL for all */
	void *argument;
	bool is_minor; /* shows no progress */
} EvaluationPass;

/* The caller reads the crew's results and ends it. */
extern Crew *evaluation_start(Evaluation *evaluation, EvaluationPass pass);

/* A probe's way through the gallery, from the nearest face on. */
typedef struct Walk
{
	uint32 probe; /* its number */
	const void *parameters;
	LabelOrder *labels;

	/* Private. */
	ScanSpec *spec;
	Search *search;
	NullableDatum label;
	double own_distance; /* of the probe from itself; NaN once that has been left out */
	MemoryContext hit_context;
	Match *match;
} Walk;

typedef struct Hit
{
	double distance;
	NullableDatum label; /* valid until the next hit */
	bool is_mate;
} Hit;

extern Walk *walk_next_probe(Task *task, StringInfo result);

/* The next nearest gallery face, if it is within `ceiling`. */
extern bool walk_next(Walk *walk, double ceiling, Hit *hit);

#endif
