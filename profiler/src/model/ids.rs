//! Numbers that must not be mixed up.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number!(
    /// A process id, in the PID namespace of the capture.
    Pid(u32), "{}"
);
number!(
    /// A thread id, in the PID namespace of the capture.
    Tid(u32), "{}"
);
number!(
    /// One process of a recording. Unlike a pid it is never reused.
    ProcessId(u32), "{}"
);
number!(
    /// One thread of a recording. Unlike a tid it is never reused.
    ThreadId(u32), "{}"
);
number!(
    /// One distinct frame of a recording.
    FrameId(u32), "{}"
);
number!(
    /// One distinct stack of a recording.
    StackId(u32), "{}"
);
number!(
    /// An address in the memory of a followed process.
    Address(u64), "{:#x}"
);
number!(
    /// A position in a file.
    FileOffset(u64), "{:#x}"
);
number!(
    /// An instant, in nanoseconds of the host's `CLOCK_MONOTONIC`.
    Time(u64), "{}"
);

impl Time {
    pub fn now() -> Time {
        // This clock cannot fail.
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
        Time::default() + now
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        let nanoseconds = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Time(self.0.saturating_add(nanoseconds))
    }
}
