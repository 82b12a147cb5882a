#include "postgres.h"

#include <math.h>

#include "catalog/pg_collation.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "identify/trial.h"
#include "target/arguments.h"
#include "type/facevec.h"

enum
{
	ARG_GALLERY,
	ARG_PROBES,
	ARG_LABEL,
	ARG_METRIC = TRIAL_ARGUMENT + 1,
	ARG_COL,
};

/* The label is the only carried column. */
#define LABEL 0

#define PROBE_BYTES_AT_ONCE (16 << 20)
#define MOST_WANTED 256

typedef struct Reader
{
	Trial *trial;
	Target *target;
	uint32 capacity;
} Reader;

static int
compare_people(const RBTNode *left, const RBTNode *right, void *argument)
{
	Trial *trial = argument;
	Datum a = ((const Person *) left)->label, b = ((const Person *) right)->label;

	if (trial->labels_as_text)
		return DatumGetInt32(DirectFunctionCall2Coll(bttextcmp, C_COLLATION_OID, a, b));
	return ApplySortComparator(a, false, b, false, &trial->label_order);
}

static RBTNode *
allocate_person(void *argument)
{
	return MemoryContextAlloc(((Trial *) argument)->context, sizeof(Person));
}

/* Adds the person if new. Leaves garbage in the current memory context. */
static Person *
find_person(Trial *trial, Target *target, const NullableDatum *outputs)
{
	Form_pg_attribute column = spec_attribute(&target->spec, target->spec.outputs[LABEL]);
	bool is_new;

	if (outputs[LABEL].isnull)
		return NULL;

	Person wanted = {.label = trial->labels_as_text
	                              ? output_text(&target->spec, LABEL, outputs).value
	                              : outputs[LABEL].value};
	Person *person = (Person *) rbt_find(trial->people, &wanted.node);

	if (person)
		return person;

	MemoryContext caller = MemoryContextSwitchTo(trial->context);

	wanted.label = trial->labels_as_text
	                   ? datumCopy(wanted.label, false, -1)
	                   : datumCopy(wanted.label, column->attbyval, column->attlen);
	MemoryContextSwitchTo(caller);
	return (Person *) rbt_insert(trial->people, &wanted.node, &is_new);
}

static bool
read_face(const Row *row, void *argument)
{
	Reader *reader = argument;
	Trial *trial = reader->trial;

	if (!row->value || !value_has_distance(trial->metric, row->value, reader->target->spec.shape))
		return true;

	MemoryContext caller = MemoryContextSwitchTo(trial->probe_context);
	Person *person = find_person(trial, reader->target, row->outputs);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(trial->probe_context);
	if (reader->target == trial->gallery)
	{
		trial->gallery_faces++;
		trial->gallery_people += !person || person->gallery_faces++ == 0;
	}
	if (reader->target == trial->spool->target)
	{
		if (trial->count == reader->capacity)
			trial->probes = repalloc_huge(trial->probes, (reader->capacity *= 2) * sizeof(Probe));
		trial->probes[trial->count++] = (Probe){person};
		(void) spool_add(trial->spool, row);
	}
	return true;
}

static void
read_faces(Trial *trial, Target *probes)
{
	Target *gallery = trial->gallery;
	Reader reader = {trial, gallery, 64};

	trial->spool = spool_create(probes);
	trial->probes = palloc(reader.capacity * sizeof(Probe));
	rows_scan(gallery, ALL_HEAPS, read_face, &reader);
	reader.target = probes;
	if (!trial->against_itself)
		rows_scan(probes, ALL_HEAPS, read_face, &reader);
	if (trial->gallery_faces == 0 || trial->count == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
		        errmsg("relation \"%s\" has no faces",
		               RelationGetRelationName(
						   (trial->gallery_faces ? probes : gallery)->spec.relation)));
	if (probes->spec.shape.dims != gallery->spec.shape.dims)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("the gallery has %d dimensions, and the probes have %d",
		               gallery->spec.shape.dims, probes->spec.shape.dims),
		        errhint("Embed both with one model."));

	for (Probe *probe = trial->probes; probe < trial->probes + trial->count; probe++)
	{
		probe->mates = probe->person ? probe->person->gallery_faces - trial->against_itself : 0;
		probe->stranger = trial->against_itself ? trial->gallery_people > 1 : probe->mates == 0;
		trial->mated += probe->mates > 0;
		trial->strangers += probe->stranger;
		if (probe->person)
			probe->person->stranger_probes += probe->stranger;
	}
}

static Target *
open_labelled(FunctionCallInfo fcinfo, Oid relid, bool hash)
{
	const char *label = text_argument(fcinfo, ARG_LABEL);
	Target *target = target_open(relid, text_argument(fcinfo, ARG_COL), hash);

	if (!label)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("label must be given"),
		        errhint("Name the column that says whose face it is: label => 'person_id'."));
	(void) target_output(target, label, "label");
	target_prepare(target, GetActiveSnapshot());
	return target;
}

Trial *
trial_open(FunctionCallInfo fcinfo, Task task, bool has_threshold)
{
	const char *metric = text_argument(fcinfo, ARG_METRIC);
	Oid relid = relation_argument(fcinfo, ARG_GALLERY);
	Target *gallery = open_labelled(fcinfo, relid, is_hash_metric(metric));
	bool against_itself = PG_ARGISNULL(ARG_PROBES) || PG_GETARG_OID(ARG_PROBES) == relid;
	Target *probes = against_itself ? gallery
	                                : open_labelled(fcinfo, PG_GETARG_OID(ARG_PROBES),
	                                                gallery->spec.shape.element == ELEMENT_HASH);
	Form_pg_attribute label = spec_attribute(&gallery->spec, gallery->spec.outputs[LABEL]);
	Trial *trial = palloc(sizeof *trial);

	*trial = (Trial){
		.gallery = gallery,
		.metric = target_metric(gallery, metric, has_threshold),
		.against_itself = against_itself,
		.labels_as_text =
			label->atttypid != spec_attribute(&probes->spec, probes->spec.outputs[LABEL])->atttypid,
		.people = rbt_create(sizeof(Person), compare_people, NULL, allocate_person, NULL, trial),
		.context = CurrentMemoryContext,
		.probe_context =
			AllocSetContextCreate(CurrentMemoryContext, "facevec trial", ALLOCSET_DEFAULT_SIZES),
	};
	(void) target_metric(probes, metric_name(trial->metric), false); /* for its error */
	if (!trial->labels_as_text)
		prepare_order(&trial->label_order, label);
	trial->search = search_begin(&gallery->spec, trial->metric);
	trial->outer_progress = progress_begin(task, relid);
	read_faces(trial, probes);
	progress_phase(PHASE_COMPARING);
	return trial;
}

void
trial_close(Trial *trial)
{
	progress_end(&trial->outer_progress);
	search_end(trial->search);
	if (!trial->against_itself)
		target_close(trial->spool->target);
	spool_free(trial->spool);
	target_close(trial->gallery);
	MemoryContextDelete(trial->probe_context);
}

uint64
trial_faces_of(const Trial *trial, uint64 people)
{
	double faces_each = (double) trial->gallery_faces / (double) trial->gallery_people;

	return (uint64) Min(ceil(faces_each * (double) people), MOST_WANTED) + 1;
}

static void
visit_batch(Trial *trial, const TrialPass *pass, const uint32 *numbers, const char *values,
            int count)
{
	Shape shape = trial->gallery->spec.shape;

	search_start(trial->search, values, count, pass->wanted, pass->max_distance);
	for (int i = 0; search_next_probe(trial->search); i++, values += value_bytes(shape))
	{
		MemoryContext caller = MemoryContextSwitchTo(trial->probe_context);

		trial->current = &trial->probes[numbers[i]];
		trial->own_distance =
			trial->against_itself ? value_distance(trial->metric, values, values, shape) : NAN;
		pass->visit(trial, trial->current, pass->argument);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(trial->probe_context);
		if (!pass->minor)
			progress_compared((numbers[i] + 1.0) / trial->count);
	}
}

void
trial_run(Trial *trial, TrialPass pass)
{
	size_t length = value_bytes(trial->gallery->spec.shape);
	int most = (int) Min(Min(trial->count, MAX_PROBES_PER_REQUEST), PROBE_BYTES_AT_ONCE / length);
	uint32 *numbers = palloc(most * sizeof *numbers);
	char *values = palloc(most * length);

	for (uint32 next = 0; next < trial->count;)
	{
		int count = 0;

		for (; next < trial->count && count < most; next++)
		{
			CHECK_FOR_INTERRUPTS();
			if (pass.chooses && !pass.chooses(&trial->probes[next], pass.argument))
				continue;
			spool_value(trial->spool, next, values + count * length);
			numbers[count++] = next;
		}
		visit_batch(trial, &pass, numbers, values, count);
	}
	pfree(values);
	pfree(numbers);
}

/*
 * A view's rows have no identity, so the probe's own row is known by its label and its distance.
 * If another row has both, it does not matter which of the two is left out.
 */
bool
trial_next(Trial *trial, double ceiling, Hit *hit)
{
	Match *match;

	while ((match = search_next(trial->search, ceiling)))
	{
		Person *person = find_person(trial, trial->gallery, match->outputs);
		bool same_label = person == trial->current->person;

		if (!same_label || match->distance != trial->own_distance)
		{
			*hit = (Hit){match->distance, person, person && same_label};
			return true;
		}
		trial->own_distance = NAN;
	}
	return false;
}
