//! Back ends that watch a job and give its events.
