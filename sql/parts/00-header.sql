-- Assembled from sql/parts and sql/added by make.
\echo Use "CREATE EXTENSION facevec" to load this file. \quit

