/* From the slots and keys that a pass collected to the rows and distances of a reply. */
#ifndef FACEVEC_ENGINE_PASS_ANSWER_H
#define FACEVEC_ENGINE_PASS_ANSWER_H

#include "engine/pass/pass.h"

#define ANSWER_LOST SIZE_MAX

/* The probe's number of candidates, or ANSWER_LOST if they overflowed its share of the pass. */
extern size_t answer_size(const Pass *pass, uint32_t probe);

/* Appends the candidates of an answer that is not lost, and returns its rest_bound. */
extern double answer_append(const Pass *pass, uint32_t probe, CandidateList *list);

extern void candidate_list_free(CandidateList *list);

/* Fills the pass's list of unbounded rows, once the filter has run. */
extern void list_unbounded_rows(Pass *pass);

#endif
