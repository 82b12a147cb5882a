-- Assembled from sql/update and sql/added by make.
\echo Use "ALTER EXTENSION facevec UPDATE" to load this file. \quit

