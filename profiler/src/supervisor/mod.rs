//! The unprivileged side of `record` and `attach`.
