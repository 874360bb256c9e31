//! Sums of time. They saturate, since a file can claim any duration.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use crate::model::{Activity, Sample};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Micros(pub u64);

impl Micros {
    pub const ZERO: Micros = Micros(0);

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Micros {
        Micros(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl Add for Micros {
    type Output = Micros;

    fn add(self, other: Micros) -> Micros {
        Micros(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Micros {
    fn add_assign(&mut self, other: Micros) {
        *self = *self + other;
    }
}

impl Sub for Micros {
    type Output = Micros;

    fn sub(self, other: Micros) -> Micros {
        Micros(self.0.saturating_sub(other.0))
    }
}

impl Sum for Micros {
    fn sum<I: Iterator<Item = Micros>>(parts: I) -> Micros {
        parts.fold(Micros::ZERO, Add::add)
    }
}

/// The time of some samples, by what the thread was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub running: Micros,
    pub runnable: Micros,
    pub blocked: Micros,
    /// Overlaps the other three.
    pub gil: Micros,
}

impl Times {
    pub fn wall(&self) -> Micros {
        self.running + self.runnable + self.blocked
    }

    pub(super) fn count(&mut self, sample: &Sample) {
        let duration = Micros::from(sample.duration);
        match sample.activity {
            Activity::Running => self.running += duration,
            Activity::Runnable => self.runnable += duration,
            Activity::Blocked => self.blocked += duration,
        }
        if sample.holds_gil {
            self.gil += duration;
        }
    }
}
