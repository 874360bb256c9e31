//! Which functions are probed, and where.
