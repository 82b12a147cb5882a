/*
 * The server reuses a plan for the role that made it, also when that role is only the owner of a
 * SECURITY DEFINER function. Its caller could then count the near rows that the plan discards.
 */
#ifndef FACEVEC_PLAN_KEPT_PLANS_H
#define FACEVEC_PLAN_KEPT_PLANS_H

/* The plan being made is dropped before the current role next runs a function for another. */
extern void reserve_plan_for_own_use(void);

extern void install_definer_hook(void);

#endif
