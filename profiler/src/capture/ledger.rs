//! Accounts for the time that one thread spends off the CPU.
//!
//! How much there is comes from the scheduler's own clocks: blocked time is what remains of
//! elapsed time after CPU time and waiting for a CPU. Only where it was spent is sampled. Counting
//! the looks at which a thread is off the CPU would be wrong on a busy node, where the capture
//! gets its turn by pushing the thread off.

use std::time::Duration;

use profiler_common::records::Clocks;

use crate::model::{Activity, Time};

pub struct Ledger {
    /// The account is made up to this instant, at which the thread had these clocks.
    until: Time,
    clocks: Clocks,
    state: State,
    /// Nanoseconds of blocked time that no stack has got yet. The clocks of a thread that is not
    /// blocked lag, so this may be off, even negative, until it blocks.
    owed: i64,
    /// How much of the time since the last charge can have been spent blocked. The rest of
    /// `owed` is time that a hypervisor or an interrupt took.
    possible: i64,
    delays: Delays,
    cpu_reported: u64,
}

/// The scheduler sums all waiting for a CPU. But a thread that was preempted waits where it runs,
/// perhaps with the GIL, and one that has woken waits where it was blocked. So each new amount is
/// shared out by how often either happened.
#[derive(Default)]
struct Delays {
    /// The clock, and the counts of wake-ups and preemptions, when it last rose.
    run_delay: u64,
    wakes: u64,
    preemptions: u64,
    /// The share of wake-ups then. A wait is added only when it ends, after it was counted.
    share: f64,
    /// Nanoseconds that no stack has got yet.
    after_waking: u64,
    after_preemption: u64,
}

impl Delays {
    fn observe(&mut self, clocks: Clocks, is_blocked: bool) {
        let delay = clocks.run_delay.saturating_sub(self.run_delay);
        if delay == 0 {
            return;
        }
        let wakes = clocks.blocks.saturating_sub(is_blocked.into());
        let preemptions = clocks.switches.saturating_sub(clocks.blocks);
        let new_wakes = wakes.saturating_sub(self.wakes);
        let all = new_wakes + preemptions.saturating_sub(self.preemptions);
        if all > 0 {
            self.share = new_wakes as f64 / all as f64;
        }
        let after_waking = ((delay as f64 * self.share) as u64).min(delay);
        self.after_waking += after_waking;
        self.after_preemption += delay - after_waking;
        (self.run_delay, self.wakes, self.preemptions) = (clocks.run_delay, wakes, preemptions);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Active,
    /// Blocked at the last look, and no stack was had.
    Blocked,
    /// Blocked at the last look, in the stack that was last charged.
    Placed,
}

impl Ledger {
    /// Less waiting for a CPU than this is kept until there is more.
    const LEAST_DELAY: u64 = 1_000_000;

    pub fn new(time: Time, clocks: Clocks) -> Ledger {
        Ledger {
            until: time,
            clocks,
            state: State::Active,
            owed: 0,
            possible: 0,
            delays: Delays {
                run_delay: clocks.run_delay,
                wakes: clocks.blocks,
                preemptions: clocks.switches.saturating_sub(clocks.blocks),
                ..Delays::default()
            },
            cpu_reported: clocks.cpu,
        }
    }

    /// The thread was still as last seen at `time`. Gives more time for its blocked stack.
    pub fn unchanged(&mut self, time: Time) -> Duration {
        if self.state != State::Placed || time <= self.until {
            return Duration::ZERO;
        }
        time.since(std::mem::replace(&mut self.until, time))
    }

    /// The thread was seen anew. Gives the end of the wait that it was last seen in.
    pub fn observe(&mut self, time: Time, clocks: Clocks, blocked: bool) -> Duration {
        let elapsed = time.since(self.until).as_nanos() as i64;
        let busy = |it: Clocks| it.cpu.wrapping_add(it.run_delay) as i64;
        let off = elapsed - busy(clocks).wrapping_sub(busy(self.clocks));
        let blocked_again = clocks.blocks != self.clocks.blocks;
        let mut rest = 0;
        if self.state == State::Placed && !blocked_again {
            rest = off.clamp(0, elapsed);
        } else if self.state != State::Active || blocked_again || blocked {
            self.possible += elapsed;
        }
        self.owed += off - rest;
        self.delays.observe(clocks, blocked);
        (self.until, self.clocks) = (self.until.max(time), clocks);
        self.state = if blocked {
            State::Blocked
        } else {
            State::Active
        };
        Duration::from_nanos(rest as u64)
    }

    /// Blocked time that waits for a stack.
    pub fn owed(&self) -> Duration {
        Duration::from_nanos(self.owed.min(self.possible).max(0) as u64)
    }

    /// The stack of the blocked thread was taken. Gives the time to charge to it.
    pub fn place(&mut self) -> Duration {
        self.state = State::Placed;
        self.write_off()
    }

    /// The thread has ended, and its CPU clock has caught up to `cpu`. Gives what is still owed.
    pub fn close(&mut self, cpu: u64) -> Duration {
        self.owed -= cpu.saturating_sub(self.clocks.cpu) as i64;
        self.write_off()
    }

    /// Gives the time that is owed, for which no stack is to be had.
    pub fn write_off(&mut self) -> Duration {
        let charge = self.owed();
        (self.owed, self.possible) = (self.owed.min(0), 0);
        charge
    }

    /// The waiting for a CPU that belongs to the thread's running or blocked stack, and has not
    /// been charged.
    pub fn take_delay(&mut self, stack: Activity) -> Duration {
        let delay = match stack {
            Activity::Blocked => &mut self.delays.after_waking,
            _ => &mut self.delays.after_preemption,
        };
        if *delay < Self::LEAST_DELAY {
            return Duration::ZERO;
        }
        Duration::from_nanos(std::mem::take(delay))
    }

    /// The instant that the account is made up to.
    pub fn until(&self) -> Time {
        self.until
    }

    /// The latest reading of its CPU clock.
    pub fn cpu(&self) -> u64 {
        self.clocks.cpu
    }

    /// The CPU time that has not been reported, up to the clock's reading `cpu`.
    pub fn take_cpu(&mut self, cpu: u64) -> Duration {
        let used = cpu.saturating_sub(self.cpu_reported);
        self.cpu_reported += used;
        Duration::from_nanos(used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn clocks(cpu: u64, run_delay: u64, blocks: u64) -> Clocks {
        Clocks {
            cpu: cpu * MS,
            run_delay: run_delay * MS,
            blocks,
            switches: blocks,
        }
    }

    fn ms(duration: Duration) -> u64 {
        duration.as_millis() as u64
    }

    #[test]
    fn one_long_wait_gets_its_start_its_middle_and_its_end() {
        let mut ledger = Ledger::new(Time(0), clocks(0, 0, 0));
        // It runs for 3 ms, sleeps for 104, and runs again.
        assert_eq!(ms(ledger.observe(Time(10 * MS), clocks(3, 0, 1), true)), 0);
        assert_eq!(ms(ledger.place()), 7);
        assert_eq!(ms(ledger.unchanged(Time(100 * MS))), 90);
        let end = ledger.observe(Time(110 * MS), clocks(6, 0, 1), false);
        assert_eq!(ms(end), 7);
        assert_eq!(ms(ledger.unchanged(Time(200 * MS))), 0);
        assert_eq!(ms(ledger.take_cpu(ledger.cpu())), 6);
    }

    #[test]
    fn waits_between_looks_go_to_the_next_wait_that_is_seen() {
        let mut ledger = Ledger::new(Time(0), clocks(0, 0, 0));
        ledger.observe(Time(10 * MS), clocks(8, 0, 2), false);
        ledger.observe(Time(20 * MS), clocks(16, 1, 4), true);
        ledger.observe(Time(30 * MS), clocks(24, 1, 6), true);
        assert_eq!(ms(ledger.place()), 5);
    }

    #[test]
    fn neither_stolen_time_nor_waiting_for_a_cpu_counts_as_blocked() {
        let mut ledger = Ledger::new(Time(0), clocks(0, 0, 0));
        ledger.observe(Time(1000 * MS), clocks(500, 400, 0), false);
        ledger.observe(Time(1010 * MS), clocks(500, 400, 1), true);
        assert_eq!(ms(ledger.place()), 10);
        assert_eq!(ms(ledger.take_delay(Activity::Running)), 400);
        assert_eq!(ms(ledger.take_delay(Activity::Running)), 0);
    }

    #[test]
    fn waiting_for_a_cpu_goes_to_where_the_thread_woke_or_was_preempted() {
        let mut ledger = Ledger::new(Time(0), clocks(0, 0, 0));
        let mut delays = |time: u64, clocks, blocked| {
            ledger.observe(Time(time * MS), clocks, blocked);
            [Activity::Blocked, Activity::Running].map(|it| ms(ledger.take_delay(it)))
        };
        assert_eq!(delays(10, clocks(1, 0, 1), true), [0, 0]);
        assert_eq!(delays(20, clocks(2, 6, 2), true), [6, 0]);
        assert_eq!(delays(30, clocks(7, 8, 2), false), [2, 0]);
        let preempted = Clocks {
            switches: 3,
            ..clocks(13, 12, 2)
        };
        assert_eq!(delays(40, preempted, false), [0, 4]);
    }
}
