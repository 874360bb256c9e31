//! Totals over recordings.
