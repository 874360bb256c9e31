//! Joins capture, resolve and recording for one job.
