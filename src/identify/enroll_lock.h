/* Makes enrolments take turns, unless their filters show that neither can match the other's row. */
#ifndef FACEVEC_IDENTIFY_ENROLL_LOCK_H
#define FACEVEC_IDENTIFY_ENROLL_LOCK_H

#include "target/filter.h"

typedef struct EnrolmentLock EnrolmentLock;

/* Waits for every open transaction that has enrolled a row that may pass. `filter` may be NULL. */
extern EnrolmentLock *enrolment_lock(Relation table, const JsonFilter *filter);

/* Holds it until the transaction ends; extends it to a stored row, which may fail the filter. */
extern void enrolment_lock_keep(EnrolmentLock *lock, Datum row);

/* For an enrolment that has stored nothing. */
extern void enrolment_unlock(EnrolmentLock *lock);

#endif
