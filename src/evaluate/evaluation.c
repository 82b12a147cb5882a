#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "evaluate/evaluation.h"
#include "heap/outputs.h"
#include "join/scan.h"

enum
{
	ARG_PROBES = 1,
	ARG_LABEL,
	ARG_METRIC = EVALUATION_ARGUMENT + 1,
};

/* The label is the only output. */
#define LABEL 0

/* Where people have more faces than this, most searches still end long before the last of them. */
#define MOST_ROWS_NEEDED 256

/* A probe's note is this and its label. */
typedef struct ProbeNote
{
	uint32 number;
	Oid label_type;
	bool is_in_gallery;
} ProbeNote;

/* What a task keeps from probe to probe. */
typedef struct WalkState
{
	LabelOrder labels;
	Walk walk;
} WalkState;

static void
read_faces(Evaluation *evaluation, People *people, RowStore *store)
{
	bool are_probes = store == evaluation->probe_store;
	Listing *listing = listing_begin(store, evaluation->metric, are_probes);
	MemoryContext per_row = create_row_context();

	for (const ListedRow *row; (row = listing_next(listing)); MemoryContextReset(per_row))
	{
		if (!row->has_distance)
			continue;

		MemoryContext caller = MemoryContextSwitchTo(per_row);
		LabelledPerson *person =
			people_find(people, label_of(&evaluation->labels, store->spec, LABEL, row->outputs));

		MemoryContextSwitchTo(caller);
		if (store == evaluation->gallery_store)
		{
			evaluation->gallery_faces++;
			evaluation->gallery_people += !person || person->gallery_faces++ == 0;
		}
		if (!are_probes)
			continue;
		if (person)
			person->probes++;
		evaluation->probes =
			grow_array(evaluation->probes, evaluation->count, sizeof(LabelledProbe));
		evaluation->probes[evaluation->count++] = (LabelledProbe){row->serial, person};
	}
	MemoryContextDelete(per_row);
	if ((are_probes ? evaluation->count : evaluation->gallery_faces) == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
		        errmsg(store->spec->predicate ? "relation \"%s\" has no faces that pass the filter"
		                                      : "relation \"%s\" has no faces",
		               RelationGetRelationName(store->spec->relation)));
}

static void
read_relations(Evaluation *evaluation)
{
	People *people = people_create(&evaluation->labels);
	bool against_itself = evaluation->against_itself;

	read_faces(evaluation, people, evaluation->gallery_store);
	if (!against_itself)
		read_faces(evaluation, people, evaluation->probe_store);
	check_same_shape(&evaluation->gallery->spec, &evaluation->probe_target->spec);
	for (uint32 i = 0; i < evaluation->count; i++)
	{
		LabelledProbe *probe = &evaluation->probes[i];

		CHECK_FOR_INTERRUPTS();
		probe->mates = probe->person ? probe->person->gallery_faces - against_itself : 0;
		probe->is_stranger = against_itself ? evaluation->gallery_people > 1 : probe->mates == 0;
		evaluation->mated += probe->mates > 0;
		evaluation->strangers += probe->is_stranger;
	}
}

Evaluation *
evaluation_open(FunctionCallInfo fcinfo, Activity activity, bool has_threshold)
{
	const char *label = text_argument(fcinfo, ARG_LABEL);

	if (!label)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("label must be given"),
		        errhint("Name the column that says whose face it is: label => 'person_id'."));

	Gallery gallery = gallery_open(fcinfo, ARG_METRIC, has_threshold);
	ScanSpec *spec = &gallery.target->spec;
	Oid relid = RelationGetRelid(spec->relation);
	Target *other = PG_ARGISNULL(ARG_PROBES) || PG_GETARG_OID(ARG_PROBES) == relid
	                    ? NULL
	                    : gallery_open_other(&gallery, PG_GETARG_OID(ARG_PROBES), gallery.column);
	Evaluation *evaluation = palloc(sizeof *evaluation);

	(void) target_output(gallery.target, label, "label");
	if (other)
		(void) target_output(other, label, "label");
	gallery_prepare(&gallery, other);
	*evaluation = (Evaluation){.metric = gallery.metric,
	                           .against_itself = !other,
	                           .gallery = gallery.target,
	                           .probe_target = other ? other : gallery.target,
	                           .gallery_store = store_create(spec),
	                           .outer_progress = progress_begin(activity, relid)};
	evaluation->probe_store = other ? store_create(&other->spec) : evaluation->gallery_store;
	evaluation->labels = label_order(
		spec, LABEL, output_attribute(&evaluation->probe_target->spec, LABEL)->atttypid);
	report_start(&evaluation->report, spec);
	read_relations(evaluation);
	evaluation->chosen =
		MemoryContextAllocHuge(CurrentMemoryContext, evaluation->count * sizeof(uint32));
	return evaluation;
}

void
evaluation_close(Evaluation *evaluation)
{
	progress_end(&evaluation->outer_progress);
	report_publish(&evaluation->report);
	if (!evaluation->against_itself)
	{
		store_close(evaluation->probe_store);
		target_close(evaluation->probe_target);
	}
	store_close(evaluation->gallery_store);
	target_close(evaluation->gallery);
}

uint64
evaluation_faces_of(const Evaluation *evaluation, uint64 people)
{
	double faces_each = (double) evaluation->gallery_faces / (double) evaluation->gallery_people;

	return (uint64) Min(ceil(faces_each * (double) people), MOST_ROWS_NEEDED) + 1;
}

static void
note_probe(void *source, uint32 index, const Row *probe, StringInfo note)
{
	Evaluation *evaluation = source;
	ScanSpec *spec = &evaluation->probe_target->spec;
	const LabelOrder *labels = &evaluation->labels;
	ProbeNote head = {evaluation->chosen[index], output_attribute(spec, LABEL)->atttypid,
	                  evaluation->against_itself};
	NullableDatum label = label_of(labels, spec, LABEL, probe->outputs);

	/* A worker could not follow a pointer into a temporary table. */
	if (!label.isnull && labels->length == -1)
		label.value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(label.value));
	append_record(note, head);
	datum_write(label, labels->by_value, labels->length, note);
}

Crew *
evaluation_start(Evaluation *evaluation, EvaluationPass pass)
{
	Serials serials = {evaluation->batches.serials.items};

	for (uint32 i = 0; i < evaluation->count; i++)
		if (!pass.chooses || pass.chooses(evaluation, i, pass.argument))
		{
			evaluation->chosen[serials.count] = i;
			serials_add(&serials, evaluation->probes[i].serial);
		}
	evaluation->batches = (Batches){.probes = evaluation->probe_store,
	                                .serials = serials,
	                                .metric = evaluation->metric,
	                                .rows_needed = pass.rows_needed,
	                                .max_distance = pass.max_distance,
	                                .parameters = pass.parameters,
	                                .parameters_length = pass.parameters_length,
	                                .write_note = note_probe,
	                                .source = evaluation,
	                                .shows_progress = !pass.is_minor};
	return batches_begin(&evaluation->batches, pass.job, evaluation->gallery_store,
	                     &evaluation->report);
}

Walk *
walk_next_probe(Task *task, StringInfo result)
{
	BatchProbe *probe = batch_next_probe(task, result);
	ScanSpec *spec = task->store->spec;
	ProbeNote head;

	if (!probe)
		return NULL;
	memcpy(&head, probe->note, sizeof head);
	if (!probe->state)
	{
		MemoryContext caller = MemoryContextSwitchTo(probe->task_context);
		WalkState *state = probe->state = palloc(sizeof *state);

		state->labels = label_order(spec, LABEL, head.label_type);
		state->walk = (Walk){.parameters = probe->parameters,
		                     .labels = &state->labels,
		                     .spec = spec,
		                     .search = probe->search,
		                     .hit_context = create_row_context()};
		MemoryContextSwitchTo(caller);
	}

	Walk *walk = &((WalkState *) probe->state)->walk;
	char *label = probe->note + sizeof head;

	walk->probe = head.number;
	walk->match = NULL;
	walk->label.value = datumRestore(&label, &walk->label.isnull);
	walk->own_distance =
		head.is_in_gallery ? value_distance(probe->metric, probe->value, probe->value, spec->shape)
						   : NAN;
	return walk;
}

/*
 * A view's rows have no identity, so the probe's own row is known by its label and its distance.
 * If another row has both, it does not matter which of the two is left out.
 */
bool
walk_next(Walk *walk, double ceiling, Hit *hit)
{
	for (;;)
	{
		if (walk->match)
			pfree(walk->match);
		if (!(walk->match = search_next(walk->search, ceiling)))
			return false;
		MemoryContextReset(walk->hit_context);

		MemoryContext caller = MemoryContextSwitchTo(walk->hit_context);
		NullableDatum label = label_of(walk->labels, walk->spec, LABEL, walk->match->outputs);
		bool same_label = label.isnull || walk->label.isnull
		                      ? label.isnull == walk->label.isnull
		                      : labels_compare(walk->labels, label.value, walk->label.value) == 0;

		MemoryContextSwitchTo(caller);
		if (!same_label || walk->match->distance != walk->own_distance)
		{
			*hit = (Hit){walk->match->distance, label, same_label && !label.isnull};
			return true;
		}
		walk->own_distance = NAN;
	}
}
