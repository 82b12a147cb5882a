#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "heap/outputs.h"
#include "identify/apart.h"
#include "identify/constraints.h"
#include "join/join.h"
#include "privacy.h"

struct Constraints
{
	Target *target;
	Oid apart;
	int within; /* these three are places among the outputs */
	int label;
	int distinct_in;

	/* NULL if not given. The last column is the row's arrival. */
	Sorter *by_label; /* by group first: two tenants may each have a "Mum" */
	Sorter *by_distinct;

	Forest *forest;
	Sorter *by_key;
	uint32 apart_pairs; /* the first exclusions; one for each value of distinct_in follows */
	uint32 label_count;
	Datum *labels;
};

static Sorter *
sort_by(const ScanSpec *spec, int group, int place)
{
	Sorter *sorter = sorter_begin(maintenance_work_mem, false);

	if (group != NO_GROUPS)
		sorter_declare_outputs(sorter, spec, group, group + 1);
	sorter_declare_outputs(sorter, spec, place, place + 1);
	sorter_declare(sorter, INT4OID);
	return sorter;
}

Constraints *
constraints_begin(Target *target, int within, const char *label, Oid apart, const char *distinct_in)
{
	if (!label && !OidIsValid(apart) && !distinct_in)
		return NULL;

	Constraints *constraints = palloc(sizeof *constraints);

	*constraints = (Constraints){target, apart, within};
	if (label)
	{
		constraints->label = target_output(target, label, "label");
		constraints->by_label = sort_by(&target->spec, within, constraints->label);
	}
	if (distinct_in)
	{
		constraints->distinct_in = target_output(target, distinct_in, "distinct_in");
		constraints->by_distinct = sort_by(&target->spec, NO_GROUPS, constraints->distinct_in);
	}
	return constraints;
}

void
constraints_add_row(Constraints *constraints, const NullableDatum *outputs, uint32 arrival)
{
	if (constraints->by_label && !outputs[constraints->label].isnull)
	{
		if (constraints->within != NO_GROUPS)
			sorter_fill(constraints->by_label, &outputs[constraints->within], 1);
		sorter_fill(constraints->by_label, &outputs[constraints->label], 1);
		sorter_add(constraints->by_label, UInt32GetDatum(arrival));
	}
	if (constraints->by_distinct && !outputs[constraints->distinct_in].isnull)
	{
		sorter_fill(constraints->by_distinct, &outputs[constraints->distinct_in], 1);
		sorter_add(constraints->by_distinct, UInt32GetDatum(arrival));
	}
}

/* For an error, so it may take its time. */
static char *
key_of_face(const Constraints *constraints, uint32 face)
{
	if (runs_for_another_role())
		return pstrdup(WITHHELD);

	sorter_rewind(constraints->by_key);
	while (face-- > 0)
		(void) sorter_next(constraints->by_key);

	NullableDatum key = key_text(constraints->target, sorter_next(constraints->by_key));

	return key.isnull ? "NULL" : TextDatumGetCString(key.value);
}

/* Goes through the faces and the ends of the pairs together, since both are in order of key. */
static void
exclude_pairs(Constraints *constraints)
{
	Target *target = constraints->target;
	Sorter *ends = read_apart(constraints->apart, target, &constraints->apart_pairs);
	const NullableDatum *key, *end;
	bool was_named = false;

	sorter_rewind(ends);
	sorter_rewind(constraints->by_key);
	end = sorter_next(ends);
	for (uint32 face = 0; (key = sorter_next(constraints->by_key)); face++)
	{
		int order;

		if (!sorter_starts_group(constraints->by_key) && was_named)
			ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			        errmsg("\"%s\" names key %s, which several faces have",
			               get_rel_name(constraints->apart), key_of_face(constraints, face)));
		for (was_named = false;
		     end && (order = outputs_compare(&target->spec, 0, target->key_count, end, key)) <= 0;
		     end = sorter_next(ends))
		{
			was_named = order == 0;
			if (was_named && !forest_exclude(constraints->forest, face,
			                                 (uint32) DatumGetInt64(end[target->key_count].value)))
				ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				        errmsg("\"%s\" keeps face %s apart from itself",
				               get_rel_name(constraints->apart), key_of_face(constraints, face)));
		}
	}
	sorter_end(ends);
}

/* A value that only one face has excludes nothing, and takes no memory. */
static void
exclude_distinct(Constraints *constraints, const uint32 *face_of_arrival)
{
	uint32 exclusion = constraints->apart_pairs, first = 0, count = 0;

	sorter_rewind(constraints->by_distinct);
	for (const NullableDatum *row; (row = sorter_next(constraints->by_distinct)); count++)
	{
		uint32 face = face_of_arrival[DatumGetUInt32(row[1].value)];

		if (sorter_starts_group(constraints->by_distinct))
		{
			first = face;
			count = 0;
		}
		if (count == 1)
			(void) forest_exclude(constraints->forest, first, ++exclusion);
		if (count > 0)
			(void) forest_exclude(constraints->forest, face, exclusion);
	}
	sorter_end(constraints->by_distinct);
}

static void
raise_contradiction(const Constraints *constraints, Exclusion obstacle)
{
	char *a = key_of_face(constraints, obstacle.faces[0]);
	char *b = key_of_face(constraints, obstacle.faces[1]);
	const char *label =
		runs_for_another_role()
			? WITHHELD
			: TextDatumGetCString(constraints_label(constraints, constraints->label_count));
	Form_pg_attribute column =
		output_attribute(&constraints->target->spec, constraints->distinct_in);

	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	        obstacle.number < constraints->apart_pairs
	            ? errmsg("faces %s and %s both have label \"%s\", but \"%s\" keeps them apart", a,
	                     b, label, get_rel_name(constraints->apart))
	            : errmsg("faces %s and %s both have label \"%s\", but have the same \"%s\"", a, b,
	                     label, NameStr(column->attname)),
	        errhint("Faces with one label are one person, and apart and distinct_in name different "
	                "people. Correct one or the other."));
}

static void
join_labels(Constraints *constraints, const uint32 *face_of_arrival)
{
	int column = constraints->within != NO_GROUPS;
	NullableDatum outputs[MAX_OUTPUTS];
	Exclusion obstacle = {0};
	uint32 first = 0;

	sorter_rewind(constraints->by_label);
	for (const NullableDatum *row; (row = sorter_next(constraints->by_label));)
	{
		uint32 face = face_of_arrival[DatumGetUInt32(row[column + 1].value)];

		if (sorter_starts_group(constraints->by_label))
		{
			outputs[constraints->label] = row[column];
			constraints->labels =
				grow_array(constraints->labels, constraints->label_count, sizeof(Datum));
			constraints->labels[constraints->label_count++] =
				output_text(&constraints->target->spec, constraints->label, outputs).value;
			forest_set_label(constraints->forest, face, constraints->label_count);
			first = face;
		}
		else if (!forest_join(constraints->forest, first, face, &obstacle))
			raise_contradiction(constraints, obstacle);
	}
	sorter_end(constraints->by_label);
}

void
constraints_apply(Constraints *constraints, Forest *forest, Sorter *by_key,
                  const uint32 *face_of_arrival)
{
	constraints->forest = forest;
	constraints->by_key = by_key;
	if (OidIsValid(constraints->apart))
		exclude_pairs(constraints);
	if (constraints->by_distinct)
		exclude_distinct(constraints, face_of_arrival);
	if (constraints->by_label)
		join_labels(constraints, face_of_arrival);
}

Datum
constraints_label(const Constraints *constraints, uint32 label)
{
	Assert(label >= 1 && label <= constraints->label_count);
	return constraints->labels[label - 1];
}
